"""The CPU's thread pool."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernel_support import assert_same, f32, inverted_residual, load, run
from support import make_model, node, normal, run_python


def test_results_do_not_depend_on_threads_or_on_other_runs():
    nodes, weights = inverted_residual(f32)
    feed = {"x": normal((2, 3, 60, 60))}
    expected = run("cpu", nodes, feed, weights, threads=1)
    session = load("cpu", nodes, feed, weights, threads=5)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: session.run(feed)[0].numpy(), range(12)):
            assert_same(result, expected)


FORK = """
import os, sys, numpy as np, roost
session = roost.Session(sys.argv[1], device="cpu", threads=3)
feed = {"x": np.ones((300, 300), np.float32)}
is_right = lambda: bool((session.run(feed)[0].numpy() == 300).all())
assert is_right()
if os.fork() == 0:
    os._exit(0 if is_right() and len(os.listdir("/proc/self/task")) > 1 else 1)
assert os.wait()[1] == 0 and is_right()
"""


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
def test_the_child_of_a_fork_gets_its_own_threads(tmp_path):
    path = tmp_path / "square.onnx"
    path.write_bytes(make_model([node("MatMul", "x x", "y")], {"x": (f32, (300, 300))}, {"y": f32}))
    finished = run_python("-c", FORK, str(path))
    assert finished.returncode == 0, finished.stderr
