"""Which lines of a target run. It uses only the standard library, as a target's environment must.

coverage.py would have to be installed there, and takes milliseconds to start and stop.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import importlib.util
import inspect
import linecache
import os
import sys
import traceback
import types
from collections.abc import Iterator, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

Line = tuple[str, int]
Span = tuple[int, int, str]

_CONTEXT = 2
_ADAPTER = "convfuzz/targets/builtin.py"


class Tracer:
    def __init__(self, files: Sequence[str]) -> None:
        self.files = [file for file in files if not file.endswith(_ADAPTER)]
        self.lines: set[Line] = set()
        """Those of the latest traced run."""
        self.frames: list[Line] = []
        """If that raised, the target's frames, the innermost first."""
        wanted = {*map(os.path.abspath, self.files)}
        self._has = functools.cache(lambda file: os.path.abspath(file) in wanted)

    def _is_wanted(self, code: types.CodeType) -> bool:
        """A decorator's wrapper is never what went wrong."""
        wraps = not code.co_argcount and code.co_flags & inspect.CO_VARARGS and code.co_freevars
        return not wraps and self._has(code.co_filename)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        self.lines, self.frames, before = set(), [], sys.gettrace()
        add, is_wanted = self.lines.add, self._is_wanted

        def on_line(frame: types.FrameType, event: str, _: Any) -> Any:
            add((frame.f_code.co_filename, frame.f_lineno))
            return on_line

        def on_call(frame: types.FrameType, event: str, _: Any) -> Any:
            return on_line if is_wanted(frame.f_code) else None

        sys.settrace(on_call)
        try:
            yield
        except BaseException as error:
            self._note(error)
            raise
        finally:
            sys.settrace(before)

    def _note(self, error: BaseException | None) -> None:
        """Start from the root cause. A handler that only raises again is not what went wrong."""
        chain: list[BaseException] = []
        while error is not None and len(chain) < 20:
            chain.append(error)
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        failed_at: dict[types.FrameType, int] = {}
        for link in reversed(chain):
            for frame, line in reversed(list(traceback.walk_tb(link.__traceback__))):
                if self._is_wanted(frame.f_code):
                    handler = range(failed_at.setdefault(frame, line) + 1, frame.f_lineno + 1)
                    self.lines -= {(frame.f_code.co_filename, number) for number in handler}
        self.frames = [(frame.f_code.co_filename, line) for frame, line in failed_at.items()][:200]


def places_of(module: str) -> list[Path]:
    """The folders of a package or the file of a module, if it exists."""
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(module):
            return [*map(Path, spec.submodule_search_locations or [str(spec.origin)])]
    return []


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


def statements(file: str) -> tuple[list[int], list[int]] | None:
    """The lines that run in a call, and those that run on import, if the file compiles."""

    called: set[int] = set()
    imported: set[int] = set()

    def add(code: types.CodeType, lines: set[int]) -> None:
        lines.update(line for _, line in dis.findlinestarts(code) if line)
        for inner in (item for item in code.co_consts if isinstance(item, types.CodeType)):
            is_function = inner.co_flags & inspect.CO_OPTIMIZED and inner.co_name.isidentifier()
            add(inner, called if is_function else lines)

    try:
        add(SourceFileLoader(file, file).get_code(file), imported)  # type: ignore[arg-type]
    except (SyntaxError, ValueError, OSError):
        return None
    return sorted(called - imported), sorted(imported)
