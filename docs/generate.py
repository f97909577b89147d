"""Writes the pages that come from the registries: python docs/generate.py"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from convfuzz.cli.catalogue import catalogue
from convfuzz.oracles.defect_table import tables
from convfuzz_schemas import MICROSOFT, ONNX
from convfuzz_strategies.exclusions import table as exclusions

_NOTICE = "<!-- Written by docs/generate.py. Change the registries, not this page. -->"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines
    )


def ops_page() -> str:
    entries = {op: entry for op, entry in catalogue().items() if entry["versions"]}
    standard = [op for op, entry in entries.items() if entry["domain"] == ONNX]
    converted = [op for op in standard if entries[op]["converted"]]

    def cell(entry: dict, key: str) -> str:
        if entry[key] == entry["versions"]:
            return "all"
        return ", ".join(map(str, entry[key])) or "no"

    def table(domain: str) -> str:
        rows = [
            [
                op,
                e["family"],
                ", ".join(map(str, e["versions"])),
                cell(e, "converted"),
                cell(e, "fuzzed"),
            ]
            for op, e in entries.items()
            if e["domain"] == domain
        ]
        return _table(["Op", "Family", "Versions", "Converted", "Fuzzed"], rows)

    return f"""# Ops by version

{_NOTICE}

The builtin converter covers {len(converted)} of the {len(standard)} ops in ONNX's default domain. A
version is the opset in which an op's schema changed; those listed are in use from opset 7 on.

{table(ONNX)}

## onnxruntime's ops

`--domain com.microsoft` covers these {len(entries) - len(standard)}.
[onnxruntime-ops.md](onnxruntime-ops.md) says what of them is refused.

{table(MICROSOFT)}
"""


def exclusions_page() -> str:
    rows = sorted([", ".join(entry.ops), entry.what, entry.why] for entry in exclusions.table())
    thresholds = sorted([", ".join(entry.ops), entry.reason] for entry in tables()[1])
    return f"""# Cases that are not drawn, or not decided

{_NOTICE}

A recipe leaves out only what the spec gives no defined result. The table holds for your own nodes
too, in `run --from`, `check` and `scan`: a target that differs on such a node is undecided. If only
some outputs are open, the others decide.

These rules hold for every drawn case:

- No tensor has a rank above 9, which is Paddle's limit.
- No input is subnormal. The spec does not say that such values are kept, and Paddle Inference
  flushes them to zero.
- An op that sums gets no floats at the limit of their range: whether a partial sum overflows
  depends on the order, which the spec leaves open.
- In a grown graph, a finite result is at most 10,000, or is the dtype's minimum. None is subnormal,
  which a target may flush to 0, or all NaN, which would mask a fault. No node divides by a computed
  zero, whose sign is open.
- No node reads the result of a Unique over computed fractions that are equal up to rounding,
  since its size is open.

{_table(["Ops", "Never drawn", "Why"], rows)}

## Results on a threshold

These cases are drawn, and a target that matches the oracles passes. One that differs is undecided.

{_table(["Ops", "When"], thresholds)}
"""


def defects_page() -> str:
    def section(oracle: str) -> str:
        entries = [entry for entry in tables()[0] if entry.oracle == oracle]
        rows = sorted([", ".join(e.ops), e.reason, f"`{e.applies.__name__}`"] for e in entries)
        return _table(["Ops", "Defect", "Test"], rows)

    return f"""# Known defects of the oracles

{_NOTICE}

An oracle has no vote on a case where one of these {len(tables()[0])} defects applies. Each has
a witness: a small model with the result that the spec gives. The tests check that the oracle is
still wrong on it and that the builtin converter is right. To run one:

    pytest tests/oracles/test_oracle_defects.py -k NAME

## onnxruntime

{section("onnxruntime")}

## onnx.reference

`onnx.version_converter` upgrades an old model for it, so that tool's defects are here too.

{section("reference")}
"""


PAGES = {"ops.md": ops_page, "exclusions.md": exclusions_page, "oracle-defects.md": defects_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), encoding="utf-8")
