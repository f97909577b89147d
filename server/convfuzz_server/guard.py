"""Who may speak to the server, and how much they may send."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import re
import socket
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from convfuzz.errors import UsageError
from convfuzz_server.errors import Refusal
from convfuzz_server.rendering import refused

MOST_UPLOAD_BYTES = 512 << 20
MOST_BODY_BYTES = 1 << 20

_HOST = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::(?P<port>\d{1,5}))?", re.A)
_UPLOADING = re.compile(r"/api/checks(/\w+/again)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'; object-src 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"
    """The address that is bound."""
    token: str | None = None
    names: tuple[str, ...] = ()
    """Further names that the server answers to."""

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise UsageError("the token must be ASCII without spaces, and not empty")
        if self.token is None and not _is_loopback(self.host):
            raise UsageError(f"other machines can reach {self.host!r}, so give --token too")
        if self.token is None and self.names:
            raise UsageError("--allow-host lets other machines in, so give --token too")

    def answers_to(self, name: str) -> bool:
        """Any site can point a name of its own at this machine, and then pass for the dashboard."""
        if _is_loopback(name) or name in map(str.lower, self.names):
            return True
        own = name in (self.host.lower(), socket.gethostname().lower())
        return not _is_loopback(self.host) and (own or _address(name) is not None)


def _digest(token: str) -> str:
    return hashlib.sha256(b"convfuzz " + token.encode(errors="replace")).hexdigest()


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, received = Request(scope), 0
        limit = MOST_UPLOAD_BYTES if _UPLOADING.fullmatch(scope["path"]) else MOST_BODY_BYTES
        too_large = f"the request is larger than the limit of {limit >> 20} MB"

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:  # FastAPI turns any other error in reading a body into a 400.
                raise HTTPException(413, too_large)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            self._check_site(request)
            answer: ASGIApp = self._signed_in(request) or self._app
            if int(request.headers.get("content-length", 0)) > limit:
                raise Refusal(413, too_large)
        except Refusal as refusal:
            answer = refused(request, refusal)
        return await answer(scope, counting, with_headers)

    def _check_site(self, request: Request) -> None:
        headers = request.headers
        host = _HOST.fullmatch(headers.get("host", "").lower())
        if host is None or not self._access.answers_to(host["six"] or host["name"]):
            raise Refusal(403, "the dashboard does not answer to this host name; see --allow-host")
        own = (f"http://{host[0]}", f"https://{host[0]}")
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        # A link from elsewhere may open a page, since the linking site cannot read it.
        link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        if headers.get("origin", own[0]).lower() not in own or (foreign and not link):
            raise Refusal(403, "requests from other sites are refused")

    def _signed_in(self, request: Request) -> Response | None:
        """A response that trades a token in the address for a cookie, if one is called for."""
        if self._access.token is None or request.scope["path"].startswith("/static/"):
            return None
        # Cookies are shared between ports, and each dashboard has a token of its own.
        cookie, right = f"convfuzz-{request.scope['server'][1]}", _digest(self._access.token)
        query = request.query_params
        if request.method == "GET" and hmac.compare_digest(_digest(query.get("token", "")), right):
            rest = urlencode([pair for pair in query.multi_items() if pair[0] != "token"])
            path = "/" + quote(request.scope["path"].lstrip("/"))
            response = RedirectResponse(f"{path}?{rest}" if rest else path, 303)
            response.set_cookie(cookie, right, httponly=True, samesite="lax")
            return response
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        offered = [request.cookies.get(cookie, "")]
        offered += [_digest(bearer.strip())] * (scheme.lower() == "bearer")
        if not any(hmac.compare_digest(text.encode(), right.encode()) for text in offered):
            if "token" in query or bearer:
                raise Refusal(401, "that is not the token that this dashboard was started with")
            raise Refusal(401, "this dashboard needs the token that it was started with")
        return None
