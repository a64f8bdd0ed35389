"""Roost as a guest in a program: among threads, at exit, across a fork and beside torch."""

import gc
import importlib.util
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import roost
from kernel_support import f32, inverted_residual, load
from subgraphs import THRICE, counting_loop
from support import assert_same, make_model, node, normal, relative_error, run_python

THREADS = 16


def test_sixteen_threads_share_sessions_tensors_and_the_cache(device):
    nodes, weights = inverted_residual(f32)
    images = [roost.tensor(normal((1, 3, size, 12), seed=size), device) for size in range(9, 13)]

    def open_network():
        return load(device, nodes, {"x": images[0]}, weights, dynamic={"x": (1, 3, "rows", 12)})

    alone, cache = open_network(), roost.device(device).cache
    expected = [alone.run({"x": image})[0].numpy() for image in images]
    # Neither has a plan yet, so the threads also meet in the compiler.
    network, loop = open_network(), roost.Session(counting_loop(), device)

    def work(thread):
        for turn in range(12):
            which = (thread + turn) % len(images)
            session = open_network() if turn == thread else network
            cache[f"answer {which}"] = session.run({"x": images[which]})[0]
            # A GPU's kernels may change in the background, and the last bits with them.
            error = relative_error(cache[f"answer {which}"], expected[which])
            assert error <= (0 if device == "cpu" else 1e-5)
            assert_same(images[which] + images[which], 2 * images[which].numpy())
            assert_same(loop.run(THRICE | {"trips": np.array(turn)})[0], THRICE["x"] + turn)
            if turn == thread:
                roost.device(device).trim()

    try:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(work, range(THREADS)))
    finally:
        cache.clear()


def test_tensors_outlive_their_session_and_its_file(device, tmp_path):
    x, weight, path = normal((64, 256)), normal((256, 256), seed=1), tmp_path / "model.onnx"
    outputs = {"y": f32, "w": f32}
    path.write_bytes(make_model([node("MatMul", "x w", "y")], {"x": x}, outputs, {"w": weight}))
    product, stored = roost.Session(path, device).run({"x": x})
    path.write_bytes(b"")
    gc.collect()
    roost.device(device).trim()
    roost.tensor(np.zeros_like(weight), device).numpy()
    assert relative_error(product, x @ weight) < 1e-5
    assert_same(stored, weight)


PRELUDE = """
import os, sys, threading, time
import numpy as np, roost
device, square, loop = sys.argv[1:]
feed = {"x": np.ones((200, 200), np.float32)}
is_right = lambda session: bool((session.run(feed)[0].numpy() == 200).all())
"""


@pytest.fixture
def assert_runs(tmp_path):
    """Runs a script after the PRELUDE. It must end with status 0, and with no complaint."""
    square = make_model([node("MatMul", "x x", "y")], {"x": (f32, ("n", "n"))}, {"y": f32})
    (tmp_path / "square").write_bytes(square)
    (tmp_path / "loop").write_bytes(counting_loop())

    def run(script, device, first=""):
        paths = [str(tmp_path / name) for name in ("square", "loop")]
        ignoring = ["-W", "ignore::DeprecationWarning"]  # Python's, about forking with threads.
        finished = run_python(*ignoring, "-c", first + PRELUDE + script, device, *paths)
        complaints = [line for line in finished.stderr.splitlines() if line[:6] != "roost:"]
        assert (finished.returncode, complaints) == (0, [])

    return run


EXIT = """
session, looping = roost.Session(square, device), roost.Session(loop, device)
forever = {"trips": np.array(2**62), "x": np.zeros(4, np.float32)}
tensor = roost.tensor(feed["x"], device)

def repeat(action, begun):
    action()
    begun.set()
    while True:
        action()

threading.Thread(target=looping.run, args=[forever], daemon=True).start()
for action in (
    lambda: is_right(session),
    lambda: is_right(roost.Session(square, device)),
    lambda: (tensor + tensor).numpy(),
):
    threading.Thread(target=repeat, args=[action, begun := threading.Event()], daemon=True).start()
    begun.wait()
unread = [session.run({"x": np.ones((300, 300), np.float32)}) for _ in range(40)]
"""


def test_exit_with_work_in_flight(assert_runs, device):
    assert_runs(EXIT, device)


EXIT_WHILE_COMPILING = """
from roost._testing import compile_for_cuda
os.environ["XDG_CACHE_HOME"] = os.environ["HOME"] = "nowhere"  # So that nothing is kept.
session, begun = roost.Session(square, device), threading.Event()

def compile_forever():
    while True:
        compile_for_cuda(session, feed, "sm_80")
        begun.set()

for _ in range(3):
    threading.Thread(target=compile_forever, daemon=True).start()
assert begun.wait(60)
"""


def test_exit_while_kernels_compile(assert_runs):
    assert_runs(EXIT_WHILE_COMPILING, "cpu")


FORK = """
on_gpu, on_cpu = roost.Session(square, device), roost.Session(square, "cpu")
assert is_right(on_gpu) and is_right(on_cpu)
tensor = roost.tensor(feed["x"], device)
if os.fork() == 0:
    for action in (
        lambda: is_right(on_gpu),
        lambda: is_right(roost.Session(square, device)),
        lambda: (tensor + tensor if tensor.device.unified else tensor).numpy(),
    ):
        try:
            action()
            sys.exit("an inherited GPU was used")
        except roost.Error as error:
            assert "forked" in str(error), error
    assert is_right(on_cpu) and is_right(roost.Session(square, "cpu"))
    sys.exit()
assert os.wait()[1] == 0 and is_right(on_gpu)
"""


def test_the_child_of_a_fork_is_refused_the_gpu_and_keeps_the_cpu(assert_runs, device):
    if device == "cpu":
        pytest.skip("this is about GPUs")
    assert_runs(FORK, device)


FORK_FIRST = """
if os.fork() == 0:
    sys.exit(0 if is_right(roost.Session(square, device)) else 1)
assert os.wait()[1] == 0 and is_right(roost.Session(square, device))
"""


def test_a_fork_before_the_first_use_leaves_the_device_to_both(assert_runs, device):
    assert_runs(FORK_FIRST, device)


BESIDE_TORCH = """
session = roost.Session(square, device)
assert is_right(session)
import torch
place = "cuda" if device == "cuda" and torch.cuda.is_available() else "cpu"
ones = torch.ones(200, 200, device=place)
result = session.run({"x": ones @ ones / 200})[0]
assert bool((torch.from_dlpack(result.to(place)) == 200).all()) and is_right(session)
"""


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is not installed")
@pytest.mark.parametrize("first", ["", "import torch"], ids=["roost first", "torch first"])
def test_beside_torch(assert_runs, device, first):
    assert_runs(BESIDE_TORCH, device, first)
