"""The settings and the output folder that a server works on."""

from __future__ import annotations

import functools
import itertools
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Request

from convfuzz.baseline.file import Baseline, read_baseline
from convfuzz.campaign.options import arguments
from convfuzz.campaign.options.parameters import AGAINST, ON_THE_WEB, Side
from convfuzz.campaign.options.settings import (
    CONVERTERS,
    NO_TARGET,
    NamedTarget,
    Problems,
    Settings,
    typed_options,
)
from convfuzz.store.records import Plan
from convfuzz.store.store import Store

_KEPT_BY_A_COPY = ("target", "target_python", *AGAINST, "trace", "case_timeout")


def choices(settings: Settings) -> list[str]:
    """The targets that a request may name, the default first."""
    named = [settings.target or CONVERTERS[0], *CONVERTERS, *settings.targets, settings.against]
    return [name for name in dict.fromkeys(named) if name and name != NO_TARGET]


class Workspace:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.workers = settings, settings.value("workers")
        self.stopping = threading.Event()
        self.revision = str(time.time_ns())
        """Changes soon after anything in the store does."""
        self.settings.read_baseline()
        with self.store() as store:
            self.folder = store.folder

    def store(self) -> Store:
        return Store(self.settings.folder)

    @property
    def targets(self) -> list[str]:
        return choices(self.settings)

    def settings_like(self, original: Plan | None) -> Settings:
        """With the converters of a stored campaign, and with how they ran."""
        if original is None:
            return self.settings
        sides, typed = filter(None, (original.against, original.target)), typed_options(original)
        named = {side.name: NamedTarget(target=side.source) for side in sides if side.source}
        kept: dict[str, Any] = {name: typed.get(name) for name in _KEPT_BY_A_COPY}
        return replace(self.settings, targets=named | dict(self.settings.targets), **kept)

    def asked(
        self, given: Mapping[str, Any], side: Side, original: Plan | None = None
    ) -> tuple[Settings, Problems]:
        """The settings for a request, and what a request may not ask: a module or a path."""
        settings = replace(self.settings_like(original), side=side)
        targets = choices(settings)
        refused = {
            name: f"this field is not permitted{arguments.suggestion(name, ON_THE_WEB)}"
            for name in itertools.islice((name for name in given if name not in ON_THE_WEB), 5)
        }
        for field, off in (("target", None), ("against", NO_TARGET)):
            if (name := given.get(field)) not in (None, off, *targets):
                hint = arguments.suggestion(str(name), targets) or (
                    f"; choose from {', '.join(targets)}, or name it under [targets] in "
                    "convfuzz.toml and start the dashboard again"
                )
                refused[field] = f"{name!r} is not a configured target{hint}"
        allowed = {name: given.get(name) for name in ON_THE_WEB if name not in refused}
        # An interpreter, and the packages to trace, belong to one converter.
        if settings.against and allowed.get("against") not in (None, settings.against):
            settings = replace(settings, against_python=None)
        if original and allowed.get("target") not in (None, settings.target):
            settings = replace(settings, trace=None)
        return settings.overridden(**allowed), refused

    def baseline_stamp(self) -> object:
        """Changes with the file. None if there is none."""
        try:
            status = self.settings.baseline_path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def baseline(self) -> Baseline:
        stamp = self.baseline_stamp()
        return _baseline(self.settings.baseline_path, stamp) if stamp else Baseline()


@functools.lru_cache(maxsize=1)
def _baseline(path: Path, stamp: object) -> Baseline:
    return read_baseline(path)


async def _workspace(request: Request) -> Workspace:
    workspace: Workspace = request.app.state.workspace
    return workspace


Here = Annotated[Workspace, Depends(_workspace)]


def _store(workspace: Here) -> Iterator[Store]:
    with workspace.store() as store:
        yield store


Stored = Annotated[Store, Depends(_store, scope="function")]
