"""Runs work units on a Dask cluster. Workers get all they need with a unit, and share no disk."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import pickle
import queue
import re
import secrets
import time
from collections.abc import Iterator
from typing import Any

from convfuzz.baseline.gate import Accepted
from convfuzz.campaign.engine.units import Loaded, Result, Unit
from convfuzz.campaign.executors import cluster_worker
from convfuzz.campaign.executors.local import answered
from convfuzz.errors import BrokenError, UsageError
from convfuzz.store.records import Plan

_ADDRESS = re.compile(r"(tcp://|tls://)?([\w.-]+|\[[\da-fA-F:]+\]):(?P<port>\d{1,5})", re.ASCII)
_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120
"""How long a cluster may be without any worker."""
_CENSUS_EVERY = 1.0


class DaskExecutor:
    """Keeps one unit on each thread of the cluster. Workers may join and leave at any time."""

    def __init__(self, address: str) -> None:
        address = address.strip()
        if not (match := _ADDRESS.fullmatch(address)) or not 0 < int(match["port"]) < 65536:
            raise UsageError(f"cannot read the scheduler {address!r}; write tcp://HOST:PORT")
        try:
            import distributed
        except ImportError:
            raise UsageError("--scheduler needs Dask: pip install 'convfuzz[dask]'") from None
        for name in ("distributed", "distributed.client"):  # What they log is raised too.
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            tls = distributed.Security().get_connection_args("client")["ssl_context"]
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot use Dask's TLS settings: {error}") from error
        if address.startswith("tls://") and tls is None:
            raise UsageError("tls:// needs a CA file and a certificate in Dask's settings")
        try:
            self._client: Any = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False, name="convfuzz"
            )
        except (OSError, RuntimeError) as error:
            raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        self._address, self._token, self._numbers = address, secrets.token_hex(8), itertools.count()
        self._running: dict[Any, Unit] = {}
        self._ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads: dict[str, int] = {}
        self._slots = 0
        self._counted = self._staffed = time.monotonic()

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (BrokenError, UsageError):
            raise
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError):
                raise BrokenError(f"the Dask cluster failed: {error!r}") from error
            raise BrokenError(f"lost the Dask cluster at {self._address}") from error

    def start(self, plan: Plan, accepted: Accepted) -> Loaded:
        self._job = cluster_worker.Job(self._token, plan, accepted, cluster_worker.installed())
        with self._connected():
            while not self._census():
                time.sleep(0.2)
            loading = [
                self._send(None, workers=[worker], allow_other_workers=True)
                for worker in self._threads
            ]
            loaded: list[Loaded] = [answered(pickle.loads(a)) for a in self._client.gather(loading)]
        return loaded[0]

    def _census(self) -> int:
        threads, self._counted = self._client.nthreads(), time.monotonic()
        self._threads, self._slots = threads, sum(threads.values())
        if threads:
            self._staffed = self._counted
        elif self._counted - self._staffed > _WORKER_SECONDS:
            raise BrokenError(f"{self._address} has had no worker for {_WORKER_SECONDS} s")
        return self._slots

    def _send(self, unit: Unit | None, **placement: Any) -> Any:
        # As bytes, or Dask would search every field of a unit for futures.
        message = pickle.dumps((self._job, unit))
        key = f"convfuzz-{self._token}{next(self._numbers):x}"
        return self._client.submit(cluster_worker.perform, message, key=key, **placement)

    @property
    def idle(self) -> int:
        # One unit waits even on an empty cluster, or the campaign would look finished.
        return max(max(self._slots, 1) - len(self._running), 0)

    def submit(self, unit: Unit) -> None:
        with self._connected():
            future = self._send(unit)
        self._running[future] = unit
        future.add_done_callback(self._ended.put)

    def finished(self, timeout: float) -> list[tuple[Unit, Result | None]]:
        """Dask runs a dead worker's unit again by itself, and its future still ends only once."""
        from distributed import KilledWorker

        ended = []
        with contextlib.suppress(queue.Empty):
            ended.append(self._ended.get(timeout=timeout))
            while True:
                ended.append(self._ended.get_nowait())
        with self._connected():
            if time.monotonic() - self._counted > _CENSUS_EVERY:
                self._census()
            for future in ended:
                if future.status == "error" and not isinstance(future.exception(), KilledWorker):
                    raise future.exception()
            # Those whose result was lost with its worker are given out again by the coordinator.
            whole = {future.key: future for future in ended if future.status == "finished"}
            answers = self._gathered(whole) if whole else {}
        results = {key: answered(pickle.loads(answer)) for key, answer in answers.items()}
        return [(self._running.pop(future), results.get(future.key)) for future in ended]

    def _gathered(self, futures: dict[str, Any]) -> Any:
        """With a time limit: if the last worker dies just now, Dask waits for another for ever."""
        gathering = functools.partial(self._client.gather, futures, asynchronous=True)
        return self._client.sync(gathering, callback_timeout=_WORKER_SECONDS)

    def close(self) -> None:
        """Dask cannot stop a running task, so a worker finishes its unit before it tidies up."""
        with contextlib.suppress(Exception):  # The cluster may be gone.
            if self._client.status == "running":
                self._client.cancel(list(self._running))
                self._client.run(cluster_worker.release, self._token, on_error="ignore")
        self._running.clear()
        with contextlib.suppress(OSError):
            self._client.close(timeout=_CONNECT_SECONDS)
