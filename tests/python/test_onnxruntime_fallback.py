"""With fallback=True, a model that Roost cannot run goes to the installed onnxruntime."""

import textwrap
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import roost
import roost.onnxruntime as ort
from runtimes import HIDE_ONNXRUNTIME, SQUARE
from support import make_model, node, run_python

MATRIX = (np.float32, ["rows", 2])
UNKNOWN = make_model(
    [node("Unknown", "x", "y", domain="org.example")], {"x": MATRIX}, {"y": MATRIX}
)
START = """
import pickle, sys
import numpy as np, pytest, roost
roost.install(fallback=True)
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as errors
x = np.float32([[2, -3]])
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """`square.ort` is SQUARE in onnxruntime's own format, which Roost does not read."""
    monkeypatch.chdir(tmp_path)
    Path("square.onnx").write_bytes(SQUARE)
    Path("unknown.onnx").write_bytes(UNKNOWN)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "square.ort"
    onnxruntime.InferenceSession(SQUARE, options)


def succeeds(code, start=START):
    result = run_python("-c", start + textwrap.dedent(code))
    assert result.returncode == 0, result.stderr
    return result


def test_only_the_refused_model_moves_with_one_warning():
    Path("app.py").write_text(
        textwrap.dedent("""
            import sys, onnxruntime as ort
            for name in ("square.onnx", "square.ort"):
                providers = ["CPUExecutionProvider"]
                if name.endswith("ort"):
                    providers.insert(0, "CUDAExecutionProvider")
                session = ort.InferenceSession(name, providers=providers)
                for _ in range(2):
                    (square,) = session.run(["square"], {"x": [[2, 3]]})
                loaded = "pybind11_state" in open("/proc/self/maps").read()
                print(square.tolist(), session.get_providers(), loaded)
        """)
    )
    result = run_python("-m", "roost", "exec", "--fallback", "app.py")
    assert result.stdout.splitlines() == [
        f"[[4.0, 9.0]] ['CPUExecutionProvider'] {loaded}" for loaded in (False, True)
    ], result.stderr
    (warning,) = [line for line in result.stderr.splitlines() if "Warning" in line]
    assert "app.py:" in warning and '"square.ort" runs on onnxruntime' in warning
    assert ".ort format" in warning


@pytest.mark.parametrize("name", ["unknown.onnx", "square.ort"])
def test_a_refusal_mentions_the_option(name):
    with pytest.raises(roost.Error, match="--fallback"):
        ort.InferenceSession(name)


def test_the_session_keeps_the_drop_ins_types(device):
    succeeds(f"""
        roost.install("{device}", fallback=True)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.enable_profiling = True
        session = ort.InferenceSession("square.ort", options)
        assert session.get_providers() == ["CPUExecutionProvider"]
        assert session.get_inputs() == ort.InferenceSession("square.onnx").get_inputs()
        assert isinstance(session.get_modelmeta(), ort.ModelMetadata)

        value = ort.OrtValue(roost.tensor(x, "{device}"))
        (square,) = session.run_with_ort_values(["square"], dict(x=value))
        assert session.run(["negative"], dict(x=square))[0].tolist() == [[-4, -9]]
        binding, result = session.io_binding(), np.zeros_like(x)
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("square", "cpu", 0, np.float32, x.shape, result.ctypes.data)
        binding.bind_output("negative")
        session.run_with_iobinding(binding)
        assert result.tolist() == [[4, 9]]
        assert binding.copy_outputs_to_cpu()[1].tolist() == [[-2, 3]]

        with pytest.raises(errors.InvalidArgument):
            session.run(None, dict(x=x.astype(np.int32)))
        with pytest.raises(ValueError, match="missing"):
            session.run(None, dict())
        stop = ort.RunOptions()
        stop.terminate = True
        with pytest.raises(errors.Fail, match="terminate"):
            session.run(None, dict(x=x), stop)
        assert session.end_profiling().endswith(".json")
        assert pickle.loads(pickle.dumps(session)).run(None, dict(x=x))[0].tolist() == [[4, 9]]
    """)


def test_supplied_initializers_reach_onnxruntime():
    model = make_model(
        [node("Add", "x w", "y")], {"x": MATRIX}, {"y": MATRIX}, {"w": np.float32([1, 1])}
    )
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "add.ort"
    onnxruntime.InferenceSession(model, options)
    succeeds("""
        options = ort.SessionOptions()
        options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(np.float32([5, 6])))
        session = ort.InferenceSession("add.ort", options)
        assert session.run(None, {"x": x})[0].tolist() == [[7, 3]]
    """)


def test_a_run_that_only_roost_fails_moves_the_model():
    result = succeeds("""
        session = ort.InferenceSession("square.onnx")
        def fail(*arguments):
            raise roost.Error("no kernel takes this")
        session._sess._run = fail
        with pytest.raises(errors.Fail, match="no kernel takes this"):
            session.run(None, {"x": x[0]})
        print("still on Roost", file=sys.stderr)
        for _ in range(2):
            assert session.run(None, {"x": x})[0].tolist() == [[4, 9]]
    """)
    before, after = result.stderr.split("still on Roost")
    assert not before and after.count("since Roost cannot run it: no kernel takes this") == 1


@pytest.mark.parametrize(
    ("hide", "reason"),
    [("", "not a registered"), (HIDE_ONNXRUNTIME, "it is not installed")],
    ids=["refused", "absent"],
)
def test_with_nothing_to_fall_back_on_both_reasons_are_given(hide, reason):
    code = f"""
        with pytest.raises(errors.InvalidGraph, match="org.example.Unknown.*{reason}"):
            ort.InferenceSession("unknown.onnx")
    """
    assert not succeeds(code, hide + START).stderr
