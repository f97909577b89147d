"""Fills tensors from a named profile. Drawing elements one by one is up to 300 times slower."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import ml_dtypes
import numpy as np

from convfuzz_strategies.drawing.schemas import FLOATS, numpy_type

Rounding = Literal["exact", "pointwise", "sums"]

# Each profile with its weight, the plainest first.
_FLOAT = {
    "ramp": 1,
    "signs": 1,
    "uniform": 14,
    "ties": 4,
    "halves": 3,
    "zeros": 2,
    "small": 1,
    "large": 3,
    "limits": 1,
    "inf": 1,
    "nan": 2,
}
_INTEGER = {
    "ramp": 1,
    "signs": 1,
    "uniform": 10,
    "ties": 4,
    "zeros": 2,
    "large": 2,
    "past 2**24": 2,
    "past 2**53": 3,
    "limits": 2,
}
_BOOL = {"ramp": 1, "uniform": 6, "all true": 1, "all false": 1}
_SPECIAL = {"inf": 9, "nan": 5, "minimum": 3, "mask of -inf": 6, "mask of the minimum": 4}

NON_FINITE = frozenset({"inf", "nan"})
EXTREME = frozenset({"limits", "past 2**24", "past 2**53", "large"})


@functools.cache
def profiles(
    dtype: str, without: frozenset[str], special: bool = False
) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The profiles that suit a dtype, and their weights. `special` adds masks and the like."""
    table = dict(_BOOL if dtype == "bool" else _FLOAT if dtype in FLOATS else _INTEGER)
    if special and dtype in FLOATS:
        table |= _SPECIAL
    if dtype not in (*FLOATS, "bool"):
        for name, bits in (("past 2**24", 24), ("past 2**53", 53)):
            if limits(dtype)[1] <= 2**bits:
                del table[name]
    kept = {name: weight for name, weight in table.items() if name not in without}
    return tuple(kept), tuple(kept.values())


@functools.cache
def limits(dtype: str) -> tuple[float, float]:
    """The least and the greatest finite value, as Python ints for an integer dtype."""
    if dtype in FLOATS:
        greatest = float(ml_dtypes.finfo(numpy_type(dtype)).max)
        return -greatest, greatest
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def filled(profile: str, dtype: str, shape: Sequence[int], seed: int, nth: int) -> np.ndarray:
    """The `nth` tensor of a case. Tensors of one case differ, even with the same profile."""
    count = math.prod(shape)
    if profile in ("ramp", "signs"):
        flat = np.arange(1, count + 1) * (nth % 4 + 1) % 101
        if dtype == "bool":
            flat = (np.arange(count) + nth + 1) % 2
        elif profile == "signs" and limits(dtype)[0] < 0:
            flat[::2] *= -1
    else:
        random = np.random.Generator(np.random.PCG64(seed * 1009 + nth))
        fill = _booleans if dtype == "bool" else _floats if dtype in FLOATS else _integers
        flat = fill(profile, dtype, count, random)
    return flat.astype(numpy_type(dtype)).reshape(shape)


def _booleans(profile: str, dtype: str, count: int, random: np.random.Generator) -> np.ndarray:
    return random.random(count) < {"uniform": 0.5, "all true": 1, "all false": 0}[profile]


def _floats(profile: str, dtype: str, count: int, random: np.random.Generator) -> np.ndarray:
    base = random.uniform(-3, 3, count)
    if profile == "uniform":
        return base
    if profile == "ties":
        return np.round(base / 2)
    if profile == "halves":
        return np.round(base * 3) / 2
    if profile == "small":
        return base * 10 ** random.uniform(-4 if dtype == "float16" else -9, -1, count)
    if profile == "large":
        return base * 10 ** random.uniform(0.5, 1.8 if dtype == "float16" else 3, count)
    info = ml_dtypes.finfo(numpy_type(dtype))
    specials = {
        "zeros": [0.0, 0.0, -0.0],
        "limits": [*limits(dtype), float(info.smallest_normal), 2.0 ** (info.nmant + 1) - 1],
        "inf": [np.inf, -np.inf],
        "nan": [np.nan],
        "minimum": [limits(dtype)[0]],
        "mask of -inf": [-np.inf],
        "mask of the minimum": [limits(dtype)[0]],
    }
    if profile.startswith("mask"):
        base = np.zeros(count)
    return _sprinkled(base, np.array(specials[profile]), random)


def _integers(profile: str, dtype: str, count: int, random: np.random.Generator) -> np.ndarray:
    least, greatest = (int(limit) for limit in limits(dtype))

    def between(low: int, high: int) -> np.ndarray:
        return random.integers(max(low, least), min(high, greatest), count, dtype, endpoint=True)

    if profile.startswith("past"):
        # Odd numbers here are the first that float32 or float64 cannot hold.
        odd = between(0, 9) * 2 + (2 ** int(profile[-2:]) + 1)
        return _sprinkled(between(-9, 9), np.concatenate([odd, -odd]) if least else odd, random)
    if profile in ("zeros", "limits"):
        specials = [0] if profile == "zeros" else [least, greatest, least + 1, greatest - 1]
        return _sprinkled(between(-3, 3), np.array(specials, dtype), random)
    bound = {"uniform": 9, "ties": 1, "large": 1000}[profile]
    return between(-bound, bound)


def _sprinkled(base: np.ndarray, specials: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """`base` with at least one element, and sometimes most, replaced by one of `specials`."""
    if base.size:
        places = random.random(base.size) < (0.1, 0.4, 0.8)[random.integers(3)]
        places[random.integers(base.size)] = True
        base[places] = specials[random.integers(specials.size, size=places.sum())]
    return base


def fitted(array: np.ndarray, dtype: str, shape: Sequence[int]) -> np.ndarray:
    """Given values in another shape or dtype: cropped where too long, repeated where too short."""
    if array.ndim == len(shape) and array.size:
        for axis, size in enumerate(shape):
            array = array.take(np.arange(size), axis, mode="wrap")
    else:
        array = np.resize(array, shape)
    if dtype not in FLOATS and array.dtype.name in FLOATS:
        array = np.clip(np.nan_to_num(array.astype(np.float64)), -(2**62), 2**62).astype(np.int64)
    with np.errstate(over="ignore"):
        return np.asarray(array.astype(numpy_type(dtype)), order="C")


def bounded(array: np.ndarray, low: float | None, high: float | None) -> np.ndarray:
    """The array with every value finite and within the bounds. Those that were, stay."""
    dtype = array.dtype.name
    if dtype == "bool":
        return array
    least, greatest = limits(dtype)
    lower = least if low is None else max(low, least)
    upper = greatest if high is None else min(high, greatest)
    move: Callable[[float], float]
    if low is not None and high is not None and dtype in FLOATS:
        # The golden ratio spreads whole numbers evenly over the range.
        move = lambda v: lower + (upper - lower) * (0.02 + v * 0.618034 % 0.96)  # noqa: E731
    elif low is not None and high is not None:
        lower, upper = math.ceil(lower), math.floor(upper)
        move = lambda v: lower + (v - lower) % (upper - lower + 1)  # noqa: E731
    elif low is not None:
        move = lambda v: min(lower + abs(v), upper)  # noqa: E731
    else:
        move = lambda v: max(upper - abs(v), lower) if high is not None else v  # noqa: E731
    values = [
        value if lower <= value <= upper else move(value if math.isfinite(value) else 1)
        for value in array.ravel().tolist()
    ]
    return np.array(values, array.dtype).reshape(array.shape)
