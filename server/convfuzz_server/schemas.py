"""The bodies of the JSON API. Pages are rendered from the same objects."""

from __future__ import annotations

import dataclasses
import datetime
from typing import Annotated, Any, Literal

from fastapi import Query, UploadFile
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SkipValidation,
    StringConstraints,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from convfuzz.campaign.options import arguments
from convfuzz.campaign.options.parameters import ON_THE_WEB, OPTIONS, Parameters
from convfuzz.errors import UsageError
from convfuzz.reporting.model import (
    CampaignReport,
    CellState,
    FindingReport,
    ListedFinding,
    Outcomes,
)
from convfuzz.store.dashboard import DeclaredInput
from convfuzz.store.queries import DisputeRow, Filter, Order
from convfuzz.store.records import State
from convfuzz.targets.target import Mode
from convfuzz.triage.sighting import Standing, Status
from convfuzz.verdicts.verdict import Kind, Outcome, Test

Word = Annotated[str, StringConstraints(max_length=200)]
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


Paged = Annotated[Paging, Query()]


class Created(BaseModel):
    id: str


# Campaigns


# `Settings` checks the values, so that all which are wrong are reported at once.
_fields: dict[str, Any] = {
    field.name: (
        Annotated[field.type, SkipValidation],
        Field(None, description=OPTIONS[field.name].help),
    )
    for field in dataclasses.fields(Parameters)
    if field.name in ON_THE_WEB
}
_Options = create_model("Options", **_fields)


class CampaignRequest(_Options, extra="allow"):  # type: ignore[valid-type,misc,call-arg]
    """Each field is the flag of that name. All but `ops` may be left to the settings."""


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
    regressions: int = Field(description="How many of the new findings got worse.")


class Moment(BaseModel):
    seconds: float
    outcomes: Outcomes
    findings: int


# Findings


class FindingQuery(Paging):
    q: Word = Field("", description="Words in the title, id, target, ops or message.")
    status: Standing | None = Field(None, description="`worse` is the regressions among `new`.")
    kind: Kind | None = None
    target: Word | None = None
    mode: Mode | None = None
    op: Word | None = None
    opset: int | None = Field(None, ge=0, le=1000)
    order: Order = "severity"

    def filter(self) -> Filter:
        return Filter(self.q, self.status, self.kind, self.target, self.mode, self.op, self.opset)


FindingsWanted = Annotated[FindingQuery, Query()]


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
    entry: str = Field(description="The id of its own entry, or of one with its op and kind.")
    reason: str
    expires: datetime.date | None
    expired: bool


class Changed(ListedFinding):
    note: str = Field(description="Why its status has not changed with the baseline, if so.")


class FindingDetail(FindingReport):
    campaigns: list[str] = Field(description="The latest ten that saw it.")
    accepted: Accepted | None
    not_acceptable: str | None = Field(description="Why it cannot go into the baseline.")
    case: Case | None
    not_shown: str | None = Field(description="Why `case` is null.")


class Acceptance(BaseModel, extra="forbid"):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
    expires: datetime.date | None = Field(None, description="The last day on which it holds.")

    @field_validator("expires", mode="before")
    @classmethod
    def _as_the_command_reads_it(cls, typed: Any) -> datetime.date | None:
        try:
            return None if typed is None else arguments.last_day(str(typed))
        except UsageError as error:
            raise PydanticCustomError("date", "{cause}", {"cause": str(error)}) from None


class Replayed(BaseModel):
    outcome: Outcome
    message: str
    status: Status
    returned: bool = Field(description="Whether it was fixed until now, and fails again.")
    other: str | None = Field(
        description="The id of the finding that its case shows now, if another."
    )


class DisputeQuery(Paging):
    q: Word = Field("", description="Words in the op or the message.")


DisputesWanted = Annotated[DisputeQuery, Query()]


@dataclasses.dataclass(frozen=True)
class DisputeDetail(DisputeRow):
    """In its results, `expected` is onnx.reference's and `actual` is onnxruntime's."""

    case: Case | None
    not_shown: str | None


# The heat map


@dataclasses.dataclass(frozen=True)
class Cell:
    state: CellState
    outcomes: Outcomes
    has_finding: bool
    mended: bool
    """Whether the findings behind its failed cases have all been fixed since."""
    campaign: str | None
    """The one whose outcomes these are."""


class Coverage(BaseModel):
    target: str
    mode: Mode
    ops: dict[str, dict[int, Cell]] = Field(description="By op, then each opset that has the op.")


# Uploaded models


class CheckOptions(Blanks):
    """A field `input:NAME` gives a .npy file to one input, and `shape:NAME` its sizes."""

    model_config = ConfigDict(extra="allow")

    inputs: list[UploadFile] = Field([], description="NAME.npy for an input; others are made up.")
    target: Word | None = None
    mode: Word | None = None
    dims: Annotated[str, StringConstraints(max_length=2000)] = Field(
        "", description='Sizes of symbolic dimensions, such as "batch=2, sequence length=16".'
    )
    seed: Word | None = None


class CheckRequest(CheckOptions):
    model: UploadFile = Field(description="An ONNX model in one file.")


class RecheckRequest(CheckOptions):
    without: list[Word] = Field([], description="Inputs that were uploaded before, to leave out.")


class Check(BaseModel):
    id: str
    created: str
    name: str
    target: str
    asked: dict[str, str] = Field(description="Its `mode`, `dims` and `seed`, if they were given.")
    inputs: list[str] = Field(description="The names of those that were uploaded.")
    shapes: dict[str, str] = Field(description="The sizes that were given, by input.")
    declared: list[DeclaredInput] | None = Field(description="The model's inputs, once it is read.")
    state: State
    error: str | None = Field(description="Why the model could not be checked.")
    result: CampaignReport | None
    earlier: bool = Field(description="Whether `result` is that of an earlier check.")
    converted: bool = Field(description="Whether the Paddle model can be downloaded.")
    conversion_error: str | None
    source_written: bool = Field(description="Whether its Python source can be downloaded.")
    source_error: str | None
