"""Oracle defects in branches and loops."""

from __future__ import annotations

from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, Witness, defect
from convfuzz_strategies.traits.view import NodeView

_COUNTED_LOOP = """(int64 m, float x) => (float y) {
    y = Loop(m, "", x) <body = b (int64 i, bool c, float v) => (bool go, float w) {
        go = Identity(c)
        w = Add(v, v)
    }>
}"""


@defect(
    REFERENCE,
    "Loop",
    reason="it takes an omitted condition as false",
    witness=Witness(21, _COUNTED_LOOP, {"m": 3, "x": 1}, [8]),
)
def no_condition(node: NodeView) -> bool:
    return node.get("cond") is None


@defect(
    REFERENCE,
    "Loop",
    reason="it stacks scan outputs as rows, which is right only for vectors",
    witness=Witness(
        21,
        """(int64 m, bool c, float[1, 2] x) => (float[1, 2] y, float[2, 1, 2] all) {
            y, all = Loop(m, c, x) <body = b (int64 i, bool d, float[1, 2] v) => (bool e, w, s) {
                e = Identity(d)
                w = Add(v, v)
                s = Identity(v)
            }>
        }""",
        {"m": 2, "c": True, "x": [1, 3]},
        [[4, 12], [1, 3, 2, 6]],
    ),
)
def scan_output_not_a_vector(node: NodeView) -> bool:
    body = node.get("body")
    return any(len(y.type.tensor_type.shape.dim) != 1 for y in body.output[len(body.input) - 1 :])


@defect(
    REFERENCE,
    "If",
    "Loop",
    reason="it makes an empty optional as a list of one, which then counts as present",
    witness=Witness(
        18,
        """(bool c, float x) => (bool y) {
            o = If(c) <
                then_branch = t () => (optional(float) a) { a = Optional <type = float> () },
                else_branch = e () => (optional(float) b) { b = Optional(x) }
            >
            y = OptionalHasElement(o)
        }""",
        {"c": True, "x": 1},
        [False],
    ),
)
def yields_an_optional(node: NodeView) -> bool:
    graph = node.get("body") or node.get("then_branch")
    return any(output.type.HasField("optional_type") for output in graph.output)


@defect(
    REFERENCE,
    "Scan",
    reason="it takes negative axes for 0, if the greatest in their list is 0",
    witness=Witness(
        21,
        """(float[2, 2] x) => (float[2, 2] y, float[2, 2] z) {
            y, z = Scan(x) <
                num_scan_inputs = 1,
                scan_output_axes = [-1, 0],
                body = b (float[2] row) => (p, q) { p = Identity(row) q = Identity(row) }
            >
        }""",
        {"x": [1, 2, 3, 4]},
        [[1, 3, 2, 4], [1, 2, 3, 4]],
    ),
)
def negative_axes(node: NodeView) -> bool:
    lists = node.values("scan_input_axes"), node.values("scan_output_axes")
    return any(any(axes) and max(axes) == 0 for axes in lists)


@defect(
    REFERENCE,
    "Scan",
    reason="the upgrade from version 8 takes the batch axis for the one to scan",
    witness=Witness(
        8,
        """(float[2, 1] s, float[2, 2, 1] x) => (float[2, 1] y) {
            y = Scan("", s, x) <
                num_scan_inputs = 1,
                body = b (float[1] a, float[1] row) => (float[1] sum) { sum = Add(a, row) }
            >
        }""",
        {"s": [0, 0], "x": [1, 2, 3, 4]},
        [[3, 7]],
    ),
)
def batched(node: NodeView) -> bool:
    return node.version == 8


@defect(
    RUNTIME,
    "Scan",
    reason="version 8 leaves the state uninitialised if there is nothing to scan",
    witness=Witness(
        8,
        """(int64[1] s, int64[1, 0] x) => (int64[1] y) {
            y = Scan("", s, x) <
                num_scan_inputs = 1,
                body = b (int64 a, int64 item) => (int64 sum) { sum = Add(a, item) }
            >
        }""",
        {"s": [7654321], "x": []},
        [[7654321]],
    ),
)
def batched_and_empty(node: NodeView) -> bool:
    scanned = node.inputs[-1]
    return batched(node) and scanned is not None and scanned.array.shape[1] == 0
