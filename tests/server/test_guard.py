"""Hosts, origins, tokens and limits, and that no request makes the server fail."""

import contextlib
import http.client
import subprocess
import sys

import httpx
import pytest

from convfuzz.errors import UsageError
from convfuzz_server.app import listening
from convfuzz_server.guard import Access
from dashboards import PATIENCE, Dashboard


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.invalid"},
        {"Host": "127.0.0.1.elsewhere.invalid"},
        {"Origin": "http://elsewhere.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_another_site_can_neither_read_nor_start_work(served, headers):
    assert served.http.get("/api/findings", headers=headers).status_code == 403
    form = {"ops": "Abs", "target": "honest", "test": "values"}
    assert served.http.post("/campaigns", data=form, headers=headers).status_code == 403
    assert len(served.get("/api/campaigns")["items"]) == 2


def test_its_own_pages_and_links_to_them_are_let_in(served):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    for headers in ({"Origin": served.url}, {"Host": "localhost:9"}, {"Host": "[::1]"}, link):
        response = served.http.get("/", headers=headers)
        assert response.status_code == 200
        assert "default-src 'self'" in response.headers["content-security-policy"]


def test_any_address_but_loopback_needs_a_token():
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "elsewhere.invalid"):
        with pytest.raises(UsageError, match="give --token"):
            Access(host)
    with pytest.raises(UsageError, match="not empty"):
        Access("0.0.0.0", "")
    access = Access("0.0.0.0", "secret", ("Fuzz.invalid",))
    names = ("192.0.2.1", "fuzz.invalid", "elsewhere.invalid")
    assert list(map(access.answers_to, names)) == [True, True, False]


def test_a_token_is_given_as_a_header_or_traded_for_a_cookie(mended):
    get = httpx.Client(base_url=mended.url, timeout=PATIENCE, trust_env=False).get
    for path in ("/", "/api/findings", "/api/events", "/openapi.json", "/?token=wrong"):
        assert get(path).status_code == 401
    assert get("/api/findings", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert get("/api/findings", headers={"Authorization": "Bearer secret"}).status_code == 200
    traded = get("/findings?q=a&token=secret")
    assert traded.headers["location"] == "/findings?q=a"
    assert "secret" not in traded.headers["set-cookie"]
    assert get("/api/findings").status_code == 200


def test_a_body_past_its_limit_is_refused(served):
    connection = http.client.HTTPConnection(served.url.removeprefix("http://"))
    with contextlib.closing(connection):
        size = served.get("/api/options")["most_upload_bytes"] + 1
        connection.request("POST", "/api/checks", headers={"Content-Length": str(size)})
        assert connection.getresponse().status == 413
    unannounced = iter([b" " * 600_000] * 2)
    assert served.http.post("/api/campaigns", content=unannounced).status_code == 413


def test_a_port_in_use_is_a_usage_error(served):
    with pytest.raises(UsageError, match="already in use"):
        listening("127.0.0.1", int(served.url.rpartition(":")[2]))


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(copy_of_results):
    # The streams are left out, since they last as long as the work that they follow.
    flags = """--checks not_a_server_error,response_schema_conformance,content_type_conformance
        --phases examples,fuzzing --seed 1 --generation-database none
        --exclude-path-regex /events$ --request-timeout 180 --suppress-health-check all"""
    (copy_of_results / "schemathesis.toml").write_text(
        """generation.max-examples = 12
        [[operations]]  # Each example of this one starts a converter.
        include-operation-id = "replay_finding"
        generation.max-examples = 1"""
    )
    with Dashboard(copy_of_results) as server, server.held():
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        done = subprocess.run(
            [*command, *flags.split()], cwd=server.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert len(server.get("/api/campaigns")["items"]) > 2
        server.process.kill()  # Before it can start what was queued.
