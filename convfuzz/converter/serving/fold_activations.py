"""Turns a swish or a hard swish in parts, after a convolution, into the op that Paddle fuses there.

A factor and a term that follow become one op too. Each part would be a pass over the whole tensor.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from paddle import Tensor, _C_ops

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import Op, is_float32, kind, with_number


def fold_activations(ops: Iterable[Op]) -> None:
    for op in program.walk(ops):
        if kind(op) in ("multiply", "divide", "add") and is_float32(y := op.result(0)):
            _fold(op, y)


def _fold(op: Op, y: Tensor) -> None:
    scores, divisor = with_number(y, "divide")
    if (
        scores is not None
        and kind(scores.get_defining_op()) == "matmul"
        and divisor >= 1
        and program.feeds_a_softmax(y)
    ):
        # oneDNN does not divide, and nothing after a softmax hangs on the last bit of a score.
        return program.replace(op, lambda *_: _C_ops.scale(scores, 1 / divisor, 0.0, True))
    divided = _operand(y, "divide", 6)
    product = y if divided is None else divided
    gates = _factors(product) if product is y or _is_alone(product) else []
    for x, gate in gates:
        if not program.follows_a_convolution(x):
            continue
        ramp = gate if product is not y else _operand(gate, "divide", 6)
        if _is_ramp(ramp, x) or (product is y and _is_hard_sigmoid(gate, x)):
            return program.replace(op, lambda *_, x=x: _C_ops.hardswish(x))
        if product is y and kind(gate.get_defining_op()) == "sigmoid" and _reads(gate, x):
            return program.replace(op, lambda *_, x=x: _C_ops.swish(x))
    scaled, term = with_number(y, "add")
    x, factor = with_number(scaled, "multiply") if scaled is not None else (None, 0.0)
    if x is not None and _is_alone(scaled) and program.follows_a_convolution(x):
        program.replace(op, lambda *_: _C_ops.scale(x, factor, term, True))
    return None


def _is_alone(x: Tensor) -> bool:
    return len(x.all_used_ops()) == 1


def _factors(y: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Both orders of the operands of a product."""
    if kind(source := y.get_defining_op()) != "multiply":
        return []
    a, b = source.operands_source()
    return [(a, b), (b, a)]


def _operand(y: Tensor | None, name: str, number: float) -> Tensor | None:
    x, value = with_number(y, name)
    return x if value == number else None


def _reads(y: Tensor, x: Tensor) -> bool:
    return bool(y.get_defining_op().operand_source(0).is_same(x))


def _is_ramp(y: Tensor | None, x: Tensor) -> bool:
    """Whether `y` is clip(x + 3, 0, 6)."""
    if y is None or kind(source := y.get_defining_op()) != "clip":
        return False
    shifted, *bounds = source.operands_source()
    found = _operand(shifted, "add", 3)
    return found is not None and found.is_same(x) and [*map(program.number, bounds)] == [0, 6]


def _is_hard_sigmoid(y: Tensor, x: Tensor) -> bool:
    if kind(source := y.get_defining_op()) != "hardsigmoid" or not _reads(y, x):
        return False
    slope, offset = (source.attrs()[name] for name in ("slope", "offset"))
    return math.isclose(slope, 1 / 6, rel_tol=1e-7) and offset == 0.5
