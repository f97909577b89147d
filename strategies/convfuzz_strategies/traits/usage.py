"""What is true of how a model is written and called, whichever ops it has.

These are read from the model and its inputs, so a stored case has those that the drawn one had.
"""

from __future__ import annotations

import collections
import enum
import re
from collections.abc import Iterator, Sequence

import onnx

from convfuzz_strategies.drawing.graph import Case
from convfuzz_strategies.graphs.walking import defined, reads, subgraphs, with_inner
from convfuzz_strategies.traits.predicates import YES, Traits
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.usage.plain import LITERALS, live_nodes
from convfuzz_strategies.usage.storage import stored_tensors

_PUNCTUATION = re.compile(r"\W")


class Usage(enum.Enum):
    """Each value is a trait. Files hold their keys, so a released one keeps its meaning."""

    CALLED_AGAIN = P.IS.of("the model", "called again")
    CALLED_THRICE = P.IS.of("the model", "called a third time")
    OTHER_VALUES = P.HAS.of("an earlier call", "other inputs")
    OTHER_SIZES = P.HAS.of("an earlier call", "other sizes")
    TYPED_FIELD = P.IS.of("a constant", "in a typed field")
    NO_TENSOR = P.IS.of("a Constant", "written without a tensor")
    LITERAL = P.IS.of("a Constant", "a number or a list")
    SPARSE = P.IS.of("a Constant", "sparse")
    VALUE_INFO = P.HAS.of("the graph", "value_info")
    SHARED_SYMBOL = P.IS.of("a symbol", "on several axes")
    NO_SYMBOL = P.HAS.of("an axis", "neither size nor symbol")
    NAMED_NODE = P.HAS.of("a node", "a name")
    ODD_NODE_NAME = P.IS.of("a node's name", "no identifier")
    NODE_NAMED_AS_TENSOR = P.HAS.of("a node", "a tensor's name")
    NODE_NAMES_COLLIDE = P.IS.of("a node's name", "like another but for punctuation")
    FUNCTION = P.IS.of("a node", "in a function")
    BY_REFERENCE = P.IS.of("an attribute", "passed by reference")
    BY_DEFAULT = P.HAS.of("a function", "a default attribute")
    NOT_PASSED = P.IS.of("a function's attribute", "left out")
    NESTED = P.IS.of("a function", "called by another")
    CALLED_TWICE = P.IS.of("a function", "called twice")
    OVERLOADED = P.IS.of("a function", "overloaded")
    CONSTANT_IN_FUNCTION = P.IS.of("a Constant", "in a function")
    NO_IDENTITY = P.IS.of("a subgraph's output", "made by no node")
    RETURNS_INPUT = P.IS.of("a subgraph's output", "its input")
    RETURNS_INITIALIZER = P.IS.of("a subgraph's output", "its initializer")
    REUSED_NAME = P.IS.of("a name", "used in two subgraphs")
    CALL_IN_SUBGRAPH = P.IS.of("a function", "called in a subgraph")
    OUTER_SEQUENCE = P.HAS.of("a subgraph", "an operand from an outer sequence")
    READS_COUNTER = P.IS.of("an operand", "computed from the trip number")
    CONDITION_FROM_STATE = P.IS.of("a Loop's condition", "computed from its state")
    VECTOR_COUNTER = P.IS.of("a Loop's counter", "a vector")
    UNRANKED_STATE = P.IS.of("a Loop's state", "of no declared rank")
    DEAD_NODE = P.IS.of("a node", "dead")
    UNREAD_RESULT = P.IS.of("a result", "never read")
    UNREAD_INPUT = P.IS.of("an input", "never read")
    UNREAD_INITIALIZER = P.IS.of("an initializer", "never read")


USAGE_TRAITS = frozenset(usage.value for usage in Usage)

Statements = Iterator[tuple[Usage, object]]


def usage_traits(case: Case) -> Traits:
    """Those that are true, a broad one before those that narrow it."""
    model = case.model
    nodes = [*model.graph.node, *(node for f in model.functions for node in f.node)]
    groups = (
        _calls(case),
        _storage(model, nodes),
        _names(with_inner(nodes)),
        _functions(model),
        _subgraphs(case.plain.model.graph),
        _loops(case.plain.model.graph),
        _unread(model.graph, case.plain.model.graph),
    )
    return {usage.value: YES for group in groups for usage, true in group if true}


def _calls(case: Case) -> Statements:
    pairs = [(call.feeds[name], x) for call in case.earlier for name, x in case.feeds.items()]
    resized = any(a.shape != b.shape for a, b in pairs)
    yield Usage.CALLED_AGAIN, case.earlier
    yield Usage.CALLED_THRICE, len(case.earlier) > 1
    yield Usage.OTHER_VALUES, resized or any(a.tobytes() != b.tobytes() for a, b in pairs)
    yield Usage.OTHER_SIZES, resized


