"""Which lines of a target run. It uses only the standard library, as a target's environment must.

coverage.py would have to be installed there, and takes milliseconds to start and stop.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import inspect
import linecache
import os
import subprocess
import sys
import sysconfig
import tempfile
import traceback
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

Line = tuple[str, int]
Span = tuple[int, int, str]

_LIBRARIES = frozenset(
    "paddle onnx onnx_ir onnxruntime numpy ml_dtypes google sympy mpmath opt_einsum decorator six "
    "typing_extensions requests packaging setuptools convfuzz_schemas convfuzz_strategies".split()
)
_OURS = ("convfuzz.targets", "convfuzz.sandbox", "convfuzz.files", "__main__")
_CONTEXT = 2


class Tracer:
    def __init__(self, packages: Sequence[str] = ()) -> None:
        self.lines: set[Line] = set()
        """Those of the latest traced run."""
        self.frames: list[Line] = []
        """If that raised, the target's frames, the innermost first."""
        self._packages = tuple(f"{name}." for name in packages)
        self._wanted: dict[str, bool] = {}

    def _is_wanted(self, frame: types.FrameType) -> bool:
        file = frame.f_code.co_filename
        if file not in self._wanted:
            module, standard = str(frame.f_globals.get("__name__")), sysconfig.get_path("stdlib")
            foreign = module.partition(".")[0] in _LIBRARIES or module.startswith(_OURS)
            foreign |= file.startswith(standard) and "-packages" not in file
            # What a converter generates is its output, not its code.
            foreign |= file.startswith(tempfile.gettempdir() + os.sep) or not os.path.isfile(file)
            named = f"{module}.".startswith(self._packages) and os.path.isfile(file)
            self._wanted[file] = named if self._packages else not foreign
        return self._wanted[file]

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        self.lines, self.frames, before = set(), [], sys.gettrace()
        add, wanted = self.lines.add, self._wanted

        def on_line(frame: types.FrameType, event: str, _: Any) -> Any:
            add((frame.f_code.co_filename, frame.f_lineno))
            return on_line

        def on_call(frame: types.FrameType, event: str, _: Any) -> Any:
            known = wanted.get(frame.f_code.co_filename)
            return on_line if known or (known is None and self._is_wanted(frame)) else None

        sys.settrace(on_call)
        try:
            yield
        except BaseException as error:
            link: BaseException | None = error
            while link is not None and len(self.frames) < 200:
                steps = traceback.walk_tb(link.__traceback__)
                own = [(f.f_code.co_filename, line) for f, line in steps if self._is_wanted(f)]
                self.frames[:0], link = own[::-1], link.__cause__
            raise
        finally:
            sys.settrace(before)


@functools.cache
def functions(file: str) -> list[Span]:
    """The outermost functions and methods, with their first and last lines."""

    def within(body: Sequence[ast.stmt], prefix: str) -> Iterator[Span]:
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield from within(node.body, f"{prefix}{node.name}.")
            elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
                yield node.lineno, node.end_lineno or node.lineno, prefix + node.name

    return list(within(ast.parse("".join(linecache.getlines(file))).body, ""))


def function_at(spans: Sequence[Span], line: int) -> str:
    return next((name for first, last, name in spans if first <= line <= last), "")


def source_around(file: str, line: int) -> dict[int, str]:
    numbers = range(max(line - _CONTEXT, 1), line + _CONTEXT + 1)
    return {n: text.rstrip()[:200] for n in numbers if (text := linecache.getline(file, n))}


def statements(folder: str) -> dict[str, tuple[list[int], list[int]]]:
    """For each Python file, the lines that run in a call, and those that run on import."""

    def codes(code: types.CodeType) -> Iterator[types.CodeType]:
        yield code
        for constant in code.co_consts:
            yield from codes(constant) if isinstance(constant, types.CodeType) else ()

    found = {}
    for path in sorted(Path(folder).glob("*.py")):
        with contextlib.suppress(SyntaxError, ValueError, OSError):
            called: set[int] = set()
            imported: set[int] = set()
            for code in codes(compile(path.read_bytes(), str(path), "exec")):
                is_function = code.co_flags & inspect.CO_OPTIMIZED and function_at(
                    functions(str(path)), code.co_firstlineno + 1
                )
                lines = {line for _, line in dis.findlinestarts(code) if line}
                (called if is_function else imported).update(lines)
            found[str(path)] = sorted(called - imported), sorted(imported)
    return found


def provenance(file: str) -> dict[str, str]:
    """Where a target's code is, and its git commit if git tracks it."""
    path = Path(file)
    found = {"path": str(path.parent if path.stem == "__init__" else path)}

    def git(*arguments: str) -> str:
        command = ["git", "-C", str(path.parent), *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=20).stdout.strip()

    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        if git("ls-files", path.name):
            changed = git("status", "--porcelain", "--untracked-files=no", found["path"])
            found["commit"] = git("rev-parse", "--short=12", "HEAD") + " with changes" * bool(
                changed
            )
    return found
