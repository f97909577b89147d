"""Uploaded models. The server only keeps their bytes; child processes read them."""

from __future__ import annotations

import re
import secrets
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from starlette.datastructures import UploadFile

from convfuzz.campaign import arguments
from convfuzz.campaign.parameters import Side
from convfuzz.store import codec
from convfuzz.store.records import State
from convfuzz.store.store import Store, now
from convfuzz_server import commands, jobs, schemas
from convfuzz_server.errors import Refusal
from convfuzz_server.jobs import Job, Lane
from convfuzz_server.workspace import Workspace

SECONDS = 900
"""For the check, and again for the conversion."""

_MOST_INPUTS = 64
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Upload:
    id: str
    created: str
    name: str
    target: str
    flags: tuple[str, ...]
    """Those of `convfuzz check`."""
    state: State = State.QUEUED
    campaign: str | None = None
    error: str | None = None
    converted: bool = False
    conversion_error: str | None = None


def _folder(store: Store, name: str) -> Path:
    return store.folder / "uploads" / name


def _model_path(store: Store, upload: Upload) -> Path:
    """Its campaign is listed under this file's name, so that resembles the one that was given."""
    name = re.sub(r"[^\w.-]+", "_", upload.name, flags=re.ASCII).lstrip(".")
    return _folder(store, upload.id) / "model" / (name or "model.onnx")


def converted_folder(store: Store, name: str) -> Path:
    return _folder(store, name) / "paddle"


def upload_of(store: Store, name: str) -> Upload:
    if not (rows := store.rows("SELECT record FROM uploads WHERE id = ?", name)):
        raise Refusal(404, f"there is no check {name!r}")
    return codec.decoded(Upload, rows[0]["record"])


def view(workspace: Workspace, store: Store, upload: Upload) -> schemas.Check:
    result = workspace.settings.report(store.summary(upload.campaign)) if upload.campaign else None
    return schemas.Check(**vars(upload), result=result)


def listed(workspace: Workspace, store: Store, limit: int, offset: int) -> schemas.Checks:
    query = "SELECT record FROM uploads ORDER BY created DESC, id DESC LIMIT ? OFFSET ?"
    uploads = [codec.decoded(Upload, row[0]) for row in store.rows(query, limit + 1, offset)]
    return schemas.Checks(
        items=[view(workspace, store, upload) for upload in uploads[:limit]],
        next_offset=offset + limit if len(uploads) > limit else None,
    )


def start(workspace: Workspace, store: Store, request: schemas.CheckRequest, side: Side) -> str:
    given = {name: getattr(request, name) for name in ("target", "mode", "seed")}
    settings, refused = workspace.asked(given, side)
    dims = [word.partition("=") for word in arguments.words(request.dims)]
    files = [file for file in request.inputs if file.filename]
    inputs = {(file.filename or "").removesuffix(".npy"): file for file in files}
    if not request.model.size:
        refused["model"] = "the file is empty" if request.model.filename else "choose a file"
    if not all(_is_name(name) and size.isascii() and size.isdigit() for name, _, size in dims):
        refused["dims"] = "write each size as NAME=N, as in batch=2 length=16"
    if not all(_is_name(name) and name != file.filename for name, file in inputs.items()):
        refused["inputs"] = "name each file after its input, as in pixels.npy"
    if len(files) > _MOST_INPUTS:
        refused["inputs"] = f"give at most {_MOST_INPUTS} inputs"
    target = settings.chosen_target(refused=refused)
    flags = [f"--target={target.name}", f"--mode={target.mode}"]
    flags += [f"--dim={name}={size}" for name, _, size in dims]
    flags += [f"--seed={request.seed}"] * (request.seed is not None)
    jobs.require_room(store, Lane.CHECKS)
    name = secrets.token_hex(6)
    folder = _folder(store, name)
    try:
        for input_name, file in inputs.items():
            path = folder / "inputs" / f"{quote(input_name, safe='')}.npy"
            _keep(file, path)
            flags.append(f"--input={input_name}={path}")
        shown = (request.model.filename or "model.onnx")[-_LONGEST_NAME:]
        upload = Upload(name, now(), shown, target.name, tuple(flags))
        _keep(request.model, _model_path(store, upload))
        with store.writing():
            jobs.add(store, Lane.CHECKS, name)
            insert = "INSERT INTO uploads VALUES (?, ?, ?)"
            store.rows(insert, name, upload.created, codec.encoded(upload))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return name


def _is_name(name: str) -> bool:
    return name.isprintable() and "=" not in name and 0 < len(name) <= _LONGEST_NAME


def _keep(file: UploadFile, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as copy:
            shutil.copyfileobj(file.file, copy)
    except OSError as error:
        raise Refusal(409, f"cannot keep the upload: {error.strerror}") from None


def delete(store: Store, name: str) -> None:
    """Its campaign and any finding stay."""
    upload_of(store, name)
    with store.writing():
        jobs.withdraw(store, Lane.CHECKS, name)
        store.rows("DELETE FROM uploads WHERE id = ?", name)
    shutil.rmtree(_folder(store, name), ignore_errors=True)


def perform(workspace: Workspace, store: Store, job: Job) -> None:
    upload, folder = upload_of(store, job.item), _folder(store, job.item)
    model = _model_path(store, upload)

    def save(**changes: object) -> None:
        nonlocal upload
        upload = replace(upload, **changes)  # type: ignore[arg-type]
        with store.writing():
            update = "UPDATE uploads SET record = ? WHERE id = ?"
            store.rows(update, codec.encoded(upload), upload.id)

    def abandoned() -> bool:
        return workspace.stopping.is_set() or job.withdrawn(store)

    def run(command: str, *flags: str) -> commands.Ended:
        ended = commands.run([command, str(model), *flags], abandoned, SECONDS, model)
        error = ended.error.replace(str(model), upload.name)
        return replace(ended, error=error.replace(f"{folder / 'inputs'}/", ""))

    if upload.state != State.QUEUED:
        if upload.state == State.RUNNING:  # Under a server that was killed.
            save(state=State.INTERRUPTED)
        return
    save(state=State.RUNNING)
    checked = run("check", "--json", *upload.flags, *workspace.settings.place_flags)
    if checked.result is not None:
        save(campaign=checked.result["campaign"])
    if checked.result is not None and not abandoned():
        ended = run("convert", "--output", str(converted_folder(store, upload.id)))
        save(converted=not ended.status, conversion_error=ended.error if ended.status else None)
    if job.withdrawn(store):
        shutil.rmtree(folder, ignore_errors=True)
    elif workspace.stopping.is_set():
        save(state=State.INTERRUPTED, conversion_error=None)
    elif checked.result is None:
        save(state=State.FAILED, error=checked.error)
    else:
        save(state=State.DONE)
