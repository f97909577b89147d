"""Rewrites a graph so that each dtype which Paddle lacks is carried in one that it has.

Most ops need no change. One that may leave the dtype's range is followed by a Cast back into it.
Those that differ more become ops of the converter's own domain, lowered in ops/carried.py.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from convfuzz.converter.errors import ModelError, UnsupportedError
from convfuzz.converter.frontend.schemas import (
    DTYPE_ATTRIBUTES,
    OWN_DOMAIN,
    OWN_OPSET,
    Signature,
    node_signature,
)
from convfuzz.converter.frontend.validation import described
from convfuzz.converter.tensor.carried import FORMATS, Integers
from convfuzz_schemas import op_name

_OPSET = 26
_GRAPH = ir.AttributeType.GRAPH

_CONTAINERS = frozenset(
    """ConcatFromSequence Optional OptionalGetElement SequenceAt SequenceConstruct SequenceErase
    SequenceInsert SplitToSequence""".split()
)
_MOVES = _CONTAINERS | frozenset(
    """CenterCropPad Compress Concat Constant ConstantOfShape DepthToSpace Expand Flatten Gather
    GatherElements GatherND Identity Pad Reshape ReverseSequence SequenceEmpty Shape Size Slice
    SpaceToDepth Split Squeeze TensorScatter Tile Transpose Trilu Unsqueeze Where""".split()
)
# On a uint64's bits, these give the right bits, and these only need the right order.
_BLIND_TO_SIGN = _MOVES | frozenset(
    """Add BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Col2Im CumProd CumSum Einsum Equal EyeLike
    MatMul Mul NonZero OptionalHasElement ReduceProd ReduceSum ReduceSumSquare Scatter
    ScatterElements ScatterND SequenceLength Sub""".split()
)
_ORDERING = frozenset(
    """ArgMax ArgMin Clip Greater GreaterOrEqual Less LessOrEqual Max Min ReduceMax ReduceMin TopK
    Unique""".split()
)
_SIGNED = {16: DataType.INT16, 32: DataType.INT32, 64: DataType.INT64}


def carry_dtypes(graph: ir.Graph, opset: int) -> None:
    rewriter = _Rewriter(opset)
    rewriter.rewrite(graph)
    if left := {kind.name.lower() for kind in map(rewriter.kinds.get, graph.outputs) if kind}:
        raise UnsupportedError(f"outputs of dtypes that Paddle lacks: {', '.join(sorted(left))}")


class _Rewriter:
    def __init__(self, opset: int) -> None:
        self._opset = opset
        self.kinds: dict[ir.Value | None, DataType] = {}
        """The dtype that each carried value has in the model."""

    def rewrite(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            if value.const_value is not None and value.const_value.dtype in FORMATS:
                self.kinds[value] = value.const_value.dtype
                value.const_value = _carried(value.const_value)
        self._declared([*graph.inputs, *graph.initializers.values()])
        for node in list(graph):
            bodies = [a.as_graph() for a in node.attributes.values() if a.type == _GRAPH]
            if bodies:
                self._control(node, bodies)
            elif (asked := _asked(node)) or any(map(self.kinds.__contains__, node.inputs)):
                self._plain(node, asked)
            self._declared(node.outputs, learn=False)

    def _declared(self, values: Iterable[ir.Value], learn: bool = True) -> None:
        for value in values:
            if value.type is not None and value.type.dtype in FORMATS:
                if learn:
                    self.kinds[value] = value.type.dtype
                value.dtype = _carrier(value.type.dtype)

    def _link(self, sources: Sequence[ir.Value | None], targets: Sequence[ir.Value]) -> None:
        pairs = zip(sources, targets, strict=False)
        self.kinds.update({new: self.kinds[old] for old, new in pairs if old in self.kinds})

    def _control(self, node: ir.Node, bodies: list[ir.Graph]) -> None:
        for body in bodies:
            self._link(node.inputs[::-1], list(body.inputs)[::-1])
            self.rewrite(body)
            self._link(list(body.outputs)[node.op_type == "Loop" :], node.outputs)

    def _plain(self, node: ir.Node, asked: DataType | None) -> None:
        found = node_signature(node, self._opset)
        assert found is not None
        op = op_name(node)
        source = self.kinds.get(node.inputs[0]) if node.inputs else None
        bound = self._bound(node, found)
        if op == "BitCast":
            self._bit_cast(node, source, DataType(node.attributes["to"].as_int()))
            return
        if op in ("Cast", "CastLike"):
            self._cast(node, source, asked or bound.get(found.output_type(0)))
            return
        results = [
            asked or (source if op in _CONTAINERS and source else bound.get(found.output_type(i)))
            for i in range(len(node.outputs))
        ]
        if op == "SequenceInsert":
            results = [self.kinds.get(node.inputs[1])]
        self.kinds.update({v: kind for v, kind in zip(node.outputs, results, strict=True) if kind})

        if op == "QLinearMatMul" or (node.op_type == "QuantizeLinear" and results[0]):
            self._own(node, output_dtype=results[0] or 0)
        elif op == "DequantizeLinear" and source and source.is_floating_point():
            self._own(node)
        elif op == "com.microsoft.GatherBlockQuantized":
            node.domain = f"{OWN_DOMAIN}.{node.domain}"
        elif op in ("Pack", "Unpack"):
            self._own(node)
        else:
            _ask_for_carriers(node)
            if op == "BitShift":
                self._own(node)
            elif DataType.UINT64 in bound.values():
                self._unsigned(node)
            for value in node.outputs if op not in _MOVES else ():
                if (kind := self.kinds.get(value)) in (DataType.UINT16, DataType.UINT32):
                    self._after(value, "Cast", OWN_DOMAIN, to=kind)

    def _bound(self, node: ir.Node, found: Signature) -> dict[str, DataType]:
        """The carried dtype of each type variable. Later checks see only the carrier."""
        bound, slots = {}, found.schema.inputs
        for index, value in enumerate(node.inputs):
            if kind := self.kinds.get(value):
                slot, name = slots[min(index, len(slots) - 1)], kind.name.lower()
                if not any(f"({name})" in allowed for allowed in slot.types):
                    what = described(node, found.version)
                    raise ModelError(f"{what}: {slot.name} may not be {name}")
                bound[slot.type_str] = kind
        return bound

    def _own(self, node: ir.Node, **attributes: int) -> None:
        if node.domain:  # onnxruntime's QuantizeLinear is ONNX's, ahead of its opset.
            node.meta[OWN_OPSET] = _OPSET
        node.domain = OWN_DOMAIN
        for name, value in attributes.items():
            node.attributes.add(ir.AttrInt64(name, int(value)))

    def _cast(self, node: ir.Node, source: DataType | None, kind: DataType | None) -> None:
        if kind:
            node.op_type = "Cast"
            node.resize_inputs(1)
            self._own(node, to=kind, source=source or 0)
            self.kinds[node.outputs[0]] = kind
        elif source == DataType.UINT64 and node.op_type == "Cast":
            self._own(node, source=source)
        elif source == DataType.UINT64:
            self._before(node, 0, "Identity", OWN_DOMAIN)

    def _bit_cast(self, node: ir.Node, source: DataType | None, to: DataType) -> None:
        output = node.outputs[0]
        if source and source.bitwidth != to.bitwidth:
            raise ModelError(f"{described(node, _OPSET)}: the two dtypes differ in width")
        if source and source.is_floating_point():
            raise UnsupportedError(
                f"BitCast of {source.name.lower()}, which is carried by value and not as bits"
            )
        if to in FORMATS:
            self.kinds[output] = to
        if to.bitwidth in _SIGNED:
            if source:
                self._before(node, 0, "Cast", to=_SIGNED[to.bitwidth])
            if to in FORMATS:
                node.attributes.add(ir.AttrInt64("to", _SIGNED[to.bitwidth]))
                self._after(output, "Cast", OWN_DOMAIN, to=to)
            return
        if isinstance(FORMATS[to], Integers):
            node.op_type = "Cast"
            self._own(node)
            return
        # A negative code counts from the table's end, which is where its bits belong.
        codes = np.arange(2**to.bitwidth, dtype=np.uint8)
        self._before(node, 0, "Cast", to=DataType.INT64)
        node.op_type, indices = "Gather", node.inputs[0]
        node.attributes.clear()
        node.resize_inputs(2)
        node.replace_input_with(0, _constant(node, codes.view(to.numpy()).astype(np.float32)))
        node.replace_input_with(1, indices)

    def _unsigned(self, node: ir.Node) -> None:
        op = node.op_type
        wide = [
            i for i, value in enumerate(node.inputs) if self.kinds.get(value) == DataType.UINT64
        ]
        if op in _ORDERING or node.attributes.get_string("reduction") in ("max", "min"):
            # With the top bit flipped, signed numbers have the order of the unsigned ones.
            top = _constant(node, np.array(-(2**63)))
            for index in wide:
                self._before(node, index, "BitwiseXor", other=top)
            for value in [value for value in node.outputs if value in self.kinds]:
                self._after(value, "BitwiseXor", other=top)
        elif op in ("Div", "Mod", "Sign"):
            self._own(node)
        elif op in ("Abs", "PRelu"):
            node.op_type = "Identity"
            node.resize_inputs(1)
        elif op == "ReduceL1":
            node.op_type = "ReduceSum"
            if 13 <= node.meta.get(OWN_OPSET, self._opset) < 18:  # Its axes are an attribute.
                node.meta[OWN_OPSET] = 11
        elif op not in _BLIND_TO_SIGN:
            for index in wide:
                self._before(node, index, "Identity", OWN_DOMAIN)

    def _before(
        self,
        node: ir.Node,
        index: int,
        op: str,
        domain: str = "",
        other: ir.Value | None = None,
        **attributes: int,
    ) -> None:
        added = _node(node, op, domain, [node.inputs[index], *filter(None, [other])], attributes)
        node.prepend(added)
        node.replace_input_with(index, added.outputs[0])

    def _after(
        self,
        value: ir.Value,
        op: str,
        domain: str = "",
        other: ir.Value | None = None,
        **attributes: int,
    ) -> None:
        node = value.producer()
        assert node is not None
        added = _node(node, op, domain, [None, *filter(None, [other])], attributes)
        node.append(added)
        result, kind = added.outputs[0], self.kinds[value]
        result.type, result.shape = ir.TensorType(_carrier(kind)), value.shape
        value.replace_all_uses_with(result, replace_graph_outputs=True)
        added.replace_input_with(0, value)
        self.kinds[result] = kind


def _node(
    beside: ir.Node, op: str, domain: str, inputs: list[ir.Value | None], attributes: dict[str, int]
) -> ir.Node:
    """It takes the name of the node that it serves, which is the one that an error should name."""
    name = beside.name or beside.outputs[0].name
    settings = [ir.AttrInt64(key, int(value)) for key, value in attributes.items()]
    node = ir.Node(domain, op, inputs, settings, name=name)
    node.meta[OWN_OPSET] = _OPSET
    return node


def _constant(reader: ir.Node, array: np.ndarray) -> ir.Value:
    node = _node(reader, "Constant", "", [], {})
    node.attributes.add(ir.AttrTensor("value", ir.tensor(array)))
    reader.prepend(node)
    return node.outputs[0]


def _carrier(kind: int) -> DataType:
    return DataType(FORMATS[kind].carrier)


def _carried(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(tensor.numpy().astype(_carrier(tensor.dtype).numpy()), name=tensor.name)


def _asked(node: ir.Node) -> DataType | None:
    """The carried dtype that an attribute gives the node's result."""
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in FORMATS:
            return attribute.value.dtype
        if (
            name in DTYPE_ATTRIBUTES
            and isinstance(attribute.value, int)
            and attribute.value in FORMATS
        ):
            return DataType(attribute.value)
    return None


def _ask_for_carriers(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in FORMATS:
            node.attributes.add(ir.AttrTensor(name, _carried(attribute.value)))
        elif name in DTYPE_ATTRIBUTES and attribute.value in FORMATS:
            node.attributes.add(ir.AttrInt64(name, _carrier(attribute.value)))
