"""Makes a finding of a failing case."""

from __future__ import annotations

from dataclasses import replace

import onnx

from convfuzz.targets.target import Target
from convfuzz.triage.conditions import Needs
from convfuzz.triage.finding import ANY_OP, Finding, Trigger, finding_id
from convfuzz.triage.profiles import profile_of
from convfuzz.triage.sighting import Sighting
from convfuzz.triage.titles import Cause, heading, is_incidental
from convfuzz.verdicts.calls import judged_call
from convfuzz.verdicts.reproducers import reproducer_of
from convfuzz.verdicts.verdict import Test, Verdict
from convfuzz_schemas import op_name
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.graphs.grower import NEUTRAL
from convfuzz_strategies.traits.nodes import graph_traits, role_of
from convfuzz_strategies.traits.predicates import YES, Role
from convfuzz_strategies.traits.usage import usage_traits
from convfuzz_strategies.usage.plain import computing_nodes

NOT_SHRUNK = " (not shrunk)"


def unshrunk(
    target: Target, test: Test, case: Case, verdict: Verdict, ending: str = NOT_SHRUNK
) -> Finding:
    """What is reported of a failure if it is never shrunk."""
    assert verdict.symptom is not None
    case = judged_call(case, verdict)
    profile, model = profile_of(case), onnx.ModelProto.FromString(verdict.model)
    ops = [op_name(node, case.opset) for node in computing_nodes(model) or model.graph.node]
    # A node of an unknown domain has no view.
    blamed = max(reversed(case.nodes), key=lambda node: node.op != NEUTRAL, default=None)
    op = case.pattern or (blamed.op if blamed else ops[-1] if ops else NEUTRAL)
    trigger = Trigger(profile.scope, test, verdict.symptom, graph=profile.graph)
    return Finding(
        id=finding_id(target, trigger, None),
        title=heading(profile, test, verdict) + ending,
        target=target.name,
        mode=target.mode,
        op=op,
        ops=tuple(sorted(set(ops))),
        nodes=len(ops),
        trigger=trigger,
        detail=verdict.detail,
        traits=profile.by_key,
        shrunk=False,
        trace=verdict.trace,
        oracles=verdict.oracles,
        lone=verdict.lone,
        reproducer=reproducer_of(case, verdict),
        seen=Sighting(
            affects=(op,), opsets=(case.opset,), dtypes=(profile.dtype,) if profile.dtype else ()
        ),
    )


def shrunk(
    target: Target,
    test: Test,
    case: Case,
    verdict: Verdict,
    conditions: Needs,
    cause: Cause | None = None,
    any_op: bool = False,
) -> Finding:
    finding, profile = unshrunk(target, test, case, verdict), profile_of(judged_call(case, verdict))
    causes = [t for t in conditions if case.nodes and role_of(t, case.nodes[-1]) is Role.CAUSE]
    causes = [trait for trait in causes if not is_incidental(trait, conditions[trait])]
    trigger = replace(
        finding.trigger,
        scope=ANY_OP if any_op else profile.scope,
        when=({trait.key: values for trait, values in conditions.items()},),
        causes={trait.key: trait.subject for trait in causes},
    )
    title = heading(profile, test, verdict, any_op)
    title += (cause or Cause(conditions)).words(profile.traits, verdict)
    name = finding_id(target, trigger, finding.traits)
    return replace(finding, id=name, title=title, trigger=trigger, shrunk=True)


def links_of(case: Case) -> Needs:
    """What nodes that fail only together need: to be joined as they are, and written so."""
    links = sorted(graph_traits(case.nodes), key=lambda link: link.key)
    return dict.fromkeys([*usage_traits(case), *links], (YES,))
