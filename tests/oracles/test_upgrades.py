"""The quick upgrade for the reference means what ONNX's own version converter means."""

import numpy as np
import pytest
from onnx import shape_inference, version_converter
from onnx.reference import ReferenceEvaluator

from convfuzz.oracles.rewrites.upgrades import upgraded
from convfuzz.verdicts.differences import difference
from convfuzz_schemas import is_contrib
from convfuzz_strategies.cases.seeded import one_node
from convfuzz_strategies.drawing.schemas import versions
from convfuzz_strategies.registry import free_result, recipes
from models import parsed
from seeded import drawn_by

NEW = 21
OLD = {
    op: [g[0] for g in versions(op, range(7, NEW)).values() if NEW - 1 not in g]
    for op in recipes()
    if not is_contrib(op)
}


def test_axes_become_an_input():
    model = parsed("(float[2] x) => (float[1,2,1] y) { y = Unsqueeze<axes=[2,0]>(x) }", 11)

    [y] = ReferenceEvaluator(upgraded(model, NEW)).run(None, {"x": np.ones(2, np.float32)})

    assert y.shape == (1, 2, 1)


def answer(upgrade, case):
    try:
        model = upgrade(shape_inference.infer_shapes(case.model), NEW)
        with np.errstate(all="ignore"):
            return [np.asarray(y) for y in ReferenceEvaluator(model).run(None, case.feeds)]
    except Exception:
        return None  # The reference has no vote here.


@pytest.mark.parametrize("op", [op for op in OLD if OLD[op]])
def test_the_reference_answers_alike_after_either_upgrade(op):
    for case in drawn_by(one_node(op), 3 * len(OLD[op]), OLD[op]):
        ours, theirs = answer(upgraded, case), answer(version_converter.convert_version, case)

        if theirs is not None and not free_result(case.nodes[0]):
            assert ours is not None and difference(ours, theirs) is None
