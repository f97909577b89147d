"""Reads one of the converter's own modules as top-level statements, and what each refers to."""

from __future__ import annotations

import ast
import functools
import importlib.util
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Reference:
    """A global name and the attributes after it, such as `dtypes.cast`."""

    path: tuple[str, ...]
    start: int
    ends: tuple[int, ...]
    """Where each part of the path ends, in bytes of the module's text."""
    hidden: frozenset[str]
    """The local names here, which a new name for the global must avoid."""


@dataclass(frozen=True, eq=False)
class Definition:
    module: str
    node: ast.stmt
    lines: range
    span: tuple[int, int]
    """In bytes, with the comment above it and the docstring below it."""

    @functools.cached_property
    def names(self) -> list[str]:
        return list(_bound([self.node]))

    @functools.cached_property
    def references(self) -> list[Reference]:
        """Those that define its own names are among them."""
        module = read(self.module)
        found = [*_references(self.node, frozenset(), module)]
        if isinstance(node := self.node, ast.FunctionDef | ast.ClassDef):
            keyword = "def " if isinstance(node, ast.FunctionDef) else "class "
            start = module.offsets[node.lineno] + len(keyword)
            found.append(Reference((node.name,), start, (start + len(node.name),), frozenset()))
        return sorted(found, key=lambda reference: reference.start)

    @functools.cached_property
    def data_files(self) -> list[Path]:
        """The files beside the module that it names."""
        texts = {node.value for node in ast.walk(self.node) if isinstance(node, ast.Constant)}
        return [path for path in _data_files(read(self.module).path.parent) if path.name in texts]


@dataclass(frozen=True, eq=False)
class Module:
    path: Path
    text: bytes
    offsets: list[int]
    """Of each line, by its number."""
    imports: dict[str, tuple[str, str]]
    """For each name, the module that it is from and its name there, or "" for a whole module."""
    definitions: list[Definition]

    @functools.cached_property
    def defining(self) -> dict[str, list[Definition]]:
        found: dict[str, list[Definition]] = {}
        for definition in self.definitions:
            for name in definition.names:
                found.setdefault(name, []).append(definition)
        return found


@functools.cache
def _data_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and path.suffix != ".py")


@functools.cache
def read(name: str) -> Module:
    spec = importlib.util.find_spec(name)
    assert spec is not None and spec.origin is not None
    text = Path(spec.origin).read_bytes()
    lines = text.splitlines(keepends=True)
    offsets = [0, 0, *itertools.accumulate(map(len, lines))]
    imports: dict[str, tuple[str, str]] = {}
    definitions = []
    body = ast.parse(text).body
    for node, following in zip(body, [*body[1:], None], strict=False):
        if isinstance(node, ast.Import):
            imports |= {alias.asname or alias.name: (alias.name, "") for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imports |= {a.asname or a.name: (str(node.module), a.name) for a in node.names}
        elif not _is_docstring(node):
            first = min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
            while first > 1 and lines[first - 2].startswith(b"#"):
                first -= 1
            last = (following if following and _is_docstring(following) else node).end_lineno
            assert last is not None
            span = offsets[first], offsets[last + 1]
            definitions.append(Definition(name, node, range(first, last + 1), span))
    return Module(Path(spec.origin), text, offsets, imports, definitions)


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _bound(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The names that these statements bind in their own scope."""
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.comprehension):
            yield from _bound(node.ifs)
        elif not isinstance(node, ast.Lambda):
            if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
                yield node.name
            yield from _bound(ast.iter_child_nodes(node))


def _references(node: ast.AST, local: frozenset[str], module: Module) -> Iterator[Reference]:
    chain: list[ast.expr] = [node] if isinstance(node, ast.expr) else []
    while chain and isinstance(chain[0], ast.Attribute):
        chain.insert(0, chain[0].value)
    if chain and isinstance(head := chain[0], ast.Name):
        if head.id not in local:
            path = head.id, *(n.attr for n in chain if isinstance(n, ast.Attribute))
            ends = (module.offsets[n.end_lineno or 0] + (n.end_col_offset or 0) for n in chain)
            yield Reference(path, module.offsets[head.lineno] + head.col_offset, (*ends,), local)
        return
    for child, inner in _scoped_children(node, local):
        yield from _references(child, inner, module)


def _scoped_children(
    node: ast.AST, local: frozenset[str]
) -> Iterator[tuple[ast.AST, frozenset[str]]]:
    """Each child, with the local names that it sees."""
    if isinstance(node, _FUNCTIONS):
        body: list[ast.AST] = [*node.body] if isinstance(node.body, list) else [node.body]
        arguments = (a.arg for a in ast.iter_child_nodes(node.args) if isinstance(a, ast.arg))
        inner = local.union(arguments, _bound(body))
        yield from ((c, inner if c in body else local) for c in ast.iter_child_nodes(node))
    elif isinstance(node, _COMPREHENSIONS):
        inner, first = local.union(_bound(g.target for g in node.generators)), node.generators[0]
        yield first.iter, local
        children = (*ast.iter_child_nodes(node), *first.ifs)
        yield from ((child, inner) for child in children if child is not first)
    elif isinstance(node, ast.ClassDef):
        yield from ((child, local) for child in (*node.decorator_list, *node.bases, *node.keywords))
        inner = local
        for statement in node.body:
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                parts = ast.iter_child_nodes(statement)
                yield from ((part, inner) for part in parts if not [*_bound([part])])
            else:
                yield statement, local  # A method does not see the names of its class.
            if not isinstance(statement, ast.AnnAssign) or statement.value:
                inner = inner.union(_bound([statement]))
    else:
        yield from ((child, local) for child in ast.iter_child_nodes(node))
