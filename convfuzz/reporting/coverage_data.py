"""The lines of the target that a campaign reached, as a data file that coverage.py reads."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import coverage

from convfuzz.files import replacing_files
from convfuzz.store.records import Reach

FILE = "target.coverage"


def write(folder: Path, reach: Mapping[str, Reach]) -> None:
    with replacing_files(folder) as fresh:
        data = coverage.CoverageData(str(fresh / FILE))
        data.add_lines({file: [*lines.imported, *lines.reached] for file, lines in reach.items()})
        data.write()
