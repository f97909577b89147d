from typing import Annotated

from typer import Argument

from convfuzz.cli import options


@options.taking("workers", "out", "baseline")
def resume(
    settings: options.Settings,
    campaign: Annotated[
        str | None, Argument(help="Its id. Default: the newest that did not finish.")
    ] = None,
    scheduler: options.Scheduler = None,
    junit: options.Junit = None,
    as_json: options.Json = False,
) -> None:
    """Go on with a campaign that was interrupted, cancelled or cut off from its workers."""
    from convfuzz.cli import publishing
    from convfuzz.cli.campaigns import conclude, conducted, executor_for
    from convfuzz.errors import UsageError
    from convfuzz.store.records import State, Summary
    from convfuzz.store.shards import is_joined
    from convfuzz.store.store import Store

    def waits(summary: Summary) -> bool:
        """One that failed midway has lost its cluster or its workers, and can go on."""
        hopeless = summary.state == State.FAILED and not summary.progress.outcomes.total
        busy = summary.state == State.RUNNING
        return not (hopeless or busy or summary.plan.model or is_joined(summary.id))

    publishing.require_writable(junit)
    with Store(settings.folder, create=False) as store:
        unfinished = (name for name in store.campaigns() if store.state(name) != State.DONE)
        resumable = (name for name in unfinished if waits(store.summary(name)))
        if (campaign := campaign or next(resumable, None)) is None:
            raise UsageError(f"no campaign in {settings.folder} is waiting to be resumed")
        summary = store.summary(campaign)
        if summary.state != State.DONE:
            if summary.plan.model:
                raise UsageError(f"campaign {campaign} drew no cases; run its command again")
            if is_joined(campaign):
                raise UsageError(f"campaign {campaign} joins shards; resume those, and merge again")
            known = settings.baseline_for(summary.plan)
            with executor_for(summary.plan, settings, scheduler) as executor:
                summary = conducted(settings, store, campaign, known, executor, as_json)
    report = settings.report(summary)
    publishing.publish_reach(settings.folder, summary)
    publishing.publish([report], settings.folder / publishing.SUMMARY, junit)
    conclude(report, as_json)
