"""`--test invalid`: a valid case with one rule broken must be refused."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

import convfuzz
from cli import TESTS
from convfuzz.targets.target import Target
from convfuzz.verdicts.judge import Judge
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Kind, Outcome, Test
from convfuzz_strategies.cases.mutations import BROKEN_RULE, RULES
from kinds import drawn, only_finding, repro
from models import parsed

INVALID = Test.INVALID


def test_a_wrapped_index_is_one_minimal_finding_that_replays(tmp_path, judges):
    flags = "--opset", "13", "--dtypes", "float32"
    finding, found = only_finding("Gather", "wraps_indices", tmp_path, *flags)

    assert (finding["kind"], finding["nodes"]) == ("accepted-invalid", 1)
    assert finding["title"].endswith("an invalid model when broken rule is index out of range")
    assert {x.size for x in found.reproducer.inputs} == {1}
    assert (
        KINDS[found.trigger.test].replay(judges["eager"], found.reproducer).outcome == Outcome.PASS
    )
    folder = Path(finding["path"])
    faulty, right = repro(folder), repro(folder, (":wraps_indices", ":refusing"))
    assert (faulty.returncode, right.returncode) == (1, 0), right.stderr
    assert "answers an invalid model" in faulty.stdout


def bad_index():
    cases = drawn("Gather", INVALID, 40)
    return next(
        case
        for case in cases
        if case.traits[BROKEN_RULE] == "index out of range" and case.nodes[0].x.dtype == np.float32
    )


def test_neither_a_crash_nor_refusing_valid_models_too_passes(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    with Judge(Target("kind_targets:knows_only_gather")) as judge:
        crashed = KINDS[INVALID].examine(judge, bad_index())
        refused = KINDS[INVALID].examine(judge, drawn("Sqrt", INVALID, 1)[0])

    assert crashed.symptom.kind == Kind.CRASH
    assert refused.outcome == Outcome.UNDECIDED
    assert "fails on the valid case too" in refused.detail


def test_a_case_that_no_oracle_refuses_is_undecided(judges):
    harmless = dataclasses.replace(bad_index().valid, traits={BROKEN_RULE: "none, in truth"})

    assert KINDS[INVALID].examine(judges["eager"], harmless).outcome == Outcome.UNDECIDED


def test_the_checker_stands_in_where_onnxruntime_lacks_the_op(judges):
    verdicts = [KINDS[INVALID].examine(judges["eager"], c) for c in drawn("Expm1", INVALID, 8)]

    assert {verdict.outcome for verdict in verdicts} == {Outcome.PASS}
    assert any("ONNX's checker" in verdict.oracles for verdict in verdicts)


def test_the_converter_refuses_every_rule_and_names_the_node(judges):
    ops = "Concat", "Gather", "Unsqueeze", "Transpose", "Reshape", "Sqrt", "Add"
    cases = [case for op in ops for case in drawn(op, INVALID, 25)]
    verdicts = {case: KINDS[INVALID].examine(judges["eager"], case) for case in cases}

    assert [verdict.detail for verdict in verdicts.values() if verdict.symptom] == []
    refused = {case.traits[BROKEN_RULE] for case, v in verdicts.items() if v.outcome == "pass"}
    assert refused == set(RULES)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Concat(x, x)", "Concat 13 node 'y' needs the attribute axis"),
        ('Add(x, "")', "Add 14 node 'y' needs the input B"),
        ("Add(x)", "Add 14 node 'y' cannot have 1 inputs"),
        ("Sqrt(x)", "Sqrt 13 node 'y': X is int32, but may be only bfloat16, float16, float32"),
    ],
)
def test_a_node_that_breaks_its_schema_is_refused_with_the_cause(node, message):
    model = parsed(f"(int32[1] x) => (int32[1] y) {{y = {node}}}")

    with pytest.raises(ValueError, match=message):
        convfuzz.convert(model)(np.ones(1, np.int32))
