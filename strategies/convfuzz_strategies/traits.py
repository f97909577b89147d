"""Traits: the facts about a case that a fault may depend on, such as "rank of X": "0".

They are read from the model and its inputs, never from how it was drawn. Baseline files hold
these names and values, so one that has been released keeps its meaning.

A trait whose name has a verb is a statement, with the value "yes". Statements about values are
present only when true, since a fault needs a NaN far more often than it needs the lack of one.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from convfuzz_strategies.registry import facts_of
from convfuzz_strategies.schemas import FLOATS
from convfuzz_strategies.view import NodeView, Tensor

Traits = dict[str, str]

YES = "yes"
VERSION = "version"
DTYPE = "dtype"
ANY = "an operand"
NAMING = "naming"
NAMES_COLLIDE = "a name is like another but for punctuation"

_PLAIN_NAME = re.compile(r"[a-z]+\d+")
_PUNCTUATION = re.compile(r"\W")
_ORDINARY_VALUES = re.compile(
    r" has (a (negative|positive) value|a zero|a fraction|equal values|a value (past 10|under .*))$"
)
_ORDINARY_SHAPES = re.compile(r"rank|^broadcasting| (several long|a long|an axis longer) ")
_ORDINARY_LISTS = re.compile(r"^length of | has unequal values$|^axes has a (zero|non-|value)")
_FORMS = {
    "input": "a run-time input",
    "computed": "a run-time input",
    "initializer": "an initializer",
    "constant": "a Constant",
    "listed": "an initializer listed as an input",
}


def is_general(name: str) -> bool:
    """Whether a trait means the same for every op."""
    return name.startswith(ANY) or name in (DTYPE, NAMING, NAMES_COLLIDE, "greatest rank")


def subject_of(name: str) -> str:
    """The attribute or operand that a trait is about."""
    return re.sub(r"^\w+ of | (is|has) .*", "", name)


def is_setting(name: str, node: NodeView) -> bool:
    """Whether a trait is about how the node is configured, rather than about its data."""
    subject = subject_of(name)
    index = node.schema.input_index(subject)
    tensor = node.inputs[index] if index is not None and index < len(node.inputs) else None
    steers = tensor is not None and tensor.parameter
    return subject in node.schema.attributes or steers or name.endswith(" is omitted")


def circumstance_of(name: str, node: NodeView) -> str | None:
    """For a trait that most data has, and that may only make a fault visible, what it is about.

    That is "values", "shapes", "forms", or "" for one that says little. None for any other trait.
    """
    if name == VERSION or name.endswith(" has several elements"):
        return ""
    if name.startswith("form of "):
        return "forms"
    if is_setting(name, node):
        return "shapes" if _ORDINARY_LISTS.search(name) else None
    if _ORDINARY_VALUES.search(name):
        return "values"
    return "shapes" if _ORDINARY_SHAPES.search(name) else None


def node_traits(node: NodeView) -> Traits:
    """The traits of one node, those that explain a fault best coming first."""
    traits: Traits = {}
    rank = node.x.ndim if node.arrays else 0
    operands: dict[str, Tensor] = {}
    for name, attribute in sorted(node.schema.attributes.items()):
        if (value := node.get(name)) is not None:
            traits.update(_setting(name, value, rank, attribute.default))
        if not attribute.required:
            traits[f"{name} is omitted"] = _answer(name not in node.attributes)
    for index, slot in enumerate(node.schema.inputs):
        tensor = node.inputs[index] if index < len(node.inputs) else None
        if slot.optional:
            traits[f"{slot.name} is omitted"] = _answer(tensor is None)
        if slot.variadic:
            traits[f"number of {slot.name}"] = _count(len(node.inputs) - index)
            rest = enumerate(node.inputs[index:][:3])
            operands |= {f"{slot.name}[{i}]": item for i, item in rest if item}
        elif tensor is not None:
            operands[slot.name] = tensor
            if tensor.parameter and tensor.array.size <= 32:
                values = (
                    tensor.array.tolist() if tensor.rank == 0 else tensor.array.ravel().tolist()
                )
                traits.update(_setting(slot.name, values, rank, None))
                if isinstance(values, float) and values % 1 > 0:
                    traits[f"{slot.name} has a fraction"] = YES
    if len(node.schema.outputs) > 1 or node.schema.outputs[0].variadic:
        traits["set of outputs"] = "+".join(str(i) for i, name in enumerate(node.outputs) if name)
    traits.update((fact, YES) for fact in facts_of(node))
    data = [tensor for tensor in (*node.inputs, *node.extras) if tensor and not tensor.parameter]
    facts = {tensor.name: list(_value_facts(tensor.array)) for tensor in data}
    traits.update(_general(node, data, facts))
    for name, tensor in operands.items():
        traits[f"form of {name}"] = _FORMS[tensor.form]
        if not data or tensor.dtype != data[0].dtype:
            traits[f"dtype of {name}"] = tensor.dtype
        if not tensor.parameter:
            traits.update(_shape_traits(name, tensor))
            traits.update((f"{name} has {fact}", YES) for fact in facts[tensor.name])
    traits[VERSION] = str(node.version)
    return traits


def _answer(true: bool) -> str:
    return YES if true else "no"


def _count(number: int) -> str:
    return str(number) if number < 3 else "3 or more"


def _general(
    node: NodeView, data: Sequence[Tensor], facts: dict[str, list[str]]
) -> Iterator[tuple[str, str]]:
    given = [tensor for tensor in (*node.inputs, *node.extras) if tensor]
    names = [*(tensor.name for tensor in given), *filter(None, node.outputs)]
    if data:
        yield DTYPE, data[0].dtype
    yield NAMING, "plain" if all(map(_PLAIN_NAME.fullmatch, names)) else "unusual"
    if len({_PUNCTUATION.sub("_", name) for name in names}) < len(set(names)):
        yield NAMES_COLLIDE, YES
    statements = {
        "is a scalar": any(tensor.rank == 0 for tensor in data),
        "is empty": any(tensor.array.size == 0 for tensor in data),
        "has a symbolic dimension": any(tensor.symbolic for tensor in data),
        "is repeated": len({tensor.name for tensor in given}) < len(given),
        "is a constant": any(t.form not in ("input", "computed") for t in data),
        **{f"is {_FORMS[f]}": any(t.form == f for t in given) for f in ("constant", "listed")},
    }
    yield from ((f"{ANY} {statement}", YES) for statement, true in statements.items() if true)
    yield from ((f"{ANY} has {fact}", YES) for fact in itertools.chain(*facts.values()))
    if len(data) > 1 and (mode := _broadcasting(data[0].shape, data[1].shape)):
        yield "broadcasting", mode
    if data:
        yield "greatest rank", str(max(tensor.rank for tensor in data))


def _broadcasting(first: Sequence[int], second: Sequence[int]) -> str | None:
    pairs = list(itertools.zip_longest(first[::-1], second[::-1], fillvalue=1))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    grows = any(a == 1 != b for a, b in pairs), any(b == 1 != a for a, b in pairs)
    if not any(grows):
        return "absent" if len(first) == len(second) else "in rank only"
    return (
        "mutual" if all(grows) else "of the first operand" if grows[0] else "of the second operand"
    )


def _shape_traits(name: str, tensor: Tensor) -> Iterator[tuple[str, str]]:
    size = tensor.array.size
    yield f"rank of {name}", str(tensor.rank)
    yield f"{name} has several elements", _answer(size > 1)
    statements = {
        "is empty": size == 0,
        "has a symbolic dimension": bool(tensor.symbolic),
        "has several long axes": sum(n > 1 for n in tensor.shape) > 1,
        "has a long first axis": tensor.rank > 1 and tensor.shape[0] > 1,
        "has a long second axis": tensor.rank > 2 and tensor.shape[1] > 1,
        "has an axis longer than 8": max(tensor.shape, default=0) > 8,
    }
    yield from ((f"{name} {statement}", YES) for statement, true in statements.items() if true)


def _value_facts(array: np.ndarray) -> Iterator[str]:
    if array.size == 0:
        return
    floats = array.dtype.name in FLOATS
    with np.errstate(invalid="ignore"):
        values = np.unique(array.astype(np.float64))
    finite = values[np.isfinite(values)]
    sizes = np.abs(finite)
    largest = sizes.max(initial=0)
    if floats:
        yield from ["NaN"] * bool(np.isnan(values[-1]))
        yield from ["an infinity"] * bool(np.isinf(values).any())
        yield from ["a value halfway between integers"] * bool((sizes % 1 == 0.5).any())
    facts = {
        "a negative value": values[0] < 0,
        "a zero": (finite == 0).any(),
        "equal values": values.size < array.size,
        "a value past 2**53": largest >= 2**53,
        "a value past 2**24": largest >= 2**24,
        "a value past 10": largest > 10,
        "a value under 0.01": floats and ((sizes > 0) & (sizes < 0.01)).any(),
        "a fraction": floats and (sizes % 1 != 0).any(),
        "a positive value": (values > 0).any(),
    }
    yield from (fact for fact, true in facts.items() if true)


def _setting(name: str, value: Any, rank: int, default: Any) -> Iterator[tuple[str, str]]:
    """The traits of an attribute or of an input that steers the op."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, np.ndarray):
        yield f"dtype of {name}", value.dtype.name
        yield f"rank of {name}", str(value.ndim)
        yield from ((f"{name} has {fact}", YES) for fact in _value_facts(value))
    elif isinstance(value, onnx.GraphProto):
        yield f"number of outputs of {name}", _count(len(value.output))
    elif name in ("to", "dtype", "output_dtype", "output_datatype") and isinstance(value, int):
        yield name, onnx.TensorProto.DataType.Name(value).lower()
    elif isinstance(value, int) and name.endswith("axis"):
        yield f"{name} is negative", _answer(value < 0)
        yield f"{name} is the last", _answer(value in (-1, rank - 1))
        yield f"{name} is the first", _answer(value in (0, -rank))
    elif isinstance(value, int | float):
        yield name, _number(value, default)
    elif isinstance(value, list):
        yield from _list_traits(name, value)


