"""Each allocation that takes a run to a new peak fails in turn, and nothing is lost or leaked."""

import gc
import re

import numpy as np
import pytest

import roost
from kernel_support import f32, inverted_residual
from subgraphs import loop_body
from support import assert_same, make_model, node, normal, reference_session, relative_error

SIZES = re.compile(r"out of memory on \S+: (\d+) more bytes .* (\d+) in use .* memory_limit of \d+")


def convolutions():
    (nodes, weights), feed = inverted_residual(f32), {"x": normal((1, 3, 20, 20))}
    return make_model(nodes, feed, {"y": f32}, weights), feed


def growing_cache():
    feed = {"past": normal((1, 2, 5, 64)), "new": normal((1, 2, 1, 64))}
    nodes = [node("Concat", "past new", "present", axis=2), node("MatMul", "present w", "y")]
    inputs = feed | {"past": (f32, [1, 2, "length", 64])}
    return make_model(nodes, inputs, {"present": f32, "y": f32}, {"w": normal((64, 64))}), feed


def loop_and_selection():
    feed, rows = {"x": normal((8, 32))}, (f32, [8, 32])
    steps = [node("MatMul", "state w", "next"), node("Neg", "next", "seen")]
    turning = loop_body(steps, {"state": rows}, {"next": rows, "seen": rows})
    nodes = [
        node("Loop", "trips yes x", "last all", body=turning),
        node("Relu", "x", "positive"),
        node("NonZero", "positive", "where"),
    ]
    weights = {"trips": 3, "yes": True, "w": normal((32, 32))}
    return make_model(nodes, feed, {"last": f32, "all": f32, "where": np.int64}, weights), feed


@pytest.fixture
def limited(device):
    yield (device := roost.device(device))
    device.memory_limit = None


def held(device):
    gc.collect(1)
    device.synchronize()
    device.trim()
    stats = device.stats()
    assert stats["bytes_held"] == stats["bytes_in_use"]
    return stats["bytes_held"]


def attempt(session, feed, expected):
    """Returns the limit that the failed allocation would have needed, or None after a success."""
    try:
        results = [result.numpy() for result in session.run(feed)]
    except roost.Error as error:
        return sum(map(int, SIZES.search(str(error)).groups()))
    for result, reference in zip(results, expected, strict=True):
        assert relative_error(result, reference) < 1e-5
    return None


@pytest.mark.parametrize("compiled", [False, True], ids=["first run", "later run"])
@pytest.mark.parametrize("case", [convolutions, growing_cache, loop_and_selection])
def test_each_allocation_fails_in_turn(case, compiled, limited):
    model, arrays = case()
    expected = reference_session(model).run(None, arrays)
    tensors = {name: roost.tensor(array, limited) for name, array in arrays.items()}
    gc.collect()
    start, room, failures = held(limited), 0, 0
    while True:
        session = roost.Session(model, limited)
        if compiled:
            assert attempt(session, arrays, expected) is None
        limited.memory_limit = (base := held(limited)) + room
        needed = attempt(session, tensors if failures % 2 else arrays, expected)
        limited.memory_limit = None
        assert attempt(session, tensors, expected) is None
        del session
        assert held(limited) == start
        if needed is None:
            break
        room, failures = max(room + 256, needed - base), failures + 1
    assert failures > 0
    for name, array in arrays.items():
        assert_same(tensors[name].copy(), array)


def test_more_than_the_device_has(device):
    nodes = [node("Expand", "x shape", "wide"), node("Neg", "wide", "y")]
    model = make_model(nodes, {"x": (f32, [1]), "shape": (np.int64, [1])}, {"y": f32})
    session, x = roost.Session(model, device), np.ones(1, f32)
    is_vulkan = device.startswith("vulkan")  # It refuses the size before it asks for memory.
    cause = r"more than 2\^30 elements" if is_vulkan else f"out of memory on .*: {2**50} more bytes"
    with pytest.raises(roost.Error, match=cause):
        session.run({"x": x, "shape": np.int64([2**48])})
    assert_same(session.run({"x": x, "shape": np.int64([3])})[0], -np.ones(3, f32))
