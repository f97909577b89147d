"""Oracle defects in attention."""

from __future__ import annotations

import math

from convfuzz.oracles.defect_table import REFERENCE, RUNTIME, Spoils, Witness, defect
from convfuzz_strategies.exclusions.table import has_infinity
from convfuzz_strategies.traits.view import NodeView


def _keys(node: NodeView) -> int:
    past = node.get("past_key")
    return int(node.get("K").shape[-2] + (0 if past is None else past.shape[2]))


def _even_scores(opset: int, mask: str, values: list, attributes: str, y: list) -> Witness:
    """Two queries that score two keys alike, whose values are 2 and 4."""
    return Witness(
        opset,
        f"(float[1,1,2,1] q, float[1,1,2,1] v, {mask} m) => (float[1,1,2,1] y)"
        f"{{ y = Attention{attributes}(q, q, v, m) }}",
        {"q": [0, 0], "v": [2, 4], "m": values},
        [y],
    )


@defect(
    REFERENCE,
    "Attention",
    reason="it applies softcap to the raw product that qk_matmul_output_mode 0 asks for",
    spoils=Spoils(outputs=(3,)),
    witness=Witness(
        23,
        "(float[1,1,1,1] x) => (float[1,1,1,1] y, float[1,1,1,1] k, float[1,1,1,1] v,"
        " float[1,1,1,1] s) { y, k, v, s = Attention<softcap = 1.0>(x, x, x) }",
        {"x": [3]},
        [3, 3, 3, 9],
    ),
)
def raw_scores_with_softcap(node: NodeView) -> bool:
    return node.wants(3) and bool(node.get("softcap")) and node.get("qk_matmul_output_mode") == 0


@defect(
    REFERENCE,
    "Attention",
    reason="it builds the causal mask with the rows of attn_mask, even if that has only one",
    witness=_even_scores(23, "float[1,2]", [0, 0], "<is_causal = 1>", [2, 3]),
)
def causal_with_one_mask_row(node: NodeView) -> bool:
    mask = node.get("attn_mask")
    if mask is None or mask.ndim < 2 or not node.get("is_causal"):
        return False
    windowed = max(node.get("left_window_size", -1), node.get("right_window_size", -1)) >= 0
    return not windowed and mask.shape[-2] == 1 < node.x.shape[-2]


@defect(
    REFERENCE,
    "Attention",
    reason="it pads a mask of one column, which version 23 broadcasts",
    witness=_even_scores(23, "float[2,1]", [0, 0], "", [3, 3]),
)
def one_mask_column(node: NodeView) -> bool:
    mask = node.get("attn_mask")
    return node.version == 23 and mask is not None and mask.shape[-1:] == (1,) and _keys(node) > 1


@defect(
    REFERENCE,
    "Attention",
    reason="it zeroes a row whose scores are all -inf, which the spec does only for a masked row",
    spoils=Spoils(outputs=(0, 3)),
    witness=Witness(
        23,
        "(float[1,1,1,1] q, float[1,1,1,1] k) => (float[1,1,1,1] y) { y = Attention(q, k, k) }",
        {"q": [-math.inf], "k": [1]},
        [math.nan],
    ),
)
def infinite_scores(node: NodeView) -> bool:
    return not node.get("softcap") and bool(has_infinity("Q", "K", "past_key")(node))


@defect(
    RUNTIME,
    "Attention",
    reason="its qk_matmul_output_mode 2 shows masked scores as the least finite number, not -inf",
    spoils=Spoils(outputs=(3,)),
    witness=Witness(
        23,
        "(float[1,1,2,1] x) => (float[1,1,2,1] y, float[1,1,2,1] k, float[1,1,2,1] v,"
        " float[1,1,2,2] s)"
        "{ y, k, v, s = Attention<is_causal = 1, qk_matmul_output_mode = 2>(x, x, x) }",
        {"x": [1, 1]},
        [[1, 1], [1, 1], [1, 1], [1, -math.inf, 1, 1]],
    ),
)
def shows_masked_scores(node: NodeView) -> bool:
    if not node.wants(3) or node.get("qk_matmul_output_mode") != 2:
        return False
    mask, keys = node.get("attn_mask"), _keys(node)
    hides = mask is not None and (
        (mask.dtype == bool and not mask.all()) or mask.shape[-1:] != (keys,)
    )
    padded = any(count < keys for count in node.values("nonpad_kv_seqlen"))
    return hides or padded or bool(node.get("is_causal"))


@defect(
    RUNTIME,
    "Attention",
    reason="it ignores is_causal for a single query that follows past keys",
    witness=Witness(
        23,
        "(float[1,1,1,1] q, float[1,1,2,1] v)"
        " => (float[1,1,1,1] y, float[1,1,3,1] keys, float[1,1,3,1] values)"
        '{ y, keys, values = Attention<is_causal = 1>(q, v, v, "", q, q) }',
        {"q": [0], "v": [2, 7]},
        [1, [0, 2, 7], [0, 2, 7]],
    ),
)
def one_query_for_several_new_keys(node: NodeView) -> bool:
    cached = node.get("past_key") is not None
    return (
        cached and bool(node.get("is_causal")) and node.x.shape[-2] == 1 < node.get("K").shape[-2]
    )
