"""Oracle defects in sequences and optionals."""

from __future__ import annotations

from convfuzz.oracles.defect_table import REFERENCE, Witness, defect
from convfuzz_strategies.traits.view import NodeView


@defect(
    REFERENCE,
    "SequenceInsert",
    reason="it wraps a position at the end of the sequence round to the front",
    witness=Witness(
        11,
        """(float a, float b, int64 p) => (float[2] y) {
            s = SequenceConstruct(a)
            t = SequenceInsert(s, b, p)
            y = ConcatFromSequence <axis = 0, new_axis = 1> (t)
        }""",
        {"a": 1, "b": 2, "p": 1},
        [[1, 2]],
    ),
)
def maybe_at_the_end(node: NodeView) -> bool:
    # A node's view does not show the length of its sequence.
    return int(node.get("position", 0)) > 0


@defect(
    REFERENCE,
    "Optional",
    "OptionalHasElement",
    "OptionalGetElement",
    reason="it makes an optional as a list of one, which its other ops take for the content",
    witness=Witness(
        18,
        "() => (bool y) { o = Optional <type = float[1]> () y = OptionalHasElement(o) }",
        {},
        [False],
    ),
)
def not_a_plain_tensor(node: NodeView) -> bool:
    return node.inputs[0] is None if node.inputs else node.op == "Optional"
