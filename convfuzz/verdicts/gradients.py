"""The gradient test: the target's autograd against finite differences of an oracle.

Its expected results are one float64 array for each float input and initializer, with NaN for every
element that is not compared.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from convfuzz.oracles.client import Answer
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, spoiled
from convfuzz.oracles.rewrites import retyping
from convfuzz.sandbox import wire
from convfuzz.sandbox.process import CallError
from convfuzz.targets.target import Target
from convfuzz.verdicts.differences import worst_of
from convfuzz.verdicts.finite_differences import Slope, Slopes, is_jagged, sources
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.tolerance import ELEMENT_FLOOR, TOLERANCES, Tolerance, doubles, is_float
from convfuzz.verdicts.verdict import (
    Arrays,
    Difference,
    Kind,
    Outcome,
    Reproducer,
    Symptom,
    Verdict,
)
from convfuzz_strategies.cases.derivatives import fixed_outputs, float_leaves, variables
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.drawing.schemas import FLOATS, onnx_type
from convfuzz_strategies.drawing.values import limits

_TIGHTEST = 1e-4
_ELEMENTS = 24
_ELEMENTS_OF_LARGE = 8
_MODERATE = (0.05, 128)
_TYPE_ATTRIBUTES = ("to", "stash_type", "softmax_precision", "output_dtype")

Gradients = dict[str, np.ndarray]


def cotangents_for(case: Case, results: Arrays) -> Arrays:
    """Positive and unequal, so that no tie cancels out, and exact in every float dtype.

    An element that is not finite has no slope, and so no weight.
    """
    fixed, cotangents = fixed_outputs(case.model, case.opset), []
    for index, (output, y) in enumerate(zip(case.model.graph.output, results, strict=False)):
        weights = (16 + (16 + 37 * np.arange(y.size) + 11 * index) % 61) / 32
        used = is_float(y) and output.name not in fixed
        weights *= np.isfinite(doubles(y)).ravel()
        cotangents.append((weights * used).astype(y.dtype).reshape(y.shape))
    return cotangents


def tolerance_for(case: Case, overrides: Mapping[str, float]) -> float:
    """Relative to a gradient's largest element. The narrowest float in the model decides."""
    arrays = [*float_leaves(case.model, case.feeds).values()]
    arrays += [array for node in case.nodes for array in node.arrays]
    inner = [node.get(name) for node in case.nodes for name in _TYPE_ATTRIBUTES]
    dtypes = {array.dtype.name for array in arrays} | {d for d in FLOATS if onnx_type(d) in inner}
    dtypes |= {spoils.past for oracle in (RUNTIME, REFERENCE) if (spoils := spoiled(oracle, case))}
    errors = [error for dtype, error in {**TOLERANCES, **overrides}.items() if dtype in dtypes]
    return max(math.sqrt(max(errors, default=0)) / 2, _TIGHTEST)


def examine(judge: Judge, case: Case, both: bool, timeout: float | None) -> Verdict:
    if judge.target.mode.exports:
        return Verdict(Outcome.UNSUPPORTED, "an exported model has no gradients")
    forward = judge.verdict(case, both=both, timeout=timeout)
    if forward.symptom and forward.symptom.kind in (Kind.CRASH, Kind.TIMEOUT):
        tolerance = within(tolerance_for(case, judge.target.tolerances))
        return replace(forward, expected=_unchecked(case), tolerance=tolerance)
    if forward.symptom:
        reason = f"the forward pass fails, as the values test shows: {forward.detail}"
        return Verdict(Outcome.UNDECIDED, reason)
    if forward.outcome != Outcome.PASS or forward.expected is None:
        return forward
    names, cotangents = variables(case), cotangents_for(case, forward.expected)
    if not names or not any(map(is_float, cotangents)):
        return Verdict(Outcome.UNDECIDED, "no float result depends on a float operand")
    actual = _of_target(judge, case, forward.model, cotangents, names, timeout)
    if isinstance(actual, CallError) and actual.how == "unsupported":
        return Verdict(Outcome.UNSUPPORTED, actual.message)
    check = _Check(judge, case, cotangents, {} if isinstance(actual, CallError) else actual)
    voters = sources(judge.oracles, case, names, forward.expected)
    if (first := next(voters, None)) is None:
        return Verdict(Outcome.UNDECIDED, "no oracle gives finite differences here")
    expected = check.expected(first, names)
    verdict = _compared(judge, case, forward.model, actual, expected)
    notes = {first.oracle: "answered"}
    if verdict.symptom == Symptom(Kind.GRADIENT) and not isinstance(actual, CallError):
        if is_jagged(case):
            return Verdict(Outcome.UNDECIDED, "a divisor of Mod is smaller than the steps")
        if second := next(voters, None):
            notes[second.oracle] = "answered"
            if check.disputed(second, expected):
                return Verdict(Outcome.UNDECIDED, "the oracles' finite differences disagree")
        if _only_rounding(judge, case, cotangents, actual, expected, timeout):
            return Verdict(Outcome.UNDECIDED, "the gradient is ill-conditioned in this dtype")
    return replace(verdict, oracles=notes, lone=forward.lone)


