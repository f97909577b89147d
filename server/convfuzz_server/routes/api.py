"""The JSON API."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query
from fastapi.responses import PlainTextResponse, Response, StreamingResponse

from convfuzz.campaign.parameters import as_field
from convfuzz.reporting.builder import finding_report
from convfuzz.reporting.model import CampaignReport, ListedFinding
from convfuzz.store import queries
from convfuzz.targets.target import Mode
from convfuzz.verdicts.verdict import Test
from convfuzz_server import campaigns, checks, findings, jobs, schemas
from convfuzz_server.errors import Refusal, problems
from convfuzz_server.guard import MOST_UPLOAD_BYTES
from convfuzz_server.heat_map import heat_map
from convfuzz_server.workspace import Here
from convfuzz_strategies.schemas import DTYPES, OPSETS

router = APIRouter(prefix="/api", responses=problems(422))

_NO_SUCH = problems(404)
_ZIP: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"application/zip": {}}}, **problems(404, 409)},
}


def _download(folder: Path, name: str) -> StreamingResponse:
    file = findings.zipped(folder)

    def chunks() -> Iterator[bytes]:
        with file:
            yield from iter(functools.partial(file.read, 1 << 20), b"")

    headers = {"Content-Disposition": f'attachment; filename="{name}.zip"'}
    return StreamingResponse(chunks(), media_type="application/zip", headers=headers)


@router.get("/options", tags=["Campaigns"])
def options(workspace: Here) -> schemas.Options:
    """What a campaign can be made of, and the server's limits."""
    return schemas.Options(
        families=campaigns.families(),
        targets=workspace.targets,
        tests=list(Test),
        opsets=list(OPSETS),
        dtypes=list(DTYPES),
        most_upload_bytes=MOST_UPLOAD_BYTES,
        most_queued=jobs.MOST_JOBS,
    )


@router.post("/campaigns", tags=["Campaigns"], status_code=202, responses=problems(400, 413, 429))
def start_campaign(workspace: Here, request: schemas.CampaignRequest) -> schemas.Created:
    """Queue a campaign."""
    plan = campaigns.planned(workspace, dict(request), as_field)
    with workspace.store() as store:
        return schemas.Created(id=campaigns.start(store, plan))


@router.post("/command", tags=["Campaigns"], responses=problems(400, 413))
def command_line(workspace: Here, request: schemas.CampaignRequest) -> schemas.Command:
    """The command line that equals a request for a campaign. Nothing is started."""
    return schemas.Command(command=campaigns.command_line(workspace, dict(request), as_field))


@router.get("/campaigns", tags=["Campaigns"])
def list_campaigns(workspace: Here, query: Annotated[schemas.Paging, Query()]) -> schemas.Campaigns:
    """The newest first, with those of the command line."""
    with workspace.store() as store:
        page = queries.campaigns(store, query.limit, query.offset)
    items = [
        schemas.CampaignRow(
            **vars(row),
            target=row.plan.target.name,
            mode=row.plan.target.mode,
            command=workspace.settings.command_line(row.plan),
        )
        for row in page.items
    ]
    return schemas.Campaigns(items=items, next_offset=page.next_offset)


@router.get("/campaigns/{id}", tags=["Campaigns"], responses=_NO_SUCH)
def read_campaign(workspace: Here, id: str) -> CampaignReport:
    """A campaign as it stands."""
    with workspace.store() as store:
        return workspace.settings.report(campaigns.summary_of(store, id))


@router.get("/campaigns/{id}/timeline", tags=["Campaigns"], responses=_NO_SUCH)
def read_timeline(workspace: Here, id: str) -> list[schemas.Moment]:
    """A campaign's running totals, at up to 240 moments."""
    with workspace.store() as store:
        timeline = campaigns.summary_of(store, id).progress.timeline
    return [
        schemas.Moment(seconds=seconds, outcomes=counts, findings=n)
        for seconds, counts, n in timeline
    ]


@router.post(
    "/campaigns/{id}/cancel", tags=["Campaigns"], status_code=202, responses=problems(404, 409)
)
def cancel_campaign(workspace: Here, id: str) -> schemas.Created:
    """Stop a queued or running campaign. It keeps what it has found."""
    with workspace.store() as store:
        campaigns.cancel(store, id)
    return schemas.Created(id=id)


@router.post(
    "/campaigns/{id}/resume", tags=["Campaigns"], status_code=202, responses=problems(404, 409, 429)
)
def resume_campaign(workspace: Here, id: str) -> schemas.Created:
    """Queue a cancelled, interrupted or failed campaign, to go on from where it stopped."""
    with workspace.store() as store:
        campaigns.resume(store, id)
    return schemas.Created(id=id)


@router.post(
    "/campaigns/{id}/again", tags=["Campaigns"], status_code=202, responses=problems(404, 409, 429)
)
def run_again(workspace: Here, id: str) -> schemas.Created:
    """Queue a new campaign with the same plan and seed."""
    with workspace.store() as store:
        return schemas.Created(id=campaigns.start_again(store, id))


