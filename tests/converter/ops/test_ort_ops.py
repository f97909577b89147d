"""onnxruntime's ops as its tools combine them, exported once and run at several sizes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import convfuzz
from convfuzz.converter.errors import UnsupportedError
from convfuzz.converter.inference import predictor
from models import assert_gives, parsed, results

DECODER = """(int64[b,s] ids, float[b,1,p,16] past_k, float[b,1,p,16] past_v, int32[b] last,
    int32 total) => (float[b,s,32] y, float[b,1,t,16] k, float[b,1,t,16] v) {
    x = com.microsoft.GatherBlockQuantized <block_size = 16> (table, ids, table_scales)
    n = SimplifiedLayerNormalization(x, gamma)
    qkv = com.microsoft.MatMulNBits <K = 32, N = 64, block_size = 16> (n, w, w_scales)
    a, k, v = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, do_rotary = 1>
        (qkv, , , past_k, past_v, last, total, cos, sin)
    y = com.microsoft.SkipSimplifiedLayerNormalization(a, x, gamma)
}"""

ENCODER = """(int32[b,s] ids, int32[b,s] mask) => (float[b,s,32] y) {
    x, ends = com.microsoft.EmbedLayerNormalization(ids, , words, words, , gamma, gamma, mask)
    a = com.microsoft.Attention <num_heads = 4> (x, qkv, bias, ends)
    g = com.microsoft.BiasGelu(a, gamma)
    y = com.microsoft.SkipLayerNormalization(g, x, gamma, gamma)
}"""

HYBRID = """(float[1,s,16] x, int64[3,1,s] places, float[1,16,2] conv, float[1,2,8,8] state)
    => (float[1,s,16] y, float[1,16,2] next_conv, float[1,2,8,8] next_state)
    <int64[2] rows = {-1, 4}, int64[1] last = {-1}> {
    t = Transpose <perm = [0, 2, 1]> (x)
    c, next_conv = com.microsoft.CausalConvWithState <activation = "silu"> (t, taps, , conv)
    v = Transpose <perm = [0, 2, 1]> (c)
    narrow = MatMul(v, to_keys)
    k = com.microsoft.MRotaryEmbedding <num_heads = 1, mrope_section = [2, 1, 1], mrope_layout = 1>
        (narrow, places, cos, sin)
    a = MatMul(x, to_gates)
    decay, beta = com.microsoft.LinearAttentionGate(a, rates, rates, a)
    o, next_state = com.microsoft.LinearAttention <q_num_heads = 1, kv_num_heads = 2>
        (k, k, v, state, decay, beta)
    n = com.microsoft.GatedRMSNorm(o, gamma, x)
    logits = MatMul(x, router)
    flat = Reshape(logits, rows)
    e = com.microsoft.QMoE <k = 2, activation_type = "swiglu", swiglu_fusion = 1, block_size = 16>
        (n, flat, up, up_scales, , down, down_scales)
    gate = ReduceMean(a, last)
    y = com.microsoft.GatedAdd(e, n, gate)
}"""


def with_weights(graph, **shapes):
    """A name in `shapes` gets bytes if its shape is a list, and floats if it is a tuple."""
    model, random = parsed(graph, 21), np.random.default_rng(1)
    for name, shape in shapes.items():
        bytes_ = isinstance(shape, list)
        array = random.integers(256, size=shape) if bytes_ else random.uniform(-0.3, 0.3, shape)
        tensor = numpy_helper.from_array(array.astype("uint8" if bytes_ else "float32"), name)
        model.graph.initializer.append(tensor)
    return model


def checked_runner(model, folder):
    """A function that gives onnxruntime's results, once both ways of running agree with them."""
    convfuzz.export(model, folder)
    exported, eager = predictor(folder), convfuzz.backend.prepare(model)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(**feeds):
        expected = session.run(None, feeds)
        for actual in (eager.run(feeds), exported(list(feeds.values()))):
            for got, want in zip(actual, expected, strict=True):
                np.testing.assert_allclose(got, want, atol=1e-4, strict=True)
        return expected

    return run


