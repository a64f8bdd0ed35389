"""More unmodified libraries under `roost exec`. They download nothing."""

import pytest

from test_clients import HERE, compare, run

__all__ = ["compare", "run"]


@pytest.fixture
def programs():
    return HERE / "vision_and_speech_programs.py"


@pytest.mark.parametrize(
    ("architecture", "task", "sizes"),
    [("yolo26n", "detect", "fixed"), ("yolo11n-seg", "segment", "dynamic")],
)
def test_ultralytics(run, compare, tmp_path, architecture, task, sizes):
    run("export_yolo", tmp_path, architecture, sizes)
    scores = compare("use_ultralytics", tmp_path, task, tolerance=1e-3)["scores"]
    assert len(set(scores)) == 5


def test_ddddocr(compare):
    results = compare("use_ddddocr")
    assert results["texts"].tolist() == ["7385", "7385"]
    assert len(results["boxes"]) == 4


def test_onnx_asr(compare):
    assert compare("use_onnx_asr")["whisper80.onnx"].shape == (2, 80, 3000)
