"""The pages. A browser keeps one up to date by fetching it again when the store changes."""

from __future__ import annotations

import collections
import shlex
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from convfuzz.campaign import arguments
from convfuzz.campaign.options import Settings, typed_options
from convfuzz.campaign.parameters import ON_THE_WEB, OPTIONS
from convfuzz.store import queries
from convfuzz.store.store import Store
from convfuzz.targets.target import Mode
from convfuzz.triage.finding import Status
from convfuzz.verdicts.verdict import Kind, Test
from convfuzz_server import campaigns, checks, findings, heat_map, jobs, schemas
from convfuzz_server.graph_layout import drawn
from convfuzz_server.guard import MOST_UPLOAD_BYTES
from convfuzz_server.rendering import rendered
from convfuzz_server.routes import api
from convfuzz_server.workspace import Here, Workspace
from convfuzz_strategies.schemas import OPSETS

router = APIRouter(include_in_schema=False)

_CAMPAIGNS_A_PAGE = 25


def _page(workspace: Workspace, store: Store, template: str, **values: Any) -> Response:
    frame = {
        "new": queries.finding_count(store, Status.NEW),
        "running": queries.running(store),
        "folder": workspace.folder,
    }
    return rendered(template, frame=frame, **values)


@router.get("/")
def home(workspace: Here, offset: schemas.Offset = 0) -> Response:
    with workspace.store() as store:
        page = queries.campaigns(store, _CAMPAIGNS_A_PAGE, offset)
        return _page(
            workspace,
            store,
            "campaigns.html",
            page=page,
            query=schemas.Paging(limit=_CAMPAIGNS_A_PAGE, offset=offset),
            share_done=campaigns.share_done,
        )


@router.get("/campaigns/new")
def new_campaign(workspace: Here, request: Request) -> Response:
    """The query, and then the settings, fill the form."""
    query, usual = request.query_params, workspace.settings
    given = {name: ",".join(query.getlist(name)) for name in ON_THE_WEB if name in query}

    def texts(settings: Settings) -> dict[str, str]:
        typed = {name: getattr(settings, name) for name in ON_THE_WEB}
        listed = {k: v if isinstance(v, list) else [v] for k, v in typed.items() if v is not None}
        return {name: ",".join(map(str, listed.get(name, []))) for name in typed}

    form = texts(usual.overridden(**given))
    with workspace.store() as store:
        return _page(
            workspace,
            store,
            "new_campaign.html",
            form=form,
            ops=arguments.words(form["ops"].lower()),
            tests=arguments.words(form["test"]) or [Test.VALUES],
            families=campaigns.families(),
            targets=list(dict.fromkeys([*workspace.targets, *filter(None, [form["target"]])])),
            all_tests=list(Test),
            options={name: OPTIONS[name] for name in ON_THE_WEB},
            usual=texts(usual),
        )


@router.get("/campaigns/{id}")
def campaign(workspace: Here, id: str) -> Response:
    with workspace.store() as store:
        summary = campaigns.summary_of(store, id)
        plan, report = summary.plan, workspace.settings.report(summary)
        queue = [job.item for job in jobs.listed(store, jobs.Lane.CAMPAIGNS)]
        return _page(
            workspace,
            store,
            "campaign.html",
            report=report,
            active=report.state in campaigns.ACTIVE,
            resumable=report.state in campaigns.RESUMABLE and not plan.model,
            cancelling=store.cancel_requested(id),
            ahead=queue.index(id) if id in queue else 0,
            share=campaigns.share_done(report),
            timeline=[
                [t, *n.as_json().values(), found] for t, n, found in summary.progress.timeline
            ],
            present=queries.present_statuses(store, id),
            ops=sorted(
                report.ops.items(), key=lambda item: (not item[1].failed, item[1].decided > 0)
            ),
            similar={k: v for k, v in typed_options(plan).items() if k in ON_THE_WEB},
        )


@router.get("/findings")
def finding_list(workspace: Here, query: Annotated[schemas.FindingQuery, Query()]) -> Response:
    with workspace.store() as store:
        return _page(
            workspace,
            store,
            "findings.html",
            page=api.list_findings(workspace, query),
            query=query,
            filtered=query.filter() != queries.Filter(),
            counts={status: queries.finding_count(store, status) for status in Status},
            kinds=list(Kind),
            targets=sorted({name for name, _ in queries.targets(store)} | {query.target or ""}),
        )


@router.get("/findings/{id}")
def finding(workspace: Here, id: str) -> Response:
    with workspace.store() as store:
        detail = findings.detail(workspace, store, id)
        return _page(
            workspace,
            store,
            "finding.html",
            finding=detail,
            drawing=detail.case and drawn(detail.case),
            command=shlex.join(["convfuzz", "replay", id, *workspace.settings.place_flags]),
            baseline=workspace.settings.baseline_path,
        )


class CoverageQuery(schemas.Blanks):
    """A side is a target and a mode, joined by a slash."""

    left: schemas.Word | None = None
    right: schemas.Word | None = None
    q: schemas.Word = ""
    show: heat_map.Show = "tried"


@router.get("/coverage")
def coverage(workspace: Here, query: Annotated[CoverageQuery, Query()]) -> Response:
    with workspace.store() as store:
        configured = [(name, Mode.EAGER) for name in workspace.targets]
        choices = {f"{t}/{mode}": (t, mode) for t, mode in (*configured, *queries.targets(store))}
        left = choices.get(query.left or "") or queries.latest_covered(store) or configured[0]
        sides = [left, *filter(None, [choices.get(query.right or "")])]
        maps = [heat_map.heat_map(store, *side) for side in sides]
        states = [(cell.state for row in side.values() for cell in row.values()) for side in maps]
        return _page(
            workspace,
            store,
            "coverage.html",
            query=query,
            choices=choices,
            sides=sides,
            totals=list(map(collections.Counter, states)),
            groups=heat_map.grouped_rows(maps, query.q, query.show),
            opsets=OPSETS,
        )


@router.get("/disputes")
def dispute_list(workspace: Here, query: Annotated[schemas.DisputeQuery, Query()]) -> Response:
    with workspace.store() as store:
        page = queries.disputes(store, query.q, query.limit, query.offset)
        return _page(workspace, store, "disputes.html", page=page, query=query)


@router.get("/disputes/{id}")
def dispute(workspace: Here, id: str) -> Response:
    with workspace.store() as store:
        detail = findings.dispute_detail(store, id)
        drawing = detail.case and drawn(detail.case)
        return _page(workspace, store, "dispute.html", dispute=detail, drawing=drawing)


@router.get("/checks")
def check_list(workspace: Here, query: Annotated[schemas.Paging, Query()]) -> Response:
    with workspace.store() as store:
        return _page(
            workspace,
            store,
            "checks.html",
            page=checks.listed(workspace, store, query.limit, query.offset),
            query=query,
            targets=workspace.targets,
            most_bytes=MOST_UPLOAD_BYTES,
        )


@router.get("/checks/{id}")
def check(workspace: Here, id: str) -> Response:
    with workspace.store() as store:
        view = checks.view(workspace, store, checks.upload_of(store, id))
        return _page(workspace, store, "check.html", check=view)


@router.get("/docs")
def docs(workspace: Here, request: Request) -> Response:
    document, groups = request.app.openapi(), collections.defaultdict(list)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            groups[operation["tags"][0]].append((method.upper(), path, operation))
    with workspace.store() as store:
        models = document["components"]["schemas"]
        return _page(workspace, store, "docs.html", groups=groups, models=models)
