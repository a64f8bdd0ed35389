"""A node may have the inputs and attributes that ONNX gives its op, and no others."""

import collections

import numpy as np
import onnx.defs
import pytest
from onnx import helper

import roost
from support import make_model, node

NEWEST_OPSET = 29
VARIADIC = 99


def complaint(op, inputs, attributes):
    nodes = [helper.make_node(op, ["x"] * inputs, ["y"], **dict.fromkeys(attributes, 1))]
    model = make_model(nodes, {"x": np.float32}, {"y": np.float32}, opset=NEWEST_OPSET)
    try:
        roost.Session(model, "cpu")
    except roost.Error as error:
        return str(error)
    return ""


def test_every_op_takes_what_its_schemas_list_and_no_more():
    schemas = collections.defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain == "" and schema.since_version <= NEWEST_OPSET:
            schemas[schema.name].append(schema)
    supported = [op for op in schemas if "ops that are not supported" not in complaint(op, 0, [])]
    assert len(supported) > 180
    for op in supported:
        inputs = min(max(schema.max_input for schema in schemas[op]), VARIADIC)
        attributes = [name for schema in schemas[op] for name in schema.attributes]
        assert complaint(op, inputs, [*attributes, "__note"]) == "", op
        assert f'({op}): attribute "stray"' in complaint(op, inputs, ["stray"])
        assert ("is not supported" in complaint(op, VARIADIC, [])) == (inputs < VARIADIC), op


@pytest.mark.parametrize(
    "bad, message",
    [
        (node("Add", "x x x", "y"), r'\(Add\): input 2 \("x"\) is not supported'),
        (node("Gelu", "x x", "y", domain="com.microsoft"), r"\(Gelu\): input 1"),
        (node("SimplifiedLayerNormalization", "x x", "y", eps=1), 'attribute "eps"'),
        (node("Softmax", "x", "y", axes=[0]), r'\(Softmax\): attribute "axes" is not supported'),
    ],
)
def test_the_error_names_the_node_and_the_cause(bad, message):
    with pytest.raises(roost.Error, match=message):
        roost.Session(make_model([bad], {"x": np.float32}, {"y": np.float32}), "cpu")
