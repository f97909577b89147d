"""The run.py beside an export: its input names, and the Paddle Inference settings it needs."""

from __future__ import annotations

from pathlib import Path

import onnx
from onnx import helper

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
    config.disable_onednn()  # It is wrong on NaN and on empty tensors.
    config.delete_pass("common_subexpression_elimination_pass")  # It loses equal outputs.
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


def write_run_script(model: onnx.ModelProto, folder: Path) -> None:
    weights = {tensor.name for tensor in model.graph.initializer}
    lines = []
    for info in model.graph.input:
        if info.name not in weights:
            declared = info.type.tensor_type
            dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type).name
            shape = [
                dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
                for dim in declared.shape.dim
            ]
            lines.append(
                f"    {info.name!a}: ({dtype.replace('bfloat16', 'uint16')!r}, {shape}),\n"
            )
    outputs = [info.name for info in model.graph.output]
    text = _SCRIPT.format(inputs="".join(lines), outputs=outputs)
    (folder / "run.py").write_text(text, encoding="ascii")
