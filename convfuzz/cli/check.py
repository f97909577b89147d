from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from convfuzz.cli import options


def check(
    model: Annotated[Path, Argument(help="An ONNX file.")],
    dim: Annotated[
        list[str] | None, Option(metavar="NAME=N", help="The size of a symbolic dimension.")
    ] = None,
    given: Annotated[
        list[str] | None, Option("--input", metavar="NAME=FILE.npy", help="Others are generated.")
    ] = None,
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
    """Compare a converter with the oracles on your own model, and name the node that diverges."""
    from convfuzz.campaign.arguments import assignments
    from convfuzz.campaign.options import read_settings
    from convfuzz.check import checker
    from convfuzz.check.inputs import Inputs
    from convfuzz.check.model import checked_model
    from convfuzz.cli.campaigns import conclude, prepare_target
    from convfuzz.store.records import Plan
    from convfuzz.store.store import Store
    from convfuzz_strategies.schemas import PADDLE_DTYPES, opset_of

    # The time limit in the settings is for small drawn cases.
    settings = read_settings(config).model_copy(update={"case_timeout": case_timeout})
    settings = settings.overridden(
        target=target, target_python=target_python, mode=mode, seed=seed, out=out, baseline=baseline
    )
    chosen, known = settings.chosen_target(checker.TIMEOUT), settings.read_baseline()
    dims = assignments(dim or [], "--dim", "batch=2")
    files = assignments(given or [], "--input", "NAME=FILE.npy")
    proto = checked_model(model)
    names, opsets = checker.op_names(proto), (opset_of(proto),)
    plan = Plan(names, chosen, opsets, PADDLE_DTYPES, settings.chosen_seed(), model=str(model))
    inputs = Inputs(proto, dims, files, plan.seed)
    prepare_target(chosen)
    with Store(settings.folder) as store:
        summary = checker.check(store, plan, proto, inputs, known)
    # No converter can be expected to know a custom domain, so that is a fault of the input.
    custom = summary.exit_status == 3 and checker.foreign_ops(proto)
    conclude(summary, as_json, 2 if custom else None)
