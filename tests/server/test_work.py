"""Campaigns, replays and checks, through the API."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from convfuzz.store.store import Store
from dashboards import Dashboard, relu_model


def events(server, path):
    with server.http.stream("GET", path) as response:
        for line in response.iter_lines():
            if line.startswith("event: "):
                name = line.removeprefix("event: ")
            elif line.startswith("data: "):
                yield name, json.loads(line.removeprefix("data: "))


def test_a_campaign_streams_its_findings_and_ends_in_the_fixed_object(working):
    path = "/api/campaigns/" + working.start("Relu", "wrong_relu", max_examples=30, opset=13)
    stream = list(events(working, f"{path}/events"))
    campaign = working.get(path)
    assert (campaign["state"], campaign["target"], campaign["checks"]) == ("done", "wrong_relu", 30)
    assert campaign["ops"] == {"Relu": campaign["outcomes"]}
    (finding,) = campaign["findings"]
    assert Path(finding["path"], "model.onnx").is_file()
    assert [data["id"] for name, data in stream if name == "finding"] == [finding["id"]]
    assert stream[0][1]["state"] in ("queued", "running")
    assert (stream[-1][0], stream[-1][1]["outcomes"]) == ("end", campaign["outcomes"])
    assert working.http.post(f"{path}/cancel").status_code == 409
    assert working.http.post(f"{path}/resume").status_code == 409


def test_a_target_that_cannot_load_fails_its_campaign_with_the_cause(working):
    campaign = working.ended("/api/campaigns/" + working.start("Relu", "broken"))
    assert campaign["state"] == "failed"
    assert "no_such_module" in campaign["notes"][-1]


@pytest.mark.parametrize(
    ("wrong", "hint"),
    [
        ({"ops": ["Rellu"]}, "did you mean Relu"),
        ({"ops": []}, "at least one"),
        ({"target": "targets:honest"}, "not a configured target"),
        ({"target_python": "python3"}, "not permitted"),
        ({"mode": "export"}, "one mode"),
        ({"against": "targets:honest"}, "not a configured target"),
        ({"opset": "13-7"}, "reversed"),
        ({"time": "soon"}, "cannot read"),
        ({"dtypes": ["flaot32"]}, "did you mean float32"),
        ({"max_examples": 0}, "greater than"),
        ({"max_examples": True}, "number"),
    ],
)
def test_a_wrong_request_names_its_field_and_starts_nothing(served, wrong, hint):
    response = served.http.post(
        "/api/campaigns", json={"ops": ["Abs"], "target": "honest", **wrong}
    )
    assert (response.status_code, [response.json()["field"]]) == (422, list(wrong))
    assert hint in response.json()["detail"]
    assert len(served.get("/api/campaigns")["items"]) == 2


def test_every_wrong_field_is_named_at_once(served):
    wrong = {"ops": ["Rellu"], "target": "a:b", "opset": 3, "seed": [], "time": "1" * 10**5, "x": 1}
    answer = served.http.post("/api/campaigns", json=wrong | {"graphs": True, "test": ["invalid"]})
    assert answer.json()["fields"].keys() == {*wrong, "test"}
    assert '"graphs"' in answer.json()["fields"]["test"] and "--" not in answer.text


def test_the_queue_is_limited_and_cancelling_makes_room(working):
    most = working.get("/api/options")["most_queued"]
    with working.held():
        paths = [f"/api/campaigns/{working.start('Abs', 'honest')}" for _ in range(most)]
        assert working.http.post(f"{paths[0]}/again").status_code == 429
        assert working.http.post(f"{paths[0]}/cancel").status_code == 202
        paths.append("/api/campaigns/" + working.http.post(f"{paths[0]}/again").json()["id"])
        assert working.http.post(f"{paths[0]}/resume").status_code == 429
        for path in paths[1:]:
            assert working.get(path)["state"] == "queued"
            working.http.post(f"{path}/cancel")
    assert {working.get(path)["state"] for path in paths} == {"cancelled"}


@pytest.mark.slow
def test_a_killed_server_loses_nothing_and_its_campaign_can_be_resumed(tmp_path):
    with Dashboard(tmp_path) as server:
        assert "No campaigns yet" in server.http.get("/").text
        name = server.start("LeakyRelu", "faulty", time="10m", opset=13)
        path, waiting = f"/api/campaigns/{name}", server.start("Abs", "honest", max_examples=2)
        before = server.until(path, lambda campaign: campaign["findings"] and campaign["checks"])
        server.process.kill()
    with Dashboard(tmp_path) as server:
        after = server.ended(path)
        assert after["state"] == "interrupted"
        assert after["checks"] >= before["checks"]
        assert after["findings"][0]["id"] == before["findings"][0]["id"]
        assert server.ended(f"/api/campaigns/{waiting}")["checks"] == 2
        assert server.http.post(f"{path}/resume").status_code == 202
        server.until(path, lambda campaign: campaign["checks"] > after["checks"])
    with Store(tmp_path / "reports") as store:
        assert store.state(name) == "interrupted"


def test_accepting_keeps_comments_and_a_passing_replay_fixes(mended):
    server, baseline = mended, mended.reports / "known.toml"
    baseline.write_text("# Ask before adding.\nformat = 3\n")
    first, second, *_ = server.get("/api/findings")["items"]
    path = f"/api/findings/{first['id']}"

    def accept(**body):
        return server.http.post(f"{path}/accept", json=body)

    assert accept(reason=" ").json()["field"] == "reason"
    assert accept(reason="later", expires="2001-01-01").json()["field"] == "expires"
    assert accept(reason="later", expires="2999-01-01").json()["status"] == "known"
    assert server.get(path)["accepted"]["expires"] == "2999-01-01"
    assert server.http.delete(f"{path}/accept").json()["status"] == "new"
    assert server.get(path)["accepted"] is None
    for reason in ("first", "edited"):
        assert accept(reason=reason).json()["status"] == "known"
    terms = {"entry": first["id"], "reason": "edited", "expires": None, "expired": False}
    assert server.get(path)["accepted"] == terms
    assert baseline.read_text().startswith("# Ask before adding.\n")
    replayed = server.http.post(f"{path}/replay").json()
    assert (replayed["outcome"], replayed["status"]) == ("pass", "fixed")

    shutil.rmtree(second["path"])
    assert "has been removed" in server.http.get(f"/findings/{second['id']}").text
    assert server.http.get(f"/api/findings/{second['id']}/download").status_code == 409


def checked(server, content, **more):
    response = server.upload(content, target="honest", **more)
    assert response.status_code == 202, response.text
    return server.ended("/api/checks/" + response.json()["id"])


def test_an_upload_cannot_read_a_file_through_external_data(working):
    (working.folder / "secret.bin").write_bytes(bytes(12))
    tensor = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[3])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="secret.bin")
    model = relu_model()
    # onnx does not load a sparse tensor's data itself, so a runtime would.
    model.graph.sparse_initializer.add(values=tensor, dims=[3])
    check = checked(working, model.SerializeToString(), name="../mine.onnx")
    assert (check["state"], check["result"]) == ("failed", None)
    assert check["error"].startswith("../mine.onnx keeps tensors in other files")
    assert [path.parent.name for path in working.folder.rglob("*mine.onnx")] == ["model"]
    assert working.http.get(f"/api/checks/{check['id']}/download").status_code == 409


def test_an_uploaded_input_reaches_the_check(working):
    np.save(array := io.BytesIO(), np.ones((2, 4), np.float32))
    files = [("inputs", ("x.npy", array.getvalue()))]
    check = checked(working, relu_model().SerializeToString(), files=files)
    assert check["error"] == "x.npy has shape [2, 4], but input x takes [N, 3]"


def test_a_check_cannot_be_repeated_while_it_waits(working):
    with working.held():
        path = "/api/checks/" + working.upload(b"x").json()["id"]
        assert working.http.post(f"{path}/again", data={"seed": "1"}).status_code == 409
        assert working.http.delete(path).status_code == 204


def test_a_wrong_upload_is_refused_before_it_is_kept(served):
    for field, response in {
        "model": served.upload(b""),
        "target": served.upload(b"x", target="targets:honest"),
        "dims": served.upload(b"x", dims="--out=elsewhere"),
        "inputs": served.upload(b"x", files=[("inputs", ("x.pickle", b"x"))]),
    }.items():
        assert (response.status_code, response.json()["field"]) == (422, field)
    assert not (served.reports / "uploads").exists()


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_the_server_loads_no_runtime(served):
    for finding in served.get("/api/findings")["items"]:
        assert served.http.get(f"/findings/{finding['id']}").is_success
    assert served.http.post("/api/command", json={"ops": ["all"]}).is_success
    libraries = Path(f"/proc/{served.process.pid}/maps").read_text()
    assert "/numpy/" in libraries
    assert "/paddle/" not in libraries and "/onnxruntime/" not in libraries
