"""Oracle defects in RNN, GRU and LSTM."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convfuzz.oracles.defect_table import (
    REFERENCE,
    RUNTIME,
    Leeway,
    Spoils,
    Witness,
    defect,
    threshold,
)
from convfuzz_strategies.traits.view import NodeView

_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}

_BOUNDED = {"Tanh", "Sigmoid", "Softsign", "HardSigmoid"}
_EXP_OVERFLOWS = 88
_SIGMOID_VANISHES = 12


def _one_step(op: str, attributes: str, w: Sequence[float], y: Any, count: int = 1) -> Witness:
    """One unit, on one step of the input 1, so that `w` holds the input of each gate."""
    shape = f"float[{count},{len(w) // count},1]"
    return Witness(
        14,
        f"(float[1,1,1] x, {shape} w, {shape} r) => (float[1,{count},1,1] y)"
        f"{{ y = {op}<hidden_size = 1{attributes and ', '}{attributes}>(x, w, r) }}",
        {"x": [1], "w": w, "r": [0] * len(w)},
        [y],
    )


def _greatest(node: NodeView, name: str, summed: bool = False) -> float:
    """The greatest magnitude in an operand, or the greatest sum of those in one of its rows."""
    sizes = np.abs(node.get(name, np.zeros(1)).astype(np.float64))
    return float(np.max(sizes.sum(-1) if summed else sizes, initial=0))


def _unusual_activations(node: NodeView) -> bool:
    names, usual = node.values("activations"), _USUAL[node.op]
    return names != usual * (len(names) // len(usual))


@defect(
    REFERENCE,
    "RNN",
    "GRU",
    "LSTM",
    reason="it ignores clip",
    witness=_one_step("RNN", "clip = 0.5", [2], math.tanh(0.5)),
)
def clips(node: NodeView) -> bool:
    return "clip" in node.attributes


@defect(
    REFERENCE,
    "RNN",
    "GRU",
    "LSTM",
    reason="it ignores sequence_lens",
    witness=Witness(
        14,
        "(float[2,1,1] x, float[1,1,1] w, int32[1] n) => (float[2,1,1,1] y, float[1,1,1] h)"
        '{ y, h = RNN<hidden_size = 1>(x, w, w, "", n) }',
        {"x": [1, 1], "w": [1], "n": [1]},
        [[math.tanh(1), 0], math.tanh(1)],
    ),
)
def padded(node: NodeView) -> bool:
    length = node.x.shape[1 if node.get("layout") else 0]
    return any(n != length for n in node.values("sequence_lens"))


@defect(
    REFERENCE,
    "GRU",
    "LSTM",
    reason="it ignores activations",
    witness=_one_step("GRU", 'activations = ["Sigmoid", "Relu"]', [0, 0, 2], 1),
)
def other_activations(node: NodeView) -> bool:
    return _unusual_activations(node)


@defect(
    REFERENCE,
    "RNN",
    reason="it gives the reverse direction the activation of the forward one",
    witness=_one_step(
        "RNN",
        'direction = "bidirectional", activations = ["Affine", "Affine"], '
        "activation_alpha = [1.0, 2.0], activation_beta = [0.0, 0.0]",
        [1, 1],
        [1, 2],
        count=2,
    ),
)
def activation_for_each_direction(node: NodeView) -> bool:
    return node.get("direction") == "bidirectional" and _unusual_activations(node)


@defect(
    REFERENCE,
    "LSTM",
    reason="it ignores input_forget",
    witness=Witness(
        14,
        "(float[1,1,1] x, float[1,4,1] w, float[1,4,1] r) => (float[1,1,1,1] y)"
        '{ y = LSTM<hidden_size = 1, input_forget = 1>(x, w, r, "", "", x, x) }',
        {"x": [1], "w": [0, 0, 5, 0], "r": [0] * 4},
        [math.tanh(0.5) / 2],
    ),
)
def coupled_gates(node: NodeView) -> bool:
    return bool(node.get("input_forget"))


@threshold(
    "LSTM",
    reason="the cell state may pass clip, and the spec leaves open if it is clipped",
    witness=Witness(
        14,
        "(float[1,1,1] x, float[1,4,1] w, float[1,1,1] c) => (float[1,1,1,1] y)"
        '{ y = LSTM<hidden_size = 1, clip = 1.0>(x, w, w, "", "", x, c) }',
        {"x": [0], "w": [0] * 4, "c": [8]},
        [math.tanh(1) / 2],
    ),
)
def cell_may_pass_clip(node: NodeView) -> Leeway:
    if (clip := node.get("clip")) is None:
        return Leeway()
    # What one step gives feeds every unit of the next, so no element is safe.
    if _unusual_activations(node):
        return Leeway(True, np.inf, outputs=(0, 1, 2))
    gate = 1 / (1 + math.exp(-clip))
    cell = _greatest(node, "initial_c")
    for _ in range(node.x.shape[1 if node.get("layout") else 0]):
        cell = gate * (cell + math.tanh(clip))
        if cell > clip:
            return Leeway(True, np.inf if node.wants(2) else 2, outputs=(0, 1, 2))
    return Leeway()


@defect(
    RUNTIME,
    "GRU",
    "LSTM",
    "RNN",
    reason="its activations, and its clip, turn NaN into a number",
    witness=Witness(
        14,
        "(float[1,1,1] x, float[1,3,1] w, float[1,6] b) => (float[1,1,1,1] y)"
        "{ y = GRU<hidden_size = 1>(x, w, w, b) }",
        {"x": [math.nan], "w": [1] * 3, "b": [0] * 6},
        [math.nan],
    ),
)
def meets_nan(node: NodeView) -> bool:
    if node.op == "RNN" and not clips(node) and not _unusual_activations(node):
        return False
    return any(np.isnan(array).any() for array in node.arrays)


@defect(
    RUNTIME,
    "RNN",
    "GRU",
    "LSTM",
    reason="its default alpha for ThresholdedRelu is 0, and that of the ONNX operator is 1",
    witness=_one_step("RNN", 'activations = ["ThresholdedRelu"]', [0.5], 0),
)
def default_threshold(node: NodeView) -> bool:
    takers = {"LeakyRelu", "Elu", "ThresholdedRelu", "HardSigmoid", "Affine", "ScaledTanh"}
    names = [name for name in node.values("activations") if name in takers]
    return "ThresholdedRelu" in names[len(node.values("activation_alpha")) :]


@defect(
    RUNTIME,
    "RNN",
    "GRU",
    "LSTM",
    reason="its Softplus is infinite wherever exp overflows",
    witness=_one_step("RNN", 'activations = ["Softplus"]', [100], 100),
)
def softplus_may_overflow(node: NodeView) -> bool:
    names = node.values("activations")
    if "Softplus" not in names or node.get("clip", math.inf) < _EXP_OVERFLOWS:
        return False

    greatest = functools.partial(_greatest, node)

    # Bounds on the input of any gate, and on the state, for activations that at most add 1 to
    # twice their input.
    share = greatest("X") * greatest("W", summed=True) + 2 * greatest("B")
    feedback = greatest("R", summed=True) + greatest("P")
    state = max(greatest("initial_h"), greatest("initial_c"))
    gated = node.op != "RNN" and not _BOUNDED.issuperset(names[:: len(_USUAL[node.op])])
    for _ in range(node.x.shape[1 if node.get("layout") else 0]):
        inner = share + feedback * state
        gate = 2 * inner + 1 if gated else 1
        state = gate * (state + 2 * inner + 1)
        if max(gate * inner, state if node.op == "LSTM" else 0) >= _EXP_OVERFLOWS:
            return True
    return False


@defect(
    RUNTIME,
    "GRU",
    "LSTM",
    reason="its nearly closed gates are off by about 1e-7, which shows beside a large value",
    witness=Witness(
        14,
        "(float[1,1,1] x, float[1,3,1] w, float[1,3,1] r, float[1,1,1] h) => (float[1,1,1,1] y)"
        '{ y = GRU<hidden_size = 1>(x, w, r, "", "", h) }',
        {"x": [1], "w": [-16, 0, 0], "r": [0] * 3, "h": [1e4]},
        [1e4 / (1 + math.exp(16))],
    ),
)
def gates_a_large_value(node: NodeView) -> bool:
    gated = ("initial_c",) if node.op == "LSTM" else ("initial_h", "R", "B")
    return any(_greatest(node, name) > 100 for name in gated)


@threshold(
    "RNN",
    "GRU",
    "LSTM",
    reason="a Sigmoid far below 0 gives the state, which is then known only to the last bits of 1",
    witness=_one_step("RNN", 'activations = ["Sigmoid"]', [-100], -2.4e-7),
)
def sigmoid_state_near_zero(node: NodeView) -> Leeway:
    each, names = len(_USUAL[node.op]), node.values("activations")
    of_the_state = (name for i, name in enumerate(names) if each == 1 or i % each)
    share = _greatest(node, "X") * _greatest(node, "W", summed=True) + 2 * _greatest(node, "B")
    far = "Sigmoid" in of_the_state and share > _SIGMOID_VANISHES
    return Leeway(far and node.x.dtype == np.float32, 2.0**-21, outputs=(0, 1, 2))


@defect(
    RUNTIME,
    "LSTM",
    reason="it leaves the input's share of the gates uninitialised when input_size is 0",
    # The other nodes only leave NaN in the memory that the LSTM is given.
    witness=Witness(
        14,
        "(float[1,1,1] u, int64[1] n, float[1,1,0] x, float[1,4,0] w, float[1,4,1] r)"
        " => (float[1,1,1,1] y)"
        "{ t = Expand(u, n) s = ReduceMax(t) b = IsNaN(s) h = Cast<to = 1>(b)"
        '  y = LSTM<hidden_size = 1>(x, w, r, "", "", h) }',
        {"u": [math.nan], "n": [4096], "x": [], "w": [], "r": [0] * 4},
        [0],
    ),
)
def no_features(node: NodeView) -> bool:
    return node.x.shape[2] == 0


@defect(
    RUNTIME,
    "LSTM",
    reason="it leaves Y_c uninitialised when there is no time step",
    witness=Witness(
        14,
        "(float[0,1,1] x, float[1,4,1] w, float[1,1,1] s) => (float[1,1,1] c)"
        '{ y, h, c = LSTM<hidden_size = 1>(x, w, w, "", "", s, s) }',
        {"x": [], "w": [0] * 4, "s": [5]},
        [5],
    ),
    spoils=Spoils(outputs=(2,)),
)
def no_steps(node: NodeView) -> bool:
    return any(node.outputs[2:]) and node.x.shape[1 if node.get("layout") else 0] == 0


@defect(
    REFERENCE,
    "RNN",
    "GRU",
    "LSTM",
    reason="a time step that is a single 0 gives 0, not NaN, when multiplied by NaN in W",
    witness=Witness(
        14,
        "(float[1,1,1] x, float[1,2,1] w, float[1,2,2] r) => (float[1,1,1,2] y)"
        "{ y = RNN<hidden_size = 2>(x, w, r) }",
        {"x": [0], "w": [math.nan, 1], "r": [0] * 4},
        [[math.nan, 0]],
    ),
)
def single_zero_times_nan(node: NodeView) -> bool:
    single = node.x.shape[0 if node.get("layout") else 1] == node.x.shape[2] == 1
    return single and not node.x.all() and bool(np.isnan(node.get("W")).any())


@defect(
    RUNTIME,
    "RNN",
    "GRU",
    "LSTM",
    reason="its ThresholdedRelu drops a value equal to alpha, which these ops keep",
    witness=_one_step(
        "RNN", 'activations = ["ThresholdedRelu"], activation_alpha = [0.5]', [0.5], 0.5
    ),
)
def may_equal_threshold(node: NodeView) -> bool:
    if "ThresholdedRelu" not in node.values("activations"):
        return False
    # Short of a coincidence, a gate's input equals alpha if it is clipped to it, or if the input's
    # share is a round number as alpha is.
    alphas = node.values("activation_alpha")
    shares = np.tensordot(node.x.astype(np.float32), node.get("W").astype(np.float32), (2, 2))
    shares += sum(np.split(node.get("B", np.zeros((1, 2))).astype(np.float32), 2, axis=1))
    round_numbers = any(alpha % 0.25 == 0 for alpha in alphas) and (shares % 0.25 == 0).any()
    return node.get("clip") in alphas or bool(round_numbers)
