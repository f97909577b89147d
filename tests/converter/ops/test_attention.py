import math

import numpy as np
import paddle
import pytest

import convfuzz
from convfuzz.converter.inference import predictor
from models import assert_gives, feeds_for, parsed, results

MASKED = (
    "(float[1,1,2,1] q, float[1,1,2,1] v, bool[2,2] m) => (float[1,1,2,1] y)"
    "{ y = Attention(q, q, v, m) }"
)


def test_masked_keys_do_not_leak_and_a_query_without_keys_gives_zero():
    assert_gives(MASKED, {"q": [1, 1], "v": [2, 1e38], "m": [1, 0, 0, 0]}, [[2, 0]], opset=23)


def test_a_query_without_keys_has_no_gradient():
    q, v = (paddle.to_tensor([[[[1.0], [2.0]]]], stop_gradient=False) for _ in range(2))
    mask = paddle.to_tensor([[True, False], [False, False]])
    convfuzz.convert(parsed(MASKED, 23))(q, v, mask).sum().backward()
    assert q.grad.flatten().tolist() == [0, 0]
    assert v.grad.flatten().tolist() == [1, 0]


def test_the_default_scale_has_float64_precision():
    assert_gives(
        "(double[1,1,1,d] q, double[1,1,2,d] k, double[1,1,2,1] v) => (double[1,1,1,1] y)"
        "{ y = Attention(q, k, v) }",
        {"q": [[[[1, 0, 0]]]], "k": [[[[1, 0, 0], [0, 0, 0]]]], "v": [1, 0]},
        [1 / (1 + math.exp(-(3**-0.5)))],
        opset=23,
    )


def test_one_export_of_linear_attention_serves_every_length(tmp_path):
    graph = (
        "(float[1,t,1] x) => (float[1,t,1] y, float[1,1,1,1] s)"
        '{ y, s = LinearAttention<q_num_heads = 1, kv_num_heads = 1, update_rule = "linear">'
        "(x, x, x) }"
    )
    convfuzz.export(parsed(graph, 27), tmp_path)
    run = predictor(tmp_path)
    for length in (12, 0, 1):
        x = np.arange(1, length + 1, dtype=np.float32).reshape(1, length, 1)
        y, state = run([x])
        np.testing.assert_array_equal(y, x * (x * x).cumsum(1), strict=True)
        assert state.item() == (x * x).sum()


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Attention<q_num_heads = 3, kv_num_heads = 1>(x, x, x)", "not a multiple of 3"),
        ('Attention<q_num_heads = 1, kv_num_heads = 1>(x, x, x, "", "", "", n)', "out of range"),
        ("LinearAttention<q_num_heads = 1, kv_num_heads = 1>(x, x, x)", "needs decay"),
        ("RotaryEmbedding<num_heads = 1>(x, c, c, p)", "out of range"),
    ],
)
def test_refusals(node, message):
    outputs = "y, s" if node.startswith("Linear") else "y"
    model = parsed(
        "(float[1,1,d] x, float[2,1] c, int64[1,1] p, int64[1] n) => (float[1,1,d] y)"
        f"{{ {outputs} = {node} }}",
        27,
    )
    feeds = feeds_for(model, {"x": [[[1, 2]]], "c": [1, 1], "p": [2], "n": [2]})
    with pytest.raises(ValueError, match=message):
        results(model, feeds, "eager")
