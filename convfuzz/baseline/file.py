"""Reads the baseline file: accepted findings, and the converter as it was when they were."""

from __future__ import annotations

import datetime
import difflib
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from convfuzz.errors import UsageError
from convfuzz.files import read_text
from convfuzz.store.case_text import UNREADABLE, CaseText
from convfuzz.targets.snapshot import Snapshot
from convfuzz.targets.target import Mode, Target
from convfuzz.triage.conditions import Conditions
from convfuzz.triage.finding import Finding, Trigger
from convfuzz.triage.profiles import profile_of
from convfuzz.triage.sighting import Sighting, Status
from convfuzz.verdicts.reproducers import stored_case
from convfuzz.verdicts.verdict import Kind, Symptom, Test
from convfuzz_strategies.usage.plain import computing_nodes

T = TypeVar("T")

FORMAT = 3
FILE = "known.toml"
RETIRED_KEYS = ("opsets", "dtypes", "excuses", "variants", "actual")
"""What entries of formats 1 and 2 have besides. Those files have [[passed]] tables too."""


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
    kind: Kind
    signature: str = ""
    shrunk: bool = True
    showed: tuple[pydantic.PositiveInt, pydantic.PositiveInt] | None = None
    traits: Annotated[list[Conditions], pydantic.Field(min_length=1)] = [{}]


class Record(pydantic.BaseModel, extra="forbid", frozen=True):
    """The converter on which failures of some ops run again."""

    target: str
    mode: Mode
    ops: tuple[str, ...]
    code: Snapshot

    @property
    def key(self) -> tuple[str, Mode, str]:
        return self.target, self.mode, self.code.key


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
    records: tuple[Record, ...] = ()

    def of(self, target: Target) -> list[Entry]:
        own = (target.name, target.mode)
        return [e for e in self.entries.values() if (e.finding.target, e.finding.mode) == own]

    def covering(self, finding: Finding) -> Entry | None:
        """An unexpired entry that has its op and its kind."""
        entries = (e for e in self.of(Target(finding.target, finding.mode)) if not e.expired)
        alike = (entry for entry in entries if entry.finding.kind == finding.kind)
        return next((entry for entry in alike if finding.op in entry.finding.seen.affects), None)

    def converters(self, target: Target) -> dict[str, Snapshot]:
        """By op, and under `GRAPHS`."""
        own = (r for r in self.records if (r.target, r.mode) == (target.name, target.mode))
        return {op: record.code for record in own for op in record.ops}

    def warnings(self, target: Target) -> Iterator[str]:
        for entry in self.of(target):
            if entry.expired:
                finding = entry.finding
                yield f"baseline entry {finding.id} expired on {entry.expires}: {finding.title}"


def read_baseline(path: Path, required: bool = False) -> Baseline:
    return parsed(read_text(path), path) if required or path.exists() else Baseline()


def parsed(text: str, path: Path) -> Baseline:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error
    version = document.pop("format", None)
    findings, records = document.pop("finding", []), document.pop("converter", [])
    if version not in range(1, FORMAT + 1) and (findings or records or version is not None):
        newer = isinstance(version, int) and version > FORMAT
        problem = "is from a newer convfuzz" if newer else f"must start with `format = {FORMAT}`"
        raise UsageError(f"{path} {problem}")
    if unknown := document.keys() - ({"passed"} if version != FORMAT else set()):
        raise UsageError(f"{path} has the unknown key {min(unknown)!r}")
    if not isinstance(findings, list) or not isinstance(records, list):
        raise UsageError(f"{path} must list its entries as [[finding]] and [[converter]]")
    if version != FORMAT:
        findings = [
            {k: v for k, v in t.items() if k not in RETIRED_KEYS} if isinstance(t, dict) else t
            for t in findings
        ]
    entries = (_checked(_entry, table, f"{path}, entry {n}") for n, table in enumerate(findings, 1))
    return Baseline(
        {entry.finding.id: entry for entry in entries},
        tuple(_checked(Record.model_validate, t, f"{path}, [[converter]]") for t in records),
    )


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


def _entry(fields: Any) -> Entry:
    table = _FindingTable.model_validate(fields)
    reproducer, scope = table.reproducer(), table.scope or table.op
    case = stored_case(reproducer)
    nodes, profile = computing_nodes(case.model), profile_of(case)
    symptom, graph = Symptom(table.kind, table.signature), profile.graph and scope != table.op
    finding = Finding(
        id=table.id,
        title=table.title,
        target=table.target,
        mode=table.mode,
        op=table.op,
        ops=tuple(sorted({node.op_type for node in nodes})),
        nodes=len(nodes),
        trigger=Trigger(scope, table.test, symptom, tuple(table.traits), graph),
        traits=profile.by_key,
        shrunk=table.shrunk,
        showed=table.showed,
        reproducer=reproducer,
        seen=Sighting(
            Status.KNOWN,
            affects=tuple(sorted({table.op, *table.affects})),
            opsets=profile.opsets,
            dtypes=(profile.dtype,) if profile.dtype else (),
        ),
    )
    return Entry(finding, table.reason, table.expires)


def entry_fields(entry: Entry) -> dict[str, Any]:
    """Those that differ from their defaults, in the order in which a reviewer reads them."""
    finding, trigger = entry.finding, entry.finding.trigger
    case = CaseText.of(finding.reproducer).model_dump(exclude_defaults=True)
    table = _FindingTable(
        id=finding.id,
        title=finding.title,
        reason=entry.reason,
        expires=entry.expires,
        target=finding.target,
        mode=finding.mode,
        test=trigger.test,
        op=finding.op,
        scope=None if trigger.scope == finding.op else trigger.scope,
        affects=sorted({*finding.seen.affects} - {finding.op}),
        kind=finding.kind,
        signature=trigger.symptom.signature,
        shrunk=finding.shrunk,
        showed=finding.showed,
        traits=list(trigger.when),
    )
    return table.model_dump(exclude_defaults=True) | case
