"""Every option, once: for the flags, the settings, HTTP, the form and the printed command.

`convfuzz --help` loads this, so it imports nothing that is slow.
"""

# ruff: noqa: RUF009 (`_option` makes a field)

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from convfuzz.campaign.options import arguments
from convfuzz.targets.target import Mode


@dataclass(frozen=True)
class Notation:
    """How a value is written."""

    metavar: str
    read: Callable[[Any], Any] = arguments.text
    """From what any side gave to the plan's value. It raises `UsageError`."""
    show: Callable[[Any], Any] = str
    """And back, to the flag's type."""
    flag_type: Any = str
    """Or `bool` for a switch, or `list[str]` for a flag that is repeated."""


@dataclass(frozen=True)
class Option:
    notation: Notation
    help: str
    into: str = ""
    """The attribute of a `Plan` that holds it, if it is part of what a campaign does."""
    label: str = ""
    """In the dashboard's form. Without one, it cannot be set over HTTP."""
    hint: str = ""
    """What the form shows in a blank field."""


def _option(notation: Notation, help: str, **more: str) -> Any:
    return dataclasses.field(default=None, metadata={"option": Option(notation, help, **more)})


SWITCH = Notation("", arguments.switch, bool, flag_type=bool)
_TIME = Notation("TIME", arguments.seconds, arguments.seconds_text)


@dataclass(frozen=True)
class Parameters:
    """Each is as it was typed, and None if it was not. They are printed in this order."""

    ops: str | list[str] | None = _option(
        Notation("NAME...", arguments.words), 'Ops and patterns, or "all".', label="Ops"
    )
    domain: str | list[str] | None = _option(
        Notation("LIST", arguments.domains, ",".join),
        "Whose ops --all covers: ai.onnx (default), com.microsoft or all.",
        into="domains",
        label="Domains of all ops",
        hint="ai.onnx",
    )
    graphs: bool | None = _option(
        SWITCH, "Grow models of 2 to 30 nodes.", into="graphs", label="Grow graphs"
    )
    target: str | None = _option(
        Notation("NAME"),
        "builtin (default), x2paddle, module:callable or a name in the settings.",
        into="target.name",
        label="Target",
    )
    target_python: str | None = _option(
        Notation("PYTHON"), "The interpreter that has the target.", into="target.python"
    )
    against: str | None = _option(
        Notation("TARGET"),
        "An older converter, or none. Only what got worse than on it is new.",
        into="against.name",
        label="Compare against",
    )
    against_python: str | None = _option(
        Notation("PYTHON"), "The interpreter that has the older converter.", into="against.python"
    )
    trace: str | list[str] | None = _option(
        Notation("LIST", arguments.words, ",".join),
        "The packages in which faults are located, or none. Default: the target's own code.",
        into="target.packages",
    )
    mode: str | None = _option(
        Notation("|".join(Mode), partial(arguments.one_of, list(Mode), "mode")),
        "Test the layer (default), the saved inference model, or the written source.",
        into="target.mode",
        label="Mode",
    )
    test: str | list[str] | None = _option(
        Notation("LIST", arguments.tests, ",".join),
        "Any of values (default), gradients, invalid, folding.",
        into="tests",
        label="Kinds of test",
    )
    opset: str | int | list[int] | None = _option(
        Notation("RANGE", arguments.opsets, arguments.opsets_text),
        "Such as 13, 7-12, 13- or 7,11,13. Default: all.",
        into="opsets",
        label="Opsets",
        hint="all",
    )
    dtypes: str | list[str] | None = _option(
        Notation("LIST", arguments.dtypes, ",".join),
        "Such as float32,int64. Default: Paddle's ten.",
        into="dtypes",
        label="Dtypes",
        hint="Paddle's ten",
    )
    max_examples: int | None = _option(
        Notation("N", partial(arguments.whole_number, least=1)),
        "Cases for each op. Default: 500, unless a time is given.",
        into="max_examples",
        label="Cases for each op",
        hint="500, if no time",
    )
    time: str | float | None = _option(
        _TIME,
        "For the whole campaign, such as 90s, 5m or 1h30m.",
        into="seconds",
        label="Time",
        hint="such as 90s or 5m",
    )
    case_timeout: str | float | None = _option(
        _TIME, "A case that takes longer is a timeout finding.", into="target.timeout"
    )
    shard: str | None = _option(
        Notation("I/N", arguments.shard, "{0[0]}/{0[1]}".format), "Run part I of N.", into="shard"
    )
    seed: int | None = _option(
        Notation("N", arguments.whole_number),
        "Default: a new one, which is printed.",
        into="seed",
        label="Seed",
        hint="a new one",
    )
    workers: int | None = _option(
        Notation("N", partial(arguments.whole_number, least=1, most=1024)),
        "Processes. Default: the usable cores.",
    )
    out: str | Path | None = _option(Notation("DIR"), "Where results are kept. Default: reports.")
    baseline: str | Path | None = _option(
        Notation("FILE"), "Accepted findings. Default: known.toml in --out."
    )


OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in dataclasses.fields(Parameters)}
FOR_A_TARGET = ("target", "target_python", "mode", "seed", "case_timeout")
"""Those of every command that runs cases."""
AGAINST = ("against", "against_python")
ON_THE_WEB = [name for name, option in OPTIONS.items() if option.label]

Side = Callable[[str], str]
"""How whoever asked calls an option."""


def as_flag(name: str) -> str:
    return "NAME" if name == "ops" else f"--{name.rstrip('_').replace('_', '-')}"


def as_field(name: str) -> str:
    return f'"{name}"'


def as_label(name: str) -> str:
    return f"“{OPTIONS[name].label}”"
