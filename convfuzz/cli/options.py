"""Flags that several commands share. One that is not given is None, for a setting to fill."""

from pathlib import Path
from typing import Annotated

from typer import Option

Target = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="builtin (default), x2paddle, module:callable or a name in the settings.",
    ),
]
TargetPython = Annotated[
    str | None, Option(metavar="PYTHON", help="The interpreter in which the target is installed.")
]
Mode = Annotated[
    str | None,
    Option(metavar="eager|export", help="Test the layer (default), or the saved inference model."),
]
Seed = Annotated[int | None, Option(metavar="N", help="Default: a new one, which is printed.")]
CaseTimeout = Annotated[
    str | None, Option(metavar="TIME", help="A case that takes longer is a timeout finding.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]
Config = Annotated[
    Path | None, Option(metavar="FILE", help="Settings. Default: convfuzz.toml or pyproject.toml.")
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Where results are kept. Default: reports.")
]
Baseline = Annotated[
    Path | None, Option(metavar="FILE", help="Accepted findings. Default: known.toml in --out.")
]
Workers = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", help="Processes. Default: the usable cores.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster, such as tcp://host:8786.")
]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")]
