"""Every recipe draws valid cases in every version, and the builtin converter is right on them."""

import pytest

from convfuzz.triage.shrinking import fingerprint
from convfuzz.verdicts.verdict import Outcome
from convfuzz_schemas import is_contrib
from convfuzz_strategies.cases.printing import model_text
from convfuzz_strategies.cases.seeded import one_node, rebuilt
from convfuzz_strategies.drawing.schemas import PADDLE_DTYPES
from convfuzz_strategies.exclusions.table import excluded
from convfuzz_strategies.registry import recipes
from convfuzz_strategies.traits.nodes import node_traits
from seeded import drawn


def passing(judge, cases):
    """None fails, and none is unsupported."""
    verdicts = [judge.verdict(case, both=False) for case in cases]
    for verdict in verdicts:
        text = f"{verdict.detail}\n{model_text(verdict.model)}"
        assert verdict.outcome in (Outcome.PASS, Outcome.UNDECIDED), text
    return [case for case, v in zip(cases, verdicts, strict=True) if v.outcome == Outcome.PASS]


@pytest.mark.parametrize("op", recipes())
def test_the_converter_is_right_on_drawn_cases(op, judges):
    cases = drawn(op, 10 if is_contrib(op) else 30)  # These have one version each.
    passed = passing(judges["eager"], cases)
    assert len(passed) >= 0.7 * len(cases)  # The rest are those that no oracle decides.
    sample = passed[-1:] if is_contrib(op) else passed[::5]
    assert len(passing(judges["export"], sample)) >= len(sample) - 1
    for case in cases:
        assert not excluded(case.nodes[0])
        assert fingerprint(rebuilt(one_node(op), case.answers)) == fingerprint(case)
    # A trigger can name an attribute only if some trait tells its values apart.
    nodes = [case.nodes[0] for case in cases]
    for name in {name for node in nodes for name in node.attributes}:
        assert any(trait.subject == name for node in nodes for trait in node_traits(node)), name


def test_every_recipe_gets_the_common_variations_for_free():
    nodes = [case.nodes[0] for case in drawn("Unsqueeze", 600)]
    data = [node.inputs[0] for node in nodes]

    assert {tensor.dtype for tensor in data} == set(PADDLE_DTYPES)
    assert {tensor.rank for tensor in data} == set(range(9))
    assert {tensor.form for tensor in data} == {"input", "initializer", "constant", "listed"}
    assert any(tensor.symbolic for tensor in data)
    assert any(tensor.array.size == 0 for tensor in data)
    assert any(not tensor.name.isidentifier() for tensor in data)
    assert all(("axes" in node.attributes) == (node.version < 13) for node in nodes)
    assert {node.inputs[1].form for node in nodes if node.version >= 13} > {"input", "constant"}
