from pathlib import Path
from typing import Annotated

import typer

from convfuzz.cli import options


@options.taking("out")
def merge(
    settings: options.Settings,
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="The --out folders of other runs.")
    ],
    check: Annotated[
        bool, typer.Option("--check", help="Exit as `run` would: with 1 for new findings.")
    ] = False,
    junit: options.Junit = None,
    as_json: options.Json = False,
) -> None:
    """Copy other stores into --out, and join the shards of each campaign."""
    import contextlib

    from convfuzz.cli import publishing
    from convfuzz.errors import UsageError
    from convfuzz.reporting import terminal, words
    from convfuzz.reporting.model import json_text
    from convfuzz.store import database, merging
    from convfuzz.store.store import Store

    publishing.require_writable(junit)
    with contextlib.ExitStack() as stack:
        sources = []
        for folder in map(Path.expanduser, folders):
            if not (folder / database.FILE).is_file():
                raise UsageError(f"{folder} holds no results: it has no {database.FILE}")
            sources.append(
                stack.enter_context(Store(folder.resolve(), create=False, only_reading=True))
            )
        store = stack.enter_context(Store(settings.folder))
        merged = merging.merge(store, sources)
        reports = [settings.report(store.summary(name)) for name in merged.campaigns]
    if not reports:
        raise UsageError("these folders hold no campaign")
    for warning in (*merged.warnings, *(note for report in reports for note in report.notes)):
        terminal.warn(warning)
    publishing.publish(reports, settings.folder / publishing.SUMMARY, junit)
    for report in reports:
        publishing.add_to_step_summary(report)
    if as_json:
        print(json_text({"copied": merged.copied, "campaigns": reports}))
    else:
        terminal.say(f"Copied {words.counted(merged.copied, 'campaign')} into {settings.folder}.")
        for report in reports:
            terminal.say(f"{report.campaign} ({report.subject}): {report.conclusion}")
            for finding in report.new:
                terminal.say(f"  new  {finding.id}  {finding.heading}")
    statuses = {report.exit_status for report in reports} - {0}
    raise typer.Exit((1 if 1 in statuses else 3) if check and statuses else 0)
