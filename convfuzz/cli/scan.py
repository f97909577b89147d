from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from convfuzz.cli import options

if TYPE_CHECKING:
    from convfuzz.campaign.options import Settings


@options.taking(*options.RUNNING)
def scan(
    settings: Settings,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Autoscan test files.")],
    as_json: options.Json = False,
) -> None:
    """Run X2Paddle's autoscan tests, unchanged, on any target."""
    from convfuzz.cli.campaigns import conclude, prepare_target
    from convfuzz.scan import runner

    prepare_target(settings.chosen_target())
    conclude(settings.report(runner.scan(files, settings)), as_json)
