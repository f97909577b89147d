from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from convfuzz.campaign.options.parameters import OPTIONS
from convfuzz.cli import options


@options.taking(*(name for name in OPTIONS if name != "ops"))
def run(
    settings: options.Settings,
    names: Annotated[
        list[str] | None, Argument(metavar="NAME...", help="Ops, as `convfuzz ops` lists them.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Fuzz every op.")] = False,
    sources: Annotated[
        list[Path] | None,
        Option("--from", metavar="MODEL", help="Fuzz around the nodes of this model. May repeat."),
    ] = None,
    scheduler: options.Scheduler = None,
    junit: options.Junit = None,
    as_json: options.Json = False,
) -> None:
    """Fuzz a converter, and report each fault once, as the smallest model that shows it."""
    from convfuzz.campaign.engine.coordinator import Originals
    from convfuzz.cli import publishing
    from convfuzz.cli.campaigns import conclude, conducted, executor_for, planned_around
    from convfuzz.errors import UsageError
    from convfuzz.store.store import Store

    if names and everything:
        raise UsageError("give either op names or --all, not both")
    publishing.require_writable(junit)
    # Further models may follow the first, as a shell's wildcard lists them.
    files = [Path(name) for name in names or () if sources and Path(name).is_file()]
    originals: Originals = {}
    if sources:
        ops = [name for name in names or () if Path(name) not in files]
        plan, originals = planned_around(settings, [*sources, *files], ops)
    else:
        plan = settings.overridden(ops="all" if everything else names or None).plan()
    known = settings.baseline_for(plan)
    with executor_for(plan, settings, scheduler) as executor, Store(settings.folder) as store:
        campaign = store.create_campaign(plan)
        summary = conducted(settings, store, campaign, known, executor, as_json, originals)
    report = settings.report(summary)
    publishing.publish_reach(settings.folder, summary)
    publishing.publish([report], settings.folder / publishing.SUMMARY, junit)
    conclude(report, as_json)
