"""All that can be drawn by name: ops, patterns and blocks."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from convfuzz_schemas import ONNX, domain_of
from convfuzz_strategies.blocks.registry import blocks
from convfuzz_strategies.cases.seeded import Builder, one_node
from convfuzz_strategies.drawing.schemas import versions
from convfuzz_strategies.patterns.registry import PATTERNS
from convfuzz_strategies.registry import recipes


def subject_names(graphs: bool = False, domains: Collection[str] = (ONNX,)) -> list[str]:
    """With `graphs`, those that graphs grow from. Patterns and blocks are of ONNX's domain."""
    names = [*recipes(), *(() if graphs else PATTERNS), *blocks()]
    return [name for name in names if domain_of(name) in domains]


def family_of(name: str) -> str:
    return (
        "patterns" if name in PATTERNS else "blocks" if name in blocks() else recipes()[name].family
    )


def opset_groups(name: str, opsets: Sequence[int]) -> list[list[int]]:
    """The opsets in which a subject exists, grouped by its schema version."""
    if name in PATTERNS:
        return list(PATTERNS[name].idiom.versions(opsets).values())
    if name in blocks():
        return list(blocks()[name].idiom.versions(opsets).values())
    return list(versions(name, opsets).values())


def valid_cases(name: str, opsets: Sequence[int], dtypes: Sequence[str]) -> Builder:
    """Of an op or a pattern. A block needs evaluators too."""
    if name in PATTERNS:
        return PATTERNS[name].builder(opsets, dtypes)
    return one_node(name, opsets, dtypes)
