"""What runs within a Dask worker: it keeps a campaign's sandboxes from one unit to the next."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.metadata
import pickle
import socket
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import convfuzz
import convfuzz_schemas
import convfuzz_strategies
from convfuzz.baseline.gate import Accepted
from convfuzz.campaign.engine.worker import Worker
from convfuzz.campaign.executors.local import as_answer
from convfuzz.errors import BrokenError
from convfuzz.store.records import Plan
from convfuzz.verdicts.judge import Judge

_IDLE_SECONDS = 120
"""After this long without a unit, the coordinator is taken for dead and its sandboxes end."""


@dataclass(frozen=True)
class Job:
    token: str
    plan: Plan
    accepted: Accepted
    installed: Mapping[str, str]
    """On the coordinator."""


@functools.cache
def installed() -> dict[str, str]:
    """With a digest of convfuzz's source, since all commits between releases have one version."""
    packages = (convfuzz, convfuzz_schemas, convfuzz_strategies)
    files = (file for p in packages for file in sorted(Path(p.__path__[0]).rglob("*")))
    source = b"".join(file.read_bytes() for file in files if file.suffix in (".py", ".toml"))
    versions = {name: importlib.metadata.version(name) for name in ("onnx", "paddlepaddle")}
    return versions | {"convfuzz code": hashlib.sha256(source).hexdigest()[:12]}


_idle: dict[Worker, tuple[str, threading.Timer]] = {}
"""With the job of each. A thread of the Dask worker owns the one that it manages to pop."""
_released: set[str] = set()


@contextlib.contextmanager
def _borrowed(job: Job) -> Iterator[Worker]:
    ours = (worker for worker, (token, _) in list(_idle.items()) if token == job.token)
    worker = next(filter(_taken, ours), None) or Worker(Judge(job.plan.target), job.accepted)
    try:
        worker.judge.wait_until_ready()
        yield worker
    except BaseException:
        worker.close()
        raise
    timer = threading.Timer(0 if job.token in _released else _IDLE_SECONDS, _close, [worker])
    timer.daemon, _idle[worker] = True, (job.token, timer)
    timer.start()


def _taken(worker: Worker) -> bool:
    if entry := _idle.pop(worker, None):
        entry[1].cancel()
    return entry is not None


def _close(worker: Worker) -> None:
    if _taken(worker):
        worker.close()


def perform(message: bytes) -> bytes:
    """Takes a pickled job and unit. Without a unit, it loads the target and gives its versions."""
    try:
        job, unit = pickle.loads(message)
        for name, wanted in job.installed.items():
            if (here := installed()[name]) != wanted:
                advice = "install the same version on both, or stop that worker"
                raise BrokenError(f"its {name} is {here}, but the campaign's is {wanted}; {advice}")
        with _borrowed(job) as worker:
            return pickle.dumps(worker.perform(unit) if unit else worker.start(job.plan.names))
    except Exception as error:
        answer = as_answer(error)
        return pickle.dumps(type(answer)(f"a Dask worker on {socket.gethostname()}: {answer}"))


def release(token: str) -> None:
    _released.add(token)
    for worker in [worker for worker, (job, _) in list(_idle.items()) if job == token]:
        _close(worker)
