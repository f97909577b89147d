"""Grown graphs have the structures that exporters write, and can be rebuilt without them."""

import itertools

import numpy as np
import pytest

from convfuzz.verdicts.evaluation import Evaluation
from convfuzz.verdicts.verdict import Outcome
from convfuzz_strategies.cases.printing import model_text
from convfuzz_strategies.cases.seeded import drawn, rebuilt
from convfuzz_strategies.graphs.grower import grown
from convfuzz_strategies.traits.nodes import graph_traits
from convfuzz_strategies.traits.usage import usage_traits
from convfuzz_strategies.usage.variation import varied


@pytest.fixture(scope="module")
def graphs(judges):
    evaluators = Evaluation(judges["eager"].oracles).evaluators

    def graphs(ops, count):
        ops, dtypes = ops.split(), ["float32", "int64", "bool"]
        builder = varied(grown(ops[0], ops, range(13, 19), dtypes, evaluators))
        return builder, list(itertools.islice(filter(None, drawn(builder, 1)), count))

    return graphs


def keys(cases):
    return {t.key for case in cases for t in (*graph_traits(case.nodes), *usage_traits(case))}


def assert_passes(judge, cases):
    verdicts = [judge.verdict(case, both=False) for case in cases]
    for verdict in verdicts:
        assert verdict.symptom is None, f"{verdict.detail}\n{model_text(verdict.model)}"
    assert sum(verdict.outcome == Outcome.PASS for verdict in verdicts) >= 0.9 * len(cases)


def test_any_op_gets_into_a_loop_in_the_forms_of_exporters(graphs):
    _, cases = graphs("Loop Gather Tanh", 80)

    assert keys(cases) >= {
        "Loop encloses Gather",
        "Loop encloses Loop",
        "an operand is computed from the trip number",
        "a Loop's condition is computed from its state",
        "a Loop's counter is a vector",
        "a Loop's state is of no declared rank",
        "a subgraph has an operand from an outer sequence",
        "a function is called in a subgraph",
    }


@pytest.mark.parametrize("op", ["If", "Scan"])
def test_a_body_is_cut_out_without_its_nodes(op, graphs, judges):
    builder, cases = graphs(f"{op} MatMul Add", 15)

    assert f"{op} encloses MatMul" in keys(cases)
    assert_passes(judges["eager"], cases)
    for case in cases:
        assert rebuilt(builder, case.answers).serialized == case.serialized
        bodies = [c.label for c in case.choices if c.label.endswith("/encloses") and c.value]
        cut = {label.replace("encloses", "op"): None for label in bodies}
        assert not any("encloses" in key for key in keys([rebuilt(builder, case.answers | cut)]))


def test_parameters_are_computed_to_their_drawn_values(graphs, judges):
    _, cases = graphs("Range Tile TopK Pad", 40)

    assert keys(cases) >= {"a shape feeds Range", "data feeds Range", "a shape feeds Tile"}
    assert_passes(judges["eager"], cases)
    for case in cases:
        operands = (tensor for node in case.nodes for tensor in node.inputs if tensor)
        for tensor in [tensor for tensor in operands if tensor.origin][:1]:
            assert_computes(judges["eager"], case, tensor)


def assert_computes(judge, case, tensor):
    model = type(case.model).FromString(case.plain.serialized)
    del model.graph.output[:]
    model.graph.output.add(name=tensor.name)
    (value,) = judge.oracles.ask("onnxruntime", model.SerializeToString(), case.feeds).results
    np.testing.assert_array_equal(value, tensor.array, strict=True)


def test_an_operand_is_often_a_view(graphs, judges):
    _, cases = graphs("Det Slice Transpose", 30)

    assert keys(cases) >= {"Slice feeds Det", "Transpose feeds Det"}
    for case in cases:
        if case.nodes[0].op != "Det":
            det = next(node for node in case.nodes if node.op == "Det")
            assert_computes(judges["eager"], case, det.inputs[0])


def test_special_values_and_empty_tensors_pass_between_nodes(graphs):
    _, cases = graphs("Add Neg Softmax", 60)

    nodes = (node for case in cases for node in case.nodes)
    passed = [t.array for node in nodes for t in node.inputs if t.form == "computed"]
    for special in (np.isnan, np.isneginf, lambda x: x == np.finfo("f").min):
        assert any(special(x).any() for x in passed)
    assert any(x.size == 0 for x in passed)
