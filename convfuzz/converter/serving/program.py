"""Reading and editing a traced program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import paddle
from paddle import Tensor, pir
from paddle.base.libpaddle.pir import create_shaped_type

from convfuzz.converter.tensor.mode import current_trace

Op: TypeAlias = Any
Key: TypeAlias = int | str

CONVOLUTIONS = frozenset({"conv2d", "conv3d", "conv2d_transpose"})
_KEEP_THE_LAYOUT = frozenset(
    """add batch_norm clip concat hardswish leaky_relu maximum multiply pool2d scale subtract
    swish""".split()
)
_LONGEST_TAIL = 64
"""Without a limit, a long chain of sums would be walked once for each."""
VARYING = frozenset(
    """bernoulli binomial create_array data dirichlet dropout gaussian gumbel_softmax multinomial
    poisson randint randperm rrelu standard_gamma truncated_gaussian_random uniform""".split()
)
"""The ops that may give another result each time, on the same operands."""


def kind(op: Op | None) -> str:
    return op.name().removeprefix("pd_op.") if op else ""


def key(x: Tensor) -> Key:
    """Of the op that made a value. A value's own id is an address, which a later one may reuse."""
    source = x.get_defining_op()
    return source.id() if source else x.id


def walk(ops: Iterable[Op]) -> Iterator[Op]:
    """These ops, each followed by those in its blocks. Ops added on the way are not met.

    The caller may remove the op that it has just been given, which frees its memory.
    """
    for op in list(ops):
        blocks = list(op.blocks())
        yield op
        for block in blocks:
            yield from walk(block.ops)


def is_tensor(x: Any) -> bool:
    return bool(x.initialized() and x.is_dense_tensor_type())


def is_float32(x: Any) -> bool:
    return is_tensor(x) and x.dtype == paddle.float32


def tensors_read(op: Op) -> list[Tensor]:
    """The operands that are tensors, with a list of tensors taken apart."""
    sources = [x for x in op.operands_source() if x.initialized()]
    return [part for x in sources for part in parts_of(x) if is_tensor(part)]


def parts_of(x: Any) -> list[Any]:
    source = x.get_defining_op()
    return source.operands_source() if kind(source) == "builtin.combine" else [x]


def number(x: Tensor) -> float | None:
    """The value of an inline constant of one element."""
    source = x.get_defining_op()
    single = kind(source) == "full" and all(size == 1 for size in x.shape)
    return source.attrs()["value"] if single else None


def stored(x: Tensor) -> np.ndarray | None:
    """The value of a parameter of an export, or of an inline constant of one element."""
    trace = current_trace.get()
    if trace and is_parameter(x):
        return trace.parameters.get(x.get_defining_op().attrs()["parameter_name"])
    return None if (value := number(x)) is None else np.full(x.shape, value, "float32")


def integers(x: Tensor) -> list[int] | None:
    """The value of an inline list of axes or sizes."""
    source = x.get_defining_op()
    return list(source.attrs()["value"]) if kind(source) == "full_int_array" else None


def with_number(y: Tensor | None, name: str) -> tuple[Tensor | None, float]:
    """The tensor and the number that an op of this name made `y` from, if one did."""
    if y is not None and kind(source := y.get_defining_op()) == name:
        a, b = source.operands_source()
        for x, other in [(a, b), (b, a)][: 1 if name == "divide" else 2]:
            if (value := number(other)) is not None and other.ndim <= x.ndim:
                return x, value
    return None, 0.0


def readers(x: Tensor) -> list[Op]:
    """Of its elements, not only of its shape."""
    return [op for op in x.all_used_ops() if kind(op) not in ("shape64", "numel")]


def feeds_a_softmax(x: Tensor) -> bool:
    """And nothing else, directly or with a mask added."""
    found = readers(x)
    if [*map(kind, found)] == ["add"]:
        found = readers(found[0].result(0))
    return [*map(kind, found)] == ["softmax"]


def feed(operand: Any, change: Callable[[Tensor], Tensor]) -> None:
    """Give an operand what `change` makes of its value."""
    pir.set_insertion_point(operand.owner())
    operand.set_source(change(operand.source()))


def follow(result: Tensor, change: Callable[[Tensor], Tensor], reshaped: bool = False) -> Tensor:
    """Give the readers of a result what `change` makes of it, which is returned."""
    uses = [o for op in result.all_used_ops() for o in op.operands() if o.source().is_same(result)]
    pir.set_insertion_point_after(result.get_defining_op())
    new = change(result) if reshaped else with_shape(change(result), result.shape)
    for operand in uses:
        operand.set_source(new)
    return new


def replace(op: Op, build: Callable[..., Tensor]) -> None:
    """Replace an op of one result with what `build` makes of its operands."""
    pir.set_insertion_point(op)
    old = op.result(0)
    old.replace_all_uses_with(with_shape(build(*op.operands_source()), old.shape))
    op.get_parent_block().remove_op(op)


def with_shape(x: Tensor, shape: Iterable[int]) -> Tensor:
    x.set_type(create_shaped_type(x.type(), list(shape)))
    return x


def constant_ids(ops: Iterable[Op]) -> set[Key]:
    """The values that are the same in every run."""
    found: set[Key] = set()
    for op in walk(ops):
        sources = [x for x in op.operands_source() if x.initialized()]
        fixed = all(key(x) in found or is_parameter(x) for x in sources)
        if fixed and kind(op) not in VARYING and not op.num_regions():
            found.add(op.id())
    return found


def is_parameter(x: Tensor) -> bool:
    return kind(x.get_defining_op()) == "builtin.parameter"


def follows_a_convolution(x: Tensor) -> bool:
    """Whether it is likely to have oneDNN's blocked layout, which any other kernel must undo."""
    for _ in range(_LONGEST_TAIL):
        if kind(source := x.get_defining_op()) not in _KEEP_THE_LAYOUT:
            break
        x = max(tensors_read(source), key=lambda operand: sum(n != 1 for n in operand.shape))
    return kind(x.get_defining_op()) in CONVOLUTIONS


def prune(block: Any) -> list[str]:
    """Remove the ops that no output depends on. Returns the names of the parameters left."""
    parameters = []
    for op in reversed(block.ops):
        name = kind(op)
        # An in-place op, whose name ends in an underscore, has an effect beyond its results.
        kept = name in ("data", "fetch") or name.endswith("_") or not op.num_results()
        if not kept and all(result.use_empty() for result in op.results()):
            block.remove_op(op)
        elif name == "builtin.parameter":
            parameters.append(op.attrs()["parameter_name"])
        else:
            for inner in op.blocks():
                prune(inner)
    return sorted(parameters)
