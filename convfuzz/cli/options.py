"""Gives a command the flags of options, and declares the few flags that are no option."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from convfuzz.campaign.options.parameters import AGAINST, FOR_A_TARGET, OPTIONS, as_flag

if TYPE_CHECKING:
    from convfuzz.campaign.options.settings import Settings as Settings
else:
    Settings = None  # It is slow to import, and only an annotation here.

RUNNING = (*FOR_A_TARGET, "out", "baseline")
GATED = (*RUNNING, *AGAINST)

Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster, such as tcp://host:8786.")
]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")]
_Config = Annotated[
    Path | None, Option(metavar="FILE", help="Settings. Default: convfuzz.toml or pyproject.toml.")
]


def _flag(name: str) -> Any:
    option, flag = OPTIONS[name], as_flag(name)
    flag += f"/--no-{flag[2:]}" * (option.notation.flag_type is bool)
    return Annotated[
        option.notation.flag_type | None,
        Option(flag, metavar=option.notation.metavar, help=option.help),
    ]


def taking(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """For a command whose first parameter is `settings`: the file's, overridden by these flags."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_settings(config: Path | None, **given: Any) -> None:
            from convfuzz.campaign.options.settings import read_settings

            flags = {name: given.pop(name) for name in names}
            command(read_settings(config).overridden(**flags), **given)

        _, *parameters = inspect.signature(command, eval_str=True).parameters.values()
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)
            for name, flag in ({name: _flag(name) for name in names} | {"config": _Config}).items()
        ]
        vars(with_settings)["__signature__"] = inspect.Signature(parameters)
        return with_settings

    return decorate
