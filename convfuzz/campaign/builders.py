"""The builder of cases for each subject of a plan."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from convfuzz.campaign.units import Context, Subject
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, known_defect, on_threshold
from convfuzz.triage.knowledge import Knowledge
from convfuzz.triage.shrinking import fingerprint
from convfuzz.verdicts.consensus import Answer, Oracles
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Test
from convfuzz_strategies.cases import Builder, one_node
from convfuzz_strategies.graph import Case
from convfuzz_strategies.grower import grown
from convfuzz_strategies.patterns.registry import PATTERNS
from convfuzz_strategies.registry import recipes
from convfuzz_strategies.schemas import versions


def subject_names(graphs: bool = False) -> list[str]:
    """All that can be fuzzed. Graphs grow from ops alone."""
    return [*recipes(), *(() if graphs else PATTERNS)]


def opset_groups(name: str, opsets: Sequence[int]) -> list[list[int]]:
    """The opsets in which a subject exists, grouped by its schema version."""
    if name in PATTERNS:
        return list(PATTERNS[name].idiom.versions(opsets).values())
    return list(versions(name, opsets).values())


def lone_builder(context: Context, subject: Subject, opsets: Sequence[int]) -> Builder | None:
    """None if the op or pattern is in none of these opsets."""
    name, dtypes = subject.name, context.plan.dtypes
    if not (name in recipes() or name in PATTERNS) or not opset_groups(name, opsets):
        return None
    if name in recipes():
        return KINDS[subject.test].adapted(one_node(name, opsets, dtypes))
    if subject.test == Test.INVALID:  # A pattern breaks the rules of its idiom, not of one node.
        return PATTERNS[name].builder(opsets, dtypes, invalid=True)
    return KINDS[subject.test].adapted(PATTERNS[name].builder(opsets, dtypes))


def graph_builder(context: Context, subject: Subject, oracles: Oracles, steer: bool) -> Builder:
    """With `steer`, graphs leave out every known fault, which would mask the faults after it."""
    plan, cache = context.plan, dict[tuple[str, bytes], Sequence[np.ndarray] | None]()

    def evaluate(oracle: str, case: Case) -> Sequence[np.ndarray] | None:
        key = oracle, fingerprint(case)
        if key not in cache:
            doubtful = known_defect(oracle, case.nodes) or on_threshold(case.nodes)
            answer = None if doubtful else oracles.ask(oracle, case.serialized, case.feeds)
            cache[key] = answer.results if isinstance(answer, Answer) else None
        return cache[key]

    known = Knowledge(context.known if steer else (), subject.test)
    ops = [op for op in plan.names if op in recipes() and op not in context.unsupported]
    return grown(
        subject.name,
        ops or [subject.name],
        plan.opsets,
        plan.dtypes,
        [functools.partial(evaluate, oracle) for oracle in (RUNTIME, REFERENCE)],
        lambda nodes: not known.in_last_node(nodes),
    )
