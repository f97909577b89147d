"""Lets Paddle Inference fuse only the pairs of ops that it is known to fuse rightly.

Its passes look at little more than the names of the ops. They take any constant for a bias, fuse in
any dtype though only the float32 kernels then do both parts, and drop NaN in a fused clip.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from paddle import Tensor, _C_ops, pir

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import (
    CONVOLUTIONS,
    Key,
    Op,
    is_float32,
    is_parameter,
    key,
    kind,
)
from convfuzz.converter.tensor.constants import parameter

_FIRST = CONVOLUTIONS | frozenset(
    "add batch_norm concat divide matmul multiply reshape scale softplus squeeze subtract "
    "transpose".split()
)
_SECOND = frozenset(
    "abs add batch_norm clip gelu hardsigmoid hardswish leaky_relu matmul mish relu relu6 reshape "
    "scale sigmoid sqrt swish tanh transpose unsqueeze".split()
)
_RIGHT_WHEN_FUSED = ("gelu", "hardswish", "sigmoid", "swish", "tanh")


def keep_from_fc(ops: Iterable[Op]) -> None:
    """Gives the biases of products of dynamic size three axes, so that they fuse into another op.

    Paddle's `fc` makes and keeps a copy of its weight for each size that it meets.
    """
    for op in program.walk(ops):
        if kind(op) == "add" and is_float32(y := op.result(0)) and y.ndim == 3 and -1 in y.shape:
            for operand, other in zip(op.operands(), op.operands_source()[::-1], strict=True):
                bias = program.stored(operand.source())
                if (
                    bias is not None
                    and bias.ndim == 1
                    and kind(other.get_defining_op()) == "matmul"
                ):
                    operand.set_source(parameter(bias.reshape(1, 1, -1)))


def keep_from_fusions(ops: Iterable[Op], differentiable: bool) -> None:
    ops = list(ops)
    constants = program.constant_ids(ops)
    fused: dict[Key, str] = {}
    """For a value within a fused op, the last part so far."""
    for op in program.walk(ops):
        if kind(op) not in _FIRST or len(readers := (result := op.result(0)).all_used_ops()) != 1:
            continue
        reader = readers[0]
        stage = fused.get(key(result)) or _first_stage(op, constants)
        if stage and (following := _next_stage(stage, result, reader, constants, fused)):
            fused[key(reader.result(0))] = following
        elif kind(reader) in _SECOND and (stage or not _cannot_fuse(op, reader)):
            _separate(result, differentiable)


def _first_stage(op: Op, constants: Collection[Key]) -> str:
    if kind(op) not in ("conv2d", "matmul") or not is_float32(op.result(0)):
        return ""
    x, weight = op.operands_source()
    if len(weight.all_used_ops()) > 1 or not (is_parameter(weight) or key(weight) in constants):
        return ""
    if kind(op) == "conv2d":
        return "convolution"
    plain = not (op.attrs()["transpose_x"] or op.attrs()["transpose_y"])
    return "product" if plain and weight.ndim == 2 and x.ndim in (2, 3) and x.shape[-1] > 0 else ""


def _next_stage(
    stage: str, y: Tensor, reader: Op, constants: Collection[Key], fused: Collection[Key]
) -> str:
    name = kind(reader)
    if name in _RIGHT_WHEN_FUSED and stage in ("convolution", "bias", "residual", "linear"):
        return "activation"
    if name != "add":
        return ""
    first, second = reader.operands_source()
    other = second if first.is_same(y) else first
    if is_parameter(other):
        # The passes look for the bias in the second place.
        reader.operand(0).set_source(y)
        reader.operand(1).set_source(other)
        if stage == "convolution" and other.shape == [1, y.shape[1], 1, 1]:
            return "bias"
        bias = [1, 1, y.shape[-1]] if -1 in y.shape else y.shape[-1:]
        return (
            "linear" if stage == "product" and other.shape == bias and y.ndim >= len(bias) else ""
        )
    computed = key(other) not in constants
    # Paddle takes two dynamic sizes for equal, though one may be 1.
    fits = other.shape == y.shape and -1 not in y.shape and not other.is_same(y)
    alone = key(reader.result(0)) not in fused
    return "residual" if computed and fits and alone and stage == "bias" else ""


def _cannot_fuse(op: Op, reader: Op) -> bool:
    """The commonest pairs that no pass matches."""
    return kind(reader) == "add" and kind(op) in ("add", "subtract", "multiply", "divide")


def _separate(result: Tensor, differentiable: bool) -> None:
    """No pass fuses across a value with two readers, and a later one removes the idle reader."""
    if differentiable:  # `jit.save` would prune that reader.
        program.follow(result, _C_ops.assign)
    else:
        pir.set_insertion_point_after(result.get_defining_op())
        _C_ops.numel(result)
