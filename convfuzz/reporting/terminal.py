"""A campaign on the terminal: live progress, then a table and the findings."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from convfuzz.reporting import words
from convfuzz.store.records import Checked, Progress, Sighting, State, Summary
from convfuzz.triage.finding import Status
from convfuzz.verdicts.verdict import Counts, Outcome, Reproducer
from convfuzz_strategies.schemas import versions

_PLAIN_EVERY = 15
_ROWS_BY_VERSION = 12
"""With more ops than this, each gets one row."""


def console(stderr: bool = False) -> Console:
    """Markup is off, so that brackets in names and messages stay text."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made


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

    def announce(self, sighting: Sighting) -> None:
        if sighting.status == Status.NEW:
            self.say(f"found {sighting.finding.id}  {sighting.finding.title}", "red")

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


def show_summary(
    output: Console, summary: Summary, reproducer_of: Callable[[Sighting], Reproducer]
) -> None:
    progress = summary.progress

    def say(text: str = "", style: str = "") -> None:
        output.print(words.printable(text), style=style)

    if progress.checked:
        _show_checked(say, progress.checked)
    elif progress.cells:
        output.print(_table(summary), soft_wrap=False)
    for sighting in summary.new:
        say()
        show_finding(output, sighting, reproducer_of(sighting))
    say()
    for sighting in (*summary.findings, *summary.fixed):
        if sighting.status != Status.NEW:
            say(f"{sighting.status:5}  {sighting.finding.id}  {sighting.finding.title}", "dim")
    if not progress.checked and summary.state != State.FAILED:
        for op, reason in words.idle_reasons(summary).items():
            say(f"{op} decided nothing: {reason}", "yellow")
    for line in _remarks(summary):
        say(line, "yellow")
    if not progress.checked:
        say(
            f"{words.counted(progress.outcomes.total, 'case')} of "
            f"{words.counted(progress.models, 'distinct model')} in {progress.seconds:.1f} s: "
            f"{_outcomes(progress.outcomes)}."
        )
    say(words.conclusion(summary), "bold green" if summary.exit_status == 0 else "bold red")


def _remarks(summary: Summary) -> Iterable[str]:
    progress = summary.progress
    if progress.untriaged:
        cases = words.counted(progress.untriaged, "more failing case")
        yield f"Time ran out before {cases} could be shrunk; a longer run may find more."
    if progress.disputes:
        disputes = words.counted(progress.disputes, "kind")
        yield f"The oracles disagreed on {disputes} of case, kept in the folder disputes/."


def _show_checked(say: Callable[..., None], checked: Checked) -> None:
    for name, description in checked.inputs.items():
        say(f"input {name}: {description}")
    say(f"{checked.outcome}: {checked.message}", "" if checked.outcome == Outcome.PASS else "red")


def _table(summary: Summary) -> Table:
    table = Table("op", "opsets", box=None, pad_edge=False, header_style="bold")
    for outcome in Outcome:
        table.add_column(outcome, justify="right")
    cells = summary.progress.cells
    if by_op := len(cells) > _ROWS_BY_VERSION:
        table.add_column("failing opsets")
    for op, by_opset in sorted(cells.items()):
        groups = [] if by_op else list(versions(op, summary.plan.opsets).values())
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


def show_finding(output: Console, sighting: Sighting, reproducer: Reproducer) -> None:
    finding = sighting.finding
    label = "back after being fixed" if sighting.returned else sighting.status
    output.print(words.printable(f"{finding.title}  [{finding.id}, {label}]"), style="bold red")
    lines = [*words.model_text(reproducer.model).splitlines(), ""]
    tensors = words.tensor_lines(reproducer)
    width = max((len(name) for name, _ in tensors), default=0)
    lines += [f"{name:{width}}  {text}" for name, text in tensors]
    lines += ["", *finding.detail.strip().splitlines()[:6], f"Seen with {words.affected(finding)}."]
    lines += ["Only one oracle could answer this case."] * finding.lone
    for line in (*lines, words.replay_command(sighting.path)):
        output.print(words.printable(f"  {line}".rstrip()))
