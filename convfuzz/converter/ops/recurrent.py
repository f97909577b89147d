"""RNN, GRU and LSTM.

Paddle's own `rnn` kernel has no peepholes, no clip, no choice of activations and only one kind of
GRU. It takes the plain nodes, being some 15 times faster than a loop. The others follow the spec's
equations, with the input's share of the gates as one product for all time steps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import paddle
from paddle import Tensor, _C_ops

from convfuzz.converter.errors import ModelError
from convfuzz.converter.ops.activations import softplus
from convfuzz.converter.registry import Node, lowers
from convfuzz.converter.sizes.arithmetic import Dim, fixed
from convfuzz.converter.tensor import tensor_ops
from convfuzz.converter.tensor.constants import known, like
from convfuzz.converter.tensor.control_flow import Trip, branch
from convfuzz.converter.tensor.dims import dims, require_shape
from convfuzz.converter.tensor.dtypes import cast
from convfuzz.converter.tensor.mode import place, tracing
from convfuzz.converter.tensor.products import matmul, scaled
from convfuzz.converter.tensor.recurrence import recur

Activation = Callable[[Tensor], Tensor]


def _affine(x: Tensor, alpha: float, beta: float) -> Tensor:
    return scaled(x, alpha) + like(x, beta)


def _clipped(x: Tensor, low: float, high: float) -> Tensor:
    return _C_ops.minimum(_C_ops.maximum(x, like(x, low)), like(x, high))


def _relu(x: Tensor) -> Tensor:
    return _C_ops.maximum(x, like(x, 0))  # Paddle's relu turns NaN into 0.


def _elu(x: Tensor, alpha: float) -> Tensor:
    return _relu(x) + scaled(_C_ops.expm1(_C_ops.minimum(x, like(x, 0))), alpha)


# Each function with its defaults for alpha and beta, as far as it takes them. Those of Affine and
# ScaledTanh, which are no longer ONNX operators, leave the scale as it is.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (_relu, ()),
    "tanh": (paddle.tanh, ()),
    "sigmoid": (paddle.nn.functional.sigmoid, ()),
    "affine": (_affine, (1.0, 0.0)),
    "leakyrelu": (lambda x, a: tensor_ops.where(x >= like(x, 0), x, scaled(x, a)), (0.01,)),
    "thresholdedrelu": (lambda x, a: tensor_ops.where(x >= like(x, a), x, like(x, 0)), (1.0,)),
    "scaledtanh": (lambda x, a, b: scaled(_C_ops.tanh(scaled(x, b)), a), (1.0, 1.0)),
    "hardsigmoid": (lambda x, a, b: _clipped(_affine(x, a, b), 0, 1), (0.2, 0.5)),
    "elu": (_elu, (1.0,)),
    "softsign": (lambda x: x / (_C_ops.abs(x) + like(x, 1)), ()),
    "softplus": (softplus, ()),
}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# The kernel's name for each op, and where each of its gates is in ONNX's order.
_KERNELS = {"RNN": ("RNN_TANH", [0]), "GRU": ("GRU", [1, 0, 2]), "LSTM": ("LSTM", [0, 2, 3, 1])}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(
    names: Sequence[str],
    alphas: Sequence[float],
    betas: Sequence[float],
    clip: float | None,
    each: int,
) -> list[Activation]:
    """Each function that takes an alpha or a beta consumes the next one."""
    supplies = iter(alphas), iter(betas)

    def bound(index: int, name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            raise ModelError(f"there is no activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        values = [next(left, default) for left, default in zip(supplies, defaults, strict=False)]
        # The spec leaves open whether clip reaches LSTM's cell state, the input of its third
        # function. In onnxruntime, on which models are validated, it does not.
        if clip is None or index % each == 2:
            return lambda x: function(x, *values)
        return lambda x: function(_clipped(x, -clip, clip), *values)

    if clip is not None and clip < 0:
        raise ModelError(f"clip must not be negative, but is {clip}")
    return [bound(index, name) for index, name in enumerate(names)]


@dataclass(frozen=True)
class _Direction:
    """What a cell needs for one direction."""

    hidden: Dim
    r: Tensor
    input_bias: Tensor | None
    state_bias: Tensor | None
    peepholes: Tensor | None
    activations: Sequence[Activation]

    def gates(self, x: Tensor, first: int, count: int = 1, axis: int = -1) -> Tensor:
        return tensor_ops.narrow(x, axis % x.ndim, first * self.hidden, count * self.hidden)

    def both_biases(self) -> Tensor | None:
        return None if self.input_bias is None else self.input_bias + self.state_bias


Update = Callable[[Tensor, list[Tensor]], list[Tensor]]
"""Takes the input's share of the gates and the state. Gives the next state, H first."""

Cell = tuple[Tensor | None, Update]
"""The bias that belongs to the input's share, and the update."""


def _rnn(d: _Direction) -> Cell:
    (f,) = d.activations
    return d.both_biases(), lambda x, state: [f(x + matmul(state[0], d.r, flip_b=True))]


