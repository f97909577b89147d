"""A finding's folder, in ONNX's own test layout. A folder is whole or absent, never in between."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from convfuzz.errors import UsageError
from convfuzz.store import codec
from convfuzz.triage.finding import Finding, Found
from convfuzz.verdicts.verdict import Arrays, Reproducer
from convfuzz_strategies.concrete import fed_inputs

FORMAT = 1
RECORD = "finding.json"

_DATA = "test_data_set_0"
_STAGING = ".staging"
_RETIRED = ".old"


def record_text(finding: Finding) -> str:
    record = {"format": FORMAT, "kind": finding.kind, **codec.plain(finding)}
    return json.dumps(record, indent=2, ensure_ascii=False) + "\n"


def write(folder: Path, reproducer: Reproducer, texts: Mapping[str, str]) -> None:
    """Make or replace the folder."""
    model = onnx.ModelProto.FromString(reproducer.model)
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    files["model.onnx"] = reproducer.model
    outputs = [info.name for info in model.graph.output]
    for stem, arrays, names in (
        (f"{_DATA}/input", reproducer.inputs, [info.name for info in fed_inputs(model)]),
        (f"{_DATA}/output", reproducer.expected, outputs),
        ("actual/output", reproducer.actual or [], outputs),
    ):
        for index, (array, name) in enumerate(
            zip(arrays, [*names, *[""] * len(arrays)], strict=False)
        ):
            with contextlib.suppress(TypeError, ValueError):  # A dtype that ONNX lacks.
                files[f"{stem}_{index}.pb"] = numpy_helper.from_array(
                    array, name
                ).SerializeToString()
    staging = folder.parent.parent / _STAGING
    fresh = staging / secrets.token_hex(8)
    try:
        (fresh / _DATA).mkdir(parents=True)
        for name, content in files.items():
            (fresh / name).parent.mkdir(exist_ok=True)
            (fresh / name).write_bytes(content)
        _swap_in(fresh, folder)
    finally:
        shutil.rmtree(fresh, ignore_errors=True)


def _swap_in(fresh: Path, folder: Path) -> None:
    """The caller holds the store's write lock, so no other process swaps or recovers meanwhile."""
    folder.parent.mkdir(exist_ok=True)
    retired = fresh.with_name(f"{folder.parent.name}.{folder.name}{_RETIRED}")
    shutil.rmtree(retired, ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        folder.rename(retired)
    fresh.rename(folder)
    shutil.rmtree(retired, ignore_errors=True)


def leftovers(root: Path) -> list[Path]:
    return list((root / _STAGING).glob("*"))


def recover(root: Path) -> None:
    """Undo the writes that a kill cut short. The caller holds the store's write lock."""
    for path in leftovers(root):
        parent, _, name = path.name.removesuffix(_RETIRED).partition(".")
        if path.name.endswith(_RETIRED) and not (root / parent / name).exists():
            path.rename(root / parent / name)
        shutil.rmtree(path, ignore_errors=True)


def rewrite_record(folder: Path, finding: Finding) -> None:
    if folder.is_dir():
        fresh = folder / f".{RECORD}"
        fresh.write_text(record_text(finding), encoding="utf-8", errors="replace")
        os.replace(fresh, folder / RECORD)


def read_reproducer(folder: Path) -> Reproducer:
    def arrays(stem: str) -> Arrays:
        paths = (folder / f"{stem}_{index}.pb" for index in itertools.count())
        present = itertools.takewhile(Path.exists, paths)
        return [numpy_helper.to_array(onnx.load_tensor(path)) for path in present]

    try:
        content = (folder / "model.onnx").read_bytes()
        inputs = arrays(f"{_DATA}/input")
        model = onnx.ModelProto.FromString(content)
        if not model.graph.output or len(inputs) != len(fed_inputs(model)):
            raise ValueError("its model or its input files are incomplete")
        return Reproducer(
            content, inputs, arrays(f"{_DATA}/output"), arrays("actual/output") or None
        )
    except (OSError, ValueError, TypeError, DecodeError) as error:
        raise UsageError(f"cannot read the finding in {folder}: {error}") from error


def read(folder: Path) -> Found:
    try:
        text = (folder / RECORD).read_bytes().decode("utf-8-sig")
        if json.loads(text)["format"] > FORMAT:
            raise UsageError(f"{folder} is from a newer convfuzz; upgrade to open it")
        finding = codec.decoded(Finding, text)
    except OSError as error:
        raise UsageError(f"cannot read {folder / RECORD}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder / RECORD} is damaged") from error
    return Found(finding, read_reproducer(folder))
