"""Tensors of more than 2^31 elements, on a GPU with room for them.

A large input repeats a few entries along its first axis, so onnxruntime need compute only those.
"""

import math

import numpy as np
import pytest

import roost
from roost import _testing
from support import make_model, node, normal, reference_session

# A prime, so that a position which has wrapped around meets another entry.
DISTINCT = 7
LARGE = (1 << 31) + (1 << 24)
NEEDED_BYTES = 40 << 30
f16 = np.float16


def weight(*shape):
    return (normal(shape, seed=1) / math.sqrt(shape[0] if len(shape) == 2 else 100)).astype(f16)


def ints(*values):
    return np.array(values, np.int64)


ATTENTION = [
    node("Transpose", "x", "k", perm=[0, 1, 3, 2]),
    node("MatMul", "x k", "products"),
    node("Mul", "products scale", "scores"),
    node("Softmax", "scores", "shares"),
    node("MatMul", "shares x", "y"),
]
# An entry's shape, the nodes, and their weights.
CASES = {
    "map": ((1001,), [node("Add", "x b", "s"), node("Tanh", "s", "y")], {"b": weight(1001)}),
    "transpose": ((40, 56), [node("Transpose", "x", "y", perm=[0, 2, 1])], {}),
    "concat": ((1000,), [node("Neg", "x", "n"), node("Concat", "x n", "y", axis=1)], {}),
    "gather": ((33, 64), [node("Gather", "x i", "y", axis=1)], {"i": ints(*range(32, -1, -1))}),
    "pad": ((30, 30), [node("Pad", "x pads", "y")], {"pads": ints(0, 1, 2, 0, 2, 1)}),
    "row sums": ((1000,), [node("ReduceSum", "x axes", "y")], {"axes": ints(1)}),
    "column maxima": ((50, 64), [node("ReduceMax", "x axes", "y")], {"axes": ints(1)}),
    "scan": ((300,), [node("CumSum", "x axis", "y")], {"axis": np.int64(1)}),
    "top k": ((500,), [node("TopK", "x k", "y positions")], {"k": ints(3)}),
    "softmax": ((1024,), [node("Softmax", "x", "y")], {}),
    "norm": ((768,), [node("LayerNormalization", "x g", "y")], {"g": weight(768)}),
    "matmul": ((128,), [node("MatMul", "x w", "y")], {"w": weight(128, 136)}),
    "conv": ((16, 20, 20), [node("Conv", "x w", "y", pads=[1] * 4)], {"w": weight(16, 16, 3, 3)}),
    "depthwise": ((16, 20, 20), [node("Conv", "x w", "y", group=16)], {"w": weight(16, 1, 3, 3)}),
    "pool": ((16, 20, 20), [node("MaxPool", "x", "y", kernel_shape=[2, 2])], {}),
    "attention": ((2, 40, 64), ATTENTION, {"scale": f16(1 / 64)}),
}


@pytest.fixture
def gpu(cuda):
    device = roost.device(cuda)
    try:
        roost.empty((NEEDED_BYTES,), "uint8", device)
    except roost.Error as error:
        pytest.skip(f"the GPU has too little free memory: {error}")
    device.trim()
    yield device
    device.trim()


def run(device, nodes, feed, dtype, weights=None):
    inputs = {name: (x.dtype, [None, *x.shape[1:]]) for name, x in feed.items()}
    return roost.Session(make_model(nodes, inputs, {"y": dtype}, weights), device).run(feed)[0]


def repeated(device, entries, count):
    feed = {"entries": entries, "i": (np.arange(count) % DISTINCT).astype(np.int32)}
    return run(device, [node("Gather", "entries i", "y")], feed, entries.dtype)


def largest_difference(device, a, b):
    nodes = [node("Sub", "a b", "d"), node("Abs", "d", "e"), node("ReduceMax", "e", "y")]
    return run(device, nodes, {"a": a, "b": b}, a.dtype).numpy().item()


@pytest.mark.parametrize("name", CASES)
def test_every_entry_is_right(gpu, name):
    shape, nodes, weights = CASES[name]
    entries = normal((DISTINCT, *shape), f16)
    wide = {key: w.astype(np.float32) if w.dtype == f16 else w for key, w in weights.items()}
    feed = {"x": entries.astype(np.float32)}
    model = make_model(nodes, feed, {"y": np.float32}, wide)
    expected = reference_session(model).run(None, feed)[0].astype(f16)
    tolerance = 4e-3 * float(np.abs(expected).max())

    count = LARGE // entries[0].size
    y = run(gpu, nodes, {"x": repeated(gpu, entries, count)}, f16, weights)
    # These few do not rely on the kernels that compare the rest.
    for i in (0, count // 2, (1 << 31) // entries[0].size, count - 1):
        np.testing.assert_allclose(y[i].numpy(), expected[i % DISTINCT], 0, tolerance)
    assert largest_difference(gpu, y, repeated(gpu, expected, count)) <= tolerance


def test_one_long_axis(gpu):
    x = np.ones(LARGE, np.int8)
    x[-5] = 9
    there = roost.tensor(x, gpu)

    def result(nodes, dtype, **weights):
        return run(gpu, nodes, {"x": there}, dtype, weights)

    widen = node("Cast", "x", "wide", to=7)
    assert result([node("ArgMax", "x", "y")], np.int64).numpy().item() == LARGE - 5
    assert result([widen, node("ReduceSum", "wide", "y")], np.int64).numpy().item() == LARGE + 8
    picked = result([node("Gather", "x i", "y")], np.int8, i=ints(LARGE - 5, -5, 0))
    assert picked.numpy().tolist() == [9, 9, 1]

    scatter = [node("ScatterElements", "x i updates", "y")]
    changed = result(scatter, np.int8, i=ints(LARGE - 2), updates=np.int8([4]))
    x[-2] = 4
    assert np.array_equal(changed.numpy(), x)

    sums = result([widen, node("CumSum", "wide axis", "y")], np.int64, axis=np.int64(0))
    assert sums[-6:].numpy().tolist() == [LARGE - 5, *range(LARGE + 4, LARGE + 9)]


def test_a_scan_of_one_long_axis_is_planned_with_no_gpu():
    """It gathers 2^31 carries from as many, through a view of over 2^62 elements."""
    nodes = [node("Cast", "x", "wide", to=7), node("CumSum", "wide axis", "y")]
    model = make_model(nodes, {"x": (np.int8, [None])}, {"y": np.int64}, {"axis": np.int64(0)})
    feed = {"x": np.broadcast_to(np.int8(1), LARGE)}
    assert _testing.compile_for_cuda(roost.Session(model, "cpu"), feed, "sm_90a")
