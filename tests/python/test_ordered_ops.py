"""Running totals, TopK and scatters, on every device, against numpy.

The same cases are also compiled for two GPUs, which needs NVRTC and no GPU.
"""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import pytest

import roost
from roost._testing import compile_for_cuda, with_diagnostics
from support import make_model, node, normal, random_bits

f64, f32, f16, bf16 = np.float64, np.float32, np.float16, ml_dtypes.bfloat16
UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@dataclass
class Case:
    nodes: list
    feed: dict
    expected: dict
    weights: dict = field(default_factory=dict)
    # Against the size of an element plus that of a typical one.
    tolerance: float = 0

    def load(self, device, dynamic=True):
        inputs = {
            name: (x.dtype, [None] * x.ndim if dynamic else x.shape)
            for name, x in self.feed.items()
        }
        outputs = {name: y.dtype for name, y in self.expected.items()}
        return roost.Session(make_model(self.nodes, inputs, outputs, self.weights, 29), device)

    def check(self, session):
        for tensor, expected in zip(session.run(self.feed), self.expected.values(), strict=True):
            result = np.asarray(tensor)
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind in "iub":
                np.testing.assert_array_equal(result, expected)
                continue
            wide = expected.astype(f64)
            finite = np.abs(wide[np.isfinite(wide)])
            slack = self.tolerance * finite.mean() if self.tolerance and finite.size else 0
            np.testing.assert_allclose(result.astype(f64), wide, self.tolerance, slack)


def integers(low, high, shape, dtype=np.int64, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def any_bits(shape, dtype):
    return random_bits(shape, np.dtype(dtype))


def awkward(shape, dtype=f32):
    """Few values, so that most of them tie."""
    values = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2.5], dtype)
    return values[integers(0, len(values), shape)]


def extremes(shape, dtype):
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.max, 0, 1], dtype)[integers(0, 4, shape)]


def running(op, x, axis, tolerance=0, exclusive=0, reverse=0):
    ufunc = np.add if op == "CumSum" else np.multiply
    rows = np.moveaxis(x if x.dtype.kind in "iu" else x.astype(f64), axis, 0)
    order = slice(None, None, -1 if reverse else 1)
    totals = ufunc.accumulate(rows[order], dtype=rows.dtype)
    if exclusive:
        totals = np.concatenate([np.full_like(totals[:1], ufunc.identity), totals[:-1]])
    return Case(
        [node(op, "x axis", "y", exclusive=exclusive, reverse=reverse)],
        {"x": x},
        {"y": np.moveaxis(totals[order], 0, axis).astype(x.dtype)},
        {"axis": np.int64(axis)},
        tolerance,
    )


def fused_sum(x):
    nodes = [
        node("Abs", "x", "a"),
        node("CumSum", "a axis", "s"),
        node("Cast", "s", "y", to=7),
    ]
    totals = np.cumsum(np.abs(x), -1, x.dtype)
    return Case(nodes, {"x": x}, {"y": totals.astype(np.int64)}, {"axis": np.int64(-1)})


def log_sums(x, axis):
    y = np.logaddexp.accumulate(x.astype(f64), axis).astype(x.dtype)
    return Case([node("LogCumSumExp", "x", "y", axis=axis)], {"x": x}, {"y": y}, tolerance=1e-6)


def top(x, k, axis=-1, largest=1):
    _, ranks = np.unique(x if x.dtype.kind in "iu" else x.astype(f64), return_inverse=True)
    ranks = ranks.reshape(x.shape)
    positions = np.argsort(-ranks if largest else ranks, axis, "stable").take(np.arange(k), axis)
    return Case(
        [node("TopK", "x k", "y i", axis=axis, largest=largest)],
        {"x": x},
        {"y": np.take_along_axis(x, positions, axis), "i": positions},
        {"k": np.int64([k])},
    )


def scattered(x, where, updates, reduction):
    wide = object if x.dtype.kind in "iu" else x.dtype if x.dtype.kind == "b" else f64
    y = x.astype(wide if reduction == "mean" or wide is f64 else x.dtype)
    if reduction == "none":
        y[where] = updates
    elif reduction == "mean":
        counts = np.ones(x.shape, wide)
        np.add.at(counts, where, 1)
        np.add.at(y, where, updates.astype(wide))
        y = y / counts if wide is f64 else y // counts
    else:
        UFUNCS[reduction].at(y, where, updates.astype(y.dtype))
    return y.astype(x.dtype)


def elements(x, indices, updates, axis, reduction="none", tolerance=0):
    where = list(np.indices(indices.shape))
    where[axis] = indices
    return Case(
        [node("ScatterElements", "x i u", "y", axis=axis, reduction=reduction)],
        {"x": x, "i": indices, "u": updates},
        {"y": scattered(x, tuple(where), updates, reduction)},
        tolerance=tolerance,
    )


