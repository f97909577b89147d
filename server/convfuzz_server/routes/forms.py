"""The forms whose fields or answers are not those of the API, which other buttons call."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response

from convfuzz.campaign.options.parameters import ON_THE_WEB, OPTIONS, SWITCH, as_label
from convfuzz.store.records import Plan
from convfuzz.verdicts.verdict import Test
from convfuzz_schemas import DOMAINS
from convfuzz_server import schemas
from convfuzz_server.errors import Refusal
from convfuzz_server.rendering import rendered
from convfuzz_server.routes import campaigns, findings
from convfuzz_server.workspace import Here, Stored
from convfuzz_strategies.cases.subjects import subject_names

router = APIRouter(include_in_schema=False)


async def _campaign_form(request: Request) -> dict[str, str]:
    """A blank field is left to the settings, but boxes say all by being ticked or not."""
    async with request.form() as form:
        given = {name: ",".join(map(str, form.getlist(name))).strip() for name in form}
    given = {name: "false" for name in ON_THE_WEB if OPTIONS[name].notation is SWITCH} | given
    if "test" not in given:
        raise Refusal(422, f"choose at least one, such as {Test.VALUES}", "test")
    ticked, graphs = set(given.get("ops", "").split(",")), given["graphs"] == "true"
    whole = [domain for domain in DOMAINS if ticked >= set(subject_names(graphs, [domain]))]
    if whole and ticked <= set(subject_names(domains=whole)):
        given |= {"ops": "all", "domain": ",".join(whole)}
    return {name: text for name, text in given.items() if text}


CampaignForm = Annotated[dict[str, str], Depends(_campaign_form)]


def _original(store: Stored, copy: schemas.Word | None = None) -> Plan | None:
    return campaigns.drawn_plan(store, copy) if copy else None


Original = Annotated[Plan | None, Depends(_original)]
"""The campaign of which the form is a copy, if any."""


class AcceptanceForm(schemas.Blanks, schemas.Acceptance):
    pass


@router.post("/campaigns")
def start(
    workspace: Here, store: Stored, form: CampaignForm, original: Original
) -> schemas.Created:
    return campaigns.start(workspace, store, campaigns.planned(workspace, form, as_label, original))


@router.post("/command")
def command(workspace: Here, form: CampaignForm, original: Original) -> Response:
    line = campaigns.command_for(workspace, form, as_label, original) if "ops" in form else None
    return rendered("command.html", command=line)


@router.post("/findings/{id}/replay")
def replay(replayed: Annotated[schemas.Replayed, Depends(findings.replay_finding)]) -> Response:
    return rendered("replayed.html", replayed=replayed)


@router.post("/findings/{id}/accept")
def accept(
    workspace: Here, store: Stored, id: str, form: Annotated[AcceptanceForm, Form()]
) -> Response:
    return rendered("changed.html", changed=findings.accept_finding(workspace, store, id, form))


@router.delete("/findings/{id}/accept")
def undo(changed: Annotated[schemas.Changed, Depends(findings.withdraw_acceptance)]) -> Response:
    return rendered("changed.html", changed=changed)
