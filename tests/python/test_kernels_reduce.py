"""Reductions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from kernel_support import (
    INTEGERS,
    assert_close,
    assert_equal_values,
    bf16,
    cases,
    f16,
    f32,
    f64,
    for_dtypes,
    run,
    wide,
)
from support import node, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


REDUCTIONS = {"Sum": np.sum, "Mean": np.mean, "Prod": np.prod, "Max": np.max, "Min": np.min}


def reduce(device, op, x, axes):
    nodes = [node(f"Reduce{op}", "x axes", "y", keepdims=0)]
    return run(device, nodes, {"x": x}, {"axes": np.array(axes)})


@cases(
    "op, dtype, shape, axes",
    {
        "short rows": ("Sum", f32, (1001, 3), (1,)),
        "odd rows": ("Mean", f16, (37, 1001), (1,)),
        "columns": ("Sum", bf16, (515, 301), (0,)),
        "few long columns": ("Max", f32, (40001, 5), (0,)),
        "few long rows": ("Min", f16, (3, 70001), (1,)),
        "one long row": ("Sum", f16, (2, 1 << 18), (0, 1)),
        "many rows to one": ("Min", f32, (3, 701, 130), (0, 1, 2)),
        "axes apart": ("Mean", f32, (5, 7, 9, 11), (0, 2)),
        "all but channels": ("Sum", f64, (4, 6, 15, 15), (0, 2, 3)),
        "product": ("Prod", f32, (33, 7), (1,)),
        "everything": ("Max", bf16, (13, 17, 19), (0, 1, 2)),
    },
)
def test_reduce(device, op, dtype, shape, axes):
    x = normal(shape, dtype)
    assert_close(reduce(device, op, x, axes), np.asarray(REDUCTIONS[op](*wide(x), axes)))


@cases(
    "op, dtype",
    {
        "sum wraps": ("Sum", np.int32),
        "product wraps": ("Prod", np.int64),
        "signed max": ("Max", np.int8),
        "unsigned min": ("Min", np.uint64),
        "any": ("Max", bool),
    },
)
def test_reduce_integers(device, op, dtype):
    x = np.random.default_rng(0).integers(-(2**62), 2**62, (40, 67)) | 1
    x = x % 90 == 1 if dtype is bool else x.astype(dtype)
    assert_equal_values(reduce(device, op, x, [1]), REDUCTIONS[op](x, 1).astype(dtype))


@for_dtypes(*INTEGERS)
def test_a_mean_of_integers_is_exact(device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.random.default_rng(0).integers(low, high, (40, 7), dtype, endpoint=True)
    x[:4] = np.array([[low], [high], [high // 5], [0]], dtype)
    if low < 0:
        x[4:6] = [[14, -1, 0, 0, 0, 0, 0], [-14, 1, 0, 0, 0, 0, 0]]
    expected = [math.trunc(Fraction(sum(row), 7)) for row in x.tolist()]
    assert_equal_values(reduce(device, "Mean", x, [1]), np.array(expected, dtype))


def test_the_sum_behind_a_mean_may_pass_the_range_of_its_type(device):
    assert reduce(device, "Mean", np.full((3000, 4000), 200, np.int32), [0, 1]) == 200


@cases("shape, axis", {"row": ((3_000_001,), 0), "columns": ((300_001, 8), 0)})
def test_a_long_sum_stays_accurate(device, shape, axis):
    x = 1000 + normal(shape)
    np.testing.assert_allclose(reduce(device, "Sum", x, [axis]), x.sum(axis, dtype=f64), 2e-6)


@cases("op, identity", {"sum": ("Sum", 0), "product": ("Prod", 1), "max": ("Max", -np.inf)})
def test_reducing_nothing_gives_the_identity(device, op, identity):
    assert_equal_values(reduce(device, op, normal((5, 0)), [1]), np.full(5, identity, f32))


def test_nan_wins_a_max(device):
    x = normal((4, 100))
    x[[0, 1, 2], [0, 57, 99]] = np.nan
    assert_equal_values(reduce(device, "Max", x, [1]), x.max(1))


def test_reduce_with_fused_input_and_result(device):
    feed = {"a": normal((3, 21, 130)), "b": normal((130,), seed=1), "c": normal((3, 21), seed=2)}
    nodes = [
        node("Sub", "a b", "d"),
        node("ReduceL2", "d axes", "length", keepdims=0),
        node("Mul", "length c", "y"),
    ]
    a, b, c = wide(*feed.values())
    assert_close(run(device, nodes, feed, {"axes": [2]}), np.linalg.norm(a - b, axis=2) * c)


@cases(
    "op, dtype, shape, axis",
    {
        "long rows": ("ArgMax", f32, (3, 50021), 1),
        "columns": ("ArgMin", f16, (301, 45), 0),
        "integers": ("ArgMax", np.int32, (7, 33, 5), 1),
    },
)
def test_arg_reduce_finds_the_first_tie_or_nan(device, op, dtype, shape, axis):
    x = np.rint(normal(shape)).astype(dtype)
    if dtype not in INTEGERS:
        x[1, 20:22] = x[2, 20] = np.nan
    result = run(device, [node(op, "x", "y", axis=axis, keepdims=0)], {"x": x}, dtype=np.int64)
    assert_equal_values(result, getattr(np, op.lower())(x, axis))
