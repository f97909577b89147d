"""The baseline file: findings that have been accepted, each with a reason and its reproducer."""

from __future__ import annotations

import base64
import datetime
import difflib
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
import pydantic
from google.protobuf.message import DecodeError

from convfuzz.baseline.model_text import from_text
from convfuzz.errors import UsageError
from convfuzz.files import read_text
from convfuzz.targets.target import Mode, Target
from convfuzz.triage.conditions import Conditions
from convfuzz.triage.finding import ANY_OP, Finding, Found, Trigger, finding_id
from convfuzz.triage.profiles import profile_of
from convfuzz.verdicts.verdict import Kind, Reproducer, Symptom, Test
from convfuzz_strategies.concrete import case_of, fed_inputs
from convfuzz_strategies.schemas import DTYPES, numpy_type, opset_of

FORMAT = 1
FILE = "known.toml"


class _Strict(pydantic.BaseModel, extra="forbid"):
    pass


class _Array(_Strict):
    dtype: str
    shape: list[pydantic.NonNegativeInt]
    values: list[bool | int | float]

    def array(self) -> np.ndarray:
        if self.dtype not in DTYPES:
            raise ValueError(f"unknown dtype {self.dtype!r}")
        return np.array(self.values, numpy_type(self.dtype)).reshape(self.shape)


class _Entry(_Strict):
    id: Annotated[str, pydantic.Field(pattern=r"^[\w-]{1,64}$")]
    title: str
    reason: Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
    expires: datetime.date | None = None
    target: str
    mode: Mode
    test: Test = Test.VALUES
    op: str
    scope: str | None = None
    affects: list[str] = []
    opsets: list[int] = []
    dtypes: list[str] = []
    kind: Kind
    signature: str = ""
    traits: Annotated[list[Conditions], pydantic.Field(min_length=1)]
    model: str | None = None
    model_base64: str | None = None
    inputs: list[_Array] = []
    expected: list[_Array] = []


@dataclass(frozen=True)
class Entry:
    found: Found
    reason: str
    expires: datetime.date | None = None

    @property
    def expired(self) -> bool:
        """An entry still holds on the day that it names."""
        return self.expires is not None and self.expires < datetime.date.today()

    def covers(self, finding: Finding) -> bool:
        known = self.found.finding
        if (known.target, known.mode) != (finding.target, finding.mode):
            return False
        ours, theirs = known.trigger, finding.trigger
        alike = (ours.test, ours.symptom) == (theirs.test, theirs.symptom)
        inside = ours.scope in (theirs.scope, ANY_OP) and ours.holds(finding.traits)
        return known.id == finding.id or (alike and inside)


@dataclass(frozen=True)
class Baseline:
    path: Path | None = None
    entries: tuple[Entry, ...] = ()

    def matching(self, finding: Finding) -> Entry | None:
        """The unexpired entry that makes a finding known, if there is one."""
        covering = [entry for entry in self.entries if entry.covers(finding) and not entry.expired]
        return min(covering, key=lambda entry: entry.found.finding.id != finding.id, default=None)

    def warnings(self, target: Target) -> Iterator[str]:
        for entry in self.entries:
            finding = entry.found.finding
            if entry.expired and (finding.target, finding.mode) == (target.name, target.mode):
                yield f"baseline entry {finding.id} expired on {entry.expires}: {finding.title}"


def read_baseline(path: Path, required: bool = False) -> Baseline:
    if not required and not path.exists():
        return Baseline(path)
    return Baseline(path, parsed_entries(read_text(path), path))


def parsed_entries(text: str, path: Path) -> tuple[Entry, ...]:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error
    version, tables = document.pop("format", None), document.pop("finding", [])
    if document:
        raise UsageError(f"{path} has the unknown key {next(iter(document))!r}")
    if version != FORMAT and (tables or version is not None):
        newer = isinstance(version, int) and version > FORMAT
        problem = "is from a newer convfuzz" if newer else f"must start with `format = {FORMAT}`"
        raise UsageError(f"{path} {problem}")
    if not isinstance(tables, list):
        raise UsageError(f"{path} must list its entries as [[finding]]")
    return tuple(_checked(table, f"{path}, entry {n}") for n, table in enumerate(tables, 1))


def _checked(table: Any, place: str) -> Entry:
    try:
        return _entry(_Entry.model_validate(table))
    except pydantic.ValidationError as invalid:
        errors = invalid.errors()
        error = next((e for e in errors if e["type"] == "extra_forbidden"), errors[0])
        key = ".".join(map(str, error["loc"]))
        close = difflib.get_close_matches(key, _Entry.model_fields, 1)
        hint = f"; did you mean {close[0]}?" if close and close[0] != key else ""
        problem = "unknown key" if error["type"] == "extra_forbidden" else error["msg"].lower()
        raise UsageError(f"{place}: {key}: {problem}{hint}") from None
    except (ValueError, TypeError, OverflowError, DecodeError, onnx.parser.ParseError) as error:
        raise UsageError(f"{place}: {' '.join(str(error).split())[:300]}") from None


def _entry(table: _Entry) -> Entry:
    if table.model is not None:
        model = from_text(table.model)
    elif table.model_base64 is not None:
        model = onnx.ModelProto.FromString(base64.b64decode(table.model_base64))
    else:
        raise ValueError("it has no model to replay")
    names, inputs = [info.name for info in fed_inputs(model)], [x.array() for x in table.inputs]
    if len(names) != len(inputs):
        raise ValueError(f"its model takes {len(names)} inputs, but {len(inputs)} are given")
    symptom = Symptom(table.kind, table.signature)
    trigger = Trigger(table.scope or table.op, table.test, symptom, tuple(table.traits))
    # No traits are right only for a fault that shows in the plainest case, whose id proves it.
    plainest = finding_id(Target(table.target, table.mode), trigger, {})
    if not table.signature and not table.traits[0] and table.id != plainest:
        raise ValueError("it has no traits, and so would excuse every such fault of the op")
    case = case_of(model, dict(zip(names, inputs, strict=True)))
    finding = Finding(
        id=table.id,
        title=table.title,
        target=table.target,
        mode=table.mode,
        op=table.op,
        ops=tuple(sorted({node.op_type for node in model.graph.node})),
        nodes=len(model.graph.node),
        trigger=trigger,
        detail="",
        traits=profile_of(case).traits,
        affects=tuple(sorted({table.op, *table.affects})),
        opsets=tuple(table.opsets or [opset_of(model)]),
        dtypes=tuple(table.dtypes),
    )
    expected = [item.array() for item in table.expected]
    reproducer = Reproducer(model.SerializeToString(), inputs, expected)
    return Entry(Found(finding, reproducer), table.reason, table.expires)
