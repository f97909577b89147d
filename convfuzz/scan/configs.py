"""Turns the config that an autoscan test draws into cases."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from convfuzz.errors import UsageError
from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.drawing.graph import Case, assembled
from convfuzz_strategies.drawing.schemas import DTYPES, FLOATS, numpy_type, schema
from convfuzz_strategies.traits.view import Tensor

_REQUIRED = (
    *("op_names", "test_data_shapes", "test_data_types", "inputs_shape"),
    *("min_opset_version", "inputs_name", "outputs_name"),
)
_LAST_OPSET = 15


def randtool(dtype: str, low: float, high: float, shape: Sequence[int]) -> np.ndarray:
    """Random "int" or "float" values from `low` up to but excluding `high`, or "bool" ones."""
    if dtype == "int":
        return np.asarray(np.random.randint(int(low), int(high), shape))
    if dtype == "float":
        return np.asarray(np.random.uniform(low, high, shape))
    if dtype == "bool":
        return np.asarray(np.random.random(shape) < 0.5)
    raise ValueError(f'randtool makes "int", "float" or "bool" values, not {dtype!r}')


def cases_of(config: Mapping[str, Any], attributes: Mapping[str, Any] | None) -> Iterator[Case]:
    """One for each op, combination of dtypes, and opset."""
    if missing := [key for key in _REQUIRED if key not in config]:
        raise UsageError(f"its config lacks {', '.join(missing)}")
    ops, firsts = _listed(config["op_names"]), _listed(config["min_opset_version"])
    if len(firsts) not in (1, len(ops)):
        raise UsageError("min_opset_version must be one number, or one for each op")
    given = {name: value for name, value in (attributes or {}).items() if value is not None}
    types = [_listed(choices) for choices in config["test_data_types"]]
    types = types or [["float32"]] * len(config["test_data_shapes"])
    for op, first in zip(ops, itertools.cycle(firsts)):
        for combination in itertools.product(*types):
            tensors = _tensors(config, combination)
            for opset in range(first, config.get("max_opset_version", _LAST_OPSET) + 1):
                node = onnx.NodeProto(op_type=op, output=config["outputs_name"])
                node.input.extend(config["inputs_name"])
                node.attribute.extend(_attribute(op, opset, *item) for item in given.items())
                outputs = filter(None, node.output)
                yield case_of(*assembled([node], tensors, outputs, opset))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _tensors(config: Mapping[str, Any], dtypes: Sequence[str]) -> list[Tensor]:
    names, shapes = config["inputs_name"], config["test_data_shapes"]
    if len(shapes) != len(names):  # An omitted input has an empty name, and may have no data.
        names = [name for name in names if name]
    if not len(names) == len(shapes) <= len(dtypes):
        raise UsageError("inputs_name, test_data_shapes and test_data_types must be equally long")
    tensors = []
    declared = itertools.chain(config["inputs_shape"], itertools.repeat(()))
    for name, shape, dtype, sizes in zip(names, shapes, dtypes, declared, strict=False):
        if dtype not in DTYPES:
            raise UsageError(f"test_data_types has the unknown dtype {dtype!r}")
        kind, bound = (
            ("float", 2) if dtype in FLOATS else ("bool" if dtype == "bool" else "int", 20)
        )
        data = shape() if callable(shape) else randtool(kind, -bound, bound, shape)
        array = np.asarray(np.asarray(data).astype(numpy_type(dtype)), order="C")
        symbolic = tuple(axis for axis, size in enumerate(sizes) if size in (-1, None))
        tensors += [Tensor(name, array, "input", symbolic)] if name else []
    return tensors


def _attribute(op: str, opset: int, name: str, value: Any) -> onnx.AttributeProto:
    """With the schema's type, since a test may give 1 for 1.0, an array, or an empty list."""
    found = schema(op, opset)
    kind = found.attributes[name].type if found and name in found.attributes else None
    if kind == onnx.AttributeProto.TENSOR and isinstance(value, np.ndarray):
        value = onnx.numpy_helper.from_array(value)
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if kind == onnx.AttributeProto.FLOAT:
        value = float(value)
    return helper.make_attribute(name, value, attr_type=kind)
