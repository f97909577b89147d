"""Server-sent events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends
from fastapi.sse import EventSourceResponse, ServerSentEvent
from starlette.concurrency import run_in_threadpool

from convfuzz.reporting.json_summary import finding_json
from convfuzz.store.records import Summary
from convfuzz_server import campaigns, schemas
from convfuzz_server.errors import problems
from convfuzz_server.workspace import Here, Workspace

router = APIRouter(prefix="/api", tags=["Events"])

_GLANCE_SECONDS = 0.2


async def _revisions(workspace: Workspace) -> AsyncIterator[str]:
    seen = None
    while not workspace.stopping.is_set():
        if seen != workspace.revision:
            seen = workspace.revision
            yield seen
        await asyncio.sleep(_GLANCE_SECONDS)


def _summary(workspace: Here, id: str) -> Summary:
    with workspace.store() as store:
        return campaigns.summary_of(store, id)


@router.get("/events", response_class=EventSourceResponse)
async def follow_store(workspace: Here) -> AsyncIterable[ServerSentEvent]:
    """A `changed` event at once, and whenever anything stored has changed. It never ends."""
    async for revision in _revisions(workspace):
        yield ServerSentEvent(event="changed", data={"revision": revision}, retry=2000)


@router.get(
    "/campaigns/{id}/events", response_class=EventSourceResponse, responses=problems(404, 422)
)
async def follow_campaign(
    workspace: Here, summary: Annotated[Summary, Depends(_summary)]
) -> AsyncIterable[ServerSentEvent]:
    """A `finding` event for each finding, and `progress` events, of which the last is `end`."""
    announced, last = set(), None
    async for _ in _revisions(workspace):
        summary = await run_in_threadpool(_summary, workspace, summary.id)
        for sighting in summary.findings:
            if sighting.finding.id not in announced:
                announced.add(sighting.finding.id)
                yield ServerSentEvent(event="finding", data=finding_json(sighting))
        state, seconds, outcomes = (
            summary.state,
            summary.progress.seconds,
            summary.progress.outcomes,
        )
        progress = schemas.Progress(
            state=state,
            seconds=seconds,
            outcomes=schemas.Outcomes(**outcomes.as_json()),
            findings=len(summary.findings),
            share_done=campaigns.share_done(summary.plan, state, seconds, outcomes),
        ).model_dump(mode="json", by_alias=True)
        if progress != last:
            last = progress
            yield ServerSentEvent(event="progress", data=progress)
        if state not in campaigns.ACTIVE:
            yield ServerSentEvent(event="end", data=progress)
            return