def replay(judge: Judge, case: Case, reproducer: Reproducer) -> Verdict:
    stored = reproducer.expected
    if judge.target.mode.exports:
        return Verdict(Outcome.UNSUPPORTED, "an exported model has no gradients")
    expected = dict(zip(float_leaves(case.model, case.feeds), stored, strict=False))
    results = judge.run(case.serialized, case.feeds)
    if isinstance(results, CallError):
        return judge.compared(case, results, Answer("", stored, case.serialized))
    cotangents = cotangents_for(case, results)
    actual = _of_target(judge, case, case.serialized, cotangents, variables(case), None)
    verdict = _compared(judge, case, case.serialized, actual, expected)
    # A crash or an error may have left nothing to compare, and is then fixed by any answer.
    if all(np.isnan(array).all() for array in stored) and verdict.outcome == Outcome.UNDECIDED:
        return replace(verdict, outcome=Outcome.PASS, detail="")
    return verdict


def script_settings(case: Case, target: Target) -> dict[str, object]:
    fixed, outputs = fixed_outputs(case.model, case.opset), case.model.graph.output
    return {
        "leaves": list(float_leaves(case.model, case.feeds)),
        "variables": variables(case),
        "fixed outputs": [i for i, output in enumerate(outputs) if output.name in fixed],
        "gradient tolerance": tolerance_for(case, target.tolerances),
    }


def _unchecked(case: Case) -> Arrays:
    return [np.full(x.shape, np.nan) for x in float_leaves(case.model, case.feeds).values()]


def _of_target(
    judge: Judge,
    case: Case,
    model: bytes,
    cotangents: Arrays,
    names: list[str],
    timeout: float | None,
) -> Gradients | CallError:
    """Without the gradients that the target computes, but cannot tell apart."""
    feeds = {name: wire.packed(array) for name, array in case.feeds.items()}
    arguments = model, feeds, [wire.packed(array) for array in cotangents], names
    reply = judge.sandbox.call("gradients", *arguments, timeout=timeout or judge.target.timeout)
    if isinstance(reply, CallError):
        return reply
    leaves = float_leaves(case.model, case.feeds)
    return {
        name: doubles(wire.unpacked(reply[name])) if name in reply else np.zeros(leaves[name].shape)
        for name in names
        if reply.get(name, True) is not None
    }


