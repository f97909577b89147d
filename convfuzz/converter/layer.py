"""A converted model as a Paddle layer."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import keyword
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
import paddle
from paddle import Tensor
from paddle.base.framework import EagerParamBase
from paddle.jit import marker

from convfuzz.converter.conversion import Conversion, Variant, WeightId, tensor_of
from convfuzz.converter.errors import ModelError, blaming_the_model
from convfuzz.converter.frontend.graphs import copy_of
from convfuzz.converter.frontend.loading import ModelSource, load_model
from convfuzz.converter.frontend.passes.choose_weights import Trainable, is_statistic, trains
from convfuzz.converter.frontend.preparation import Prepared, without_collections
from convfuzz.converter.runtime import to_static, train_mode
from convfuzz.converter.runtime.static_values import StaticValue
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.mode import eagerly, exporting, joined, on_the_device_of

_LONGEST_SETTING = 2 * dtypes.MAX_RANK
"""A Resize's roi has two numbers for each axis."""


def convert(model: ModelSource, *, trainable: Trainable = None) -> ConvertedModel:
    """Convert an ONNX model, given as a `ModelProto` or a path, to a `paddle.nn.Layer`.

    Its weights train, and the numbers in its formulas do not. To choose for yourself, give
    `trainable` the names of initializers and of Constant nodes' outputs, or "all".

    Raises `NotImplementedError`, listing all that is missing, for a model beyond the converter,
    and `ValueError` for one that is not valid.
    """
    if trainable is not None and trainable != "all":
        trainable = frozenset([trainable] if isinstance(trainable, str) else trainable)
    with eagerly(), blaming_the_model(), without_collections():
        loaded = load_model(model)
        # The layer reads the model again later, when the caller may have changed its own.
        return ConvertedModel(Conversion(copy_of(loaded) if loaded is model else loaded, trainable))


@functools.cache
def _forward(names: tuple[str, ...]) -> Callable[..., Any]:
    """A method whose signature lists the layer's own inputs. `paddle.jit` takes no `*inputs`."""

    @paddle.jit.not_to_static
    def forward(self: ConvertedModel, /, *inputs: Any, **named: Any) -> Any:
        # Paddle's bytecode translator would take each frame below for the user's own code.
        translator = paddle.base.core.set_eval_frame(None)
        try:
            outputs = self.outputs(*inputs, **named)
        finally:
            paddle.base.core.set_eval_frame(translator)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    if not all(n.isidentifier() and not keyword.iskeyword(n) and n != "self" for n in names):
        names = tuple(f"input_{index}" for index in range(len(names)))
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind) for name in ("self", *names)]
    forward.__signature__ = inspect.Signature(parameters)
    return marker.force_dynamic(forward)


