"""Replaces tables of a baseline file, and leaves all its other text as it is.

tomlkit takes ten times as long as tomllib over a large baseline, and drops the comments of a table
that is removed.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from convfuzz.baseline.file import FORMAT, Entry, Tested, parsed
from convfuzz.baseline.rendering import HEADER, entry_table, passed_table
from convfuzz.errors import UsageError
from convfuzz.files import read_text, replace_file
from convfuzz.verdicts.verdict import Reproducer

# Strings are matched so that a header or a "#" within one is taken for neither.
_TOKEN = re.compile(
    r"""(?P<start>^[ \t]*\[\[[ \t]*["']?(?:finding|passed)["']?[ \t]*\]\])|(?P<comment>#[^\n]*)"""
    r"""|"{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'""",
    re.MULTILINE | re.DOTALL,
)


class Editor:
    def __init__(self, text: str, path: Path) -> None:
        self.baseline = parsed(text, path)
        """As the file was."""
        self._text, self._path = text, path
        self._tables: dict[str | Tested, str] = {}

    def put(self, entry: Entry) -> None:
        self._tables[entry.finding.id] = entry_table(entry)

    def remove(self, finding: str) -> None:
        self._tables[finding] = ""

    def remember(self, tested: Tested, cases: Sequence[Reproducer]) -> None:
        self._tables[tested] = passed_table(tested, cases) if cases else ""

    def edited(self) -> str:
        """Comments stay, even those of a removed entry: they may speak of more than it."""
        text, tables = self._text, dict(self._tables)
        starts = [token.start() for token in _TOKEN.finditer(text) if token["start"]]
        head, *chunks = (text[a:b] for a, b in itertools.pairwise([0, *starts, len(text)]))
        if not tables:
            return text or HEADER
        if (keys := tomllib.loads(head).keys()) - {"format"}:
            raise UsageError(f"{self._path} must list its entries as [[finding]] to be changed")
        head = (
            re.sub(r"(?m)^(\s*format\s*=\s*)\d+", rf"\g<1>{FORMAT}", head)
            if keys
            else head + HEADER
        )
        sections: dict[bool, list[str]] = {False: [head], True: []}
        for chunk in chunks:
            (((kind, (table,)),),) = [tomllib.loads(chunk).items()]
            key = table["id"] if kind == "finding" else Tested(*map(table.get, Tested._fields))
            if key in self._tables:
                comments = [f"{t['comment']}\n" for t in _TOKEN.finditer(chunk) if t["comment"]]
                chunk = tables.pop(key, "") + "".join(comments)
            sections[kind == "passed"].append(chunk)
        for key, table in tables.items():
            sections[isinstance(key, Tested)].append(table)
        parts = filter(str.strip, (*sections[False], *sections[True]))
        return "".join(map(_spaced, parts)).rstrip("\n") + "\n"


def _spaced(chunk: str) -> str:
    """A comment at its end stays right above the next table."""
    last = chunk.rstrip("\n").rpartition("\n")[2]
    return chunk if last.startswith("#") and chunk.endswith("\n") else chunk.rstrip("\n") + "\n\n"


@contextlib.contextmanager
def editing(path: Path) -> Iterator[Editor]:
    """Replace the file in one step, under a lock, and only by text that reads back."""
    try:
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        lock = os.open(path.resolve().parent, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            old = read_text(path) if path.exists() else ""
            editor = Editor(text := old.replace("\r\n", "\n"), path)
            yield editor
            if (new := editor.edited()) != text:
                parsed(new, path)
                replace_file(path, (new.replace("\n", "\r\n") if "\r\n" in old else new).encode())
        finally:
            os.close(lock)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
