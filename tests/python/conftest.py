import pytest

from cli_support import Shell, small_model


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs `roost` commands in a fresh folder that holds model.onnx."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(small_model())
    return Shell(capsys)
