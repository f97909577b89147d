"""Writes the blocks of a model as classes, with one for all blocks that differ only in sizes."""

from __future__ import annotations

import itertools
import keyword
import statistics
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from string import digits

import numpy as np
import onnx_ir as ir

from convfuzz.converter.frontend.passes.choose_weights import trains
from convfuzz.converter.source import names
from convfuzz.converter.source.methods import forward, indented
from convfuzz.converter.source.program import (
    Argument,
    Block,
    Code,
    Member,
    Part,
    ShapeOf,
    Weight,
    dtype_text,
    literal,
    values_in,
    within,
)

_BUFFER = "self.register_buffer"


@dataclass(frozen=True)
class _Instance:
    owner: Member
    block: Block
    members: dict[Member | ir.Value, Member]


class Classes:
    def __init__(self, model: Block, arrays: Mapping[ir.Value, np.ndarray], docstring: str) -> None:
        self._arrays, self._docstring = arrays, docstring
        self._root = Member("model", block=model)
        self._labels = _labels(model)
        self._taken = {*names.GLOBALS, *keyword.kwlist, "Self"}
        self._instances: dict[Member, _Instance] = {}
        self._keys: dict[Member, str] = {}
        self.texts: list[str] = []
        """Each class comes before those that use it."""
        levels: dict[int, list[_Instance]] = {}
        self._collect(self._root, levels)
        for _, instances in sorted(levels.items()):
            groups: dict[Hashable, list[_Instance]] = {}
            for instance in instances:
                groups.setdefault(_form(instance), []).append(instance)
            self.texts += map(self._class, groups.values())

    def weights(self, owner: Member | None = None, path: str = "") -> Iterator[tuple[str, Weight]]:
        """By their keys in the model's state_dict."""
        for member in self._instances[owner or self._root].members.values():
            key = path + self._keys[member]
            yield from ((f"{key}.{name}".rstrip("."), w) for name, w in member.weights.items())
            if member.block:
                yield from self.weights(member, f"{key}.")

    def _collect(self, owner: Member, levels: dict[int, list[_Instance]]) -> int:
        block = owner.block
        assert block is not None
        members: dict[Member | ir.Value, Member] = {}
        for reader, code in _codes(block):
            for value in values_in(code):
                if value in self._arrays and value not in block.inputs and value not in members:
                    members[value] = _tensor(value, self._arrays[value], reader)
            members |= {part: part for part in code if isinstance(part, Member)}
        level = max((self._collect(m, levels) + 1 for m in members.values() if m.block), default=0)
        self._instances[owner] = _Instance(owner, block, members)
        levels.setdefault(level, []).append(self._instances[owner])
        return level

    def _class(self, group: list[_Instance]) -> str:
        first, is_root = group[0], group[0].owner is self._root
        columns = [*zip(*(instance.members.values() for instance in group), strict=True)]
        attributes = _attributes(columns)
        for column, attribute in zip(columns, attributes, strict=True):
            self._keys.update(dict.fromkeys(column, attribute.replace("[", ".").rstrip("]")))
        name = "Model" if is_root else self._class_name(group)
        parameters, constructors = _constructors(columns, attributes)
        for index, instance in enumerate(group):
            instance.owner.constructor = name
            instance.owner.arguments = [column[index] for column in parameters]
        lines = [self._docstring, ""] if is_root else []
        if columns or is_root:
            lines += _init([column[0] for column in parameters], attributes, constructors)
            lines += [*indented(["refuse_jit_save(self)"]), ""] if is_root else [""]
        by_part = dict(zip(first.members, attributes, strict=True))
        lines += forward(first.block, self._parameters(first.block, is_root), by_part, is_root)
        return "\n".join([f"class {name}(nn.Layer):", *indented(lines)])

    def _class_name(self, group: list[_Instance]) -> str:
        owner = group[0].owner
        shared = names.shared_words([instance.owner.name.rstrip(digits) for instance in group])
        usual = statistics.mode(instance.owner.name for instance in group)
        name = names.class_name(shared or usual) if owner.from_scope else "Block"
        if name in ("Layers", "Blocks") and owner.index is not None:
            name = "Block"
        if name in self._taken:
            name = names.class_name(group[0].block.name) + name
        numbered = (f"{name}{number}" for number in itertools.count(2))
        name = next(n for n in itertools.chain([name], numbered) if n not in self._taken)
        self._taken.add(name)
        return name

    def _parameters(self, block: Block, is_root: bool) -> list[str]:
        if is_root:
            return names.of_inputs(block.inputs)
        found: list[str] = []
        for value in block.inputs:
            if value in self._arrays:
                name = names.of_tensor(value, "weight")
            elif names.ROLE in value.meta or _is_a_mask(value, block):
                name = value.meta.get(names.ROLE, "mask")
            elif value in self._labels and (len(block.inputs) > 1 or _is_index(value)):
                name = self._labels[value]
            elif "x" not in found:
                name = "x"
            elif all(node.op_type in ("Add", "Sum") for node in _readers(value, block)):
                name = "residual"
            else:
                name = names.of_value(value) or "y"
            found.append(names.unique(name, found))
        return found


