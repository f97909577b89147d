"""Drift: values on a threshold that move by a step, and carry the results with them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from convfuzz.check.expected import Expected, Values
from convfuzz.check.pieces import Pieces, own_name, returning
from convfuzz.oracles.client import Answer, Noise
from convfuzz.sandbox.process import CallError
from convfuzz.verdicts.differences import difference, layout_difference
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.rounding import comparable
from convfuzz.verdicts.tolerance import LAST_BIT, TOLERANCES, Tolerance, distance, doubles, is_float
from convfuzz.verdicts.verdict import Arrays, Verdict
from convfuzz_strategies.drawing.graph import Case

_QUANTISING = ("QuantizeLinear", "DynamicQuantizeLinear", "QGemm")
_COMPARING = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_MARGIN = 2
"""A target that fuses nodes flips other values than it does when asked for each node's results."""
_LAST_BITS = {name: min(8 * bit, TOLERANCES[name] / 2) for name, bit in LAST_BIT.items()}
"""With the margin, noise of this size allows what a second look does."""
_NEAR = 4
"""A value sits on a threshold if it is within this many tolerances of it."""


@dataclass(frozen=True)
class Drift:
    start: int
    """The first node at which a value moves."""
    explains: bool
    """Whether only values on a threshold move, and the oracle's own results then move as far."""


def rounding_nodes(pieces: Pieces) -> list[int]:
    """Those at which a last bit can decide a whole step."""
    return [index for index in pieces.testable if _rounds(pieces.nodes[index], pieces)]


def comparisons(pieces: Pieces) -> dict[int, list[str]]:
    """The nodes that compare computed floats, each with those."""
    floats = {name for name, array in pieces.values.items() if is_float(array)}
    nodes = (i for i in pieces.testable if pieces.nodes[i].op_type in _COMPARING)
    return {i: xs for i in nodes if (xs := [x for x in pieces.nodes[i].input if x in floats])}


def _rounds(node: onnx.NodeProto, pieces: Pieces) -> bool:
    if (result := pieces.values.get(node.output[0])) is None:
        return False
    if node.op_type == "Cast":
        return result.dtype.kind in "iu" and is_float(pieces.array(node.input[0]))
    quantises = node.op_type in _QUANTISING or node.op_type.startswith("QLinear")
    return (quantises and not is_float(result)) or node.op_type in ("Round", "Floor", "Ceil")


def drift(judge: Judge, expected: Expected, pieces: Pieces, failed: Verdict) -> Drift | None:
    """None if no value moves."""
    whole, rounding = expected.whole, rounding_nodes(pieces)
    nodes = [pieces.nodes[index] for index in rounding]
    # A dynamic quantiser's scale is not rounded, so it stays the oracle's own.
    names = [name for node in nodes for name in node.output[::2] if name]
    if not names or failed.actual is None or failed.tolerance is None:
        return None
    results = judge.run(returning(whole.model, names, pieces.values), whole.feeds)
    if isinstance(results, CallError) or layout_difference(
        results, [pieces.values[n] for n in names]
    ):
        return None
    # The oracle goes on from the target's values, so that each node meets the target's inputs.
    actual = dict(zip(names, results, strict=True))
    outputs = [output.name for output in whole.model.graph.output]
    operands = [node.input[0] for node in nodes if node.input[0] in pieces.values]
    values = expected.values([*map(own_name, names), *operands, *outputs], actual)
    if isinstance(values, CallError):
        return None
    start = None
    for index, node in zip(rounding, nodes, strict=True):
        rounded = [name for name in node.output if name in actual]
        own = [values[own_name(name)] for name in rounded]
        if layout_difference(got := [actual[name] for name in rounded], own):
            return None
        if (steps := distance(_levels(got), _levels(own))).any():
            start = index if start is None else start
            if not _on_thresholds(judge, expected, pieces, index, values, steps):
                return Drift(index, False)
    flipped = [values[name] for name in outputs]
    if start is None or layout_difference(flipped, expected.answer.results):
        return None
    return Drift(start, _moves_as_far(judge, expected, failed.actual, flipped, failed.tolerance))