def _gru(d: _Direction, linear_before_reset: bool) -> Cell:
    f, g = d.activations
    r_gates, r_hidden = d.gates(d.r, 0, 2, axis=0), d.gates(d.r, 2, axis=0)

    def update(x: Tensor, state: list[Tensor]) -> list[Tensor]:
        (h,) = state
        if linear_before_reset:
            shares = matmul(h, d.r, flip_b=True)
            shares = shares if d.state_bias is None else shares + d.state_bias
            gates = f(d.gates(x, 0, 2) + d.gates(shares, 0, 2))
            recalled = d.gates(gates, 1) * d.gates(shares, 2)
        else:
            gates = f(d.gates(x, 0, 2) + matmul(h, r_gates, flip_b=True))
            recalled = matmul(d.gates(gates, 1) * h, r_hidden, flip_b=True)
        z = d.gates(gates, 0)
        return [(like(z, 1) - z) * g(d.gates(x, 2) + recalled) + z * h]

    return d.input_bias if linear_before_reset else d.both_biases(), update


def _lstm(d: _Direction, input_forget: bool, recalled: Activation | None) -> Cell:
    f, g, h = d.activations
    peepholes = [] if d.peepholes is None else [d.gates(d.peepholes, gate) for gate in range(3)]

    def update(x: Tensor, state: list[Tensor]) -> list[Tensor]:
        hidden, cell = state
        gates = x + matmul(recalled(hidden) if recalled else hidden, d.r, flip_b=True)

        def gate(name: str, cell: Tensor) -> Tensor:
            index = "iof".index(name)
            share = d.gates(gates, index)
            return f(share + peepholes[index] * cell if peepholes else share)

        admitted = gate("i", cell)
        kept = like(admitted, 1) - admitted if input_forget else gate("f", cell)
        cell = kept * cell + admitted * g(d.gates(gates, 3))
        return [gate("o", cell) * h(cell), cell]

    return d.both_biases(), update