def colliding(make, reduction, tolerance=0, count=3000):
    """Many updates for few cells. `make` takes a shape."""
    indices = integers(-50, 45, (2, count), np.int32)
    return elements(make((3, 50)), indices, make((2, count)), 1, reduction, tolerance)


def tuples(x, indices, reduction="none", tolerance=0):
    updates = normal(indices.shape[:-1] + x.shape[indices.shape[-1] :], x.dtype, seed=1)
    return Case(
        [node("ScatterND", "x i u", "y", reduction=reduction)],
        {"x": x, "i": indices, "u": updates},
        {"y": scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)},
        tolerance=tolerance,
    )


def unpooled(x):
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [node("MaxPool", "x", "p i", **window), node("MaxUnpool", "p i", "y", **window)]
    batch, channels, height, width = x.shape
    cells = x.reshape(batch, channels, height // 2, 2, width // 2, 2)
    y = np.where(cells == cells.max((3, 5), keepdims=True), cells, 0).reshape(x.shape)
    return Case(nodes, {"x": x}, {"y": y})


PERMUTATIONS = np.argsort(normal((7, 5)), 0)
CASES = {
    "sum of short rows": lambda: running("CumSum", normal((300, 3)), 1, 1e-5),
    "sum of one column": lambda: running("CumSum", normal((5, 1), f64), 1, 1e-13),
    "sum down a middle axis": lambda: running("CumSum", normal((3, 100, 7), f64), 1, 1e-13),
    "sum, exclusive and reversed": lambda: running("CumSum", normal((5, 1001)), -1, 1e-5, 1, 1),
    "sum of float16": lambda: running("CumSum", np.ones((3, 8192), f16), 1),
    "sum of a million": lambda: running("CumSum", normal(1_000_003), 0, 1e-4),
    "sum of long bfloat16": lambda: running("CumSum", np.ones((2, 40_960), bf16), 1),
    "sum of long int64": lambda: running("CumSum", any_bits((3, 20_001), np.int64), 1, 0, 1),
    "sum of NaN": lambda: running("CumSum", awkward((40, 4)), 1),
    "sum of nothing": lambda: running("CumSum", normal((3, 0)), 1, 0, 1, 1),
    "sum that wraps, fused": lambda: fused_sum(integers(-99, 99, (4, 300), np.int8)),
    "product": lambda: running("CumProd", 1 + normal((4, 200)) / 9, 1, 1e-5, 1),
    "product that wraps": lambda: running("CumProd", any_bits(30_000, np.uint32) | 1, 0),
    "log sums": lambda: log_sums(100 * normal((1000, 3)), 0),
    "log sums of NaN": lambda: log_sums(awkward((50, 5)), 1),
    "top of short rows": lambda: top(normal((300, 5)), 2),
    "top of one": lambda: top(normal((3, 1), f64), 1),
    "top of ties": lambda: top(awkward((5, 700)), 700),
    "top, the smallest": lambda: top(awkward((2, 100, 3), f16), 90, 1, 0),
    "top of a full block": lambda: top(any_bits((2, 2048), f64), 2048),
    "top of int8": lambda: top(any_bits((3, 300), np.int8), 40),
    "top of uint64": lambda: top(any_bits((3, 70), np.uint64), 70, largest=0),
    "top none": lambda: top(normal((3, 9)), 0),
    "top of no rows": lambda: top(normal((0, 9000)), 4),
    "top of logits": lambda: top(normal((2, 151_936), f16), 50),
    "top of whole pieces": lambda: top(awkward((4096, 2)), 256, 0, 0),
    "sort of logits": lambda: top(normal((2, 50_257)), 50_257),
    "sort of long ties": lambda: top(awkward((2, 5000), f64), 5000, largest=0),
    "sort of long bfloat16": lambda: top(any_bits(4096, bf16), 1000),
    "sort of long int32": lambda: top(extremes(2049, np.int32), 2049),
    "sort of long uint64": lambda: top(extremes(7000, np.uint64), 7000, largest=0),
    "scatter": lambda: elements(normal((9, 6)), PERMUTATIONS, normal((7, 5)), 0),
    "scatter from the end": lambda: elements(
        normal((7, 5), f16), PERMUTATIONS - 7, normal((7, 5), f16, 1), 0
    ),
    "scatter of bool": lambda: elements(
        np.zeros((7, 5), bool), PERMUTATIONS, any_bits((7, 5), bool), 0
    ),
    "scatter of nothing": lambda: elements(
        normal((2, 3)), integers(0, 1, (2, 0)), normal((2, 0)), 1
    ),
    "scatter add": lambda: colliding(normal, "add", 1e-5, 20_000),
    "scatter add of float64": lambda: colliding(lambda s: normal(s, f64), "add", 1e-13),
    "scatter add of float16": lambda: colliding(lambda s: np.ones(s, f16), "add", 0, 150_000),
    "scatter add of int64": lambda: colliding(lambda s: any_bits(s, np.int64), "add"),
    "scatter add of bool": lambda: colliding(lambda s: any_bits(s, bool), "add", 0, 40),
    "scatter mul": lambda: colliding(lambda s: 1 + normal(s) / 9, "mul", 1e-5),
    "scatter mul of uint8": lambda: colliding(lambda s: any_bits(s, np.uint8) | 1, "mul"),
    "scatter max of NaN": lambda: colliding(awkward, "max", 0, 100),
    "scatter min of int64": lambda: colliding(lambda s: any_bits(s, np.int64), "min"),
    "scatter mean": lambda: colliding(normal, "mean", 1e-5),
    "scatter mean of int64": lambda: colliding(lambda s: any_bits(s, np.int64), "mean"),
    "scatter mean of uint8": lambda: colliding(lambda s: any_bits(s, np.uint8), "mean"),
    "scatter rows": lambda: tuples(normal((9, 4, 5)), np.int64([[[3], [-1]], [[0], [5]]])),
    "scatter cells": lambda: tuples(normal((4, 5)), integers(-4, 4, (90, 2)), "add", 1e-5),
    "unpool": lambda: unpooled(normal((2, 3, 8, 6))),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(device, name, dynamic):
    case = CASES[name]()
    case.check(case.load(device, dynamic))


@pytest.mark.parametrize("architecture, dynamic", [("sm_80", True), ("sm_90a", False)])
@pytest.mark.parametrize("name", CASES)
def test_kernels_compile(name, architecture, dynamic):
    case = CASES[name]()
    kernels = compile_for_cuda(case.load("cpu", dynamic), case.feed, architecture)
    assert bool(kernels) == bool(case.expected["y"].size)


@pytest.mark.parametrize(
    "make",
    [
        lambda length: running("CumSum", integers(-9, 9, (2, length), np.int32), 1),
        lambda length: top(normal((2, length)), 3),
    ],
    ids=["CumSum", "TopK"],
)
def test_one_session_serves_rows_of_any_length(device, make):
    session = make(3).load(device)
    for length in (3, 2048, 40, 2049, 3072, 20_000, 16_384, 70_000, 20_480):
        make(length).check(session)


@pytest.mark.parametrize("name", ["sum of long int64", "sort of long int32", "scatter rows"])
def test_without_fusion(device, name):
    case = CASES[name]()
    case.check(with_diagnostics(case.load(device), optimize=False))


@pytest.mark.parametrize("index", [3, -4, 2**40, -(2**63)])
@pytest.mark.parametrize("op", ["ScatterElements", "ScatterND"])
def test_an_index_out_of_range_is_an_error(device, op, index):
    """Also where its flat position would lie within the tensor."""
    x, indices = normal((4, 3)), np.int64([[1, 2], [2, 0]])
    case = tuples(x, indices) if op == "ScatterND" else elements(x, indices, normal((2, 2)), 1)
    session = case.load(device)
    with pytest.raises(roost.Error, match="out of range"):
        session.run({**case.feed, "i": np.int64([[1, 2], [2, index]])})[0].numpy()
    case.check(session)


@pytest.mark.parametrize("index", [-1, 4])
def test_unpooling_out_of_range_is_an_error(device, index):
    feed = {"x": normal((1, 1, 2)), "i": np.int64([[[0, index]]])}
    unpool = node("MaxUnpool", "x i", "y", kernel_shape=[2], strides=[2])
    with pytest.raises(roost.Error, match="out of range"):
        roost.Session(make_model([unpool], feed, {"y": f32}), device).run(feed)[0].numpy()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"x": normal((0, 6))}, "out of range"),
        ({"x": normal((9, 4))}, "do not fit"),
        ({"u": normal((7, 4))}, "updates"),
    ],
)
def test_scatters_check_shapes(change, message):
    case = CASES["scatter"]()
    with pytest.raises(roost.Error, match=message):
        case.load("cpu").run({**case.feed, **change})


def test_top_k_needs_k_elements():
    with pytest.raises(roost.Error, match="cannot take 4 elements"):
        top(normal(5), 4).load("cpu").run({"x": normal(3)})


@pytest.mark.parametrize("reduction", ["add", "mul", "none"])
def test_a_deterministic_scatter_repeats_its_bits(device, reduction):
    places = integers(0, 7, 5000)
    feed = {"x": normal(8), "i": places, "u": 1 + normal(5000, seed=1) / 64}
    nodes = [node("ScatterElements", "x i u", "y", reduction=reduction)]
    model = make_model(nodes, feed, {"y": np.float32})
    session = roost.Session(model, device, deterministic=True)
    results = {session.run(feed)[0].numpy().tobytes() for _ in range(5)}
    assert len(results) == 1
    expected = feed["x"].astype(np.float64)
    {"add": np.add.at, "mul": np.multiply.at, "none": np.put}[reduction](
        expected, places, feed["u"]
    )
    np.testing.assert_allclose(np.frombuffer(results.pop(), np.float32), expected, 1e-4)
