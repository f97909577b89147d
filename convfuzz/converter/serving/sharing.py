"""Computes each value of a traced program once.

A model with dynamic shapes repeats its sizes, masks and positions in every layer, and Paddle
Inference loads a program in time that grows with the square of its length. Paddle's own pass for
this comes after a dozen others, which would judge a value by too few of its readers.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Hashable
from typing import Any

from paddle import _C_ops

from convfuzz.converter.serving import program
from convfuzz.converter.serving.program import Op, kind

_DISTINCT = program.VARYING | {"assign", "builtin.parameter", "fetch"}
_NO_SETTINGS = ("op_callstack", "struct_name", "stop_gradient", "origin_id", "op_type", "var_name")
"""The last two are the words of a check. Of two with one condition, only the first can fail."""


def share_values(block: Any) -> None:
    """The repeats are left without readers, for pruning."""
    written = {
        x.id for op in program.walk(block.ops) if _may_write(op) for x in program.tensors_read(op)
    }
    _share(block, ChainMap(), written)


def join_checks(block: Any) -> None:
    """One assert keeps all the checks of a block from being pruned. Each stays in its place."""
    for op in block.ops:
        for inner in op.blocks():
            join_checks(inner)
    asserts = [op for op in block.ops if kind(op) == "assert"]
    asserts = [op for op in asserts if program.number(op.operand_source(0)) == 1]
    if asserts:
        counts = [x for op in asserts for x in program.parts_of(op.operand_source(1))]
        program.feed(asserts[-1].operand(1), lambda _: _C_ops.builtin_combine(counts))
    for op in asserts[:-1]:
        block.remove_op(op)


def _may_write(op: Op) -> bool:
    return kind(op).endswith("_") or kind(op) in ("while", "cf.yield")


def _share(block: Any, first: ChainMap[Hashable, Op], written: Collection[int]) -> None:
    for op in block.ops:
        for inner in op.blocks():
            _share(inner, first.new_child(), written)
        name, operands, results = kind(op), op.operands_source(), op.results()
        if name == "assign" and kind(copy := operands[0].get_defining_op()) == "assign":
            original = copy.operand_source(0)
            if original.id not in written and operands[0].id not in written:
                op.operand(0).set_source(original)  # One copy is enough.
        if name in _DISTINCT or name.endswith("_") or op.num_regions() or not results:
            continue
        values = [x for x in (*operands, *results) if x.initialized()]
        if any(x.id in written or x.is_dense_tensor_array_type() for x in values):
            continue
        settings = [item for item in op.attrs().items() if item[0] not in _NO_SETTINGS]
        # Lowerings may have told two equal ops different shapes.
        types = [str(y.type()) for y in results if y.initialized()]
        key = name, repr(sorted(settings)), *types, *(x.initialized() and x.id for x in operands)
        if key in (first.maps[0] if name == "builtin.combine" else first):  # See lists.py.
            op.replace_all_uses_with(first[key].results())
        else:
            first[key] = op
