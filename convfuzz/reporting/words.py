"""Small pieces of text that every kind of report shares."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx

from convfuzz.verdicts.verdict import Counts

_LONGEST_LINE = 400
_MOST_LINES = 80


def spans(numbers: Iterable[int]) -> str:
    """7, 8, 9 and 13 as "7-9,13"."""
    runs = itertools.groupby(enumerate(sorted(set(numbers))), lambda item: item[1] - item[0])
    groups = [[number for _, number in run] for _, run in runs]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in groups)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Without control characters, with which a name or a message could drive a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def model_text(content: bytes) -> str:
    """In ONNX's text format, with large weights and long graphs cut short."""
    model = onnx.ModelProto.FromString(content)
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > 4096:
            tensor.raw_data = tensor.raw_data[:64]
            tensor.dims[:] = [64 // onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize]
            tensor.name += " (first values)"
    lines = onnx.printer.to_text(model).splitlines()
    body = lines.index(">") + 1 if ">" in lines else 0
    lines[:body] = ["<" + " ".join(line.strip() for line in lines[1 : body - 1]) + ">"][:body]
    shown = [line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "..." for line in lines]
    return "\n".join(shown[:_MOST_LINES] + ["..."] * (len(shown) > _MOST_LINES))


def array_text(array: np.ndarray) -> str:
    values = array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    text = np.array2string(values, 10_000, separator=", ", threshold=24, floatmode="unique")
    return f"{array.dtype}{list(array.shape)} {' '.join(text.split())[:_LONGEST_LINE]}"


def shares(counts: Counts) -> str:
    """Such as "200 cases: 150 pass (75%), 0 fail, 50 unsupported (25%), 0 undecided"."""

    def share(count: int) -> str:
        percent = 100 * count / counts.total
        rounded = "<1" if percent < 1 else ">99" if 99 < percent < 100 else f"{percent:.0f}"
        return f" ({rounded}%)"

    parts = (f"{n:,} {name}{share(n) if n else ''}" for name, n in counts.as_json().items())
    return f"{counted(counts.total, 'case')}: {', '.join(parts)}"


def versions(parts: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    return {
        part: ", ".join(f"{name} {version}" for name, version in names.items() if name != "folder")
        for part, names in parts.items()
    }


def replay_command(path: str) -> str:
    folder = Path(path)
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    return f"convfuzz replay {shlex.quote(str(shown))}"
