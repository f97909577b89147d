"""A campaign on a real Dask cluster finds and counts what a local one does."""

import json
import pickle
import socket
import subprocess

import psutil
import pytest

from cli import COMMAND, environment
from cluster import Cluster, wait_for
from convfuzz.campaign.engine.units import Fuzz
from convfuzz.campaign.executors import cluster_worker
from convfuzz.campaign.executors.cluster import DaskExecutor
from nightly import TARGET, campaign, command, ids, variables

OPS, FAULTS, EXAMPLES = "LeakyRelu Neg Floor Abs", "alpha dtype text", 60


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def alive(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


class Killing(DaskExecutor):
    """Kills a worker in the middle of a fuzzing unit."""

    def __init__(self, address, workers):
        super().__init__(address)
        self.workers, self.fuzzed, self.orphans = workers, [], None

    def finished(self, timeout):
        units = list(self._running.values())
        both_fuzz = len(units) == 2 and all(isinstance(unit, Fuzz) for unit in units)
        if self.orphans is None and len(self.fuzzed) >= 4 and both_fuzz:
            self.orphans = psutil.Process(self.workers[0].pid).children(recursive=True)
            self.workers[0].kill()
        done = super().finished(timeout)
        self.fuzzed += [(u.subject, u.index) for u, result in done if result and type(u) is Fuzz]
        return done


@pytest.mark.slow
def test_two_workers_match_a_local_run_even_if_one_is_killed(cluster, tmp_path):
    local = campaign(tmp_path / "local", OPS, FAULTS, examples=EXAMPLES)
    workers = [cluster.add_worker(**variables()) for _ in range(2)]
    flags = ["--target", TARGET, "--opset", "13-16", "--seed", "1", "--max-examples", str(EXAMPLES)]

    whole = subprocess.run(
        [*COMMAND, "run", OPS, *flags, "--scheduler", cluster.address, "--json"],
        cwd=tmp_path,
        env=environment(PYTHONPATH=""),  # Only the workers need the target.
        capture_output=True,
        timeout=600,
    )
    executor = Killing(cluster.address, workers)
    wounded = campaign(tmp_path / "killed", OPS, FAULTS, examples=EXAMPLES, executor=executor)

    assert whole.returncode == 1, whole.stderr
    result = json.loads(whole.stdout)
    assert sorted(f["id"] for f in result["findings"]) == ids(wounded.new) == ids(local.new)
    assert len(local.new) == 3 and executor.orphans
    assert len(executor.fuzzed) == len(set(executor.fuzzed))
    assert result["checks"] == wounded.progress.outcomes.total == local.progress.outcomes.total
    assert wounded.progress.cells["Abs"] == local.progress.cells["Abs"]
    survivor = psutil.Process(workers[1].pid)
    wait_for(lambda: not alive(executor.orphans) and not survivor.children(), seconds=60)
    workers[1].terminate()
    workers[1].wait()


def test_a_worker_with_another_version_is_refused(cluster, tmp_path):
    record = tmp_path / "packages/paddlepaddle-3.0.0.dist-info/METADATA"
    record.parent.mkdir(parents=True)
    record.write_text("Metadata-Version: 2.1\nName: paddlepaddle\nVersion: 3.0.0\n")
    worker = cluster.add_worker(PYTHONPATH=str(tmp_path / "packages"))

    done = command("run", "Neg", "--scheduler", cluster.address, "--json", cwd=tmp_path)

    worker.terminate()
    worker.wait()
    assert (done.status, done.json["checks"]) == (3, 0)
    assert "its paddlepaddle is 3.0.0" in done.stderr


def test_a_worker_refuses_the_units_of_other_code():
    other = cluster_worker.installed() | {"convfuzz code": "0" * 12}
    message = pickle.dumps((cluster_worker.Job("token", None, None, other), None))

    assert "its convfuzz code is" in str(pickle.loads(cluster_worker.perform(message)))


@pytest.mark.parametrize("address", ["", ":8786", "127.0.0.1", "tls://127.0.0.1:1"])
def test_a_bad_address_is_refused_before_any_campaign(tmp_path, address):
    done = command("run", "Neg", "--scheduler", address, cwd=tmp_path)

    assert (done.status, done.stderr.count("\n")) == (2, 1)
    assert not (tmp_path / "reports").exists()


def test_a_scheduler_that_does_not_answer_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr("convfuzz.campaign.executors.cluster._CONNECT_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = command("run", "Neg", "--scheduler", address, cwd=tmp_path)

    assert (done.status, done.stderr.count("\n")) == (2, 1)
    assert "cannot reach" in done.stderr
