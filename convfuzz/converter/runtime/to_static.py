"""Traces a graph into the program that `paddle.jit.save` or `to_static` is building."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.frontend.passes.choose_weights import is_statistic
from convfuzz.converter.runtime.plan import ExecutionPlan
from convfuzz.converter.runtime.rank_search import with_needed_ranks
from convfuzz.converter.serving.passes import for_a_layer
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.constants import at_the_start, constant
from convfuzz.converter.tensor.mode import Trace, switched


def live(x: Any) -> Any:
    """While a program is built, the parameter that stands for an eager tensor. Else `x` itself."""
    if paddle.in_dynamic_mode() or not isinstance(x, paddle.base.core.eager.Tensor):
        return x
    # Paddle puts it last, which is after the branch or the loop that is being traced.
    return at_the_start(paddle.pir.core._convert_into_value(x))


def traced(
    plan: ExecutionPlan,
    inputs: Sequence[Any],
    stored: Mapping[ir.Value, Any],
    keep: Callable[[np.ndarray], Tensor],
    training: bool,
) -> list[Any]:
    """The graph's outputs. `keep` gives a tensor of the layer for a constant that is not inline."""
    values = {value: live(x) for value, x in stored.items()}
    # Paddle's own kernel is taken only for variances that are known to be finite.
    statistics = {
        id(values[value]): (values[value], dtypes.array_of(x))
        for value, x in stored.items()
        if not training and x is not values[value] and is_statistic(value)
    }
    _require_distinct_inputs()
    block = paddle.pir.get_current_insertion_point().block()
    earlier = {op.id() for op in block.ops}

    def attempt() -> list[Any]:
        for op in reversed(block.ops):  # Those of an attempt with other ranks.
            if op.id() not in earlier and op.name() != "builtin.parameter":
                block.remove_op(op)
        trace = Trace(values=dict(statistics), store=lambda a: live(keep(a)), training=training)
        with switched(trace):
            results = plan.run(inputs, values)
            for x in inputs:
                unused = isinstance(x, paddle.pir.Value) and x.use_empty()
                if unused and hasattr(results[0], "dtype"):
                    results[0] = _depending_on(x, results[0])
            if not training:
                results = [_C_ops.assign(y) if hasattr(y, "dtype") else y for y in results]
                for_a_layer(lambda: [op for op in block.ops if op.id() not in earlier], trace)
        return results

    return with_needed_ranks(attempt)


def _require_distinct_inputs() -> None:
    """With `[spec] * 2`, Paddle gives two inputs one name, and then feeds one tensor to both."""
    ops = paddle.static.default_main_program().global_block().ops
    inputs = [op for op in ops if op.name() == "pd_op.data"]
    names = [op.attrs()["name"] for op in inputs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ModelError(
            f"several inputs are named {repeated[0]!r}, and Paddle would feed one tensor to all; "
            "give each an InputSpec of its own"
        )


def _depending_on(x: Tensor, y: Tensor) -> Tensor:
    """`y` less a zero that is made from `x`. `jit.save` refuses an input that is not used."""
    wide = dtypes.widened(y)
    zero = dtypes.cast(_C_ops.less_than(_C_ops.numel(dtypes.widened(x)), constant(0)), wide.dtype)
    return dtypes.cast(_C_ops.subtract(wide, zero), y.dtype)
