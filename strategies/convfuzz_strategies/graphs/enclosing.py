"""Moves the latest nodes of a growing graph into the body of an If, a Loop or a Scan.

An operand or an index may change from trip to trip. Each trip is then computed node by node, so
that it is as valid, and as safe from the oracles' defects, as the nodes that were drawn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import helper, numpy_helper

from convfuzz_strategies.drawing.choices import Rejected
from convfuzz_strategies.drawing.graph import Fragment
from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.graphs.walking import renamed, subgraphs
from convfuzz_strategies.ops.subgraphs import Body
from convfuzz_strategies.traits.view import Tensor

Compute = Callable[[Fragment], Sequence[np.ndarray]]
Arrays = dict[str, np.ndarray]

_INDICES = frozenset("indices starts ends K k start limit repeats pads depth".split())


class Enclosed:
    """The nodes that go into a body, and the `results` that come out of it."""

    def __init__(self, fragments: list[Fragment], results: list[Tensor], compute: Compute) -> None:
        self.fragments, self.results, self._compute = fragments, results, compute
        made = {name for f in fragments for node in f.nodes for name in node.output}
        self._outer = {t.name: t for f in fragments for t in f.reads if t.name not in made}
        slots = [
            (f.view.schema.input_slot(index).name, index, tensor)
            for f in fragments
            for index, tensor in enumerate(f.view.inputs)
            if tensor and tensor.name in self._outer
        ]
        if any(subgraphs(node for f in fragments for node in f.nodes)):
            slots = []  # The trips of an inner body could not be computed node by node.
        self.operand = next((t for _, i, t in slots if i == 0 and not t.parameter), None)
        """Data that may change from trip to trip."""
        self.index = next(
            (t for name, _, t in slots if name in _INDICES and t.dtype in ("int64", "int32")), None
        )
        """Integers that may follow the trip number."""

    def trip(self, changed: Arrays) -> list[np.ndarray]:
        """The results when these tensors have other values. Raises `Rejected`."""
        values = dict(changed)

        def now(tensor: Tensor) -> Tensor:
            array = values.get(tensor.name, tensor.array)
            if array.shape != tensor.shape:
                raise Rejected("a node was drawn for an operand of another shape")
            return replace(tensor, array=array)

        for fragment in self.fragments:
            if any(tensor.name in values for tensor in fragment.reads):
                view = replace(
                    fragment.view,
                    inputs=tuple(tensor and now(tensor) for tensor in fragment.view.inputs),
                    extras=tuple(map(now, fragment.view.extras)),
                )
                again = replace(fragment, reads=list(map(now, fragment.reads)), view=view)
                values.update(zip(fragment.results, self._compute(again), strict=True))
        return [values.get(result.name, result.array) for result in self.results]

    def write(self, node: NodeDraw, body: Body, names: dict[str, str]) -> None:
        """Add the nodes to the body, where they read these `names` in place of outer ones."""
        own = node.flag("own constants")
        for name, tensor in self._outer.items():
            stored = own and tensor.parameter and name not in names
            if stored and tensor.form == "initializer":
                body.graph.initializer.append(numpy_helper.from_array(tensor.array, name))
            elif stored and tensor.form == "constant":
                value = numpy_helper.from_array(tensor.array)
                body.graph.node.append(helper.make_node("Constant", [], [name], value=value))
            else:
                node.read(tensor)
        body.graph.node.extend(renamed(n, names) for f in self.fragments for n in f.nodes)
