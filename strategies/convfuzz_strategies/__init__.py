"""What to try: Hypothesis strategies that draw valid ONNX models and their inputs.

The public names load on first use, because a campaign needs no Hypothesis.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convfuzz_strategies.public import ModelCase, graph_cases, op_cases, opset_ranges

__all__ = ["ModelCase", "graph_cases", "op_cases", "opset_ranges"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module("convfuzz_strategies.public"), name)
    raise AttributeError(f"module 'convfuzz_strategies' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
