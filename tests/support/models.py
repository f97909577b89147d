"""Small models from text, and the builtin converter's results on them."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from convfuzz.verdicts.differences import difference
from convfuzz_strategies.cases.concrete import fed_inputs
from convfuzz_strategies.drawing.schemas import ir_version

MODES = ("eager", "export")


def parsed(graph, opset=21):
    extra = ', "com.microsoft" : 1' * ("com.microsoft." in graph)
    header = f'<ir_version: {ir_version(opset)}, opset_import: ["" : {opset}{extra}]>'
    return onnx.parser.parse_model(f"{header} g {graph}")


def typed(values, info):
    """The values with the dtype of a declared input or output, and its shape if that is fixed."""
    declared = info.type.tensor_type
    array = np.array(values, helper.tensor_dtype_to_np_dtype(declared.elem_type))
    fixed = all(dim.HasField("dim_value") for dim in declared.shape.dim)
    return array.reshape([dim.dim_value for dim in declared.shape.dim]) if fixed else array


def feeds_for(model, inputs):
    return {info.name: typed(inputs[info.name], info) for info in fed_inputs(model)}


def results(model, feeds, mode):
    import convfuzz
    from convfuzz.converter.inference import predictor

    if mode == "eager":
        return list(convfuzz.backend.prepare(model).run(feeds))
    with tempfile.TemporaryDirectory() as folder:
        convfuzz.export(model, folder)
        return predictor(Path(folder))(list(feeds.values()))


def assert_gives(graph, inputs, expected, opset=21):
    """The converter gives the expected values, eagerly and exported."""
    model = parsed(graph, opset)
    wanted = [typed(v, info) for v, info in zip(expected, model.graph.output, strict=True)]
    for mode in MODES:
        found = difference(results(model, feeds_for(model, inputs), mode), wanted)
        assert found is None, f"{mode}: {found.message}"
