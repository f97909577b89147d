"""What runs within a Dask worker: it keeps a campaign's sandboxes from one unit to the next."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.metadata
import pickle
import socket
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import convfuzz
import convfuzz_schemas
import convfuzz_strategies
from convfuzz.baseline.gate import Accepted
from convfuzz.campaign.engine.worker import Worker
from convfuzz.errors import BrokenError, UsageError
from convfuzz.store.records import Plan
from convfuzz.verdicts.judge import Judge

PACKAGES = ("convfuzz", "onnx", "paddlepaddle")
MISSING = "missing"

_IDLE_SECONDS = 120
"""After this long without a unit, the coordinator is taken for dead and its sandboxes end."""


@dataclass(frozen=True)
class Installed:
    versions: Mapping[str, str]
    code: str
    """A digest of convfuzz's source, since all commits between two releases have one version."""


@dataclass(frozen=True)
class Job:
    token: str
    plan: Plan
    accepted: Accepted
    installed: Installed
    """On the coordinator."""


@functools.cache
def installed() -> Installed:
    versions = dict.fromkeys(PACKAGES, MISSING)
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    packages = (convfuzz, convfuzz_schemas, convfuzz_strategies)
    files = (file for p in packages for file in sorted(Path(p.__path__[0]).rglob("*")))
    source = b"".join(file.read_bytes() for file in files if file.suffix in (".py", ".toml"))
    return Installed(versions, hashlib.sha256(source).hexdigest()[:12])


def refusal(worker: str, package: str, theirs: str, ours: str) -> BrokenError:
    return BrokenError(
        f"refusing {worker}: its {package} is {theirs}, but this one is {ours}; "
        "install the same version on both, or stop that worker"
    )


class _Pool:
    """The idle `Worker`s of this process. Each thread of a Dask worker borrows one at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[Worker, tuple[str, float]] = {}
        self._sweeping = False
        self.released: set[str] = set()

    @contextlib.contextmanager
    def borrowed(self, job: Job) -> Iterator[Worker]:
        with self._lock:
            worker = next((w for w, (token, _) in self._idle.items() if token == job.token), None)
            if worker:
                del self._idle[worker]
        worker = worker or Worker(Judge(job.plan.target), job.accepted)
        try:
            worker.judge.wait_until_ready()
            yield worker
        except BaseException:
            worker.close()
            raise
        with self._lock:
            self._idle[worker] = job.token, time.monotonic()
            if not self._sweeping:
                self._sweeping = True
                threading.Thread(target=self._sweep, name="convfuzz", daemon=True).start()

    def _sweep(self) -> None:
        while True:
            time.sleep(0.5)
            with self._lock:
                stale = [
                    worker
                    for worker, (token, since) in self._idle.items()
                    if token in self.released or time.monotonic() - since > _IDLE_SECONDS
                ]
                for worker in stale:
                    del self._idle[worker]
            for worker in stale:
                worker.close()


_pool = _Pool()


def perform(message: bytes) -> bytes:
    """Takes a pickled job and unit. Without a unit, it loads the target and gives its versions."""
    answer: object
    name = f"a Dask worker on {socket.gethostname()}"
    try:
        job, unit = pickle.loads(message)
        # A worker that has just joined may get a unit before the coordinator has checked it.
        here, wanted = installed(), job.installed
        for package, ours in wanted.versions.items():
            if (theirs := here.versions[package]) != ours:
                return pickle.dumps(refusal(name, package, theirs, ours))
        if here.code != wanted.code:
            return pickle.dumps(refusal(name, "convfuzz code", here.code, wanted.code))
        with _pool.borrowed(job) as worker:
            answer = worker.start(job.plan.names) if unit is None else worker.perform(unit)
    except (BrokenError, UsageError) as error:
        answer = type(error)(f"{name}: {error}")
    except Exception:
        answer = BrokenError(f"a fault in convfuzz itself, in {name}:\n{traceback.format_exc()}")
    return pickle.dumps(answer)


def release(token: str) -> None:
    _pool.released.add(token)
