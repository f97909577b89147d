import os
from pathlib import Path
from typing import Annotated

from typer import Argument

from convfuzz.cli import options


@options.taking(*options.GATED)
def scan(
    settings: options.Settings,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Autoscan test files.")],
    as_json: options.Json = False,
) -> None:
    """Run X2Paddle's autoscan tests, unchanged, on any target."""
    from convfuzz.cli.campaigns import conclude, prepare_target
    from convfuzz.scan import runner
    from convfuzz.targets.environments import cache_folder

    # Even without a database, Hypothesis would keep a cache in the current folder.
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(cache_folder() / "hypothesis"))

    prepare_target(settings.chosen_target())
    conclude(settings.report(runner.scan(files, settings)), as_json)