def _is_a_mask(value: ir.Value, block: Block) -> bool:
    readers = _readers(value, block)
    return bool(readers) and all(n.op_type == "Where" and n.inputs[0] is value for n in readers)


def _is_index(value: ir.Value) -> bool:
    return value.dtype is not None and not value.dtype.is_floating_point()


def _readers(value: ir.Value, block: Block) -> list[ir.Node]:
    nodes = {output.producer() for s in block.statements for output in s.outputs}
    return [node for node in value.consumers() if node in nodes] or [*value.consumers()]


def _labels(model: Block) -> dict[ir.Value, str]:
    """The inputs, and what is made of one alone and no weight, such as a mask."""
    labels = {value: names.of_input(value) for value in model.inputs}
    for statement in model.statements:
        sources = {*values_in(statement.code)}
        if not statement.member and len(sources) == 1 and sources <= labels.keys():
            labels.update(dict.fromkeys(statement.outputs, labels[sources.pop()]))
    return labels


def _codes(block: Block) -> Iterator[tuple[str, Code]]:
    """All expressions of a method, each with the name of its statement."""
    for statement in within(block.statements):
        results = (code for body in statement.bodies for code in body.results)
        yield from ((statement.name, code) for code in (*statement.codes, *results))
    yield from (("output", code) for code in block.results)


def _tensor(value: ir.Value, array: np.ndarray, reader: str) -> Member:
    arguments = [
        Argument("shape", literal(array.shape)),
        Argument("dtype", dtype_text(array.dtype)),
    ]
    constructor = "ops.parameter" if trains(value) else _BUFFER
    if trains(value) and array.dtype == np.float32 and array.size and array.ndim:
        constructor, arguments = "self.create_parameter", arguments[:1]
    role = "weight" if trains(value) else "constant"
    name = names.of_tensor(value, role if reader == "weight" else f"{reader}_{role}")
    return Member(name, constructor, arguments, {"": Weight(value)})


def _form(instance: _Instance) -> Hashable:
    """Equal for blocks that one class can stand for."""
    numbers: dict[Part, int] = {part: index for index, part in enumerate(instance.members)}

    def of_part(part: Part) -> Hashable:
        if isinstance(part, ShapeOf):
            return "shape", of_part(part.value)
        return part if isinstance(part, str) else numbers.setdefault(part, len(numbers))

    def of_codes(*codes: Code) -> Hashable:
        return tuple(tuple(map(of_part, code)) for code in codes)

    def of_block(block: Block) -> Hashable:
        inputs = of_codes((*block.inputs,))
        statements = tuple(
            (s.kind, of_codes(*s.codes, (*s.outputs,)), *s.blanks, *map(of_block, s.bodies))
            for s in block.statements
        )
        return inputs, statements, of_codes(*block.results)

    members = tuple(
        (m.constructor, m.from_scope and m.name, m.index, *(a.name for a in m.arguments))
        for m in instance.members.values()
    )
    return members, of_block(instance.block)


