"""The settings and the output folder that a server works on."""

from __future__ import annotations

import functools
import shlex
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from convfuzz.baseline.file import Baseline, read_baseline
from convfuzz.campaign import arguments
from convfuzz.campaign.options import CONVERTERS, read_settings
from convfuzz.reporting import words
from convfuzz.store.records import Plan
from convfuzz.store.store import Store
from convfuzz_server.errors import Refusal


class Workspace:
    def __init__(
        self,
        config: Path | None = None,
        out: Path | None = None,
        baseline: Path | None = None,
        workers: int | None = None,
    ) -> None:
        self.settings = read_settings(config).overridden(
            out=out, baseline=baseline, workers=workers
        )
        paths: Mapping[str, Path | None] = {
            "--config": config,
            "--out": out,
            "--baseline": baseline,
        }
        self.flags = [word for flag, path in paths.items() if path for word in (flag, str(path))]
        """Those that make another command work on the same files."""
        self.stopping = threading.Event()
        self.revision = str(time.time_ns())
        """Changes soon after anything in the store does."""
        self.settings.read_baseline()
        with self.store() as store:
            self.folder = store.folder

    def store(self) -> Store:
        """A connection serves one thread, so each request opens its own."""
        return Store(self.settings.folder)

    @property
    def targets(self) -> list[str]:
        """The names that a request may choose from, the default first."""
        named = [self.settings.target or CONVERTERS[0], *CONVERTERS, *self.settings.targets]
        return list(dict.fromkeys(named))

    def require_target(self, name: str | None) -> None:
        if name is not None and name not in self.targets:
            hint = arguments.suggestion(name, self.targets) or (
                f"; choose from {', '.join(self.targets)}, or name it under [targets] in "
                "convfuzz.toml and start the dashboard again"
            )
            raise Refusal(422, f"{name!r} is not a configured target{hint}", "target")

    def baseline(self) -> Baseline:
        path = self.settings.baseline_path
        try:
            status = path.stat()
        except OSError:
            return Baseline(path)
        return _baseline(path, (status.st_ino, status.st_mtime_ns, status.st_size))

    def command_line(self, plan: Plan) -> str:
        return f"{words.command_line(plan)} {shlex.join(self.flags)}".strip()


@functools.lru_cache(maxsize=1)
def _baseline(path: Path, stamp: object) -> Baseline:
    return read_baseline(path)


async def _workspace(request: Request) -> Workspace:
    workspace: Workspace = request.app.state.workspace
    return workspace


Here = Annotated[Workspace, Depends(_workspace)]
