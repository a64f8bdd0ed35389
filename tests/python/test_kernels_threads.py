"""The CPU's thread pool, and runs that go side by side."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernel_support import assert_equal_values, f32, inverted_residual, load, run
from support import counting, make_model, node, normal, relative_error, run_python


def test_results_do_not_depend_on_threads_or_on_other_runs():
    nodes, weights = inverted_residual(f32)
    feed = {"x": normal((2, 3, 60, 60))}
    expected = run("cpu", nodes, feed, weights, threads=1)
    session = load("cpu", nodes, feed, weights, threads=5)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: session.run(feed)[0].numpy(), range(12)):
            assert_equal_values(result, expected)


def test_threads_that_share_a_session_get_their_own_answers(device):
    nodes, weights = inverted_residual(f32)
    feeds = [{"x": normal((1, 3, 20, 20), seed=seed)} for seed in range(6)]
    session = load(device, nodes, feeds[0], weights)
    session.warmup(feeds[0])
    expected = [session.run(feed)[0].numpy() for feed in feeds]

    def ask(thread):
        for _ in range(50):
            assert_equal_values(session.run(feeds[thread])[0].numpy(), expected[thread])

    with ThreadPoolExecutor(len(feeds)) as pool:
        list(pool.map(ask, range(len(feeds))))


def test_a_larger_class_of_shapes_gets_tiles_of_its_own(cuda):
    weight, small, large = normal((256, 256)), normal((3, 256)), normal((5000, 256))
    nodes, rows = [node("MatMul", "x w", "y")], {"x": ("rows", 256)}
    session = load(cuda, nodes, {"x": small}, {"w": weight}, dynamic=rows)

    def tile(x):
        return session.profile({"x": x}, timed=False).segments[0].kernels[0].description

    first = tile(small)
    with counting(cuda) as counts:
        session.run({"x": large})
        deadline = time.monotonic() + 60
        while tile(large[1:]) == first and time.monotonic() < deadline:
            time.sleep(0.05)
        assert tile(large[1:]) != first
        assert relative_error(session.run({"x": large[1:]})[0], large[1:] @ weight) < 1e-5
    assert counts["kernels_compiled"] == 0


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


AFFINITY = """
import os, sys, time, numpy as np, roost
session = roost.Session(sys.argv[1], device="cpu", threads=2 * os.cpu_count())
for _ in range(30):
    assert (session.run({"x": np.ones((300, 300), np.float32)})[0].numpy() == 300).all()
masks = lambda: {frozenset(os.sched_getaffinity(int(id))) for id in os.listdir("/proc/self/task")}
# A worker may be on its way to another CPU.
assert any(len(masks()) == 1 or time.sleep(0.01) for _ in range(1000)), masks()
"""


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="finds threads through /proc")
def test_workers_that_move_keep_their_affinity(tmp_path):
    path = tmp_path / "square.onnx"
    path.write_bytes(make_model([node("MatMul", "x x", "y")], {"x": (f32, (300, 300))}, {"y": f32}))
    finished = run_python("-c", AFFINITY, str(path))
    assert finished.returncode == 0, finished.stderr