def _attributes(columns: list[tuple[Member, ...]]) -> list[str]:
    """The name of each member in its class, such as `dense` or `layer[0]`."""
    stems = [
        names.shared_words([member.name for member in column]) or _kind(column[0])
        for column in columns
    ]
    indices: dict[str, list[int]] = {}
    for stem, (member, *_) in zip(stems, columns, strict=True):
        if member.index is not None:
            indices.setdefault(stem, []).append(member.index)
    taken: set[str] = set()
    lists: dict[str, str] = {}
    found = []
    for stem, (member, *_) in zip(stems, columns, strict=True):
        listed = member.index is not None and indices[stem] == [*range(max(len(indices[stem]), 2))]
        if not (listed and stem in lists):
            name = stem if listed or member.index is None else f"{stem}_{member.index}"
            taken.add(name := names.unique(name, taken, names.ATTRIBUTES))
            if listed:
                lists[stem] = name
        found.append(f"{lists[stem]}[{member.index}]" if listed else name)
    return found


def _kind(member: Member) -> str:
    return "weight" if "" in member.weights else names.identifier(member.constructor.split(".")[-1])


def _constructors(
    columns: list[tuple[Member, ...]], attributes: list[str]
) -> tuple[list[list[Argument]], list[tuple[str, str]]]:
    """The class's parameters, as each instance gives them, and each member's callee and arguments.

    An argument that differs between instances is a parameter. Those that differ alike share one.
    """
    parameters: dict[tuple[str, ...], list[Argument]] = {}
    slots = [[*zip(*(member.arguments for member in column), strict=True)] for column in columns]
    last = {slot[0].name: tuple(a.text for a in slot) for own in slots for slot in own}
    constructors = []
    for column, attribute, own in zip(columns, attributes, slots, strict=True):
        given = []
        for slot in own:
            first, texts = slot[0], tuple(argument.text for argument in slot)
            if len(set(texts)) > 1 and texts not in parameters:
                taken = [arguments[0].name for arguments in parameters.values()]
                name = first.name
                is_inner = name.startswith("out_") and last[name] != texts
                if name in taken or name in ("shape", "dtype") or is_inner:
                    name = f"{names.identifier(attribute, 'layer')}_{name.removeprefix('out_')}"
                name = names.unique(name, taken)
                parameters[texts] = [replace(a, name=name, by_name=True) for a in slot]
            text = parameters[texts][0].name if texts in parameters else first.text
            if text != first.default:
                by_name = first.by_name or first.default is not None
                given.append(f"{first.name}={text}" if by_name else text)
        constructors.append((column[0].constructor, ", ".join(given)))
    return sorted(parameters.values(), key=lambda slot: slot[0].default is not None), constructors


def _init(
    parameters: list[Argument], attributes: list[str], constructors: list[tuple[str, str]]
) -> list[str]:
    lines, items = ["super().__init__()"], dict[str, list[str]]()
    for attribute, (callee, arguments) in zip(attributes, constructors, strict=True):
        items.setdefault(attribute.partition("[")[0], []).append(f"{callee}({arguments})")
    for name, made in items.items():
        if made[0].startswith(_BUFFER):
            lines.append(f"{_BUFFER}({name!r}, paddle.zeros{made[0].removeprefix(_BUFFER)})")
        elif len(made) == 1:
            lines.append(f"self.{name} = {made[0]}")
        elif len(set(made)) == 1:
            lines.append(f"self.{name} = nn.LayerList([{made[0]} for _ in range({len(made)})])")
        else:
            lines.append(f"self.{name} = nn.LayerList([{', '.join(made)}])")
    declared = [p.name if p.default is None else f"{p.name}={p.default}" for p in parameters]
    return [f"def __init__({', '.join(['self', *declared])}):", *indented(lines)]
