"""Exclusions of attention, of mixtures of experts and of recurrent layers."""

from __future__ import annotations

import math

import numpy as np
from onnx import helper

from convfuzz_strategies.exclusions.table import (
    has_infinity,
    not_finite,
    open_values,
    undefined,
    wide,
)
from convfuzz_strategies.ops.ort_decoding import fills_cache
from convfuzz_strategies.traits.view import NodeView


def _one_column(node: NodeView) -> bool:
    mask, past = node.get("attn_mask"), node.get("past_key")
    keys = node.get("K").shape[-2] + (0 if past is None else past.shape[-2])
    return node.version >= 24 and mask is not None and mask.shape[-1:] == (1,) and keys > 1


def _masks(node: NodeView) -> bool:
    windows = (node.get(f"{side}_window_size", -1) for side in ("left", "right"))
    given = any(node.get(name) is not None for name in ("attn_mask", "nonpad_kv_seqlen"))
    return bool(given or node.get("is_causal") or max(windows) >= 0)


def _coarser_softmax(node: NodeView) -> bool:
    kind = node.get("softmax_precision")
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(kind)) if kind else node.x.dtype
    return dtype != node.x.dtype and dtype.itemsize <= node.x.itemsize


def _inexact_root(node: NodeView) -> bool:
    size = node.x.shape[-1] // (node.get("q_num_heads") if node.x.ndim == 3 else 1)
    root = math.sqrt(node.get("scale", max(size, 1) ** -0.5))
    return node.x.dtype == np.float64 and float(np.float32(root)) != root


undefined(
    "Attention",
    "an integer attn_mask",
    "the types allow it, but the spec gives it no meaning",
    lambda n: n.get("attn_mask", n.x).dtype.kind in "iu",
)
undefined(
    "Attention",
    "an attn_mask of one column for several keys, from version 24",
    "the spec says both that it broadcasts and that it is padded",
    _one_column,
)
undefined(
    "Attention",
    "a scale that is not positive",
    "the spec takes its square root",
    lambda n: n.get("scale", 1) <= 0,
)
open_values(
    "Attention",
    "NaN or infinity in Q, K or V beside masked keys",
    "the spec lets masked keys be either skipped or multiplied by 0",
    lambda n: _masks(n) and not_finite("Q", "K", "V", "past_key", "past_value")(n),
    outputs=(0, 3),
)
open_values(
    "Attention",
    "infinity in V",
    "whether it gives NaN depends on where a tiny weight underflows to 0",
    has_infinity("V", "past_value"),
    outputs=(0,),
)
open_values(
    "Attention",
    "a softmax_precision below that of Q",
    "how a softmax rounds on the way is open",
    _coarser_softmax,
    outputs=(0, 3),
)
open_values(
    "Attention",
    "in float64, a scale whose square root float32 cannot hold",
    "the op's function body rounds that root to float32, and its text does not",
    _inexact_root,
    outputs=(0, 3),
)
open_values(
    "LinearAttention",
    "infinities, and a decay that makes the state overflow",
    "the spec allows chunked algorithms, which meet them in another order",
    lambda n: (
        has_infinity("query", "key", "value", "past_state")(n) or (wide(n, "decay") > 1).any()
    ),
)
open_values(
    "ms.Attention ms.GroupQueryAttention ms.MultiHeadAttention ms.QAttention",
    "NaN and infinities in queries, keys or values",
    "masked keys may be skipped or multiplied by 0",
    not_finite("", "weights", "bias", "key", "value", "past", "past_key", "past_value"),
)


def _lengths(node: NodeView) -> tuple[int, int, int]:
    """The batch, its new tokens, and all tokens of the longest sequence."""
    return *node.x.shape[:2], node.values("total_sequence_length")[0]


def _batch_after_past(node: NodeView) -> bool:
    batch, new, total = _lengths(node)
    return batch > 1 and 1 < new < total


