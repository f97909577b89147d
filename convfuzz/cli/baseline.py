from __future__ import annotations

import datetime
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
    from convfuzz.cli.campaigns import chosen_summary
    from convfuzz.errors import UsageError
    from convfuzz.reporting.terminal import warn
    from convfuzz.reporting.words import counted
    from convfuzz.store.store import Store

    if reason is not None and not reason.strip():
        raise UsageError("the reason is empty; say why, or leave out --reason")
    last_day = None if expires is None else _date(expires)
    with Store(settings.folder, create=False) as store:
        summary = chosen_summary(store, campaign)
    path = settings.baseline_path
    done = accept(summary, path, reason, last_day)
    for finding, why_not in done.skipped:
        warn(f"{finding.id} ({finding.title}) is not accepted: {why_not}")
    skipped = [finding for finding, _ in done.skipped]
    accepted = counted(len(done.added) + len(done.renewed), "finding")
    _show(
        {"added": done.added, "renewed": done.renewed, "skipped": skipped},
        f"Accepted {accepted} of campaign {summary.id} in {path}.",
        as_json,
    )


@baseline.command()
@options.taking("target_python", "seed", "case_timeout", "out", "baseline")
def prune(
    settings: options.Settings,
    target: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the entries of this target.")
    ] = None,
    mode: Annotated[
        str | None, typer.Option(metavar="eager|export", help="Only the entries of this mode.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Replay the entries, each on its own target, and remove those that pass."""
    import contextlib

    from convfuzz.baseline.editing import remove_entries
    from convfuzz.baseline.file import Entry, read_baseline
    from convfuzz.baseline.update import outcomes
    from convfuzz.campaign.arguments import chosen
    from convfuzz.cli.campaigns import prepare_target
    from convfuzz.errors import BrokenError, UsageError
    from convfuzz.reporting.terminal import warn
    from convfuzz.reporting.words import counted
    from convfuzz.store import database
    from convfuzz.store.store import Store
    from convfuzz.targets.target import Mode
    from convfuzz.triage.finding import Status
    from convfuzz.verdicts.verdict import Outcome

    path, modes = settings.baseline_path, chosen(mode or list(Mode), list(Mode), "mode")
    name = target and settings.overridden(target=target, mode="eager").chosen_target()
    groups: dict[tuple[str, Mode], list[Entry]] = {}
    for entry in read_baseline(path, required=True).entries:
        finding = entry.found.finding
        if finding.mode in modes and (not name or finding.target == name.name):
            groups.setdefault((finding.target, finding.mode), []).append(entry)
    results: dict[str, list[Finding]] = {"removed": [], "kept": [], "untested": []}
    with contextlib.ExitStack() as stack:
        stored = (settings.folder / database.FILE).is_file()
        store = stack.enter_context(Store(settings.folder)) if stored else None
        for entries in groups.values():
            # The store knows the interpreter and the time limit under which an entry failed.
            sightings = [s for e in entries if store and (s := store.sighting(e.found.finding.id))]
            latest = max(sightings, key=lambda sighting: sighting.last_seen, default=None)
            sample = latest.finding if latest else entries[0].found.finding
            own = settings.replaying(sample)
            try:
                prepare_target(runner := own.chosen_target(sample.timeout))
                replayed = list(outcomes(runner, entries))
            except (BrokenError, UsageError) as error:
                warn(f"the entries of {sample.target} are kept: {error}")
                replayed = [(entry, Outcome.UNDECIDED) for entry in entries]
            for entry, outcome in replayed:
                fate = {Outcome.PASS: "removed", Outcome.FAIL: "kept"}.get(outcome, "untested")
                results[fate].append(entry.found.finding)
        remove_entries(path, {finding.id for finding in results["removed"]})
        for finding in results["removed"]:
            if store:
                store.set_status(finding.id, Status.FIXED)
    removed, kept, untested = map(len, results.values())
    _show(
        results,
        f"Removed {counted(removed, 'fixed finding')} from {path}; "
        f"{kept} still failing, {untested} not tested.",
        as_json,
    )
    raise typer.Exit(3 if untested and not removed + kept else 0)


def _date(text: str) -> datetime.date:
    from convfuzz.errors import UsageError

    try:
        date = datetime.date.fromisoformat(text.strip())
    except ValueError:
        raise UsageError(f"cannot read {text!r} as a date; write it as 2030-01-31") from None
    if date < datetime.date.today():
        raise UsageError(f"{date} is in the past, so the entries would never hold")
    return date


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
