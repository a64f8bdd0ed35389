"""A node may have the inputs and attributes that ONNX gives its op, and no others."""

import collections
import re
from pathlib import Path

import numpy as np
import onnx.defs
import pytest
from onnx import helper
from onnxruntime.capi import _pybind_state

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
        assert "is not supported" not in complaint(op, inputs, [*attributes, "__note"]), op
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


def test_one_error_on_loading_lists_all_that_is_lacking():
    microsoft = {"domain": "com.microsoft"}
    nodes = [
        node("Unheard", "x", "a"),
        node("Softmax", "a", "b", axes=[0]),
        node("Attention", "b x x", "c", do_rotary=1, **microsoft),
        node("Attention", "c x x", "d", do_rotary=1, **microsoft),
        node("FusedGemm", "d x", "e", activation="Novel", **microsoft),
        node("Cast", "e", "y", to=onnx.TensorProto.COMPLEX64),
    ]
    with pytest.raises(roost.Error) as refusal:
        roost.Session(make_model(nodes, {"x": np.float32}, {"y": np.float32}), "cpu")
    for part in ("Unheard", '"axes"', "do_rotary = 1", "activation = Novel", "complex"):
        assert str(refusal.value).count(part) == 1, part


def test_an_attribute_that_a_function_passes_on_is_checked_on_loading():
    inner = node("MatMulNBits", "x x x", "y", domain="com.microsoft")
    inner.attribute.append(helper.make_attribute_ref("bits", onnx.AttributeProto.INT))
    call = node("Layer", "x", "y", domain="local", bits=3)
    model = onnx.load_from_string(make_model([call], {"x": np.float32}, {"y": np.float32}))
    opsets = [helper.make_opsetid("com.microsoft", 1)]
    model.functions.append(
        helper.make_function("local", "Layer", "x", "y", [inner], opsets, ["bits"])
    )
    with pytest.raises(roost.Error, match="bits = 3 is not supported, only 2, 4, 8"):
        roost.Session(model.SerializeToString(), "cpu")


# Attributes that hold text, and not one of a few choices.
FREE_TEXT = {"default_string", "delimiter", "equation", "locale", "pattern", "value_string"}


def test_no_op_leaves_an_unknown_choice_to_the_first_run():
    choices = {
        (schema.domain, schema.name, name)
        for schema in onnx.defs.get_all_schemas()
        for name, attribute in schema.attributes.items()
        if attribute.type == schema.AttrType.STRING and name not in FREE_TEXT
    }
    assert len(choices) > 40
    unchecked = set()
    for domain, op, name in choices:
        nodes = [node(op, "x", "y", domain=domain, **{name: "novel"})]
        model = onnx.load_from_string(
            make_model(nodes, {"x": "f4"}, {"y": "f4"}, opset=NEWEST_OPSET)
        )
        del model.opset_import[1:]
        try:
            roost.Session(model.SerializeToString(), "cpu")
            unchecked.add((op, name))
        except roost.Error as error:
            assert re.search("novel is not supported|ops that are not supported", str(error))
    assert not unchecked


def is_supported(domain, op):
    model = make_model(
        [node(op, "", "y", domain=domain)], {}, {"y": np.float32}, opset=NEWEST_OPSET
    )
    model = onnx.load_from_string(model)
    del model.opset_import[1:]  # Which stands for the domain's newest.
    try:
        roost.Session(model.SerializeToString(), "cpu")
    except roost.Error as error:
        return "ops that are not supported" not in str(error)
    return True


def test_the_page_of_operators_explains_each_op_that_only_onnxruntime_runs():
    page = Path(__file__).parents[2] / "docs" / "operators.md"
    if not page.parent.exists():
        pytest.skip("this copy of the tests came without docs/")
    table = page.read_text().split("## Not supported")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\S+)` \| (.+) \| (.+) \|$", table, re.MULTILINE)
    named = {(domain, op) for domain, ops, _ in rows for op in ops.split(", ")}
    kernels = {
        (kernel.domain or "ai.onnx", kernel.op_name)
        for kernel in _pybind_state.get_all_opkernel_def()
        if kernel.provider == "CPUExecutionProvider"
    }
    assert len(kernels) > 250
    lacking = {op for op in kernels | named if not is_supported(*op)}
    assert not lacking - named, "give these a lowering, or a reason in docs/operators.md"
    assert not named - lacking, "these run now"
