"""Reads the baseline file: accepted findings, and cases that passed."""

from __future__ import annotations

import datetime
import difflib
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import pydantic

from convfuzz.errors import UsageError
from convfuzz.files import read_text
from convfuzz.store.case_text import UNREADABLE, CaseText
from convfuzz.targets.target import Mode, Target
from convfuzz.triage.conditions import Conditions
from convfuzz.triage.finding import Excuse, Finding, Status, Trigger, finding_id
from convfuzz.triage.profiles import profile_of
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.verdict import Kind, Reproducer, Symptom, Test
from convfuzz_strategies.usage.plain import computing_nodes

T = TypeVar("T")

FORMAT = 2
FILE = "known.toml"


class _ExcuseTable(pydantic.BaseModel, extra="forbid"):
    scopes: list[str] = []
    when: Conditions
    unless: list[Conditions] = []


class _FindingTable(CaseText):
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
    shrunk: bool = True
    showed: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    traits: Annotated[list[Conditions], pydantic.Field(min_length=1)]
    excuses: list[_ExcuseTable] = []
    variants: list[CaseText] = []


class _PassedTable(pydantic.BaseModel, extra="forbid"):
    target: str
    mode: Mode
    op: str
    cases: list[CaseText]


class Tested(NamedTuple):
    target: str
    mode: Mode
    op: str


@dataclass(frozen=True)
class Entry:
    finding: Finding
    reason: str
    expires: datetime.date | None = None

    @property
    def expired(self) -> bool:
        """An entry still holds on the day that it names."""
        return self.expires is not None and self.expires < datetime.date.today()


@dataclass(frozen=True)
class Baseline:
    entries: Mapping[str, Entry] = field(default_factory=dict)
    """By id."""
    passed: Mapping[Tested, tuple[Reproducer, ...]] = field(default_factory=dict)

    def of(self, target: Target) -> list[Entry]:
        own = (target.name, target.mode)
        return [e for e in self.entries.values() if (e.finding.target, e.finding.mode) == own]

    def accepted(self, target: Target) -> list[Finding]:
        return [entry.finding for entry in self.of(target) if not entry.expired]

    def warnings(self, target: Target) -> Iterator[str]:
        for entry in self.of(target):
            if entry.expired:
                finding = entry.finding
                yield f"baseline entry {finding.id} expired on {entry.expires}: {finding.title}"
        if untried := sum(finding.untried for finding in self.accepted(target)):
            yield (
                f"the triggers of {untried} of the baseline's entries have not been narrowed, so "
                "they may excuse too much; run `convfuzz baseline update` after this campaign"
            )


def read_baseline(path: Path, required: bool = False) -> Baseline:
    return parsed(read_text(path), path) if required or path.exists() else Baseline()


def parsed(text: str, path: Path) -> Baseline:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error
    version = document.pop("format", None)
    findings, passed = document.pop("finding", []), document.pop("passed", [])
    if version not in range(1, FORMAT + 1) and (findings or passed or version is not None):
        newer = isinstance(version, int) and version > FORMAT
        problem = "is from a newer convfuzz" if newer else f"must start with `format = {FORMAT}`"
        raise UsageError(f"{path} {problem}")
    if document:
        raise UsageError(f"{path} has the unknown key {next(iter(document))!r}")
    if not isinstance(findings, list) or not isinstance(passed, list):
        raise UsageError(f"{path} must list its entries as [[finding]] and [[passed]]")
    entries = (_checked(_entry, table, f"{path}, entry {n}") for n, table in enumerate(findings, 1))
    cases: dict[Tested, tuple[Reproducer, ...]] = {}
    for number, table in enumerate(passed, 1):
        tested, more = _checked(_passed, table, f"{path}, [[passed]] {number}")
        cases[tested] = (*cases.get(tested, ()), *more)
    return Baseline({entry.finding.id: entry for entry in entries}, cases)


def _checked(read: Callable[[Any], T], table: Any, place: str) -> T:
    try:
        return read(table)
    except pydantic.ValidationError as invalid:
        errors = invalid.errors()
        error = next((e for e in errors if e["type"] == "extra_forbidden"), errors[0])
        key = ".".join(map(str, error["loc"]))
        close = difflib.get_close_matches(key, _FindingTable.model_fields, 1)
        hint = f"; did you mean {close[0]}?" if close and close[0] != key else ""
        problem = "unknown key" if error["type"] == "extra_forbidden" else error["msg"].lower()
        raise UsageError(f"{place}: {key}: {problem}{hint}") from None
    except UNREADABLE as error:
        raise UsageError(f"{place}: {' '.join(str(error).split())[:300]}") from None


def _passed(fields: Any) -> tuple[Tested, list[Reproducer]]:
    table = _PassedTable.model_validate(fields)
    return Tested(table.target, table.mode, table.op), [case.reproducer() for case in table.cases]


def _entry(fields: Any) -> Entry:
    table = _FindingTable.model_validate(fields)
    reproducer, scope = table.reproducer(), table.scope or table.op
    trigger = Trigger(scope, table.test, Symptom(table.kind, table.signature), tuple(table.traits))
    case = stored_case(reproducer)
    nodes = computing_nodes(case.model)
    finding = Finding(
        id=table.id,
        title=table.title,
        target=table.target,
        mode=table.mode,
        op=table.op,
        ops=tuple(sorted({node.op_type for node in nodes})),
        nodes=len(nodes),
        trigger=trigger,
        detail="",
        traits=profile_of(case).traits,
        affects=tuple(sorted({table.op, *table.affects})),
        opsets=tuple(table.opsets or [case.opset]),
        dtypes=tuple(table.dtypes),
        excuses=tuple(
            Excuse(tuple(e.scopes or [scope]), e.when, tuple(e.unless)) for e in table.excuses
        ),
        shrunk=table.shrunk,
        steady=table.actual is not None,
        showed=table.showed,
        reproducer=reproducer,
        variants=tuple(variant.reproducer() for variant in table.variants),
        status=Status.KNOWN,
    )
    # No traits are right only for a fault that shows in the plainest case, whose id proves it.
    plainest = finding_id(Target(table.target, table.mode), trigger, {})
    if finding.untried and not table.signature and not table.traits[0] and table.id != plainest:
        raise ValueError("it has no traits, and so would excuse every such fault of the op")
    return Entry(finding, table.reason, table.expires)
