"""The table of onnxruntime's ops says what onnxruntime says."""

import onnx
import pytest
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from convfuzz_schemas import contrib_ops, domain_and_type, onnx_schema, op_name


def test_the_table_matches_onnxruntime():
    theirs = {(s.domain, s.name): s for s in get_all_operator_schema() if s.since_version == 1}
    for op in contrib_ops():
        ours, other = onnx_schema(op, 7), theirs[domain_and_type(op)]
        for side in ("inputs", "outputs"):
            assert [(p.name, p.option.name, set(p.types)) for p in getattr(ours, side)] == [
                (p.name, p.option.name, set(p.types)) for p in getattr(other, side)
            ], op
        assert ours.attributes.keys() == other.attributes.keys(), op
        for name, attribute in ours.attributes.items():
            wanted = other.attributes[name]
            default = onnx.AttributeProto.FromString(wanted._default_value)
            assert (attribute.type.name, attribute.required) == (wanted.type.name, wanted.required)
            for field in ("type", "i", "f", "s"):
                assert getattr(attribute.default_value, field) == getattr(default, field), op


@pytest.mark.parametrize(
    ("domain", "op_type", "opset", "name"),
    [
        ("ai.onnx", "Gelu", 20, "Gelu"),
        ("com.microsoft", "Gelu", 20, "com.microsoft.Gelu"),
        ("", "LayerNormalization", 17, "LayerNormalization"),
        ("", "LayerNormalization", 16, "onnxruntime.LayerNormalization"),
    ],
)
def test_an_op_has_one_name(domain, op_type, opset, name):
    assert op_name(helper.make_node(op_type, [], [], domain=domain), opset) == name
    assert onnx_schema(name, opset).name == op_type
