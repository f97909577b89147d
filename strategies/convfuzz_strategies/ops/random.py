"""Random numbers, whose results are checked for their range and rough distribution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.schemas import FLOATS, onnx_type
from convfuzz_strategies.registry import FreeResult, recipe
from convfuzz_strategies.traits.view import NodeView

_SAMPLES = 4096
"""Enough to tell a share from one that is 0.06 away."""

_FALSE_ALARM = 1e-11
"""For one test. No case makes more than a hundred."""


def _margin(samples: int) -> float:
    """How far an observed share may stray: the bound of Hoeffding, and of Dvoretzky et al."""
    return math.sqrt(math.log(2 / _FALSE_ALARM) / (2 * samples))


def _relative_error(y: np.ndarray) -> float:
    """Never below that of float32, in which many generators work."""
    return max(4 * float(ml_dtypes.finfo(y.dtype).eps), 1e-6)


def _sorted(y: np.ndarray) -> np.ndarray:
    return np.sort(y.astype(np.float64), None)


def _misfit(
    values: np.ndarray, error: Any, share_below: Callable[[np.ndarray], np.ndarray]
) -> str | None:
    """Compares sorted values, each within `error` of the number drawn, with a distribution."""
    if not values.size:
        return None
    seen = np.arange(values.size + 1) / values.size
    excess = np.max(seen[1:] - share_below(values + error))
    gap = max(excess, np.max(share_below(values - error) - seen[:-1]))
    if gap > _margin(values.size):
        return f"the values' distribution is off by a share of {gap:.2f}"
    return None


def _check_uniform(node: NodeView, results: Sequence[np.ndarray]) -> str | None:
    values, low, high = _sorted(results[0]), node.get("low"), node.get("high")
    error = _relative_error(results[0]) * max(abs(low), abs(high))
    if not np.all((values >= low - error) & (values <= high + error)):
        return f"a value is outside the range from {low} to {high}"
    return _misfit(values, error, lambda v: (v - low) / (high - low)) if low < high else None


def _check_normal(node: NodeView, results: Sequence[np.ndarray]) -> str | None:
    values, mean, scale = _sorted(results[0]), node.get("mean"), node.get("scale")
    error = _relative_error(results[0]) * (abs(mean) + np.abs(values))
    if not np.all(np.isfinite(values) & (np.abs(values - mean) <= 10 * scale + error)):
        return "a value is more than ten standard deviations from the mean"
    erf = np.vectorize(math.erf)
    return _misfit(values, error, lambda v: (1 + erf((v - mean) / scale / math.sqrt(2))) / 2)


def _off_chance(hits: np.ndarray, chances: np.ndarray, what: str) -> str | None:
    if np.any(hits & (chances == 0)) or np.any(~hits & (chances == 1)):
        return f"an element that was certain to be {what}, or not to be, is otherwise"
    # Taken together, errors in the low and the high chances could cancel.
    for group in (chances < 0.5, chances >= 0.5):
        if count := int(group.sum()):
            seen, expected = hits[group].mean(), chances[group].mean()
            if abs(seen - expected) > _margin(count) + 0.01:
                return f"a share of {seen:.2f} is {what}, expected {expected:.2f}"
    return None


def _check_bernoulli(node: NodeView, results: Sequence[np.ndarray]) -> str | None:
    values = results[0].astype(np.float64).ravel()
    if not np.all((values == 0) | (values == 1)):
        return "a value is neither 0 nor 1"
    return _off_chance(values == 1, node.x.astype(np.float64).ravel(), "1")


def _check_multinomial(node: NodeView, results: Sequence[np.ndarray]) -> str | None:
    if results[0].shape != (len(node.x), node.get("sample_size")):
        return "there is not one row of samples for each row of the input"
    for logits, drawn in zip(node.x.astype(np.float64), results[0], strict=True):
        if np.any((drawn < 0) | (drawn >= logits.size)) or np.any(logits[drawn] == -np.inf):
            return "a class was drawn that does not exist or has no chance"
        weights = np.exp(logits - logits.max())
        below = np.cumsum(weights) / weights.sum()
        seen = np.cumsum(np.bincount(drawn, minlength=logits.size)) / drawn.size
        if (gap := np.abs(seen - below).max()) > _margin(drawn.size) + 0.01:
            return f"the classes' distribution is off by a share of {gap:.2f}"
    return None


def _drops(node: NodeView) -> bool:
    return bool(node.get("training_mode", False)) and float(node.get("ratio", 0.5)) > 0


def _check_dropout(node: NodeView, results: Sequence[np.ndarray]) -> str | None:
    if any(result.shape != node.x.shape for result in results):
        return "a result has another shape than the data"
    given = node.get("ratio", np.float32(0.5))
    ratio, relative = float(given), max(_relative_error(results[0]), _relative_error(given))
    x, y = (array.astype(np.float64).ravel() for array in (node.x, results[0]))
    kept = results[1].astype(bool).ravel() if len(results) > 1 else y != 0
    if not np.allclose(y, x * kept / (1 - ratio), rtol=relative / (1 - ratio), atol=1e-6):
        return "the output is not the masked data over 1 - ratio"
    # Without the mask, a zero does not show whether it was kept.
    kept = kept if len(results) > 1 else kept[np.abs(x) > 1e-4]
    return _off_chance(kept, np.full(kept.size, 1 - ratio), "kept")


def _shape(node: NodeDraw, least_rank: int = 0) -> list[int]:
    """Mostly one with enough elements to show a distribution."""
    shape = node.shape("shape", ranks=(least_rank, 9))
    if shape and 0 not in shape and node.pick("large", (False, True), (1, 4)):
        shape[-1] *= -(-_SAMPLES // math.prod(shape))
    return shape


def _seed(node: NodeDraw) -> None:
    node.attr("seed", [1, 0, 12345])


def _source(node: NodeDraw) -> None:
    """The shape and the dtype: as attributes, or from an input."""
    typed = False
    if node.has("input"):
        typed = node.input(shape=_shape(node)).dtype not in FLOATS
    else:
        node.set("shape", _shape(node, least_rank=1))
    if typed or node.optional("dtype"):
        node.set("dtype", onnx_type(node.dtype("output")))
    _seed(node)


@recipe("RandomUniform", "RandomUniformLike", free=FreeResult(_check_uniform))
def random_uniform(node: NodeDraw) -> None:
    _source(node)
    node.attr("low", [0.0, -1.0, 0.5, -100.0])
    node.attr("high", [1.0, 2.0, 0.75, 100.0])


@recipe("RandomNormal", "RandomNormalLike", free=FreeResult(_check_normal))
def random_normal(node: NodeDraw) -> None:
    _source(node)
    node.attr("mean", [0.0, 1.0, -5.0])
    node.attr("scale", [1.0, 2.0, 0.25, 10.0])


@recipe("Bernoulli", free=FreeResult(_check_bernoulli))
def bernoulli(node: NodeDraw) -> None:
    node.input(shape=_shape(node), low=0, high=1)
    if node.optional("dtype"):
        node.set("dtype", onnx_type(node.dtype("output")))
    _seed(node)


@recipe("Multinomial", free=FreeResult(_check_multinomial))
def multinomial(node: NodeDraw) -> None:
    def usable(logits: np.ndarray) -> np.ndarray:
        kept = np.isfinite(logits) | (logits == -np.inf) & (np.arange(logits.shape[1]) > 0)
        return np.where(kept, logits, 0)

    # No oracle has the op for any other dtype than float32.
    dtypes = node.dtypes("input")
    dtype = node.pick("logits", dtypes, [60 if dtype == "float32" else 1 for dtype in dtypes])
    node.input(dtype=dtype, ranks=(2, 2), min_size=1, fix=usable)
    node.attr("sample_size", [1, 3, _SAMPLES, _SAMPLES // 2])
    if node.optional("dtype"):
        node.set("dtype", onnx_type(node.dtype("output")))
    _seed(node)


@recipe("Dropout", free=FreeResult(_check_dropout, when=_drops))
def dropout(node: NodeDraw) -> None:
    ratios = [0.5, 0.0, 0.25, 0.1, 0.75]
    training = None
    if node.has("training_mode"):
        training = node.pick("training_mode", (None, False, True), (2, 2, 3))
    if training:
        node.input(shape=_shape(node), low=-1000, high=1000)
    else:
        node.input()
    if node.optional("ratio"):
        node.param("ratio", node.pick("ratio", ratios))
    if training is not None:
        node.param("training_mode", training)
    _seed(node)
    node.outputs(1 + (node.version >= 12 and node.flag("mask.wanted", 2)))
