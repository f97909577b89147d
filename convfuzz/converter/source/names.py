"""Python names from the names in a model. Nothing else of a name reaches the code."""

from __future__ import annotations

import ast
import contextlib
import itertools
import keyword
import re
from collections.abc import Container, Sequence

import onnx_ir as ir
import paddle

GLOBALS = frozenset(
    "F Model Path body else_branch math nn ops paddle range refuse_jit_save self super "
    "then_branch zip".split()
)
"""What the code of a method may refer to, besides its variables."""
ATTRIBUTES = frozenset({*dir(paddle.nn.Layer), "training"})
ROLE = "convfuzz.role"
"""The key in a value's `meta` of a name for what it holds."""

_DYNAMO_SCOPES = "pkg.torch.onnx.name_scopes"
_LONGEST = 48
_KIND_OF_WEIGHT = re.compile(r"(^|[._/])(weights?|bias|kernel|gamma|beta|scale|[wb])(_\d+)?$", re.I)
_NUMBERED = re.compile(r"\d.|[\W_]\d|output|tmp|::|^.\d*$|^(val|out|var)\d*$", re.I)


def identifier(text: str | None, otherwise: str = "") -> str:
    """In snake case, and of ASCII letters and digits."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", "_", text or "")
    name = "_".join(re.findall(r"[A-Za-z0-9]+", text)).lower()[:_LONGEST].rstrip("_")
    if name[:1].isdigit():
        return otherwise and f"{otherwise}_{name}"
    return name or otherwise


def function_name(op_type: str) -> str:
    return identifier(op_type.replace("MatMul", "Matmul").replace("NaN", "Nan"), "op")


def class_name(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_") if not word.isdigit())


def unique(name: str, taken: Container[str], reserved: Container[str] = GLOBALS) -> str:
    stem = name
    name += "_" * (keyword.iskeyword(name) or name in reserved)
    later = (f"{stem}_{number}" for number in itertools.count(2))
    return next(n for n in itertools.chain([name], later) if n not in taken)


def of_input(value: ir.Value) -> str:
    """Callers may feed it by name, so one that is fit for that stays as it is."""
    name = value.name or ""
    fits = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)
    return name if fits else identifier(name.rpartition("/")[2], "input")


def of_inputs(values: Sequence[ir.Value]) -> list[str]:
    """None gets the name that another has in the model, or a keyword would feed the wrong one."""
    own, found = {value.name or "" for value in values}, list[str]()
    for value in values:
        found.append(unique(of_input(value), {*found, *own - {value.name or ""}}))
    return found


def of_value(value: ir.Value) -> str:
    """Empty unless its role is known, or it looks as if a person chose it."""
    node = value.producer()
    if ROLE in value.meta:
        return value.meta[ROLE]
    if node and _DYNAMO_SCOPES in node.metadata_props and not value.is_graph_output():
        return ""  # PyTorch names it after its op.
    return "" if _NUMBERED.search(value.name or "") else identifier(value.name)


def of_size(name: str | None) -> str:
    return "?" if _NUMBERED.search(name or "") and len(name or "") > 1 else identifier(name) or "?"


def of_tensor(value: ir.Value, otherwise: str) -> str:
    name = re.sub(r"^\w+::[A-Za-z]+_\d+(?=_)", "weight", (value.name or "").rpartition("/")[2])
    if "::" in name or name.startswith("Constant"):
        return otherwise
    *path, last = name.split(".")
    is_vague = _KIND_OF_WEIGHT.match(last) or last[:1].isdigit()
    return identifier("_".join([*path[-1:], last]) if is_vague else last, otherwise)


def of_layer(weights: Sequence[ir.Value], otherwise: str) -> str:
    """What the names of its weights share, such as `fc` for fc.weight and fc.bias."""
    stems = [_KIND_OF_WEIGHT.sub("", v.name or "") for v in weights if "::" not in (v.name or "")]
    stems = [re.sub(r"\b(weight|bias)_(?=[a-z])", "", stem) for stem in stems]
    paths = [stem.rpartition("/")[2].split(".") for stem in stems]
    if len(paths) > 1 and paths[1][:-1] and paths[0] != paths[1] and paths[0][:-1] == paths[1][:-1]:
        paths = [paths[0][:-1]]
    names = [identifier("_".join(path[-1 - path[-1].isdigit() :])) for path in paths[:2]]
    name = shared_start(names)
    return name if len(name) > 1 else otherwise


def shared_start(names: Sequence[str]) -> str:
    columns = zip(*(name.split("_") for name in names), strict=False)
    return "_".join(c[0] for c in itertools.takewhile(lambda c: len(set(c)) == 1, columns))


def shared_words(names: Sequence[str]) -> str:
    """One name for an attribute that has these in the instances of a class."""
    if len(set(names)) == 1:
        return names[0]
    others = [name.split("_") for name in names[1:]]
    words = [w for w in names[0].split("_") if w[:1].isalpha() and all(w in o for o in others)]
    return "_".join(words)


def scope_of(node: ir.Node) -> tuple[str, ...] | None:
    """The modules that a node was exported from, the outermost first. None if it does not say."""
    if listed := node.metadata_props.get(_DYNAMO_SCOPES):
        # Such as ['', 'layer1', 'layer1.0', 'layer1.0.conv1', 'conv2d'].
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            paths = [str(path) for path in ast.literal_eval(listed)[:-1]]
            pairs = itertools.pairwise(paths)
            return tuple(inner.removeprefix(f"{outer}.") for outer, inner in pairs)
    *scopes, _ = (node.name or "").split("/")
    return tuple(filter(None, scopes)) if scopes else None
