"""Server-sent events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends
from fastapi.sse import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool

from convfuzz.reporting.model import CampaignReport
from convfuzz_server.errors import problems
from convfuzz_server.routes import campaigns
from convfuzz_server.workspace import Here, Workspace

router = APIRouter(tags=["Events"])

_GLANCE_SECONDS = 0.2


async def _revisions(workspace: Workspace) -> AsyncIterator[str]:
    seen = None
    while not workspace.stopping.is_set():
        if seen != workspace.revision:
            seen = workspace.revision
            yield seen
        await asyncio.sleep(_GLANCE_SECONDS)


@router.get("/events", response_class=EventSourceResponse)
async def follow_store(workspace: Here) -> AsyncIterable[ServerSentEvent]:
    """A `changed` event at once, and whenever anything stored has changed. It never ends."""
    async for revision in _revisions(workspace):
        yield ServerSentEvent(event="changed", data={"revision": revision}, retry=2000)


@router.get(
    "/campaigns/{id}/events", response_class=EventSourceResponse, responses=problems(404, 422)
)
async def follow_campaign(
    workspace: Here, report: Annotated[CampaignReport, Depends(campaigns.read_campaign)]
) -> AsyncIterable[ServerSentEvent]:
    """A `finding` event for each finding, and `progress` events, of which the last is `end`."""

    def read_again() -> CampaignReport:
        with workspace.store() as store:
            return campaigns.read_campaign(workspace, store, report.campaign)

    announced, last = set(), None
    async for _ in _revisions(workspace):
        report = await run_in_threadpool(read_again)
        for finding in report.model_dump(mode="json", include={"findings"})["findings"]:
            if finding["id"] not in announced:
                announced.add(finding["id"])
                yield ServerSentEvent(event="finding", data=finding)
        progress = report.model_dump(mode="json", include={"state", "seconds", "outcomes"})
        progress |= {"findings": len(report.findings), "share_done": campaigns.share_done(report)}
        if progress != last:
            last = progress
            yield ServerSentEvent(event="progress", data=progress)
        if report.state not in campaigns.ACTIVE:
            yield ServerSentEvent(event="end", data=progress)
            return
