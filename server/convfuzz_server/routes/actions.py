"""What the pages' forms and buttons call: the API's functions, with answers for htmx."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Form, Response

from convfuzz.campaign import arguments
from convfuzz.campaign.builders import subject_names
from convfuzz.verdicts.verdict import Test
from convfuzz_server import schemas
from convfuzz_server.errors import Refusal
from convfuzz_server.rendering import rendered
from convfuzz_server.routes import api
from convfuzz_server.workspace import Here

router = APIRouter(include_in_schema=False)


class CampaignForm(schemas.Blanks, schemas.CampaignRequest):
    ops: list[schemas.Word] = []  # noqa: RUF012 (pydantic copies it)
    graphs: bool = False

    def request(self) -> schemas.CampaignRequest:
        """Unlike the API, the form shows the settings, so a cleared field means the usual value."""
        if not self.test:
            raise Refusal(422, f"choose at least one, such as {Test.VALUES}", "test")
        changes = {
            "ops": ["all"] if set(self.ops) >= set(subject_names(self.graphs)) else self.ops,
            "dtypes": arguments.words(self.dtypes or []) or None,
        }
        return self.model_copy(update=changes)


class AcceptanceForm(schemas.Blanks, schemas.Acceptance):
    pass


def _go(address: str) -> Response:
    return Response(status_code=204, headers={"HX-Redirect": address})


def _refresh() -> Response:
    return Response(status_code=204, headers={"HX-Trigger": "stale"})


@router.post("/campaigns")
def start(workspace: Here, form: Annotated[CampaignForm, Form()]) -> Response:
    return _go(f"/campaigns/{api.start_campaign(workspace, form.request()).id}")


@router.post("/command")
def command(workspace: Here, form: Annotated[CampaignForm, Form()]) -> Response:
    line = api.command_line(workspace, form.request()).command if form.ops else None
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
