"""Uploaded models. The server only keeps their bytes; child processes read them."""

from __future__ import annotations

import re
import secrets
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import quote, unquote

from fastapi import APIRouter, Form, Response
from starlette.datastructures import UploadFile

from convfuzz.campaign.options import arguments
from convfuzz.campaign.options.parameters import as_field
from convfuzz.campaign.options.settings import Problems
from convfuzz.errors import UsageError
from convfuzz.store import dashboard
from convfuzz.store.dashboard import DeclaredInput, Job, Lane, Upload
from convfuzz.store.queries import Page
from convfuzz.store.records import State
from convfuzz.store.store import Store, now
from convfuzz_server import commands, downloads, jobs, schemas
from convfuzz_server.errors import Refusal, present, problems
from convfuzz_server.workspace import Here, Stored, Workspace

SECONDS = 900
"""For the check, and again for each conversion."""

_PACKAGE = "paddle_model"
_MOST_INPUTS = 256
_LONGEST_NAME = 200

T = TypeVar("T")

router = APIRouter(tags=["Checks"])


def _folder(store: Store, name: str) -> Path:
    return store.folder / "uploads" / name


def _model_path(store: Store, upload: Upload) -> Path:
    """Its campaign is listed under this file's name, so that resembles the one that was given."""
    name = re.sub(r"[^\w.-]+", "_", upload.name, flags=re.ASCII).lstrip(".")
    return _folder(store, upload.id) / "model" / (name or "model.onnx")


def _upload(store: Store, name: str) -> Upload:
    return present(dashboard.upload(store, name), "check", name)


def _view(workspace: Workspace, store: Store, upload: Upload) -> schemas.Check:
    result = workspace.settings.report(store.summary(upload.campaign)) if upload.campaign else None
    return schemas.Check(**vars(upload), result=result)


@router.get("/checks")
def list_checks(workspace: Here, store: Stored, query: schemas.Paged) -> Page[schemas.Check]:
    """The newest first."""
    page = dashboard.uploads(store, query.limit, query.offset)
    return page.map(lambda upload: _view(workspace, store, upload))


@router.get("/checks/{id}", responses=problems(404))
def read_check(workspace: Here, store: Stored, id: str) -> schemas.Check:
    """A check as it stands."""
    return _view(workspace, store, _upload(store, id))


@router.get("/checks/{id}/download", **downloads.ROUTE)
def download_paddle_model(store: Stored, id: str) -> Response:
    """The model for Paddle Inference, as the builtin converter exports it."""
    if not _upload(store, id).converted:
        raise Refusal(409, "the model has not been converted")
    return downloads.zipped(_folder(store, id) / "paddle", f"paddle-{id}")


@router.get("/checks/{id}/source", **downloads.ROUTE)
def download_source(store: Stored, id: str) -> Response:
    """The model as a Python package, as `convfuzz convert --source` writes it."""
    if not _upload(store, id).source_written:
        raise Refusal(409, "the model has not been written as source")
    return downloads.zipped(_folder(store, id) / _PACKAGE, f"source-{id}")


@router.post("/checks", status_code=202, responses=problems(400, 409, 413, 429))
def start_check(
    workspace: Here,
    store: Stored,
    request: Annotated[schemas.CheckRequest, Form(media_type="multipart/form-data")],
) -> schemas.Created:
    """Upload a model, to check it against the oracles and convert it."""
    refused = {}
    if not request.model.size:
        refused["model"] = "the file is empty" if request.model.filename else "choose a file"
    shown = (request.model.filename or "model.onnx")[-_LONGEST_NAME:]
    blank = Upload(secrets.token_hex(6), now(), shown, "", ())
    upload = _as_asked(workspace, store, blank, request, refused)
    try:
        _keep_inputs(store, upload, request)
        _keep(request.model, _model_path(store, upload))
        with store.writing():
            jobs.require_room(store, Lane.CHECKS)
            dashboard.enqueue(store, Lane.CHECKS, upload.id)
            dashboard.add_upload(store, upload)
    except BaseException:
        shutil.rmtree(_folder(store, upload.id), ignore_errors=True)
        raise
    return schemas.Created(id=upload.id)


@router.post("/checks/{id}/again", status_code=202, responses=problems(400, 404, 409, 413, 429))
def check_again(
    workspace: Here,
    store: Stored,
    id: str,
    request: Annotated[schemas.RecheckRequest, Form(media_type="multipart/form-data")],
) -> schemas.Created:
    """Check the same model with other options. Uploaded inputs stay, as does the earlier result."""

    def ended() -> Upload:
        if (before := _upload(store, id)).state in (State.QUEUED, State.RUNNING):
            raise Refusal(409, f"the check is {before.state}; wait for it to end")
        jobs.require_room(store, Lane.CHECKS)
        return before

    before = ended()
    kept = tuple(name for name in before.inputs if name not in request.without)
    waiting = replace(
        before, state=State.QUEUED, error=None, inputs=kept, earlier=bool(before.campaign)
    )
    upload = _as_asked(workspace, store, waiting, request, {})
    if not _model_path(store, upload).is_file():
        raise Refusal(409, "the uploaded model has been removed; upload it again")
    _keep_inputs(store, upload, request)
    with store.writing():
        ended()  # Another request may have come first.
        dashboard.enqueue(store, Lane.CHECKS, id)
        dashboard.amend_upload(store, upload)
    return schemas.Created(id=id)


def _input_files(request: schemas.CheckOptions) -> dict[str, UploadFile]:
    files = {file.filename.removesuffix(".npy"): file for file in request.inputs if file.filename}
    own = _by_input(request, "input:", UploadFile)
    return files | {name: file for name, file in own.items() if file.filename}


