"""`roost.install()` and `roost exec`, each in an interpreter of its own."""

import textwrap
from pathlib import Path

import numpy as np
import pytest

from runtimes import HIDE_ONNXRUNTIME, SQUARE
from support import make_model, node, normal, run_python

PROBES = """
import importlib.metadata, importlib.util, pickle, sys
import roost
roost.install()
assert importlib.util.find_spec("onnxruntime").name == "onnxruntime"
assert importlib.metadata.version("onnxruntime") >= "1.23"

import onnxruntime
import onnxruntime.capi._pybind_state as state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert importlib.util.find_spec("onnxruntime") is onnxruntime.__spec__
assert onnxruntime.InferenceSession is InferenceSession is roost.onnxruntime.InferenceSession
assert onnxruntime.capi.onnxruntime_pybind11_state.Fail is state.Fail
assert issubclass(InvalidArgument, roost.Error)
assert onnxruntime.__version__ == roost.onnxruntime.__version__
session = pickle.loads(pickle.dumps(InferenceSession("model.onnx")))
assert session.run(["square"], {"x": [[2, 3]]})[0].tolist() == [[4, 9]]
assert "ml_dtypes" not in sys.modules
assert roost.ops.cast(roost.tensor([1.5], "cpu"), "bfloat16").numpy().tolist() == [1.5]
assert "pybind11_state" not in open("/proc/self/maps").read()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(SQUARE)


def succeeds(code):
    result = run_python("-c", textwrap.dedent(code))
    assert result.returncode == 0, result.stderr
    return result


def roost_exec(*arguments):
    return run_python("-m", "roost", "exec", *arguments)


def test_imports_and_probes_are_answered():
    succeeds(PROBES)


def test_no_real_onnxruntime_is_needed():
    missing = """
assert importlib.util.find_spec("onnxruntime.quantization") is None
assert not hasattr(state, "quantize_matmul_4bits")
"""
    succeeds(HIDE_ONNXRUNTIME + PROBES + missing)


def test_the_real_tooling_calibrates_on_roost():
    x, w = normal((4, 32)), normal((32, 8), seed=1)
    model = make_model([node("MatMul", "x w", "y")], {"x": x}, {"y": x @ w}, {"w": w})
    Path("model.onnx").write_bytes(model)
    np.save("x.npy", x)
    succeeds("""
        import numpy as np, roost
        roost.install("cpu")
        import onnxruntime
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        from onnxruntime.quantization import CalibrationDataReader, quantize_static

        feed = {"x": np.load("x.npy")}
        class Reader(CalibrationDataReader):
            feeds = iter([feed])
            def get_next(self):
                return next(self.feeds, None)

        quantize_static("model.onnx", "small.onnx", Reader())
        assert roost.device("cpu").stats()["plans_compiled"] > 0
        exact, small = (
            onnxruntime.InferenceSession(name).run(None, feed)[0]
            for name in ("model.onnx", "small.onnx")
        )
        assert 0 < np.linalg.norm(small - exact) < 0.03 * np.linalg.norm(exact)
    """)


def test_installing_late_warns_and_leaves_the_real_one_working():
    result = succeeds("""
        import onnxruntime as real, roost
        roost.install()
        roost.install()
        import onnxruntime
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        assert onnxruntime.InferenceSession is roost.onnxruntime.InferenceSession
        assert real.InferenceSession("model.onnx").run(None, {"x": [[2, 3]]})[0][0, 1] == 9
    """)
    assert result.stderr.count("imported before roost.install()") == 1


def test_the_installed_device_overrides_providers(device):
    succeeds(f"""
        import roost, warnings
        warnings.simplefilter("error")
        roost.install("{device}", outputs="device")
        import onnxruntime
        for provider in ("CPUExecutionProvider", "CUDAExecutionProvider"):
            session = onnxruntime.InferenceSession("model.onnx", providers=[provider])
            assert session.run(None, dict(x=[[2, 3]]))[0].device == roost.device("{device}")
            assert session.get_providers() == onnxruntime.get_available_providers()
            assert session.get_providers()[0].lower() == "{device}executionprovider"
    """)


def test_exec_runs_a_program_as_python_does_and_reaches_its_workers():
    program = """
        import multiprocessing, sys
        untouched = "numpy" not in sys.modules
        import onnxruntime

        def work():
            result = onnxruntime.InferenceSession("model.onnx").run(None, {"x": [[2, 3]]})[0]
            print(result, flush=True)

        if __name__ == "__main__":
            print(untouched, sys.argv[1:], flush=True)
            worker = multiprocessing.get_context("spawn").Process(target=work)
            worker.start()
            worker.join()
            sys.exit(3)
    """
    Path("app.py").write_text(textwrap.dedent(program))
    result = roost_exec(
        "--device", "cpu", "--outputs", "device", "app.py", "--device", "mine", "-h"
    )
    assert (result.returncode, result.stderr) == (3, "")
    assert result.stdout.splitlines() == [
        "True ['--device', 'mine', '-h']",
        "roost.Tensor(float32 [1, 2] on cpu)",
    ]


def test_exec_runs_a_module_and_the_usual_sitecustomize(monkeypatch):
    Path("sitecustomize.py").write_text("import sys; sys.customized = True")
    Path("app.py").write_text(
        "import importlib.metadata, sys; importlib.metadata.version('onnxruntime')\n"
        "import onnxruntime; print(sys.customized, onnxruntime.get_build_info()[:5])"
    )
    result = succeeds("""
        import os, roost._cli
        os.environ["PYTHONPATH"] += os.pathsep + os.getcwd()
        roost._cli.main(["exec", "-m", "app"])
    """)
    assert result.stdout == "True Roost\n"


@pytest.mark.parametrize(
    ("arguments", "word"), [(["--device", "tpu", "app.py"], "tpu"), (["absent.py"], "absent.py")]
)
def test_exec_names_a_mistake(arguments, word):
    result = roost_exec(*arguments)
    assert result.returncode != 0
    assert word in result.stderr and "Traceback" not in result.stderr


def test_roost_is_never_compared_with_itself():
    result = roost_exec("-m", "roost", "compare", "model.onnx", "--shape", "x=3,2")
    assert result.returncode == 1 and "no reference" in result.stderr
