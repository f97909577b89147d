"""What every report says. As JSON, it is what `--json` prints and what the HTTP API returns."""

from __future__ import annotations

import itertools
import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePath
from typing import Annotated, Literal

from pydantic import BaseModel, Field, InstanceOf, PlainSerializer

from convfuzz.reporting import words
from convfuzz.store.records import ENOUGH_REFUSALS, Checked, Plan, State
from convfuzz.targets.target import Mode
from convfuzz.triage.sighting import Location, Standing, Status
from convfuzz.verdicts.verdict import Counts, Kind, Test

Outcomes = Annotated[Counts, PlainSerializer(Counts.as_json, dict[str, int])]
"""In JSON, by `pass`, `fail`, `unsupported` and `undecided`."""
Versions = Mapping[str, Mapping[str, str]]
"""By part of the system, its packages and their versions."""

_REFUSALS_SHOWN = 5

CellState = Literal["pass", "fail", "unsupported", "undecided", "untried"]
Older = Literal["accepted", "against"]
"""The converter of the baseline, or that of `--against`."""


def cell_state(counts: Counts, row: Counts, findings: Collection[Status]) -> CellState:
    """The rule of every heat map. `row` has the counts of the op in all opsets.

    A short campaign that missed a fault does not clear it.
    """
    if counts.failed or {*findings} - {Status.FIXED}:
        return "fail"
    if counts.passed:
        return "pass"
    if counts.unsupported and (counts if row.decided else row).unsupported >= ENOUGH_REFUSALS:
        return "unsupported"
    return "undecided" if counts.total else "untried"


def compared_with(versions: Versions) -> Older | None:
    return "against" if "against" in versions else "accepted" if "accepted" in versions else None


class Member(BaseModel):
    id: str
    title: str


class ListedFinding(BaseModel):
    id: str
    title: str
    op: str = Field(description="The op that is blamed.")
    ops: list[str] = Field(description="Every op type in the reproducer.")
    affects: list[str] = Field(description="Every op seen to show this fault.")
    kind: Kind
    status: Status
    nodes: int
    path: str = Field(description="Its folder.")
    target: str
    mode: Mode
    test: Test
    opsets: list[int]
    dtypes: list[str]
    detail: str
    shrunk: bool
    lone_oracle: bool
    returned: bool = Field(description="Whether it had been fixed, and came back.")
    showed: tuple[int, int] | None = Field(
        description="If unreliable: in how many runs, of how many."
    )
    changed_from: str = Field(description="The title of the fault that its case showed before.")
    partly_fixed: bool = Field(description="Whether only other versions or dtypes still show it.")
    compared_with: Older | None = Field(description="The older converter of its latest run.")
    regression: bool = Field(description="Whether its case is worse than on the older converter.")
    before: str | None = Field(description="For a regression, what that converter does with it.")
    introduced_by: str | None = Field(description="The hash of the first commit that shows it.")
    commit_subject: str | None
    locations: list[Location] = Field(
        description="Places in the target's code, the likeliest first."
    )
    rarity: int = Field(description="How many things it needs that exporters seldom write.")
    also: list[Member] = Field([], description="The other findings of the same fault.")
    first_seen: str
    last_seen: str

    @property
    def standing(self) -> Standing:
        worse = self.regression and self.status == Status.NEW
        return Standing.WORSE if worse else Standing(self.status)

    @property
    def label(self) -> str:
        """Its standing in words. Only an older converter can show that a fault is older."""
        if self.standing == Standing.UNACCEPTED and self.compared_with:
            return "never accepted"
        return "got worse" if self.standing == Standing.WORSE else self.status

    @property
    def on_the_older(self) -> str:
        """What the older converter does with its case, if that is known."""
        older = "older" if self.compared_with == "against" else "accepted"
        if self.regression:
            return f"The {older} converter {self.before}".rstrip(".") + "."
        compared = self.compared_with and self.status != Status.FIXED
        return f"It is no worse than on the {older} converter." if compared else ""

    @property
    def since(self) -> str:
        """The commit that brought it in."""
        return f"{self.introduced_by[:7]} {self.commit_subject}" if self.introduced_by else ""

    @property
    def marks(self) -> list[str]:
        """What sets it apart from other findings of its status."""
        marks = {
            f"regression{self.since and ' since '}{self.since}": self.standing == Standing.WORSE,
            "back after being fixed": self.returned,
            "fails in another way": self.changed_from and self.status == Status.NEW,
            "partly fixed": self.partly_fixed,
        }
        unreliable = self.showed and self.showed[0] < self.showed[1]
        often = (
            ["unreliable: {} of {} runs".format(*self.showed)] if self.showed and unreliable else []
        )
        return [*(mark for mark, true in marks.items() if true), *often]

    @property
    def place(self) -> str:
        places = (f"{PurePath(at.file).name}:{at.line} in {at.function}" for at in self.locations)
        return next(places, "").removesuffix(" in ")

    @property
    def heading(self) -> str:
        return self.title + "".join(f" ({mark})" for mark in self.marks)

    @property
    def seen_with(self) -> str:
        parts = [f"opsets {words.spans(self.opsets)}", ", ".join(self.dtypes)]
        parts += [f"ops {', '.join(self.affects)}"] * (len(self.affects) > 1)
        return f"Seen with {'; '.join(filter(None, parts))}."


