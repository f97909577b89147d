"""Which converter is tested, and how it is run."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field


class Mode(enum.StrEnum):
    EAGER = "eager"
    EXPORT = "export"
    SOURCE = "source"
    SOURCE_EXPORT = "source-export"

    @property
    def exports(self) -> bool:
        return self in (Mode.EXPORT, Mode.SOURCE_EXPORT)


@dataclass(frozen=True)
class Target:
    name: str = "builtin"
    """`builtin`, `x2paddle`, `module:callable`, or a name from the settings."""
    mode: Mode = Mode.EAGER
    python: str | None = None
    """The interpreter that runs it, if not this one."""
    timeout: float = 10.0
    """Seconds that the target, or an oracle, may take for one case."""
    tolerances: Mapping[str, float] = field(default_factory=dict)
    """Relative errors by dtype, in place of the usual ones."""
    source: str | None = None
    """What a name from the settings stands for."""
    packages: tuple[str, ...] = ()
    """Those whose lines are traced: by default its own code, and with "none" none."""
    first_folders: tuple[str, ...] = ()
    """Where an older converter and its libraries are. They come before all other code."""
    last_folders: tuple[str, ...] = ()
    """For a module that is found nowhere else."""

    @property
    def traces(self) -> bool:
        return self.packages != ("none",)

    @property
    def implementation(self) -> str:
        return self.source or self.name