@router.get("/findings", tags=["Findings"])
def list_findings(
    workspace: Here, query: Annotated[schemas.FindingQuery, Query()]
) -> schemas.Findings:
    """Search the findings of all campaigns. By severity, the silent kinds come first."""
    with workspace.store() as store:
        page = queries.findings(store, query.filter(), query.limit, query.offset, query.order)
    return schemas.Findings(
        items=list(map(finding_report, page.items)), next_offset=page.next_offset
    )


@router.get("/findings/{id}", tags=["Findings"], responses=_NO_SUCH)
def read_finding(workspace: Here, id: str) -> schemas.FindingDetail:
    """A finding with its trigger, graph and tensors."""
    with workspace.store() as store:
        return findings.detail(workspace, store, id)


@router.post("/findings/{id}/replay", tags=["Findings"], responses=problems(404, 409, 429))
def replay_finding(workspace: Here, id: str) -> schemas.Replayed:
    """Run a finding on its target again, and wait for the outcome. A pass makes it fixed."""
    with workspace.store() as store:
        return findings.replay(workspace, store, id)


@router.post("/findings/{id}/accept", tags=["Findings"], responses=problems(400, 404, 409, 413))
def accept_finding(workspace: Here, id: str, request: schemas.Acceptance) -> ListedFinding:
    """Add a finding to the baseline, which makes it known."""
    with workspace.store() as store:
        findings.accept(workspace, store, id, request)
        return findings.report_of(store, id)


@router.get(
    "/findings/{id}/report",
    tags=["Findings"],
    response_class=Response,
    responses={200: {"content": {"text/markdown": {}}}, **problems(404, 409)},
)
def read_report(workspace: Here, id: str) -> Response:
    """A bug report in Markdown."""
    with workspace.store() as store:
        return PlainTextResponse(findings.report(store, id), media_type="text/markdown")


@router.get("/findings/{id}/download", tags=["Findings"], **_ZIP)
def download_finding(workspace: Here, id: str) -> Response:
    """A finding's folder."""
    with workspace.store() as store:
        return _download(Path(findings.report_of(store, id).path), f"finding-{id}")


@router.get("/coverage", tags=["Coverage"])
def read_coverage(
    workspace: Here, target: schemas.Word | None = None, mode: Mode = Mode.EAGER
) -> schemas.Coverage:
    """The heat map of a target; by default, of the default one."""
    target = target or workspace.targets[0]
    with workspace.store() as store:
        ops = {
            op: {
                opset: schemas.Cell(state=state, outcomes=counts)
                for opset, (state, counts, _) in cells.items()
            }
            for op, cells in heat_map(store, target, mode).items()
        }
    return schemas.Coverage(target=target, mode=mode, ops=ops)


@router.get("/disputes", tags=["Oracle disputes"])
def list_disputes(
    workspace: Here, query: Annotated[schemas.DisputeQuery, Query()]
) -> schemas.Disputes:
    """Cases on which onnxruntime and onnx.reference differ."""
    with workspace.store() as store:
        page = queries.disputes(store, query.q, query.limit, query.offset)
    items = [schemas.Dispute(**vars(row)) for row in page.items]
    return schemas.Disputes(items=items, next_offset=page.next_offset)


@router.get("/disputes/{id}", tags=["Oracle disputes"], responses=_NO_SUCH)
def read_dispute(workspace: Here, id: str) -> schemas.DisputeDetail:
    """A dispute with its graph and both answers."""
    with workspace.store() as store:
        return findings.dispute_detail(store, id)


@router.get("/disputes/{id}/download", tags=["Oracle disputes"], **_ZIP)
def download_dispute(workspace: Here, id: str) -> Response:
    """A dispute's folder."""
    with workspace.store() as store:
        return _download(store.dispute_path(findings.dispute_row(store, id).id), f"dispute-{id}")


@router.post("/checks", tags=["Checks"], status_code=202, responses=problems(400, 409, 413, 429))
def start_check(
    workspace: Here,
    request: Annotated[schemas.CheckRequest, Form(media_type="multipart/form-data")],
) -> schemas.Created:
    """Upload a model, to check it against the oracles and convert it."""
    with workspace.store() as store:
        return schemas.Created(id=checks.start(workspace, store, request, as_field))


@router.get("/checks", tags=["Checks"])
def list_checks(workspace: Here, query: Annotated[schemas.Paging, Query()]) -> schemas.Checks:
    """The newest first."""
    with workspace.store() as store:
        return checks.listed(workspace, store, query.limit, query.offset)


@router.get("/checks/{id}", tags=["Checks"], responses=_NO_SUCH)
def read_check(workspace: Here, id: str) -> schemas.Check:
    """A check as it stands."""
    with workspace.store() as store:
        return checks.view(workspace, store, checks.upload_of(store, id))


@router.delete("/checks/{id}", tags=["Checks"], status_code=204, responses=_NO_SUCH)
def delete_check(workspace: Here, id: str) -> None:
    """Stop a check and remove its files. Any finding stays."""
    with workspace.store() as store:
        checks.delete(store, id)


@router.get("/checks/{id}/download", tags=["Checks"], **_ZIP)
def download_paddle_model(workspace: Here, id: str) -> Response:
    """The model for Paddle Inference, as the builtin converter exports it."""
    with workspace.store() as store:
        if not checks.upload_of(store, id).converted:
            raise Refusal(409, "the model has not been converted")
        return _download(checks.converted_folder(store, id), f"paddle-{id}")
