"""Writes the models of serving.py as today's exporters do, in an environment of its own.

pip install torch onnxscript optimum-onnx
python benchmarks/serving_models.py DIR smollm2 distilgpt2 whisper wav2vec2 piper
pip install onnxruntime-genai "transformers>=5"
python benchmarks/serving_models.py DIR smollm2-q4 dinov2 unet
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = [(3, 16), (16, 32), (32, 64), (96, 32), (48, 16)]
        self.blocks = nn.ModuleList(
            nn.Sequential(*self.layer(a, b), *self.layer(b, b)) for a, b in sizes
        )
        self.head = nn.Conv2d(16, 2, 1)

    @staticmethod
    def layer(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        a = self.blocks[0](x)
        b = self.blocks[1](functional.max_pool2d(a, 2))
        c = self.blocks[2](functional.max_pool2d(b, 2))
        y = self.blocks[3](
            torch.cat([functional.interpolate(c, size=b.shape[2:], mode="bilinear"), b], 1)
        )
        y = functional.interpolate(y, scale_factor=2, mode="bilinear", align_corners=True)
        return self.head(self.blocks[4](torch.cat([y, a], 1)))


class Hidden(nn.Module):
    def __init__(self, name: str) -> None:
        import transformers

        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(name)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x).last_hidden_state


def dynamo(model: nn.Module, x: torch.Tensor, axes: list[int], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    sizes = {"x": dict.fromkeys(axes, torch.export.Dim.DYNAMIC)}
    torch.onnx.export(
        model.eval(),
        (x,),
        folder / "model.onnx",
        dynamo=True,
        dynamic_shapes=sizes,
        input_names=["x"],
    )


def optimum(name: str, task: str, folder: Path) -> None:
    subprocess.run(
        [
            Path(sys.executable).with_name("optimum-cli"),
            "export",
            "onnx",
            "-m",
            name,
            "--task",
            task,
            folder,
        ],
        check=True,
    )


def builder(name: str, folder: Path) -> None:
    flags = [
        "-m",
        name,
        "-o",
        folder,
        "-p",
        "int4",
        "-e",
        "cpu",
        "-c",
        folder / "cache",
        "--extra_options",
        "hf_token=false",
    ]
    subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *flags], check=True)


def voice(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(hf_hub_download("rhasspy/piper-voices", file), folder / "model.onnx")


MAKERS = {
    "piper": voice,
    "distilgpt2": lambda folder: optimum(
        "distilbert/distilgpt2", "text-generation-with-past", folder
    ),
    "wav2vec2": lambda folder: optimum(
        "facebook/wav2vec2-base-960h", "automatic-speech-recognition", folder
    ),
    "smollm2": lambda folder: optimum(SMOL, "text-generation-with-past", folder),
    "whisper": lambda folder: optimum(
        "openai/whisper-tiny", "automatic-speech-recognition-with-past", folder
    ),
    "smollm2-q4": lambda folder: builder(SMOL, folder),
    "dinov2": lambda folder: dynamo(
        Hidden("facebook/dinov2-small"), torch.randn(2, 3, 224, 252), [0, 2, 3], folder
    ),
    "unet": lambda folder: dynamo(UNet(), torch.randn(2, 3, 64, 92), [0, 2, 3], folder),
}

if __name__ == "__main__":
    for name in sys.argv[2:]:
        torch.manual_seed(0)
        MAKERS[name](Path(sys.argv[1], name))
