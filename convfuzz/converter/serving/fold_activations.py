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


def bare_pools(ops: Iterable[Op]) -> None:
    """After a Relu, a MaxPool needs no care for the least numbers, and oneDNN's passes over NaN."""
    for op in [op for op in program.walk(ops) if kind(op) == "multiply"]:
        pooled = _operand(op.result(0), "multiply", 2)
        if pooled is None or kind(pool := pooled.get_defining_op()) != "pool2d":
            continue
        floored = _operand(pool.operand_source(0), "multiply", 0.5)
        if floored is None or kind(floor := floored.get_defining_op()) != "fmax":
            continue
        x, lowest = floor.operands_source()
        plain = pool.attrs()["pooling_type"] == "max" and _is_alone(pooled) and _is_rectified(x)
        if plain and _is_minus_infinity(lowest) and program.follows_a_convolution(x):
            pool.operand(0).set_source(x)
            # A window of nothing but NaN gives the least float, which doubles to -inf.
            program.replace(op, lambda *_, y=pooled: _C_ops.leaky_relu(y, 2.0))


def _is_minus_infinity(x: Tensor) -> bool:
    array = program.stored(x)
    return array is not None and array.shape == () and array == -math.inf


def _is_rectified(x: Tensor) -> bool:
    if kind(source := x.get_defining_op()) == "concat":
        return all(map(_is_rectified, program.parts_of(source.operand_source(0))))
    return _operand(x, "maximum", 0) is not None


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
    return len(program.readers(x)) == 1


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
