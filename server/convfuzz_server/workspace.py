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
from convfuzz.campaign.options.parameters import ON_THE_WEB, Side
from convfuzz.campaign.options.settings import CONVERTERS, Problems, Settings
from convfuzz.store.store import Store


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
        """The names that a request may choose from, the default first."""
        named = [self.settings.target or CONVERTERS[0], *CONVERTERS, *self.settings.targets]
        return list(dict.fromkeys(named))

    def asked(self, given: Mapping[str, Any], side: Side) -> tuple[Settings, Problems]:
        """The settings for a request, and what a request may not ask: a module or a path."""
        refused = {
            name: f"this field is not permitted{arguments.suggestion(name, ON_THE_WEB)}"
            for name in itertools.islice((name for name in given if name not in ON_THE_WEB), 5)
        }
        for field in ("target", "against"):
            if (name := given.get(field)) not in (None, *self.targets):
                hint = arguments.suggestion(str(name), self.targets) or (
                    f"; choose from {', '.join(self.targets)}, or name it under [targets] in "
                    "convfuzz.toml and start the dashboard again"
                )
                refused[field] = f"{name!r} is not a configured target{hint}"
        allowed = {name: given.get(name) for name in ON_THE_WEB if name not in refused}
        return replace(self.settings, side=side).overridden(**allowed), refused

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
