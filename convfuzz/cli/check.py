import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from convfuzz.cli import options

_QUIET_SECONDS = 5


@options.taking(*options.GATED)
def check(
    settings: options.Settings,
    model: Annotated[Path, Argument(help="An ONNX file.")],
    dim: Annotated[
        list[str] | None, Option(metavar="NAME=N", help="The size of a symbolic dimension.")
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(metavar="NAME=SIZES", help="The shape of one input, such as x=1x3x48x192."),
    ] = None,
    given: Annotated[
        list[str] | None,
        Option(
            "--input",
            metavar="[NAME=]FILE",
            help="NAME=FILE.npy, an .npz or a test_data_set folder. Others are made up.",
        ),
    ] = None,
    list_inputs: Annotated[
        bool, Option("--list-inputs", help="Print the model's inputs, and check nothing.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Compare a converter with the oracles on your own model, and name the node that diverges."""
    if list_inputs:
        _list_inputs(model, as_json)
        return
    from dataclasses import replace

    from convfuzz.campaign.options.arguments import assignments
    from convfuzz.check import checker
    from convfuzz.check.inputs import Inputs
    from convfuzz.check.model import checked_model, detach_weights
    from convfuzz.cli.campaigns import conclude, prepare_target
    from convfuzz.converter.frontend.graphs import defaults_of, with_inputs_for
    from convfuzz.store.records import Plan
    from convfuzz.store.store import Store
    from convfuzz_strategies.drawing.schemas import PADDLE_DTYPES, opset_of

    # The time limit in the settings is for small drawn cases.
    settings = replace(settings, case_timeout=settings.asked.get("case_timeout"))
    chosen = settings.chosen_target(checker.TIMEOUT)
    dims = assignments(dim or [], "--dim", "batch=2")
    shapes = assignments(shape or [], "--shape", "x=1x3x48x192")
    sets = [text for text in given or [] if _is_a_set(text)]
    files = assignments([t for t in given or [] if t not in sets], "--input", "NAME=FILE.npy")
    proto = checked_model(model)
    if fed := {*files, *shapes} & {*defaults_of(proto)}:
        proto = with_inputs_for(proto, fed)
    names, opsets = checker.op_names(proto), (opset_of(proto),)
    plan = Plan(names, chosen, opsets, PADDLE_DTYPES, settings.chosen_seed(), model=str(model))
    typed = {"dim": dim, "shape": shape, "input": given}
    flags = [f"--{flag}={text}" for flag, texts in typed.items() for text in texts or []]
    plan = replace(plan, input_flags=tuple(flags), against=settings.older_than(chosen))
    known = settings.baseline_for(plan)
    inputs = Inputs(proto, dims, files, plan.seed, sets, detach_weights(proto), shapes)
    prepare_target(chosen)
    with Store(settings.folder) as store:
        summary = checker.check(store, plan, proto, inputs, known, _progress())
    # No converter can be expected to know a custom domain, so that is a fault of the input.
    custom = summary.exit_status == 3 and checker.foreign_ops(proto)
    conclude(settings.report(summary), as_json, 2 if custom else None)


def _list_inputs(path: Path, as_json: bool) -> None:
    from convfuzz.check.inputs import declared_inputs
    from convfuzz.check.model import checked_model
    from convfuzz.reporting.words import printable

    inputs = declared_inputs(checked_model(path))
    lines = (printable(f"{declared.name}: {declared.type}") for declared in inputs)
    print(json.dumps({"inputs": list(map(vars, inputs))}) if as_json else "\n".join(lines))


def _is_a_set(text: str) -> bool:
    return os.path.isdir(os.path.expanduser(text)) or ("=" not in text and text.endswith(".npz"))


def _progress() -> Callable[[str], None]:
    """Says what goes on, at most every few seconds, and nothing while a check is quick."""
    last = time.monotonic()

    def tell(step: str) -> None:
        nonlocal last
        if time.monotonic() - last > _QUIET_SECONDS:
            last = time.monotonic()
            print(f"{step}...", file=sys.stderr, flush=True)

    return tell
