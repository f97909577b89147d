"""Where work units run: the interface, and the processes of this machine."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any, Protocol

from convfuzz.baseline.gate import Accepted
from convfuzz.campaign.engine.units import Loaded, Result, Unit
from convfuzz.campaign.engine.worker import Worker
from convfuzz.errors import BrokenError, UsageError
from convfuzz.sandbox.lifetime import die_with_parent
from convfuzz.store.records import Plan
from convfuzz.verdicts.judge import Judge


class Executor(Protocol):
    def start(self, plan: Plan, accepted: Accepted) -> Loaded:
        """Load the target on every worker. Raises `BrokenError` or `UsageError` if that fails."""

    @property
    def idle(self) -> int:
        """How many more units may be submitted now."""

    def submit(self, unit: Unit) -> None: ...

    def finished(self, timeout: float) -> list[tuple[Unit, Result | None]]:
        """Units that ended, waiting at most `timeout` for one. None: its worker died."""

    def close(self) -> None:
        """Stop all work at once."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class LocalExecutor:
    def __init__(self, workers: int) -> None:
        self._count = workers
        self._processes: dict[Connection, multiprocessing.process.BaseProcess] = {}
        self._idle: list[Connection] = []
        self._busy: dict[Connection, Unit] = {}

    def start(self, plan: Plan, accepted: Accepted) -> Loaded:
        self._job = plan, accepted
        started = [self._fork() for _ in range(self._count)]
        loaded = list(map(self._await_ready, started))
        return loaded[0]

    def _fork(self) -> Connection:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        inherited = [*self._processes, ours]
        process = context.Process(target=_serve, args=(theirs, *self._job, inherited))
        process.start()
        theirs.close()
        self._processes[ours] = process
        return ours

    def _await_ready(self, connection: Connection) -> Loaded:
        try:
            loaded: Loaded = answered(connection.recv())
        except (EOFError, ConnectionError):
            raise BrokenError("a worker process ended while starting") from None
        self._idle.append(connection)
        return loaded

    @property
    def idle(self) -> int:
        return len(self._idle)

    def submit(self, unit: Unit) -> None:
        connection = self._idle.pop()
        self._busy[connection] = unit
        with contextlib.suppress(ConnectionError):  # Its death shows when the result is read.
            connection.send(unit)

    def finished(self, timeout: float) -> list[tuple[Unit, Result | None]]:
        done: list[tuple[Unit, Result | None]] = []
        ready = multiprocessing.connection.wait(list(self._busy), timeout)
        for connection in [connection for connection in self._busy if connection in ready]:
            unit = self._busy.pop(connection)
            try:
                done.append((unit, answered(connection.recv())))
                self._idle.append(connection)
            except (EOFError, ConnectionError):
                done.append((unit, None))
                self._processes.pop(connection).join()
                connection.close()
                self._await_ready(self._fork())
        return done

    def close(self) -> None:
        for connection, process in self._processes.items():
            connection.close()
            if connection not in self._idle:
                process.terminate()
        for process in self._processes.values():
            process.join(5)
            process.kill()
            process.join()
        self._processes.clear()


def answered(message: Any) -> Any:
    """A worker sends an error in place of raising it."""
    if isinstance(message, BrokenError | UsageError):
        raise message
    return message


def as_answer(error: Exception) -> Exception:
    if isinstance(error, BrokenError | UsageError):
        return error
    return BrokenError(f"a fault in convfuzz itself:\n{''.join(traceback.format_exception(error))}")


def _serve(
    connection: Connection, plan: Plan, accepted: Accepted, inherited: list[Connection]
) -> None:
    die_with_parent()
    gc.freeze()  # What was inherited stays shared.
    gc.set_threshold(20_000)  # A batch of cases is many objects, and little of it garbage.
    for other in inherited:
        other.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The coordinator decides what Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            with contextlib.closing(Worker(Judge(plan.target), accepted)) as worker:
                connection.send(worker.start(plan.names))
                while True:
                    connection.send(worker.perform(connection.recv()))
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            connection.send(as_answer(error))
