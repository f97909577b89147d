"""The files of a written package."""

from __future__ import annotations

import errno
import inspect
import os
import pickle
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from convfuzz.converter.errors import blaming_the_model
from convfuzz.converter.frontend.loading import ModelSource
from convfuzz.converter.frontend.passes.choose_weights import Trainable
from convfuzz.converter.frontend.preparation import prepared, without_collections
from convfuzz.converter.layer import ConvertedModel
from convfuzz.converter.overwriting import OF_SOURCE, replacing_own_files
from convfuzz.converter.source import names
from convfuzz.converter.source.classes import Classes
from convfuzz.converter.source.copying import copied
from convfuzz.converter.source.facts import Facts, declared
from convfuzz.converter.source.nesting import nested
from convfuzz.converter.source.program import Weight, literal
from convfuzz.converter.source.support import saving
from convfuzz.converter.source.translation import HELPERS, Function, Translation
from convfuzz.converter.tensor import dtypes
from convfuzz.converter.tensor.mode import eagerly

_WEIGHTS = "model.pdparams"
_IMPORTS = (
    {"math": "import math", "Path": "from pathlib import Path"},
    {
        "paddle": "import paddle",
        "F": "import paddle.nn.functional as F",
        "nn": "from paddle import nn",
    },
    {"ops": "from . import ops", "refuse_jit_save": "from .saving import refuse_jit_save"},
)
_INIT = '''\
"""A Paddle model, converted from ONNX. It needs only Paddle and NumPy."""

from .model import Model, load

__all__ = ["Model", "load"]
'''
_LOAD = f'''\
def load():
    """The model in eval mode, with its weights. One that no longer fits is left out."""
    model = Model()
    model.set_state_dict(paddle.load(str(Path(__file__).with_name("{_WEIGHTS}"))))
    return model.eval()
'''
_OPS = '''\
"""The ONNX ops for which Paddle has no exact function, with their versions and defaults."""

'''


def write_source(
    model: ModelSource | ConvertedModel,
    directory: str | os.PathLike[str],
    *,
    trainable: Trainable = None,
) -> None:
    """Write a package whose `load()` gives the model as a `paddle.nn.Layer`.

    It replaces an earlier package in `directory` all at once, and other files stay. If it would
    replace a file that has been edited, it raises `FileExistsError`.
    `model` is a `ModelProto`, a path, or a layer from `convert`, whose current weights are saved.
    `trainable` is as for `convert`; a layer keeps its own choice.
    """
    write_package(model, Path(directory), trainable)


@blaming_the_model()
@without_collections()
def write_package(
    model: ModelSource | ConvertedModel, directory: Path, trainable: Trainable
) -> dict[str, Weight]:
    """Returns what each key of the state_dict holds."""
    if isinstance(model, ConvertedModel):
        plan = model.prepared.plan
        arrays = {value: dtypes.array_of(x) for value, x in model.stored_values().items()}
    else:
        is_name = isinstance(trainable, str) and trainable != "all"
        with eagerly():
            plan = prepared(model, trainable=[str(trainable)] if is_name else trainable).plan
        arrays = {v: v.const_value.numpy() for v in plan.captured if v.const_value is not None}
    translation = Translation(Facts(plan.graph, plan.opset, arrays))
    classes = Classes(nested(translation.model(plan.graph), arrays), arrays, _docstring(plan.graph))
    code = "\n\n\n".join([*classes.texts, _LOAD])
    weights = dict(classes.weights())
    with replacing_own_files(directory, OF_SOURCE) as folder:
        _write(folder / "__init__.py", _INIT)
        _write(folder / "model.py", _imports(code) + code)
        _write(folder / "saving.py", inspect.getsource(saving))
        _write_support(folder, translation.functions, code)
        _format(folder)
        # This is paddle.save's format. That warns of a model without weights.
        with (folder / _WEIGHTS).open("wb") as file:
            pickle.dump(_state(weights, arrays), file, protocol=4)
    return weights


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")


def _imports(code: str) -> str:
    used = set(re.findall(r"(?<![\w.])(\w+)[.(]", code))
    groups = ([line for name, line in group.items() if name in used] for group in _IMPORTS)
    return "".join("\n".join(lines) + "\n\n" for lines in groups if lines) + "\n"


def _docstring(graph: ir.Graph) -> str:
    def described(value: ir.Value, name: str) -> str:
        kind = declared(value)
        if kind.dtype is None:
            return f"        {name}"
        sizes = (
            str(size) if isinstance(size, int) else names.of_size(size.value)
            for size in value.shape or ()
        )
        shape = "..." if kind.shape is None else ", ".join(sizes)
        return f"        {name}: {kind.dtype.numpy().name}[{shape}]"

    sections = {"Inputs": graph.inputs, "Outputs": graph.outputs}
    texts = [
        "\n".join([f"    {title}:", *map(described, values, names.of_inputs(values))])
        for title, values in sections.items()
        if values
    ]
    return '"""Converted from ONNX.\n\n{}\n    """'.format("\n\n".join(texts))


def _write_support(folder: Path, functions: Mapping[str, Function], code: str) -> None:
    called = set(re.findall(r"\bops\.(\w+)", code))
    used = {name: functions[name] for name in sorted(called & functions.keys())}
    if not (helpers := called & HELPERS | ({"Op"} if used else set())):
        return
    copy = copied(frozenset(f.step.lowering for f in used.values()), frozenset(helpers))
    imported = (own if own == name else f"{own} as {name}" for name, own in copy.names.items())
    lines = [f"from .lowerings import {', '.join(imported)}", ""]
    lines += [f"{name} = {_op(function)}" for name, function in used.items()]
    _write(folder / "ops.py", _OPS + "\n".join(lines) + "\n")
    _write(folder / "lowerings.py", copy.text)
    for path in copy.data_files:
        (folder / path.name).write_bytes(path.read_bytes())


def _op(function: Function) -> str:
    step, signature = function.step, function.step.signature
    types = " -> ".join(
        ", ".join(variable + "!" * (variable in signature.only_bool) for variable in side)
        for side in (signature.input_types, signature.output_types)
    )
    arguments = [*map(literal, (step.info.op, step.info.version, types))]
    arguments += [f"{name}={literal(value)}" for name, value in function.defaults.items()]
    return f"Op({', '.join(arguments)})"


def _format(folder: Path) -> None:
    from ruff import find_ruff_bin  # Campaigns that write no source do not need it.

    files = sorted(path.name for path in folder.glob("*.py"))
    command = [find_ruff_bin(), "format", "--isolated", "--no-cache", "--quiet", *files]
    # Its threads would each take address space, of which a sandbox has little.
    environment = os.environ | {"RAYON_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise OSError(errno.EIO, f"ruff could not format the code: {done.stderr.strip()}")


def _state(
    weights: Mapping[str, Weight], arrays: Mapping[ir.Value, np.ndarray]
) -> dict[str, np.ndarray]:
    return {
        key: dtypes.paddle_bits(arrays[w.value].T if w.transposed else arrays[w.value])
        for key, w in weights.items()
    }
