"""What a written model.py calls, as `ops.NAME`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops.indexing import gather
from convfuzz.converter.registry import Node, TypeVariables, find
from convfuzz.converter.runtime.calling import call_lowering
from convfuzz.converter.runtime.static_values import Sizes, StaticValue, materialized
from convfuzz.converter.runtime.to_static import live
from convfuzz.converter.tensor import control_flow, dtypes, tensor_ops
from convfuzz.converter.tensor.dims import int_of
from convfuzz.converter.tensor.dtypes import DType
from convfuzz.converter.tensor.mode import Trace, joined, on_the_device_of, switched, tracing
from convfuzz.converter.tensor.ragged import Maybe, Ragged
from convfuzz.converter.tensor.subgraph import Declared, Subgraph


class Op:
    """An ONNX op as a function: its inputs by position, and its attributes by name.

    An input may be a number or a list of numbers. It takes the dtype of an input that must have
    the same one, or else is bool, int64 or float32. For several results, give their number as
    `outputs`, or a flag for each that says whether it is needed.
    """

    def __init__(self, name: str, version: int, types: str, /, **defaults: Any) -> None:
        """`types` has the schema's type variables. One that ends in ! is always bool."""
        lowering = find(name, version)
        assert lowering is not None
        self.name, self.version, self.lowering, self.defaults = name, version, lowering, defaults
        inputs, outputs = (side.split(",") for side in types.replace(" ", "").split("->"))
        only_bool = frozenset(variable for variable in inputs if variable.endswith("!"))
        self.types = TypeVariables(tuple(inputs), tuple(outputs), only_bool)

    @paddle.jit.not_to_static
    def __call__(self, *inputs: Any, outputs: int | Sequence[bool] = 1, **attributes: Any) -> Any:
        if unknown := attributes.keys() - self.lowering.parameters.keys():
            raise TypeError(f"{self.name} has no attribute {min(unknown)!r}")
        wanted = (True,) * outputs if isinstance(outputs, int) else tuple(outputs)
        node = Node(self.name, self.version, wanted)
        settings = {name: _attribute(value) for name, value in (self.defaults | attributes).items()}
        variables = [self.types.input_type(index) for index in range(len(inputs))]
        bound = {v: x.dtype for v, x in zip(variables, inputs, strict=True) if v and _is_tensor(x)}
        with _lowering(), on_the_device_of(inputs):
            operands = [_operand(x, bound.get(v)) for v, x in zip(variables, inputs, strict=True)]
            results = call_lowering(self.lowering, self.types, node, operands, settings)
        if len(wanted) == 1:
            return results[0]
        return (*results, *[None] * len(wanted))[: len(wanted)]


@contextlib.contextmanager
def _lowering() -> Iterator[None]:
    """Under `paddle.jit`, a lowering adds ops to the program that is being built."""
    if paddle.in_dynamic_mode():
        yield
    elif tracing():
        with joined():
            yield
    else:
        with switched(Trace(store=_inline, training=paddle.is_grad_enabled())):
            yield


def _inline(values: np.ndarray) -> Tensor:
    """`paddle.jit.save` stores only the tensors that a layer owns, so these are in the program."""
    dtype = dtypes.from_numpy(values.dtype)
    return paddle._C_ops.assign_value(
        list(values.shape), dtype, dtypes.to_list(values.ravel()), paddle.CPUPlace()
    )


def _is_tensor(value: Any) -> bool:
    return isinstance(value, paddle.base.core.eager.Tensor | paddle.pir.Value)


def _attribute(value: Any) -> Any:
    """ONNX has a number for each dtype, and keeps floats as float32."""
    if isinstance(value, paddle.dtype):
        return dtypes.to_onnx(value)
    if isinstance(value, list):
        return [_attribute(item) for item in value]
    return float(np.float32(value)) if isinstance(value, float) else value


def _operand(value: Any, dtype: DType | None) -> Any:
    if (
        value is None
        or _is_tensor(value)
        or isinstance(value, StaticValue | Sizes | Ragged | Maybe)
    ):
        return live(value)
    if isinstance(value, list | tuple):
        if all(map(_is_tensor, value)):
            return [*map(live, value)]  # A sequence.
        if any(map(_is_tensor, value)):
            return _sizes(value)
    dtype = dtype or {"b": paddle.bool, "i": paddle.int64}.get(np.array(value).dtype.kind)
    return StaticValue(dtypes.to_array(value, dtype or paddle.float32))


def _sizes(values: Sequence[Any]) -> Sizes:
    return Sizes([int_of(x) if _is_tensor(x) else x for x in values], (len(values),))


@paddle.jit.not_to_static
def sizes(*values: Any) -> Any:
    """A list of sizes as an input of an op. Under `paddle.jit` it would pass for a sequence."""
    with _lowering():
        return _sizes(values) if tracing() else list(values)


@paddle.jit.not_to_static
def constant(values: Any, dtype: DType) -> Tensor:
    """A tensor of exactly these numbers, in any dtype."""
    if isinstance(values, list) and not values:
        values = StaticValue(dtypes.to_array([], dtype))
    with _lowering():
        return materialized(_operand(values, dtype))


def array(values: Any, dtype: DType) -> np.ndarray:
    """For an attribute that is a tensor."""
    return dtypes.to_array(values, dtype)


def parameter(shape: Sequence[int], dtype: DType) -> Tensor:
    """Zeros that train, of a dtype or a shape that Paddle's initializers refuse."""
    return paddle.base.framework.EagerParamBase.from_tensor(paddle.zeros(shape, dtype))


class Embedding(paddle.nn.Embedding):
    """As in ONNX, a negative index counts from the end."""

    @paddle.jit.not_to_static
    def forward(self, x: Tensor) -> Tensor:
        with _lowering():
            return gather(live(self.weight), live(x), axis=0)


def rows(x: Tensor) -> list[Tensor]:
    """The slices along the first axis, in any dtype."""
    count, *shape = x.shape
    wide = dtypes.widened(x)
    slices = (tensor_ops.narrow(wide, 0, index, 1) for index in range(count))
    return [dtypes.cast(tensor_ops.reshape(row, shape), x.dtype) for row in slices]


def stack(
    tensors: Sequence[Tensor], shape: Sequence[int] | None = None, dtype: DType = None
) -> Tensor:
    """What the trips of a loop gave, each of this shape and dtype, along a new first axis."""
    if tensors:
        return control_flow.stacked(tensors, 0)
    if shape is None:
        raise ModelError("the loop made no trip")
    return paddle.zeros([0, *shape], dtype)


def subgraph(
    function: Callable[..., list[Any]],
    *outputs: tuple[DType | None, Sequence[int | None] | None],
    has_loop: bool = False,
) -> Subgraph:
    """A function as an attribute, with the dtype and shape that each output is declared with."""
    declared = [
        Declared(f"output {index}", dtype and dtypes.to_onnx(dtype), shape)
        for index, (dtype, shape) in enumerate(outputs)
    ]
    return Subgraph(function, function.__code__.co_argcount, declared, has_loop)
