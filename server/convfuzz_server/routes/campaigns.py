"""Planning, queueing, cancelling and running campaigns."""

from __future__ import annotations

import functools
import threading
from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter

from convfuzz.campaign.options.parameters import Side, as_field
from convfuzz.reporting.model import CampaignReport
from convfuzz.store import dashboard, queries
from convfuzz.store.dashboard import Job, Lane
from convfuzz.store.queries import Page
from convfuzz.store.records import Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz.triage.sighting import Standing, Status
from convfuzz.verdicts.verdict import Test
from convfuzz_schemas import DOMAINS, domain_of
from convfuzz_server import commands, jobs, schemas
from convfuzz_server.errors import Refusal, problems, refusing
from convfuzz_server.guard import MOST_UPLOAD_BYTES
from convfuzz_server.schemas import Created, Paged
from convfuzz_server.workspace import Here, Stored, Workspace
from convfuzz_strategies.cases.subjects import family_of, subject_names
from convfuzz_strategies.drawing.schemas import DTYPES, OPSETS

ACTIVE = (State.QUEUED, State.RUNNING)
RESUMABLE = (State.CANCELLED, State.INTERRUPTED, State.FAILED)

_admitting = threading.Lock()

router = APIRouter(tags=["Campaigns"])


@functools.cache
def families() -> dict[str, list[str]]:
    """All that can be fuzzed: ONNX's ops, then blocks and patterns, then onnxruntime's ops."""
    grouped: dict[str, list[str]] = {}
    for name in subject_names(domains=DOMAINS):
        grouped.setdefault(family_of(name), []).append(name)

    def place(family: str) -> tuple[int, bool, str]:
        domain = domain_of(grouped[family][0])
        return DOMAINS.index(domain), family in ("blocks", "patterns"), family

    return {family: grouped[family] for family in sorted(grouped, key=place)}


def planned(
    workspace: Workspace, given: Mapping[str, Any], side: Side, original: Plan | None = None
) -> Plan:
    settings, refused = workspace.asked({**given, "ops": given.get("ops") or []}, side, original)
    return settings.plan(refused)


def command_for(
    workspace: Workspace, given: Mapping[str, Any], side: Side, original: Plan | None = None
) -> str:
    plan = planned(workspace, given, side, original)
    command = workspace.settings.command_line(plan)
    drawn = given.get("seed") is None and workspace.settings.seed is None
    return command.replace(f" --seed {plan.seed}", "") if drawn else command


def start(workspace: Workspace, store: Store, plan: Plan) -> Created:
    with refusing(409):
        workspace.settings.baseline_for(plan)
    with _admitting:
        jobs.require_room(store, Lane.CAMPAIGNS)
        campaign = store.create_campaign(plan)
        with store.writing():
            dashboard.enqueue(store, Lane.CAMPAIGNS, campaign)
    return Created(id=campaign)


def summary_of(store: Store, campaign: str) -> Summary:
    if not queries.has_campaign(store, campaign):
        raise Refusal(404, f"there is no campaign {campaign!r}")
    return store.summary(campaign)


def drawn_plan(store: Store, campaign: str) -> Plan:
    plan = summary_of(store, campaign).plan
    if plan.model:
        raise Refusal(409, "this campaign tests a file, so only its own command controls it")
    return plan


@router.get("/options")
def options(workspace: Here) -> schemas.Options:
    """What a campaign can be made of, and the server's limits."""
    return schemas.Options(
        families=families(),
        targets=workspace.targets,
        tests=list(Test),
        opsets=list(OPSETS),
        dtypes=list(DTYPES),
        most_upload_bytes=MOST_UPLOAD_BYTES,
        most_queued=jobs.MOST_JOBS,
    )


@router.post("/campaigns", status_code=202, responses=problems(400, 409, 413, 429))
def start_campaign(workspace: Here, store: Stored, body: schemas.CampaignRequest) -> Created:
    """Queue a campaign."""
    return start(workspace, store, planned(workspace, dict(body), as_field))


@router.post("/command", responses=problems(400, 413))
def command_line(workspace: Here, body: schemas.CampaignRequest) -> schemas.Command:
    """The command line that equals a request for a campaign. Nothing is started."""
    return schemas.Command(command=command_for(workspace, dict(body), as_field))


