"""Which results may pass from node to node: those of which every right converter makes the same."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.drawing.values import limits
from convfuzz_strategies.registry import rounding_of
from convfuzz_strategies.traits.view import NodeView

_LARGEST_VALUE = 1e4
_MOST_ELEMENTS = 4000
_READ_THE_SIGN_OF_ZERO = {"Div": 1, "Reciprocal": 0, "Pow": 0}
"""With the place of that operand."""


def may_pass(node: NodeView, results: Sequence[np.ndarray], special: bool) -> bool:
    """With `special`, NaN, infinities and the dtype's minimum may, besides moderate numbers."""
    if not all(_moderate(array, special) for array in results):
        return False
    if not special:
        return True
    floats = [array for array in node.arrays if array.dtype.name in FLOATS]
    sums = rounding_of(node.op) == "sums" and node.op not in ("Softmax", "LogSoftmax")
    if sums and any((array == limits(array.dtype.name)[0]).any() for array in floats):
        return False  # Whether a partial sum overflows depends on the order.
    infinite = [array for array in results if array.dtype.name in FLOATS and np.isinf(array).any()]
    if infinite and node.op in _READ_THE_SIGN_OF_ZERO:
        # The spec does not say which zero a Relu or a sum gives.
        operand = node.inputs[_READ_THE_SIGN_OF_ZERO[node.op]]
        if operand and operand.form == "computed" and not operand.array.all():
            return False
    # A target may keep a float16 as a float32 between nodes, where it would not overflow.
    overflows = any(array.dtype == np.float16 for array in infinite) and node.op != "Log"
    return not overflows or any(np.isinf(array).any() for array in floats)


def size_hangs_on_rounding(node: NodeView) -> bool:
    """Then a right converter may find another size, which a further node would refuse."""
    x = node.inputs[0] if node.op == "Unique" else None
    if x is None or x.form != "computed" or x.dtype not in FLOATS:
        return False
    values = np.sort(x.array.astype(np.float64), axis=None)
    values = values[np.isfinite(values)]
    close = np.diff(values) <= (1e-5 if x.array.itemsize > 2 else 2e-2) * np.abs(values[1:])
    return bool((close & (values[1:] % 1 != 0)).any())


def _moderate(array: np.ndarray, special: bool) -> bool:
    if array.size > _MOST_ELEMENTS or array.ndim > MAX_RANK:
        return False
    if array.dtype.name not in FLOATS:
        return True
    with np.errstate(invalid="ignore"):
        values = array.astype(np.float64)
    if special:
        if array.size > 1 and np.isnan(values).all():  # It would hide every fault before it.
            return False
        values = values[np.isfinite(values) & (values != limits(array.dtype.name)[0])]
    sizes = np.abs(values)
    # A target may flush a subnormal result to 0, so what a later node makes of one is open.
    least = np.finfo(np.float64 if array.dtype == np.float64 else np.float32).smallest_normal
    return bool(np.all((sizes <= _LARGEST_VALUE) & ((sizes >= least) | (sizes == 0))))
