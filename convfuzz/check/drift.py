"""Drift: values on a rounding threshold that move by a step, and carry the results with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from convfuzz.check.expected import Expected, Values
from convfuzz.check.pieces import Pieces, own_name, returning
from convfuzz.oracles.client import Noise
from convfuzz.sandbox.process import CallError
from convfuzz.verdicts.differences import difference, layout_difference
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.rounding import comparable
from convfuzz.verdicts.tolerance import TOLERANCES, Tolerance, distance, doubles, is_float
from convfuzz.verdicts.verdict import Arrays, Verdict

_QUANTISING = ("QuantizeLinear", "DynamicQuantizeLinear", "QGemm")
_MARGIN = 2
"""A target that fuses nodes flips other values than it does when asked for each node's results."""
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
    want = expected.answer.results

    def within(runs: Sequence[Arrays]) -> bool:
        for output, (got, right) in enumerate(zip(actual, want, strict=True)):
            own = np.max([distance(run[output], right) for run in runs], axis=0) * is_float(right)
            errors, allowed = distance(got, right), tolerance.allowed(right)
            close = comparable(errors, np.nan_to_num(own, posinf=0), allowed, _MARGIN)
            if not close and output not in tolerance.unjudged:
                return False
        return True

    if not difference(actual, flipped, tolerance) or within([flipped]):
        return True
    # Where few values flip, one run says little about how many another flips.
    noise = Noise(TOLERANCES, spare_whole=True)
    noisy = judge.oracles.with_noise(expected.whole, expected.answer.oracle, noise, (-1, 1), 0)
    return noisy is not None and not layout_difference(noisy, want) and within([flipped, noisy])
