"""Which of the code that a loaded target imports is its own, and which is libraries.

This runs in the target's environment, with the standard library alone.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import json
import os
import re
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

# Of this project, only the converter is a target's code.
_CONVERTER = re.compile(
    r"convfuzz/(converter/.*|(__init__|backend|errors|files|targets/__init__|targets/builtin)\.py)"
)
_IMPORT = re.compile(
    r"(?:^|[:;])[ \t]*(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+))|import_module\(.(\w+)",
    re.MULTILINE,
)
_QUOTED = re.compile(r"""["'](\w[\w.-]{0,99})["']""")
_READS_ONNX = re.compile(r"import onnx|from onnx|\.op_type")
_ONNX_ITSELF = ("onnx", "onnx_ir", "onnxscript")


def is_code(path: str) -> bool:
    """Whether a file counts, by its path from the folder that it is imported from."""
    if path.startswith("convfuzz/") and not _CONVERTER.fullmatch(path):
        return False
    return not re.search(r"(^|/)(\.|__pycache__/)|(\.pyc|\.log|~)$", path)


def files_of(place: Path) -> dict[str, Path]:
    """Those of a package, or the one file."""
    paths = [place]
    for path in paths:
        if path.is_dir() and not path.name.startswith((".", "__pycache__")):
            paths += sorted(path.iterdir())
    named = ((str(path)[len(str(place)) - len(place.name) :], path) for path in paths)
    return {name: path for name, path in named if is_code(name) and path.is_file()}


class _Distribution:
    def __init__(self, info: Path) -> None:
        name, _, self.version = info.stem.partition("-")
        self.name, self.info = re.sub(r"[-_.]+", "-", name).lower(), info
        record = _text(info / "RECORD")
        self.places = {info.parent / top for top in {*re.findall(r"^\w[^/,]*", record, re.M)}}
        self.is_native = bool(re.search(r"\.(so|dylib|pyd),", record))
        is_conda = "conda" in _text(info / "INSTALLER")  # Its URL is a folder of the packager's.
        self.direct = {} if is_conda else json.loads(_text(info / "direct_url.json") or "{}")

    @property
    def origin(self) -> str:
        """The folder that it was installed from, if any."""
        url = urlsplit(self.direct.get("url", ""))
        path = PurePosixPath(unquote(url.path), self.direct.get("subdirectory", ""))
        return str(path.parent if "archive_info" in self.direct else path) * (url.scheme == "file")


def inventory(entry: str, folders: Sequence[str]) -> dict[str, Any]:
    """Of the target that has just been loaded from this module, by searching these folders.

    Its own code is that module's package, all that is not installed or was installed from a
    folder, and an installed converter that a single file wraps. Imports inside functions count.
    """
    homes = dict.fromkeys(Path(os.path.abspath(folder)) for folder in folders)
    installed = [_Distribution(info) for home in homes for info in home.glob("*.dist-info")]
    owners: dict[Path, list[_Distribution]] = {}
    for item in installed:
        for place in item.places:
            owners.setdefault(place, []).append(item)
    own: dict[Path, _Distribution | None] = {}
    loaded, imported = set[str](), set[str]()

    @functools.cache
    def visit(place: Path, *, used: bool, wrapped: bool = False, named: bool = False) -> None:
        place = next((p for p in [*reversed(place.parents), place] if p in owners), place)
        if any(p in own for p in [place, *place.parents]):
            return
        found = owners.get(place, [])
        named |= place.name == "convfuzz"
        named |= any("dir_info" in item.direct or item in own.values() for item in found)
        if not named and (found or {"site-packages", "dist-packages"} & {*place.parts}):
            is_native = any(item.is_native for item in found)
            if not wrapped or is_native or not _is_converter(place):
                (loaded if used else imported).update(item.name for item in found)
                return
        own[place] = found[0] if found else None
        for file in (file for file in files_of(place).values() if file.suffix == ".py"):
            text, is_plugin = _text(file), file in (place, entry_file)
            for other in (other for name in _imports(text) for other in _places(name)):
                visit(other, used=is_plugin, wrapped=is_plugin)
            # A lone file has no folder of its own, so its data and native code are those it names.
            for word in _QUOTED.findall(text) if file == place else ():
                for other in filter(Path.is_file, (place.with_name(word + e) for e in ("", ".py"))):
                    visit(other, used=True)

    entry_file = Path(getattr(sys.modules[entry], "__file__", None) or "")
    for place in _places(entry.partition(".")[0]):
        visit(place, used=True, named=True)
    for name in sorted(sys.modules):
        # The service is part of convfuzz, and the others are what `site` loads at the start.
        if not re.search(r"\.|^_|^convfuzz$|customize$", name):
            for place in _places(name):
                visit(place, used=True)
    versions = {item.name: item.version for item in installed[::-1]}
    local = {item.name for item in installed if "dir_info" in item.direct}
    return {
        "python": sys.executable,
        "platform": [sys.implementation.cache_tag, sysconfig.get_platform()],
        "parts": [_part(place, item) for place, item in own.items()],
        "libraries": {name: versions[name] for name in sorted(loaded | imported)},
        "optional": sorted(imported - loaded),
        "installed": {name: versions[name] for name in versions.keys() - local},
    }


def _part(place: Path, item: _Distribution | None) -> dict[str, str]:
    if item is None:
        return {"place": str(place)}
    if item.direct:
        return {"place": str(place), "origin": item.origin}
    release = f"{item.name}=={item.version}"
    return {"place": str(place), "release": release, "record": str(item.info / "RECORD")}


def _is_converter(place: Path) -> bool:
    texts = map(_text, [place] if place.is_file() else place.rglob("*.py"))
    return place.name not in _ONNX_ITSELF and any(map(_READS_ONNX.search, texts))


def _imports(text: str) -> Iterator[str]:
    """Top-level names. Parsing would take a second for a converter of X2Paddle's size."""
    lines = "\n".join(line for line in text.splitlines() if "import" in line)
    for found in _IMPORT.findall(lines):
        yield from re.findall(r"(?:^|, *)(\w+)", "".join(found))


@functools.cache
def _places(name: str) -> list[Path]:
    """Where a top-level module is or would be loaded from, unless Python or the target made it."""
    with contextlib.suppress(ImportError, ValueError, AttributeError):
        if spec := importlib.util.find_spec(name):
            found = spec.submodule_search_locations or [str(spec.origin)] * spec.has_location
            found = found[:1] if spec.origin else found  # A package may extend its own path.
            return [
                Path(os.path.abspath(p)) for p in found if os.path.exists(p) and not _is_given(p)
            ]
    return []


def _is_given(path: str) -> bool:
    is_standard = path.startswith(sysconfig.get_path("stdlib")) and "-packages" not in path
    return is_standard or path.startswith(tempfile.gettempdir() + "/")


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
