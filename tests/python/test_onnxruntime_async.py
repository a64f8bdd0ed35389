"""run_async across Ctrl-C, a fork and the end of the program, each in a fresh interpreter."""

from pathlib import Path

import pytest

from runtimes import SQUARE
from support import run_python

START = """
import os, queue, signal, sys, threading, numpy as np, roost.onnxruntime as ort
session = ort.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
feed, reports = {"x": np.float32([[2, 3]])}, queue.SimpleQueue()

def start(tag=None, callback=lambda *report: reports.put(report)):
    session.run_async(["square"], feed, callback, tag)

def assert_answers():
    start("last")
    while (report := reports.get(timeout=30))[1] != "last":
        pass
    assert report[0][0].tolist() == [[4, 9]]
"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(SQUARE)


def printed_by(program):
    finished = run_python("-c", START + program)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


# Ctrl-C arrives at each instruction of the call in turn.
INTERRUPTED = """
import itertools
for position in itertools.count():
    steps = itertools.count()
    def trace(frame, event, argument):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(steps) == position:
            raise KeyboardInterrupt
        return trace
    try:
        sys.settrace(trace)
        start()
        sys.settrace(None)
        break
    except KeyboardInterrupt:
        assert_answers()
print(position)
"""


def test_ctrl_c_anywhere_in_the_call():
    assert int(printed_by(INTERRUPTED)) > 10


def test_callbacks_that_raise_stop_no_other_run():
    program = "for _ in range(4): start(callback=lambda *_: sys.exit())\nassert_answers(); print(1)"
    assert printed_by(program) == "1\n"


FORK = """
{before}
if os.fork() == 0:
    signal.alarm(60)
    assert_answers()
    sys.exit()
assert_answers()
print(os.wait()[1])
"""


@pytest.mark.parametrize("before", ["assert_answers()", "for _ in range(50): start()"])
def test_both_sides_of_a_fork(before):
    assert printed_by(FORK.format(before=before)) == "0\n"


def test_accepted_runs_are_reported_before_the_program_ends():
    program = "for _ in range(50): start(callback=lambda *_: os.write(1, b'.'))"
    assert printed_by(program) == "." * 50


def test_ctrl_c_ends_the_program_without_waiting():
    program = "start(callback=lambda *_: threading.Event().wait())\nraise KeyboardInterrupt"
    assert run_python("-c", START + program).stderr.endswith("KeyboardInterrupt\n")
