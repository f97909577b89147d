"""An ONNX-to-Paddle converter, and a fuzzer for such converters.

The public names load on first use, because importing Paddle takes over a second.
"""

import importlib
import os
from typing import Any

# onnxruntime reports usage over the network unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__all__ = ["OPConvertAutoScanTest", "backend", "convert", "export", "randtool", "write_source"]

_HOMES = {
    "convert": "convfuzz.converter.layer",
    "export": "convfuzz.converter.export",
    "write_source": "convfuzz.converter.source.writing",
    "OPConvertAutoScanTest": "convfuzz.scan",
    "randtool": "convfuzz.scan",
}


def __getattr__(name: str) -> Any:
    if name == "backend":
        return importlib.import_module("convfuzz.backend")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'convfuzz' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
