"""The run.py beside an export: its input names, and the Paddle Inference settings it needs."""

from __future__ import annotations

from pathlib import Path

import onnx_ir as ir

_SCRIPT = '''\
"""Runs the model in this folder on Paddle Inference. It does not need convfuzz."""

from pathlib import Path

import numpy as np
import paddle
import paddle.inference

# Names, dtypes and shapes, in the order that the model takes them. None is a dynamic size.
# Paddle takes and gives bfloat16 as its bits in a uint16 array.
INPUTS = {{
{inputs}}}
OUTPUTS = {outputs!a}


def load():
    """A function from a dict of input arrays to the list of output arrays."""
    folder = Path(__file__).resolve().parent
    weights = folder / "model.pdiparams"
    config = paddle.inference.Config(
        str(folder / "model.json"), str(weights) if weights.exists() else ""
    )
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)

    def run(feeds):
        tensors = [paddle.to_tensor(np.asarray(feeds[name], INPUTS[name][0])) for name in INPUTS]
        return [output.numpy() for output in predictor.run(tensors)]

    return run


if __name__ == "__main__":
    # Replace these with real inputs.
    feeds = {{
        name: np.ones([1 if size is None else size for size in shape], dtype)
        for name, (dtype, shape) in INPUTS.items()
    }}
    for name, output in zip(OUTPUTS, load()(feeds)):
        print(ascii(name), output.dtype, output.shape)
'''


def may_replace(path: Path) -> bool:
    """A run.py that no export wrote is the user's own program."""
    return not path.is_file() or _SCRIPT.partition("\n")[0].encode() in path.read_bytes()


def run_script(graph: ir.Graph) -> str:
    lines = []
    for value in graph.inputs:
        assert value.dtype is not None and value.shape is not None
        dtype = value.dtype.numpy().name.replace("bfloat16", "uint16")
        shape = [size if isinstance(size, int) and size >= 0 else None for size in value.shape]
        lines.append(f"    {value.name!a}: ({dtype!r}, {shape}),\n")
    return _SCRIPT.format(inputs="".join(lines), outputs=[value.name for value in graph.outputs])
