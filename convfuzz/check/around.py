"""`run --from`: the nodes of a user's models, and runs of them, to fuzz around."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence

import onnx

from convfuzz.check.checker import expected_for
from convfuzz.check.inputs import Inputs
from convfuzz.check.model import detach_weights
from convfuzz.check.pieces import Pieces
from convfuzz.errors import UsageError
from convfuzz.sandbox.process import MEMORY, CallError
from convfuzz.store.records import Checked, Plan
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.reproducers import ran
from convfuzz.verdicts.verdict import Reproducer
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.graphs.walking import reads

_LONGEST_RUN = 4


def originals_of(plan: Plan, models: Sequence[onnx.ModelProto]) -> dict[str, list[Reproducer]]:
    """By op, each distinct node, and then each distinct run that starts at one."""
    with Judge(plan.target, MEMORY + 16 * max(model.ByteSize() for model in models)) as judge:
        parts = [
            _pieces(judge, model, plan.seed, path)
            for model, path in zip(models, plan.sources, strict=True)
        ]
        originals = collections.defaultdict(list)
        for op, case in _distinct(parts, set(plan.names)):
            originals[op].append(ran(case.serialized, [case.feeds]))
    return dict(originals)


def _pieces(judge: Judge, model: onnx.ModelProto, seed: int, path: str) -> Pieces:
    expected = expected_for(judge, model, Inputs(model, {}, {}, seed, (), detach_weights(model)))
    if isinstance(expected, Checked):
        raise UsageError(f"{path}: {expected.message}")
    if isinstance(pieces := expected.pieces(), CallError):
        raise UsageError(f"{path}: the oracle cannot show each node's results ({pieces})")
    return pieces


def _distinct(parts: Sequence[Pieces], ops: set[str]) -> list[tuple[str, Case]]:
    found: dict[tuple[object, ...], tuple[str, Case]] = {}
    for length, pieces in itertools.product(range(1, _LONGEST_RUN + 1), parts):
        readers = collections.defaultdict(list)
        for index in pieces.testable:
            for name in reads(pieces.nodes[index]):
                readers[name].append(index)
        for first in (i for i in pieces.testable if pieces.op(i) in ops):
            run = [first]
            while len(run) < length and (following := readers[pieces.nodes[run[-1]].output[0]]):
                run.append(following[0])
            key = tuple(_outline(pieces, index) for index in run)
            if key not in found:
                found[key] = pieces.op(first), pieces.case(run)
    return list(found.values())


def _outline(pieces: Pieces, index: int) -> object:
    node = pieces.nodes[index]
    operands = (t for view in pieces.views(index) for t in view.inputs if t)
    outlines = [(t.dtype, t.shape, t.form, t.parameter and t.array.tobytes()) for t in operands]
    return node.op_type, *(attribute.SerializeToString() for attribute in node.attribute), *outlines
