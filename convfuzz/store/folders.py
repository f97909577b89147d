"""A finding's folder, in ONNX's own test layout. A folder is whole or absent, never in between."""

from __future__ import annotations

import contextlib
import itertools
import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import numpy_helper

from convfuzz.errors import UsageError
from convfuzz.files import RETIRED, read_text, replace_file, replacing_folder
from convfuzz.store import codec
from convfuzz.store.case_text import UNREADABLE, CaseText
from convfuzz.triage.finding import Finding
from convfuzz.verdicts.reproducers import digest_of
from convfuzz.verdicts.tolerance import Tolerance
from convfuzz.verdicts.verdict import Arrays, Call, Reproducer
from convfuzz_strategies.cases.concrete import fed_inputs

FORMAT = 3
RECORD = "finding.json"

_TOLERANCE = "tolerance.json"
_VARIANTS = "variants"
_STAGING = ".staging"


def record_text(finding: Finding) -> str:
    record = {"format": FORMAT, "kind": finding.kind, **codec.finding_fields(finding)}
    return json.dumps(record, indent=2, ensure_ascii=False) + "\n"


def write(
    folder: Path, case: Reproducer, texts: Mapping[str, str], variants: Sequence[Reproducer] = ()
) -> None:
    """Make or replace the folder. The caller holds the store's write lock."""
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    with replacing_folder(folder, folder.parent.parent / _STAGING) as fresh:
        for name, content in (*files.items(), *_files_of(case)):
            (fresh / name).parent.mkdir(parents=True, exist_ok=True)
            (fresh / name).write_bytes(content)
        (fresh / "test_data_set_0").mkdir(exist_ok=True)
        _add_variants(fresh, variants)


def _files_of(case: Reproducer) -> Iterator[tuple[str, bytes]]:
    model = onnx.ModelProto.FromString(case.model)
    inputs = [info.name for info in fed_inputs(model)]
    outputs = [info.name for info in model.graph.output]
    yield "model.onnx", case.model
    groups = [("actual/output", case.actual or [], outputs)]
    for number, call in enumerate((*case.earlier_calls, Call(case.inputs, case.expected))):
        data = f"test_data_set_{number}"
        groups += [
            (f"{data}/input", call.inputs, inputs),
            (f"{data}/output", call.expected, outputs),
        ]
        if not call.inputs and not call.expected:
            yield f"{data}/.keep", b""
    for stem, arrays, names in groups:
        padded = itertools.chain(names, itertools.repeat(""))
        for index, (array, name) in enumerate(zip(arrays, padded, strict=False)):
            with contextlib.suppress(TypeError, ValueError):  # A dtype that ONNX lacks.
                yield f"{stem}_{index}.pb", numpy_helper.from_array(array, name).SerializeToString()
    if case.tolerance:
        yield _TOLERANCE, codec.encoded(case.tolerance).encode()
    for number, other in enumerate(case.before):
        yield from ((f"before_{number}/{name}", content) for name, content in _files_of(other))


def _add_variants(folder: Path, variants: Sequence[Reproducer]) -> None:
    for variant in variants:
        if not (path := folder / _VARIANTS / f"{digest_of(variant)}.json").exists():
            text = CaseText.of(variant).model_dump_json(exclude_defaults=True)
            replace_file(path, text.encode())


def amend(folder: Path, finding: Finding, texts: Mapping[str, str] = {}) -> None:
    """Rewrite its record and these other files, and add the variants that it lacks."""
    if folder.is_dir():
        _add_variants(folder, finding.seen.variants)
        for name, text in {**texts, RECORD: record_text(finding)}.items():
            replace_file(folder / name, text.encode(errors="replace"))


def copy(source: Path, folder: Path) -> None:
    """Links that lead outside are left out, since the source may come from anywhere."""
    read_reproducer(source)
    with replacing_folder(folder, folder.parent.parent / _STAGING) as fresh:
        for path in source.rglob("*"):
            if path.is_file() and path.resolve().is_relative_to(source.resolve()):
                (copied := fresh / path.relative_to(source)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(path, copied)


def leftovers(root: Path) -> list[Path]:
    return list((root / _STAGING).glob("*"))


def recover(root: Path) -> None:
    """Undo the writes that a kill cut short. The caller holds the store's write lock."""
    for path in leftovers(root):
        parent, _, name = path.name.removesuffix(RETIRED).partition(".")
        if path.name.endswith(RETIRED) and not (root / parent / name).exists():
            path.rename(root / parent / name)
        shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, *UNREADABLE) as error:
        cause = error if folder.is_dir() else "the folder is gone; run its campaign again"
        raise UsageError(f"cannot read the finding in {folder}: {cause}") from error


def _numbered(path: Callable[[int], Path]) -> Iterator[Path]:
    return itertools.takewhile(Path.exists, map(path, itertools.count()))


def read_reproducer(folder: Path) -> Reproducer:
    def arrays(parent: Path, stem: str) -> Arrays:
        paths = _numbered(lambda index: parent / f"{stem}_{index}.pb")
        return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

    with _reading(folder):
        content = (folder / "model.onnx").read_bytes()
        model = onnx.ModelProto.FromString(content)
        sets = [*_numbered(lambda n: folder / f"test_data_set_{n}")] or [folder]
        calls = [Call(arrays(data, "input"), arrays(data, "output")) for data in sets]
        if not model.graph.output or any(len(c.inputs) != len(fed_inputs(model)) for c in calls):
            raise ValueError("its model or its input files are incomplete")
        tolerance = folder / _TOLERANCE
        return Reproducer(
            content,
            calls[-1].inputs,
            calls[-1].expected,
            arrays(folder / "actual", "output") or None,
            tuple(calls[:-1]),
            tuple(map(read_reproducer, _numbered(lambda n: folder / f"before_{n}"))),
            codec.decoded(Tolerance, tolerance.read_bytes()) if tolerance.exists() else None,
        )


def with_cases(finding: Finding) -> Finding:
    """With the reproducer and the variants that its folder holds."""
    folder = Path(finding.path)
    with _reading(folder):
        texts = (path.read_bytes() for path in sorted((folder / _VARIANTS).glob("*.json")))
        variants = tuple(CaseText.model_validate_json(text).reproducer() for text in texts)
    return replace(finding.sighted(variants=variants), reproducer=read_reproducer(folder))


def read(folder: Path) -> Finding:
    text = read_text(folder / RECORD)
    try:
        if (fields := json.loads(text))["format"] > FORMAT:
            raise UsageError(f"{folder} is from a newer convfuzz; upgrade to open it")
        finding = codec.finding_of(fields, fields)
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder / RECORD} is damaged") from error
    return with_cases(replace(finding, path=str(folder)))
