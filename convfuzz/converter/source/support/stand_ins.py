"""What a written package has in place of the definitions that need onnx, ml_dtypes or convfuzz."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle

from convfuzz.converter.registry import _LOWERINGS, Lowering
from convfuzz.converter.tensor.dtypes import DType, to_numpy

bfloat16 = np.uint16
"""NumPy has no such dtype, and Paddle takes and gives its bits."""


def _register(op: str, lowering: Lowering) -> None:
    _LOWERINGS.setdefault(op, []).append(lowering)


def lowerings() -> Mapping[str, list[Lowering]]:
    return _LOWERINGS


def onnx_name(onnx_type: int) -> str:
    return f"number {onnx_type}"


def to_array(values: Any, dtype: DType) -> np.ndarray:
    if dtype != paddle.bfloat16:
        return np.array(values, to_numpy(dtype))
    # A bfloat16 is the upper half of a float32. Ties go to the even one.
    bits = np.array(values, np.float32).view(np.uint32).astype(np.int64)
    return np.array((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, bfloat16)


def to_list(array: np.ndarray) -> Any:
    if array.dtype == bfloat16:
        array = np.array(array.astype(np.uint32) << 16, np.uint32).view(np.float32)
    return array.tolist()
