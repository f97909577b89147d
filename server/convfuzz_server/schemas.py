"""The bodies of the JSON API. Pages are rendered from the same objects."""

from __future__ import annotations

import datetime
from typing import Annotated, Any, Literal

from fastapi import UploadFile
from pydantic import BaseModel, Field, StringConstraints, field_validator, model_validator
from pydantic_core import PydanticCustomError

from convfuzz.reporting.model import (
    CampaignReport,
    CellState,
    FindingReport,
    ListedFinding,
    Outcomes,
)
from convfuzz.store.queries import Filter, Order
from convfuzz.store.records import State
from convfuzz.targets.target import Mode
from convfuzz.triage.finding import Status
from convfuzz.verdicts.verdict import Kind, Outcome, Test

Word = Annotated[str, StringConstraints(max_length=200)]
Seed = Annotated[int, Field(ge=0, lt=1 << 63)]
Offset = Annotated[int, Field(ge=0, le=1 << 40)]


class Blanks(BaseModel):
    """For forms and query strings, in which a field that is left blank is not given."""

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {k: v for k, v in given.items() if not isinstance(v, str) or v.strip()}


class Paging(Blanks):
    limit: int = Field(50, ge=1, le=500)
    offset: Offset = 0


class Listing(BaseModel):
    next_offset: int | None = Field(description="The offset of the next page; null on the last.")


class Created(BaseModel):
    id: str


# Campaigns


class CampaignRequest(BaseModel, extra="forbid"):
    """Each field is the flag of that name. One that is left out comes from the settings."""

    ops: list[Word] = Field(
        max_length=2000, description='Ops and patterns, or ["all"].', examples=[["Unsqueeze"]]
    )
    target: Word | None = Field(None, description="A name from /api/options.")
    mode: Mode | None = None
    opset: Word | int | None = Field(None, description='Such as 13, "7-12" or "7,11,13".')
    dtypes: list[Word] | None = Field(None, max_length=50)
    test: list[Test] | None = Field(None, max_length=50)
    graphs: bool | None = None
    max_examples: int | None = Field(None, ge=1, le=10**9, description="Cases for each op.")
    time: Word | float | None = Field(None, description='Seconds, or such as "5m".')
    seed: Seed | None = None

    @field_validator("opset", "max_examples", "time", "seed", mode="before")
    @classmethod
    def _not_a_flag(cls, given: object) -> object:
        if isinstance(given, bool):
            raise PydanticCustomError("number", "Input should be a number")
        return given


class Command(BaseModel):
    command: str


class Options(BaseModel):
    families: dict[str, list[str]] = Field(description="Ops by family, and the patterns.")
    targets: list[str] = Field(description="The default is first.")
    tests: list[Test]
    opsets: list[int]
    dtypes: list[str]
    most_upload_bytes: int
    most_queued: int


class CampaignRow(BaseModel):
    id: str
    created: str
    state: State
    target: str
    mode: Mode
    command: str
    seconds: float
    outcomes: Outcomes
    findings: dict[Status, int]


class Campaigns(Listing):
    items: list[CampaignRow]


class Moment(BaseModel):
    seconds: float
    outcomes: Outcomes
    findings: int


# Findings


class FindingQuery(Paging):
    q: Word = Field("", description="Words in the title, id, target, ops or message.")
    status: Status | None = None
    kind: Kind | None = None
    target: Word | None = None
    mode: Mode | None = None
    op: Word | None = None
    opset: int | None = Field(None, ge=0, le=1000)
    order: Order = "severity"

    def filter(self) -> Filter:
        return Filter(self.q, self.status, self.kind, self.target, self.mode, self.op, self.opset)


class Findings(Listing):
    items: list[ListedFinding]


class TensorRow(BaseModel):
    index: list[int] = Field(description="On every axis but the last.")
    values: list[str]
    differs: list[bool]


class Tensor(BaseModel):
    """A window on a tensor. It is placed to show the first element that differs."""

    name: str
    role: Literal["input", "initializer", "constant", "result"]
    dtype: str
    shape: list[int]
    first_column: int
    rows: list[TensorRow]
    hidden: int = Field(description="Elements outside the window.")


class Result(BaseModel):
    name: str
    expected: Tensor | None
    actual: Tensor | None
    differing: int | None = Field(description="Null unless dtypes and shapes are equal.")


class Node(BaseModel):
    op: str
    name: str
    inputs: list[str]
    captures: list[str] = Field(description="What its subgraphs read from outside.")
    outputs: list[str]
    attributes: dict[str, str]
    blamed: bool


class Case(BaseModel):
    opset: int
    nodes: list[Node]
    hidden_nodes: int
    types: dict[str, str] = Field(description="Of the graph's inputs, constants and outputs.")
    outputs: list[str]
    inputs: list[Tensor]
    results: list[Result]


class Accepted(BaseModel):
    reason: str
    expires: datetime.date | None


class FindingDetail(FindingReport):
    campaigns: list[str] = Field(description="The latest ten that saw it.")
    accepted: Accepted | None
    not_acceptable: str | None = Field(description="Why it cannot go into the baseline.")
    case: Case | None
    not_shown: str | None = Field(description="Why `case` is null.")


class Acceptance(BaseModel, extra="forbid"):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
    expires: datetime.date | None = None


class Replayed(BaseModel):
    outcome: Outcome
    message: str
    status: Status


class DisputeQuery(Paging):
    q: Word = Field("", description="Words in the op or the message.")


class Dispute(BaseModel):
    id: str
    op: str
    opset: int
    detail: str
    last_seen: str


class Disputes(Listing):
    items: list[Dispute]


class DisputeDetail(Dispute):
    """In its results, `expected` is onnx.reference's and `actual` is onnxruntime's."""

    case: Case | None
    not_shown: str | None


# The heat map


class Cell(BaseModel):
    state: CellState
    outcomes: Outcomes


class Coverage(BaseModel):
    target: str
    mode: Mode
    ops: dict[str, dict[int, Cell]] = Field(description="By op, then each opset that has the op.")


# Uploaded models


class CheckRequest(Blanks):
    model: UploadFile = Field(description="An ONNX model in one file.")
    inputs: list[UploadFile] = Field([], description="NAME.npy for an input; others are generated.")
    target: Word | None = None
    mode: Mode | None = None
    dims: Annotated[str, StringConstraints(max_length=2000)] = Field(
        "", description='Sizes of symbolic dimensions, such as "batch=2 length=16".'
    )
    seed: Seed | None = None


class Check(BaseModel):
    id: str
    created: str
    name: str
    target: str
    state: State
    error: str | None = Field(description="Why the model could not be checked.")
    result: CampaignReport | None
    converted: bool = Field(description="Whether the Paddle model can be downloaded.")
    conversion_error: str | None


class Checks(Listing):
    items: list[Check]