def test_a_decoder_reads_a_prompt_and_then_single_tokens(tmp_path):
    weights = {"table": [10, 16], "table_scales": (10, 2), "w": [64, 2, 8], "w_scales": (64, 2)}
    model = with_weights(DECODER, **weights, gamma=(32,), cos=(8, 8), sin=(8, 8))
    run = checked_runner(model, tmp_path)
    k = v = np.zeros((2, 1, 0, 16), np.float32)

    for ids in ([[1, 2, 3], [4, 5, 6]], [[7], [8]], [[9], [0]]):
        total = np.array(k.shape[2] + len(ids[0]), np.int32)
        last = np.full(2, total - 1)
        _, k, v = run(ids=np.array(ids), past_k=k, past_v=v, last=last, total=total)

    assert k.shape == (2, 1, 5, 16)


def test_a_sliding_cache_attends_like_a_whole_one(tmp_path):
    graph = """(float[1,s,8] x, float[1,1,p,8] past_k, float[1,1,p,8] past_v, int32[1] last,
        int32 total) => (float[1,s,8] y, float[1,1,t,8] k, float[1,1,t,8] v) {{ n = Neg(x)
        y, k, v = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1,
            local_window_size = 3, sliding_window_cache = {}> (x, x, n, past_k, past_v, last, total)
    }}"""
    whole = onnxruntime.InferenceSession(parsed(graph.format(0), 21).SerializeToString())
    convfuzz.export(parsed(graph.format(1), 21), tmp_path)
    sliding, random, total = predictor(tmp_path), np.random.default_rng(0), 0
    theirs, ours = np.zeros((2, 1, 1, 0, 8), "f"), np.full((2, 1, 1, 5, 8), np.nan, "f")

    for length in (2, 1, 1, 1, 1, 7, 1, 1):
        x, total = random.standard_normal((1, length, 8), "f"), total + length
        lengths = np.array([total - 1], np.int32), np.array(total, np.int32)
        names = (info.name for info in whole.get_inputs())
        expected, *theirs = whole.run(None, dict(zip(names, [x, *theirs, *lengths], strict=True)))
        actual, *ours = sliding([x, *ours, *lengths])

        np.testing.assert_allclose(actual, expected, atol=1e-5)
        rows = total if total <= 5 else 3 + (total - 3) % 3
        np.testing.assert_array_equal(ours[0][:, :, :rows], theirs[0][:, :, -rows:])


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_padding_that_sees_no_key_gives_zeros_also_in_a_layer_that_shares_a_cache(hidden, tmp_path):
    graph = """(float[1,s,8] x, float[1,0,8] none, float[1,1,s,s] bias)
        => (float[1,s,8] h, float[1,s,8] y) <int32[1] last = {2}, int32 total = {3}> {
        h, k, v = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
            (x, x, x, , , last, total, , , , bias)
        y = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
            (h, none, none, k, v, last, total, , , , bias) }"""
    x = np.random.default_rng(0).standard_normal((1, 3, 8), "f")
    bias = np.tile(np.array([hidden, 0, 0], "f"), (1, 1, 3, 1))

    h, y = checked_runner(parsed(graph, 21), tmp_path)(x=x, none=x[:, :0], bias=bias)

    assert not h[0, 0].any() and np.isfinite(y).all()


def test_a_first_token_that_sees_no_key_is_not_zeroed(tmp_path):
    graph = """(float[1,s,8] x, float[1,1,s,s] bias, int32[1] last, int32 total)
        => (float[1,s,8] y) {
        y, k, v = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
            (x, x, x, , , last, total, , , , bias) }"""
    x, bias = np.ones((1, 1, 8), "f"), np.full((1, 1, 1, 1), np.finfo("f").min)
    run = checked_runner(parsed(graph, 21), tmp_path)

    (y,) = run(x=x, bias=bias, last=np.int32([0]), total=np.array(1, np.int32))

    np.testing.assert_array_equal(y, x)


