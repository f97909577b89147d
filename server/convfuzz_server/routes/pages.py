"""The pages. A browser keeps one up to date by fetching it again when the store changes."""

from __future__ import annotations

import collections
import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from convfuzz.campaign.options import arguments
from convfuzz.campaign.options.parameters import ON_THE_WEB, OPTIONS
from convfuzz.campaign.options.settings import Settings, typed_options
from convfuzz.store import dashboard, queries
from convfuzz.store.dashboard import Lane
from convfuzz.store.records import Plan
from convfuzz.store.store import Store
from convfuzz.targets.target import Mode
from convfuzz.triage.sighting import Standing
from convfuzz.verdicts.kinds import KINDS
from convfuzz.verdicts.verdict import Kind, Test
from convfuzz_schemas import ONNX
from convfuzz_server import schemas
from convfuzz_server.errors import refusing
from convfuzz_server.graph_layout import drawn
from convfuzz_server.guard import MOST_UPLOAD_BYTES
from convfuzz_server.rendering import link, rendered
from convfuzz_server.routes import campaigns, checks, coverage, findings
from convfuzz_server.routes.forms import Original
from convfuzz_server.workspace import Here, Stored, choices
from convfuzz_strategies.cases.subjects import subject_names
from convfuzz_strategies.drawing.schemas import OPSETS

router = APIRouter(include_in_schema=False)

_CAMPAIGNS_A_PAGE = 25
_MOST_COUNTED = 999


def _counts(store: Store, wanted: queries.Filter) -> dict[Standing, str]:
    counts = queries.fault_counts(store, wanted, _MOST_COUNTED + 1).items()
    return {status: f"{_MOST_COUNTED}+" if n > _MOST_COUNTED else str(n) for status, n in counts}


def _show(store: Stored) -> Callable[..., Response]:
    """Renders a template within the frame that all pages share."""
    new = _counts(store, queries.Filter(status=Standing.UNACCEPTED))[Standing.UNACCEPTED]
    running = queries.running(store)
    return partial(rendered, frame={"new": new, "running": running, "folder": store.folder})


Show = Annotated[Callable[..., Response], Depends(_show)]


@router.get("/")
def home(show: Show, store: Stored, offset: schemas.Offset = 0) -> Response:
    page = queries.campaigns(store, _CAMPAIGNS_A_PAGE, offset)
    return show(
        "campaigns.html",
        page=page,
        query=schemas.Paging(limit=_CAMPAIGNS_A_PAGE, offset=offset),
        share_done=campaigns.share_done,
    )


def _ticked(ops: str, domain: str) -> set[str]:
    """In lower case. The form has no field for domains, since its boxes say the same."""
    names = arguments.words(ops.lower() or "all" * bool(domain))
    if names == ["all"]:
        with refusing(422):
            names = subject_names(domains=arguments.domains(domain or ONNX))
    return {name.lower() for name in names}


@router.get("/campaigns/new")
def new_campaign(show: Show, workspace: Here, request: Request, original: Original) -> Response:
    """The query, then the campaign that it names as `copy`, and then the settings fill the form."""
    query, usual = request.query_params, workspace.settings_like(original)
    copied = typed_options(original) if original else {}
    given = {name: copied.get(name) for name in ON_THE_WEB}
    given |= {name: ",".join(query.getlist(name)) for name in ON_THE_WEB if name in query}

    def texts(settings: Settings) -> dict[str, str]:
        typed = {name: getattr(settings, name) for name in ON_THE_WEB}
        listed = {k: v if isinstance(v, list) else [v] for k, v in typed.items() if v is not None}
        return {name: ",".join(map(str, listed.get(name, []))) for name in typed}

    form = texts(usual.overridden(**given))
    return show(
        "new_campaign.html",
        form=form,
        ops=_ticked(form["ops"], form["domain"]),
        tests=arguments.words(form["test"]) or [Test.VALUES],
        families=campaigns.families(),
        targets=list(dict.fromkeys([*choices(usual), *filter(None, [form["target"]])])),
        all_tests=list(Test),
        options={name: OPTIONS[name] for name in ON_THE_WEB},
        usual=texts(usual),
        older_python=usual.against_python,
        copy=query.get("copy"),
        lost=_lost_by_a_copy(original, usual) if original else [],
    )


def _lost_by_a_copy(original: Plan, settings: Settings) -> list[str]:
    lost = {
        "It is a whole campaign, and not one shard.": original.shard[1] > 1,
        "It has the present tolerances.": original.target.tolerances != settings.tolerances,
    }
    return [text for text, true in lost.items() if true]


