"""The blocks by name."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from convfuzz_strategies.blocks.draw import BlockDraw
from convfuzz_strategies.patterns.sketch import Idiom
from convfuzz_strategies.traits.view import Tensor

Draw = Callable[[BlockDraw], Tensor | Sequence[Tensor]]

_FAMILIES = ("activations", "attention", "convolution", "layout", "linear", "norms", "quantization")


@dataclass(frozen=True)
class Block:
    idiom: Idiom
    draw: Draw

    @property
    def summary(self) -> str:
        return self.draw.__doc__ or ""


_BLOCKS: dict[str, Block] = {}


def block(ops: str, since: int = 7) -> Callable[[Draw], Draw]:
    """Register a function as a block, named after it: `layer_norm` is LayerNormBlock.

    A new version of the block starts wherever one of `ops` has one.
    """

    def register(draw: Draw) -> Draw:
        name = draw.__name__.title().replace("_", "") + "Block"
        _BLOCKS[name] = Block(Idiom(name, tuple(ops.split()), since), draw)
        return draw

    return register


@functools.cache
def blocks() -> Mapping[str, Block]:
    for family in _FAMILIES:
        importlib.import_module(f"{__package__}.{family}")
    return dict(sorted(_BLOCKS.items()))
