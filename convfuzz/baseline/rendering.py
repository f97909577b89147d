"""The tables of a baseline as TOML, with a line for each excuse and each further case."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from convfuzz.baseline.file import FORMAT, Entry, Tested
from convfuzz.store import codec
from convfuzz.store.case_text import CaseText
from convfuzz.verdicts.verdict import Reproducer, Test

HEADER = f"""\
# Each finding is accepted: the failures that it excuses are known, and do not fail a run.
# The cases at the end passed, and must go on passing. `convfuzz baseline update` keeps those.
format = {FORMAT}
"""
_ONE_A_LINE = ("traits", "excuses", "variants", "cases", "before", "earlier_calls")


def entry_table(entry: Entry) -> str:
    finding = entry.finding
    trigger, record = finding.trigger, codec.plain(finding)
    for excuse in record["excuses"]:
        excuse["scopes"] = None if excuse["scopes"] == [trigger.scope] else excuse["scopes"]
        excuse["unless"] = excuse["unless"] or None
    case = finding.reproducer if finding.steady else replace(finding.reproducer, actual=None)
    fields = {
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
        "shrunk": None if finding.shrunk else False,
        "showed": finding.showed,
        "traits": record["trigger"]["when"],
        "excuses": record["excuses"] or None,
        **CaseText.of(case, one_line=False).model_dump(exclude_defaults=True),
        "variants": _cases(finding.variants) or None,
    }
    return _table("finding", fields)


def passed_table(tested: Tested, cases: Sequence[Reproducer]) -> str:
    return _table("passed", {**tested._asdict(), "cases": _cases(cases)})


def _cases(cases: Sequence[Reproducer]) -> list[dict[str, Any]]:
    texts = (CaseText.of(replace(case, actual=None)) for case in cases)
    return [text.model_dump(exclude_defaults=True) for text in texts]


def _table(name: str, fields: Mapping[str, Any]) -> str:
    lines = [f"[[{name}]]"]
    for key, value in fields.items():
        if key == "model":
            lines.append(f"model = '''\n{value}\n'''")
        elif key in _ONE_A_LINE and value and len(value) > 1:
            lines += [f"{key} = [", *(f"    {_toml(item)}," for item in value), "]"]
        elif value is not None:
            lines.append(f"{key} = {_toml(value)}")
    return "\n".join(lines) + "\n"


def _toml(value: Any) -> str:
    if isinstance(value, str):
        if '"' in value and "'" not in value and value.isprintable():
            return f"'{value}'"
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
    pairs = (f"{keys[key]} = {_toml(item)}" for key, item in value.items() if item is not None)
    return f"{{ {', '.join(pairs)} }}" if value else "{}"
