"""A kill, a full disk or a neighbour costs a campaign nothing that it had announced."""

import contextlib
import random
import re
import resource
import secrets
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
import pytest

from cli import COMMAND, environment, obey_permissions
from cluster import wait_for
from convfuzz.campaign.engine.events import Progressed
from convfuzz.campaign.engine.units import Shrink
from convfuzz.store import folders
from convfuzz.store.store import Store
from convfuzz.triage.grouping import grouped
from nightly import TARGET, Inline, campaign, command, contents, ids, resumed, switch_on, variables

OPS, FAULTS, EXAMPLES, KILLS = "LeakyRelu Neg Floor", "alpha dtype text", 52, 20
RUN = ["run", OPS, "--target", TARGET, "--opset", "13-16", "--seed", "1", "--workers", "1"]
RUN += ["--max-examples", str(EXAMPLES)]

linux = pytest.mark.skipif(sys.platform != "linux", reason="it relies on prctl")


class Running(contextlib.AbstractContextManager):
    """The real command. All its descendants inherit a mark, by which orphans can be found."""

    def __init__(self, arguments, folder, **options):
        self._mark = secrets.token_hex(8)
        self._log = folder / f"{self._mark}.log"
        self._called = self._log.with_suffix(".called")
        # A full disk would leave Python's bytecode cut short, for every later test.
        extra = {"FAMILY": self._mark, "CALLED": str(self._called), "PYTHONDONTWRITEBYTECODE": "1"}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, *arguments],
                cwd=folder,
                env=environment(**variables(), **extra),
                stdout=log,
                stderr=log,
                **options,
            )

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, pattern):
        wait_for(lambda: re.search(pattern, self.output) or self.process.poll() is not None)
        match = re.search(pattern, self.output)
        assert match, self.output
        return match

    def wait_for_work(self):
        wait_for(lambda: self._called.exists() or self.process.poll() is not None)

    def family(self):
        processes = psutil.process_iter(["environ"])
        return [p for p in processes if (p.info["environ"] or {}).get("FAMILY") == self._mark]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    campaign(tmp_path_factory.mktemp("warm"), "Neg", "", examples=1)  # Start-up is not timed.
    out = tmp_path_factory.mktemp("undisturbed") / "reports"
    summary = campaign(out, OPS, FAULTS, examples=EXAMPLES)
    assert len(summary.new) == 3
    return out, summary


def assert_whole(out, announced=()):
    with Store(out, create=False) as store:
        assert store.rows("PRAGMA integrity_check")[0][0] == "ok"
        stored = {row["id"] for row in store.rows("SELECT id FROM findings")}
        assert stored >= set(announced)
        for name in stored:
            assert folders.read(store.path_of(name)).reproducer.expected
            assert (store.path_of(name) / "repro.py").stat().st_size


def assert_same(summary, reference):
    assert (summary.state, ids(summary.new)) == ("done", ids(reference.new))
    assert summary.progress.outcomes.total == reference.progress.outcomes.total


@linux
def test_sigkill_at_random_moments(undisturbed, tmp_path):
    """Kills hit `run`, and the `resume`s that follow it. Each store left is resumed to its end."""
    chance, reference, out = random.Random(7), undisturbed[1], tmp_path / "reports"
    switch_on(FAULTS)
    kills, with_findings, arguments = 0, 0, RUN
    while kills < KILLS:
        with Running(arguments, tmp_path) as run:
            name = run.wait_for(r"Campaign (\S+):")[1]
            # Most of a short run is start-up, so most kills wait for the first case.
            if chance.random() < 0.75:
                run.wait_for_work()
            with contextlib.suppress(subprocess.TimeoutExpired):
                run.process.wait(chance.uniform(0, 0.8 * reference.progress.seconds))
        wait_for(lambda: not run.family(), seconds=30)
        announced = re.findall(r"found (\w{12})  .*\n", run.output)
        assert_whole(out, announced)
        with Store(out) as store:
            summary = store.summary(name)
        if summary.state == "done":
            assert_same(summary, reference)
        else:
            assert (summary.state, run.process.returncode) == ("interrupted", -signal.SIGKILL)
            kills, with_findings = kills + 1, with_findings + bool(summary.findings)
            assert_same(resumed(shutil.copytree(out, tmp_path / f"{kills}"), name), reference)
        arguments = ["resume", "--workers", "1"]
        if summary.state == "done" or (kills % 4 == 0 and kills < KILLS):
            shutil.rmtree(out)
            arguments = RUN
    last = command(*arguments, "--json", cwd=tmp_path)
    assert (last.status, last.json["state"], len(last.json["findings"])) == (1, "done", 3)
    assert with_findings