class _Check:
    """Finds the slopes of a sample of each variable's elements."""

    def __init__(self, judge: Judge, case: Case, cotangents: Arrays, actual: Gradients) -> None:
        self._leaves = float_leaves(case.model, case.feeds)
        self._cotangents, self._actual = cotangents, actual
        self._tolerance = tolerance_for(case, judge.target.tolerances)

    def expected(self, slopes: Slopes, names: list[str]) -> Gradients:
        expected = {name: np.full(x.shape, np.nan) for name, x in self._leaves.items()}
        assert slopes.results is not None
        if not any(y.size for y in slopes.results if is_float(y)):  # A sum of nothing is flat.
            return expected | {name: np.zeros(expected[name].shape) for name in names}
        kinked, unbounded = not all(np.isfinite(doubles(y)).all() for y in slopes.results), []
        for name in names if any(weights.any() for weights in self._cotangents) else ():
            got = self._actual.get(name, expected[name])
            got = got if got.shape == expected[name].shape else expected[name].copy()
            for place in self._places(got, len(names)):
                slope = slopes.rough(name, place, self._cotangents)
                if not (self._is_sure(slope) and self._agrees(slope, got.flat[place])):
                    slope = slopes.careful(name, place, self._cotangents)
                fits = abs(slope.value) < limits(self._leaves[name].dtype.name)[1] / 4
                if self._is_sure(slope) and fits:
                    expected[name].flat[place] = slope.value
                    unbounded += [(name, place)] * (not np.isfinite(got.flat[place]))
                else:
                    kinked = True
        # Autograd may rightly give NaN at a singularity, and carry it into other elements.
        for name, place in unbounded if kinked and self._actual else ():
            expected[name].flat[place] = np.nan
        return expected

    def disputed(self, slopes: Slopes, expected: Gradients) -> bool:
        """Whether a second oracle is sure of another slope, where the target differs."""
        for name, got in self._actual.items():
            if got.shape == expected[name].shape:
                for place in np.flatnonzero(within(self._tolerance).wrong(got, expected[name])):
                    slope = slopes.careful(name, int(place), self._cotangents)
                    if self._is_sure(slope) and not self._agrees(slope, expected[name].flat[place]):
                        return True
        return False

    def _is_sure(self, slope: Slope) -> bool:
        return slope.error <= self._tolerance / 2 * max(abs(slope.value), ELEMENT_FLOOR)

    def _agrees(self, slope: Slope, value: float) -> bool:
        return abs(slope.value - value) <= self._tolerance * max(abs(slope.value), ELEMENT_FLOOR)

    def _places(self, got: np.ndarray, tensors: int) -> list[int]:
        """All of a small tensor. Of a larger one, the target's extremes and an even spread."""
        large = sum(x.size for x in self._leaves.values()) > 200
        count = max((_ELEMENTS_OF_LARGE if large else _ELEMENTS) // tensors, 5)
        if got.size <= count:
            return list(range(got.size))
        extremes = [int(np.argmax(got)), int(np.argmin(got)), int(np.argmin(np.abs(got)))]
        spread = np.linspace(0, got.size - 1, count - len(extremes)).astype(int).tolist()
        return sorted({*extremes, *spread})


def within(error: float) -> Tolerance:
    return Tolerance("slope", {"float64": error})


def _differences(actual: Gradients, expected: Gradients, error: float) -> Iterator[Difference]:
    for name, got in actual.items():
        want, output = expected[name], list(expected).index(name)
        if got.shape != want.shape:
            yield Difference(Kind.GRADIENT, output, shapes=(got.shape, want.shape), variable=name)
        elif (wrong := within(error).wrong(got, want)).any():
            found = worst_of(got, want, wrong, output)
            yield replace(
                found,
                kind=Kind.GRADIENT,
                actual=f"{got[found.index]:.7g}",
                expected=f"{want[found.index]:.7g}",
                size=int((~np.isnan(want)).sum()),
                variable=name,
            )


def _compared(
    judge: Judge, case: Case, model: bytes, actual: Gradients | CallError, expected: Gradients
) -> Verdict:
    error, slopes = tolerance_for(case, judge.target.tolerances), list(expected.values())
    if isinstance(actual, CallError):
        return judge.compared(case, actual, Answer("", slopes, model), within(error))
    shown = [actual.get(name, np.full(want.shape, np.nan)) for name, want in expected.items()]
    verdict = Verdict(
        Outcome.PASS, model=model, expected=slopes, actual=shown, tolerance=within(error)
    )
    if found := next(_differences(actual, expected, error), None):
        failed = replace(verdict, outcome=Outcome.FAIL, symptom=Symptom(Kind.GRADIENT))
        return replace(failed, detail=found.message, difference=found)
    # Of an empty tensor's gradient, the shape is all there is.
    slopeless = [np.isnan(expected[name]).all() for name in actual if expected[name].size]
    if not actual or (slopeless and all(slopeless)):
        reason = "no element has a sure slope: each is at a kink, a tie or a singularity"
        return replace(verdict, outcome=Outcome.UNDECIDED, detail=reason)
    return verdict


def _only_rounding(
    judge: Judge,
    case: Case,
    cotangents: Arrays,
    actual: Gradients,
    expected: Gradients,
    timeout: float | None,
) -> bool:
    """Whether large terms may have cancelled, and the target is right in float64."""
    leaves = float_leaves(case.model, case.feeds).values()
    arrays = [*leaves, *(x for node in case.nodes for x in node.arrays if is_float(x))]
    sizes = np.abs(np.concatenate([doubles(x).ravel() for x in arrays]))
    moderate = np.all((sizes == 0) | ((sizes >= _MODERATE[0]) & (sizes <= _MODERATE[1])))
    tolerance = tolerance_for(case, judge.target.tolerances)
    if moderate and any(_differences(actual, expected, min(30 * tolerance, 0.9))):
        return False
    if all(x.dtype == np.float64 for x in arrays):
        return False
    narrow = TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT
    model, feeds = retyping.retyped(case.model, case.feeds, narrow, TensorProto.DOUBLE)
    for output, y in zip(model.graph.output, cotangents, strict=True):
        dtype = TensorProto.DOUBLE if is_float(y) else onnx_type(y.dtype.name)
        output.type.tensor_type.elem_type = dtype
        output.type.tensor_type.shape.SetInParent()
        for size in y.shape:
            output.type.tensor_type.shape.dim.add(dim_value=size)
    wide = [doubles(y) if is_float(y) else y for y in cotangents]
    twin = Case(model, feeds, case.nodes)
    precise = _of_target(judge, twin, twin.serialized, wide, list(actual), timeout)
    if isinstance(precise, CallError):
        return not moderate
    return not any(_differences(precise, expected, tolerance))
