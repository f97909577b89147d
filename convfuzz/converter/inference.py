"""Runs a saved model on Paddle Inference, under its default Config."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle.inference

from convfuzz.converter.errors import BITS_OF_NAN, UnsupportedError
from convfuzz.converter.tensor import dtypes, ranks

LONGEST_PROGRAM = 8000
"""In ops. Paddle's time and memory to a first result grow with the square of their number."""


def op_count(folder: Path) -> int:
    """Of a saved program, with those in branches and loops, but without its parameters."""

    def count(op: dict[str, Any]) -> int:
        blocks = (block for region in op.get("regions", ()) for block in region["blocks"])
        return (op.get("#", "p") != "p") + sum(count(o) for block in blocks for o in block["ops"])

    return count(json.loads((folder / "model.json").read_bytes())["program"])


def predictor(folder: Path) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    weights = folder / "model.pdiparams"
    config = paddle.inference.Config(
        str(folder / "model.json"), str(weights) if weights.exists() else ""
    )
    config.disable_glog_info()
    loaded = paddle.inference.create_predictor(config)

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            return [dtypes.array_of(y) for y in loaded.run([dtypes.tensor_of(x) for x in inputs])]
        except RuntimeError as error:
            # Paddle's error is all that a running export can give.
            if ranks.OTHER_RANK in str(error):
                raise UnsupportedError(f"{ranks.OTHER_RANK}; {ranks.ADVICE}") from error
            for refusal in (ranks.EMPTY_INPUT, BITS_OF_NAN):
                if refusal in str(error):
                    raise UnsupportedError(refusal) from error
            raise

    return run