def _number(value: float, default: Any) -> str:
    if isinstance(value, int) and -1 <= value <= 2:
        return str(int(value))
    if value == default:
        return "the default"
    if value != value or abs(value) == np.inf:
        return "not finite"
    if isinstance(value, int):
        return "negative" if value < 0 else "3 or more"
    return "negative" if value < 0 else "0" if value == 0 else "positive"


def _list_traits(name: str, items: list[Any]) -> Iterator[tuple[str, str]]:
    if any(isinstance(item, str) for item in items):
        yield from ((f"{name} has {item}", YES) for item in sorted(set(items)))
    else:
        half = len(items) // 2
        statements = {
            "is asymmetric": name == "pads" and items[:half] != items[half:],
            "has a negative value": any(item < 0 for item in items),
            "is unsorted": name in ("axes", "perm") and items != sorted(items),
            "has a value past 1": any(item > 1 for item in items),
            "has a non-zero value": any(items),
            "has a zero": 0 in items,
            "has a fraction": any(item % 1 for item in items),
            "has a value past 2**24": any(abs(item) >= 2**24 for item in items),
            "has unequal values": len(set(items)) > 1,
        }
        yield from ((f"{name} {statement}", YES) for statement, true in statements.items() if true)
    yield f"length of {name}", _count(len(items))


def graph_traits(nodes: Sequence[NodeView], wildcard: str | None = None) -> Traits:
    """How the nodes are joined. Each link also holds with `wildcard` at either end."""
    traits: Traits = {}
    readers: dict[str, NodeView] = {}
    producers = {name: node.op for node in nodes for name in node.outputs if name}
    for node in nodes:
        for tensor in filter(None, (*node.inputs, *node.extras)):
            first = readers.setdefault(tensor.name, node)
            if first is not node:
                traits[f"{first.op} has an operand in common with {node.op}"] = YES
            if tensor.form != "computed":
                continue
            # A computed parameter comes from a shape, and other results from an added node.
            source = "a shape" if tensor.parameter else producers.get(tensor.name)
            links = [(source, node.op), (wildcard, node.op), (source, wildcard)]
            traits.update((f"{a} feeds {b}", YES) for a, b in links if a and b)
    return traits