@router.get("/campaigns")
def list_campaigns(workspace: Here, store: Stored, query: Paged) -> Page[schemas.CampaignRow]:
    """The newest first, with those of the command line."""

    def shown(row: queries.CampaignRow) -> schemas.CampaignRow:
        target, command = row.plan.target, workspace.settings.command_line(row.plan)
        findings = {status: row.findings[Standing(status)] for status in Status}
        findings[Status.NEW] += (worse := row.findings[Standing.WORSE])
        worded = {"target": target.name, "mode": target.mode, "command": command}
        counts = {"findings": findings, "regressions": worse}
        return schemas.CampaignRow.model_validate(vars(row) | worded | counts)

    return queries.campaigns(store, query.limit, query.offset).map(shown)


@router.get("/campaigns/{id}", responses=problems(404))
def read_campaign(workspace: Here, store: Stored, id: str) -> CampaignReport:
    """A campaign as it stands."""
    return workspace.settings.report(summary_of(store, id))


@router.get("/campaigns/{id}/timeline", responses=problems(404))
def read_timeline(store: Stored, id: str) -> list[schemas.Moment]:
    """A campaign's running totals, at up to 240 moments."""
    timeline = summary_of(store, id).progress.timeline
    return [schemas.Moment(seconds=t, outcomes=counts, findings=n) for t, counts, n in timeline]


@router.post("/campaigns/{id}/again", status_code=202, responses=problems(404, 409, 429))
def run_again(workspace: Here, store: Stored, id: str) -> Created:
    """Queue a new campaign with the same plan and seed."""
    return start(workspace, store, drawn_plan(store, id))


@router.post("/campaigns/{id}/resume", status_code=202, responses=problems(404, 409, 429))
def resume_campaign(store: Stored, id: str) -> Created:
    """Queue a cancelled, interrupted or failed campaign, to go on from where it stopped."""
    drawn_plan(store, id)
    with _admitting, store.writing():
        if (state := store.state(id)) not in RESUMABLE:
            raise Refusal(409, f"the campaign is {state}, so there is nothing to resume")
        dashboard.withdraw(store, Lane.CAMPAIGNS, id)
        jobs.require_room(store, Lane.CAMPAIGNS)
        dashboard.enqueue(store, Lane.CAMPAIGNS, id)
        dashboard.set_state(store, id, State.QUEUED)
    return Created(id=id)


@router.post("/campaigns/{id}/cancel", status_code=202, responses=problems(404, 409))
def cancel_campaign(store: Stored, id: str) -> Created:
    """Stop a queued or running campaign. It keeps what it has found."""
    drawn_plan(store, id)
    with store.writing():
        if (state := store.state(id)) not in (*ACTIVE, State.CANCELLED):
            raise Refusal(409, f"the campaign is {state}, so there is nothing to cancel")
        dashboard.withdraw(store, Lane.CAMPAIGNS, id)
        if state == State.QUEUED:
            dashboard.set_state(store, id, State.CANCELLED)
    if state == State.RUNNING:
        store.request_cancel(id)
    return Created(id=id)


def perform(workspace: Workspace, store: Store, job: Job) -> None:
    campaign, workers = job.item, workspace.workers
    if store.state(campaign) != State.QUEUED:
        return

    def abandoned() -> bool:
        if job.withdrawn(store):
            if store.state(campaign) != State.RUNNING:
                return True
            # It may have been cancelled while its process started, which clears the request.
            if not store.cancel_requested(campaign):
                store.request_cancel(campaign)
        return workspace.stopping.is_set()

    flags = [*workspace.settings.place_flags, *(["--workers", str(workers)] if workers else [])]
    ended = commands.run(["resume", campaign, "--json", *flags], abandoned)
    with store.writing():
        state = store.state(campaign)
        if job.withdrawn(store):
            if state == State.INTERRUPTED:
                dashboard.set_state(store, campaign, State.CANCELLED)
        elif state in (State.QUEUED, State.INTERRUPTED) and ended.result is None:
            if workspace.stopping.is_set():
                return
            # It did not get as far as to say why.
            state = State.FAILED if state == State.QUEUED else state
            dashboard.set_state(store, campaign, state, ended.error)


def share_done(campaign: CampaignReport | queries.CampaignRow) -> float:
    """From 0 to 1, by whichever budget is nearer its end."""
    if campaign.state == State.DONE:
        return 1.0
    plan = campaign.plan
    cases = (plan.max_examples or 0) * len(plan.names) * len(plan.tests) / plan.shard[1]
    by_cases = campaign.outcomes.total / cases if cases else 0
    return min(max(by_cases, campaign.seconds / plan.seconds if plan.seconds else 0), 0.99)
