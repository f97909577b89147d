"""Which files a model may read its tensors from."""

from contextlib import nullcontext

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import convfuzz
from models import parsed

X = np.zeros(2, np.float32)
PLACES = ("initializer", "constant", "sparse", "subgraph", "function", "default")


def model_with(place, location="m.data"):
    """y = x + w, where the two floats of w are in another file."""
    w = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2])
    w.data_location = onnx.TensorProto.EXTERNAL
    w.external_data.add(key="location", value=location)
    model = parsed("(float[2] x) => (float[2] y) <bool c = {1}> { y = Add(x, w) }")
    graph, constant = model.graph, helper.make_node("Constant", [], ["v"], value=w)
    if place == "initializer":
        graph.initializer.append(w)
    elif place == "sparse":
        indices = numpy_helper.from_array(np.arange(2))
        graph.sparse_initializer.append(helper.make_sparse_tensor(w, indices, [2]))
    elif place == "constant":
        graph.node.append(helper.make_node("Constant", [], ["w"], value=w))
    elif place == "subgraph":
        body = helper.make_graph([constant], "b", [], [onnx.ValueInfoProto(name="v")])
        graph.node.append(helper.make_node("If", ["c"], ["w"], then_branch=body, else_branch=body))
    else:
        function = helper.make_function("my", "F", [], ["v"], [constant], model.opset_import)
        if place == "default":
            function.attribute_proto.append(helper.make_attribute("value", w))
            function.node[0].attribute[0].ClearField("t")
            function.node[0].attribute[0].ref_attr_name = "value"
        model.functions.append(function)
        model.opset_import.add(domain="my", version=1)
        graph.node.append(helper.make_node("F", [], ["w"], domain="my"))
    return model


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    is_model = isinstance(content, onnx.ModelProto)
    path.write_bytes(content.SerializeToString() if is_model else np.float32(content).tobytes())
    return path


@pytest.mark.parametrize("place", PLACES)
def test_data_is_read_beside_the_model_and_never_from_the_current_folder(
    place, tmp_path, monkeypatch
):
    write(tmp_path / "ours/m.data", [1, 2])
    monkeypatch.chdir(write(tmp_path / "theirs/m.data", [7, 7]).parent)
    path = write(tmp_path / "ours/m.onnx", model_with(place))

    assert convfuzz.convert(path)(X).tolist() == [1, 2]
    with pytest.raises(ValueError, match="external data is not loaded"):
        convfuzz.convert(model_with(place))


@pytest.mark.parametrize("linked", [True, False], ids=["hub cache", "model alone"])
def test_a_model_may_be_a_link_to_the_folder_of_its_data(linked, tmp_path):
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to(write(tmp_path / "blobs/aa", model_with("initializer")))
    data = write(tmp_path / "blobs" / ("bb" if linked else "m.data"), [1, 2])
    if linked:
        (snapshot / "m.data").symlink_to(data)

    assert convfuzz.convert(snapshot / "m.onnx")(X).tolist() == [1, 2]


@pytest.mark.parametrize("location", ["../other/w", "{folder}/other/w", "link", "linked/w", ""])
def test_a_file_elsewhere_is_refused(location, tmp_path):
    other = write(tmp_path / "other/w", [7, 7])
    model = model_with("initializer", location.format(folder=tmp_path))
    path = write(tmp_path / "ours/m.onnx", model)
    (path.parent / "link").symlink_to(other)
    (path.parent / "linked").symlink_to(other.parent)

    with pytest.raises(ValueError, match="the model's folder"):
        convfuzz.convert(path)


@pytest.mark.parametrize(
    ("repository", "model", "data", "allowed"),
    [
        ("models--a", "blobs/aa/aa0", "blobs/bb/bb0", True),
        ("models--a", "models--a/blobs/aa", "blobs/bb/bb0", True),
        ("models--a", "blobs/aa/aa0", "models--a/blobs/bb", True),
        ("models--a", "blobs/aa/aa0", "models--b/blobs/bb", False),
        ("models--a", "blobs/aa/aa0", "token", False),
        ("models--a", "other/aa", "blobs/bb/bb0", False),
        ("other", "blobs/aa/aa0", "blobs/bb/bb0", False),
    ],
)
def test_a_hub_cache_may_spread_its_blobs(tmp_path, repository, model, data, allowed):
    (snapshot := tmp_path / repository / "snapshots/main/onnx").mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to(write(tmp_path / model, model_with("initializer")))
    (snapshot / "m.data").symlink_to(write(tmp_path / data, [1, 2]))

    with nullcontext() if allowed else pytest.raises(ValueError, match="the model's folder"):
        assert convfuzz.convert(snapshot / "m.onnx")(X).tolist() == [1, 2]


def test_without_a_length_the_shape_says_how_much_to_read(tmp_path):
    write(tmp_path / "m.data", [7, 1, 2, 7])
    model = model_with("initializer")
    model.graph.initializer[-1].external_data.add(key="offset", value="4")

    assert convfuzz.convert(write(tmp_path / "m.onnx", model))(X).tolist() == [1, 2]
