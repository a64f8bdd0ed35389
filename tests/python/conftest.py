"""Fixtures that several files here share."""

import pytest

from c_api import api, own_api
from cli_support import Shell, small_model
from held_streams import stream, torch
from runtimes import either, ours

__all__ = ["api", "either", "ours", "own_api", "stream", "torch"]


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs `roost` commands in a fresh folder that holds model.onnx."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(small_model())
    return Shell(capsys)
