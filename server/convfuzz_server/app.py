"""The application, and the server that runs it."""

from __future__ import annotations

import contextlib
import importlib.metadata
import socket
import threading
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from types import FrameType

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from convfuzz.campaign.options.settings import WrongOptions
from convfuzz.errors import UsageError
from convfuzz.store.dashboard import Lane
from convfuzz_server import jobs
from convfuzz_server.errors import Refusal, problems
from convfuzz_server.guard import Access, Guard
from convfuzz_server.rendering import refused
from convfuzz_server.routes import campaigns, checks, coverage, events, findings, forms, pages
from convfuzz_server.workspace import Workspace

_MOST_FIELDS = 20


def create_app(workspace: Workspace, access: Access) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        tasks: list[Callable[[], None]] = [
            lambda: jobs.watch(workspace),
            lambda: jobs.work(workspace, Lane.CAMPAIGNS, campaigns.perform),
            lambda: jobs.work(workspace, Lane.CHECKS, checks.perform),
        ]
        threads = [threading.Thread(target=task, daemon=True) for task in tasks]
        for thread in threads:
            thread.start()
        yield
        workspace.stopping.set()
        for thread in threads:
            await run_in_threadpool(thread.join)

    app = FastAPI(
        title="convfuzz",
        version=importlib.metadata.version("convfuzz"),
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own pages load their scripts from the internet.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.workspace = workspace
    api = [module.router for module in (campaigns, findings, coverage, checks, events)]
    for router in (*api, findings.disputes):
        app.include_router(router, prefix="/api", responses=problems(422))
    app.include_router(forms.router)
    app.include_router(pages.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.add_middleware(Guard, access=access)
    for kind in (Refusal, UsageError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    return app


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = refused(request, Refusal(error.status_code, error.detail))
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        fields: dict[str, str] = {}
        for each in error.errors()[:_MOST_FIELDS]:
            field = next((part for part in each["loc"][1:2] if isinstance(part, str)), "")
            missing = each["type"] == "missing" and field
            fields.setdefault(field, "this is needed" if missing else each["msg"])
        return refused(request, Refusal.of_fields(fields))
    if isinstance(error, WrongOptions):
        return refused(request, Refusal.of_fields(error.problems))
    # A usage error that gets here is the store's: it is damaged, or its disk is full.
    return refused(request, error if isinstance(error, Refusal) else Refusal(503, str(error)))


def listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen()
    except (OSError, TypeError) as error:
        listener.close()
        cause = getattr(error, "strerror", None) or error
        raise UsageError(
            f"cannot listen on {host}:{port}: {cause}; see --port and --host"
        ) from None
    return listener


def run(workspace: Workspace, access: Access, listener: socket.socket) -> None:
    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            workspace.stopping.set()  # Event streams would otherwise hold the server open.
            super().handle_exit(sig, frame)

    config = uvicorn.Config(
        create_app(workspace, access),
        log_level="warning",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=15,
    )
    with contextlib.suppress(KeyboardInterrupt):
        Server(config).run([listener])
