"""Finds a fault's place: lines that failing cases run, and passing ones and other ops do not."""

from __future__ import annotations

import collections
import difflib
import functools
import itertools
import math
import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath

from convfuzz.targets.tracing import Line, Span, function_at
from convfuzz.triage.sighting import Location, Place
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.verdict import Kind, Verdict
from convfuzz_strategies.cases.seeded import Builder, drawn
from convfuzz_strategies.drawing.graph import Case

Judged = tuple[Case, Verdict]

_OTHER_OPS = (
    "Identity Relu Add Mul Transpose Reshape Concat Gather Slice MatMul Conv ReduceSum Cast "
    "Softmax Where MaxPool Pad Squeeze Clip Sigmoid Equal Tile BatchNormalization ArgMax".split()
)
_MOST_FAILING, _MOST_PASSING, _PLACES = 5, 10, 5
_INFERENCE = re.compile(r"(shape_?infer|infer_?shape)[^/]*$")
"""Such a file has code for each op, as the mappers do, but it makes no result."""
_BACKGROUNDS = weakref.WeakKeyDictionary[Judge, dict[tuple[str, int], set[Line]]]()
_SPANS = weakref.WeakKeyDictionary[Judge, dict[str, list[Span]]]()


def _lines(
    judge: Judge, case: Case, model: bytes, timeout: float | None = None
) -> tuple[set[Line], list[Line]]:
    with judge.tracing():
        judge.run_all(model, [call.feeds for call in (*case.earlier, case)], timeout)
    return judge.lines_run()


def _background(judge: Judge, op: str, opset: int, builder: Builder | None) -> set[Line]:
    """The lines that two cases of a common op run. A converter may have code for each opset."""
    known = _BACKGROUNDS.setdefault(judge, {})
    if (op, opset) not in known:
        known[op, opset] = set()
        attempts = drawn(builder, 0, lambda: {"opset": opset}) if builder else ()
        for case in filter(None, itertools.islice(attempts, 2)):
            if model := judge.oracles.typed(case.plain):
                known[op, opset] |= _lines(judge, case, case.written(model), judge.patience)[0]
    return known[op, opset]


def _function_at(judge: Judge, file: str, line: int) -> str:
    """The spans are kept here, since each of the target's runners would parse the file again."""
    known = _SPANS.setdefault(judge, {})
    if file not in known:
        known[file] = judge.about("functions", file) or []
    return function_at(known[file], line)


def _spread(items: Sequence[Judged], count: int) -> list[Judged]:
    return list(items[:: max(len(items) // count, 1)][:count])


def located(
    judge: Judge,
    failing: Sequence[Judged],
    passing: Sequence[Judged],
    builder_for: Callable[[str], Builder | None],
) -> Place:
    """The first failing case is the reproducer."""
    symptom = failing[0][1].symptom
    if symptom is None or not judge.traces:
        return Place()
    if symptom.kind in (Kind.CRASH, Kind.TIMEOUT):
        # Those leave no trace, so all that can be named is what is special to the op.
        failing, passing = passing[:1], []
    traces = [_lines(judge, case, verdict.model) for case, verdict in failing[:1]]
    if not traces or not traces[0][0]:
        return Place()
    first, frames = traces[0]
    ops = {node.op for node in failing[0][0].nodes}
    opset = failing[0][0].opset
    others = [_background(judge, op, opset, builder_for(op)) for op in _OTHER_OPS if op not in ops]
    shared = collections.Counter(line for lines in others for line in lines & first)
    names = {line: _function_at(judge, *line) for line in first}
    entered = collections.Counter[tuple[str, str]]()
    for line, name in names.items():
        entered[line[0], name] = max(entered[line[0], name], shared[line])
    common = {line: entered[line[0], names.get(line, "")] for line in (*first, *frames)}
    if not any(common[frame] < 2 for frame in frames):
        more = _spread(failing[1:], _MOST_FAILING - 1)
        traces += [_lines(judge, case, verdict.model) for case, verdict in more]
    else:
        passing = passing[:3]
    fails = collections.Counter(line for lines, _ in traces for line in lines & first)
    passes = collections.Counter(
        line
        for case, verdict in _spread(passing, _MOST_PASSING)
        for line in _lines(judge, case, verdict.model)[0] & first
    )

    def suspicion(line: Line) -> float:
        ochiai = fails[line] / math.sqrt(len(traces) * (fails[line] + passes[line]))
        raised = 1 + 2 / (1 + frames.index(line) / 4) if line in frames else 1
        raised /= 4 if line not in frames and _INFERENCE.search(line[0]) else 1
        ordinary = 1 + max(shared[line], common[line] / 4)
        return ochiai * (fails[line] / len(traces)) ** 2 * raised / ordinary

    likely = sorted(first, key=lambda line: (-suspicion(line), line))[:300]
    functions = collections.defaultdict(list)
    for line in likely:
        functions[line[0], names.get(line, "")].append(line)

    def weight(lines: list[Line]) -> tuple[float, int]:
        """Of equally likely functions, that with more such lines."""
        best = suspicion(lines[0])
        return best, sum(suspicion(line) == best for line in lines)

    best = sorted(functions.items(), key=lambda item: weight(item[1]), reverse=True)[:_PLACES]
    locations = []
    for (file, name), lines in best:
        # A def line says less than what follows it, and a branch less than what it leads to.
        line = max(line for line in lines if suspicion(line) == suspicion(lines[0]))
        locations.append(Location(file, line[1], name, judge.about("source_around", *line) or {}))
    run = [line for _, lines in best[:3] for line in lines if fails[line] == len(traces)]
    telling = [line for line in run if passes and not passes[line] and shared[line] < 2]
    own = frames if symptom.kind == Kind.ERROR else [(at.file, at.line) for at in locations[:3]]
    own = [line for line in own if common[line] < 2]
    return Place(tuple(locations), _keys(sorted(run)), _keys(sorted(telling)), _keys(own))


def _keys(lines: Sequence[Line]) -> tuple[str, ...]:
    return tuple(f"{file.rpartition('/')[2]}:{line}" for file, line in lines)


def relocated(judge: Judge, place: Place, case: Case) -> Place:
    """Its locations in today's code, by the text of their lines. What is gone is left out."""
    around = functools.partial(judge.about, "source_around")
    if all(around(at.file, at.line) == at.source for at in place.locations):
        return place
    run, locations = sorted(_lines(judge, case, case.serialized)[0]), []
    for at in place.locations:
        lines = (line for line in run if PurePath(line[0]).name == PurePath(at.file).name)
        sources = {n: around(*n) or {} for n in lines if _function_at(judge, *n) == at.function}
        texts = {source.get(n[1], "").strip(): n for n, source in sources.items()}
        for text in difflib.get_close_matches(at.source.get(at.line, "").strip(), texts, 1):
            locations.append(Location(*texts[text], at.function, sources[texts[text]]))
    return replace(place, locations=tuple(locations))
