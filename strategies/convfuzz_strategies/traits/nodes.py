"""Traits: the facts about a case that a fault may depend on, such as the rank of X.

They are read from the model and its inputs, never from how it was drawn. Baseline files hold their
keys and values, so one that has been released keeps its meaning.

Statements about values are present only when true, since a fault needs a NaN far more often than it
needs the lack of one.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from convfuzz_strategies.drawing.schemas import FLOATS
from convfuzz_strategies.graphs.walking import defined
from convfuzz_strategies.registry import facts_of
from convfuzz_strategies.traits.predicates import NO, YES, Role, Trait, Traits, Value, stated
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.usage import USAGE_TRAITS
from convfuzz_strategies.traits.view import NodeView, Tensor

ANY = "an operand"
VERSION = Trait("version")
DTYPE = Trait("dtype")
NAMED_OUTPUTS = Trait("set of outputs")
GREATEST_RANK = Trait("greatest rank")
BROADCASTING = Trait("broadcasting")
NAMING = Trait("naming")
NAMES_COLLIDE = P.IS.of("a name", "like another but for punctuation")
RUN_TIME_INPUT = "a run-time input"

GENERAL_SUBJECTS = {ANY, *(t.subject for t in (DTYPE, GREATEST_RANK, NAMING, NAMES_COLLIDE))}
"""A trait of one of these means the same for every op."""

Pairs = Iterator[tuple[Trait, Value]]

_PLAIN_NAME = re.compile(r"[a-z]+\d+")
_PUNCTUATION = re.compile(r"\W")
_FORMS = {
    "input": RUN_TIME_INPUT,
    "computed": RUN_TIME_INPUT,
    "initializer": "an initializer",
    "constant": "a Constant",
    "listed": "an initializer listed as an input",
}
_PLACES = (0, 1, 2, 3, -2, -1)
"""The axes of an operand, and the items of a list, that are measured one by one."""


def is_general(trait: Trait) -> bool:
    return trait.subject in GENERAL_SUBJECTS or trait in USAGE_TRAITS


def is_setting(trait: Trait, node: NodeView) -> bool:
    """Whether a trait is about how the node is configured, rather than about its data."""
    index = node.schema.input_index(trait.subject)
    tensor = node.inputs[index] if index is not None and index < len(node.inputs) else None
    steers = (tensor is not None and tensor.parameter) or trait.predicate is P.NOT
    return trait.subject in node.schema.attributes or steers or trait.predicate is P.OMITTED


def role_of(trait: Trait, node: NodeView) -> Role:
    """What is ordinary in data, such as a negative value, is a cause in a setting."""
    predicate = trait.predicate
    if trait == VERSION:
        return Role.SLIGHT
    if predicate.role in (Role.SLIGHT, Role.FORM):
        return predicate.role
    if is_setting(trait, node):
        any_axes = trait.subject == "axes" and predicate in (P.ZERO, P.NON_ZERO, P.PAST_1)
        ordinary = any_axes or predicate in (P.LENGTH, P.UNEQUAL_VALUES)
        return Role.ORDINARY_SHAPES if ordinary else Role.CAUSE
    ordinary = trait in (GREATEST_RANK, BROADCASTING) or predicate.role is Role.MEASURE
    return Role.ORDINARY_SHAPES if ordinary else predicate.role


def node_traits(node: NodeView) -> Traits:
    """The traits of one node, those that explain a fault best coming first."""
    traits: Traits = {}
    arrays = node.arrays
    shape = arrays[0].shape if arrays else ()
    operands: dict[str, Tensor] = {}
    traits.update(stated(facts_of(node)))
    for name, attribute in sorted(node.schema.attributes.items()):
        if (value := node.get(name)) is not None:
            traits.update(_unlike_default(name, value, attribute.default))
            traits.update(_setting(name, value, shape, attribute.default))
        if not attribute.required:
            traits[P.OMITTED.of(name)] = _answer(name not in node.attributes)
    for index, slot in enumerate(node.schema.inputs):
        tensor = node.inputs[index] if index < len(node.inputs) else None
        if slot.optional:
            traits[P.OMITTED.of(slot.name)] = _answer(tensor is None)
        if tensor and slot.optional and _stands_for_zero(slot.name) and tensor.array.any():
            traits[P.NOT.of(slot.name, "0")] = YES
        if slot.variadic:
            traits[P.COUNT.of(slot.name)] = _count(len(node.inputs) - index)
            traits[P.EXACT_COUNT.of(slot.name)] = len(node.inputs) - index
            rest = enumerate(node.inputs[index:][:3])
            operands |= {f"{slot.name}[{i}]": item for i, item in rest if item}
        elif tensor is not None:
            operands[slot.name] = tensor
            if tensor.parameter and tensor.array.size <= 32:
                array = tensor.array
                values = array.tolist() if tensor.rank == 0 else array.ravel().tolist()
                traits.update(_setting(slot.name, values, shape, None))
                if isinstance(values, float) and values % 1 > 0:
                    traits[P.FRACTION.of(slot.name)] = YES
    if len(node.schema.outputs) > 1 or node.schema.outputs[0].variadic:
        named = [str(i) for i, name in enumerate(node.outputs) if name]
        traits[NAMED_OUTPUTS] = "+".join(named)
        traits[P.EXACT_COUNT.of("outputs")] = len(named)
    data = [tensor for tensor in (*node.inputs, *node.extras) if tensor and not tensor.parameter]
    facts = {tensor.name: _value_facts(tensor.array) for tensor in data}
    traits.update(_general(node, data, facts))
    for name, tensor in operands.items():
        traits[P.FORM.of(name)] = _FORMS[tensor.form]
        if not data or tensor.dtype != data[0].dtype:
            traits[P.DTYPE.of(name)] = tensor.dtype
        if not tensor.parameter:
            traits.update(_shape_traits(name, tensor))
            traits.update((fact.of(name), YES) for fact in facts[tensor.name])
    traits[VERSION] = str(node.version)
    return traits


def _stands_for_zero(name: str) -> bool:
    """Whether omitting an input is the same as giving a 0."""
    return name in ("constant_value", "k") or name.endswith("zero_point")


def _unlike_default(name: str, value: Any, default: Any) -> Pairs:
    """A switch needs no such trait, since it has only one other value."""
    if isinstance(default, int | float) and value != default:
        switch = isinstance(default, int) and {value, default} == {0, 1} and "axis" not in name
        if not switch:
            yield P.NOT.of(name, f"{default:.4g}"), YES


def _answer(true: bool) -> str:
    return YES if true else NO


def _count(number: int) -> str:
    return str(number) if number < 3 else "3 or more"


def _true(statements: Mapping[Trait, object]) -> Pairs:
    return ((trait, YES) for trait, true in statements.items() if true)


def _by_place(predicate: P, name: str, items: Sequence[float]) -> Pairs:
    places = (place for place in _PLACES if -len(items) <= place < len(items))
    return ((predicate.of(name, str(place)), items[place]) for place in places)


def _general(node: NodeView, data: Sequence[Tensor], facts: Mapping[str, list[P]]) -> Pairs:
    given = [tensor for tensor in (*node.inputs, *node.extras) if tensor]
    names = [*(tensor.name for tensor in given), *filter(None, node.outputs)]
    if data:
        yield DTYPE, data[0].dtype
    yield NAMING, "plain" if all(map(_PLAIN_NAME.fullmatch, names)) else "unusual"
    forms = {tensor.form for tensor in given}
    yield from _true(
        {
            NAMES_COLLIDE: len({_PUNCTUATION.sub("_", name) for name in names}) < len(set(names)),
            P.IS.of(ANY, "a scalar"): any(tensor.rank == 0 for tensor in data),
            P.EMPTY.of(ANY): any(tensor.array.size == 0 for tensor in data),
            P.SYMBOLIC.of(ANY): any(tensor.symbolic for tensor in data),
            P.IS.of(ANY, "repeated"): len({tensor.name for tensor in given}) < len(given),
            P.IS.of(ANY, "a constant"): any(_FORMS[t.form] != RUN_TIME_INPUT for t in data),
            **{P.IS.of(ANY, _FORMS[form]): form in forms for form in ("constant", "listed")},
        }
    )
    yield from ((fact.of(ANY), YES) for fact in itertools.chain(*facts.values()))
    if data:
        yield GREATEST_RANK, str(max(tensor.rank for tensor in data))
        pair = [tensor.shape for tensor in data[:2]]
        if node.schema.broadcasts and len(pair) == 2 and (mode := _broadcasting(*pair)):
            yield BROADCASTING, mode
        yield P.ELEMENTS.of(ANY), max(tensor.array.size for tensor in data)
        yield P.LONGEST_AXIS.of(ANY), max((n for tensor in data for n in tensor.shape), default=1)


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


def _shape_traits(name: str, tensor: Tensor) -> Pairs:
    size, shape = tensor.array.size, tensor.shape
    yield P.RANK.of(name), str(tensor.rank)
    yield P.SEVERAL_ELEMENTS.of(name), _answer(size > 1)
    statements = {
        P.EMPTY: size == 0,
        P.SYMBOLIC: bool(tensor.symbolic),
        P.SEVERAL_LONG_AXES: sum(n > 1 for n in shape) > 1,
        P.LONG_FIRST_AXIS: tensor.rank > 1 and shape[0] > 1,
        P.LONG_SECOND_AXIS: tensor.rank > 2 and shape[1] > 1,
        P.AXIS_PAST_8: max(shape, default=0) > 8,
    }
    yield from ((statement.of(name), YES) for statement, true in statements.items() if true)
    yield from _by_place(P.SIZE, name, shape)
    yield P.ELEMENTS.of(name), size


def _value_facts(array: np.ndarray) -> list[P]:
    if array.size == 0:
        return []
    floats = array.dtype.name in FLOATS
    with np.errstate(invalid="ignore"):
        values = np.unique(array.astype(np.float64))
    finite = values[np.isfinite(values)]
    sizes = np.abs(finite)
    largest, fractions = sizes.max(initial=0), sizes % 1
    facts = {
        P.NAN: floats and np.isnan(values[-1]),
        P.INFINITY: finite.size < values.size and np.isinf(values).any(),
        P.HALFWAY: floats and (fractions == 0.5).any(),
        P.NEGATIVE_VALUE: values[0] < 0,
        P.ZERO: not finite.all(),
        P.EQUAL_VALUES: values.size < array.size,
        P.PAST_2_53: largest >= 2**53,
        P.PAST_2_24: largest >= 2**24,
        P.PAST_10: largest > 10,
        P.TINY: floats and ((sizes > 0) & (sizes < 0.01)).any(),
        P.FRACTION: floats and fractions.any(),
        P.POSITIVE_VALUE: (values > 0).any(),
    }
    return [fact for fact, true in facts.items() if true]


def _setting(name: str, value: Any, shape: Sequence[int], default: Any) -> Pairs:
    """The traits of an attribute or of an input that steers the op. `shape` is that of its data."""
    if isinstance(value, str):
        yield Trait(name), value
    elif isinstance(value, np.ndarray):
        yield P.DTYPE.of(name), value.dtype.name
        yield P.RANK.of(name), str(value.ndim)
        yield from ((fact.of(name), YES) for fact in _value_facts(value))
    elif isinstance(value, onnx.GraphProto):
        yield P.OUTPUT_COUNT.of(name), _count(len(value.output))
    elif name in ("to", "dtype", "output_dtype", "output_datatype") and isinstance(value, int):
        yield Trait(name), onnx.TensorProto.DataType.Name(value).lower()
    elif isinstance(value, int) and name.endswith("axis"):
        rank = len(shape)
        yield P.IS.of(name, "negative"), _answer(value < 0)
        yield P.IS.of(name, "the last"), _answer(value in (-1, rank - 1))
        yield P.IS.of(name, "the first"), _answer(value in (0, -rank))
        yield P.NUMBER.of(name), value
        if -rank <= value < rank:
            yield P.SIZE_ALONG.of(name), shape[value]
            yield P.ELEMENTS_BEFORE.of(name), math.prod(shape[:value])
            yield P.ELEMENTS_AFTER.of(name), math.prod(shape[value:][1:])
    elif isinstance(value, int | float):
        yield Trait(name), _number(value, default)
        if math.isfinite(value):
            yield P.NUMBER.of(name), _measure(value)
    elif isinstance(value, list):
        yield from _list_traits(name, value)


def _measure(value: float) -> float:
    """Short enough to be read in a title, and exact in JSON."""
    return int(value) if abs(value) < 1e9 and value == int(value) else float(f"{value:.4g}")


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


def _list_traits(name: str, items: list[Any]) -> Pairs:
    if any(isinstance(item, str) for item in items):
        yield from ((P.HAS.of(name, item), YES) for item in sorted(set(items)))
    else:
        half = len(items) // 2
        yield from _true(
            {
                P.NEGATIVE_VALUE.of(name): any(item < 0 for item in items),
                P.IS.of(name, "asymmetric"): name == "pads" and items[:half] != items[half:],
                P.IS.of(name, "unsorted"): name in ("axes", "perm") and items != sorted(items),
                P.PAST_1.of(name): any(item > 1 for item in items),
                P.NON_ZERO.of(name): any(items),
                P.ZERO.of(name): 0 in items,
                P.FRACTION.of(name): any(item % 1 for item in items),
                P.PAST_2_24.of(name): any(abs(item) >= 2**24 for item in items),
                P.UNEQUAL_VALUES.of(name): len(set(items)) > 1,
            }
        )
        if items and all(map(math.isfinite, items)):
            measures = [_measure(item) for item in items]
            yield from _by_place(P.ITEM, name, measures)
            yield P.LEAST_ITEM.of(name), min(measures)
            yield P.GREATEST_ITEM.of(name), max(measures)
    yield P.LENGTH.of(name), _count(len(items))


def graph_traits(nodes: Sequence[NodeView], wildcard: str | None = None) -> Traits:
    """How the nodes are joined. Each link also holds with `wildcard` at either end."""
    traits: Traits = {}
    readers: dict[str, NodeView] = {}
    producers = {name: node.op for node in nodes for name in node.outputs if name}
    for node in nodes:
        bodies = [value for value in node.attributes.values() if isinstance(value, onnx.GraphProto)]
        for name in (name for body in bodies for name in defined(body) if name in producers):
            traits.update(
                (P.ENCLOSES.of(node.op, op), YES) for op in (producers[name], wildcard) if op
            )
        for tensor in filter(None, (*node.inputs, *node.extras)):
            first = readers.setdefault(tensor.name, node)
            if first is not node:
                traits[P.SHARES_OPERAND.of(first.op, node.op)] = YES
            if tensor.form != "computed":
                continue
            source = tensor.origin or producers.get(tensor.name)
            links = [(source, node.op), (wildcard, node.op), (source, wildcard)]
            traits.update((P.FEEDS.of(a, b), YES) for a, b in links if a and b)
    return traits
