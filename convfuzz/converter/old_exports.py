"""Tells the files of an export by 0.1 or 0.2, which kept no record of them, from a user's own."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path

_SETTINGS = re.compile(rb"^(INPUTS = \{\n(    .*\n)*\}|(OUTPUTS|RANGES|LENGTHS) = .*)\n", re.M)
_SCRIPTS = (
    "0f610343347134fab247be2598778b7750d59b88cb4c12de11d3ccca47e36240",
    "e8c347073df7b5bf281b35bc44142ab241e87563fe724906897923f107aec874",
)
"""The digests of each release's run.py, without its settings."""


def exported_earlier(folder: Path) -> set[str]:
    found = set()
    script = _SETTINGS.sub(b"", _content(folder / "run.py"))
    if hashlib.sha256(script).hexdigest() in _SCRIPTS:
        found.add("run.py")
    match _parsed(folder / "names.json"):
        case {"format": 1, "inputs": list(), "outputs": [{"paddle": str(name)}, *_], **others}:
            # `paddle.jit.save` would have given the output another name.
            program = _content(folder / "model.json")
            if program.startswith(b'{"base_code"') and _quoted(name) in program:
                found |= {"model.json", "model.pdiparams"}
            if not others:
                found.add("names.json")
    return found


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _parsed(path: Path) -> object:
    try:
        return json.loads(_content(path))
    except ValueError:
        return None


def _quoted(name: str) -> bytes:
    return json.dumps(name, ensure_ascii=False).encode(errors="replace")
