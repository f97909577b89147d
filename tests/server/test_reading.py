"""Lists, maps and a finding's details."""

from dataclasses import replace

import numpy as np
import pytest

from convfuzz.reporting.builder import finding_report
from convfuzz.store import queries
from convfuzz.store.records import Progress, State
from convfuzz.store.store import Store
from convfuzz.targets.target import Mode
from convfuzz.triage.sighting import Status
from convfuzz.verdicts.verdict import Counts, Reproducer, Test
from convfuzz_server.cases import case_view, finding_view
from convfuzz_server.graph_layout import drawn
from convfuzz_server.routes.coverage import grouped_rows, heat_map
from models import parsed


@pytest.mark.parametrize(
    ("query", "ops"),
    [
        ({}, ["Relu", "Sigmoid", "Flatten", "Floor"]),
        ({"kind": "error", "order": "newest"}, ["Floor", "Flatten"]),
        ({"q": "BAD axis"}, ["Flatten"]),
        ({"q": "错"}, ["Floor"]),
        ({"q": "%"}, []),
        ({"q": 'NEAR("a\0b*'}, []),
        ({"q": "when several"}, ["Relu", "Sigmoid", "Flatten"]),
        ({"kind": "value"}, ["Relu"]),
        ({"q": "' OR 1 --"}, []),
        ({"status": "known"}, []),
        ({"target": "several", "kind": "error", "mode": ""}, ["Flatten"]),
        ({"op": "Relu", "opset": 14}, ["Relu"]),
        ({"op": "Relu", "opset": 4}, []),
        ({"op": "Rel"}, []),
    ],
)
def test_findings_are_searched_and_filtered(served, query, ops):
    assert [finding["op"] for finding in served.get("/api/findings", **query)["items"]] == ops


@pytest.mark.parametrize("path", ["/api/findings", "/api/campaigns"])
def test_pages_add_up_to_the_list(served, path):
    paged, offset = [], 0
    while offset is not None:
        page = served.get(path, limit=1, offset=offset)
        assert len(page["items"]) == 1
        paged, offset = paged + page["items"], page["next_offset"]
    assert len(paged) > 1
    assert paged == served.get(path)["items"]


def test_a_campaign_of_the_command_line_is_listed_with_its_timeline(served):
    row = served.get("/api/campaigns")["items"][-1]
    assert row["command"].startswith("convfuzz run Relu Sigmoid Flatten Abs --target several")
    assert row["findings"] == {"new": 3, "known": 0, "fixed": 0}
    assert served.get(f"/api/campaigns/{row['id']}/timeline")[-1]["outcomes"] == row["outcomes"]


def test_a_wrong_shape_is_shown_beside_the_right_one(served):
    (row,) = served.get("/api/findings", op="Sigmoid")["items"]
    finding = served.get(f"/api/findings/{row['id']}")
    (result,) = finding["case"]["results"]
    assert (result["expected"]["shape"], result["actual"]["shape"]) == ([], [1])
    assert finding["oracles"]["onnxruntime"] == "answered"


def test_a_dispute_shows_both_answers_marked_by_its_own_tolerance(served):
    assert [row["id"] for row in served.get("/api/disputes", q="round halves")["items"]] == ["d1"]
    (result,) = served.get("/api/disputes/d1")["case"]["results"]
    assert result["actual"]["rows"] == [
        {"index": [], "values": ["0.0", "2.25"], "differs": [True, False]}
    ]


def test_the_heat_map_has_a_cell_for_each_opset_that_has_the_op(served):
    ops = served.get("/api/coverage", target="several")["ops"]
    states = [ops[op][opset]["state"] for op in ("Relu", "Abs") for opset in ("13", "15")]
    assert states == ["fail", "untried", "pass", "untried"]
    assert min(map(int, ops["Round"])) == 11