def ranked(findings: Iterable[ListedFinding]) -> list[ListedFinding]:
    """By what they would cost a user: silent before loud, and usual settings before rare ones."""
    return sorted(findings, key=lambda f: (not f.kind.silent, f.rarity, f.kind.rank, f.op, f.place))


def by_op(findings: Iterable[ListedFinding]) -> dict[str, list[ListedFinding]]:
    """The op with the worst finding first. Within an op, those of one place are together."""
    groups: dict[str, dict[str, list[ListedFinding]]] = {}
    for finding in ranked(findings):
        function = finding.locations[0].function if finding.locations else ""
        groups.setdefault(finding.op, {}).setdefault(function, []).append(finding)
    return {op: [f for some in places.values() for f in some] for op, places in groups.items()}


class FileReach(BaseModel):
    file: str
    lines: int = Field(description="Those that a call can run.")
    reached: int
    missed: str = Field(description="The lines that no traced case reached, such as 3-5, 9.")

    @property
    def name(self) -> str:
        return words.installed(self.file)


class FindingReport(ListedFinding):
    trigger: list[Mapping[str, list[str]]] = Field(description="A case must meet one of these.")
    trace: str
    generated: Mapping[str, str] = Field(description="What the target made of it, by file name.")
    oracles: Mapping[str, str]
    versions: Versions


class CampaignReport(BaseModel):
    """What `convfuzz run --json` prints."""

    campaign: str
    target: str
    seconds: float
    checks: int = Field(description="Cases run.")
    models: int = Field(description="Distinct models among them.")
    outcomes: Outcomes
    ops: Mapping[str, Outcomes]
    findings: list[ListedFinding] = Field(description="New and known, the silent ones first.")
    fixed: list[ListedFinding]
    state: State
    mode: Mode
    seed: int
    opsets: Mapping[str, Mapping[int, Outcomes]]
    tests: Mapping[str, Mapping[str, Outcomes]]
    not_tested: Mapping[str, str] = Field(description="Why each op that decided nothing did not.")
    refusals: Mapping[str, int] = Field(description="Unsupported cases by reason, the most first.")
    lone_oracle: int
    disputes: int
    untriaged: int
    improved: Mapping[str, int] = Field(description="By op, sampled cases that --against fails.")
    reach: list[FileReach]
    notes: list[str]
    versions: Versions
    created: str
    command: str = Field(description="The command line that repeats it.")
    conclusion: str
    exit_status: int
    check: Checked | None = Field(None, exclude_if=lambda check: check is None)
    plan: InstanceOf[Plan] = Field(exclude=True)

    @property
    def subject(self) -> str:
        return f"{self.target}{words.against(self.plan)}, {self.mode} mode"

    @property
    def new(self) -> list[ListedFinding]:
        return self.sections[Standing.WORSE] + self.sections[Standing.UNACCEPTED]

    @property
    def sections(self) -> dict[Standing, list[ListedFinding]]:
        """What changed comes first."""
        findings = self.findings + self.fixed
        return {s: ranked(f for f in findings if f.standing == s) for s in Standing}

    @property
    def headings(self) -> dict[Standing, str]:
        new = "Older, but never accepted" if compared_with(self.versions) else "New"
        rest = ("Got better", "No worse") if self.plan.against else ("Fixed", "Known")
        return dict(zip(Standing, ("Got worse", new, *rest), strict=True))

    @property
    def cause(self) -> str:
        """Why it failed, which says what to do."""
        return self.notes[-1] if self.notes and self.state == State.FAILED else ""

    @property
    def improvement(self) -> str:
        ops = ", ".join(f"{op} ({count})" for op, count in sorted(self.improved.items()))
        return ops and f"In a sample, these pass cases that the older converter does not: {ops}."

    @property
    def commonest_refusals(self) -> list[str]:
        most = itertools.islice(self.refusals.items(), _REFUSALS_SHOWN)
        return [f"Unsupported in {words.counted(count, 'case')}: {why}" for why, count in most]

    @property
    def unshrunk(self) -> str:
        cases = words.counted(self.untriaged, "more failing case")
        ended = "Time ran out" if self.state == State.DONE else "It stopped"
        text = f"{ended} before {cases} could be shrunk; a longer run may find more."
        return text if self.untriaged else ""

    @property
    def remarks(self) -> list[str]:
        lines = [self.unshrunk] if self.untriaged else []
        if self.disputes:
            kinds = words.counted(self.disputes, "kind")
            lines += [f"The oracles disagreed on {kinds} of case, kept in the folder disputes/."]
        return lines

    @property
    def small_print(self) -> list[str]:
        """The remarks, and the lesser things that a report which is read on its own must say."""
        lone = f"One oracle alone decided {words.counted(self.lone_oracle, 'case')}."
        checked = [self.check.message] if self.check else []
        warnings = (note for note in self.notes if note != self.cause)
        return [*warnings, *checked, *self.remarks, *[lone] * bool(self.lone_oracle)]


def json_text(value: object) -> str:
    """Of a report, or of lists and dicts that hold some."""
    return json.dumps(value, indent=2, default=lambda report: report.model_dump(mode="json"))
