from typing import Annotated

import typer

from convfuzz.cli import options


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

    from convfuzz.campaign import replay as replaying
    from convfuzz.cli.campaigns import conclude, prepare_target
    from convfuzz.errors import UsageError
    from convfuzz.reporting import terminal
    from convfuzz.reporting.builder import finding_report
    from convfuzz.store import folders, queries
    from convfuzz.store.store import Store
    from convfuzz.triage.finding import Status
    from convfuzz.verdicts.judge import Judge
    from convfuzz.verdicts.verdict import Outcome

    if bool(names) == everything:
        raise UsageError("give either findings or --all")
    if everything:
        with Store(settings.folder, create=False) as store:
            stored = queries.findings(store, queries.Filter())
        if not (names := [finding.path for finding in stored if finding.status != Status.FIXED]):
            terminal.say(f"{settings.folder} has no finding that is not fixed.", stderr=as_json)
            raise typer.Exit(0)
    findings = [folders.read(replaying.located(name, settings.folder)) for name in names or ()]
    targets = [replaying.target_for(settings, finding) for finding in findings]
    known, results, started = settings.read_baseline(), [], time.monotonic()
    for target in {repr(target): target for target in targets}.values():
        prepare_target(target)
        with Judge(target) as judge:
            own = (f for f, other in zip(findings, targets, strict=True) if other == target)
            results += [replaying.replay(judge, finding, known) for finding in own]
            summary = replaying.summary_of(judge, results, started)
    # Whether it still fails is the question here, so a baseline entry does not excuse it.
    status = 1 if summary.findings else 0 if len(summary.fixed) == len(results) else 3
    if as_json:
        conclude(settings.report(summary), as_json, status)
    for result in results:
        report = finding_report(result.finding)
        said = {
            Outcome.PASS: "It passes now: fixed.",
            Outcome.FAIL: f"It still fails{', but in another way' * result.changed}.",
        }.get(result.outcome, f"It could not be tested ({result.outcome}): {result.message}")
        if result.outcome == Outcome.FAIL and len(results) == 1:
            terminal.show_finding(report, result.finding.reproducer)
            terminal.say()
        else:
            terminal.say(f"{report.id}  {report.title}")
        terminal.say(said, style="bold red" if result.outcome == Outcome.FAIL else "bold")
    raise typer.Exit(status)
