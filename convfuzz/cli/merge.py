from pathlib import Path
from typing import Annotated

import typer

from convfuzz.cli import options


def merge(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="The --out folders of other runs.")
    ],
    check: Annotated[
        bool, typer.Option("--check", help="Exit as `run` would: with 1 for new findings.")
    ] = False,
    junit: options.Junit = None,
    as_json: options.Json = False,
    config: options.Config = None,
    out: options.Out = None,
) -> None:
    """Copy other stores into --out, and join the shards of each campaign."""
    import contextlib
    import json

    from convfuzz.campaign.options import read_settings
    from convfuzz.cli import publishing
    from convfuzz.errors import UsageError
    from convfuzz.reporting import outline, words
    from convfuzz.reporting.json_summary import summary_json
    from convfuzz.store import database, merging
    from convfuzz.store.store import Store

    settings = read_settings(config).overridden(out=out)
    publishing.require_writable(junit)
    with contextlib.ExitStack() as stack:
        sources = []
        for folder in map(Path.expanduser, folders):
            if not (folder / database.FILE).is_file():
                raise UsageError(f"{folder} holds no results: it has no {database.FILE}")
            sources.append(stack.enter_context(Store(folder.resolve(), create=False)))
        store = stack.enter_context(Store(settings.folder))
        merged = merging.merge(store, sources)
        summaries = [store.summary(name) for name in merged.campaigns]
    if not summaries:
        raise UsageError("these folders hold no campaign")
    for warning in (*merged.warnings, *(note for summary in summaries for note in summary.notes)):
        publishing.warn(warning)
    publishing.publish(summaries, settings.folder / publishing.SUMMARY, junit)
    for summary in summaries:
        publishing.add_to_step_summary(summary)
    if as_json:
        campaigns = [summary_json(summary) for summary in summaries]
        print(json.dumps({"copied": merged.copied, "campaigns": campaigns}, indent=2))
    else:
        lines = [f"Copied {words.counted(merged.copied, 'campaign')} into {settings.folder}."]
        for summary in summaries:
            lines.append(f"{summary.id} ({outline.subject(summary)}): {words.conclusion(summary)}")
            lines += [f"  new  {s.finding.id}  {outline.title(s)}" for s in summary.new]
        print(words.printable("\n".join(lines)))
    statuses = {summary.exit_status for summary in summaries} - {0}
    raise typer.Exit((1 if 1 in statuses else 3) if check and statuses else 0)
