"""Within an export, written source calls the converter in place of its copy of the lowerings.

Only so do its ops share their sizes and constants, and tell the serving passes what they know.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import paddle

from convfuzz.converter.overwriting import OF_SOURCE, untouched
from convfuzz.converter.source.support import interface
from convfuzz.converter.source.translation import HELPERS


@contextmanager
def with_own_lowerings(layer: paddle.nn.Layer) -> Iterator[None]:
    """A copy that its owner has edited stays in use."""
    homes = {sys.modules.get(type(part).__module__) for part in layer.sublayers(include_self=True)}
    with ExitStack() as stack:
        for ops in filter(_is_as_written, {vars(home).get("ops") for home in homes if home}):
            stack.enter_context(patch.dict(vars(ops), _counterparts(ops)))
            if hasattr(ops, "Embedding"):
                forward = interface.Embedding.forward
                stack.enter_context(patch.object(ops.Embedding, "forward", forward))
        yield


def _is_as_written(ops: Any) -> bool:
    file = isinstance(ops, ModuleType) and getattr(ops, "__file__", None)
    return bool(file) and "lowerings.py" in untouched(Path(ops.__file__).parent, OF_SOURCE)


def _counterparts(ops: Any) -> dict[str, Any]:
    found = {name: getattr(interface, name) for name in vars(ops).keys() & HELPERS - {"Embedding"}}
    for name, op in vars(ops).items():
        if isinstance(op, getattr(ops, "Op", ())):
            types = f"{','.join(op.types.input_types)}->{','.join(op.types.output_types)}"
            found[name] = interface.Op(op.name, op.version, types, **op.defaults)
    return found
