"""RNN, GRU and LSTM."""

from __future__ import annotations

from typing import Any

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.ops.linalg import no_infinity
from convfuzz_strategies.registry import recipe
from convfuzz_strategies.traits.view import Tensor

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}

# How many of alpha and beta each activation takes.
_ARGUMENTS = {
    "Tanh": 0,
    "Sigmoid": 0,
    "Relu": 0,
    "Softsign": 0,
    "Softplus": 0,
    "LeakyRelu": 1,
    "Elu": 1,
    "ThresholdedRelu": 1,
    "HardSigmoid": 2,
    "Affine": 2,
    "ScaledTanh": 2,
}
_BOUNDED = ("Tanh", "Softsign", "HardSigmoid", "ScaledTanh")


@recipe("RNN", "GRU", "LSTM", rounding="sums")
def recurrent(node: NodeDraw) -> None:
    # onnxruntime errs on NaN and large values, and the reference ignores the finer features.
    values: dict[str, Any] = {"fix": no_infinity}
    if tame := not node.flag("NaN or large values", 8):
        values |= {"low": -5, "high": 5}
    x = node.input(ranks=(3, 3), max_size=9, longest=130, **values)
    layout = node.pick("layout", (None, 0, 1), (4, 1, 2)) if node.has("layout") else None
    if layout is not None:
        node.set("layout", layout)
    length, batch = x.shape[1::-1] if layout else x.shape[:2]
    direction = node.attr("direction", ["forward", "reverse", "bidirectional"])
    count = 2 if direction == "bidirectional" else 1
    hidden = node.count("hidden", (1, 2, 3, 4, 5))
    if not (implied := node.flag("hidden_size.omitted", 24)):
        node.set("hidden_size", hidden)
    # Only onnxruntime heeds the finer features, and it refuses these nodes.
    rarity = 24 if layout or implied or x.dtype == "float64" else 1
    width = _GATES[node.op] * hidden

    def operand(name: str, *shape: int) -> Tensor:
        return node.input(name, shape=shape, finite=name in ("R", "P"), **values)

    operand("W", count, width, x.shape[2])
    operand("R", count, width, hidden)
    if node.optional("B"):
        operand("B", count, 2 * width)
    states = [name for name in ("initial_h", "initial_c") if length and node.optional(name)]
    if node.flag("sequence_lens.given", 3 * rarity):
        least = 1 if states else 0
        options = range(length, least - 1, -1)
        weights = [3 if n else 1 for n in options]
        lengths = [node.pick(f"sequence_lens[{i}]", options, weights) for i in range(batch)]
        node.param("sequence_lens", lengths)
    leading = (batch, count) if layout else (count, batch)
    for name in states:
        operand(name, *leading, hidden)
    if node.optional("P"):
        operand("P", count, 3 * hidden)

    node.attr("linear_before_reset", [0, 1])
    if node.has("input_forget") and node.flag("input_forget.given", 3 * rarity):
        node.set("input_forget", node.pick("input_forget", (0, 1), (1, 3)))
    if node.flag("activations.given", 3 * rarity):
        _activations(node, _USUAL[node.op] * count, any_gate=tame and length <= 2)
    if node.flag("clip.given", 4 * rarity):
        node.set("clip", node.pick("clip", (1.0, 0.5, 3.0)))


def _activations(node: NodeDraw, usual: list[str], any_gate: bool) -> None:
    names = []
    for index, plain in enumerate(usual):
        allowed = _BOUNDED if plain == "Sigmoid" and not any_gate else _ARGUMENTS
        options = list(dict.fromkeys([plain, *allowed]))
        weights = [9 * len(usual)] + [1 if name == "Softplus" else 3 for name in options[1:]]
        names.append(node.pick(f"activations[{index}]", options, weights))
    node.set("activations", names)
    values = {"activation_alpha": (0.5, 0.3, 1.25), "activation_beta": (0.25, 0.7, -0.5)}
    for place, (attribute, choices) in enumerate(values.items()):
        takers = [name for name in names if _ARGUMENTS[name] > place]
        required = "Affine" in takers or "ScaledTanh" in takers
        if required or (len(takers) > 0 and node.pick(f"{attribute}.given", (False, True), (1, 2))):
            given = [node.pick(f"{attribute}[{i}]", choices) for i in range(len(takers))]
            node.set(attribute, given)
