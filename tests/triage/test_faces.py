"""One wrong line is listed once, and two faults stay two."""

from cli import convfuzz, fuzz
from convfuzz.targets.target import Mode
from convfuzz.triage.faces import folded
from convfuzz.triage.finding import Finding, Trigger
from convfuzz.verdicts import verdict
from convfuzz_strategies.traits.predicates import from_key


def wrong_in_a_helper(op, setting):
    symptom, lines = verdict.Symptom(verdict.Kind.VALUE), ("helper.py:7",)
    trigger = Trigger(op, verdict.Test.VALUES, symptom, ({from_key(setting): ("1",)},))
    places = {"lines": lines, "telling_lines": lines, "own_lines": lines}
    return Finding(op, "", "target", Mode.EAGER, op, (op,), 1, trigger, "", **places)


def test_wrong_results_in_one_helper_are_one_fault_only_if_they_need_the_same():
    needs = {"CumSum": "reverse", "CumProd": "reverse", "ArgMax": "keepdims"}

    groups = folded(wrong_in_a_helper(*need) for need in needs.items())

    assert [[f.op for f in group] for group in groups] == [["CumSum", "CumProd"], ["ArgMax"]]


def test_errors_of_one_wrong_line_are_listed_as_one_and_accepted_apart(tmp_path):
    flags = "--target", "shared_helper:prepare", "--dtypes", "float32", "--opset", "13"

    run = fuzz("Ceil Floor Round", None, tmp_path, *flags, examples=30).json
    added = convfuzz("baseline", "update", "--json", cwd=tmp_path).json["added"]

    assert sorted(finding["affects"] for finding in run["findings"]) == [
        ["Ceil", "Floor"],
        ["Round"],
    ]
    assert len(added) == 3
