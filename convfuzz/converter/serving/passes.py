"""The order of the passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from paddle import pir

from convfuzz.converter.serving.attention import bare_softmaxes, fold_transposes, split_queries
from convfuzz.converter.serving.elements import filled_values
from convfuzz.converter.serving.fold_activations import bare_pools, fold_activations
from convfuzz.converter.serving.fold_affine import fold_affine
from convfuzz.converter.serving.gelus import bare_gelus
from convfuzz.converter.serving.onednn.aliases import keep_from_aliases
from convfuzz.converter.serving.onednn.decoders import spare_decoders
from convfuzz.converter.serving.onednn.fusions import keep_from_fc, keep_from_fusions
from convfuzz.converter.serving.onednn.kernels import keep_from_kernels
from convfuzz.converter.serving.onednn.layouts import keep_from_layouts
from convfuzz.converter.serving.onednn.lists import guard_lists
from convfuzz.converter.serving.onednn.stand_ins import keep_from_empties
from convfuzz.converter.serving.program import Key, Op, prune
from convfuzz.converter.serving.sharing import join_checks, share_values
from convfuzz.converter.serving.signals import lift_signals
from convfuzz.converter.tensor.mode import Trace


def for_an_export(block: Any, trace: Trace) -> list[str]:
    """Returns the names of the parameters that the program reads."""
    prune(block)
    fold_transposes(block.ops)
    share_values(block)
    prune(block)
    lift_signals(block.ops)
    prune(block)
    fold_affine(block.ops)
    bare_pools(block.ops)
    prune(block)
    fold_activations(block.ops)
    split_queries(block.ops)
    trace.may_drop_nan |= bare_gelus(block.ops)
    prune(block)
    trace.made.clear()  # Some are pruned.
    filled = filled_values(block.ops)
    keep_from_empties(block.ops, filled, trace.regular, differentiable=False)
    prune(block)
    trace.may_drop_nan |= bare_softmaxes(block.ops, filled)
    prune(block)
    spare_decoders(block, filled)
    prune(block)
    keep_from_kernels(block.ops, filled, trace.may_drop_nan, differentiable=False)
    prune(block)
    keep_from_fc(block.ops)
    keep_from_layouts(block.ops)
    keep_from_aliases(block.ops)
    share_values(block)
    join_checks(block)
    used = prune(block)
    keep_from_fusions(block.ops, differentiable=False)
    guard_lists(block.ops)
    return used


def for_a_layer(ops: Callable[[], list[Op]], trace: Trace) -> None:
    """For the ops that a layer has added to a program of `paddle.jit`, which may yet train."""
    end = pir.get_current_insertion_point()
    filled: set[Key] = set()
    keep_from_empties(ops(), filled, trace.regular, differentiable=True)
    keep_from_kernels(ops(), filled, trace.may_drop_nan, differentiable=True)
    keep_from_layouts(ops())
    keep_from_aliases(ops())
    keep_from_fusions(ops(), differentiable=True)
    guard_lists(ops())
    pir.set_insertion_point(end)
