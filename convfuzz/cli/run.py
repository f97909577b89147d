from typing import Annotated

from typer import Argument, Option

from convfuzz.cli import options


def run(
    names: Annotated[
        list[str] | None, Argument(metavar="NAME...", help="Ops, as `convfuzz ops` lists them.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="Fuzz every op.")] = False,
    graphs: Annotated[
        bool | None, Option("--graphs/--no-graphs", help="Grow models of 2 to 30 nodes.")
    ] = None,
    opset: Annotated[
        str | None, Option(metavar="RANGE", help="Such as 13, 7-12, 13- or 7,11,13. Default: all.")
    ] = None,
    dtypes: Annotated[
        str | None, Option(metavar="LIST", help="Such as float32,int64. Default: Paddle's ten.")
    ] = None,
    test: Annotated[
        str | None,
        Option(metavar="LIST", help="Any of values (default), gradients, invalid, folding."),
    ] = None,
    max_examples: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Cases for each op. Default: 500, unless --time is given."),
    ] = None,
    time: Annotated[
        str | None, Option(metavar="TIME", help="For the whole campaign, such as 90s, 5m or 1h30m.")
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run part I of N of the campaign.")
    ] = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    junit: options.Junit = None,
    target: options.Target = None,
    target_python: options.TargetPython = None,
    mode: options.Mode = None,
    seed: options.Seed = None,
    case_timeout: options.CaseTimeout = None,
    as_json: options.Json = False,
    config: options.Config = None,
    out: options.Out = None,
    baseline: options.Baseline = None,
) -> None:
    """Fuzz a converter, and report each fault once, as the smallest model that shows it."""
    import datetime

    from convfuzz.campaign.options import read_settings
    from convfuzz.cli import publishing
    from convfuzz.cli.campaigns import conclude, conducted, executor_for
    from convfuzz.errors import UsageError
    from convfuzz.reporting.builder import campaign_report
    from convfuzz.store.store import Store

    if names and everything:
        raise UsageError("give either op names or --all, not both")
    settings = read_settings(config).overridden(
        ops=names or None,
        graphs=graphs,
        opset=opset,
        dtypes=dtypes,
        test=test,
        max_examples=max_examples,
        time=time,
        workers=workers,
        target=target,
        target_python=target_python,
        mode=mode,
        seed=seed,
        case_timeout=case_timeout,
        out=out,
        baseline=baseline,
    )
    if shard is not None and settings.seed is None:
        # Shards must agree on the seed, and cannot ask each other.
        settings = settings.overridden(seed=int(f"{datetime.datetime.now(datetime.UTC):%Y%m%d}"))
    plan, known = settings.plan(everything, shard), settings.read_baseline()
    publishing.require_writable(junit)
    with (
        executor_for(plan.target, settings.workers, scheduler) as executor,
        Store(settings.folder) as store,
    ):
        summary = conducted(store, store.create_campaign(plan), known, executor, as_json)
    publishing.publish([campaign_report(summary)], settings.folder / publishing.SUMMARY, junit)
    conclude(summary, as_json)
