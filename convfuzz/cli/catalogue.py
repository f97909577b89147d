"""ONNX's and onnxruntime's ops, with the versions that are fuzzed and converted; and patterns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx

from convfuzz.converter.registry import lowerings
from convfuzz_schemas import contrib_ops, domain_of
from convfuzz_strategies.blocks.registry import Block
from convfuzz_strategies.drawing.schemas import OPSETS, versions
from convfuzz_strategies.patterns.registry import Pattern
from convfuzz_strategies.registry import recipes


def catalogue() -> dict[str, dict[str, Any]]:
    lowered, entries = lowerings(), {}
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    for op in (*sorted(standard), *sorted(contrib_ops())):
        known, ranges = list(versions(op, OPSETS)), [one.versions for one in lowered.get(op, ())]
        entries[op] = {
            "domain": domain_of(op),
            "family": recipes()[op].family if op in recipes() else "",
            "versions": known,
            "fuzzed": known if op in recipes() else [],
            "converted": [v for v in known if any(a <= v <= b for a, b in ranges)],
        }
    return entries


def idioms(table: Mapping[str, Pattern] | Mapping[str, Block]) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "summary": pattern.summary,
            "opsets": [o for group in pattern.idiom.versions(OPSETS).values() for o in group],
        }
        for name, pattern in table.items()
    }
