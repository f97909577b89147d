"""Oracle defects in the ops that cut, join, pad, repeat or rearrange a tensor."""

from __future__ import annotations

from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, Witness, defect
from convfuzz_strategies.traits.view import NodeView

_SLICE = """(float[3] x, int64[1] starts, int64[1] ends) => (float[{}] y)
    <int64[1] axes = {{0}}, int64[1] steps = {{-1}}>
    {{ y = Slice(x, starts, ends, axes, steps) }}"""


def _backward_slices(node: NodeView) -> list[tuple[int, int, int]]:
    """The size, start and end of each axis that is not empty and has a negative step."""
    starts, ends, steps = (node.values(name) for name in ("starts", "ends", "steps"))
    axes = node.values("axes") or range(len(starts))
    return [
        (node.x.shape[axis], start, end)
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=False)
        if step < 0 and node.x.shape[axis]
    ]


@defect(
    REFERENCE,
    "Slice",
    reason="stepping backward from before the first element gives nothing, but the spec clamps "
    "the start to 0",
    witness=Witness(13, _SLICE.format(1), {"x": [1, 2, 3], "starts": [-4], "ends": [-4]}, [[1]]),
)
def backward_from_before_the_axis(node: NodeView) -> bool:
    return any(max(start, end) < -size for size, start, end in _backward_slices(node))


@defect(
    RUNTIME,
    "Slice",
    reason="stepping backward to an end of INT_MAX runs to the first element, but the spec clamps "
    "that end to the last",
    witness=Witness(
        13, _SLICE.format(0), {"x": [1, 2, 3], "starts": [2], "ends": [2**63 - 1]}, [[]]
    ),
)
def backward_to_the_greatest_end(node: NodeView) -> bool:
    return any(end in (2**31 - 1, 2**63 - 1) for _, _, end in _backward_slices(node))
