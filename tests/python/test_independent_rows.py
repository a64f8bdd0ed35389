"""The proof that lets the server join requests. onnxruntime shows whether it was right."""

import numpy as np
import pytest

import roost
from roost import _core
from support import make_model, node, normal, reference_session

WEIGHTS = {
    **{f"i{n}": [n] for n in (0, 1, 2, 4)},
    "last": [-1],
    "far": [-1000],
    "zero": 0,
    "one": 1,
    "rows_of_4": [-1, 4],
    "rows_of_24": [-1, 24],
    "heads": [0, 0, 2, 2],
    "back": [-1, 6, 4],
    "steps_first": [6, -1, 4],
    "image": [-1, 2, 3, 4],
    "pads": [0, 1, 0, 0, 1, 0],
    "shift": [1, 0, 0, -1, 0, 0],
    "w": normal((4, 4)),
    "bias": normal((4,)),
    "filters": normal((3, 2, 3, 3)),
}
SWAP = {"perm": [1, 0, 2]}
INDEPENDENT = {
    "a layer": [
        node("MatMul", "x w", "a"),
        node("Add", "a bias", "b"),
        node("LayerNormalization", "b bias", "y"),
    ],
    "rows folded into a GEMM": [
        node("Reshape", "x rows_of_4", "a"),
        node("Gemm", "a w bias", "b"),
        node("Reshape", "b back", "y"),
    ],
    "steps first": [
        node("Transpose", "x", "a", **SWAP),
        node("Reshape", "a rows_of_4", "b"),
        node("Gemm", "b w bias", "c"),
        node("Reshape", "c steps_first", "d"),
        node("Transpose", "d", "y", **SWAP),
    ],
    "attention": [
        node("Reshape", "x heads", "a"),
        node("Transpose", "a", "q", perm=[0, 2, 1, 3]),
        node("Transpose", "a", "k", perm=[0, 2, 3, 1]),
        node("MatMul", "q k", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights q", "y"),
    ],
    "a convolution": [
        node("Reshape", "x image", "a"),
        node("Conv", "a filters", "b", pads=[1] * 4),
        node("MaxPool", "b", "c", kernel_shape=[2, 2]),
        node("GlobalAveragePool", "c", "y"),
    ],
    "the first token": [node("Gather", "x zero", "y", axis=1)],
    "a mean of tokens": [node("ReduceMean", "x i1", "y")],
    "tokens reversed": [node("Slice", "x last far i1 last", "y")],
    "padding": [node("Pad", "x pads", "y")],
    "a class token": [
        node("Shape", "x", "shape"),
        node("Expand", "bias shape", "a"),
        node("Concat", "a x", "y", axis=1),
    ],
    "the top two": [node("TopK", "x i2", "y where")],
}
DEPENDENT = {
    "a mean of rows": [node("ReduceMean", "x i0", "culprit"), node("Sub", "x culprit", "y")],
    "softmax": [node("Softmax", "x", "y", axis=0)],
    "running totals": [node("CumSum", "x zero", "y")],
    "the first row": [node("Slice", "x i0 i1 i0", "a"), node("Add", "x a", "y")],
    "rows reversed": [node("Slice", "x last far i0 last", "y")],
    "rows shifted": [node("Pad", "x shift", "y")],
    "rows reshuffled": [node("Transpose", "x", "a", **SWAP), node("Reshape", "a back", "y")],
    "rows reshuffled in one operand": [
        node("Transpose", "x", "a", **SWAP),
        node("Reshape", "a rows_of_4", "b"),
        node("Reshape", "x rows_of_4", "c"),
        node("Add", "b c", "d"),
        node("Reshape", "d back", "y"),
    ],
    "similarities": [
        node("Reshape", "x rows_of_24", "a"),
        node("Gemm", "a a", "b", transB=1),
        node("MatMul", "b a", "y"),
    ],
    "the number of rows": [
        node("Shape", "x", "a", end=1),
        node("Cast", "a", "b", to=1),
        node("Mul", "x b", "y"),
    ],
    "a row's position": [
        node("Shape", "x", "shape"),
        node("Gather", "shape zero", "n"),
        node("Range", "zero n one", "y"),
    ],
}


def model_of(nodes):
    dtype = np.int64 if nodes[-1].op_type == "Range" else np.float32
    weights = {name: WEIGHTS[name] for each in nodes for name in each.input if name in WEIGHTS}
    return make_model(nodes, {"x": (np.float32, ("n", "m", 4))}, {"y": dtype}, weights)


def analyze(nodes, shape=(1, 6, 4), most_rows=8):
    return _core.analyze_rows(roost.Session(model_of(nodes), "cpu")._core, [shape], most_rows)


def joining_is_harmless(nodes):
    x, reference = normal((3, 6, 4)), reference_session(model_of(nodes))
    alone = np.concatenate([reference.run(None, {"x": row[None]})[0] for row in x])
    return np.allclose(reference.run(None, {"x": x})[0], alone, atol=1e-4)


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proven_so(name):
    assert joining_is_harmless(INDEPENDENT[name])
    assert analyze(INDEPENDENT[name]).obstacle == ""


@pytest.mark.parametrize("name", DEPENDENT)
def test_dependent_rows_are_found_at_a_node(name):
    assert not joining_is_harmless(DEPENDENT[name])
    obstacle = analyze(DEPENDENT[name]).obstacle
    assert ('node "culprit"' if name == "a mean of rows" else 'node "') in obstacle


def test_a_model_with_segments_is_not_proven():
    nodes = [node("Unique", "x", "y", name="distinct")]
    assert 'segments, since node "distinct"' in analyze(nodes).obstacle


@pytest.mark.parametrize("nodes", [[node("Slice", "x i0 i4 i0", "y")], [node("Squeeze", "x", "y")]])
def test_a_proof_must_hold_for_every_number_of_rows(nodes):
    assert "number of rows" in analyze(nodes).obstacle


def test_an_analysis_covers_only_the_shapes_that_pass_its_guards():
    assert analyze(INDEPENDENT["attention"]).covers([(5, 77, 4)])
    # With any other length, the reshape cuts across rows.
    folded = INDEPENDENT["rows folded into a GEMM"]
    assert not analyze(folded).covers([(2, 3, 4)])
    assert analyze(folded, (2, 3, 4)).obstacle
    assert not analyze(folded, (2, 5, 4)).covers([(2, 6, 4)])