class ConvertedModel(paddle.nn.Layer):
    """Takes the graph's inputs in order or by name. Returns its output, or a tuple of several.

    A sequence is a list of tensors, and an empty optional is None. Weights and floating-point
    initializers are parameters, under their ONNX names. The layer starts in eval mode.
    """

    def __init__(self, conversion: Conversion) -> None:
        super().__init__()
        self.training = False  # eval() would also switch Paddle's global tracer.
        self._conversion = conversion
        graph = self.prepared.plan.graph
        self.input_names = [str(value.name) for value in graph.inputs]
        self.output_names = [str(value.name) for value in graph.outputs]
        self.optional_input_names = list(conversion.defaults)
        self._sign()
        self._keys: dict[WeightId, str] = {}
        for value, identity in conversion.main.weights.items():
            key = identity[0]
            # Sibling subgraphs may reuse a name, and a weight must not shadow a method.
            while key in self._parameters or hasattr(self, key):
                key += "_"
            # `add_parameter` refuses dots, which most exporters' names have.
            self._parameters[key] = _parameter(tensor_of(value), trains(value))
            self._keys[identity] = key

    def _sign(self) -> None:
        if getattr(self.forward, "__func__", None) is _forward(()):
            self.__dict__["forward"] = types.MethodType(_forward(tuple(self.input_names)), self)

    @property
    def prepared(self) -> Prepared:
        return self._conversion.main.prepared

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._sign()
        for key, x in self._parameters.items():
            if not isinstance(x, EagerParamBase):  # Paddle unpickles a parameter as a tensor.
                self._parameters[key] = _parameter(x.detach(), not x.stop_gradient)

    def extra_repr(self) -> str:
        graph = self.prepared.plan.graph
        ops = Counter(node.op_type for node in ir.traversal.RecursiveGraphIterator(graph))
        sizes = [(int(x.size), x.stop_gradient) for x in self._parameters.values()]
        trained, frozen = (sum(n for n, stop in sizes if stop == flag) for flag in (False, True))
        lines = [f"input {_described(value)}" for value in graph.inputs]
        if optional := self.optional_input_names:
            more = f" and {len(optional) - 4} more" if len(optional) > 4 else ""
            lines.append(f"inputs with defaults: {', '.join(optional[:4])}{more}")
        lines += [f"output {_described(value)}" for value in graph.outputs]
        lines.append(f"parameters: {trained:,} trainable, {frozen:,} frozen")
        lines.append(f"nodes: {', '.join(f'{n} {op}' for op, n in ops.most_common()) or 'none'}")
        return "\n".join(lines)

    def stored_values(self, variant: Variant | None = None) -> dict[ir.Value, Tensor]:
        """The current tensor of each weight and constant."""
        variant = variant or self._conversion.main
        parameters, keys = self._parameters, self._keys
        return variant.constants | {v: parameters[keys[i]] for v, i in variant.weights.items()}

    forward = _forward(())

    @paddle.jit.not_to_static
    def outputs(self, /, *inputs: Any, **named: Any) -> list[Any]:
        """Like calling the layer, but always a list with one item for each output."""
        # A result may be a view of a weight, and an export must not return an input itself.
        return [_copied(result) for result in self._results(inputs, named)]

    def _results(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        variant, tensors = self._bound(inputs, named)
        stored, plan = self.stored_values(variant), variant.prepared.plan

        def update(statistic: ir.Value, new: Tensor) -> None:
            if statistic in variant.weights and stored[statistic].stop_gradient:
                with paddle.no_grad():
                    old = to_static.live(stored[statistic])
                    paddle.assign(dtypes.cast(new, old.dtype), old)

        with train_mode.training(update) if self.training else contextlib.nullcontext():
            if paddle.in_dynamic_mode():
                with on_the_device_of(tensors):
                    return plan.run(tensors, stored)
            if exporting():
                return _exported(variant, tensors, stored)
            values = {v: _traced(v, x, v in variant.weights) for v, x in stored.items()}
            return to_static.traced(plan, tensors, values, self._buffer, self.training)

    def _bound(self, inputs: tuple[Any, ...], named: dict[str, Any]) -> tuple[Variant, list[Any]]:
        names, variant = self.input_names, self._conversion.main
        if named:
            given = dict(zip(names, inputs, strict=False))
            if twice := [name for name in named if name in given]:
                raise ModelError(f"the inputs {twice} are given both by position and by name")
            given |= named
            fed = frozenset(given.keys() - names)
            fits = len(given) - len(fed) == len(names) >= len(inputs)
            if not fits or not fed.issubset(self.optional_input_names):
                raise ModelError(f"{self._takes()}, but got {list(given)}")
            variant = self._conversion.taking(fed)
            inputs = tuple(given[str(value.name)] for value in variant.prepared.plan.graph.inputs)
        elif len(inputs) != len(names):
            raise ModelError(f"{self._takes()}, but got {len(inputs)}")
        pairs = zip(inputs, variant.prepared.plan.graph.inputs, strict=True)
        return variant, [_checked(_tensors(x), declared) for x, declared in pairs]

    def _takes(self) -> str:
        optional = self.optional_input_names
        more = f", and by name {optional}" if optional else ""
        return f"the model takes the inputs {self.input_names}{more}"

    def _buffer(self, array: np.ndarray) -> Tensor:
        """`jit.save` stores only the tensors that a layer owns."""
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        name = f"_constant_{digest.hexdigest()[:24]}"
        if name not in self._buffers:
            with eagerly():
                tensor = dtypes.tensor_of(array)
            tensor.name = self.full_name() + name
            self.register_buffer(name, tensor, persistable=False)
        return self._buffers[name]


def _parameter(tensor: Tensor, trainable: bool) -> Tensor:
    return EagerParamBase.from_tensor(tensor, trainable=trainable)


def _exported(variant: Variant, inputs: list[Any], stored: dict[ir.Value, Tensor]) -> list[Any]:
    """The outputs, within the export of a layer around this one."""
    with eagerly():
        values = {v: StaticValue(dtypes.viewed(x), v in variant.weights) for v, x in stored.items()}
    with joined():
        return variant.prepared.plan.run(inputs, values)


def _traced(value: ir.Value, x: Tensor, is_weight: bool) -> Any:
    """What may change stays the layer's own parameter. Settings decide shapes and kernels."""
    setting = x.stop_gradient and x.size <= _LONGEST_SETTING
    if is_weight and (not setting or trains(value) or is_statistic(value)):
        return x
    return StaticValue(dtypes.array_of(x))


def _copied(value: Any) -> Any:
    if isinstance(value, list):
        return [_copied(item) for item in value]
    return None if value is None else paddle._C_ops.assign(value)


def _described(value: ir.Value) -> str:
    if not isinstance(value.type, ir.TensorType):
        return f"{value.name}: {value.type or 'any type'}"
    sizes = ", ".join("?" if str(size) == "None" else str(size) for size in value.shape or ())
    return f"{value.name}: {value.type.dtype.numpy()}[{'...' if value.shape is None else sizes}]"


def _tensors(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_tensors(item) for item in value]
    if value is None or isinstance(value, Tensor | paddle.pir.Value):
        return to_static.live(value)
    return dtypes.tensor_of(np.asarray(value))


def _checked(value: Any, declared: ir.Value) -> Any:
    if isinstance(declared.type, ir.TensorType):
        if not isinstance(value, Tensor | paddle.pir.Value):
            raise ModelError(f"input {declared.name!r} must be a tensor or an array")
        if declared.dtype and value.dtype != (wanted := dtypes.from_onnx(declared.dtype)):
            raise ModelError(
                f"input {declared.name!r} must be {dtypes.to_numpy(wanted)}, "
                f"but is {dtypes.to_numpy(value.dtype)}"
            )
    return value
