"""The builder of cases for each subject of a plan."""

from __future__ import annotations

from collections.abc import Sequence

from convfuzz.campaign.engine.units import Context, Subject
from convfuzz.oracles.client import Oracles
from convfuzz.triage.knowledge import Knowledge
from convfuzz.verdicts.evaluation import Evaluation
from convfuzz.verdicts.kinds import KINDS
from convfuzz_schemas import DOMAINS
from convfuzz_strategies.blocks.cases import lone_block
from convfuzz_strategies.blocks.registry import blocks
from convfuzz_strategies.cases.seeded import Builder
from convfuzz_strategies.cases.subjects import opset_groups, subject_names, valid_cases
from convfuzz_strategies.graphs.grower import grown
from convfuzz_strategies.patterns.registry import PATTERNS


def is_idiom(name: str) -> bool:
    """Whether a subject is made of several nodes."""
    return name in PATTERNS or name in blocks()


def has_cases(subject: Subject, opsets: Sequence[int]) -> bool:
    tested = subject.name not in blocks() or KINDS[subject.test].on_graphs
    return tested and bool(opset_groups(subject.name, opsets))


def lone_builder(
    context: Context, subject: Subject, opsets: Sequence[int], oracles: Oracles
) -> Builder | None:
    """None if the subject is in none of these opsets."""
    name, dtypes, kind = subject.name, context.plan.dtypes, KINDS[subject.test]
    if name not in subject_names(domains=DOMAINS) or not has_cases(subject, opsets):
        return None
    if name in PATTERNS:
        return kind.pattern_builder(name, opsets, dtypes)
    if name in blocks():
        return kind.adapted(lone_block(name, opsets, dtypes, Evaluation(oracles).evaluators))
    return kind.adapted(valid_cases(name, opsets, dtypes))


def graph_builder(context: Context, subject: Subject, oracles: Oracles, steer: bool) -> Builder:
    """With `steer`, graphs leave out every known fault, which would mask the faults after it."""
    plan = context.plan
    known = Knowledge(context.found if steer else (), subject.test)
    ops = [op for op in plan.names if op not in context.unsupported]
    builder = grown(
        subject.name,
        ops or [subject.name],
        plan.opsets,
        plan.dtypes,
        Evaluation(oracles).evaluators,
        lambda nodes: not known.in_last_node(nodes),
    )
    return KINDS[subject.test].adapted(builder)
