"""Exports of models in which a rank hangs on a symbolic size."""

import numpy as np
import onnx
import pytest

import convfuzz
from convfuzz.cli.convert import convert
from convfuzz.converter.inference import predictor
from convfuzz.errors import UsageError
from models import parsed

GUARDED = """s = Shape<start=-1>(x)  c = Equal(s, one)  v = If(c) <
    then_branch = t () => (a) { a = Squeeze(x, last) },
    else_branch = e () => (b) { b = Identity(x) }>"""


def exported(signature, nodes, folder):
    constants = "<int64[1] one = {1}, int64[1] last = {-1}, float[2,1] w = {1, 10}>"
    convfuzz.export(parsed(f"{signature} {constants} {{ {nodes} }}"), folder)
    return predictor(folder)


@pytest.mark.parametrize(
    ("signature", "nodes", "shape", "expected", "other"),
    [
        ("(float[n,2,t] x) => (y)", "v = Squeeze(x) y = Gemm(v, w)", (3, 2, 1), (3, 1), (3, 2, 2)),
        ("(float[n,1] x) => (float y)", "v = Squeeze(x) y = Neg(v)", (1, 1), (), (2, 1)),
        ("(float[n,1] x) => (y)", "y = Squeeze(x)", (3, 1), (3,), (1, 1)),
        ("(float[n,2,t] x) => (y)", f"{GUARDED} y = Gemm(v, w)", (3, 2, 1), (3, 1), (3, 2, 2)),
        (
            "(float[n,2,t] x) => (y)",
            f"{GUARDED} y = Transpose<perm=[2,1,0]>(v)",
            (3, 2, 4),
            (4, 2, 3),
            (3, 2, 1),
        ),
    ],
    ids=["by a reader", "by the declared shape", "by nothing", "then", "else"],
)
def test_the_needed_rank_is_taken_and_checked(signature, nodes, shape, expected, other, tmp_path):
    run = exported(signature, nodes, tmp_path)

    assert run([np.ones(shape, np.float32)])[0].shape == expected
    with pytest.raises(NotImplementedError, match=r"another rank.*--dim"):
        run([np.ones(other, np.float32)])


def test_a_rank_is_found_within_a_branch(tmp_path):
    nodes = """y = If(c) <then_branch = t () => (a) { v = Squeeze(x)  a = Gemm(v, w) },
        else_branch = e () => (b) { b = Identity(w) }>"""
    run = exported("(float[n,2,t] x, bool c) => (y)", nodes, tmp_path)

    assert run([np.ones((2, 2, 1), np.float32), np.array(True)])[0].tolist() == [[11], [11]]


def test_a_shape_joined_from_a_piece_of_unknown_length_is_checked(tmp_path):
    nodes = "t = Concat<axis=0>(one, s) y = Expand(x, t)"
    run = exported("(float[1] x, int64[k] s) => (y)", nodes, tmp_path)

    assert run([np.ones(1, np.float32), np.array([3])])[0].shape == (1, 3)
    with pytest.raises(NotImplementedError, match="another rank"):
        run([np.ones(1, np.float32), np.array([3, 2])])


def test_a_node_that_no_rank_suits_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"Transpose .* perm"):
        exported("(float[n,m] x) => (y)", "v = Squeeze(x) y = Transpose<perm=[2,1,0]>(v)", tmp_path)


def test_dim_fixes_the_size_that_a_refusal_is_about(tmp_path):
    model, out = tmp_path / "m.onnx", tmp_path / "out"
    onnx.save(parsed("(float[4] x, int64[k] s) => (y) { y = Reshape(x, s) }"), model)

    for dims, message in (([], "--dim NAME=N"), (["n=2"], "they have k"), (["k=-1"], "whole")):
        with pytest.raises(UsageError, match=message):
            convert(model, out, dim=dims)
    convert(model, out, dim=["k=2"])

    assert predictor(out)([np.ones(4, np.float32), np.array([2, 2])])[0].shape == (2, 2)
