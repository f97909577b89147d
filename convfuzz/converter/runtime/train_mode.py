"""BatchNormalization and Dropout as a Paddle model in train mode runs them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import onnx_ir as ir
import paddle
from paddle import Tensor

from convfuzz.converter.runtime.static_values import materialized
from convfuzz.converter.runtime.step import Step
from convfuzz.converter.tensor.constants import constant
from convfuzz.converter.tensor.dtypes import cast

Update = Callable[[ir.Value, Tensor], None]
"""Takes a running statistic, and its new value."""

_update: ContextVar[Update | None] = ContextVar("update", default=None)


@contextmanager
def training(update: Update) -> Iterator[None]:
    token = _update.set(update)
    try:
        yield
    finally:
        _update.reset(token)


def step_of(node: ir.Node, opset: int) -> Step:
    return _SWITCHED.get(node.op_type, Step)(node, opset)


class _BatchNormalization(Step):
    def call(self, inputs: Sequence[Any], subgraphs: Mapping[str, Any] | None = None) -> list[Any]:
        if (update := _update.get()) is None:
            return super().call(inputs)
        step = copy.copy(self)
        step.attributes = self.attributes | {"training_mode": 1}
        step.info = dataclasses.replace(self.info, wanted=(True,) * max(len(self.info.wanted), 3))
        results = Step.call(step, inputs)
        for statistic, new in zip(self.node.inputs[3:], results[1:], strict=False):
            if stored := _stored_behind(statistic):
                update(stored, new)
        return results


def _stored_behind(value: ir.Value | None) -> ir.Value | None:
    """None if others read it too, as where an exporter has merged equal tensors."""
    while value is not None and len(value.uses()) == 1:
        if (source := value.producer()) is None:
            return value
        value = source.inputs[0] if source.op_type in ("Cast", "Identity") else None
    return None


class _Dropout(Step):
    def call(self, inputs: Sequence[Any], subgraphs: Mapping[str, Any] | None = None) -> list[Any]:
        if _update.get() is None or not follows_the_layer(self.node):
            return super().call(inputs)
        data, ratio, *_ = *map(materialized, inputs), None
        if "ratio" in self.attributes:
            ratio = constant(self.attributes["ratio"], paddle.float32)
        # Without the node's seed, which would drop the same elements at every step.
        y, mask = self.lowering.function(data, ratio, constant(True, paddle.bool), node=self.info)
        return [y, cast(mask, data.dtype) if self.info.version == 7 else mask]


def follows_the_layer(dropout: ir.Node) -> bool:
    """False for a Dropout that the model itself switches on, always or by an input."""
    switch = dropout.inputs[2] if len(dropout.inputs) > 2 else None
    return switch is None or (
        switch.const_value is not None and not switch.const_value.numpy().any()
    )


_SWITCHED: dict[str, type[Step]] = {"BatchNormalization": _BatchNormalization, "Dropout": _Dropout}
