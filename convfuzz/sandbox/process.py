"""A child process that may crash, hang, print or run out of memory at the cost of one call."""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from convfuzz.errors import BrokenError
from convfuzz.sandbox import wire

MEMORY = 4 << 30
"""Bytes of address space that a call may add to what the imports take."""

_START_SECONDS = 180
CALLS_PER_RUNNER = 3000  # Paddle's static programs leak a few kilobytes each.
_KEPT_OUTPUT = 16_000
_OUT_OF_MEMORY = "raised", "MemoryError"
_MAIN = Path(__file__).with_name("child.py")
_SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONUTF8": "1",
    "CUDA_VISIBLE_DEVICES": "",  # A GPU build of Paddle would otherwise run each case there.
    # oneDNN would reuse an earlier case's kernel, which may be right where this case's is wrong.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0",
}


@dataclass(frozen=True)
class CallError:
    """A call that gave no result."""

    how: Literal["unsupported", "raised", "died", "timeout"]
    message: str
    exception: str = ""
    function: str = ""
    trace: str = ""
    wrapper: str = ""
    """The error that reached us, if the fields above are those of its cause."""

    def __str__(self) -> str:
        cause = f"{self.exception}: {self.message}".removeprefix(": ").removesuffix(": ")
        if self.wrapper and self.message in self.wrapper:
            return self.wrapper
        return f"{cause}\nwhich led to {self.wrapper}" if self.wrapper else cause


class Sandbox:
    """Calls the methods of the class `Service` in a module, which only the child imports."""

    def __init__(
        self,
        module: str,
        arguments: tuple[Any, ...],
        python: str | None,
        memory: int = MEMORY,
        path: Sequence[str] | None = None,
        forks: bool = True,
    ) -> None:
        """`path` takes the place of PYTHONPATH."""
        self.launch = (module, arguments, python, memory, path)
        self.forks = forks
        """If not, each runner is a process of its own, and costs an import."""
        self.threads = 1
        """How many the process had once the service was loaded."""
        self._python = python or sys.executable
        self._start()

    def _start(self) -> None:
        """Start the process, and let it import while the caller goes on."""
        module, arguments, _, memory, path = self.launch
        search = {} if path is None else {"PYTHONPATH": os.pathsep.join(path)}
        self._control, theirs = socket.socketpair()
        self._scratch = tempfile.mkdtemp(prefix="convfuzz-")
        try:
            self._process = subprocess.Popen(
                [self._python, str(_MAIN), str(theirs.fileno()), self._scratch],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env=os.environ | _SETTINGS | search | {"TMPDIR": self._scratch},
                start_new_session=True,  # Ctrl-C is for the owner to handle.
            )
        except OSError as error:
            shutil.rmtree(self._scratch)
            raise BrokenError(f"cannot run {self._python}: {error.strerror}") from error
        finally:
            theirs.close()
        assert self._process.stdout is not None
        self._printed = self._process.stdout.fileno()
        self._output = b""
        self._channel: socket.socket | None = None
        self._ready = False
        self._calls = 0
        with contextlib.suppress(ConnectionError):
            self._control.sendall(wire.framed((module, arguments, memory, self.forks)))

    def wait_until_ready(self) -> None:
        if self._ready:
            return
        try:
            reply = self._receive(self._control, _START_SECONDS)
        except (EOFError, ConnectionError):
            self._process.wait()
            last = self._printed_text().strip().rpartition("\n")[2]
            raise BrokenError(f"its process ended while starting. {last}".strip()) from None
        except TimeoutError:
            raise BrokenError(f"it did not start within {_START_SECONDS} s") from None
        if reply[0] != "ok":
            raise BrokenError(str(CallError("raised", reply[2], reply[1], *reply[3:])))
        self._ready, self.threads = True, reply[1]

    def call(self, method: str, *arguments: Any, timeout: float) -> Any:
        """The method's result, or a `CallError`."""
        self._output = b""
        try:
            channel = self._channel or self._runner()
            channel.sendall(wire.framed((method, arguments)))
            reply = self._receive(channel, timeout)
        except TimeoutError:
            self.refresh()
            return CallError("timeout", f"no answer within {timeout:g} s")
        except (EOFError, ConnectionError):
            trace = self._printed_text()
            status = self.refresh()
            trace = self._printed_text() if self.forks else trace
            if status < 0:
                return CallError("died", f"killed by {_signal_name(-status)}", trace=trace)
            return CallError("died", f"exited with status {status}", trace=trace)
        except BaseException:
            self.refresh()  # Or the next call would read this one's reply.
            raise
        self._calls += 1
        if self._calls >= CALLS_PER_RUNNER or reply[:2] == _OUT_OF_MEMORY:
            self.refresh()
        return _result(reply)

    def call_each(self, method: str, calls: Sequence[tuple[Any, ...]], timeout: float) -> list[Any]:
        """In one message, for a method without state: after a crash all are made again, apart."""
        replies = self.call(wire.EACH, *((method, call) for call in calls), timeout=timeout)
        if isinstance(replies, CallError) or any(r[:2] == _OUT_OF_MEMORY for r in replies):
            return [self.call(method, *call, timeout=timeout) for call in calls]
        self._calls += len(calls)
        return list(map(_result, replies))

    def _runner(self) -> socket.socket:
        self.wait_until_ready()
        if not self.forks:
            self._channel = self._control
            return self._channel
        self._channel, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"f"], [theirs.fileno()])
        return self._channel

    def refresh(self) -> int:
        """End the runner, so that the next call meets none of its state. Returns its status."""
        if self._channel is None:
            return 0
        if not self.forks:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            status = self._process.wait()
            self.restart()
            return status
        channel, self._channel, self._calls = self._channel, None, 0
        try:
            self._control.sendall(b"k")
            return int(self._receive(self._control, _START_SECONDS))
        except (EOFError, OSError):  # The runner took its parent with it.
            self.restart()
            return -signal.SIGKILL
        finally:
            channel.close()

    def restart(self) -> None:
        self.close()
        self._start()

    def _receive(self, channel: socket.socket, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        waiting = select.poll()
        waiting.register(channel, select.POLLIN)
        waiting.register(self._printed, select.POLLIN)
        while (left := deadline - time.monotonic()) > 0:
            ready = [descriptor for descriptor, _ in waiting.poll(min(left, 3600) * 1000)]
            if self._printed in ready and not self._read_printed():
                waiting.unregister(self._printed)
            if channel.fileno() in ready:
                return wire.receive(channel)
        raise TimeoutError

    def _read_printed(self) -> bool:
        chunk = os.read(self._printed, 1 << 16)
        self._output = (self._output + chunk)[-_KEPT_OUTPUT:]
        return bool(chunk)

    def _printed_text(self) -> str:
        waiting = select.poll()
        waiting.register(self._printed, select.POLLIN)
        if waiting.poll(0):
            self._read_printed()
        return self._output.decode(errors="replace")

    def close(self) -> None:
        self._control.close()
        if self._channel is not None:
            self._channel.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2 if self._ready else 0)
        self._process.kill()
        self._process.wait()
        if self._process.stdout is not None:
            self._process.stdout.close()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _result(reply: tuple[Any, ...]) -> Any:
    if reply[0] == "raised":
        return CallError("raised", reply[2], reply[1], *reply[3:])
    return reply[1] if reply[0] == "ok" else CallError("unsupported", reply[1])


def _signal_name(number: int) -> str:
    return next((s.name for s in signal.Signals if s == number), f"signal {number}")
