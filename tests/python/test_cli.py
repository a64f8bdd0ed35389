import json

import numpy as np
import pytest

from roost._cli import main
from support import make_model, node, normal, run_python

WEIGHT = normal((4, 3), seed=1)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [node("MatMul", "x w", "product"), node("Relu", "product", "y")]
    inputs, outputs = {"x": (np.float32, ["rows", 4])}, {"y": (np.float32, ["rows", 3])}
    (tmp_path / "model.onnx").write_bytes(make_model(nodes, inputs, outputs, {"w": WEIGHT}))
    np.save("x.npy", normal((2, 4)))
    np.savez("x.npz", x=normal((2, 4)))
    (tmp_path / "x.json").write_text(json.dumps({"x": normal((2, 4)).tolist()}))
    for name in ("junk.npy", "junk.npz", "junk.json", "junk.onnx"):
        (tmp_path / name).write_text("[not what the name says")


@pytest.mark.parametrize("source", ["x=x.npy", "x.npz", "x.json"])
def test_run_reads_inputs_and_saves_outputs(device, source):
    assert (
        main(["run", "model.onnx", "--device", device, "--input", source, "--save", "y.npz"]) == 0
    )
    expected = np.maximum(normal((2, 4)) @ WEIGHT, 0)
    np.testing.assert_allclose(np.load("y.npz")["y"], expected, rtol=1e-5, atol=1e-6)


def test_run_summarises_random_inputs(capsys):
    assert main(["run", "model.onnx"]) == 0
    assert "y: float32 [1, 3]" in capsys.readouterr().out
    assert main(["run", "model.onnx", "--shape", "x=50,4", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)["outputs"]["y"]
    assert summary["shape"] == [50, 3]
    assert 0 == summary["min"] < summary["mean"] < summary["max"]


@pytest.mark.parametrize("extra", [[], ["--shape", "x=5,4"]])
def test_explain_names_the_device(device, extra, capsys):
    assert main(["explain", "model.onnx", "--device", device, *extra]) == 0
    assert device in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.onnx", "absent.onnx"),
        ("junk.onnx", "junk.onnx"),
        ("model.onnx --device tpu", "tpu"),
        ("model.onnx --threads 0", "threads"),
        ("model.onnx --shape z=1", '"z"'),
        ("model.onnx --shape x=2,5", "5"),
        ("model.onnx --shape x=99999999999999999999,4", '"x"'),
        ("model.onnx --input x=absent.npy", "absent.npy"),
        ("model.onnx --input x.npy", "NAME=FILE.npy"),
        ("model.onnx --input x=junk.npy", "junk.npy"),
        ("model.onnx --input junk.npz", "junk.npz"),
        ("model.onnx --input junk.json", "junk.json"),
        ("model.onnx --save absent/y.npz", "absent/y.npz"),
    ],
)
def test_a_mistake_gets_a_message(arguments, cause, capsys):
    assert main(["run", *arguments.split()]) == 1
    assert cause in capsys.readouterr().err


def test_the_program_exits_with_no_traceback():
    result = run_python("-m", "roost", "run", "absent.onnx", "--device", "cpu")
    assert result.returncode == 1
    assert result.stderr.startswith("roost: ")
