"""Within an export, written source calls the converter in place of its copy of the lowerings.

Only so do its ops share their sizes and constants, and tell the serving passes what they know.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import paddle
from paddle import Tensor

from convfuzz.converter.any_layer.statements import Items
from convfuzz.converter.ops.control import row
from convfuzz.converter.ops.sequences import concat_from_sequence
from convfuzz.converter.overwriting import OF_SOURCE, untouched
from convfuzz.converter.source.support import interface
from convfuzz.converter.source.translation import HELPERS
from convfuzz.converter.tensor.control_flow import branch
from convfuzz.converter.tensor.dims import dims, int_of
from convfuzz.converter.tensor.dtypes import DType
from convfuzz.converter.tensor.mode import joined
from convfuzz.converter.tensor.ragged import TensorType, placeholder


@contextmanager
def with_own_lowerings(layer: paddle.nn.Layer) -> Iterator[None]:
    """A copy that its owner has edited stays in use."""
    homes = {sys.modules.get(type(part).__module__) for part in layer.sublayers(include_self=True)}
    modules: list[Any] = [vars(home).get("ops") for home in homes if home]
    with ExitStack() as stack:
        for ops in {*filter(_is_as_written, modules)}:
            stack.enter_context(patch.dict(vars(ops), _counterparts(ops)))
            if hasattr(ops, "Embedding"):
                forward = interface.Embedding.forward
                stack.enter_context(patch.object(ops.Embedding, "forward", forward))
        yield


def _is_as_written(ops: Any) -> bool:
    file = isinstance(ops, ModuleType) and getattr(ops, "__file__", None)
    return bool(file) and "lowerings.py" in untouched(Path(ops.__file__).parent, OF_SOURCE)


def _counterparts(ops: Any) -> dict[str, Any]:
    own = vars(interface) | {"rows": _rows, "stack": _stack}
    found = {name: own[name] for name in vars(ops).keys() & HELPERS - {"Embedding"}}
    for name, op in vars(ops).items():
        if type(op) is getattr(ops, "Op", None):
            types = f"{','.join(op.types.input_types)}->{','.join(op.types.output_types)}"
            found[name] = interface.Op(op.name, op.version, types, **op.defaults)
    return found


def _rows(x: Tensor) -> Items:
    def item(index: Tensor | int) -> Tensor:
        with joined():
            return row(x, index if isinstance(index, int) else int_of(index))

    with joined():
        return Items(dims(x)[0], item)


def _stack(tensors: Any, shape: Sequence[int] | None = None, dtype: DType = None) -> Tensor:
    def whole() -> list[Tensor]:
        return [concat_from_sequence(tensors, axis=0, new_axis=1)]

    with joined():
        if shape is None:
            return whole()[0]
        count, blank = len(tensors) if isinstance(tensors, list) else tensors.length, (0, *shape)
        return branch(count > 0, whole, lambda: [placeholder(TensorType(dtype, blank))])[0]
