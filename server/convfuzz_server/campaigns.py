"""Planning, queueing, cancelling and running campaigns."""

from __future__ import annotations

import json
import threading

from convfuzz.campaign.builders import subject_names
from convfuzz.campaign.options import Settings
from convfuzz.errors import UsageError
from convfuzz.reporting.builder import campaign_report
from convfuzz.reporting.model import CampaignReport
from convfuzz.store import queries
from convfuzz.store.records import Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz_server import commands, jobs
from convfuzz_server.errors import Refusal, refusing
from convfuzz_server.jobs import Job, Lane
from convfuzz_server.schemas import CampaignRequest
from convfuzz_server.workspace import Workspace
from convfuzz_strategies.registry import recipes

ACTIVE = (State.QUEUED, State.RUNNING)
RESUMABLE = (State.CANCELLED, State.INTERRUPTED, State.FAILED)

_FIELDS = ("target", "mode", "opset", "dtypes", "time", "graphs", "test", "ops")
_admitting = threading.Lock()


def families() -> dict[str, list[str]]:
    """All that can be fuzzed. What is not an op is a pattern."""
    grouped: dict[str, list[str]] = {}
    for name in subject_names():
        family = recipes()[name].family if name in recipes() else "patterns"
        grouped.setdefault(family, []).append(name)
    return dict(sorted(grouped.items(), key=lambda item: (item[0] == "patterns", item[0])))


def planned(workspace: Workspace, request: CampaignRequest) -> Plan:
    workspace.require_target(request.target)
    if not request.ops:
        raise Refusal(422, "choose at least one op", "ops")
    settings = workspace.settings.overridden(**request.model_dump())
    try:
        return settings.plan()
    except UsageError as error:
        # The field to blame is the first with which the plan fails.
        partial = Settings(ops="all", targets=settings.targets)
        for field in _FIELDS:
            partial = partial.model_copy(update={field: getattr(settings, field)})
            with refusing(422, field):
                partial.plan()
        raise Refusal(422, str(error)) from None


def start(store: Store, plan: Plan) -> str:
    with _admitting:
        jobs.require_room(store, Lane.CAMPAIGNS)
        campaign = store.create_campaign(plan)
        with store.writing():
            jobs.add(store, Lane.CAMPAIGNS, campaign)
    return campaign


def state_of(store: Store, campaign: str) -> State:
    if not queries.has_campaign(store, campaign):
        raise Refusal(404, f"there is no campaign {campaign!r}")
    return store.state(campaign)


def summary_of(store: Store, campaign: str) -> Summary:
    state_of(store, campaign)
    return store.summary(campaign)


def report_of(store: Store, campaign: str) -> CampaignReport:
    return campaign_report(summary_of(store, campaign))


def _drawn_plan(store: Store, campaign: str) -> Plan:
    plan = summary_of(store, campaign).plan
    if plan.model:
        raise Refusal(409, "this campaign tests a file, so only its own command controls it")
    return plan


def start_again(store: Store, campaign: str) -> str:
    return start(store, _drawn_plan(store, campaign))


def _set_state(store: Store, campaign: str, state: State) -> None:
    store.rows("UPDATE campaigns SET state = ? WHERE id = ?", state, campaign)


def resume(store: Store, campaign: str) -> None:
    _drawn_plan(store, campaign)
    with _admitting, store.writing():
        if (state := store.state(campaign)) not in RESUMABLE:
            raise Refusal(409, f"the campaign is {state}, so there is nothing to resume")
        jobs.withdraw(store, Lane.CAMPAIGNS, campaign)
        jobs.add(store, Lane.CAMPAIGNS, campaign)
        _set_state(store, campaign, State.QUEUED)


def cancel(store: Store, campaign: str) -> None:
    _drawn_plan(store, campaign)
    with store.writing():
        if (state := state_of(store, campaign)) not in (*ACTIVE, State.CANCELLED):
            raise Refusal(409, f"the campaign is {state}, so there is nothing to cancel")
        jobs.withdraw(store, Lane.CAMPAIGNS, campaign)
        if state == State.QUEUED:
            _set_state(store, campaign, State.CANCELLED)
    if state == State.RUNNING:
        store.request_cancel(campaign)


def perform(workspace: Workspace, store: Store, job: Job) -> None:
    campaign, workers = job.item, workspace.settings.workers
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

    flags = [*workspace.flags, *(["--workers", str(workers)] if workers else [])]
    ended = commands.run(["resume", campaign, "--json", *flags], abandoned)
    with store.writing():
        state = store.state(campaign)
        if job.withdrawn(store):
            if state == State.INTERRUPTED:
                _set_state(store, campaign, State.CANCELLED)
        elif state in (State.QUEUED, State.INTERRUPTED) and ended.result is None:
            if workspace.stopping.is_set():
                return
            # It did not get as far as to say why.
            state = State.FAILED if state == State.QUEUED else state
            update = "UPDATE campaigns SET state = ?, notes = ? WHERE id = ?"
            store.rows(update, state, json.dumps([ended.error]), campaign)


def share_done(campaign: CampaignReport | queries.CampaignRow) -> float:
    """From 0 to 1, by whichever budget is nearer its end."""
    if campaign.state == State.DONE:
        return 1.0
    plan = campaign.plan
    cases = (plan.max_examples or 0) * len(plan.names) * len(plan.tests) / plan.shard[1]
    by_cases = campaign.outcomes.total / cases if cases else 0
    return min(max(by_cases, campaign.seconds / plan.seconds if plan.seconds else 0), 0.99)
