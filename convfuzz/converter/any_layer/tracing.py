"""Runs a layer's Python under Paddle's own translator, within the trace of an export."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import onnx_ir as ir
import paddle
from paddle import Tensor, _C_ops
from paddle.jit.dy2static.convert_call_func import convert_call
from paddle.jit.dy2static.parameter_recorder import _global_inplace_map, _global_parameter_recorder
from paddle.jit.dy2static.utils import graph_tracing_guard
from paddle.jit.pir_translated_layer import PirTranslatedLayer

from convfuzz.converter.any_layer.plain_ops import standardise
from convfuzz.converter.any_layer.statements import Variable, with_own_statements
from convfuzz.converter.any_layer.written import with_own_lowerings
from convfuzz.converter.errors import UnsupportedError
from convfuzz.converter.layer import ConvertedModel
from convfuzz.converter.runtime.rank_search import watched
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.constants import at_the_start, constant_array, like
from convfuzz.converter.tensor.mode import by_the_user, eagerly


def tracer_of(layer: paddle.nn.Layer) -> Callable[[Sequence[Tensor]], list[tuple[str, Any]]]:
    """It gives the layer's outputs in eval mode, each with a name."""
    if any(isinstance(p, PirTranslatedLayer) for p in layer.sublayers(include_self=True)):
        raise UnsupportedError("a layer from paddle.jit.load is a program; export its original")
    # To the search for ranks, all of the layer's own code is one node.
    whole, needed = ir.Node("", "Layer", [], num_outputs=0), set[Variable]()
    return lambda inputs: watched(whole, lambda: _outputs(layer, inputs, needed))


def _outputs(
    layer: paddle.nn.Layer, inputs: Sequence[Tensor], needed: set[Variable]
) -> list[tuple[str, Any]]:
    program = paddle.static.default_main_program()
    with _in_eval_mode(layer), with_own_lowerings(layer), _with_stored_tensors(layer, program):
        with (
            by_the_user(),
            with_own_statements(needed),
            _without_lost_updates(),
            patch("paddle.scale", _scale),
        ):
            results = convert_call(layer)(*inputs)
        outputs = [(name, paddle.jit.dy2static.Ld(y)) for name, y in _named(results, "output")]
        if isinstance(layer, ConvertedModel):
            outputs = [*zip(layer.output_names, (y for _, y in outputs), strict=False)]
        # The later steps replace values, and find this reader as they do any other.
        outputs = [(name, paddle.assign(y) if _is_value(y) else y) for name, y in outputs]
    standardise(program.global_block())
    return outputs


def _scale(x: Tensor, scale: Any = 1.0, bias: float = 0.0, *more: Any, **named: Any) -> Tensor:
    """What `x * 0.1` and `x + 1` call. Paddle's op would round the number to float32."""
    numbers = isinstance(scale, int | float) and not more and not named
    if not numbers or x.dtype not in (paddle.float64, paddle.int64):
        return paddle.tensor.scale(x, scale, bias, *more, **named)
    y = x if scale == 1 else _C_ops.multiply(x, like(x, scale))
    return _C_ops.add(y, like(x, bias)) if bias else y


def _is_value(y: Any) -> bool:
    return isinstance(y, paddle.pir.Value) and y.is_dense_tensor_type()


def _named(results: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(results, Mapping):
        for key, item in results.items():
            yield from _named(item, str(key))
    elif isinstance(results, list | tuple):
        for index, item in enumerate(results):
            yield from _named(item, f"{name}_{index}")
    else:
        yield name, results


@contextmanager
def _without_lost_updates() -> Iterator[None]:
    """In a program, `x.add_(y)` leaves `x` as it was, with only a warning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".* does not perform inplace operation", UserWarning)
        try:
            yield
        except UserWarning as warning:
            raise UnsupportedError(f"{warning} Assign its result instead.") from warning


@contextmanager
def _in_eval_mode(layer: paddle.nn.Layer) -> Iterator[None]:
    """`eval()` would also switch Paddle's global tracer, and `train()` thaw what was frozen."""
    modes = [(part, part.training) for part in layer.sublayers(include_self=True)]
    try:
        for part, _ in modes:
            part.training = False
        yield
    finally:
        for part, training in modes:
            part.training = training


@contextmanager
def _with_stored_tensors(layer: paddle.nn.Layer, program: Any) -> Iterator[None]:
    """Each eager tensor that the layer reads becomes a constant of the export.

    The layer's own are made ahead, so that lowerings know their values.
    """
    parts = [p for p in layer.sublayers(include_self=True) if not isinstance(p, ConvertedModel)]
    own = [x for part in parts for x in (*part._parameters.values(), *part._buffers.values())]
    own = [x for x in own if x is not None and x._is_initialized()]
    recorder, key = _global_parameter_recorder, id(program)
    recorder.params_dict[key] = set()
    recorder.tensor2value[key] = {id(x): _stored(x) for x in own}
    try:
        with graph_tracing_guard(program) as context:
            yield
    finally:  # After an error, Paddle would keep them for the next program at this address.
        recorder.pop(program)
        _global_inplace_map.pop(program)
    for x, value in zip(*context.get_params_with_values(), strict=True):
        value.replace_all_uses_with(at_the_start(_stored(x)))


def _stored(x: Tensor) -> Tensor:
    with eagerly():
        array = dtypes.viewed(x)
    return constant_array(array)
