"""Planning, queueing, cancelling and running campaigns."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping
from typing import Any

from convfuzz.campaign.builders import subject_names
from convfuzz.campaign.parameters import Side
from convfuzz.reporting.model import CampaignReport
from convfuzz.store import queries
from convfuzz.store.records import Plan, State, Summary
from convfuzz.store.store import Store
from convfuzz_server import commands, jobs
from convfuzz_server.errors import Refusal
from convfuzz_server.jobs import Job, Lane
from convfuzz_server.workspace import Workspace
from convfuzz_strategies.registry import recipes

ACTIVE = (State.QUEUED, State.RUNNING)
RESUMABLE = (State.CANCELLED, State.INTERRUPTED, State.FAILED)

_admitting = threading.Lock()


def families() -> dict[str, list[str]]:
    """All that can be fuzzed. What is not an op is a pattern."""
    grouped: dict[str, list[str]] = {}
    for name in subject_names():
        family = recipes()[name].family if name in recipes() else "patterns"
        grouped.setdefault(family, []).append(name)
    return dict(sorted(grouped.items(), key=lambda item: (item[0] == "patterns", item[0])))


def planned(workspace: Workspace, given: Mapping[str, Any], side: Side) -> Plan:
    settings, refused = workspace.asked({**given, "ops": given.get("ops") or []}, side)
    return settings.plan(refused)


def command_line(workspace: Workspace, given: Mapping[str, Any], side: Side) -> str:
    plan = planned(workspace, given, side)
    command = workspace.settings.command_line(plan)
    drawn = given.get("seed") is None and workspace.settings.seed is None
    return command.replace(f" --seed {plan.seed}", "") if drawn else command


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
