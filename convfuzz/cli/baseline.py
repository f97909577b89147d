from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated

import typer

from convfuzz.cli import options

if TYPE_CHECKING:
    from convfuzz.triage.finding import Finding

baseline = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Keep the file of accepted findings."
)


@baseline.command()
@options.taking("out", "baseline")
def update(
    settings: options.Settings,
    campaign: Annotated[str | None, typer.Argument(help="Its id. Default: the latest.")] = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why these findings are accepted.")
    ] = None,
    expires: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="The last day on which they are.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Accept the findings of a campaign, so that they no longer fail a run."""
    from convfuzz.baseline.update import accept
    from convfuzz.campaign.options import arguments
    from convfuzz.cli.campaigns import chosen_summary, prepare_target
    from convfuzz.errors import UsageError
    from convfuzz.reporting.terminal import warn
    from convfuzz.reporting.words import counted
    from convfuzz.store.store import Store
    from convfuzz.verdicts.judge import Judge

    if reason is not None and not reason.strip():
        raise UsageError("the reason is empty; say why, or leave out --reason")
    last_day = None if expires is None else arguments.last_day(expires)
    with Store(settings.folder, create=False) as store:
        summary = chosen_summary(store, campaign)
    if (converter := summary.converter) is None:
        warn(f"campaign {summary.id} does not say which code it tested, so today's is recorded")
        prepare_target(summary.plan.target)
        with Judge(summary.plan.target) as judge:
            converter = judge.code.snapshot
    path = settings.baseline_path
    done = accept(path, summary, converter, reason, last_day)
    for finding, why_not in done.skipped:
        warn(f"{finding.id} ({finding.title}) is not accepted: {why_not}")
    if done.held:
        warn(done.why_held)
    if converter.obstacle:
        warn(f"later runs will need --against-python: {converter.obstacle}")
    skipped = [finding for finding, _ in done.skipped]
    accepted = counted(len(done.added) + len(done.renewed), "finding")
    _show(
        {"added": done.added, "renewed": done.renewed, "narrowed": [], "skipped": skipped},
        f"Accepted {accepted} of campaign {summary.id}, on {converter.description}, in {path}.",
        as_json,
    )
    raise typer.Exit(1 if skipped else 0)


@baseline.command()
@options.taking("target_python", "seed", "case_timeout", "out", "baseline")
def prune(
    settings: options.Settings,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the entries of this target.")
    ] = None,
    mode: Annotated[
        str | None, typer.Option(metavar="MODE", help="Only the entries of this mode.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Replay the entries and remove those that are fixed. An older file gets its converter."""
    import contextlib

    from convfuzz.baseline.editing import editing
    from convfuzz.baseline.file import read_baseline
    from convfuzz.campaign.options.arguments import chosen
    from convfuzz.cli.campaigns import prepare_target
    from convfuzz.errors import BrokenError, UsageError
    from convfuzz.reporting.terminal import warn
    from convfuzz.reporting.words import counted
    from convfuzz.store import database
    from convfuzz.store.store import Store
    from convfuzz.targets.target import Mode
    from convfuzz.triage.replaying import replayed
    from convfuzz.triage.sighting import Status
    from convfuzz.verdicts.judge import Judge
    from convfuzz.verdicts.verdict import Outcome

    path, modes = settings.baseline_path, chosen(mode or list(Mode), list(Mode), "mode")
    name = target and settings.overridden(target=target, mode="eager").chosen_target()
    groups: dict[tuple[str, Mode], list[Finding]] = {}
    for entry in read_baseline(path, required=True).entries.values():
        finding = entry.finding
        if finding.mode in modes and (not name or finding.target == name.name):
            groups.setdefault((finding.target, finding.mode), []).append(finding)
    results: dict[str, list[Finding]] = {"removed": [], "kept": [], "untested": []}
    loaded = []
    with contextlib.ExitStack() as stack:
        stored = (settings.folder / database.FILE).is_file()
        store = stack.enter_context(Store(settings.folder)) if stored else None
        for entries in groups.values():
            # The store knows the interpreter and the time limit under which an entry failed.
            seen = [f for entry in entries if store and (f := store.finding(entry.id))]
            sample = max(seen, key=lambda finding: finding.last_seen, default=entries[0])
            try:
                prepare_target(runner := settings.target_of(sample))
                with Judge(runner) as judge:
                    outcomes = [replayed(judge, f, any_words=True).outcome for f in entries]
                    loaded.append((runner, judge.code.snapshot, entries))
            except (BrokenError, UsageError) as error:
                warn(f"the entries of {sample.target} are kept: {error}")
                outcomes = [Outcome.UNDECIDED] * len(entries)
            for finding, outcome in zip(entries, outcomes, strict=True):
                fate = {Outcome.PASS: "removed", Outcome.FAIL: "kept"}.get(outcome, "untested")
                results[fate].append(finding)
        with editing(path) as editor:
            for finding in results["removed"]:
                editor.remove(finding.id)
            for runner, code, entries in loaded:
                ops = (op for finding in entries for op in finding.seen.affects)
                editor.record(
                    runner, editor.baseline.converters(runner) or dict.fromkeys(ops, code)
                )
        if store:
            store.set_status(results["removed"], Status.FIXED)
    removed, kept, untested = map(len, results.values())
    _show(
        results,
        f"Removed {counted(removed, 'fixed finding')} from {path}; "
        f"{kept} still failing, {untested} not tested.",
        as_json,
    )
    raise typer.Exit(3 if untested and not removed + kept else 0)


def _show(groups: dict[str, list[Finding]], conclusion: str, as_json: bool) -> None:
    from convfuzz.reporting.words import printable

    if as_json:
        ids = {label: [finding.id for finding in group] for label, group in groups.items()}
        print(json.dumps(ids, indent=2))
        return
    for label, group in groups.items():
        for finding in group if label not in ("kept", "skipped") else ():
            print(printable(f"{label:8}  {finding.id}  {finding.title}"))
    print(printable(conclusion))
