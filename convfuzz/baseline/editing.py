"""Changes tables of a baseline file, and leaves all its other text as it is.

tomlkit edits one table at a time. Over the whole file it would be slow, and would take the comment
above a table for a part of the one before.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from convfuzz.baseline.file import FORMAT, RETIRED_KEYS, Entry, Record, entry_fields, parsed
from convfuzz.errors import UsageError
from convfuzz.files import read_text, replace_file
from convfuzz.targets.snapshot import Snapshot
from convfuzz.targets.target import Target

HEADER = f"""\
# Each [[finding]] is accepted. A failure of its op and kind is known, unless the case is worse
# than on the [[converter]] at the end. `convfuzz baseline update` keeps both.
format = {FORMAT}
"""

# Strings are matched so that a header or a "#" within one is taken for neither.
_TOKEN = re.compile(
    r"""(?P<start>(?:^[ \t]*#[^\n]*\n)*^[ \t]*\[\[[ \t]*["']?\w+["']?[ \t]*\]\])"""
    r"""|(?P<comment>#[^\n]*)"""
    r"""|"{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'""",
    re.MULTILINE | re.DOTALL,
)
_OLD_HEADER = re.compile(r"(?m)^# (Each finding is accepted|The cases at the end passed).*\n")
_LAST_COMMENTS = re.compile(r"(?m)(^[ \t]*(#.*)?\n)*\Z")

Fields = Mapping[str, Any]


class Editor:
    def __init__(self, text: str, path: Path) -> None:
        self.baseline = parsed(text, path)
        """As the file was."""
        self._text, self._path = text, path
        self._tables: dict[tuple[str, object], Fields | None] = {}

    def put(self, entry: Entry) -> None:
        self._tables["finding", entry.finding.id] = entry_fields(entry)

    def remove(self, finding: str) -> None:
        self._tables["finding", finding] = None

    def record(self, target: Target, converters: Mapping[str, Snapshot]) -> None:
        """These take the place of all that the target has."""
        if converters == (before := self.baseline.converters(target)):
            return
        for code in before.values():
            self._tables["converter", (target.name, target.mode, code.key)] = None
        for key, code in {code.key: code for code in converters.values()}.items():
            ops = tuple(sorted(op for op, other in converters.items() if other.key == key))
            record = Record(target=target.name, mode=target.mode, ops=ops, code=code)
            self._tables["converter", record.key] = record.model_dump(exclude_defaults=True)

    def edited(self) -> str:
        text, tables = self._text, dict(self._tables)
        if not tables:
            return text or HEADER
        starts = [token.start() for token in _TOKEN.finditer(text) if token["start"]]
        head, *chunks = (text[a:b] for a, b in itertools.pairwise([0, *starts, len(text)]))
        if (settings := tomllib.loads(head)).keys() - {"format"}:
            raise UsageError(f"{self._path} must list its entries as [[finding]] to be changed")
        head = re.sub(r"(?m)^(\s*format\s*=\s*)\d+", rf"\g<1>{FORMAT}", _OLD_HEADER.sub("", head))
        sections = {"finding": [head if settings else head + HEADER], "converter": []}
        for chunk in chunks:
            ((kind, (table,)),) = tomllib.loads(chunk).items()
            if kind not in sections:
                sections["converter"] += _comments(chunk)
                continue
            key = kind, table["id"] if kind == "finding" else Record.model_validate(table).key
            kept = {name: value for name, value in table.items() if name not in RETIRED_KEYS}
            if (fields := tables.pop(key, kept)) is None:
                chunk = chunk[_end_of_keys(chunk) :]
            elif fields != table:
                chunk = _with_fields(chunk, kind, fields)
            sections[kind].append(chunk)
        for (kind, _), fields in tables.items():
            sections[kind] += [_with_fields(f"[[{kind}]]\n", kind, fields)] if fields else []
        parts = filter(str.strip, itertools.chain(*sections.values()))
        return "\n\n".join(part.strip("\n") for part in parts) + "\n"


def _end_of_keys(chunk: str) -> int:
    """Comments after them may speak of more than this table, so they outlast it."""
    return next(_LAST_COMMENTS.finditer(chunk)).start()


def _comments(chunk: str) -> list[str]:
    tokens = _TOKEN.finditer(chunk)
    return [
        c for token in tokens for c in re.findall("#.*", token["start"] or token["comment"] or "")
    ]


def _with_fields(chunk: str, kind: str, fields: Fields) -> str:
    end = _end_of_keys(chunk)
    document: Any = tomlkit.parse(chunk[:end])
    (table,) = document[kind]
    for key in table.keys() - fields.keys():
        del table[key]
    for key, value in fields.items():
        if key == "model":
            value = tomlkit.string(f"\n{value.strip()}\n", literal=True, multiline=True)
        if key not in table or table[key] != value:
            table[key] = _inline(value)
    text = tomlkit.dumps(document)
    lost = (f"{comment}\n" for comment in _comments(chunk[:end]) if comment not in text)
    body = text.index("\n", next(t.end() for t in _TOKEN.finditer(text) if t["start"])) + 1
    return "".join([text[:body], *lost, text[body:], chunk[end:]])


def _inline(value: Any) -> Any:
    """Or tomlkit would give nested tables headers of their own."""
    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update({key: _inline(item) for key, item in value.items() if item is not None})
        return table
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return value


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
                content = new.replace("\n", "\r\n") if "\r\n" in old else new
                replace_file(path, content.encode(errors="replace"))
        finally:
            os.close(lock)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
