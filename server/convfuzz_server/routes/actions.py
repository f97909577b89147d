"""What the pages' forms and buttons call: the API's functions, with answers for htmx."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response

from convfuzz.campaign.builders import subject_names
from convfuzz.campaign.parameters import ON_THE_WEB, OPTIONS, SWITCH, as_label
from convfuzz.verdicts.verdict import Test
from convfuzz_server import campaigns, schemas
from convfuzz_server.errors import Refusal
from convfuzz_server.rendering import rendered
from convfuzz_server.routes import api
from convfuzz_server.workspace import Here

router = APIRouter(include_in_schema=False)


async def _campaign_form(request: Request) -> dict[str, str]:
    """A blank field is left to the settings, but boxes say all by being ticked or not."""
    async with request.form() as form:
        given = {name: ",".join(map(str, form.getlist(name))).strip() for name in form}
    given = {name: "false" for name in ON_THE_WEB if OPTIONS[name].notation is SWITCH} | given
    if "test" not in given:
        raise Refusal(422, f"choose at least one, such as {Test.VALUES}", "test")
    if set(given.get("ops", "").split(",")) >= set(subject_names(given["graphs"] == "true")):
        given["ops"] = "all"
    return {name: text for name, text in given.items() if text}


CampaignForm = Annotated[dict[str, str], Depends(_campaign_form)]


class AcceptanceForm(schemas.Blanks, schemas.Acceptance):
    pass


def _go(address: str) -> Response:
    return Response(status_code=204, headers={"HX-Redirect": address})


def _refresh() -> Response:
    return Response(status_code=204, headers={"HX-Trigger": "stale"})


@router.post("/campaigns")
def start(workspace: Here, form: CampaignForm) -> Response:
    plan = campaigns.planned(workspace, form, as_label)
    with workspace.store() as store:
        return _go(f"/campaigns/{campaigns.start(store, plan)}")


@router.post("/command")
def command(workspace: Here, form: CampaignForm) -> Response:
    line = campaigns.command_line(workspace, form, as_label) if "ops" in form else None
    return rendered("command.html", command=line)


@router.post("/campaigns/{id}/cancel")
def cancel(workspace: Here, id: str) -> Response:
    api.cancel_campaign(workspace, id)
    return _refresh()


@router.post("/campaigns/{id}/resume")
def resume(workspace: Here, id: str) -> Response:
    api.resume_campaign(workspace, id)
    return _refresh()


@router.post("/campaigns/{id}/again")
def again(workspace: Here, id: str) -> Response:
    return _go(f"/campaigns/{api.run_again(workspace, id).id}")


@router.post("/findings/{id}/replay")
def replay(workspace: Here, id: str) -> Response:
    response = rendered("replayed.html", replayed=api.replay_finding(workspace, id))
    response.headers["HX-Trigger"] = "stale"
    return response


@router.post("/findings/{id}/accept")
def accept(workspace: Here, id: str, form: Annotated[AcceptanceForm, Form()]) -> Response:
    return _go(f"/findings/{api.accept_finding(workspace, id, form).id}")


@router.post("/checks")
def upload(workspace: Here, form: Annotated[schemas.CheckRequest, Form()]) -> Response:
    return _go(f"/checks/{api.start_check(workspace, form).id}")


@router.post("/checks/{id}/delete")
def delete(workspace: Here, id: str) -> Response:
    api.delete_check(workspace, id)
    return _go("/checks")
