"""A campaign on the terminal: live progress, then a table and the findings."""

from __future__ import annotations

import itertools
import textwrap
import time
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from convfuzz.reporting import words
from convfuzz.reporting.evidence import evidence
from convfuzz.reporting.model import CampaignReport, ListedFinding, by_op, compared_with
from convfuzz.store.records import Progress, State
from convfuzz.triage.sighting import Standing, Status
from convfuzz.verdicts.verdict import Counts, Outcome, Reproducer
from convfuzz_strategies.drawing.schemas import versions

_PLAIN_EVERY = 15
_IN_FULL = 3
_KNOWN_LISTED = 20
_ROWS_BY_VERSION = 12
"""With more ops than this, each gets one row."""


def console(stderr: bool = False) -> Console:
    """Markup is off, so that brackets in names and messages stay text."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made


def say(text: str = "", style: str = "", stderr: bool = False) -> None:
    console(stderr).print(words.printable(text), style=style)


def warn(text: str) -> None:
    say(f"warning: {text}", "yellow", stderr=True)


class ProgressLine:
    """One line that changes on a terminal, and a plain line now and then anywhere else."""

    def __init__(self, output: Console) -> None:
        self._output = output
        self._spinner = Spinner("line", Text("Starting"))
        # Its own thread could hold a lock while a worker is forked.
        self._live = Live(self._spinner, console=output, transient=True, auto_refresh=False)
        self._printed = time.monotonic()

    def __enter__(self) -> Self:
        if self._output.is_terminal:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self._output.is_terminal:
            self._live.stop()

    def say(self, text: str, style: str = "") -> None:
        self._output.print(words.printable(text), style=style)

    def announce(self, finding: ListedFinding) -> None:
        if finding.status == Status.NEW:
            self.say(f"found {finding.id}  {finding.heading}", "red")

    def update(self, progress: Progress, findings: int, shrinking: int) -> None:
        outcomes = progress.outcomes
        text = (
            f"{progress.seconds:.0f} s  {words.counted(outcomes.total, 'case')} "
            f"({outcomes.total / max(progress.seconds, 0.001):.0f}/s)  {_outcomes(outcomes)}  "
            f"{words.counted(findings, 'finding')}{'  shrinking' * bool(shrinking)}"
        )
        if self._output.is_terminal:
            self._spinner.update(text=Text(text))
            self._live.refresh()
        elif outcomes.total and time.monotonic() - self._printed > _PLAIN_EVERY:
            self._printed = time.monotonic()
            self.say(text)


def _outcomes(counts: Counts) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.as_json().items())


def show_campaign(report: CampaignReport) -> None:
    if check := report.check:
        for line in words.inputs(check.inputs, check.made_up):
            say(f"input {line}")
        say(f"{check.outcome}: {check.message}", "" if check.outcome == Outcome.PASS else "red")
        if check.cost:
            say(f"serving: {words.cost(check.cost)}")
    elif report.opsets:
        console().print(_table(report), soft_wrap=False)
    _show_findings(report)
    for op, reason in report.not_tested.items() if report.state != State.FAILED else ():
        say(f"{op} decided nothing: {reason}", "yellow")
    for line in report.commonest_refusals + report.remarks:
        say(line, "yellow")
    if older := compared_with(report.versions):  # A library's new version may be the regression.
        for part in ("target", older):
            say(f"{part}: {words.versions(report.versions)[part]}", "dim")
    if not check:
        cases, models = (
            words.counted(report.checks, "case"),
            words.counted(report.models, "distinct model"),
        )
        say(f"{cases} of {models} in {report.seconds:.1f} s: {_outcomes(report.outcomes)}.")
    say(report.conclusion, "bold red" if report.exit_status else "bold green")


def _show_findings(report: CampaignReport) -> None:
    """The first few new ones in full. Headings are left out if all findings are simply new."""
    in_full = {finding.id for finding in report.new[:_IN_FULL]}
    headed = compared_with(report.versions) or len(report.new) < len(report.findings + report.fixed)
    say()
    for standing, findings in report.sections.items():
        better = report.improvement * (standing == Standing.FIXED)
        if headed and (findings or better):
            say(report.headings[standing] + f" ({len(findings)})" * bool(findings), "bold")
        for finding in (finding for finding in findings if finding.id in in_full):
            show_finding(finding)
            say()
        listed = standing != Standing.KNOWN or len(findings) <= _KNOWN_LISTED
        rest = by_op(finding for finding in findings if listed and finding.id not in in_full)
        for finding in itertools.chain(*rest.values()):
            say(finding_line(finding), "red" if finding.status == Status.NEW else "dim")
        if rest or better or not listed:
            say(better and f"{better}\n")
    if len(report.new) > _IN_FULL:
        say("`convfuzz replay ID` shows one in full, and `convfuzz report` all of them.\n")


def _table(report: CampaignReport) -> Table:
    table = Table("op", "opsets", box=None, pad_edge=False, header_style="bold")
    for outcome in Outcome:
        table.add_column(outcome, justify="right")
    cells = report.opsets
    if by_op := len(cells) > _ROWS_BY_VERSION:
        table.add_column("failing opsets")
    for op, by_opset in sorted(cells.items()):
        groups = [] if by_op else list(versions(op, report.plan.opsets).values())
        for group in groups or [sorted(by_opset)]:
            counts = sum((by_opset.get(opset, Counts()) for opset in group), Counts())
            numbers = (f"{n:,}" if n else "." for n in counts.as_json().values())
            failing = (
                [words.spans(opset for opset in group if by_opset[opset].failed)] if by_op else []
            )
            style = "red" if counts.failed else "" if counts.decided else "yellow"
            table.add_row(
                Text(words.printable(op)), words.spans(group), *numbers, *failing, style=style
            )
    return table


def finding_line(finding: ListedFinding) -> str:
    place = f"  ({finding.place})" if finding.place else ""
    also = f"  and {words.counted(len(finding.also), 'more way')}" if finding.also else ""
    return f"{finding.standing:5}  {finding.id}  {finding.heading}{place}{also}"


def show_finding(finding: ListedFinding, reproducer: Reproducer | None = None) -> None:
    say(f"{finding.title}  [{finding.id}, {', '.join(finding.marks) or finding.label}]", "bold red")
    say(textwrap.indent(evidence(finding, reproducer), "  "))
