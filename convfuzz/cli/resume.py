from typing import Annotated

from typer import Argument

from convfuzz.cli import options


def resume(
    campaign: Annotated[
        str | None, Argument(help="Its id. Default: the newest that did not finish.")
    ] = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
    config: options.Config = None,
    out: options.Out = None,
    baseline: options.Baseline = None,
) -> None:
    """Go on with a campaign that was interrupted or cancelled."""
    from convfuzz.cli.campaigns import conclude, conducted, prepare_target
    from convfuzz.records import State, UsageError
    from convfuzz.settings import read_settings
    from convfuzz.store.store import Store

    settings = read_settings(config).overridden(workers=workers, out=out, baseline=baseline)
    known = settings.read_baseline()
    with Store(settings.folder, create=False) as store:
        stopped = (State.INTERRUPTED, State.CANCELLED, State.QUEUED)
        unfinished = (name for name in store.campaigns() if store.state(name) in stopped)
        resumable = (name for name in unfinished if not store.summary(name).plan.model)
        if (campaign := campaign or next(resumable, None)) is None:
            raise UsageError(f"no campaign in {settings.folder} is waiting to be resumed")
        summary = store.summary(campaign)
        if summary.state != State.DONE:
            if summary.plan.model:
                raise UsageError(f"campaign {campaign} drew no cases; run its command again")
            prepare_target(summary.plan.target)
            summary = conducted(store, campaign, known, settings.workers, as_json)
    conclude(summary, as_json)
