"""Checks real models with `convfuzz check`, eagerly and exported.

    python benchmarks/real_models.py FOLDER [--torch-python PYTHON] [--match TEXT]

Models are made or downloaded once, into FOLDER. That needs huggingface_hub here, and torch, timm,
transformers and onnx in the interpreter that exports the two PyTorch models.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MINILM = "Xenova/all-MiniLM-L6-v2"

Check = tuple[str, Callable[[], Path], list[str]]


def with_random_weights(path: Path) -> onnx.ModelProto:
    """A light model as shipped has constant weights, so that no wrong op would show in it."""
    model, random = onnx.load(path), np.random.default_rng(0)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    norms = [node for node in graph.node if node.op_type == "BatchNormalization"]
    near_one = {node.input[index] for node in norms for index in (1, 4)}
    factors = {node.input[1] for node in graph.node if node.op_type == "Mul"}
    widened = [node for node in graph.node if node.op_type == "Unsqueeze"]
    near_one |= {node.input[0] for node in widened if node.output[0] in factors}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape, name = numpy_helper.to_array(stored[node.input[0]]), node.output[0]
        noise = random.standard_normal(shape, np.float32)
        fan_in = np.prod(shape[1:]) if len(shape) > 1 else 400
        scaled = noise * np.float32(np.sqrt(1.5 / fan_in))
        weight = 1 + np.tanh(noise) / 4 if name in near_one else scaled
        graph.initializer.append(numpy_helper.from_array(weight, name))
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":  # It would squash most errors.
        graph.output[0].name = graph.node.pop().input[0]
    used = {name for node in graph.node for name in node.input}
    for unused in [tensor for tensor in graph.initializer if tensor.name not in used]:
        graph.initializer.remove(unused)
    for listed in [info for info in graph.input if info.name in stored]:
        graph.input.remove(listed)
    model.ir_version = max(model.ir_version, 4)
    return model


def checks(folder: Path, torch_python: str) -> Iterator[Check]:
    def light(source: Path) -> Callable[[], Path]:
        def made() -> Path:
            if not (path := folder / source.name).exists():
                onnx.save(with_random_weights(source), path)
            return path

        return made

    def downloaded(repository: str, file: str) -> Callable[[], Path]:
        def made() -> Path:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(repository, file))

        return made

    def exported(name: str) -> Callable[[], Path]:
        def made() -> Path:
            if not (path := folder / f"{name}.onnx").exists():
                script = Path(__file__).with_name("torch_export.py")
                subprocess.run([torch_python, script, name, path], check=True, stdout=sys.stderr)
            return path

        return made

    def dims(**sizes: int) -> list[str]:
        return [word for name, size in sizes.items() for word in ("--dim", f"{name}={size}")]

    for source in sorted(LIGHT.glob("*.onnx")):
        yield source.stem.removeprefix("light_"), light(source), []
    for name, file in (("MiniLM", "model.onnx"), ("MiniLM quantized", "model_quantized.onnx")):
        for batch, length in ((1, 9), (3, 40)):
            sizes = dims(batch_size=batch, sequence_length=length)
            yield f"{name} {batch}x{length}", downloaded(MINILM, f"onnx/{file}"), sizes
    np.save(folder / "scales.npy", np.array([0, 1, 0], np.float32))  # Noise, length, noise.
    silent = ["--input", f"scales={folder / 'scales.npy'}", *dims(batch_size=1, phonemes=12)]
    yield "Piper ljspeech", downloaded(*PIPER), silent
    yield "timm resnet18", exported("resnet18"), dims(batch=2, height=160, width=192)
    yield "distilgpt2", exported("distilgpt2"), dims(batch=2, sequence=12)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--torch-python", default=sys.executable)
    parser.add_argument("--match", default="", help="only models whose name contains this")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    passed = total = 0
    for name, made, flags in checks(options.folder, options.torch_python):
        for mode in ("eager", "export") if options.match in name else ():
            command = [sys.executable, "-m", "convfuzz", "check", made(), "--mode", mode, *flags]
            started = time.monotonic()
            with tempfile.TemporaryDirectory() as out:
                command += ["--seed", "1", "--out", out, "--json"]
                done = subprocess.run(command, capture_output=True, text=True)
            check = json.loads(done.stdout)["check"] if done.stdout else {"message": done.stderr}
            right = done.returncode == 0 and (not check["drift"] or "quantized" in name)
            passed, total = passed + right, total + 1
            verdict, seconds = "pass" if right else "FAIL", time.monotonic() - started
            print(f"{verdict} {name:22} {mode:6} {seconds:4.0f} s  {check['message']}", flush=True)
    print(f"{passed}/{total} checks pass")
    return int(not total or passed < total)


if __name__ == "__main__":
    raise SystemExit(main())
