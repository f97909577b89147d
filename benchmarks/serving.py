"""Times exports of large models with symbolic sizes, as a server meets them: no size comes twice.

    python benchmarks/serving.py FOLDER [NAME...]

serving_models.py writes the models into FOLDER. Each export runs in a process of its own, under
Paddle Inference's default Config. Times are CPU seconds on one thread.
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import convfuzz
from convfuzz.converter.inference import op_count, predictor

T = TypeVar("T")
Feeds = dict[str, np.ndarray]
Calls = Callable[[Sequence[Any]], Iterator[Feeds]]
"""Takes onnxruntime's list of the inputs."""

_RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return _RANDOM.standard_normal(shape, "f") / 3


def decoding(inputs: Sequence[Any]) -> Iterator[Feeds]:
    """A prompt with an empty cache, and then one token at a time."""
    for past, new in [(0, 8), *((past, 1) for past in range(8, 24))]:
        feeds = {
            "input_ids": _RANDOM.integers(100, 5000, (1, new)),
            "attention_mask": np.ones((1, past + new), np.int64),
            "position_ids": np.arange(past, past + new)[None],
            "use_cache_branch": np.array([past > 0]),
            "encoder_hidden_states": normal(1, 1500, 384),
        }
        for cache in (i for i in inputs if i.name.startswith("past")):
            length = 1500 if past and ".encoder." in cache.name else past
            feeds[cache.name] = normal(1, cache.shape[1], length, 64)
        yield {i.name: feeds[i.name] for i in inputs}


def shaped(*shapes: tuple[int, ...]) -> Calls:
    return lambda inputs: ({inputs[0].name: normal(*shape)} for shape in shapes)


def phonemes(_: Sequence[Any]) -> Iterator[Feeds]:
    for length in (30, 80, 45, 60):
        yield {
            "input": _RANDOM.integers(3, 120, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.array([0, 1, 0], "f"),  # Without noise.
        }


MODELS: dict[str, tuple[str, Calls]] = {
    "smollm2": ("smollm2/model.onnx", decoding),
    "smollm2-q4": ("smollm2-q4/model.onnx", decoding),
    "distilgpt2": ("distilgpt2/model.onnx", decoding),
    "whisper-encoder": ("whisper/encoder_model.onnx", shaped(*[(1, 80, 3000)] * 3)),
    "whisper-decoder": ("whisper/decoder_model_merged.onnx", decoding),
    "wav2vec2": ("wav2vec2/model.onnx", shaped((1, 16000), (1, 40000), (2, 24000))),
    "piper": ("piper/model.onnx", phonemes),
    "dinov2": ("dinov2/model.onnx", shaped((1, 3, 224, 224), (1, 3, 196, 280), (2, 3, 140, 168))),
    "unet": ("unet/model.onnx", shaped((1, 3, 128, 160), (1, 3, 256, 320), (2, 3, 192, 128))),
}


def timed(function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def exported(path: Path, folder: Path) -> str:
    _, seconds = timed(convfuzz.export, path, folder)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{op_count(folder)} ops, exported in {seconds:.0f} s and {peak:.1f} GB"


def served(name: str, path: Path, folder: Path) -> str:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    run, loading = timed(predictor, folder)
    times, errors = [], []
    for feeds in MODELS[name][1](session.get_inputs()):
        (ours, spent), (theirs, usual) = (
            timed(run, [*feeds.values()]),
            timed(session.run, None, feeds),
        )
        times.append((spent, usual))
        errors += [
            abs(a - b).max() / abs(b).max() for a, b in zip(ours, theirs, strict=True) if b.size
        ]
    spent, usual = np.mean(times[1:], 0)
    return (
        f"first result in {loading + times[0][0]:.1f} s, then {spent / usual:.2f} times "
        f"onnxruntime's {usual * 1000:.0f} ms, error {max(errors):.1g}"
    )


def isolated(function: Callable[..., str], *arguments: Any) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    for name in options.names or MODELS:
        path = options.folder / MODELS[name][0]
        with tempfile.TemporaryDirectory() as folder:
            made = isolated(exported, path, Path(folder))
            print(f"{name}: {made}; {isolated(served, name, path, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
