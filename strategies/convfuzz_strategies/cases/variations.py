"""A real node as a builder of cases, so that it shrinks as a drawn one does."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import onnx

from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.cases.seeded import NODE, rebuilt
from convfuzz_strategies.drawing import values
from convfuzz_strategies.drawing.choices import Chooser, Rejected
from convfuzz_strategies.drawing.graph import Case, assembled
from convfuzz_strategies.drawing.schemas import DTYPES, FLOATS
from convfuzz_strategies.exclusions.table import excluded
from convfuzz_strategies.graphs.walking import subgraphs
from convfuzz_strategies.traits.view import Tensor

T = TypeVar("T")

_SMALL = (1, 2, 3, 4, 6, 8, 16)


def can_vary(case: Case) -> bool:
    nodes = [node for node in case.model.graph.node if node.op_type != "Constant"]
    # A subgraph declares its own shapes, and with other operands a Loop may never end.
    if len(nodes) != 1 or len(case.nodes) != 1 or any(subgraphs(nodes)):
        return False
    (view,) = case.nodes
    return not view.partial and all(tensor.dtype in DTYPES for tensor in view.inputs if tensor)


class _Real(Chooser):
    """Answers as the real node does: with the last option, except that it spells out nothing."""

    def pick(self, label: str, options: Sequence[T], weights: Sequence[int] | None = None) -> T:
        self.given = {**self.given, label: options[0 if label.endswith(".spelled") else -1]}
        return super().pick(label, options)


class Variations:
    """Shape inference rejects most of those that are not valid, and the oracles the rest."""

    def __init__(self, case: Case) -> None:
        (self._view,) = case.nodes
        self._node = next(node for node in case.model.graph.node if node.op_type != "Constant")
        self._data = {i: t for i, t in enumerate(self._view.inputs) if t and not t.parameter}
        known = onnx.defs.get_schema(self._view.op, self._view.opset).attributes
        omitted = sorted(known.keys() - self._view.attributes.keys())
        self._defaults = [known[n].default_value for n in omitted if known[n].default_value.name]

    def real(self) -> Case | None:
        with contextlib.suppress(Rejected):
            return self(_Real({f"{NODE}in{i}.data": x.array for i, x in self._data.items()}))
        return None

    def __call__(self, chooser: Chooser) -> Case:
        view = self._view

        def pick(label: str, *options: Any) -> Any:
            return chooser.pick(NODE + label, list(dict.fromkeys(options)))

        chooser.imply("opset", view.opset)
        # Axes of one size usually have to keep one size, so they can also shrink together.
        shared = sorted({size for tensor in self._data.values() for size in tensor.shape})
        sizes = {size: pick(f"sizes of {size}", *_up_to(size)) for size in shared}
        node = onnx.NodeProto(op_type=self._node.op_type, domain=self._node.domain or None)
        tensors: dict[str, Tensor] = {}
        arrays: dict[str, np.ndarray] = {}
        for index, tensor in enumerate(view.inputs):
            label, optional = f"in{index}", view.schema.input_slot(index).optional
            if tensor is None or (optional and not pick(f"{label}.given", False, True)):
                node.input.append("")
                continue
            if tensor.name not in tensors:
                array = tensor.array
                if index in self._data:
                    rank = pick(f"{label}.rank", *range(min(array.ndim, 1), array.ndim + 1))
                    shape = [
                        sizes[size] - pick(f"{label}.less[{axis}]", *_cuts(sizes[size]))
                        for axis, size in enumerate(array.shape[array.ndim - rank :])
                    ]
                    pick(f"{label}.values", "ramp", "signs")
                    array = arrays[f"{NODE}{label}.data"] = _values(chooser, index, tensor, shape)
                plain = "initializer" if tensor.parameter else "input"
                form = pick(f"{label}.form", plain, tensor.form)
                symbolic = pick(f"{label}.axes", (), tensor.symbolic) if form == "input" else ()
                tensors[tensor.name] = Tensor(f"x{len(tensors)}", array, form, symbolic)
            node.input.append(tensors[tensor.name].name)
        while node.input and not node.input[-1]:
            node.input.pop()
        node.attribute.extend(a for a in self._node.attribute if pick(f"{a.name}.set", False, True))
        # A fault that goes when a default is spelled out is one of the omitted attribute.
        node.attribute.extend(a for a in self._defaults if pick(f"{a.name}.spelled", False, True))
        node.output.extend(name and f"y{i}" for i, name in enumerate(self._node.output))
        model, feeds = assembled([node], tensors.values(), filter(None, node.output), view.opset)
        nodes = case_of(model, feeds).nodes
        if not _is_valid(model) or any(map(excluded, nodes)):
            raise Rejected
        return Case(model, feeds, nodes, chooser.choices, chooser.answers, arrays)


def varied(case: Case, chance: random.Random) -> Case | None:
    """With one or two choices changed, or with other values and sizes."""
    if can_vary(case) and chance.random() < 0.5:
        real = (builder := Variations(case)).real()
        if real is None:
            return None
        choices = [
            c for c in real.choices if len(c.options) > 1 and not c.label.endswith(".values")
        ]
        changed = chance.sample(choices, min(chance.randint(1, 2), len(choices)))
        return rebuilt(
            builder, {**real.answers, **{c.label: chance.choice(c.options) for c in changed}}
        )
    model, feeds = onnx.ModelProto.FromString(case.serialized), dict(case.feeds)
    noise, grown = np.random.default_rng(chance.getrandbits(32)), chance.choice([-1, 0, 0, 1, 2])
    axis = chance.choice([0, -1, -2]) if len(case.nodes) == 1 else 0
    for info in (info for info in model.graph.input if info.name in feeds):
        x = feeds[info.name]
        if grown and x.ndim > 1 and x.size and x.shape[axis] + grown > 0:
            x = x.take(np.arange(x.shape[axis] + grown) % x.shape[axis], axis)
            info.type.tensor_type.shape.dim[axis].dim_value = x.shape[axis]
        if x.dtype.name in FLOATS:  # Shuffled and scaled, they keep their signs and so stay valid.
            x = (noise.permuted(x) * chance.choice([1, 0.5, 0.01, 4])).astype(x.dtype)
        feeds[info.name] = np.asarray(x)
    other = case_of(model, feeds)
    return None if any(map(excluded, other.nodes)) else other


def _is_valid(model: onnx.ModelProto) -> bool:
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def _up_to(size: int) -> list[int]:
    return sorted({size, *(n for n in (*_SMALL, size // 2) if 0 < n < size)})


def _cuts(size: int) -> list[int]:
    return [size - kept for kept in _up_to(size)]


def _values(chooser: Chooser, index: int, tensor: Tensor, shape: list[int]) -> np.ndarray:
    label = f"{NODE}in{index}"
    # With these, the case can be tried on other ops.
    chooser.imply(f"{NODE}dtype", tensor.dtype)
    for axis, size in enumerate(shape):
        chooser.imply(f"{label}.size[{axis}]", size)
    if (given := chooser.given.get(f"{label}.data")) is None:
        return values.filled(chooser.answers[f"{label}.values"], tensor.dtype, shape, 0, index)
    chooser.imply(f"{label}.data", given)
    return values.fitted(given, tensor.dtype, shape)
