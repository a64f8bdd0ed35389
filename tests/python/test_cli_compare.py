"""`roost compare`. A random op stands in for a wrong kernel: no two engines draw alike."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from roost._cli import divergence
from roost._cli.compare import DIVERGED
from roost._cli.difference import Judge
from support import make_model, node, normal
from test_segments import branching_model

F32 = np.float32


def noisy_model():
    nodes = [
        node("MatMul", "x w", "a"),
        node("RandomNormalLike", "a", "unused"),
        node("Relu", "a", "b"),
        node("RandomNormalLike", "b", "noise", name="dice"),
        node("Add", "b noise", "c"),
        node("Tanh", "c", "y"),
        node("Neg", "b", "z"),
    ]
    return make_model(nodes, {"x": (F32, [2, 4])}, {"y": F32, "z": F32}, {"w": normal((4, 3))})


@pytest.mark.parametrize("against", ["onnxruntime", "cpu"])
def test_equal_outputs_agree(shell, device, against):
    Path("branch.onnx").write_bytes(branching_model())
    for model in ("model.onnx", "branch.onnx"):
        report = shell.json(f"compare {model} --device {device} --against {against}")
        assert report["agree"] and report["divergence"] is None
        assert report["outputs"]["y"]["relative_error"] < 1e-5


@pytest.mark.parametrize("against", ["onnxruntime", "cpu"])
def test_the_first_node_that_matters_is_named(shell, device, against):
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(onnx.load_from_string(noisy_model()), "noisy.onnx", **options)
    line = f"compare noisy.onnx --device {device} --against {against}"
    report = shell.json(line, DIVERGED)
    assert {name: d["agrees"] for name, d in report["outputs"].items()} == {"y": False, "z": True}
    found = report["divergence"]
    assert (found["node"], found["output"], found["only_fused"]) == ("dice", "noise", False)
    assert 'diverges is "dice" (RandomNormalLike)' in shell(line, DIVERGED).out
    shell(f"{line} --tolerance 2")


def test_nodes_need_not_be_in_order(shell):
    model = onnx.load_from_string(noisy_model())
    model.graph.node.reverse()
    onnx.save(model, "noisy.onnx")
    assert shell.json("compare noisy.onnx", DIVERGED)["divergence"]["node"] == "dice"


@pytest.mark.parametrize("culprit", range(5))
def test_a_fault_that_needs_fusion_is_found_by_bisection(culprit):
    chain = [divergence.Result(str(i), f"n{i}", "Op", frozenset({str(i - 1)})) for i in range(5)]

    def right(feed, names):
        return dict.fromkeys(names, F32(1))

    def wrong_when_fused(feed, names):
        return {name: F32(1 + (len(names) == 1 and int(name) >= culprit)) for name in names}

    found = divergence.first(chain, wrong_when_fused, right, {}, Judge())
    assert (found.node, found.only_fused) == (f"n{culprit}", True)
    assert divergence.first(chain, right, right, {}, Judge()) is None


def test_the_verdict_stands_without_the_onnx_package(shell, monkeypatch):
    Path("noisy.onnx").write_bytes(noisy_model())
    monkeypatch.setitem(sys.modules, "onnx", None)
    printed = shell("compare noisy.onnx", DIVERGED)
    assert "DIFFERS" in printed.out and "pip install onnx" in printed.err


def test_a_reference_that_cannot_be_had_is_an_error(shell, monkeypatch):
    assert "tpu" in shell("compare model.onnx --against tpu", status=1).err
    unknown = make_model([node("Neg", "x", "y")], {"x": np.uint8([1])}, {"y": np.uint8})
    Path("unsigned.onnx").write_bytes(unknown)
    assert "onnxruntime cannot load" in shell("compare unsigned.onnx", status=1).err
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in shell("compare model.onnx", status=1).err


@pytest.mark.parametrize(
    ("result", "reference", "agrees", "summary"),
    [
        (F32([3, 4]), F32([3, 4.0001]), True, "relative error 2.0e-05"),
        (F32([3, 4]), F32([3, 3]), False, "relative error 2.0e-01"),
        (np.float16([3, 4]), np.float16([3, 4.01]), True, "within 0.01"),
        (np.float64([1e300, 0]), np.float64([0, 1e300]), False, "1.4e+00"),
        (F32([1]), F32([0]), False, "1.0e+00"),
        (F32([np.nan, -np.inf, 0]), F32([np.nan, -np.inf, 0]), True, "0.0e+00"),
        (F32([1, np.nan]), F32([1, 2]), False, "at [1], nan against 2.0"),
        (F32([np.inf]), F32([-np.inf]), False, "not finite"),
        (np.int64([[1, 2**60]]), np.int64([[1, 2**60 + 1]]), False, "1 of 2 elements differ"),
        (np.int64(1), np.int64(2), False, "at [], 1 against 2"),
        (F32([1]), F32([[1]]), False, "float32 [1] against float32 [1, 1]"),
        ([F32([1]), F32([2])], [F32([1]), F32([4])], False, "5.0e-01"),
        ([F32([1])], [], False, "a sequence of 1 against a sequence of 0"),
        (None, None, True, "both empty"),
    ],
)
def test_differences(result, reference, agrees, summary):
    difference = Judge().values(result, reference)
    assert difference.agrees == agrees and summary in difference.summary
