"""Reads op names, opset ranges, durations and the like as people type them.

`convfuzz --help` loads this, so what is slow to import is imported where it is used.
"""

from __future__ import annotations

import datetime
import difflib
import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TypeVar

from convfuzz.errors import UsageError

Name = TypeVar("Name", bound=str)

_DASHES = dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212\u301c"), "-")
_RANGE = re.compile(r"(\d{1,6})?(?:-|~|\.\.)(\d{1,6})?|(\d{1,6})", re.ASCII)
_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_WHOLE = re.compile(r"-?(\d{1,40}|\d{1,3}([,_ ]\d{3}){1,12})", re.ASCII)
_SIZE = re.compile(r"([^=]+?) ?= ?([0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:[ ,;]+|$)")
_MOST_NAMED = 5
_UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_UNIT_WORDS = {"hours?|hrs?": "h", "minutes?|mins?": "m", "seconds?|secs?": "s"}
_DTYPE_ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "boolean": "bool",
    "fp32": "float32",
    "fp64": "float64",
    "fp16": "float16",
    "bf16": "bfloat16",
}


def _normal(text: str) -> str:
    """Without the full-width forms and typographic dashes that input methods and pages give."""
    return unicodedata.normalize("NFKC", text).translate(_DASHES).replace("\u3001", ",").strip()


def text(typed: object) -> str:
    if not isinstance(typed, str | Path):
        raise UsageError(f"{typed!r} is not text")
    return str(typed).strip()


def words(typed: object) -> list[str]:
    joined = " ".join(map(str, typed if isinstance(typed, list | tuple) else [typed]))
    return [word for word in re.split(r"[\s,;]+", _normal(joined)) if word]


def switch(typed: object) -> bool:
    return one_of(["true", "false"], "value", typed) == "true"


def whole_number(typed: object, least: float = -math.inf, most: float = math.inf) -> int:
    if not _WHOLE.fullmatch(digits := _normal(str(typed)).removesuffix(".0")):
        raise UsageError(f"cannot read {typed!r} as a whole number")
    if not least <= (number := int(re.sub("[,_ ]", "", digits))) <= most:
        bound = f"greater than {least - 1}" if number < least else f"at most {most}"
        raise UsageError(f"input should be {bound}")
    return number


def suggestion(word: str, known: Iterable[str]) -> str:
    by_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_case, 1)
    return f"; did you mean {by_case[close[0]]}?" if close else ""


def chosen(typed: object, known: Collection[Name], what: str, hint: str = "") -> list[Name]:
    """The known names that were typed, in any letter case, each once."""
    by_case, hint = (
        {name.lower(): name for name in known},
        hint or f"; choose from {', '.join(known)}",
    )
    if unknown := [word for word in words(typed) if word.lower() not in by_case][:_MOST_NAMED]:
        causes = (f"unknown {what} {word!r}{suggestion(word, known) or hint}" for word in unknown)
        raise UsageError(". ".join(causes).replace("?.", "?"))
    return list(dict.fromkeys(by_case[word.lower()] for word in words(typed)))


def one_of(known: Collection[Name], what: str, typed: object) -> Name:
    if len(names := chosen(typed, known, what)) != 1:
        raise UsageError(f"give one {what}: {' or '.join(known)}")
    return names[0]


def tests(typed: object) -> tuple[str, ...]:
    from convfuzz.verdicts.verdict import Test

    return tuple(chosen(typed, list(Test), "kind of test")) or (Test.VALUES,)


def opsets(typed: object) -> tuple[int, ...]:
    from convfuzz_strategies.drawing.schemas import NEWEST_OPSET, OLDEST_OPSET

    found: set[int] = set()
    text = ",".join(map(str, typed)) if isinstance(typed, list) else str(typed)
    spaced = " ".join(_normal(text).lower().replace("all", f"{OLDEST_OPSET}-").split())
    for part in words(re.sub(r" ?(-|~|\.\.) ?", r"\1", spaced)) or [""]:
        if not (match := _RANGE.fullmatch(part)) or not any(match.groups()):
            raise UsageError(f"cannot read the opsets {text!r}; write 13, 7-12, 13- or 7,11,13")
        first = int(match[3] or match[1] or OLDEST_OPSET)
        last = int(match[3] or match[2] or NEWEST_OPSET)
        for opset in (first, last):
            if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
                raise UsageError(f"opset {opset} is outside {OLDEST_OPSET}-{NEWEST_OPSET}")
        if first > last:
            raise UsageError(f"the opset range {part} is reversed; write {last}-{first}")
        found.update(range(first, last + 1))
    return tuple(sorted(found))


def opsets_text(numbers: Iterable[int]) -> str:
    from convfuzz.reporting.words import spans

    return spans(numbers)


def seconds(text: object) -> float:
    compact = "".join(_normal(str(text)).lower().split())
    for pattern, unit in _UNIT_WORDS.items():
        compact = re.sub(pattern, unit, compact)
    compact += "s" * bool(re.fullmatch(_NUMBER, compact))
    parts = re.findall(_NUMBER + "(ms|h|m|s)", compact)
    total = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if "".join(map("".join, parts)) != compact or not 0 < total < math.inf:
        raise UsageError(f"cannot read {text!r} as a time above zero; write 90, 90s, 5m or 1h30m")
    return total


def seconds_text(total: float) -> str:
    return f"{total:f}".rstrip("0").rstrip(".") + "s"


def dtypes(typed: object) -> tuple[str, ...]:
    from convfuzz_strategies.drawing.schemas import DTYPES

    names = chosen([_DTYPE_ALIASES.get(w.lower(), w) for w in words(typed)], DTYPES, "dtype")
    if not names:
        raise UsageError("the list of dtypes is empty")
    return tuple(name for name in DTYPES if name in names)


def domains(typed: object) -> tuple[str, ...]:
    from convfuzz_schemas import DOMAINS

    if not (names := chosen(typed, [*DOMAINS, "all"], "domain")):
        raise UsageError("the list of domains is empty")
    return tuple(name for name in DOMAINS if name in names or "all" in names)


def shard(text: object) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})\s*/\s*(\d{1,9})", _normal(str(text)))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"cannot read the shard {text!r}; write I/N with I from 1 to N, as in 2/4")
    return int(match[1]), int(match[2])


def last_day(typed: str) -> datetime.date:
    """Of an acceptance."""
    try:
        day = datetime.date.fromisoformat(_normal(typed))
    except ValueError:
        raise UsageError(f"cannot read {typed!r} as a date; write it as 2030-01-31") from None
    if day < datetime.date.today():
        raise UsageError(f"{day} is in the past, so the entry would never hold")
    return day


def sizes(typed: str) -> dict[str, int]:
    """Such as "batch=2 sequence length=16". A name may hold anything but "="."""
    rest, found = " ".join(_normal(typed).split()), {}
    while rest:
        if not (match := _SIZE.match(rest)):
            raise UsageError("write each size as NAME=N, as in batch=2, sequence length=16")
        found[match[1]], rest = int(match[2].replace(",", "")), rest[match.end() :]
    return found


def assignments(texts: Iterable[str], flag: str, example: str) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    for name, equals, value in pairs:
        if not (name.strip() and equals and value.strip()):
            raise UsageError(f"cannot read {flag} {name}{equals}{value}; write {flag} {example}")
    return {name.strip(): value.strip() for name, _, value in pairs}
