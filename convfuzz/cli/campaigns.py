"""What the commands that run cases share: running a campaign in view, and showing its end."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import typer

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.coordinator import Coordinator
from convfuzz.campaign.events import Announced, Event, Progressed
from convfuzz.campaign.executors import Executor, LocalExecutor, usable_cores
from convfuzz.cli import publishing
from convfuzz.errors import UsageError
from convfuzz.reporting import terminal, words
from convfuzz.reporting.json_summary import summary_json
from convfuzz.store.folders import read_reproducer
from convfuzz.store.records import Sighting, State, Summary
from convfuzz.store.store import Store
from convfuzz.targets.environments import interpreter_for
from convfuzz.targets.target import Target
from convfuzz.verdicts.verdict import Reproducer


def prepare_target(target: Target) -> None:
    """Install what the target needs, and say so, before any clock starts."""
    interpreter_for(target, terminal.console(stderr=True).print)


@contextlib.contextmanager
def executor_for(target: Target, workers: int | None, scheduler: str | None) -> Iterator[Executor]:
    if scheduler is None:
        prepare_target(target)
        yield LocalExecutor(workers or usable_cores())
    else:
        from convfuzz.campaign.dask_executor import DaskExecutor

        with contextlib.closing(DaskExecutor(scheduler)) as executor:
            yield executor


def chosen_summary(store: Store, campaign: str | None) -> Summary:
    """That of the campaign named, or else of the latest."""
    if not (names := store.campaigns(1) if campaign is None else [campaign.strip()]):
        raise UsageError(f"{store.folder} holds no campaign; run one first")
    return store.summary(names[0])


def conducted(
    store: Store, campaign: str, baseline: Baseline, executor: Executor, as_json: bool
) -> Summary:
    with terminal.ProgressLine(terminal.console(stderr=as_json)) as line:

        def show(event: Event) -> None:
            if isinstance(event, Progressed):
                line.update(event.progress, event.findings, event.shrinking)
            elif isinstance(event, Announced):
                line.announce(event.sighting)
            else:
                line.say(f"Campaign {event.campaign}: {words.command_line(event.plan)}")

        return Coordinator(store, campaign, baseline, executor, show).run()


def _reproducer_of(sighting: Sighting) -> Reproducer:
    return read_reproducer(Path(sighting.path))


def conclude(summary: Summary, as_json: bool, status: int | None = None) -> NoReturn:
    errors = terminal.console(stderr=True)
    for note in summary.notes:
        failed = summary.state == State.FAILED and note == summary.notes[-1]
        errors.print(words.printable(f"{'error' if failed else 'warning'}: {note}"), style="yellow")
    publishing.add_to_step_summary(summary)
    if as_json:
        print(json.dumps(summary_json(summary), indent=2))
        if summary.exit_status == 3:
            checked = summary.progress.checked
            reasons = [checked.message] if checked else list(words.idle_reasons(summary).values())
            reason = reasons[:1] if summary.state != State.FAILED else []
            errors.print(words.printable(" ".join([words.conclusion(summary), *reason])))
    else:
        terminal.show_summary(terminal.console(), summary, _reproducer_of)
    raise typer.Exit(summary.exit_status if status is None else status)
