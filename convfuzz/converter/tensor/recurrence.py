"""A recurrence along the first axis of some tensors, whose length an export need not know."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from paddle import Tensor, _C_ops

from convfuzz.converter.sizes.arithmetic import Dim, Sym, equals, product
from convfuzz.converter.tensor import control_flow, tensor_ops
from convfuzz.converter.tensor.dims import dims
from convfuzz.converter.tensor.mode import tracing
from convfuzz.converter.tensor.ragged import TensorType

Step = Callable[[dict[str, Tensor], list[Tensor]], control_flow.Trip]
"""Takes one slice of each sequence, and the state."""


def recur(
    step: Step,
    state: list[Tensor],
    sequences: dict[str, Tensor],
    emitted: Sequence[Sequence[Dim]],
) -> tuple[list[Tensor], list[Tensor]]:
    """The last state, and what the steps emit, stacked. `emitted` has the shapes for one step."""
    shapes = {name: dims(x) for name, x in sequences.items()}
    length, dtype = next(iter(shapes.values()))[0], state[0].dtype
    if any(equals(size, 0) for size in (length, *dims(state[0]))):
        return state, [tensor_ops.full([length, *shape], 0, dtype) for shape in emitted]
    # The gradient of one unbind costs as much as that of each single slice.
    slices = {} if tracing() else {name: _C_ops.unbind(x, 0) for name, x in sequences.items()}

    def at(name: str, index: Dim) -> Tensor:
        if name in slices and isinstance(index, int):
            return slices[name][index]
        return tensor_ops.reshape(tensor_ops.narrow(sequences[name], 0, index, 1), shapes[name][1:])

    def body(index: Dim, state: list[Tensor]) -> control_flow.Trip:
        return step({name: at(name, index) for name in sequences}, state)

    kinds = [TensorType(dtype, tuple(-1 if isinstance(n, Sym) else n for n in s)) for s in emitted]
    trips = length
    if isinstance(length, Sym) or length > control_flow.UNROLLED:
        # Paddle cannot join what a loop has emitted if all of it is empty.
        trips = length * (product(dims(state[0])) > 0)
    last, columns = control_flow.loop(trips, 1, state, body, lambda _: kinds)
    return last, [
        tensor_ops.reshape(x, [length, *s]) for x, s in zip(columns, emitted, strict=True)
    ]
