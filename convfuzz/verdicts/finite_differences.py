"""Finite differences of an oracle, each with a bound on its error."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from convfuzz.converter.frontend.graphs import nodes_of
from convfuzz.oracles.client import Oracles
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, known_defect, spoiled
from convfuzz.oracles.rewrites import retyping
from convfuzz.verdicts.differences import layout_difference
from convfuzz.verdicts.tolerance import doubles, is_float, scale
from convfuzz.verdicts.verdict import Arrays
from convfuzz_strategies.drawing.graph import Case

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
# The finest first. The coarse ones get past the noise of an oracle that rounds to float32 inside.
_STEPS = {"float64": (1.1e-6, 9e-5, 1.3e-3), "float32": (3.1e-3, 1.3e-2, 4.7e-2)}
_SAME_RESULT = 0.1
_FINEST_TOOTH = 2e-4
"""The coarsest step times the least slope that the loosest tolerance tells from 0."""


@dataclass(frozen=True)
class Slope:
    value: float = np.nan
    error: float = np.inf
    """At a kink or a tie, this is as large as the difference between the two sides."""


class Slopes:
    """The slopes of the sum of a model's outputs, each element weighted by its cotangent."""

    def __init__(
        self, oracles: Oracles, oracle: str, case: Case, names: Collection[str], wide: bool
    ) -> None:
        self.oracle, self._oracles = oracle, oracles
        old = (*_HALVES, TensorProto.FLOAT) if wide else _HALVES
        new = TensorProto.DOUBLE if wide else TensorProto.FLOAT
        model, self._feeds = retyping.retyped(case.model, case.feeds, old, new)
        graph = model.graph
        # Rounding to 16 bits inside a node would swallow every step.
        for attribute in (a for node in nodes_of(model) for a in node.attribute):
            if attribute.name == "stash_type" and attribute.i in _HALVES:
                attribute.i = TensorProto.FLOAT
        for tensor in [tensor for tensor in graph.initializer if tensor.name in names]:
            self._feeds[tensor.name] = numpy_helper.to_array(tensor)
            if all(info.name != tensor.name for info in graph.input):
                info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                graph.input.append(info)
            graph.initializer.remove(tensor)
        for output in graph.output:
            output.type.SetInParent()  # Spares the checker, which knows no float64 for some ops.
        self._model = model.SerializeToString()
        self.results = self._evaluated({})

    def _evaluated(self, moved: dict[str, np.ndarray]) -> Arrays | None:
        return self._oracles.ask_again(self.oracle, self._model, self._feeds | moved)

    def rough(self, name: str, place: int, cotangents: Arrays) -> Slope:
        """From one step, which is enough to tell that a gradient is right."""
        steps = _STEPS.get(self._feeds[name].dtype.name)
        return self._slope(name, place, cotangents, steps[0]) if steps else Slope()

    def careful(self, name: str, place: int, cotangents: Arrays) -> Slope:
        """From steps of several sizes, of which two neighbours must agree."""
        steps = _STEPS.get(self._feeds[name].dtype.name, ())
        slopes = [self._slope(name, place, cotangents, step) for step in steps]
        pairs = [
            Slope(fine.value, fine.error + abs(fine.value - coarse.value))
            for fine, coarse in itertools.pairwise(slopes)
            # Rounding swallows a step that is too fine, and so a slope of 0 needs them all.
            if np.isfinite(fine.value + coarse.value) and (fine.value or not slopes[-1].value)
        ]
        return min(pairs, key=lambda slope: slope.error, default=Slope())

    def _slope(self, name: str, place: int, cotangents: Arrays, step: float) -> Slope:
        assert self.results is not None
        sides, array = [], self._feeds[name]
        for signed in (step, -step):
            moved = array.copy()
            moved.flat[place] += signed
            run = float(moved.flat[place]) - float(array.flat[place])
            results = self._evaluated({name: moved})
            if not run or results is None or layout_difference(results, self.results):
                return Slope()
            rise = 0.0
            for after, before, weights in zip(results, self.results, cotangents, strict=True):
                used = weights != 0
                moves = doubles(after)[used] - doubles(before)[used]
                rise += float(np.sum(moves * doubles(weights)[used]))
            sides.append(rise / run)
        outputs = (y for y, weights in zip(self.results, cotangents, strict=True) if weights.any())
        bits = (scale(doubles(y)) * float(np.spacing(np.ones((), y.dtype))) for y in outputs)
        return Slope(sum(sides) / 2, abs(sides[0] - sides[1]) + max(bits, default=0) / step)


def is_jagged(case: Case) -> bool:
    """Whether a remainder's teeth are so fine that a step spans many, and sees a flat line."""
    divisors = (node.arrays[1] for node in case.nodes if node.op == "Mod")
    return any(is_float(x) and (np.abs(doubles(x)) < _FINEST_TOOTH).any() for x in divisors)


def sources(
    oracles: Oracles, case: Case, names: Collection[str], expected: Arrays
) -> Iterator[Slopes]:
    """The oracles that can give slopes for a case, those in float64 first."""
    voters = [oracle for oracle in (RUNTIME, REFERENCE) if _votes(oracle, case)]
    used = set()
    for wide, oracle in itertools.product((True, False), voters):
        if oracle not in used:
            slopes = Slopes(oracles, oracle, case, names, wide)
            if slopes.results is not None and _alike(slopes.results, expected):
                used.add(oracle)
                yield slopes


def _votes(oracle: str, case: Case) -> bool:
    """A defect that spoils only the last digits widens the tolerance instead."""
    spoils = spoiled(oracle, case)
    return not known_defect(oracle, case.nodes) or bool(spoils and not spoils.outputs)


def _alike(wide: Arrays, expected: Arrays) -> bool:
    """Whether the widened model still computes what the case does."""
    return len(wide) == len(expected) and all(
        a.shape == b.shape
        and is_float(a) == is_float(b)
        and np.allclose(doubles(a), doubles(b), 0, _SAME_RESULT * max(scale(doubles(b)), 0.1), True)
        for a, b in zip(wide, expected, strict=True)
    )
