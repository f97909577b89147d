from typing import Annotated

import typer

from convfuzz.cli import options


@options.taking(*options.RUNNING)
def replay(
    settings: options.Settings,
    finding: Annotated[str, typer.Argument(help="A finding's folder, or its id in --out.")],
    as_json: options.Json = False,
) -> None:
    """Run a finding again, on its own target unless one is given. Exit status 1 if it fails."""
    import os
    from dataclasses import replace

    from convfuzz.campaign.single import located, replayed
    from convfuzz.cli.campaigns import conclude, prepare_target
    from convfuzz.reporting import terminal
    from convfuzz.reporting.builder import finding_report
    from convfuzz.store import folders
    from convfuzz.verdicts.verdict import Outcome

    folder = located(finding, settings.folder)
    found = folders.read(folder)
    chosen = settings.replaying(found.finding).chosen_target(found.finding.timeout)
    # A plugin is found where the campaign found it, if it is nowhere else.
    if "target" not in settings.asked and (
        home := found.finding.versions.get("target", {}).get("folder")
    ):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), home]))
    known = settings.read_baseline()
    prepare_target(chosen)
    summary, verdict = replayed(folder, found, chosen, known)
    # Whether it still fails is the question here, so a baseline entry does not excuse it.
    status = {Outcome.PASS: 0, Outcome.FAIL: 1}.get(verdict.outcome, 3)
    if as_json:
        conclude(settings.report(summary), as_json, status)
    if verdict.outcome == Outcome.FAIL:
        reproducer = replace(found.reproducer, actual=verdict.actual)
        terminal.show_finding(finding_report(summary.findings[0]), reproducer)
        same = verdict.symptom == found.finding.trigger.symptom
        terminal.say(f"\nIt still fails{'' if same else ', but in another way'}.", style="bold red")
    else:
        terminal.say(found.finding.title)
        unknown = f"It could not be tested ({verdict.outcome}): {verdict.detail}"
        terminal.say(unknown if status else "It passes now: fixed.", style="bold")
    raise typer.Exit(status)
