"""Which known fault accounts for a failing case: one of its own subject, or of a node within."""

from __future__ import annotations

from collections.abc import Iterator

from convfuzz.converter.frontend.graphs import copy_of
from convfuzz.oracles.defect_table import REFERENCE, RUNTIME
from convfuzz.triage.finding import Finding
from convfuzz.triage.knowledge import Knowledge, Profile, accounts_for, profile_of
from convfuzz.verdicts.consensus import Answer, Oracles
from convfuzz.verdicts.verdict import Symptom
from convfuzz_strategies.concrete import known_tensors, view_of
from convfuzz_strategies.graph import Case
from convfuzz_strategies.traits import node_traits
from convfuzz_strategies.view import Tensor


def explanation(known: Knowledge, oracles: Oracles, case: Case, symptom: Symptom) -> Finding | None:
    if not known.findings:
        return None
    finding = known.explaining(profile_of(case), symptom)
    if finding or not case.pattern:
        return finding
    ops = {node.op_type for node in case.model.graph.node}
    suspects = [
        f for f in known.findings if f.trigger.scope in ops and accounts_for(f.trigger, symptom)
    ]
    for part in _parts(oracles, case) if suspects else ():
        for suspect in suspects:
            if suspect.trigger.scope == part.scope and suspect.trigger.holds(part.traits):
                return suspect
    return None


def _parts(oracles: Oracles, case: Case) -> Iterator[Profile]:
    """Each node of a pattern, with an oracle's values for the operands that other nodes compute."""
    model, tensors = copy_of(case.model), known_tensors(case.model, case.feeds)
    computed = [name for node in model.graph.node for name in node.output if name not in tensors]
    del model.graph.output[:]
    for name in computed:
        model.graph.output.add(name=name).type.SetInParent()
    answers = (oracles.ask(o, model.SerializeToString(), case.feeds) for o in (RUNTIME, REFERENCE))
    if answer := next((item for item in answers if isinstance(item, Answer)), None):
        for name, array in zip(computed, answer.results, strict=True):
            tensors[name] = Tensor(name, array, "computed")
        views = (view_of(node, case.opset, tensors) for node in model.graph.node)
        yield from (Profile(view.op, node_traits(view)) for view in views if view)
