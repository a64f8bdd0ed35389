"""Maps as a model's inputs and outputs."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import roost
from support import make_model, node, normal

SCORES = normal((3, 2))
FLOAT, INT64, STRING = TensorProto.FLOAT, TensorProto.INT64, TensorProto.STRING


def map_type(key, value):
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))


def ml(op, inputs, outputs, **attributes):
    return node(op, inputs, outputs, domain="ai.onnx.ml", **attributes)


def zipping(labels):
    key, name = (STRING, "strings") if isinstance(labels[0], str) else (INT64, "int64s")
    nodes = [
        node("Neg", "x", "scores"),
        ml("ZipMap", "scores", "y", **{f"classlabels_{name}": labels}),
    ]
    model = onnx.load_from_string(make_model(nodes, {"x": (np.float32, [None, None])}, {}))
    kind = helper.make_sequence_type_proto(map_type(key, FLOAT))
    model.graph.output.append(helper.make_value_info("y", kind))
    return model.SerializeToString()


def reading(reader, key, value, result):
    model = onnx.load_from_string(make_model([reader], {}, {"y": result}))
    model.graph.input.append(helper.make_value_info("x", map_type(key, value)))
    return model.SerializeToString()


VECTORIZER = reading(ml("DictVectorizer", "x", "y", int64_vocabulary=[5, 2, 9]), INT64, FLOAT, "f4")


@pytest.mark.parametrize(("labels", "keys"), [([7, -1], "int64"), (["é", "b"], "string")])
def test_zip_map_gives_a_list_of_dicts(either, labels, keys):
    session = either.load(zipping(labels))
    (output,) = session.get_outputs()
    assert (output.type, output.shape) == (f"seq(map({keys},tensor(float)))", [])
    expected = [dict(zip(labels, row, strict=True)) for row in (-SCORES).tolist()]
    assert session.run(None, {"x": SCORES}) == [expected]
    assert session.run(None, {"x": SCORES[:0]}) == [[]]


def test_a_session_declares_and_gives_maps(device):
    session = roost.Session(zipping([7, -1]), device)
    (output,) = session.outputs
    assert (output.key_dtype, output.dtype, output.sequence) == (np.int64, np.float32, True)
    assert session.run({"x": SCORES})["y"][2] == {7: -SCORES[2, 0], -1: -SCORES[2, 1]}
    with pytest.raises(roost.Error, match=r"rows of 2 scores, not float32 \[2, 3\]"):
        session.run({"x": SCORES.T})


def test_maps_are_no_tensors_among_ort_values(ours):
    (value,) = ours.load(zipping([7, -1])).run_with_ort_values(None, {"x": ours.value(SCORES)})
    assert value.has_value() and not value.is_tensor() and not value.is_tensor_sequence()


def test_a_dict_is_vectorized(either):
    session = either.load(VECTORIZER)
    assert session.get_inputs()[0].type == "map(int64,tensor(float))"
    assert session.run(None, {"x": {9: 1.5, 5: -2.0, 4: 7.0}})[0].tolist() == [[-2, 0, 1.5]]


@pytest.mark.parametrize(
    ("attributes", "dtype", "expected"),
    [
        ({}, np.float32, [-2, 1.5]),
        ({"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 4}, np.int64, [0, -2, 0, 1]),
    ],
)
def test_a_dict_is_cast(either, attributes, dtype, expected):
    session = either.load(reading(ml("CastMap", "x", "y", **attributes), INT64, FLOAT, dtype))
    (y,) = session.run(None, {"x": {3: 1.5, 1: -2.0}})
    assert (y.dtype, y.tolist()) == (dtype, [expected])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (SCORES, "takes one dict, not this ndarray"),
        ([{}], "takes one dict, not this list"),
        ({"5": 1.0}, "takes int64 where it has '5'"),
        ({5: "1"}, "takes float32 where it has '1'"),
        ({2**70: 1.0}, "too large"),
    ],
)
def test_a_bad_map_is_refused(given, message):
    with pytest.raises(roost.Error, match=f'input "x".*{message}'):
        roost.Session(VECTORIZER, "cpu").run({"x": given})


def test_the_command_line_takes_and_gives_maps(shell, tmp_path):
    (tmp_path / "zip.onnx").write_bytes(zipping(["b", "a"]))
    (tmp_path / "dict.onnx").write_bytes(VECTORIZER)
    (tmp_path / "feed.json").write_text(json.dumps({"x": {"2": 4.0}}))
    assert list(shell.json("run zip.onnx --shape x=3,2")["outputs"]) == ["y.a", "y.b"]
    assert shell.json("compare zip.onnx --shape x=3,2")["agree"]
    assert shell.json("run dict.onnx --input feed.json")["outputs"]["y"]["max"] == 4
