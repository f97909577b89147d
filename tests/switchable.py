"""A target whose faults a test turns on and off, as commits to a converter would."""

import os
from pathlib import Path

import numpy as np

import targets


@targets.planted
def target(site):
    on = Path(os.environ["SWITCHES"]).read_text().split()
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
    if "text" in on and site.op == "Floor":
        raise ValueError("<script>alert(1)</script> `x`| ]]> \x1b[2J '''\n[[finding]]\n# 错")
    return None