class Killed(BaseException):
    pass


def test_failures_that_were_counted_but_not_shrunk_survive_a_kill(tmp_path):
    class Slow(Inline):
        """Lets progress be saved while the only unit's failure is being shrunk."""

        def finished(self, timeout):
            if not isinstance(self.units[-1], Shrink):
                return super().finished(timeout)
            time.sleep(timeout)
            return []

    def die(event):
        if isinstance(event, Progressed) and event.shrinking:
            raise Killed

    with pytest.raises(Killed):
        campaign(tmp_path, "Floor", "text", examples=4, executor=Slow(), listener=die)
    with Store(tmp_path) as store:
        (name,) = store.campaigns()

    summary = resumed(tmp_path, name)

    assert (summary.exit_status, summary.progress.outcomes.total) == (1, 4)


def test_resume_shrinks_what_ctrl_c_left_unshrunk(tmp_path):
    class Interrupting(Inline):
        def finished(self, timeout):
            if isinstance(self.units[-1], Shrink):
                raise KeyboardInterrupt
            return super().finished(timeout)

    stopped = campaign(tmp_path, "Floor", "text", examples=4, executor=Interrupting())
    finished = resumed(tmp_path, stopped.id)

    assert [finding.shrunk for finding in stopped.new] == [False]
    assert [group[0].shrunk for group in grouped(finished.new)] == [True]


def test_a_full_disk_gets_one_line_and_the_campaign_resumes(undisturbed, tmp_path):
    def fill_up():
        """No file may grow past this, which the write-ahead log soon must."""
        resource.setrlimit(resource.RLIMIT_FSIZE, (120_000, 120_000))

    out = shutil.copytree(undisturbed[0], tmp_path / "reports")
    switch_on(FAULTS)
    with Running(RUN, tmp_path, preexec_fn=fill_up) as run:
        assert run.process.wait(300) == 2

    assert "Traceback" not in run.output
    assert run.output.splitlines()[-1].startswith("error: cannot keep results in")
    assert_whole(out, ids(undisturbed[1].new))
    assert_same(resumed(out, run.wait_for(r"Campaign (\S+):")[1]), undisturbed[1])


@linux
def test_a_read_only_folder_gets_one_line_and_stays_as_it_is(undisturbed, tmp_path):
    out = shutil.copytree(undisturbed[0], tmp_path / "reports")
    before = contents(out)
    for path in (out, *out.rglob("*")):
        path.chmod(0o555)
    with Running(RUN, tmp_path, preexec_fn=obey_permissions) as run:
        assert run.process.wait(300) == 2

    assert re.fullmatch(r"error: cannot keep results in .*\n", run.output)
    assert contents(out) == before


@pytest.mark.slow
def test_two_campaigns_and_the_server_share_a_store(undisturbed, tmp_path):
    switch_on(FAULTS)
    with (
        Running(["serve", "--host", "127.0.0.1", "--port", "0"], tmp_path) as server,
        Running(RUN, tmp_path) as first,
        Running(RUN, tmp_path) as second,
        httpx.Client(trust_env=False, timeout=120) as client,
    ):
        address = server.wait_for(r"(http://127\.0\.0\.1:\d+)\D")[1]
        names = [run.wait_for(r"Campaign (\S+):")[1] for run in (first, second)]

        def read():
            time.sleep(0.3)
            replies = (client.get(f"{address}/api/campaigns/{name}") for name in names)
            campaigns = [reply.raise_for_status().json() for reply in replies]
            return all(item["state"] == "done" for item in campaigns) and campaigns

        campaigns = wait_for(read)
        assert [run.process.wait(120) for run in (first, second)] == [1, 1]

    for item in campaigns:
        assert sorted(finding["id"] for finding in item["findings"]) == ids(undisturbed[1].new)
        assert all(Path(finding["path"]).is_dir() for finding in item["findings"])
    assert_whole(tmp_path / "reports")
