"""Makes a finding of a failing case."""

from __future__ import annotations

from dataclasses import replace

import onnx

from convfuzz.targets.target import Target
from convfuzz.triage.finding import Finding, Trigger, finding_id
from convfuzz.triage.profiles import profile_of
from convfuzz.triage.titles import title
from convfuzz.verdicts.calls import judged_call
from convfuzz.verdicts.reproducers import reproducer_of
from convfuzz.verdicts.verdict import Test, Verdict
from convfuzz_schemas import op_name
from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.graphs.grower import NEUTRAL
from convfuzz_strategies.traits.nodes import graph_traits
from convfuzz_strategies.traits.predicates import YES
from convfuzz_strategies.usage.plain import computing_nodes


def found(
    target: Target, case: Case, verdict: Verdict, trigger: Trigger, shrunk: bool = True
) -> Finding:
    """The finding that has this case as its reproducer."""
    case = judged_call(case, verdict)
    profile, model = profile_of(case), onnx.ModelProto.FromString(verdict.model)
    ops = [op_name(node, case.opset) for node in computing_nodes(model) or model.graph.node]
    # A node of an unknown domain has no view.
    blamed = max(reversed(case.nodes), key=lambda node: node.op != NEUTRAL, default=None)
    op = case.pattern or (blamed.op if blamed else ops[-1] if ops else NEUTRAL)
    dtypes = [profile.dtype] if profile.dtype else []
    finding = Finding(
        id=finding_id(target, trigger, profile.traits if shrunk else None),
        title="",
        target=target.name,
        mode=target.mode,
        op=op,
        ops=tuple(sorted(set(ops))),
        nodes=len(ops),
        trigger=trigger,
        detail=verdict.detail,
        traits=profile.traits,
        difference=verdict.difference,
        affects=(op,),
        opsets=(case.opset,),
        dtypes=tuple(dtypes),
        shrunk=shrunk,
        trace=verdict.trace,
        oracles=verdict.oracles,
        lone=verdict.lone,
        reproducer=reproducer_of(case, verdict),
    )
    return replace(finding, title=title(finding))


def unshrunk(target: Target, test: Test, case: Case, verdict: Verdict) -> Finding:
    """What is reported of a failure if it is never shrunk."""
    assert verdict.symptom is not None
    trigger = Trigger(profile_of(case).scope, test, verdict.symptom, ({},))
    return found(target, case, verdict, trigger, shrunk=False)


def of_graph(target: Target, test: Test, case: Case, verdict: Verdict) -> Finding:
    """For nodes that fail only together. Its trigger is how they are joined."""
    assert verdict.symptom is not None
    links = dict.fromkeys(sorted(graph_traits(case.nodes), key=lambda link: link.key), (YES,))
    return found(
        target, case, verdict, Trigger(profile_of(case).scope, test, verdict.symptom, (links,))
    )
