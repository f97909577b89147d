"""Every block draws valid cases with near misses, and each of our own fusions is reached."""

import itertools

import onnx
import onnx_ir as ir
import pytest

from cli import convfuzz, fuzz
from convfuzz.converter.frontend.preparation import prepared
from convfuzz.triage.shrinking import fingerprint
from convfuzz.verdicts.evaluation import Evaluation
from convfuzz_strategies.blocks.cases import lone_block
from convfuzz_strategies.blocks.registry import blocks
from convfuzz_strategies.cases.seeded import drawn, rebuilt
from convfuzz_strategies.drawing.schemas import OPSETS, PADDLE_DTYPES
from models import parsed


def cases_of(name, judge, count):
    builder = lone_block(name, OPSETS, PADDLE_DTYPES, Evaluation(judge.oracles).evaluators)
    return builder, list(filter(None, itertools.islice(drawn(builder, 1), count)))


@pytest.mark.parametrize("name", blocks())
def test_the_converter_is_right_on_a_block_and_its_near_misses(name, judges):
    builder, cases = cases_of(name, judges["eager"], 12)

    assert len(cases) >= 6
    assert [judges["eager"].verdict(case, both=False).detail for case in cases] == [""] * len(cases)
    assert all(judges["export"].verdict(case, both=False).symptom is None for case in cases[:3])
    assert all(fingerprint(rebuilt(builder, case.answers)) == fingerprint(case) for case in cases)


@pytest.mark.parametrize(
    ("name", "fused"), [("LayerNormBlock", "LayerNormalization"), ("GeluBlock", "Gelu")]
)
@pytest.mark.slow
def test_each_of_our_fusions_is_reached_and_also_missed(name, fused, judges):
    def fuses(case):
        model = onnx.ModelProto.FromString(judges["eager"].oracles.typed(case))
        return any(
            n.op_type == fused
            for n in ir.traversal.RecursiveGraphIterator(prepared(model).plan.graph)
        )

    assert set(map(fuses, cases_of(name, judges["eager"], 200)[1])) == {False, True}


@pytest.mark.slow
def test_a_large_failure_shrinks_to_its_boundary(tmp_path):
    run = fuzz("Relu", "wrong_when_long", tmp_path, "--dtypes", "float32", examples=200)

    (finding,) = run.json["findings"]
    assert "more than 299" in finding["title"]


@pytest.mark.slow
def test_a_fault_that_needs_a_nodes_own_size_is_found_around_the_model(tmp_path):
    graph = "(float[n,7,11] x) => (float[n,7,11] y) {a = Neg(x)  b = Relu(a)  y = Tanh(b)}"
    onnx.save(parsed(graph), tmp_path / "model.onnx")
    flags = "--from", "model.onnx", "--max-examples", 10, "--seed", 1, "--json"

    wrong = convfuzz("run", "--target", "targets:wrong_at_7_by_11", *flags, cwd=tmp_path).json
    right = convfuzz("run", "--target", "targets:honest", *flags, cwd=tmp_path)

    assert {finding["op"] for finding in wrong["findings"]} == {"Relu"}
    assert (right.status, right.json["checks"] > 25) == (0, True)
    assert "--from model.onnx" in wrong["command"]
