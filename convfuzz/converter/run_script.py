"""The run.py beside an export: it loads the model, and tries it on made-up inputs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from convfuzz.converter.frontend.input_roles import SIZES, InputRoles, is_mask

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

# For made-up inputs: the range of whole numbers, or the input and axis whose length one holds.
RANGES = {ranges!a}
LENGTHS = {lengths!a}


def load():
    """A function from a dict of input arrays to the list of output arrays."""
    folder = Path(__file__).resolve().parent
    weights = folder / "model.pdiparams"
    config = paddle.inference.Config(
        str(folder / "model.json"), str(weights) if weights.exists() else ""
    )
    config.disable_gpu()
    config.disable_glog_info()
    # oneDNN would keep kernels for every size that it meets.
    config.set_mkldnn_cache_capacity(1)
    predictor = paddle.inference.create_predictor(config)

    def run(feeds):
        arrays = [np.asarray(feeds[name], INPUTS[name][0]) for name in INPUTS]
        tensors = [paddle.to_tensor(array, place=paddle.CPUPlace()) for array in arrays]
        return [output.numpy() for output in predictor.run(tensors)]

    return run


def made_up(first, other):
    """Inputs with these sizes for the first axis and the others, where those are dynamic."""
    random, feeds = np.random.default_rng(0), {{}}
    for name, (dtype, shape) in INPUTS.items():
        sizes = [(other if i else first) if size is None else size for i, size in enumerate(shape)]
        if name in RANGES:
            feeds[name] = random.integers(*RANGES[name], sizes).astype(dtype)
        else:
            feeds[name] = random.standard_normal(sizes).astype(dtype)
    for name, (source, axis) in LENGTHS.items():
        feeds[name] = np.full_like(feeds[name], feeds[source].shape[axis])
    return feeds


if __name__ == "__main__":
    run = load()
    for sizes in {sizes}:
        feeds = made_up(*sizes)  # Replace these with real inputs.
        try:
            outputs = run(feeds)
            break
        except (RuntimeError, ValueError, IndexError) as error:
            refusal = error
    else:
        raise SystemExit(f"{{refusal}}\\nThe model refuses made-up inputs; give it real ones.")
    for name, array in [*feeds.items(), *zip(OUTPUTS, outputs)]:
        print(ascii(name), array.dtype, array.shape)
'''


def is_the_users_own(path: Path) -> bool:
    """A run.py that no export wrote is the user's own program."""
    return path.is_file() and _SCRIPT.partition("\n")[0].encode() not in path.read_bytes()


def run_script(inputs: Sequence[ir.Value], outputs: list[str], graph: onnx.GraphProto) -> str:
    """`graph` shows what the inputs are used for."""
    roles, lines, ranges, lengths = InputRoles(graph), [], {}, {}
    for value in inputs:
        assert value.name is not None and value.dtype is not None and value.shape is not None
        name, dtype = value.name, value.dtype.numpy()
        shape = [size if isinstance(size, int) and size >= 0 else None for size in value.shape]
        lines.append(f"    {name!a}: ({dtype.name.replace('bfloat16', 'uint16')!r}, {shape}),\n")
        if dtype.kind != "f" or is_mask(name, dtype):
            rows = None if is_mask(name, dtype) else roles.table_rows(name)
            ranges[name] = (0, min(rows, 127 << 8 * (dtype.itemsize > 1))) if rows else (1, 2)
        if dtype.kind in "iu" and (source := roles.length_of(name)):
            lengths[name] = source
    return _SCRIPT.format(
        inputs="".join(lines), outputs=outputs, ranges=ranges, lengths=lengths, sizes=SIZES
    )
