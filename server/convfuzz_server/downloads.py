"""A folder as a zip."""

from __future__ import annotations

import functools
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastapi.responses import Response, StreamingResponse

from convfuzz_server.errors import Refusal, problems

ROUTE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"application/zip": {}}}, **problems(404, 409)},
}


def files_in(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    if not files:
        raise Refusal(409, f"its folder, {folder}, has been removed")
    return files


def zipped(folder: Path, name: str) -> StreamingResponse:
    paths, file = files_in(folder), tempfile.TemporaryFile()  # noqa: SIM115 (`chunks` closes it)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in paths:
            archive.write(path, path.relative_to(folder.parent))

    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(functools.partial(file.read, 1 << 20), b"")

    headers = {"Content-Disposition": f'attachment; filename="{name}.zip"'}
    return StreamingResponse(chunks(), media_type="application/zip", headers=headers)
