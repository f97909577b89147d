"""Draws the sliding windows that convolution and pooling share, and reads them back from a node."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from convfuzz_strategies.drawing.node import NodeDraw
from convfuzz_strategies.traits.predicates import Facts
from convfuzz_strategies.traits.predicates import Predicate as P
from convfuzz_strategies.traits.view import NodeView, Tensor

SAME = ("SAME_UPPER", "SAME_LOWER")


class Axis(NamedTuple):
    """The windows along one axis."""

    size: int
    stride: int
    dilation: int
    kernel: int
    before: int
    after: int
    auto_pad: str = "NOTSET"
    ceil: bool = False

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def covered(self) -> int:
        """The size of a transposed convolution's output, before any padding."""
        return (self.size - 1) * self.stride + self.span

    @property
    def same_padding(self) -> int:
        """What the spec's formula gives for SAME, which is negative if elements are left over."""
        return self.span - (self.size - 1) % self.stride - 1

    @property
    def pads(self) -> tuple[int, int]:
        """Those in effect."""
        if self.auto_pad not in SAME:
            return self.before, self.after
        total = max(self.same_padding, 0)
        before = (total + (self.auto_pad == "SAME_LOWER")) // 2
        return before, total - before

    @property
    def room(self) -> int:
        """How far a window can move within the padded axis."""
        return self.size + sum(self.pads) - self.span

    @property
    def rounds_up(self) -> bool:
        """Whether `ceil_mode` adds a window to the formula's count."""
        return self.ceil and self.auto_pad not in SAME and self.room % self.stride != 0

    @property
    def drops_last(self) -> bool:
        """Whether, under `ceil_mode`, the last window would start past the input."""
        last = (self.room // self.stride + self.rounds_up) * self.stride
        return self.ceil and last >= self.size + self.pads[0]

    @property
    def windows(self) -> int:
        if self.auto_pad in SAME:
            return -(-self.size // self.stride)
        return self.room // self.stride + 1 + self.rounds_up - self.drops_last

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the padding."""
        return max((self.windows - 1) * self.stride - self.room, 0)

    def taps(self, window: int) -> list[int]:
        """The elements of the input that a window covers."""
        start = window * self.stride - self.pads[0]
        return [i for i in range(start, start + self.span, self.dilation) if 0 <= i < self.size]

    @property
    def has_blind_window(self) -> bool:
        windows = range(self.windows)  # Those in the middle of a long axis lie within it.
        return not all(self.taps(window) for window in (*windows[:16], *windows[16:][-16:]))


Rule = Callable[[Axis], bool]


def fits(axis: Axis) -> bool:
    return axis.auto_pad in SAME or axis.windows > 0


def image(node: NodeDraw, least_size: int = 1, **wanted: Any) -> Tensor:
    """The first operand. Most are 4-d, and large enough for several windows."""
    kind = node.pick("layout", ("any", "roomy", "image"), (1, 2, 9) if node.is_large else (3, 3, 4))
    wanted = {"longest": 513, **wanted}
    if kind == "any":
        return node.input(ranks=(3, 7), min_size=(0, 0, least_size), max_size=9, **wanted)
    ranks = (3, 5) if kind == "roomy" else (4, 4)
    return node.input(
        ranks=ranks, min_size=(1, 1, 3 if kind == "roomy" else 4), max_size=9, **wanted
    )


def draw_auto_pad(node: NodeDraw, needs_pads: bool = False) -> str:
    if not node.has("auto_pad"):
        return "NOTSET"
    options = {None: 10, "NOTSET": 2, "SAME_UPPER": 3, "SAME_LOWER": 3, "VALID": 2}
    if needs_pads:
        del options["VALID"]
    auto_pad = node.pick("auto_pad", list(options), list(options.values()))
    if auto_pad:
        node.set("auto_pad", auto_pad)
    return auto_pad or "NOTSET"


@functools.lru_cache(maxsize=4096)
def _candidates(
    size: int, limits: tuple[int, ...], auto_pad: str, ceil: bool, rule: Rule
) -> list[Axis]:
    strides, dilations, kernels, pads = limits
    ranges = [range(1, most + 1) for most in (strides, dilations, kernels)] + [range(pads + 1)] * 2
    axes = (Axis._make((size, *values, auto_pad, ceil)) for values in itertools.product(*ranges))
    return list(filter(rule, axes))


def draw_axes(
    node: NodeDraw,
    sizes: Sequence[int],
    rule: Rule = fits,
    auto_pad: str = "NOTSET",
    ceil: bool = False,
) -> list[Axis]:
    """Windows that meet the rule on each axis. Sets strides, dilations and pads, but no kernel."""
    given = {
        "strides": node.pick("strides.given", (False, True), (1, 3)),
        "dilations": node.has("dilations") and node.flag("dilations.given"),
        "pads": auto_pad == "NOTSET"
        and (0 in sizes or node.pick("pads.given", (False, True), (1, 3))),
    }
    # Taps and windows multiply over the axes, so more axes get smaller values.
    stride, dilation, kernel, pad = {1: (4, 3, 5, 3), 2: (3, 3, 4, 3), 3: (3, 2, 3, 2)}.get(
        len(sizes), (2, 2, 2, 1)
    )
    limits = (
        stride if given["strides"] else 1,
        dilation if given["dilations"] else 1,
        kernel,
        pad if given["pads"] else 0,
    )
    axes: list[Axis] = []
    for i, size in enumerate(sizes):
        left = _candidates(size, limits, auto_pad, ceil, rule)
        if not left:
            node.reject("no window suits this axis")
        for field in ("stride", "dilation", "kernel", "before", "after"):
            options = sorted({getattr(axis, field) for axis in left})
            # Real models mostly treat both ends and all axes alike.
            usual = left[0].before if field == "after" else axes and getattr(axes[-1], field)
            weights = [
                _weight(field, value, left[0]) * (1 + 2 * (value == usual)) for value in options
            ]
            if node.is_large and field == "kernel":
                weights = [
                    weight * (1 + 3 * (v == 3)) for v, weight in zip(options, weights, strict=True)
                ]
            value = node.pick(f"{field}[{i}]", options, weights)
            left = [axis for axis in left if getattr(axis, field) == value]
        axes.append(left[0])
    values = {
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
        "pads": [axis.before for axis in axes] + [axis.after for axis in axes],
    }
    for name in filter(given.get, given):
        node.set(name, values[name])
    return axes


def _weight(field: str, value: int, drawn: Axis) -> int:
    if field in ("before", "after"):
        return 1 if value >= drawn.kernel else 8
    return 2 if value in (2, 3) else 1


def axes_of(node: NodeView, kernel: Sequence[int] | None = None) -> list[Axis]:
    """The windows of a node over its first operand."""
    kernel = node.values("kernel_shape") if kernel is None else kernel
    rank = len(kernel)
    strides, dilations = (node.values(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.values("pads") or [0] * 2 * rank
    mode = node.get("auto_pad", "NOTSET"), bool(node.get("ceil_mode", 0))
    channels_last = node.get("channels_last", "Nhwc" in node.op)
    return [
        Axis(size, strides[i], dilations[i], kernel[i], pads[i], pads[rank + i], *mode)
        for i, size in enumerate(node.x.shape[1:-1] if channels_last else node.x.shape[2:])
    ]


def window_facts(node: NodeView) -> Facts:
    weight = node.get("W")
    kernel = node.values("kernel_shape") if weight is None else weight.shape[2:]
    lists = {"strides": 1, "dilations": 1, "pads": 2}
    if len(kernel) != node.x.ndim - 2 or any(
        len(node.values(name)) not in (0, times * len(kernel)) for name, times in lists.items()
    ):
        return {}
    axes = axes_of(node, kernel)
    return {
        P.IS.of("the padding of SAME", "odd"): any(
            axis.auto_pad in SAME and axis.pads[0] != axis.pads[1] for axis in axes
        ),
        P.HAS.of("ceil_mode", "a further window"): any(axis.rounds_up for axis in axes),
        P.IS.of("a pad", "as long as the kernel"): any(max(a.pads) >= a.kernel for a in axes),
        P.IS.of("the kernel", "larger than the input"): any(a.span > a.size for a in axes),
    }