def _by_input(request: schemas.CheckOptions, prefix: str, kind: type[T]) -> dict[str, T]:
    """A browser changes a quotation mark in a field's name, so names may be percent-encoded."""
    return {
        unquote(field.removeprefix(prefix)): value
        for field, value in (request.model_extra or {}).items()
        if field.startswith(prefix) and isinstance(value, kind)
    }


def _input_path(store: Store, upload: Upload, name: str) -> Path:
    return _folder(store, upload.id) / "inputs" / f"{quote(name, safe='')}.npy"


def _as_asked(
    workspace: Workspace,
    store: Store,
    upload: Upload,
    request: schemas.CheckOptions,
    refused: Problems,
) -> Upload:
    """Refuses with all that is wrong, after what the caller has `refused`."""
    given = {name: getattr(request, name) for name in ("target", "mode", "seed")}
    settings, wrong = workspace.asked(given, as_field)
    files, sizes = _input_files(request), {}
    inputs = tuple(dict.fromkeys([*upload.inputs, *files]))
    try:
        sizes = arguments.sizes(request.dims)
    except UsageError as error:
        wrong["dims"] = str(error)
    if not all(map(_is_name, sizes)):
        wrong["dims"] = f"a name must be printable, and have at most {_LONGEST_NAME} characters"
    if not all(file.filename.endswith(".npy") for file in request.inputs if file.filename):
        wrong["inputs"] = "name each file after its input, as in pixels.npy"
    # A new file brings its own sizes.
    shapes = {
        n: text.strip() for n, text in _by_input(request, "shape:", str).items() if n not in files
    }
    shapes = {name: text for name, text in shapes.items() if text}
    for name, text in shapes.items():
        if not _is_name(text):
            wrong[f"shape:{quote(name)}"] = "write the sizes as in 1x3x48x192"
    if not all(map(_is_name, [*files, *shapes])):
        wrong["inputs"] = (
            f"an input's name must be up to {_LONGEST_NAME} printable characters, but no ="
        )
    if len(inputs) > _MOST_INPUTS:
        wrong["inputs"] = f"give at most {_MOST_INPUTS} inputs"
    target = settings.chosen_target(refused=refused | wrong)
    flags = [f"--target={target.name}", f"--mode={target.mode}"]
    flags += [f"--dim={name}={size}" for name, size in sizes.items()]
    flags += [f"--shape={name}={text}" for name, text in shapes.items()]
    flags += [f"--seed={request.seed}"] * (request.seed is not None)
    flags += [f"--input={name}={_input_path(store, upload, name)}" for name in inputs]
    asked = {name: text for name in ("mode", "dims", "seed") if (text := getattr(request, name))}
    upload = replace(upload, target=target.name, flags=tuple(flags), asked=asked)
    return replace(upload, inputs=inputs, shapes=shapes)


def _keep_inputs(store: Store, upload: Upload, request: schemas.CheckOptions) -> None:
    for name, file in _input_files(request).items():
        _keep(file, _input_path(store, upload, name))


def _is_name(name: str) -> bool:
    return name.isprintable() and "=" not in name and 0 < len(name) <= _LONGEST_NAME


def _keep(file: UploadFile, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as copy:
            shutil.copyfileobj(file.file, copy)
    except OSError as error:
        raise Refusal(409, f"cannot keep the upload: {error.strerror}") from None


@router.delete("/checks/{id}", status_code=204, responses=problems(404))
def delete_check(store: Stored, id: str) -> None:
    """Stop a check and remove its files. Any finding stays."""
    with store.writing():
        dashboard.remove_upload(store, _upload(store, id).id)
    shutil.rmtree(_folder(store, id), ignore_errors=True)


def perform(workspace: Workspace, store: Store, job: Job) -> None:
    upload, folder = _upload(store, job.item), _folder(store, job.item)
    model = _model_path(store, upload)

    def save(**changes: object) -> None:
        nonlocal upload
        upload = replace(upload, **changes)  # type: ignore[arg-type]
        with store.writing():
            dashboard.amend_upload(store, upload)

    def abandoned() -> bool:
        return workspace.stopping.is_set() or job.withdrawn(store)

    def run(command: str, *flags: str) -> commands.Ended:
        ended = commands.run([command, str(model), *flags], abandoned, SECONDS, model)
        error = ended.error.replace(str(model), upload.name)
        for name in upload.inputs:
            error = error.replace(str(_input_path(store, upload, name)), f"{name}.npy")
        return replace(ended, error=error)

    if upload.state != State.QUEUED:
        if upload.state == State.RUNNING:  # Under a server that was killed.
            save(state=State.INTERRUPTED)
        return
    save(state=State.RUNNING)
    flags = "--json", *workspace.settings.place_flags
    if upload.declared is None and (listed := run("check", "--list-inputs", *flags).result):
        save(declared=tuple(DeclaredInput(**item) for item in listed["inputs"]))
    checked = run("check", *upload.flags, *flags)
    if checked.result is not None:
        save(campaign=checked.result["campaign"], earlier=False)
    # No option of a check bears on the conversions, so a repeated check keeps them.
    if checked.result is not None and not upload.converted and not abandoned():
        ended = run("convert", "--output", str(folder / "paddle"))
        save(converted=not ended.status, conversion_error=ended.error if ended.status else None)
    if checked.result is not None and not upload.source_written and not abandoned():
        ended = run("convert", "--source", "--output", str(folder / _PACKAGE))
        save(source_written=not ended.status, source_error=ended.error if ended.status else None)
    if job.withdrawn(store):
        shutil.rmtree(folder, ignore_errors=True)
    elif workspace.stopping.is_set():
        save(state=State.INTERRUPTED, conversion_error=None, source_error=None)
    elif checked.result is None:
        save(state=State.FAILED, error=checked.error)
    else:
        save(state=State.DONE)