def _storage(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> Statements:
    held = {a.name for node in nodes if node.op_type == "Constant" for a in node.attribute}
    dims = [dim for info in model.graph.input for dim in info.type.tensor_type.shape.dim]
    symbols = [dim.dim_param for dim in dims if dim.dim_param]
    yield Usage.TYPED_FIELD, any(not t.HasField("raw_data") for t in stored_tensors(model))
    yield Usage.NO_TENSOR, held - {"value"}
    yield Usage.LITERAL, not held.isdisjoint(LITERALS)
    yield Usage.SPARSE, "sparse_value" in held
    yield Usage.VALUE_INFO, model.graph.value_info
    yield Usage.SHARED_SYMBOL, len(set(symbols)) < len(symbols)
    yield Usage.NO_SYMBOL, any(dim.WhichOneof("value") is None for dim in dims)


def _names(nodes: Sequence[onnx.NodeProto]) -> Statements:
    names = {node.name for node in nodes if node.name}
    yield Usage.NAMED_NODE, names
    yield Usage.ODD_NODE_NAME, not all(n.isidentifier() and n.isascii() for n in names)
    yield Usage.NODE_NAMED_AS_TENSOR, any(names.intersection(node.output) for node in nodes)
    yield Usage.NODE_NAMES_COLLIDE, len({_PUNCTUATION.sub("_", n) for n in names}) < len(names)


def _functions(model: onnx.ModelProto) -> Statements:
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    inner = with_inner(node for function in model.functions for node in function.node)
    outer = with_inner(model.graph.node) if functions else []
    keys = [(node.domain, node.op_type, node.overload) for node in (*outer, *inner)]
    calls = [
        (n, functions[k]) for n, k in zip((*outer, *inner), keys, strict=True) if k in functions
    ]
    yield Usage.FUNCTION, calls
    yield (
        Usage.CALL_IN_SUBGRAPH,
        any(k in functions for k in keys[len(model.graph.node) : len(outer)]),
    )
    yield Usage.BY_REFERENCE, any(call.attribute for call, _ in calls)
    yield Usage.BY_DEFAULT, any(function.attribute_proto for _, function in calls)
    yield Usage.NOT_PASSED, any(len(call.attribute) < len(f.attribute) for call, f in calls)
    yield Usage.NESTED, any(key in functions for key in keys[len(outer) :])
    yield Usage.CALLED_TWICE, len({key for key in keys if key in functions}) < len(calls)
    yield Usage.OVERLOADED, any(function.overload for function in model.functions)
    yield Usage.CONSTANT_IN_FUNCTION, any(node.op_type == "Constant" for node in inner)


def _subgraphs(graph: onnx.GraphProto) -> Statements:
    graphs = list(subgraphs(graph.node))
    returned = [({output.name for output in inner.output}, inner) for inner in graphs]
    inputs = any(info.name in names for names, inner in returned for info in inner.input)
    stored = any(t.name in names for names, inner in returned for t in inner.initializer)
    counts = collections.Counter(name for inner in graphs for name in set(defined(inner)))
    yield Usage.NO_IDENTITY, inputs or stored
    yield Usage.RETURNS_INPUT, inputs
    yield Usage.RETURNS_INITIALIZER, stored
    yield Usage.REUSED_NAME, any(count > 1 for count in counts.values())
    items = ((n, inner) for inner in graphs for n in inner.node if n.op_type == "SequenceAt")
    yield Usage.OUTER_SEQUENCE, any(n.input[0] not in defined(inner) for n, inner in items)


def _loops(graph: onnx.GraphProto) -> Statements:
    loops = [node for node in with_inner(graph.node) if node.op_type == "Loop"]
    for body in (a.g for loop in loops for a in loop.attribute if len(a.g.input) > 1):
        counter, _, *states = body.input
        deciding, giving = (
            {name for node in live_nodes(body.node, outputs) for name in reads(node)}
            for outputs in (body.output[:1], body.output[1:])
        )
        types = [state.type.tensor_type for state in states if state.type.HasField("tensor_type")]
        yield Usage.READS_COUNTER, counter.name in giving
        yield Usage.CONDITION_FROM_STATE, any(state.name in deciding for state in states)
        yield Usage.VECTOR_COUNTER, counter.type.tensor_type.shape.dim
        yield Usage.UNRANKED_STATE, not all(kind.HasField("shape") for kind in types)


def _unread(written: onnx.GraphProto, plain: onnx.GraphProto) -> Statements:
    read = {name for node in plain.node for name in reads(node)}
    read |= {"", *(output.name for output in plain.output)}
    weights = {tensor.name for tensor in plain.initializer}
    yield Usage.DEAD_NODE, len(live_nodes(written.node, written.output)) < len(written.node)
    yield Usage.UNREAD_RESULT, any(not read.issuperset(node.output) for node in plain.node)
    yield Usage.UNREAD_INPUT, {info.name for info in plain.input} - read - weights
    yield Usage.UNREAD_INITIALIZER, weights - read
