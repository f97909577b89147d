"""A graph attribute as a lowering receives it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from convfuzz.converter.errors import ModelError


@dataclass(frozen=True)
class Declared:
    """What a subgraph says of one of its outputs."""

    name: str
    dtype: int | None = None
    """ONNX's number for it."""
    shape: Sequence[int | None] | None = None


@dataclass(frozen=True)
class Subgraph:
    """Call it with the subgraph's inputs, for the list of its outputs."""

    function: Callable[..., list[Any]]
    inputs: int
    outputs: Sequence[Declared]
    has_loop: bool = False

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.function(*inputs)

    def check_arity(self, inputs: int, outputs: int) -> None:
        found = self.inputs, len(self.outputs)
        if found != (inputs, outputs):
            raise ModelError(
                f"a subgraph must have {inputs} inputs and {outputs} outputs, "
                f"but has {found[0]} and {found[1]}"
            )
