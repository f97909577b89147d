"""Casts of values and of bits."""

from math import nan

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from convfuzz.converter.errors import ModelError, UnsupportedError
from models import MODES, assert_gives, feeds_for, parsed, results


def graph_of(op, source, target, count="n"):
    to = TensorProto.DataType.Value(target.upper())
    return f"({source}[{count}] x) => ({target}[{count}] y) {{ y = {op} <to = {to}> (x) }}"


@pytest.mark.parametrize(
    ("source", "target", "x", "expected"),
    [
        ("int16", "int8", [200, -200], [-56, 56]),
        ("int64", "bool", [2**32, 0], [True, False]),
        ("double", "bool", [nan, 1e-300, -0.0], [True, True, False]),
        ("float", "int32", [-2.7, 2.7], [-2, 2]),
    ],
)
def test_cast(source, target, x, expected):
    assert_gives(graph_of("Cast", source, target), {"x": x}, [expected])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", ["float", "double"])
def test_every_size_rounds_to_the_nearest_float16(source, mode):
    sizes = np.outer([0, 1, -1, 1.3, -1.3, -0.0], 2.0 ** np.arange(-126, 16)).ravel()
    model = parsed(graph_of("Cast", source, "float16"))

    (y,) = results(model, feeds_for(model, {"x": sizes}), mode)

    assert y.tobytes() == sizes.astype(np.float16).tobytes()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("real", "integer"),
    [("float16", "int16"), ("bfloat16", "int16"), ("float", "int32"), ("double", "int64")],
)
def test_bit_cast_keeps_every_bit(real, integer, mode):
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(real.upper()))
    info = ml_dtypes.finfo(dtype)
    # Each power of two and the patterns beside it, which include zeros and subnormals.
    powers = np.arange(2**info.nexp, dtype=integer) << info.nmant
    sizes = np.concatenate([powers, powers[1:] - 1, powers[:-1] + 1])
    bits = np.concatenate([sizes, sizes | np.iinfo(integer).min])

    for source, target, x in ((real, integer, bits.view(dtype)), (integer, real, bits)):
        (y,) = results(parsed(graph_of("BitCast", source, target), 26), {"x": x}, mode)
        assert y.dtype != x.dtype
        got, sign = y.view(integer), bits & np.iinfo(integer).min
        if (source, mode) == ("double", "export"):
            # Paddle Inference reads a subnormal float64 input as 0.
            got = np.where((bits - sign < 1 << info.nmant) & (got == sign), bits, got)
        np.testing.assert_array_equal(got, bits)


@pytest.mark.parametrize("shape", ["2,3", "n,m"])
@pytest.mark.parametrize(
    ("real", "integer"), [("bfloat16", "int16"), ("float", "int32"), ("double", "int64")]
)
def test_an_exported_bit_cast_of_a_matrix_keeps_subnormals(real, integer, shape):
    bits = np.arange(6, dtype=integer).reshape(2, 3)

    (y,) = results(parsed(graph_of("BitCast", integer, real, shape), 26), {"x": bits}, "export")

    np.testing.assert_array_equal(y.view(integer), bits)


def test_the_bits_of_a_nan_are_exact_or_refused():
    model, bits = parsed(graph_of("BitCast", "float", "int32"), 26), np.int32([0x7FC00123])

    assert results(model, {"x": bits.view(np.float32)}, "eager") == [bits]
    with pytest.raises(UnsupportedError, match="bits of a NaN"):
        results(model, {"x": bits.view(np.float32)}, "export")


@pytest.mark.parametrize(
    ("op", "target", "error", "cause"),
    [("BitCast", "int64", ModelError, "width"), ("Cast", "uint32", UnsupportedError, "uint32")],
)
def test_refusals(op, target, error, cause):
    model = parsed(graph_of(op, "float", target), 26)
    with pytest.raises(error, match=cause):
        results(model, feeds_for(model, {"x": [1]}), "eager")
