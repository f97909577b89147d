"""Drift: values on a rounding threshold that move by a step, and carry the results with them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import onnx

from convfuzz.check.expected import Expected
from convfuzz.check.pieces import Pieces, own_name, returning
from convfuzz.sandbox.process import CallError
from convfuzz.verdicts.differences import difference, layout_difference
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.tolerance import distance, is_float
from convfuzz.verdicts.verdict import Verdict

_QUANTISING = ("QuantizeLinear", "DynamicQuantizeLinear", "QGemm")
_MARGIN = 2
"""A target that fuses nodes flips other values than it does when asked for each node's results."""


@dataclass(frozen=True)
class Drift:
    start: int
    """The first node at which a value moves."""
    explains: bool
    """Whether the oracle's own results move as far when the same values do."""


def _rounds(node: onnx.NodeProto, pieces: Pieces) -> bool:
    result = pieces.values.get(node.output[0])
    if result is None:
        return False
    whole = node.op_type == "Cast" and result.dtype.kind in "iu"
    quantises = node.op_type in _QUANTISING or node.op_type.startswith("QLinear")
    return (
        whole or (quantises and not is_float(result)) or node.op_type in ("Round", "Floor", "Ceil")
    )


def drift(judge: Judge, expected: Expected, pieces: Pieces, failed: Verdict) -> Drift | None:
    """None if no value moves, or if one moves by more than a step."""
    whole, rounding = expected.whole, [i for i, n in enumerate(pieces.nodes) if _rounds(n, pieces)]
    names = [name for index in rounding for name in pieces.nodes[index].output if name]
    if not names or failed.actual is None or failed.tolerance is None:
        return None
    results = judge.run(returning(whole.model, names, pieces.values), whole.feeds)
    if isinstance(results, CallError) or layout_difference(
        results, [pieces.values[n] for n in names]
    ):
        return None
    # The oracle goes on from the target's values, so that each node meets the target's inputs.
    actual, outputs = (
        dict(zip(names, results, strict=True)),
        [o.name for o in whole.model.graph.output],
    )
    values = expected.values([*map(own_name, names), *outputs], actual)
    if isinstance(values, CallError):
        return None
    start = None
    for index in rounding:
        node = pieces.nodes[index]
        steps = distance(actual[node.output[0]], values[own_name(node.output[0])]).max(initial=0)
        # A zero point that moves takes every value with it.
        if steps > 1 + (node.op_type == "DynamicQuantizeLinear"):
            return None
        start = index if start is None and steps else start
    flipped = [values[name] for name in outputs]
    if start is None or layout_difference(flipped, expected.answer.results):
        return None
    moved = (
        _MARGIN * float(np.nan_to_num(distance(a, b), posinf=0).max(initial=0)) * is_float(a)
        for a, b in zip(flipped, expected.answer.results, strict=True)
    )
    wider = replace(failed.tolerance, slack=tuple(moved))
    unexplained = difference(failed.actual, flipped, failed.tolerance)
    return Drift(
        start, not (unexplained and difference(failed.actual, expected.answer.results, wider))
    )
