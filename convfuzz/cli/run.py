from typing import Annotated

from typer import Argument, Option

from convfuzz.campaign.parameters import OPTIONS
from convfuzz.cli import options


@options.taking(*(name for name in OPTIONS if name != "ops"))
def run(
    settings: options.Settings,
    names: Annotated[
        list[str] | None, Argument(metavar="NAME...", help="Ops, as `convfuzz ops` lists them.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Fuzz every op.")] = False,
    scheduler: options.Scheduler = None,
    junit: options.Junit = None,
    as_json: options.Json = False,
) -> None:
    """Fuzz a converter, and report each fault once, as the smallest model that shows it."""
    from convfuzz.cli import publishing
    from convfuzz.cli.campaigns import conclude, conducted, executor_for
    from convfuzz.errors import UsageError
    from convfuzz.store.store import Store

    if names and everything:
        raise UsageError("give either op names or --all, not both")
    plan = settings.overridden(ops="all" if everything else names or None).plan()
    known = settings.read_baseline()
    publishing.require_writable(junit)
    with (
        executor_for(plan.target, settings, scheduler) as executor,
        Store(settings.folder) as store,
    ):
        summary = conducted(settings, store, store.create_campaign(plan), known, executor, as_json)
    report = settings.report(summary)
    publishing.publish([report], settings.folder / publishing.SUMMARY, junit)
    conclude(report, as_json)