@lowers("RNN", versions=(1, 22))
@lowers("GRU", versions=(1, 22))
@lowers("LSTM", versions=(1, 22))
def recurrent(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    *,
    node: Node,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    activations: list[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
    input_forget: int = 0,
    recalled: Activation | None = None,
) -> tuple[Tensor | None, ...]:
    """`recalled` is no attribute. A quantised LSTM rounds H with it, before each product."""
    if direction not in _BACKWARD:
        raise ModelError(f"there is no direction {direction!r}")
    if layout not in (0, 1):
        raise ModelError(f"layout must be 0 or 1, but is {layout}")
    count, each = len(_BACKWARD[direction]), len(_DEFAULTS[node.op])
    names = activations or _DEFAULTS[node.op] * count
    # RNN's default names two functions, whatever the direction.
    if len(names) not in (each * count, 2 if node.op == "RNN" else 0):
        raise ModelError(f"expected {each * count} activations, but got {len(names)}")
    functions = _activations(names, activation_alpha, activation_beta, clip, each)

    def swapped(x: Tensor) -> Tensor:
        return tensor_ops.transpose(x, [1, 0, 2]) if layout else x

    require_shape("X", x, [None] * 3)
    require_shape("R", r, [None] * 3)
    x = swapped(x)
    length, batch, features = dims(x)
    hidden = dims(r)[2] if hidden_size is None else hidden_size
    width = _GATES[node.op] * hidden
    require_shape("W", w, [count, width, features])
    require_shape("R", r, [count, width, hidden])
    require_shape("B", b, [count, 2 * width])
    require_shape("P", p, [count, 3 * hidden])
    initials = [initial_h, initial_c] if node.op == "LSTM" else [initial_h]
    for name, initial in zip(("initial_h", "initial_c"), initials, strict=False):
        require_shape(name, initial, [batch, count, hidden] if layout else [count, batch, hidden])
    active = _active(sequence_lens, length, batch)
    cell_of: Callable[[_Direction], Cell] = {
        "RNN": _rnn,
        "GRU": functools.partial(_gru, linear_before_reset=bool(linear_before_reset)),
        "LSTM": functools.partial(_lstm, input_forget=bool(input_forget), recalled=recalled),
    }[node.op]  # type: ignore[assignment]
    plain = (
        x.dtype == paddle.float32
        and names[: each * count] == _DEFAULTS[node.op] * count
        and all(feature is None for feature in (clip, p, active, recalled))
        and not input_forget
        and (node.op != "GRU" or linear_before_reset)
        and all(fixed([features, hidden]) or [0])
    )

    def run(index: int, backward: bool) -> list[Tensor | None]:
        def own(x: Tensor, *shape: Dim) -> Tensor:
            return tensor_ops.reshape(tensor_ops.narrow(x, 0, index, 1), shape)

        zeros = tensor_ops.full([batch, hidden], 0, x.dtype)
        state = [zeros if s is None else own(swapped(s), batch, hidden) for s in initials]
        biases = None if b is None else own(b, 2 * width)
        if plain:
            halves = tensor_ops.full([2 * width], 0, x.dtype) if biases is None else biases
            weights = [own(w, width, features), own(r, width, hidden)]
            weights += [tensor_ops.narrow(halves, 0, start, width) for start in (0, width)]
            y, *last = _by_kernel(node.op, _in_order(x, backward), weights, state)
            return [_in_order(y, backward), *last]
        bias, update = cell_of(
            _Direction(
                hidden,
                own(r, width, hidden),
                None if biases is None else tensor_ops.narrow(biases, 0, 0, width),
                None if biases is None else tensor_ops.narrow(biases, 0, width, width),
                None if p is None else own(p, 3 * hidden),
                functions[index * each : (index + 1) * each],
            )
        )
        shares = matmul(x, own(w, width, features), flip_b=True)
        shares = shares if bias is None else shares + bias
        return _through_time(update, shares, state, active, backward, node.wants(0))

    ys, *states = zip(*map(run, range(count), _BACKWARD[direction]), strict=True)
    y = _stacked(ys, 1) if node.wants(0) else None
    if y is not None and layout:
        y = tensor_ops.transpose(y, [2, 0, 1, 3])
    return y, *(_stacked(parts, layout) for parts in states)


def _stacked(parts: Sequence[Tensor], axis: int) -> Tensor:
    return tensor_ops.concat([tensor_ops.unsqueeze(part, axis) for part in parts], axis)


def _active(sequence_lens: Tensor | None, length: Dim, batch: Dim) -> Tensor | None:
    """Whether each time step is part of each sequence, as [length, batch, 1]. None if all are."""
    if sequence_lens is None:
        return None
    require_shape("sequence_lens", sequence_lens, [batch])
    if (lengths := known(sequence_lens)) is not None and isinstance(length, int):
        if not all(0 <= n <= length for n in lengths):
            raise ModelError(f"sequence_lens {lengths} is out of range for {length} time steps")
        if all(n == length for n in lengths):
            return None
    times = tensor_ops.reshape(tensor_ops.arange(length), [length, 1, 1])
    inside = times < tensor_ops.reshape(cast(sequence_lens, paddle.int64), [batch, 1])
    return tensor_ops.shaped(cast(inside, paddle.int32), [length, batch, 1])


def _in_order(x: Tensor, backward: bool) -> Tensor:
    return _C_ops.flip(x, [0]) if backward else x


def _by_kernel(op: str, x: Tensor, weights: list[Tensor], state: list[Tensor]) -> list[Tensor]:
    """Y and the last state of a forward pass. The weights are W, R and the bias of each."""
    mode, order = _KERNELS[op]
    length, batch, _ = dims(x)
    features, hidden = weights[0].shape[1], weights[1].shape[1]
    weights = [
        tensor_ops.concat(
            [tensor_ops.narrow(weight, 0, gate * hidden, hidden) for gate in order], 0
        )
        for weight in weights
    ]
    frozen = all(operand.stop_gradient for operand in (x, *weights, *state))
    training = not tracing() and paddle.is_grad_enabled() and not frozen
    if training:
        # The kernel's backward pass fails unless every operand wants a gradient.
        x, weights, state = _watched(x), [*map(_watched, weights)], [*map(_watched, state)]

    def run() -> list[Tensor]:
        first = [tensor_ops.unsqueeze(part, 0) for part in state]
        settings = 0.0, False, features, hidden, 1, mode, 0, not training
        no_dropout = _C_ops.empty([0], paddle.uint8, place())
        y, _, last = _C_ops.rnn(x, first, weights, None, no_dropout, *settings)[:3]
        y = tensor_ops.shaped(y, [length, batch, hidden])
        return [y, *(tensor_ops.reshape(part, [batch, hidden]) for part in last)]

    # The kernel takes no empty input.
    return branch(
        length * batch > 0,
        run,
        lambda: [tensor_ops.full([length, batch, hidden], 0, x.dtype), *state],
    )


def _watched(x: Tensor) -> Tensor:
    if x.stop_gradient:
        x = x.detach()
        x.stop_gradient = False
    return x


def _through_time(
    update: Update,
    shares: Tensor,
    state: list[Tensor],
    active: Tensor | None,
    backward: bool,
    emits: bool,
) -> list[Tensor | None]:
    """Y, if it is wanted, and the last state of one direction."""

    def step(now: dict[str, Tensor], state: list[Tensor]) -> Trip:
        following = update(now["shares"], state)
        y = following[0]
        if active is not None:
            # Padding leaves the state alone, so going backward starts at a sequence's own end.
            inside = cast(now["active"], paddle.bool)
            y = tensor_ops.where(inside, y, like(y, 0))
            following = [
                tensor_ops.where(inside, *pair) for pair in zip(following, state, strict=True)
            ]
        return Trip(following, [y] if emits else [])

    sequences = {"shares": _in_order(shares, backward)}
    if active is not None:
        sequences["active"] = _in_order(active, backward)
    last, ys = recur(step, state, sequences, [dims(state[0])] if emits else [])
    return [_in_order(ys[0], backward) if emits else None, *last]
