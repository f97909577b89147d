"""A real Dask cluster on loopback, started with the commands that the docs show."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

from cli import environment

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Cluster(contextlib.ExitStack):
    """Each process has a folder of its own, so none can rely on a shared disk."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._count = Path(folder), 0

    def __enter__(self):
        file = self._folder / "scheduler.json"
        flags = ["--port", "0", "--scheduler-file", str(file)]
        self.scheduler = self._start("scheduler", *flags, ready="Scheduler at")
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        return self

    def add_worker(self, threads=1, **variables):
        flags = ["--nthreads", str(threads), "--no-nanny"]
        return self._start("worker", self.address, *flags, ready="Registered to", **variables)

    def _start(self, *arguments, ready, **variables):
        self._count += 1
        home = self._folder / f"process {self._count}"
        home.mkdir()
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *LOOPBACK],
                cwd=home,
                env=environment(TMPDIR=str(home), **variables),
                stdout=log,
                stderr=log,
            )
        self.callback(process.wait)
        self.callback(process.kill)
        wait_for(lambda: ready in (home / "log").read_text() or process.poll() is not None)
        assert process.poll() is None, (home / "log").read_text()
        return process