def at_a_comparison(
    judge: Judge, expected: Expected, pieces: Pieces, failed: Verdict
) -> Drift | None:
    """Drift from floats that compare otherwise, as in the phase of a silent frequency.

    All that is computed from such floats may move, so the oracle goes on from the target's
    operands. Up to there and from there on, the two must then agree up to rounding.
    """
    whole, values = expected.whole, pieces.values
    deciding = comparisons(pieces)
    outputs = [output.name for output in whole.model.graph.output]
    operands = list(dict.fromkeys(x for xs in deciding.values() for x in xs if x not in outputs))
    if not operands or failed.actual is None or failed.tolerance is None:
        return None
    results = judge.run(returning(whole.model, [*operands, *outputs], values), whole.feeds)
    layout = [*(values[name] for name in operands), *expected.answer.results]
    if isinstance(results, CallError) or layout_difference(results, layout):
        return None
    given = dict(zip(operands, results, strict=False))
    decisions = {pieces.nodes[index].output[0]: index for index in deciding}
    if isinstance(now := expected.values(decisions, given), CallError):
        return None
    start = next((i for x, i in decisions.items() if not np.array_equal(now[x], values[x])), None)
    if start is None:
        return None
    case = expected.going_on([*map(own_name, operands), *outputs], given)
    answer = judge.oracles.ask(expected.answer.oracle, case.serialized, case.feeds)
    if isinstance(answer, CallError) or layout_difference(answer.results, layout):
        return None
    tolerance, flipped = replace(failed.tolerance, unjudged=()), answer.results[len(operands) :]
    agree = _within_rounding(judge, case, answer, results, [], tolerance, _LAST_BITS)
    return Drift(
        start, agree and _moves_as_far(judge, expected, failed.actual, flipped, failed.tolerance)
    )


def _levels(results: Arrays) -> np.ndarray:
    """A zero point that moves takes every value with it, so they are counted from it."""
    return doubles(results[0]) - (doubles(results[-1]) if len(results) > 1 else 0)


def _on_thresholds(
    judge: Judge, expected: Expected, pieces: Pieces, index: int, values: Values, steps: np.ndarray
) -> bool:
    """Whether the oracle moves as many of a node's results, as far, when its operand is nudged."""
    case, operand = pieces.case([index]), pieces.nodes[index].input[0]
    x = values.get(operand, case.feeds.get(operand))
    if x is None or not is_float(x):  # It has been judged alone on operands as exact as these.
        return bool(steps.max() <= 1)
    nudge, sides = _NEAR * Tolerance("scale").allowed(x), []
    for nudged in (doubles(x) - nudge, doubles(x) + nudge):
        feeds = {**case.feeds, operand: np.asarray(nudged, x.dtype)}
        answer = judge.oracles.ask(expected.answer.oracle, case.serialized, feeds)
        if isinstance(answer, CallError):
            return False
        sides.append(_levels(answer.results))
    return comparable(steps, distance(*sides), 0, _MARGIN)


def _moves_as_far(
    judge: Judge, expected: Expected, actual: Arrays, flipped: Arrays, tolerance: Tolerance
) -> bool:
    return not difference(actual, flipped, tolerance) or _within_rounding(
        judge, expected.whole, expected.answer, actual, [flipped], tolerance, TOLERANCES
    )


def _within_rounding(
    judge: Judge,
    case: Case,
    answer: Answer,
    actual: Arrays,
    runs: list[Arrays],
    tolerance: Tolerance,
    sizes: Mapping[str, float],
) -> bool:
    """Whether the errors are like those of these runs, or of the oracle with so much noise."""

    def within(runs: Sequence[Arrays]) -> bool:
        for output, (got, want) in enumerate(zip(actual, answer.results, strict=True)):
            moves = [distance(run[output], want) for run in (answer.results, *runs)]
            own = np.nan_to_num(np.max(moves, axis=0), posinf=0) * is_float(want)
            close = comparable(distance(got, want), own, tolerance.allowed(want), _MARGIN)
            if not close and output not in tolerance.unjudged:
                return False
        return True

    if within(runs):
        return True
    # Where few values flip, one run says little about how many another flips.
    noise = Noise(sizes, spare_whole=True, keeps_signs=True)
    noisy = judge.oracles.with_noise(case, answer.oracle, noise, (-1, 1), 0)
    if noisy is None or layout_difference(noisy, answer.results):
        return False
    return within([*runs, noisy])
