from typing import TYPE_CHECKING, Annotated

import typer

from convfuzz.cli import options

if TYPE_CHECKING:
    from convfuzz.campaign.engine.replay import Result


@options.taking(*options.RUNNING)
def replay(
    settings: options.Settings,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="FINDING...", help="Folders, or ids in --out.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every finding in --out that is not fixed.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run findings again, each on its own target unless one is given. Status 1 if any fails."""
    import time

    from convfuzz.campaign.engine.replay import replay as run_again
    from convfuzz.cli import replaying
    from convfuzz.cli.campaigns import conclude, prepare_target
    from convfuzz.errors import UsageError
    from convfuzz.reporting import terminal
    from convfuzz.reporting.model import json_text
    from convfuzz.store import folders, queries
    from convfuzz.store.store import Store
    from convfuzz.triage.sighting import Status
    from convfuzz.verdicts.judge import Judge

    if bool(names) == everything:
        raise UsageError("give either findings or --all")
    if everything:
        with Store(settings.folder, create=False) as store:
            stored = [f for group in queries.faults(store, queries.Filter()).items for f in group]
        if not (names := [finding.path for finding in stored if finding.status != Status.FIXED]):
            said = f"{settings.folder} has no finding that is not fixed."
            empty = {"findings": [], "fixed": [], "conclusion": said, "exit_status": 0}
            terminal.say(json_text(empty) if as_json else said)
            raise typer.Exit(0)
    findings = [folders.read(replaying.located(name, settings.folder)) for name in names or ()]
    targets = [settings.target_of(finding) for finding in findings]
    known, results, started = settings.read_baseline(), [], time.monotonic()
    for target in {repr(target): target for target in targets}.values():
        prepare_target(target)
        with Judge(target) as judge:
            own = (f for f, other in zip(findings, targets, strict=True) if other == target)
            results += replaying.recorded(judge, [run_again(judge, f) for f in own], known)
            summary = replaying.summary_of(judge, results, started)
    # Whether it still fails is the question here, so a baseline entry does not excuse it.
    status = 1 if summary.findings else 0 if len(summary.fixed) == len(results) else 3
    if as_json:
        conclude(settings.report(summary), as_json, status)
    for result in results:
        _show(result, in_full=len(results) == 1)
    raise typer.Exit(status)


def _show(result: "Result", in_full: bool) -> None:
    from convfuzz.reporting import terminal, words
    from convfuzz.reporting.builder import finding_report
    from convfuzz.verdicts.verdict import Outcome

    replayed, owner = result.replayed, result.owner
    report = finding_report(replayed.as_it_shows)
    if replayed.outcome == Outcome.FAIL and in_full:
        terminal.show_finding(report, replayed.as_it_shows.reproducer)
        terminal.say()
    else:
        terminal.say(f"{report.id}  {report.title}")
    if replayed.outcome == Outcome.FAIL:
        left = f", though not on its own case. {report.seen_with}" if report.partly_fixed else "."
        terminal.say(f"It still fails{left}", "bold red")
    elif replayed.outcome != Outcome.PASS:
        terminal.say(f"It could not be tested ({replayed.outcome}): {replayed.message}", "bold")
    elif not replayed.others:
        terminal.say("It passes now: fixed.", "bold")
    elif owner:
        fault = "a new fault" if result.is_news else "another fault"
        style = "bold red" if result.is_news else "bold"
        terminal.say(f"Fixed, but its case now meets {fault}: {owner.id}  {owner.title}", style)
    else:
        cases, first = words.counted(len(replayed.others), "further case"), replayed.others[0][1]
        terminal.say("It passes now: fixed.", "bold")
        terminal.say(f"Another fault shows in {cases}: {' '.join(first.detail.split())[:200]}")
