"""Small pieces of text that every kind of report shares."""

from __future__ import annotations

import collections
import itertools
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from convfuzz.store.records import Cost, Plan
from convfuzz.verdicts.verdict import Counts


def spans(numbers: Iterable[int]) -> str:
    """7, 8, 9 and 13 as "7-9,13"."""
    runs = itertools.groupby(enumerate(sorted(set(numbers))), lambda item: item[1] - item[0])
    groups = [[number for _, number in run] for _, run in runs]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in groups)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def alike(kinds: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Many names of one kind that are the same up to a number, as "past.0 and 29 like it"."""
    groups = collections.defaultdict(list)
    for name, kind in kinds.items():
        groups[re.sub(r"\d.*", "", name), kind].append(name)
    for (_, kind), names in groups.items():
        summed = [f"{names[0]} and {len(names) - 1} like it"] if len(names) > 3 else names
        yield from ((name, kind) for name in summed)


def names(many: Iterable[str]) -> str:
    return ", ".join(name for name, _ in alike(dict.fromkeys(many, "")))


def inputs(types: Mapping[str, str], made_up: Collection[str]) -> list[str]:
    kinds = {name: text + ", made up" * (name in made_up) for name, text in types.items()}
    return [f"{names}: {kind}" for names, kind in alike(kinds)]


def cost(of: Cost) -> str:
    def duration(seconds: float) -> str:
        return f"{seconds:.1f} s" if seconds >= 0.999 else f"{1000 * seconds:.3g} ms"

    text = (
        f"first result after {duration(of.first_result_seconds)}, "
        f"peak memory {of.peak_bytes / 1e9:.2f} GB; "
        f"then {duration(of.run_seconds)} a run on one thread"
    )
    if theirs := of.onnxruntime_seconds:
        text += f", {of.run_seconds / theirs:.1f} times onnxruntime's {duration(theirs)}"
    return text


def against(plan: Plan) -> str:
    """Such as " against x2paddle in old". Two of one name differ in their environments."""
    if (older := plan.against) is None:
        return ""
    apart = older.name == plan.target.name and older.python
    return f" against {older.name}" + (f" in {Path(apart).parent.parent.name}" if apart else "")


def installed(file: str) -> str:
    """Without the environment that it is installed in."""
    return file.rpartition("-packages/")[2]


def printable(text: str) -> str:
    """Without control characters, with which a name or a message could drive a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def shares(counts: Counts) -> str:
    """Such as "200 cases: 150 pass (75%), 0 fail, 50 unsupported (25%), 0 undecided"."""

    def share(count: int) -> str:
        percent = 100 * count / counts.total
        rounded = "<1" if percent < 1 else ">99" if 99 < percent < 100 else f"{percent:.0f}"
        return f" ({rounded}%)"

    parts = (f"{n:,} {name}{share(n) if n else ''}" for name, n in counts.as_json().items())
    return f"{counted(counts.total, 'case')}: {', '.join(parts)}"


def versions(parts: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    return {
        part: ", ".join(f"{name} {version}" for name, version in names.items() if name != "folder")
        for part, names in parts.items()
    }


def replay_command(path: str) -> str:
    folder = Path(path)
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    return f"convfuzz replay {shlex.quote(str(shown))}"
