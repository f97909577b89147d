"""Makes a sandbox import the code that was named, and no other copy of it."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_FUZZER = Path(__file__).parents[1]


class _Folders:
    """Unlike an entry of sys.path, it keeps its rank beside the finders of editable installs."""

    def __init__(self, folders: Sequence[str], namespaces: bool) -> None:
        self._folders, self._namespaces = [*map(os.path.abspath, folders)], namespaces

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        spec = None if path is not None else PathFinder.find_spec(name, self._folders)
        if spec and not spec.origin:  # A namespace package, whose portions may be in other folders.
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
            return spec if self._namespaces else None
        return spec


def arrange(first: Sequence[str], early: Sequence[str], last: Sequence[str]) -> None:
    """Around what is installed. PYTHONPATH has already put `first` at the head of sys.path."""
    sys.path[len(first) : len(first)] = early
    # Built-in and frozen modules keep their rank.
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Folders(first, namespaces=False))
    sys.meta_path.append(_Folders(last, namespaces=True))


def use_other_convfuzz() -> bool:
    """From here on `convfuzz` is the one on the search path, if there is one.

    The sandbox and the service, which are loaded, stay those of this copy.
    """
    ours = {name: sys.modules.pop(name) for name in ("convfuzz", "convfuzz.targets")}
    spec = importlib.util.find_spec("convfuzz")
    if not (spec and spec.origin):
        sys.modules.update(ours)
        return False
    # An accepted converter has only its own files. A plugin may import others.
    package = importlib.import_module("convfuzz")
    package.__path__ = [*package.__path__, str(_FUZZER)]
    return True
