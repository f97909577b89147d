"""The sandbox process. It imports a service once, then forks a runner whenever it is asked to.

A crash or a kill thus costs a fork, not another import of Paddle. For a service that does not
survive a fork, the process answers the calls itself.

    python child.py CONTROL_FD SCRATCH_FOLDER
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import importlib.util
import os
import resource
import shutil
import signal
import socket
import sys
import sysconfig
import threading
import traceback
import warnings
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).resolve().parents[1]


def _import_convfuzz() -> None:
    """Load this copy of the package, but not its neighbours, which suit another interpreter."""
    spec = importlib.util.spec_from_file_location(
        "convfuzz", _PACKAGE / "__init__.py", submodule_search_locations=[str(_PACKAGE)]
    )
    assert spec is not None and spec.loader is not None
    sys.modules["convfuzz"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["convfuzz"])


def _described(error: BaseException, own: tuple[str, ...] = ()) -> tuple[str, ...]:
    """("raised", type, message, the function at fault, traceback), of the error's root cause.

    Converters wrap whatever goes wrong in one "could not convert" error, which tells nothing apart.
    Of installed code, only that under the paths `own` can be at fault.
    """
    chain = [error]
    while len(chain) < 20:
        cause = chain[-1].__cause__ or (
            not chain[-1].__suppress_context__ and chain[-1].__context__
        )
        if not cause:
            break
        chain.append(cause)
    standard = sysconfig.get_path("stdlib")
    frames = [
        frame.name
        for link in chain
        for frame in traceback.extract_tb(link.__traceback__)
        if f"{frame.filename}/".startswith(own)
        or not (frame.filename.startswith((standard, "<frozen ")) or "-packages/" in frame.filename)
    ]
    trace = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    root = chain[-1]
    wrapper = "" if root is error else f"{type(error).__name__}: {error}"[:4000]
    function = frames[-1] if frames else ""
    return "raised", type(root).__name__, str(root)[:4000], function, trace[-8000:], wrapper


def _limit_memory(extra: int) -> None:
    with contextlib.suppress(OSError, ValueError):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + extra, used + extra))


def _reply(service: Any, method: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    try:
        return "ok", getattr(service, method)(*arguments)
    except NotImplementedError as error:
        return "unsupported", str(error)[:4000]
    except SystemExit as error:
        os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
    except BaseException as error:
        return _described(error, getattr(service, "own_paths", ()))


def _serve(service: Any, channel: socket.socket) -> None:
    from convfuzz.sandbox import wire

    while True:
        method, arguments = wire.receive(channel)
        if method == wire.EACH:
            reply = "ok", [_reply(service, *call) for call in arguments]
        else:
            reply = _reply(service, method, arguments)
        channel.sendall(wire.framed(reply))


def _supervise(control: socket.socket) -> None:
    from convfuzz.sandbox import wire
    from convfuzz.sandbox.lifetime import die_with_parent

    die_with_parent()
    module, arguments, memory, forks = wire.receive(control)
    gc.disable()  # Imports make many objects and little garbage.
    try:
        service = importlib.import_module(module).Service(*arguments)
    except BaseException as error:
        control.sendall(wire.framed(_described(error)))
        return
    gc.freeze()  # Or each runner's collector would walk, and so copy, all that the imports made.
    gc.set_threshold(20_000)
    gc.enable()
    ready = wire.framed(
        ("ok", len(list(Path("/proc/self/task").glob("*"))) or threading.active_count())
    )
    if not forks:
        _limit_memory(memory)
        control.sendall(ready)
        _serve(service, control)
    # From here on the end of `control` tells of the owner's death, and leaves time to clean up.
    die_with_parent(False)
    control.sendall(ready)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        runner = os.fork()
        if runner == 0:
            try:
                control.close()
                os.setpgid(0, 0)
                die_with_parent()
                _limit_memory(memory)
                _serve(service, socket.socket(fileno=descriptors[0]))
            finally:
                os._exit(1)
        os.close(descriptors[0])
        try:
            control.recv(1)
        finally:
            for kill in (os.killpg, os.kill):
                with contextlib.suppress(OSError):
                    kill(runner, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(runner, 0)[1])
        control.sendall(wire.framed(status))


def main() -> None:
    descriptor, scratch = int(sys.argv[1]), sys.argv[2]
    if Path(sys.path[0]).resolve() == Path(__file__).resolve().parent:
        del sys.path[0]  # Its files would shadow packages.
    del sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    os.set_inheritable(descriptor, False)
    try:
        _import_convfuzz()
        _supervise(socket.socket(fileno=descriptor))
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    main()
