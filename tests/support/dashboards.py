"""Runs `convfuzz serve` on a free port of this machine."""

import contextlib
import fcntl
import re
import subprocess
import time

import httpx

from cli import COMMAND, environment
from models import parsed

SETTINGS = """
workers = 1

[targets]
faulty = { target = "targets:wrong_value" }
several = { target = "targets:six_faults" }
honest = { target = "targets:honest" }
wrong_relu = { target = "targets:wrong_relu" }
broken = { target = "no_such_module:prepare" }
"""
HOSTILE = "<img src=x onerror=alert(1)>"
PATIENCE = 180


class Dashboard:
    def __init__(self, folder, *flags, **variables):
        self.folder, self.reports = folder, folder / "reports"
        if not (folder / "convfuzz.toml").exists():
            (folder / "convfuzz.toml").write_text(SETTINGS)
        self._log = folder / "serve.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", "--port", "0", *flags],
                cwd=folder,
                env=environment(**variables),
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        address = re.search(r"http://127\.0\.0\.1:\d+", self.process.stdout.readline())
        assert address, self._log.read_text()
        self.url = address[0]
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.wait(PATIENCE)
        self.process.stdout.close()
        assert "Traceback" not in self._log.read_text(), self._log.read_text()

    def get(self, path, **query):
        response = self.http.get(path, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def start(self, ops, target, **more):
        request = {"ops": ops.split(), "target": target, "seed": 1, **more}
        response = self.http.post("/api/campaigns", json=request)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def upload(self, content, name="model.onnx", files=(), **fields):
        parts = [("model", (name, content)), *files]
        return self.http.post("/api/checks", files=parts, data=fields)

    def until(self, path, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition(answer := self.get(path)):
            assert time.monotonic() < deadline, answer
            time.sleep(0.2)
        return answer

    def ended(self, path):
        return self.until(path, lambda answer: answer["state"] not in ("queued", "running"))

    @contextlib.contextmanager
    def held(self):
        """Nothing leaves the queue, as when another server on this folder is running a job."""
        with contextlib.ExitStack() as stack:
            for lane in ("campaigns", "checks"):
                lock = stack.enter_context((self.reports / f".{lane}.lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def accept(page, reason):
    button(page, "Accept…").click()
    page.get_by_label("Reason").fill(reason)
    button(page, "Accept").click()


def relu_model():
    """`targets:wrong_relu` gets its middle node wrong."""
    model = parsed("(float[N, 3] x) => (float[N, 3] y) { a = Neg(x) b = Relu(a) y = Exp(b) }", 13)
    model.graph.node[1].name = HOSTILE
    return model
