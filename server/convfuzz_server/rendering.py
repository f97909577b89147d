"""Templates, their filters, and a refusal in the form that its client can show."""

from __future__ import annotations

import datetime
import json
import re
from pathlib import PurePath
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from convfuzz.reporting import words
from convfuzz.reporting.evidence import dedented
from convfuzz.reporting.html_report import templates
from convfuzz.store.records import Plan
from convfuzz.targets.target import Mode
from convfuzz_schemas import ONNX, domain_and_type
from convfuzz_server.errors import Refusal

_NAMES_SHOWN = 4
_LONGEST_PROBLEM = 600


def ago(moment: str) -> str:
    then = datetime.datetime.fromisoformat(moment)
    seconds = (datetime.datetime.now(datetime.UTC) - then).total_seconds()
    if seconds >= 30 * 86400:
        return f"{then:%Y-%m-%d}"
    if seconds >= 86400:
        return f"{words.counted(int(seconds // 86400), 'day')} ago"
    if seconds >= 3600:
        return f"{seconds // 3600:.0f} h ago"
    return f"{seconds // 60:.0f} min ago" if seconds >= 60 else "just now"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s".removesuffix(" 0 s")
    return f"{minutes // 60} h {minutes % 60} min".removesuffix(" 0 min")


def subject(plan: Plan) -> str:
    """A campaign's name."""
    if plan.model:
        return PurePath(plan.model).name
    more = len(plan.names) - _NAMES_SHOWN
    few = f"{', '.join(plan.names[:_NAMES_SHOWN])} and {more} more"
    names = few if more > 1 else ", ".join(plan.names)
    ops = "ops" if plan.domains == (ONNX,) else f"ops of {' and '.join(plan.domains)}"
    if plan.graphs:
        return f"Graphs of all {ops}" if plan.everything else f"Graphs of {names}"
    return f"All {ops}" if plan.everything else names


def family_label(family: str) -> str:
    return family.replace("ort_", "onnxruntime: ", 1) if family.startswith("ort_") else family


def sentence(text: str) -> str:
    """A message of the command line, which starts in lower case and has no full stop."""
    text = text[0].upper() + text[1:] if re.match(r"[a-z]+[ ,]", text) else text
    return text if text.endswith((".", "?")) else f"{text}."


def link(path: str, *given: Any, **changes: Any) -> str:
    """An address with a query: the `given` mappings, then `changes`, without what is blank."""
    values = {name: value for mapping in (*given, changes) for name, value in mapping.items()}
    query = urlencode({k: v for k, v in values.items() if v not in (None, "")}, doseq=True)
    return f"{path}?{query}" if query else path


_templates = templates("convfuzz_server")
_templates.globals.update(link=link, modes=list(Mode))
_templates.filters.update(
    against=words.against,
    ago=ago,
    counted=words.counted,
    dedented=dedented,
    duration=duration,
    family_label=family_label,
    op_type=lambda op: domain_and_type(op)[1],
    number="{:,.0f}".format,
    printable=words.printable,
    inputs=words.inputs,
    installed=words.installed,
    cost=words.cost,
    sentence=sentence,
    spans=words.spans,
    subject=subject,
)


def rendered(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    text = _templates.get_template(template).render(values)
    return HTMLResponse(text.encode(errors="replace"), status)


def refused(request: Request, refusal: Refusal) -> Response:
    def shown(text: str) -> str:
        return words.printable(text[:_LONGEST_PROBLEM])

    fields = {shown(name): shown(text) for name, text in refusal.fields.items() if name}
    detail, field = shown(refusal.detail), next(iter(fields), None)
    path, status = request.scope["path"], refusal.status
    if "hx-request" in request.headers and status not in (401, 403):
        # A slip in a form is no failure of the page, which puts the message beside the field.
        said = {name: sentence(text) for name, text in (fields or {"": detail}).items()}
        response = Response(None, 204, {"HX-Trigger": json.dumps({"refused": {"fields": said}})})
    elif path.startswith("/api/") or path == "/openapi.json":
        response = JSONResponse({"detail": detail, "field": field, "fields": fields}, status)
    else:
        response = rendered("refused.html", status, detail=detail, field=field, code=status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if status == 429:
        response.headers["Retry-After"] = "10"
    return response
