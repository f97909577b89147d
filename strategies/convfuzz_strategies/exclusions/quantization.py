"""Exclusions of quantised ops, and of packed codes."""

from __future__ import annotations

import numpy as np

from convfuzz_strategies.exclusions.table import (
    any_value,
    has_nan,
    not_finite,
    open_values,
    undefined,
    wide,
)
from convfuzz_strategies.traits.view import NodeView


def _bad_scale(node: NodeView) -> bool:
    names = [slot.name for slot in node.schema.inputs if slot.name.endswith("_scale")]
    return bool(names and any_value(lambda s: ~np.isfinite(s) | (s <= 0), *names)(node))


undefined(
    "QLinearConv QLinearMatMul ms.DequantizeLinear ms.DynamicQuantizeLSTM ms.DynamicQuantizeMatMul "
    "ms.MatMulIntegerToFloat ms.QAttention ms.QGemm ms.QLinearAdd ms.QLinearAveragePool "
    "ms.QLinearConcat ms.QLinearConv ms.QLinearGlobalAveragePool ms.QLinearLeakyRelu ms.QLinearMul "
    "ms.QLinearSigmoid ms.QLinearSoftmax ms.QLinearWhere ms.QuantizeLinear",
    "a scale that is not positive and finite",
    "it quantises nothing",
    _bad_scale,
)
open_values(
    "QLinearConv",
    "a bias that makes the sum overflow int32",
    "the spec does not give the sum a type",
    lambda n: (np.abs(wide(n, "B")) > max(2**31 - 255**2 * n.get("w")[:1].size, 2**30)).any(),
)
open_values(
    "QuantizeLinear ms.QuantizeLinear",
    "NaN, or a scale of 0",
    "the spec gives no integer for a NaN",
    lambda n: has_nan()(n) or not n.get("y_scale").all(),
)
undefined(
    "QuantizeLinear",
    "an int32 scale from version 23",
    "the spec does not say how to divide in that precision",
    lambda n: n.version >= 23 and n.get("y_scale").dtype == np.int32,
)
undefined(
    "DequantizeLinear ms.DequantizeLinear",
    "an int32 zero point other than 0",
    "the spec says that it is supposed to be 0, and onnxruntime refuses it",
    lambda n: n.x.dtype == np.int32 and wide(n, "x_zero_point").any(),
)
undefined("DynamicQuantizeLinear", "an empty tensor", "it has no maximum", lambda n: not n.x.size)
open_values(
    "DynamicQuantizeLinear",
    "NaN, infinities, or a range beyond float32",
    "they leave no finite scale",
    lambda n: not np.isfinite(n.x.max(initial=0) - n.x.min(initial=0)),
)
open_values(
    "ms.DynamicQuantizeLSTM ms.DynamicQuantizeMatMul",
    "NaN and infinities in what is quantised",
    "they leave no finite scale",
    not_finite("", "initial_h"),
)
open_values(
    "Pack",
    "codes at or above the radix",
    "the spec leaves their result unspecified",
    lambda n: (wide(n) >= (n.attributes.get("radix") or 2 ** n.get("bits"))).any(),
)


def _invalid_group(node: NodeView) -> bool:
    if not (radix := node.attributes.get("radix")) or not node.x.size:
        return False
    size, word = node.get("group_size"), 8 * node.x.itemsize
    width, groups = (radix**size - 1).bit_length(), -(-node.values("count")[0] // size)
    rows = np.moveaxis(node.x, node.get("axis"), -1)
    for row in rows.reshape(-1, rows.shape[-1]).tolist():
        stream = sum(value << word * place for place, value in enumerate(row))
        if any(stream >> width * i & (1 << width) - 1 >= radix**size for i in range(groups)):
            return True
    return False


undefined(
    "Unpack",
    "group indices at or above radix^group_size",
    "the spec calls them invalid",
    _invalid_group,
)
