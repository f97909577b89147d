"""Values that an export knows in whole or in part while it is being built.

They are put into the program only when a lowering needs them as tensors. So sizes that are fixed in
the model stay fixed, and a size that is not stays the same `Sym` wherever the model moves it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from convfuzz.converter.sizes.arithmetic import Dim, fixed
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import constant_array
from convfuzz.converter.tensor.symbols import scalar, vector


@dataclass(frozen=True, eq=False)
class StaticValue:
    array: np.ndarray
    weight: bool = False
    """What is computed from a large weight is not stored."""


@dataclass(frozen=True, eq=False)
class Sizes:
    """A small int64 tensor, of which some elements are known only at run time."""

    values: list[Dim]
    shape: tuple[int, ...]


def sizes_or_known(values: list[Dim], shape: tuple[int, ...]) -> Sizes | StaticValue:
    ints = fixed(values)
    return (
        Sizes(values, shape)
        if ints is None
        else StaticValue(np.array(ints, np.int64).reshape(shape))
    )


def materialized(value: Any) -> Any:
    if isinstance(value, StaticValue):
        return constant_array(value.array)
    if isinstance(value, Sizes):
        values, shape = value.values, value.shape
        return tensor_ops.reshape(vector(values), shape) if shape else scalar(values[0])
    return value