undefined(
    "ms.GroupQueryAttention",
    "a batch of several tokens each, after a past",
    "the spec allows it for one sequence only",
    _batch_after_past,
)
open_values(
    "ms.GroupQueryAttention",
    "a local window on a prompt with padding",
    "the spec gives the padding no result",
    lambda n: n.get("local_window_size") >= 0 and min(n.values("seqlens_k")) + 1 < n.x.shape[1],
    outputs=(0,),
)


def _has_free_rows(node: NodeView) -> bool:
    if not node.get("sliding_window_cache"):
        return False
    sizes = node.get("past_key").shape[2], node.get("local_window_size")
    return not all(fills_cache(last + 1, *sizes) for last in node.values("seqlens_k"))


open_values(
    "ms.GroupQueryAttention",
    "a present sliding cache that is not full",
    "the spec leaves its free rows unspecified",
    _has_free_rows,
    outputs=(1, 2),
)
open_values(
    "ms.LinearAttention",
    "NaN, infinities, and a state that overflows",
    "the spec allows chunked algorithms, which meet them in another order",
    lambda n: not_finite("query", "key", "value", "past_state")(n) or (wide(n, "decay") > 0).any(),
)


def _last_expert_nearly_ties(node: NodeView) -> bool:
    logits, k = np.sort(wide(node, "router_probs")), node.get("k")
    gaps = np.diff(logits)[..., -k:][..., :1] if k < logits.shape[-1] else np.zeros(0)
    return bool(((gaps > 0) & (gaps < (1e-6 if node.x.itemsize > 2 else 1e-2))).any())


open_values(
    "ms.MoE ms.QMoE",
    "logits that nearly tie",
    "their softmax may round to a tie, which then picks another expert",
    _last_expert_nearly_ties,
)
open_values(
    "ms.MoE ms.QMoE",
    "NaN and infinities",
    "the spec does not say how they rank, or whether a share of 0 hides them",
    not_finite("", "router_probs"),
)

_RECURRENT = "GRU LSTM RNN"
_UNBOUNDED = {"Relu", "Softplus", "LeakyRelu", "Elu", "ThresholdedRelu", "Affine"}


def _steps(node: NodeView) -> int:
    return int(node.x.shape[node.get("layout", 0)])


def _lacks_arguments(node: NodeView) -> bool:
    given = {"activation_alpha", "activation_beta"} <= node.attributes.keys()
    return not given and bool({"Affine", "ScaledTanh"} & {*node.values("activations")})


def _empty_with_state(node: NodeView) -> bool:
    states = any(node.get(name) is not None for name in ("initial_h", "initial_c"))
    return states and 0 in (_steps(node), *node.values("sequence_lens"))


def _unbounded_gates(node: NodeView) -> bool:
    gates = {"RNN": [], "GRU": node.values("activations")[::2]}
    names = gates.get(node.op, node.values("activations")[::3])
    large = _steps(node) > 2 or (np.abs(wide(node)) > 5).any()
    return bool(large and _UNBOUNDED.intersection(names))


undefined(
    _RECURRENT,
    "Affine or ScaledTanh without alpha and beta",
    "their defaults are those of the ONNX operators of these names, and there are none",
    _lacks_arguments,
)
open_values(
    _RECURRENT,
    "an empty sequence with an initial state",
    "the spec does not say if the last output is then that state or 0",
    _empty_with_state,
    outputs=(1, 2),
)
open_values(
    _RECURRENT,
    "an unbounded activation for the gates, on large values or more than two steps",
    "the state overflows, at a point that depends on the order of the operations",
    _unbounded_gates,
)
open_values(
    _RECURRENT,
    "infinities, and NaN in R or P",
    "a product with an omitted operand may be skipped, or made with zeros and give NaN",
    lambda n: has_infinity("X", "W", "B", "initial_h", "initial_c")(n) or not_finite("R", "P")(n),
)
open_values(
    "ms.DynamicQuantizeLSTM",
    "sequences of different lengths",
    "no spec says if padding counts toward the range",
    lambda n: len(set(n.values("sequence_lens"))) > 1,
)
