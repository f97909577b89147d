"""In a traced program, computes each size and each list of sizes once.

A model with dynamic shapes has thousands of such ops, nearly all alike, and Paddle Inference loads
a program in time that grows with the square of its length. Paddle's own pass for this comes after
a dozen others.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import paddle

_SOURCES = frozenset({"pd_op.full_int_array", "pd_op.full", "pd_op.shape64", "builtin.combine"})
_ARITHMETIC = frozenset(
    f"pd_op.{name}"
    for name in "slice stack add subtract multiply floor_divide remainder maximum minimum where "
    "cast equal not_equal less_than less_equal greater_than greater_equal".split()
)
_SETTINGS = ("value", "dtype", "axes", "axis", "decrease_axis")
# These may write to their operands.
_CARRIERS = ("pd_op.while", "pd_op.array_write_", "cf.yield")


def share_sizes(block: Any) -> None:
    """The repeats are left without readers, for pruning."""
    first: dict[Hashable, Any] = {}
    for op in block.ops:
        name = op.name()
        if name not in _SOURCES and name not in _ARITHMETIC:
            continue
        result = op.result(0)
        if name in _ARITHMETIC and (
            result.ndim > 1 or result.dtype not in (paddle.int64, paddle.bool)
        ):
            continue
        if any(user.name() in _CARRIERS for user in result.all_used_ops()):
            continue
        attributes = op.attrs()
        settings = repr([attributes.get(key) for key in _SETTINGS])
        key = name, settings, str(result.type()), *(source.id for source in op.operands_source())
        if name == "pd_op.full" and result.ndim and result.shape != [1]:
            continue  # A large block of zeros would stay in memory.
        if (earlier := first.setdefault(key, op)) is not op:
            result.replace_all_uses_with(earlier.result(0))
