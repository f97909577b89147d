"""onnxruntime behind an optimiser with three wrong rewrites, none of which fits a lone op."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from targets import rewritten


def producers(graph):
    return {name: node for node in graph.node for name in node.output}


def made_by(graph, name, op):
    node = producers(graph).get(name)
    return node if node is not None and node.op_type == op else None


def insert_before(graph, node, added):
    graph.node.insert(list(graph.node).index(node), added)


def regroup_slices(graph):
    """Flattens a Concat of Concats, and puts the slices of each tensor side by side."""
    outer = graph.node[-1]
    inner = [made_by(graph, name, "Concat") for name in outer.input]
    if outer.op_type == "Concat" and all(node and node.attribute[0].i == 0 for node in inner):
        pieces = [name for group in zip(*(n.input for n in inner), strict=True) for name in group]
        if all(made_by(graph, name, "Slice") for name in pieces):
            outer.input[:] = pieces


def narrow_pad_value(graph):
    """Fuses a Pad with the nodes that compute its pads, into an op whose value is a float32."""
    pad = graph.node[-1]
    if pad.op_type == "Pad" and len(pad.input) > 2 and made_by(graph, pad.input[1], "Concat"):
        narrow = helper.make_node("Cast", [pad.input[2]], ["narrow"], to=TensorProto.FLOAT)
        insert_before(graph, pad, narrow)
        insert_before(graph, pad, helper.make_node("CastLike", ["narrow", pad.input[0]], ["wide"]))
        pad.input[2] = "wide"


def reverse_masks(graph):
    """Takes a row of NonZero for a set of positions, and gives it in another order."""
    for node in list(graph.node):
        if node.op_type == "Gather" and made_by(graph, node.input[0], "NonZero"):
            bounds = {f"{node.output[0]} {i}": n for i, n in enumerate((-1, -1000, 1, -1))}
            graph.initializer.extend(
                numpy_helper.from_array(np.array([n]), name) for name, n in bounds.items()
            )
            flipped = f"{node.output[0]} flipped"
            insert_before(
                graph, node, helper.make_node("Slice", [node.input[0], *bounds], [flipped])
            )
            node.input[0] = flipped


@rewritten
def wrong_rewrites(graph):
    regroup_slices(graph)
    narrow_pad_value(graph)
    reverse_masks(graph)
