"""Names of tensors and nodes, as exporters and people write them."""

from __future__ import annotations

import onnx

COLLIDING = ("alike", "pairs")
STYLES = ("plain", "numbers", "paths", *COLLIDING, "keywords", "prose")
WEIGHTS = (44, 1, 1, 1, 1, 1, 1)
NODE_STYLES = (None, "plain", "paths", "outputs", "numbers", "alike", "keywords", "prose")
NODE_WEIGHTS = (88, 2, 4, 2, 1, 2, 1, 1)

_KEYWORDS = ("input", "class", "self", "paddle", "lambda", "None", "output", "def")
_ALIKE = ("t.{}", "t_{}", "t/{}", "t:{}")


def styled(style: str, plain: str, serial: int) -> str:
    """The name of the tensor with this serial number in its model. No two are equal."""
    match style:
        case "numbers":
            return str(serial)
        case "paths":
            return f"/block.0/{plain}_output:0"
        case "alike":  # These collide once punctuation is replaced by underscores.
            return _ALIKE[serial % len(_ALIKE)].format(serial // len(_ALIKE))
        case "pairs":  # Two operands then collide without their result, which would often raise.
            return _ALIKE[serial % 2].format(serial // 2)
        case "keywords" if serial < len(_KEYWORDS):
            return _KEYWORDS[serial]
        case "prose":
            return f"größe 输入 {plain}"
    return plain


def of_node(style: str, node: onnx.NodeProto, serial: int) -> str:
    """No two nodes of one graph have the same name, though a node and a tensor may."""
    match style:
        case "paths":
            return f"/layers.{serial}/{node.op_type}"
        case "outputs":
            return next(filter(None, node.output))
    return styled(style, f"{node.op_type}_{serial}", serial)