def test_a_few_cases_neither_clear_a_cell_nor_make_it_unsupported(copy_of_results):
    with Store(copy_of_results / "reports") as store:
        first = store.summary(store.campaigns()[-1])
        refused = {opset: Counts(unsupported=n) for opset, n in {13: 30, 14: 2, 15: 2}.items()}
        cells = {"Relu": {13: Counts(1)}, "Abs": refused | {16: Counts(1)}, "Neg": refused}
        before = heat_map(store, "several", Mode.EAGER)
        later = store.create_campaign(replace(first.plan, seed=2))
        store.save_progress(later, State.DONE, Progress(cells=cells))
        after = heat_map(store, "several", Mode.EAGER)
        assert after["Relu"][13].state == "fail"
        assert [after["Abs"][n].state for n in refused] == ["unsupported", "pass", "undecided"]
        assert {after["Neg"][opset].state for opset in refused} == {"unsupported"}
        (rows,) = grouped_rows([before, after], "", "different").values()
        assert [row.op for row in rows] == ["Abs"]
        store.set_status(first.findings[:1], Status.FIXED)
        assert heat_map(store, "several", Mode.EAGER)["Relu"][13].state == "pass"


def test_a_search_follows_changes_whether_few_or_many_match(copy_of_results):
    def found(**wanted):
        return len(queries.faults(store, queries.Filter(**wanted)).items)

    with Store(copy_of_results / "reports") as store:
        ((finding,),) = queries.faults(store, queries.Filter(op="Relu")).items
        store.amend_findings("", [finding.sighted(affects=("Tanh",))], lambda _: {})
        assert (found(op="Tanh"), found(op="Relu")) == (1, 1)
        with store.writing():
            for number in [*range(400), *range(10)]:
                store.put_finding(replace(finding, id=f"copy-{number:03}"))
        assert [found(text=text) for text in ("copy-", "copy-00", "copy-400")] == [400, 10, 0]


def test_a_large_tensor_is_shown_around_the_element_that_differs():
    model = parsed("(float[3, 40, 50] x) => (float[3, 40, 50] y) { y = Abs(x) }")
    expected = np.ones((3, 40, 50), np.float32)
    actual = expected + np.float32(1e-6)
    actual[2, 39, 30] = 7
    reproducer = Reproducer(model.SerializeToString(), [expected], [expected], [actual])
    (result,) = case_view(reproducer, "Abs").results
    marked = [
        (*row.index, result.actual.first_column + column, row.values[column])
        for row in result.actual.rows
        for column in np.flatnonzero(row.differs)
    ]
    assert (result.differing, marked) == (1, [(2, 39, 30, "7.0")])


def test_only_gradients_that_were_compared_and_are_wrong_are_marked(results):
    with Store(results / "reports") as store:
        finding = finding_report(queries.faults(store, queries.Filter(op="Relu")).items[0][0])
    finding.test = Test.GRADIENTS
    model = parsed("(float[3] x) => (float[3] y) { y = Relu(x) }").SerializeToString()
    expected, actual = np.array([[np.nan, 1, 1], [5, 1 + 1e-7, 2]])
    reproducer = Reproducer(model, [np.float32([0, 1, 2])], [expected], [actual])
    (result,) = finding_view(finding, reproducer, {}).results
    assert (result.name, result.actual.rows[0].differs) == ("gradient of x", [False, False, True])


def test_a_drawing_has_every_edge_and_no_box_on_another():
    model = parsed(
        """(float[2] x, bool c) => (float[2] y, float[2] a) <float[2] w = {1, 2}> {
            a = Relu(x) b = Mul(a, w) d = Neg(a) e = Sum(x, b, d, d)
            y = If(c) <then_branch = t () => (float[2] r) { r = Abs(e) },
                       else_branch = f () => (float[2] s) { s = Abs(x) }> }"""
    )
    inputs = [np.ones(2, np.float32), np.array(True)]
    drawing = drawn(case_view(Reproducer(model.SerializeToString(), inputs, []), "Mul"))
    assert [box.lines[0] for box in drawing.boxes if box.kind == "blamed"] == ["Mul"]
    assert len(drawing.edges) == 1 + 2 + 1 + 4 + 3 + 2
    for a in drawing.boxes:
        assert a.width / 2 <= a.x <= drawing.width - a.width / 2
        for b in drawing.boxes:
            beside = abs(a.x - b.x) >= (a.width + b.width) / 2
            assert a is b or beside or a.y + a.height <= b.y or b.y + b.height <= a.y
