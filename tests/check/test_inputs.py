"""The inputs of a user's model: their sizes, given and guessed."""

import numpy as np
import pytest
from onnx import numpy_helper

from convfuzz.check.inputs import Inputs
from convfuzz.check.refusals import refused
from convfuzz.errors import UsageError
from convfuzz.reporting import words
from models import parsed
from targets import honest


def model_of(inputs, body="y = Identity(x)", **weights):
    model = parsed(f"({inputs}) => (y) {{ {body} }}")
    for name, shape in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.ones(shape, "f"), name))
    for dim in (dim for info in model.graph.input for dim in info.type.tensor_type.shape.dim):
        if dim.dim_param == "free":
            dim.dim_param = "?"
    return model


def shapes_of(model, folder=None, dims={}, shapes={}, **given):  # noqa: B006
    files = {name: str(folder / f"{name}.npy") for name in given}
    for name, shape in given.items():
        np.save(files[name], np.ones(shape, "f"))
    feeds = next(Inputs(model, dims, files, 1, shapes=shapes).attempts()).feeds
    return {name: x.shape for name, x in feeds.items()}


@pytest.mark.parametrize("axes", ["free,3,free,free", "n,3,side,side"])
def test_axes_of_one_name_may_have_different_sizes(axes, tmp_path):
    model, wanted = model_of(f"float[{axes}] x"), {"x": (1, 3, 48, 192)}

    assert shapes_of(model, tmp_path, **wanted) == wanted
    for typed in ("1x3x48x192", "1,3,48,192", "[1, 3, 48, 192]", "1 X 3 X 48 X 192"):
        assert shapes_of(model, shapes={"x": typed}) == wanted


def test_only_a_real_name_hands_its_size_to_a_made_up_input(tmp_path):
    model = model_of("float[n,free] x, float[n,free] other")

    assert shapes_of(model, tmp_path, x=(5, 7))["other"] == (5, 16)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": "1x4x8"}, r"takes \[n, 3, \?\], not \[1, 4, 8\]"),
        ({"x": "1x3x-8"}, "cannot read '1x3x-8'"),
        ({"x": "1x3x999999999"}, "past the limit"),
        ({"z": "1"}, "no input 'z'"),
    ],
)
def test_a_shape_that_does_not_fit_is_refused(shapes, message):
    with pytest.raises(UsageError, match=message):
        shapes_of(model_of("float[n,3,free] x"), shapes=shapes)


@pytest.mark.parametrize(
    ("axes", "body", "shape"),
    [
        ("free,3,free,free", "y = Conv(x, w)", (2, 3, 224, 224)),
        ("n,c,a,b", "d = Add(x, x)  y = Conv(d, w)", (2, 3, 224, 224)),
        ("n,num_channels,height,width", "y = Relu(x)", (2, 3, 224, 224)),
        ("n,a,b,3", "y = Relu(x)", (2, 224, 224, 3)),
        ("n,3,past,64", "y = Relu(x)", (2, 3, 16, 64)),
    ],
)
def test_only_an_image_gets_the_size_of_one(axes, body, shape):
    assert shapes_of(model_of(f"float[{axes}] x", body, w=(8, 3, 1, 1))) == {"x": shape}


def test_a_decoders_mask_covers_its_cache_and_its_tokens():
    model = model_of(
        "int64[n,sequence_length] x, int64[n,total_sequence_length] mask, "
        "float[n,3,past_sequence_length,8] key"
    )

    assert shapes_of(model, dims={"sequence_length": "3"})["mask"] == (2, 19)


@pytest.mark.parametrize(
    ("axes", "size", "flag"),
    [
        ("n,rows,frames", "frames", "--dim frames=N"),
        ("n,free,free", "axis 2 of x", "--shape x=SIZES"),
    ],
)
def test_the_size_that_was_guessed_wrongly_is_named(axes, size, flag):
    model = model_of(f"float[{axes}] x", "y = Add(x, w)", w=(1500,))
    inputs, run = Inputs(model, {}, {}, 1), honest(model)

    def refusal(feeds):
        with pytest.raises(Exception) as raised:
            run(feeds)
        return str(raised.value)

    error = refused(inputs, next(inputs.attempts()), "why", refusal)

    assert str(error) == f"the model refuses the guess at {size}, which was 16 (why)"
    assert error.__notes__ == [f"give {flag}"]


def test_like_inputs_are_summed_up_in_a_line():
    cache = {f"past.{n}.{part}": "float32[1, 8]" for n in range(30) for part in ("key", "value")}
    types = {"x1": "int64[1]", "x2": "int64[1]", **cache}

    assert words.inputs(types, ["x2", *cache]) == [
        "x1: int64[1]",
        "x2: int64[1], made up",
        "past.0.key and 59 like it: float32[1, 8], made up",
    ]
