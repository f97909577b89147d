"""`run --from`: fuzzes around a user's models, with their nodes, runs of them, and variations."""

from __future__ import annotations

import collections
import itertools
import math
import random
import time
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from convfuzz.baseline.file import Baseline
from convfuzz.campaign.engine.events import Listener, Progressed, Started
from convfuzz.campaign.engine.session import Session
from convfuzz.check import shrinking
from convfuzz.check.checker import expected_for
from convfuzz.check.inputs import Inputs
from convfuzz.check.model import detach_weights
from convfuzz.check.pieces import Pieces
from convfuzz.check.variations import Variations, can_vary
from convfuzz.converter.frontend.graphs import copy_of
from convfuzz.errors import UsageError
from convfuzz.oracles.defect_table import RUNTIME
from convfuzz.sandbox.process import MEMORY, CallError
from convfuzz.store.records import Checked, Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.tolerance import is_float
from convfuzz.verdicts.verdict import Outcome
from convfuzz_strategies.cases.concrete import case_of
from convfuzz_strategies.cases.seeded import rebuilt
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.graphs.walking import reads

_LONGEST_RUN = 4
_ATTEMPTS = 8
_SAVE_EVERY = 0.5


def fuzz_around(
    store: Store,
    plan: Plan,
    models: Sequence[onnx.ModelProto],
    baseline: Baseline,
    listener: Listener,
) -> Summary:
    """First each distinct node as it is, then each distinct run, then variations of all in turn."""
    with Judge(plan.target, MEMORY + 16 * max(model.ByteSize() for model in models)) as judge:
        parts = [
            _pieces(judge, model, plan.seed, path)
            for model, path in zip(models, plan.sources, strict=True)
        ]
        originals = _distinct(parts, set(plan.names))
        session = Session(store, store.create_campaign(plan), baseline, listener)
        with store.claimed(session.campaign):
            listener(Started(session.campaign, plan))
            session.ledger.versions = judge.versions()
            session.recognise_stored()
            started = saved = time.monotonic()
            state = State.DONE
            try:
                for case, original in _cases(originals, plan):
                    if time.monotonic() - started > (plan.seconds or math.inf):
                        break
                    _judged(session, judge, case, original)
                    if time.monotonic() - saved > _SAVE_EVERY:
                        progress = session.save(
                            State.RUNNING, (saved := time.monotonic()) - started
                        )
                        listener(Progressed(progress, len(session.ledger.findings), 0))
            except KeyboardInterrupt:
                state = State.INTERRUPTED
            session.finish()
            session.save(state, time.monotonic() - started)
    return store.summary(session.campaign)


def _judged(session: Session, judge: Judge, case: Case, original: bool) -> None:
    if shrinking.is_undefined(case):
        return
    # Only onnxruntime can tell whether a variation is valid: the reference answers most anything.
    if original or judge.poll(case, both=False).notes[RUNTIME] == "answered":
        verdict = judge.verdict(case, both=False)
        if original or verdict.outcome != Outcome.UNDECIDED:
            shrinking.add_case(session, judge, case, verdict)


def _pieces(judge: Judge, model: onnx.ModelProto, seed: int, path: str) -> Pieces:
    expected = expected_for(judge, model, Inputs(model, {}, {}, seed, (), detach_weights(model)))
    if isinstance(expected, Checked):
        raise UsageError(f"{path}: {expected.message}")
    if isinstance(pieces := expected.pieces(), CallError):
        raise UsageError(f"{path}: the oracle cannot show each node's results ({pieces})")
    return pieces


def _distinct(parts: Sequence[Pieces], ops: set[str]) -> list[Case]:
    """The nodes of these ops, then the runs that start at one."""
    found: dict[tuple[object, ...], Case] = {}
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
                found[key] = pieces.case(run)
    return list(found.values())


def _outline(pieces: Pieces, index: int) -> object:
    node = pieces.nodes[index]
    operands = (t for view in pieces.views(index) for t in view.inputs if t)
    outlines = [(t.dtype, t.shape, t.form, t.parameter and t.array.tobytes()) for t in operands]
    return node.op_type, *(attribute.SerializeToString() for attribute in node.attribute), *outlines


def _cases(originals: Sequence[Case], plan: Plan) -> Iterator[tuple[Case, bool]]:
    """Each with whether it is an original. Each op gets `max_examples` variations."""
    yield from ((case, True) for case in originals)
    by_op, chance = collections.defaultdict(list), random.Random(plan.seed)
    for case in originals:
        by_op[case.nodes[0].op if case.nodes else ""].append(case)
    for _ in range(plan.max_examples) if plan.max_examples else itertools.count():
        for cases in by_op.values():
            varied = (_varied(chance.choice(cases), chance) for _ in range(_ATTEMPTS))
            yield from ((case, False) for case in itertools.islice(filter(None, varied), 1))


def _varied(case: Case, chance: random.Random) -> Case | None:
    if can_vary(case) and chance.random() < 0.5:
        real = (builder := Variations(case)).real()
        if real is None:
            return None
        choices = [
            c for c in real.choices if len(c.options) > 1 and not c.label.endswith(".values")
        ]
        changed = chance.sample(choices, min(chance.randint(1, 2), len(choices)))
        return rebuilt(
            builder, {**real.answers, **{c.label: chance.choice(c.options) for c in changed}}
        )
    model, feeds = copy_of(case.model), dict(case.feeds)
    noise, grown = np.random.default_rng(chance.getrandbits(32)), chance.choice([-1, 0, 0, 1, 2])
    axis = chance.choice([0, -1, -2]) if len(case.nodes) == 1 else 0
    for info in (info for info in model.graph.input if info.name in feeds):
        x = feeds[info.name]
        if grown and x.ndim > 1 and x.size and x.shape[axis] + grown > 0:
            x = x.take(np.arange(x.shape[axis] + grown) % x.shape[axis], axis)
            info.type.tensor_type.shape.dim[axis].dim_value = x.shape[axis]
        if is_float(x):  # Shuffled and scaled, they keep their signs and so stay valid.
            x = (noise.permuted(x) * chance.choice([1, 0.5, 0.01, 4])).astype(x.dtype)
        feeds[info.name] = np.asarray(x)
    return case_of(model, feeds)
