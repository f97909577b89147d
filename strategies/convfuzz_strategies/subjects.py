"""All that can be drawn by name: ops and patterns."""

from __future__ import annotations

from collections.abc import Sequence

from convfuzz_strategies.cases import Builder, one_node
from convfuzz_strategies.patterns.registry import PATTERNS
from convfuzz_strategies.registry import recipes
from convfuzz_strategies.schemas import versions


def subject_names(graphs: bool = False) -> list[str]:
    """With `graphs`, those that graphs grow from."""
    return [*recipes(), *(() if graphs else PATTERNS)]


def opset_groups(name: str, opsets: Sequence[int]) -> list[list[int]]:
    """The opsets in which a subject exists, grouped by its schema version."""
    if name in PATTERNS:
        return list(PATTERNS[name].idiom.versions(opsets).values())
    return list(versions(name, opsets).values())


def valid_cases(name: str, opsets: Sequence[int], dtypes: Sequence[str]) -> Builder:
    if name in PATTERNS:
        return PATTERNS[name].builder(opsets, dtypes)
    return one_node(name, opsets, dtypes)
