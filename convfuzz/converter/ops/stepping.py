"""A recurrence along the first axis of some tensors, whose length an export need not know."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from paddle import Tensor, _C_ops

from convfuzz.converter import moves
from convfuzz.converter.constants import tracing
from convfuzz.converter.dims import dims
from convfuzz.converter.ops import flow
from convfuzz.converter.ops.carried import TensorKind
from convfuzz.converter.symbols import Dim, Sym, equals, product

Step = Callable[[dict[str, Tensor], list[Tensor]], flow.Trip]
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
        return state, [moves.full([length, *shape], 0, dtype) for shape in emitted]
    # The gradient of one unbind costs as much as that of each single slice.
    slices = {} if tracing() else {name: _C_ops.unbind(x, 0) for name, x in sequences.items()}

    def at(name: str, index: Dim) -> Tensor:
        if name in slices and isinstance(index, int):
            return slices[name][index]
        return moves.reshape(moves.narrow(sequences[name], 0, index, 1), shapes[name][1:])

    def body(index: Dim, state: list[Tensor]) -> flow.Trip:
        return step({name: at(name, index) for name in sequences}, state)

    kinds = [TensorKind(dtype, tuple(-1 if isinstance(n, Sym) else n for n in s)) for s in emitted]
    trips = length
    if isinstance(length, Sym) or length > flow.UNROLLED:
        # Paddle cannot join what a loop has emitted if all of it is empty.
        trips = length * (product(dims(state[0])) > 0)
    last, columns = flow.loop(trips, 1, state, body, lambda _: kinds)
    return last, [moves.reshape(x, [length, *s]) for x, s in zip(columns, emitted, strict=True)]
