"""What the commands that run cases share: running a campaign in view, and showing its end."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import typer

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.engine.coordinator import Coordinator, Originals
from convfuzz.campaign.engine.events import Announced, Event, Listener, Progressed
from convfuzz.campaign.executors.local import Executor, LocalExecutor, usable_cores
from convfuzz.campaign.options import arguments
from convfuzz.campaign.options.settings import Settings
from convfuzz.cli import publishing
from convfuzz.errors import UsageError
from convfuzz.reporting import terminal
from convfuzz.reporting.builder import finding_report
from convfuzz.reporting.model import CampaignReport, json_text
from convfuzz.store.records import Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz.targets.environments import make_ready
from convfuzz.targets.target import Target
from convfuzz.verdicts.verdict import Test


def prepare_target(target: Target) -> None:
    """Install what the target needs, and say so, before any clock starts."""
    make_ready(target, terminal.console(stderr=True).print)


@contextlib.contextmanager
def executor_for(plan: Plan, settings: Settings, scheduler: str | None) -> Iterator[Executor]:
    if scheduler is None:
        for target in filter(None, (plan.target, plan.against)):
            prepare_target(target)
        yield LocalExecutor(settings.value("workers") or usable_cores())
    else:
        from convfuzz.campaign.executors.cluster import DaskExecutor

        with contextlib.closing(DaskExecutor(scheduler)) as executor:
            yield executor


def chosen_summary(store: Store, campaign: str | None) -> Summary:
    """That of the campaign named, or else of the latest."""
    if not (names := store.campaigns(1) if campaign is None else [campaign.strip()]):
        raise UsageError(f"{store.folder} holds no campaign; run one first")
    return store.summary(names[0])


@contextlib.contextmanager
def showing(settings: Settings, as_json: bool) -> Iterator[Listener]:
    with terminal.ProgressLine(terminal.console(stderr=as_json)) as line:

        def show(event: Event) -> None:
            if isinstance(event, Progressed):
                line.update(event.progress, event.findings, event.shrinking)
            elif isinstance(event, Announced):
                line.announce(finding_report(event.finding))
            else:
                line.say(f"Campaign {event.campaign}: {settings.command_line(event.plan)}")

        yield show


def conducted(
    settings: Settings,
    store: Store,
    campaign: str,
    baseline: Baseline,
    executor: Executor,
    as_json: bool,
    originals: Originals | None = None,
) -> Summary:
    with showing(settings, as_json) as show:
        return Coordinator(store, campaign, baseline, executor, show, originals).run()


def planned_around(
    settings: Settings, paths: Sequence[Path], names: Sequence[str]
) -> tuple[Plan, Originals]:
    from convfuzz.check import around, checker
    from convfuzz.check.model import checked_model
    from convfuzz_schemas import listed_name
    from convfuzz_strategies.drawing.schemas import opset_of

    models = [checked_model(path) for path in paths]
    used = {listed_name(node, opset_of(model)) for model in models for node in model.graph.node}
    ops = sorted(used - {"Constant"})
    # The time limit in the settings is for small drawn cases.
    timeout = settings.asked.get("case_timeout") or checker.TIMEOUT
    plan = replace(settings, case_timeout=timeout).overridden(ops="all").plan()
    if plan.graphs or plan.shard != (1, 1) or plan.tests != (Test.VALUES,):
        raise UsageError("--from goes with none of --graphs, --shard and --test")
    chosen = tuple(arguments.chosen(list(names), ops, "op of these models") or ops)
    sources = tuple(map(str, paths))
    plan = replace(plan, names=chosen, everything=not names, model=sources[0], sources=sources)
    prepare_target(plan.target)
    return plan, around.originals_of(plan, models)


def conclude(report: CampaignReport, as_json: bool, status: int | None = None) -> NoReturn:
    for note in report.notes:
        failed = report.state == State.FAILED and note == report.notes[-1]
        terminal.say(f"{'error' if failed else 'warning'}: {note}", "yellow", stderr=True)
    publishing.add_to_step_summary(report)
    if as_json:
        print(json_text(report))
        if report.exit_status == 3:
            reasons = [report.check.message] if report.check else list(report.not_tested.values())
            reason = reasons[:1] if report.state != State.FAILED else []
            terminal.say(" ".join([report.conclusion, *reason]), stderr=True)
    else:
        terminal.show_campaign(report)
    raise typer.Exit(report.exit_status if status is None else status)
