"""The ops that must not reach oneDNN as they are. The first rule that fits an op rewrites it.

What hangs on more than one op has a pass of its own: stand_ins.py, layouts.py, aliases.py and
fusions.py.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import paddle

from convfuzz.converter.serving import program
from convfuzz.converter.serving.onednn import rewrites
from convfuzz.converter.serving.onednn.placement import (
    ARITHMETIC,
    NEED_ELEMENTS,
    ONEDNN,
    in_float64,
)
from convfuzz.converter.serving.onednn.site import Site, is_finite
from convfuzz.converter.serving.program import CONVOLUTIONS, Op
from convfuzz.converter.tensor.dtypes import WIDER, DType


@dataclass(frozen=True)
class Workaround:
    ops: Collection[str]
    rewrite: Callable[[Op], None]
    reason: str
    witness: str
    """An ONNX graph whose export meets the rule. The tests add the weights `w`, `b` and `big`."""
    when: Callable[[Site], bool] = lambda _: True
    dtype: DType | None = paddle.float32
    """Of the ops in question. None for any."""


_IMAGE = "(float[1,2,3,3] x) => (float[] y)"
_BRANCHES = (
    "then_branch = t () => (float[] c) {c = Conv(x, w)},"
    " else_branch = e () => (float[] d) {d = Neg(x)}"
)

WORKAROUNDS = (
    Workaround(
        ("cf.yield", "while", "array_write_", "builtin.combine"),
        rewrites.copy_operands,
        "Paddle passes these operands on in oneDNN's layout, to ops that take it for the plain one",
        f"(float[1,2,3,3] x, bool k) => (float[] y) {{y = If(k) <{_BRANCHES}>}}",
        lambda site: program.kind(site.op) != "builtin.combine" or not site.only_joins(),
        dtype=None,
    ),
    Workaround(
        ("full",),
        rewrites.fill_in_float64,
        "oneDNN has no tensors past rank 6",
        "(float[1] x) => (float[] y) <float[1,1,1,1,1,1,1] two = {2}> {y = Add(x, two)}",
        lambda site: site.is_deep,
    ),
    Workaround(
        ("cast",),
        rewrites.cast_by_complex,
        "oneDNN raises on an empty bfloat16",
        "(bfloat16[n] x) => (float[n] y) {y = Cast<to=1>(x)}",
        lambda site: site.result.dtype == paddle.float32,
        paddle.bfloat16,
    ),
    Workaround(
        ("cast",),
        rewrites.cast_by_float64,
        "oneDNN raises on an empty bfloat16, whatever it is cast to",
        "(bfloat16[n] x) => (bool[n] y) {y = Cast<to=9>(x)}",
        lambda site: site.result.dtype != paddle.float64,
        paddle.bfloat16,
    ),
    Workaround(
        ("cast",),
        rewrites.cast_by_float64,
        "A narrow result of oneDNN's may be overwritten, and aliases.py can copy only wide ones",
        "(float[n] x) => (bool[n] y) {y = Cast<to=9>(x)}",
        lambda site: site.result.dtype in WIDER,
    ),
    Workaround(
        ("reshape",),
        rewrites.resize,
        "oneDNN's reshape flushes subnormal numbers",
        "(int16[2,2] x) => (bfloat16[2,2] y) {y = BitCast<to=16>(x)}",
        lambda site: not site.context.differentiable,
        paddle.bfloat16,
    ),
    Workaround(
        ("exp",),
        rewrites.restore_nan,
        "oneDNN's exp makes NaN infinite",
        f"{_IMAGE} {{y = Exp(x)}}",
        lambda site: not site.is_deep,
    ),
    Workaround(
        ("reshape",),
        rewrites.resize,
        "oneDNN's reshape raises on an empty tensor, and is the slower unless it undoes a layout",
        "(float[n,2,3] x) => (float[] y) {y = Flatten(x)}",
        lambda site: (
            not site.context.differentiable
            and (
                site.may_be_empty or site.is_deep or not program.follows_a_convolution(site.read[0])
            )
        ),
    ),
    Workaround(
        ("nearest_interp",),
        rewrites.repeat_pixels,
        "Paddle cannot load oneDNN's interpolation",
        f'{_IMAGE} <float[4] s = {{1, 1, 2, 4}}> {{y = Resize(x, "", s)}}',
        lambda site: not site.may_be_empty,
    ),
    Workaround(
        ("transpose",),
        rewrites.trans_layout,
        "oneDNN's transpose only changes the strides, which some readers ignore",
        f"{_IMAGE} {{t = Transpose(x) y = Floor(t)}}",
    ),
    Workaround(
        ("max", "min"),
        rewrites.amax_or_amin,
        "oneDNN's reductions pass over NaN",
        f"{_IMAGE} {{y = ReduceMax(x)}}",
    ),
    Workaround(
        ("maximum",),
        rewrites.elu,
        "A maximum undoes oneDNN's layout and a relu drops NaN, but elu(x, 0) does neither",
        f"{_IMAGE} {{c = Conv(x, w) r = Relu(c) y = Conv(r, w)}}",
        Site.is_a_relu_in_layout,
    ),
    Workaround(
        ("clip",),
        rewrites.hardtanh,
        "oneDNN's clip drops NaN",
        f"{_IMAGE} <float low = {{0}}, float high = {{6}}> {{y = Clip(x, low, high)}}",
        lambda site: site.keeps_nan and None not in map(program.number, site.read[1:]),
    ),
    Workaround(
        ("round",),
        rewrites.rint,
        "oneDNN's round is a hundred times as slow as Paddle's",
        f"{_IMAGE} {{y = Round(x)}}",
        lambda site: not site.context.differentiable,
    ),
    Workaround(
        ("softmax",),
        rewrites.softmax_in_parts,
        "oneDNN's softmax gives 0 beside a NaN, and Paddle's own never gives 0",
        f"{_IMAGE} {{y = Softmax(x)}}",
        lambda site: site.keeps_nan,
    ),
    Workaround(
        ("bilinear_interp", "clip", "nearest_interp", "pad", "prelu", "softplus"),
        in_float64,
        "oneDNN's kernels for these do not load, drop NaN or misread a layout",
        f"{_IMAGE} {{y = Softplus(x)}}",
        lambda site: site.keeps_nan,
    ),
    Workaround(
        NEED_ELEMENTS,
        in_float64,
        "oneDNN raises or crashes on an empty tensor",
        "(float[n,2] x) => (float[] y) {y = Concat<axis=1>(x, x)}",
        lambda site: site.may_be_empty,
    ),
    Workaround(
        ONEDNN,
        in_float64,
        "oneDNN has no kernels past rank 6",
        "(float[1,1,1,1,1,2,3] x) => (float[] y) {y = Tanh(x)}",
        lambda site: site.is_deep,
    ),
    Workaround(
        CONVOLUTIONS | {"batch_norm", "layer_norm", "pool2d"},
        in_float64,
        "Paddle folds such an op on constants as it loads, and then forgets the result's layout",
        "(float[1] x) => (float[] y) {c = Conv(big, w) y = Add(c, x)}",
        lambda site: site.op.id() in site.context.constants,
    ),
    Workaround(
        ARITHMETIC,
        in_float64,
        "Along the last axis, oneDNN broadcasts fast only a scalar and whole channels",
        "(float[2,3,2,4] x, float[2,3,2,1] z) => (float[] y) {y = Mul(x, z)}",
        Site.broadcasts_slowly,
    ),
    Workaround(
        ("layer_norm",),
        in_float64,
        "oneDNN takes only the last axis, and ignores a scale that comes without a bias",
        "(float[3,2] x) => (float[] y) {y = LayerNormalization(x, b)}",
        lambda site: not site.is_a_plain_norm(),
    ),
    Workaround(
        ("pool2d",),
        in_float64,
        "oneDNN pools slowly in the plain layout",
        f"{_IMAGE} {{y = AveragePool<kernel_shape=[2,2]>(x)}}",
        lambda site: not program.follows_a_convolution(site.read[0]),
    ),
    Workaround(
        CONVOLUTIONS,
        in_float64,
        "oneDNN keeps the filter of the first run, and tells convolutions apart by their operands",
        "(float[1,2,3,3] x, float[2,2,1,1] f) => (float[] y) {y = Conv(x, f)}",
        lambda site: not site.has_its_own_constant_filter(),
    ),
    Workaround(
        ("conv2d",),
        rewrites.convolve_by_product,
        "oneDNN compiles a convolution and copies its filter for each new length of a signal",
        "(float[1,1,n] x) => (float[] y) <float[1,1,1] f = {2}> {y = Conv<pads=[1,0]>(x, f)}",
        Site.is_a_wide_signal,
    ),
    Workaround(
        ("conv2d",),
        rewrites.pad_first,
        "For each new width, oneDNN compiles kernels for every column of the padding",
        "(float[1,1,3,n] x, float[1,1,3,1] z) => (float[] y) <float[1,1,2,2] f = {1, 2, 3, 4}>"
        " {c = Concat<axis=3>(x, z) y = Conv<dilations=[1,8], pads=[1,5,0,3]>(c, f)}",
        Site.has_wide_pads,
    ),
    Workaround(
        ("conv2d_transpose",),
        in_float64,
        "oneDNN multiplies an infinite weight by the zeros between the strides too",
        "(float[1,1,1] x) => (float[] y) <float[1,1,3] f = {1, 2, inf}>"
        " {y = ConvTranspose<strides=[2]>(x, f)}",
        lambda site: not is_finite(site.read[1]),
    ),
    Workaround(
        ("gelu",),
        rewrites.gelu_by_erf,
        "With AVX-512, oneDNN's gelu makes infinity NaN",
        f"{_IMAGE} {{y = Gelu(x)}}",
        lambda site: site.keeps_nan and not site.op.attrs()["approximate"],
    ),
    Workaround(
        ("subtract",),
        rewrites.add_the_negative,
        "oneDNN reads the wrong numbers for [1, 1, w] minus [n, c, 1]",
        "(float[1,1,n] x, float[3,2,m] z) => (float[] y) {y = Sub(x, z)}",
        Site.may_subtract_planes_from_a_row,
    ),
    Workaround(
        ARITHMETIC,
        rewrites.equalise_ranks,
        "Paddle may hand oneDNN the axes of an operand of lower rank in the wrong places",
        "(float[1,1,1,2] x, float[2,2] z) => (float[] y) {y = Sub(x, z)}",
        lambda site: site.result.ndim > 3 and any(1 < x.ndim < site.result.ndim for x in site.read),
    ),
    Workaround(
        ("matmul",),
        rewrites.transpose_first,
        "With AVX-512, oneDNN reads memory that it has not filled in place of a transposed column",
        "(float[2,1] x, float[3,1] z) => (float[] y) {y = Gemm<transB=1>(x, z)}",
        lambda site: site.op.attrs()["transpose_y"] and site.read[1].shape[-1] in (1, -1),
    ),
)