@router.get("/campaigns/{id}")
def campaign(show: Show, workspace: Here, store: Stored, id: str) -> Response:
    summary = campaigns.summary_of(store, id)
    plan, report = summary.plan, workspace.settings.report(summary)
    queue = [job.item for job in dashboard.jobs(store, Lane.CAMPAIGNS)]
    return show(
        "campaign.html",
        report=report,
        active=report.state in campaigns.ACTIVE,
        resumable=report.state in campaigns.RESUMABLE and not plan.model,
        cancelling=store.cancel_requested(id),
        ahead=queue.index(id) if id in queue else 0,
        share=campaigns.share_done(report),
        timeline=[[t, *n.as_json().values(), found] for t, n, found in summary.progress.timeline],
        present=queries.present_statuses(store, id),
        ops=sorted(report.ops.items(), key=lambda item: (not item[1].failed, item[1].decided > 0)),
    )


@router.get("/findings")
def finding_list(show: Show, store: Stored, query: schemas.FindingsWanted) -> Response:
    return show(
        "findings.html",
        page=findings.list_findings(store, query),
        query=query,
        filtered=query.filter() != queries.Filter(),
        counts=_counts(store, replace(query.filter(), status=None)),
        kinds=list(Kind),
        targets=sorted({name for name, _ in queries.targets(store)} | {query.target or ""}),
    )


@router.get("/findings/{id}")
def finding(show: Show, workspace: Here, store: Stored, id: str) -> Response:
    detail = findings.read_finding(workspace, store, id)
    return show(
        "finding.html",
        finding=detail,
        expected_label=KINDS[detail.test].expected_label,
        drawing=detail.case and drawn(detail.case),
        command=shlex.join(["convfuzz", "replay", id, *workspace.settings.place_flags]),
        baseline=workspace.settings.baseline_path,
    )


class CoverageQuery(schemas.Blanks):
    """A side is a target and a mode, joined by a slash."""

    left: schemas.Word | None = None
    right: schemas.Word | None = None
    q: schemas.Word = ""
    show: coverage.Show = "tried"


def _side(text: str | None) -> tuple[str, Mode] | None:
    target, _, mode = (text or "").rpartition("/")
    return (target, Mode(mode)) if target and mode in list(Mode) else None


@router.get("/coverage")
def heat_map(
    show: Show, workspace: Here, store: Stored, query: Annotated[CoverageQuery, Query()]
) -> Response:
    configured = [(name, Mode.EAGER) for name in workspace.targets]
    if (left := _side(query.left)) is None:
        # The page fetches its own address again, which must go on meaning the same target.
        latest = "/".join(queries.latest_covered(store) or configured[0])
        given = query.model_dump(exclude_defaults=True)
        return RedirectResponse(link("/coverage", given, left=latest))
    sides = [left, *filter(None, [_side(query.right)])]
    offered = {"/".join(side): side for side in (*configured, *queries.targets(store), *sides)}
    maps = [coverage.heat_map(store, *side) for side in sides]
    states = [(cell.state for row in side.values() for cell in row.values()) for side in maps]
    totals = list(map(collections.Counter, states))
    groups = coverage.grouped_rows(maps, query.q, query.show)
    named = groups or coverage.grouped_rows(maps, query.q, "all")  # To say why a map is empty.
    return show(
        "coverage.html",
        query=query,
        choices=offered,
        sides=sides,
        totals=totals,
        idle=[side for side, n in zip(sides, totals, strict=True) if n.keys() == {"untried"}],
        groups=groups,
        named=sum(map(len, named.values())),
        overlap=bool(groups) or coverage.overlap(maps),
        opsets=OPSETS,
    )


@router.get("/disputes")
def dispute_list(show: Show, store: Stored, query: schemas.DisputesWanted) -> Response:
    return show("disputes.html", page=findings.list_disputes(store, query), query=query)


@router.get("/disputes/{id}")
def dispute(show: Show, workspace: Here, store: Stored, id: str) -> Response:
    detail = findings.read_dispute(workspace, store, id)
    drawing = detail.case and drawn(detail.case)
    return show("dispute.html", dispute=detail, drawing=drawing)


@router.get("/checks")
def check_list(show: Show, workspace: Here, store: Stored, query: schemas.Paged) -> Response:
    return show(
        "checks.html",
        page=checks.list_checks(workspace, store, query),
        query=query,
        targets=workspace.targets,
        most_bytes=MOST_UPLOAD_BYTES,
    )


@router.get("/checks/{id}")
def check(show: Show, workspace: Here, store: Stored, id: str) -> Response:
    return show(
        "check.html",
        check=checks.read_check(workspace, store, id),
        targets=workspace.targets,
        most_bytes=MOST_UPLOAD_BYTES,
    )


@router.get("/docs")
def docs(show: Show, request: Request) -> Response:
    document, groups = request.app.openapi(), collections.defaultdict(list)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            groups[operation["tags"][0]].append((method.upper(), path, operation))
    models = document["components"]["schemas"]
    return show("docs.html", groups=groups, models=models)
