from pathlib import Path
from typing import Annotated

from typer import Argument

from convfuzz.cli import options


def scan(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Autoscan test files.")],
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
    """Run X2Paddle's autoscan tests, unchanged, on any target."""
    from convfuzz.campaign.options import read_settings
    from convfuzz.cli.campaigns import conclude, prepare_target
    from convfuzz.scan import runner

    settings = read_settings(config).overridden(
        target=target,
        target_python=target_python,
        mode=mode,
        seed=seed,
        case_timeout=case_timeout,
        out=out,
        baseline=baseline,
    )
    prepare_target(settings.chosen_target())
    conclude(runner.scan(files, settings), as_json)
