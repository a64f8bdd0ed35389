"""Sequences, optionals and strings, which the host holds."""

import random
import re

import numpy as np
import onnx
import pytest
from onnx import helper

import roost
from roost import backend
from support import counting, make_model, node, normal, run_python

TENSOR = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(TENSOR)
OPTIONAL = helper.make_optional_type_proto(TENSOR)


def typed_model(nodes, inputs, outputs):
    ports = ([helper.make_value_info(*item) for item in side.items()] for side in (inputs, outputs))
    graph = helper.make_graph(nodes, "test", *ports)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    return model.SerializeToString()


def typed_session(nodes, inputs, outputs, device):
    return roost.Session(typed_model(nodes, inputs, outputs), device)


def appending(device):
    nodes = [node("Neg", "x", "minus"), node("SequenceInsert", "list minus", "longer")]
    return typed_session(nodes, {"list": SEQUENCE, "x": TENSOR}, {"longer": SEQUENCE}, device)


def test_a_sequence_is_fed_back_with_no_plan_and_no_transfer(device):
    session = appending(device)
    assert [(value.sequence, value.optional) for value in session.inputs] == [(1, 0), (0, 0)]
    x = roost.tensor(normal(20), device)
    (parts,) = session.run({"list": [], "x": x})
    with counting(device) as change:
        for _ in range(4):
            (parts,) = session.run({"list": parts, "x": x})
    moved = change["bytes_to_host"] + change["bytes_to_device"] + change["bytes_copied"]
    assert (change["plans_compiled"], moved) == (0, 0)
    np.testing.assert_array_equal(parts, [-normal(20)] * 5)
    assert 'The host runs node "longer" (SequenceInsert)' in session.explain({"list": [], "x": x})


def test_sequences_that_share_tensors_change_apart(device):
    draw = random.Random(0)
    numbers = {f"x{i}": np.float32([i]) for i in range(120)}
    lists, nodes, places = {"list": [-1.0, -2.0, -3.0]}, [], {}
    for i in range(len(numbers)):
        source = draw.choice(list(lists)[-3:])
        made = lists[f"list{i}"] = list(lists[source])
        erases = made and draw.random() < 0.4
        last = len(made) - bool(erases)
        place = places[f"at{i}"] = draw.choice([0, last, last, last // 2])
        if erases:
            del made[place]
            nodes.append(node("SequenceErase", f"{source} at{i}", f"list{i}"))
        else:
            made.insert(place, i)
            nodes.append(node("SequenceInsert", f"{source} x{i} at{i}", f"list{i}"))
    constants = [node("Constant", "", name, value_int=place) for name, place in places.items()]
    inputs = {"list": SEQUENCE} | dict.fromkeys(numbers, TENSOR)
    session = typed_session(constants + nodes, inputs, dict.fromkeys(lists, SEQUENCE), device)
    results = session.run({"list": [np.float32([v]) for v in lists["list"]], **numbers})
    assert [[part.numpy().item() for part in parts] for parts in results] == list(lists.values())


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (normal(2), "a sequence is a list"),
        (None, "a sequence is a list"),
        ([np.arange(2)], "int64"),
    ],
)
def test_a_bad_sequence_is_refused(parts, message, device):
    with pytest.raises(roost.Error, match=f'input "list".*{message}'):
        appending(device).run({"list": parts, "x": normal(2)})


def test_an_optional_may_be_none_or_left_out(device):
    session = typed_session([node("Identity", "x", "y")], {"x": OPTIONAL}, {"y": OPTIONAL}, device)
    assert session.run({})[0] is None and session.run({"x": None})[0] is None
    np.testing.assert_array_equal(session.run({"x": normal(3)})[0], normal(3))


def test_the_command_line_lists_a_sequence(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(
        typed_model([node("SplitToSequence", "x", "y")], {"x": TENSOR}, {"y": SEQUENCE})
    )
    printed = run_python("-m", "roost", "run", path, "--device", "cpu", "--shape", "x=2").stdout
    assert "y.0: float32 [1]" in printed and "y.1: float32 [1]" in printed


def test_strings_meet_numbers(device):
    nodes = [
        node("Constant", "", "point", value_string=".5"),
        node("StringConcat", "x point", "text"),
        node("Cast", "text", "number", to=onnx.TensorProto.FLOAT),
        node("Equal", "x skipped", "skip"),
        node("Where", "skip zero number", "kept"),
        node("Cast", "kept", "y", to=onnx.TensorProto.STRING),
        node("Shape", "text", "shape"),
    ]
    weights = {"skipped": np.array(["7"], object), "zero": np.float32(0)}
    model = make_model(nodes, {"x": (object, ["n"])}, {"y": object, "shape": np.int64}, weights)
    session = roost.Session(model, device)
    y, shape = session.run({"x": np.array(["1", "7", "-20"])})
    assert (y.numpy().tolist(), shape.numpy().tolist()) == (["1.5", "0", "-20.5"], [3])
    with pytest.raises(roost.Error, match=r'"one\.5" is not a number'):
        session.run({"x": np.array(["one"])})


def test_the_backend_api_does_not_round_an_optional_input():
    model = typed_model([node("OptionalGetElement", "x", "y")], {"x": OPTIONAL}, {"y": TENSOR})
    with pytest.raises(roost.Error, match="float64"):
        backend.run_model(onnx.load_from_string(model), {"x": np.ones(2)})


def test_a_numeric_op_refuses_strings():
    with pytest.raises(roost.Error, match=r"\(Neg\): it cannot compute on strings"):
        backend.run_node(node("Neg", "x", "y"), [np.array(["a"], object)])


def test_case_changes_beyond_ascii():
    lower = node("StringNormalizer", "x", "y", case_change_action="LOWER", stopwords=["ÜBER"])
    (y,) = backend.run_node(lower, [np.array(["über", "ЖÉ中😀"], object)])
    assert y.tolist() == ["жé中😀"]


def full_match(pattern, texts):
    matching = node("RegexFullMatch", "x", "y", pattern=pattern)
    return backend.run_node(matching, [np.array(texts, object)])[0].tolist()


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "a*b?",
        "(a|b|)+é",
        r"[^a\d]{2,}",
        r"(?:a{1,2}?.){2}",
        r"\w+\b.\S*$",
        r"^[]a-b-]*\B",
        "a{",
    ],
)
def test_regular_expressions_agree_with_python(pattern):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("aabé1 -{"), 1 + i % 5)) for i in range(2000)]
    assert full_match(pattern, texts) == [bool(re.fullmatch(pattern, t, re.ASCII)) for t in texts]


def test_a_pattern_has_flags_and_unicode_classes():
    assert full_match(r"(?i)\p{Greek}+[[:digit:]]é", ["λΩ1É", "a1é"]) == [True, False]


def test_no_text_makes_a_pattern_slow():
    assert full_match("(a*)*b", ["a" * 200_000, "b"]) == [False, True]


@pytest.mark.parametrize("pattern", ["(a", "a)", "*", "[a", r"(a)\1", "(?=a)a", "(a{999}){999}"])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(roost.Error, match=r"pattern|escape"):
        full_match(pattern, ["a"])
