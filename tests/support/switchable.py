"""A target whose faults a test turns on and off, as commits to a converter would."""

import itertools
import os
import re
from pathlib import Path

import numpy as np

import targets

_calls = itertools.count()


@targets.planted
def target(site):
    return _fault(site, Path(os.environ["SWITCHES"]).read_text().split())


@targets.planted
def older(site):
    return _fault(site, ["alpha", "dtype"])


def _fault(site, on):
    if called := os.environ.get("CALLED"):
        Path(called).touch()
    if "declining" in on:
        raise NotImplementedError("not today")
    if "alpha" in on and site.op == "LeakyRelu" and "alpha" not in site.attributes:
        return site.y + 1
    if "rank" in on and site.op == "LeakyRelu" and site.x.ndim == 3:
        return site.y - 1
    if "dtype" in on and site.op == "Neg" and site.x.dtype == np.int32:
        return site.y.astype(np.int64)
    if "pad" in on and site.op == "Pad" and site.x.dtype == np.float64:
        return site.y + 1
    if "joined" in on and site.op == "Concat" and site.x is None:
        return site.y + 1
    if "corners" in on and site.op == "NonMaxSuppression":
        flipped = "center_point_box" not in site.attributes and site.x[..., :2] > site.x[..., 2:]
        return site.y + 1 if np.any(flipped) else None
    if "names" in on and site.op == "Abs":
        if len({re.sub(r"\W", "_", name) for name in (*site.node.input, *site.node.output)}) > 1:
            raise ValueError("no such tensor")
        return site.y + 1
    if "raw" in on and site.op == "ConstantOfShape":
        return site.y + 1 if any(a.t.raw_data for a in site.node.attribute) else None
    if "crowded" in on and site.outputs > 2:
        raise IndexError("too many outputs")
    if "clipped" in on and site.op == "Mul":
        return np.minimum(site.y, site.y.dtype.type(12))
    if "repeated" in on and site.op == "Sub":
        if len(set(site.node.input)) > 1:
            raise ValueError("no such tensor")
        return site.y + 1
    if "worse" in on and site.op == "LeakyRelu" and "alpha" not in site.attributes:
        return site.y + 3
    if "raising" in on and site.op == "LeakyRelu" and "alpha" not in site.attributes:
        raise KeyError("alpha")
    if "wider" in on and site.op == "LeakyRelu":
        return site.y + 1
    if site.op == "Abs" and (f"abs-{site.x.dtype}" in on or f"abs-{site.opset}" in on):
        return site.y + 1
    if f"no-{site.x is not None and site.x.dtype}" in on:
        raise NotImplementedError("not this dtype")
    if "float64-raises" in on and site.x.dtype == np.float64:
        raise RuntimeError("no kernel")
    if "fifth" in on and site.op == "Relu" and next(_calls) % 5 == 4:
        return site.y + 1
    if "text" in on and site.op == "Floor":
        raise ValueError("<script>alert(1)</script> `x`| ]]> \x1b[2J '''\n[[finding]]\n# 错")
    return None
