"""Adds entries to a baseline file and removes them, leaving all its other text as it is."""

from __future__ import annotations

import base64
import contextlib
import datetime
import fcntl
import itertools
import json
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from convfuzz.baseline.file import FORMAT, Entry, parsed_entries
from convfuzz.baseline.model_text import exact_text
from convfuzz.errors import UsageError
from convfuzz.files import read_text
from convfuzz.store import codec
from convfuzz.triage.finding import Found
from convfuzz.verdicts.verdict import Test

MOST_ELEMENTS = 20_000
"""In one reproducer. A baseline is read in diffs, and replayed by every run."""

_HEADER = f"""\
# Findings that are accepted: they are reported as known, and do not fail a run.
format = {FORMAT}
"""
# Strings are matched so that a header or a "#" within one is taken for neither.
_TOKEN = re.compile(
    r"""(?P<start>^[ \t]*\[\[[ \t]*["']?finding["']?[ \t]*\]\])|(?P<comment>#[^\n]*)"""
    r"""|"{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'""",
    re.MULTILINE | re.DOTALL,
)


def obstacle(found: Found) -> str | None:
    """Why a finding cannot be a baseline entry, if it cannot."""
    reproducer = found.reproducer
    if not found.finding.shrunk:
        return "it was not shrunk, so its trigger is unknown; give the campaign more time"
    size = sum(array.size for array in (*reproducer.inputs, *reproducer.expected))
    if size + len(reproducer.model) > MOST_ELEMENTS:
        return "its reproducer is too large"
    try:
        parsed_entries(_HEADER + rendered(Entry(found, "a trial")), Path())
    except UsageError as error:
        return f"its entry would be refused: {str(error).partition(': ')[2]}"
    return None


def add_entries(path: Path, entries: Iterable[Entry]) -> list[Entry]:
    """Returns those that were added. One that an expired entry has the id of takes its place."""
    added: dict[str, Entry] = {}

    def change(text: str) -> str:
        present = {entry.found.finding.id: entry for entry in parsed_entries(text, path)}
        for entry in entries:
            name = entry.found.finding.id
            if name not in present or present[name].expired:
                added.setdefault(name, entry)
        texts = {name: rendered(entry) for name, entry in added.items()}
        text = _replaced(text, {name: texts.pop(name) for name in added if name in present}, path)
        if "format" not in tomllib.loads(text):
            text += ("\n" if text.strip() else "") + _HEADER
        return "\n".join([text.rstrip("\n") + "\n", *texts.values()]) if texts else text

    _rewrite(path, change)
    return list(added.values())


def remove_entries(path: Path, ids: Collection[str]) -> None:
    _rewrite(path, lambda text: _replaced(text, dict.fromkeys(ids, ""), path))


def _replaced(text: str, replacements: Mapping[str, str], path: Path) -> str:
    """Comments stay, even those of a removed entry: they may speak of more than it."""
    starts = [token.start() for token in _TOKEN.finditer(text) if token["start"]]
    if not starts and tomllib.loads(text).get("finding") is not None:
        raise UsageError(f"{path} must list its entries as [[finding]] to be changed")
    chunks = [text[start:end] for start, end in itertools.pairwise([0, *starts, len(text)])]
    for index, chunk in enumerate(chunks[1:], 1):
        (table,) = tomllib.loads(chunk)["finding"]
        if (new := replacements.get(table["id"])) is not None:
            comments = [f"{t['comment']}\n" for t in _TOKEN.finditer(chunk) if t["comment"]]
            chunks[index] = new + "\n" * bool(new) + "".join(comments)
    changed = "".join(chunks)
    return text if changed == text else changed.rstrip("\n") + "\n"


def _rewrite(path: Path, change: Callable[[str], str]) -> None:
    """Replace the file in one step, under a lock, and only by text that reads back."""
    path = path.resolve()
    fresh = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            lock = os.open(path.parent, os.O_RDONLY)
            stack.callback(os.close, lock)
            stack.callback(fresh.unlink, missing_ok=True)
            fcntl.flock(lock, fcntl.LOCK_EX)
            old = read_text(path) if path.exists() else ""
            new = change(old.replace("\r\n", "\n"))
            parsed_entries(new, path)
            new = new.replace("\n", "\r\n") if "\r\n" in old else new
            if new != old:
                fresh.write_bytes(new.encode())
                if old:
                    shutil.copymode(path, fresh)
                fresh.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def rendered(entry: Entry) -> str:
    finding, reproducer = entry.found.finding, entry.found.reproducer
    trigger = finding.trigger
    fields: dict[str, Any] = {
        "id": finding.id,
        "title": finding.title,
        "reason": entry.reason,
        "expires": entry.expires,
        "target": finding.target,
        "mode": finding.mode,
        "test": None if trigger.test == Test.VALUES else trigger.test,
        "op": finding.op,
        "scope": None if trigger.scope == finding.op else trigger.scope,
        "affects": finding.affects if len(finding.affects) > 1 else None,
        "opsets": finding.opsets,
        "dtypes": finding.dtypes,
        "kind": finding.kind,
        "signature": trigger.symptom.signature or None,
    }
    lines = ["[[finding]]", *(f"{key} = {_toml(value)}" for key, value in fields.items() if value)]
    lines.append(_listed("traits", codec.plain(trigger)["when"]))
    lines.append(_model_line(reproducer.model))
    for key, arrays in (("inputs", reproducer.inputs), ("expected", reproducer.expected)):
        lines.append(_listed(key, [_table(array) for array in arrays]))
    return "\n".join(lines) + "\n"


def _listed(key: str, items: Sequence[Any]) -> str:
    if len(items) < 2:
        return f"{key} = {_toml(items)}"
    return f"{key} = [\n" + "".join(f"    {_toml(item)},\n" for item in items) + "]"


def _table(array: np.ndarray) -> dict[str, Any]:
    flat = array.ravel()
    values = flat.tolist() if array.dtype.kind in "biu" else [float(str(value)) for value in flat]
    if np.array(values, array.dtype).tobytes() != flat.tobytes():
        values = flat.astype(np.float64).tolist()
    return {"dtype": array.dtype.name, "shape": array.shape, "values": values}


def _model_line(content: bytes) -> str:
    text = exact_text(onnx.ModelProto.FromString(content))
    if text and "'''" not in text and text.replace("\n", "").isprintable():
        return f"model = '''\n{text}\n'''"
    return f'model_base64 = "{base64.b64encode(content).decode()}"'


def _toml(value: Any) -> str:
    if isinstance(value, str):
        # TOML's basic strings are JSON's, but for DEL and lone surrogates.
        text = json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        return text.encode(errors="replace").decode()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | datetime.date):
        return str(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    keys = {key: key if re.fullmatch(r"\w+", key, re.ASCII) else _toml(key) for key in value}
    pairs = ", ".join(
        f"{keys[key]} = {_toml(item)}" for key, item in value.items() if item is not None
    )
    return f"{{ {pairs} }}" if pairs else "{}"