def test_a_hybrid_decoder_with_experts_carries_its_states(tmp_path):
    experts = {"up": [4, 32, 8], "up_scales": (4, 32, 1), "down": [4, 16, 8]}
    experts |= {"down_scales": (4, 16, 1), "router": (16, 4)}
    mixing = {"taps": (16, 1, 3), "to_keys": (16, 8), "to_gates": (16, 2), "rates": (2,)}
    model = with_weights(HYBRID, **experts, **mixing, gamma=(8,), cos=(8, 4), sin=(8, 4))
    run, random = checked_runner(model, tmp_path), np.random.default_rng(0)
    conv, state = np.zeros((1, 16, 2), np.float32), np.zeros((1, 2, 8, 8), np.float32)

    for length in (5, 1, 1):
        x, places = (
            random.standard_normal((1, length, 16), "f"),
            random.integers(8, size=(3, 1, length)),
        )
        _, conv, state = run(x=x, places=places, conv=conv, state=state)

    assert state.any()


def test_a_model_in_the_nchwc_layout_is_told_how_to_save_it():
    model = parsed("(float[1] x) => (float[1] y) { y = com.microsoft.nchwc.ReorderInput(x) }")

    with pytest.raises(UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        convfuzz.convert(model)


def test_an_encoder_takes_padded_batches_of_any_size(tmp_path):
    model = with_weights(ENCODER, words=(10, 32), gamma=(32,), qkv=(32, 96), bias=(96,))
    run = checked_runner(model, tmp_path)

    for ids in ([[1, 2, 3, 0], [4, 0, 0, 0]], [[5]]):
        run(ids=np.array(ids, np.int32), mask=np.sign(ids).astype(np.int32))


@pytest.mark.parametrize(
    ("node", "named"),
    [
        ("Attention <num_heads = 1, do_rotary = 1> (x, x)", "the attribute do_rotary"),
        ("Gelu <invented = 1> (x)", "the attribute invented"),
        ("MultiHeadAttention <num_heads = 1> (x, x, x, , , , , , n)", "past_sequence_length"),
        ("MultiHeadAttention <num_heads = 1> (x)", "packed QKV"),
        ('FusedConv <activation = "Mish"> (x, x)', "activation Mish"),
    ],
)
def test_what_a_lowering_lacks_is_refused_by_name(node, named):
    model = parsed(f"(float[1,1,1] x, int32 n) => (float[1,1,1] y) {{ y = com.microsoft.{node} }}")
    feeds = {"x": np.ones((1, 1, 1), np.float32), "n": np.array(0, np.int32)}

    with pytest.raises(UnsupportedError, match=named):
        results(model, feeds, "eager")


def test_a_float8_table_is_gathered_with_one_scale():
    model = parsed(
        """(int64[2] i) => (float[2,2] y) <float[1,1] s = {0.5}>
        { y = com.microsoft.GatherBlockQuantized <block_size = 0> (t, i, s) }"""
    )
    table = onnx.helper.make_tensor("t", onnx.TensorProto.FLOAT8E4M3FN, [2, 2], [1, 2, -3, 0.5])
    model.graph.initializer.append(table)

    for mode in ("eager", "export"):
        [y] = results(model, {"i": np.array([-1, 2])}, mode)
        assert y.tolist() == [[-1.5, 0.25], [0, 0]]


def test_a_quantised_average_counts_what_ceil_mode_adds():
    graph = """(uint8[1,1,3] x, float s, uint8 z) => (uint8[1,1,2] y) {
        y = com.microsoft.QLinearAveragePool
            <kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1>
            (x, s, z, s, z)
    }"""
    assert_gives(graph, {"x": [2, 4, 8], "s": 1, "z": 0}, [[[[3, 4]]]])
