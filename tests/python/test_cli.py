"""What all commands share, and `roost run`."""

import os
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from cli_support import X, small_model
from roost._cli import READER_GONE, main, progress
from small_decoder import VOCABULARY, Decoder
from support import make_model, node, run_python


def test_run_summarises_random_inputs(shell, device):
    assert "y: float32 [1, 3]" in shell(f"run model.onnx --device {device}").out
    summary = shell.json(f"run model.onnx --device {device} --shape x=50,4")["outputs"]["y"]
    assert summary["shape"] == [50, 3]
    assert 0 == summary["min"] < summary["mean"] < summary["max"]


def test_an_axis_that_nothing_sizes_is_noted(shell):
    assert "size 1 for rows" in shell("run model.onnx").err
    assert "size 1" not in shell("run model.onnx --shape rows=2").err


@pytest.mark.parametrize("op", ["", "Attention", "GroupQueryAttention"])
def test_run_guesses_shapes_that_a_decoder_accepts(shell, op):
    Path("decoder.onnx").write_bytes(Decoder(layers=1, op=op).model())
    for shapes, past, new in [
        ("", 0, 1),
        ("--shape past=5", 5, 1),
        ("--shape ids=1,3 --shape positions=1,3", 0, 3),
    ]:
        outputs = shell.json(f"run decoder.onnx --device cpu {shapes}")["outputs"]
        assert outputs["logits"]["shape"] == [1, new, VOCABULARY]
        assert "not_finite" not in outputs["logits"]
        assert outputs["present0k"]["shape"][2] == past + new


def test_run_counts_what_is_not_finite(shell):
    feed = {"x": np.float64([1e308, 1e308, np.nan, np.inf])}
    Path("neg.onnx").write_bytes(make_model([node("Neg", "x", "y")], feed, {"y": np.float64}))
    np.savez("x.npz", **feed)
    summary = shell.json("run neg.onnx --input x.npz")["outputs"]["y"]
    assert (summary["mean"], summary["not_finite"]) == (-1e308, 2)


@pytest.mark.parametrize("command", ["run", "bench", "explain", "compare"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.onnx", "absent.onnx"),
        ("junk.onnx", "junk.onnx"),
        ("hf://owner/repo", "hf://owner/repo/file.onnx"),
        ("model.onnx --device tpu", "tpu"),
        ("model.onnx --threads 0", "threads"),
        ("model.onnx --shape z=1", '"z"'),
        ("model.onnx --shape x=2,5", "5"),
        ("model.onnx --shape rows=2,5", "one size"),
        ("model.onnx --shape x=99999999999999999999,4", '"x"'),
        ("model.onnx --input x=absent.npy", "absent.npy"),
    ],
)
def test_a_mistake_gets_a_message(shell, command, arguments, cause):
    Path("junk.onnx").write_text("[not what the name says")
    printed = shell(f"{command} {arguments}", status=1)
    assert cause in printed.err and not printed.out


@pytest.mark.parametrize("line", ["run --save", "bench --runs 1 --trace", "explain --html"])
def test_a_file_that_cannot_be_written_is_named(shell, line):
    assert "absent/file" in shell(f"{line} absent/file model.onnx", status=1).err


@pytest.mark.parametrize("option", ["--runs 0", "--runs 1.5", "--seconds nan", "--shape x=a"])
def test_a_bad_number_is_a_usage_error(shell, option, capsys):
    with pytest.raises(SystemExit, match="2"):
        shell(f"bench model.onnx {option}")
    assert f'"{option.split()[1]}"' in capsys.readouterr().err


@pytest.mark.parametrize("command", ["run", "bench", "explain", "compare", "doctor"])
def test_help_has_examples_and_json(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert sys.modules[f"roost._cli.{command}"].__doc__ in text
    assert "--json" in text and f"  roost {command}" in text


@pytest.mark.parametrize("line", ["explain", "bench --runs 1"])
def test_a_name_cannot_drive_the_terminal(shell, line):
    Path("model.onnx").write_bytes(small_model("red\x1b[31m"))
    assert "red\\x1b[31m" in shell(f"{line} model.onnx").out


FORGED = "a\nFORGED\r\x1b\u2028"


def model_with_forged_names(op):
    """NonZero divides it into segments."""
    x, y, z = (f"{FORGED}{name}" for name in "xyz")
    nodes = [
        helper.make_node(op, [x], [y], FORGED),
        helper.make_node("NonZero", [y], [z], FORGED + "2"),
    ]
    return make_model(nodes, {x: (np.float32, [FORGED, 3])}, {y: np.float32, z: np.int64})


@pytest.mark.parametrize(
    ("line", "op", "status"),
    [
        ("run", "Neg", 0),
        ("explain", "Neg", 0),
        ("bench --runs 1", "Neg", 0),
        ("compare", "RandomNormalLike", 3),
        ("run", FORGED, 1),
        ("run", "Det", 1),
        ("explain", "Det", 1),
        ("run --shape other=1", "Neg", 1),
    ],
)
def test_a_name_cannot_start_a_line(shell, line, op, status):
    Path("model.onnx").write_bytes(model_with_forged_names(op))
    printed = "".join(shell(f"{line} model.onnx", status))
    assert "a\\nFORGED\\r\\x1b\\u2028" in printed
    assert all(line.isprintable() for line in printed.split("\n"))
    assert printed.count("FORGED") == printed.count("\\nFORGED")


@pytest.mark.parametrize("line", ["run --save", "explain --html", "bench --runs 1 --trace"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("victim", "given"),
    [
        ("model.onnx", "x.npy"),
        ("weights.bin", "x.npy"),
        ("x.npy", "x=x.npy"),
        ("input_0.pb", "."),
    ],
)
def test_a_file_that_is_read_is_not_overwritten(shell, line, link, victim, given):
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(onnx.load("model.onnx"), "model.onnx", **options)
    np.save("x.npy", X)
    onnx.save_tensor(numpy_helper.from_array(X), "input_0.pb")
    before = Path(victim).read_bytes()
    if link:
        link(victim, "link")
    target = "link" if link else f"./{victim}"
    assert "would overwrite" in shell(f"{line} {target} model.onnx --input {given}", status=1).err
    assert Path(victim).read_bytes() == before


def test_an_earlier_result_is_overwritten(shell):
    Path("y.npz").write_text("earlier")
    shell("run model.onnx --save y.npz")
    assert np.load("y.npz")["y"].shape == (1, 3)


def test_the_program_exits_with_no_traceback():
    result = run_python("-m", "roost", "run", "absent.onnx", "--device", "cpu")
    assert result.returncode == 1
    assert result.stderr.startswith("roost: ")


def test_a_reader_that_leaves_early_gets_no_complaint(shell, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert "pipe" not in shell("explain model.onnx", status=READER_GONE).err


class Listener:
    """A standard error that tells when it is first written to."""

    def __init__(self, terminal):
        self.text, self.heard, self.isatty = "", threading.Event(), lambda: terminal

    def write(self, text):
        self.text += text
        self.heard.set()

    def flush(self):
        pass


@pytest.mark.parametrize(("terminal", "end"), [(True, "\r\x1b[K"), (False, "\n")])
def test_long_work_shows_progress(monkeypatch, terminal, end):
    monkeypatch.setattr(progress, "_SILENT_SECONDS_IN_A_LOG", 0)
    monkeypatch.setattr(sys, "stderr", Listener(terminal))
    with progress.stage("Tuning"):
        assert sys.stderr.heard.wait(60)
    assert "Tuning..." in sys.stderr.text and sys.stderr.text.endswith(end)
