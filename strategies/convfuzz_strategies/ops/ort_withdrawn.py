"""The experimental ops that ONNX withdrew, which old models use and onnxruntime still runs."""

from __future__ import annotations

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.drawing.operands import MAX_RANK
from convfuzz_strategies.registry import recipe

_FACTORS = [1.0, 2.0, 0.5, -1.5, 0.0]


@recipe("Affine", "Scale")
@recipe("onnxruntime.ThresholdedRelu", rounding="exact")
def with_factors(node: NodeDraw) -> None:
    node.input()
    for name in ("alpha", "beta", "scale"):
        node.attr(name, _FACTORS)


@recipe("ScaledTanh", "ParametricSoftplus")
def with_required_factors(node: NodeDraw) -> None:
    node.input()
    for name in ("alpha", "beta"):
        node.set(name, node.pick(name, _FACTORS))


@recipe("ImageScaler")
def image_scaler(node: NodeDraw) -> None:
    channels = node.input(ranks=(4, 4), min_size=(0, 1, 0), max_size=5).shape[1]
    node.attr("scale", [1.0, 1 / 255, 2.0, -0.5])
    offsets = (0.0, 1.0, -0.485, 127.5)
    node.set("bias", [node.pick(f"bias[{i % 5}]", offsets) for i in range(channels)])


@recipe("Crop", rounding="exact")
def crop(node: NodeDraw) -> None:
    height, width = node.input(ranks=(4, 4)).shape[2:]
    left, top = node.integer("left", 0, width // 2), node.integer("top", 0, height // 2)
    right = node.integer("right", 0, min(width - left, 3))
    node.set("border", [left, top, right, node.integer("bottom", 0, min(height - top, 3))])
    if node.optional("scale"):
        room = {"scale[0]": height - top, "scale[1]": width - left}
        node.set("scale", [node.integer(label, 0, most, most) for label, most in room.items()])


@recipe("DynamicSlice", rounding="exact")
def dynamic_slice(node: NodeDraw) -> None:
    data = node.input(ranks=(1, MAX_RANK))
    axes = list(range(data.rank))
    if node.optional("axes"):
        axes = node.axes("axes", data.rank, node.integer("axes.count", 1, data.rank))
        node.param("axes", axes)
    reach = [min(data.shape[axis], 20) + 2 for axis in axes]
    for name, plain in (("starts", 0), ("ends", 1)):
        node.param(
            name, [node.integer(f"{name}[{i}]", -n, n, plain * n) for i, n in enumerate(reach)]
        )


@recipe("onnxruntime.MeanVarianceNormalization", rounding="sums")
def mean_variance_normalization(node: NodeDraw) -> None:
    node.input(ranks=(4, 4))
    node.attr("across_channels", [0, 1])
    node.attr("normalize_variance", [1, 0])
