"""A node together with its operands' values: what traits and oracle defects are read from."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from convfuzz_strategies.drawing.schemas import Schema


@dataclass(frozen=True, eq=False)
class Tensor:
    """A named tensor of a model, with the value that it has in this case."""

    name: str
    array: np.ndarray
    form: str = "input"
    """input, initializer, constant (a Constant node), listed (both of the first) or computed."""
    symbolic: tuple[int, ...] = ()
    """The axes whose size the model does not declare."""
    parameter: bool = False
    """Whether the values steer the op, as axes do, rather than being data."""
    origin: str = ""
    """What a parameter is computed from, by nodes that have no view: "a shape" or "data"."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def rank(self) -> int:
        return self.array.ndim

    @functools.cached_property
    def dtype(self) -> str:
        return self.array.dtype.name


@dataclass(frozen=True, eq=False)
class NodeView:
    schema: Schema
    opset: int
    attributes: dict[str, Any]
    """Those that the node sets."""
    inputs: tuple[Tensor | None, ...]
    """None for one that is omitted, or is not a tensor."""
    outputs: tuple[str, ...]
    """An empty name is an omitted output."""
    extras: tuple[Tensor, ...] = ()
    """Tensors that reach the node in a sequence, an optional or a subgraph."""
    partial: bool = False
    """Whether it lacks the value of an operand, which another node computes."""

    @property
    def op(self) -> str:
        return self.schema.op

    @property
    def version(self) -> int:
        return self.schema.version

    @property
    def is_complete(self) -> bool:
        """Whether it has all that its schema requires, and only in dtypes that this allows."""
        slots = zip(self.schema.inputs, self.inputs, strict=False)
        if any(tensor and tensor.dtype not in slot.dtypes for slot, tensor in slots):
            return False
        required = [slot.name for slot in self.schema.inputs if not slot.optional]
        required += [name for name, item in self.schema.attributes.items() if item.required]
        return not self.partial and all(self.get(name) is not None for name in required)

    @property
    def x(self) -> np.ndarray:
        """The values of the first operand."""
        return self.arrays[0]

    @property
    def arrays(self) -> list[np.ndarray]:
        """The values of all operands that are given."""
        return [tensor.array for tensor in (*self.inputs, *self.extras) if tensor]

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute's value or its schema default, or an input's array; else `default`."""
        if name in self.schema.attributes:
            value = self.attributes.get(name, self.schema.attributes[name].default)
            return default if value is None else value
        index = self.schema.input_index(name)
        tensor = self.inputs[index] if index is not None and index < len(self.inputs) else None
        return default if tensor is None else tensor.array

    def values(self, name: str) -> list[Any]:
        """An attribute or input as a flat list, which is empty if it is omitted."""
        return np.ravel(self.get(name, [])).tolist()

    def wants(self, index: int) -> bool:
        return index < len(self.outputs) and bool(self.outputs[index])
