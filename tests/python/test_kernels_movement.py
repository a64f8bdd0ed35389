"""Kernels that move data: transposes, slices, gathers, padding and joins."""

import numpy as np
import pytest

import roost
from kernel_support import (
    assert_close,
    assert_equal_values,
    bf16,
    cases,
    f16,
    f32,
    for_dtypes,
    load,
    run,
    wide,
)
from support import node, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@cases(
    "dtype, shape, perm",
    {
        "matrix": (f32, (131, 203), (1, 0)),
        "to channels last": (f16, (2, 3, 37, 41), (0, 2, 3, 1)),
        "heads": (bf16, (2, 19, 3, 24), (0, 2, 1, 3)),
        "bytes, reversed": (np.uint8, (5, 7, 3, 11, 2), (4, 3, 2, 1, 0)),
        "wide elements": (np.int64, (3, 70, 50), (2, 0, 1)),
    },
)
def test_transpose(device, dtype, shape, perm):
    x = np.abs(50 * normal(shape)).astype(dtype)
    assert_equal_values(
        run(device, [node("Transpose", "x", "y", perm=perm)], {"x": x}), x.transpose(perm)
    )


@for_dtypes(f32, f16)
def test_broadcasts_and_backward_slices_at_changing_shapes(device, dtype):
    nodes = [
        node("Slice", "x starts ends axes steps", "flipped"),
        node("Mul", "flipped column", "scaled"),
        node("Less", "row column", "pick"),
        node("Where", "pick scaled row", "y"),
    ]
    weights = {"starts": [-1, -1], "ends": [-9999, -9999], "axes": [0, 2], "steps": [-1, -2]}
    dynamic = {"x": ("n", "m", "k"), "column": ("m", 1), "row": ("n", 1, "j")}
    session = None
    for n, m, j in [(3, 5, 7), (2, 301, 33), (4, 2, 2500)]:
        shapes = {"x": (n, m, 2 * j), "column": (m, 1), "row": (n, 1, j)}
        feed = {name: normal(shape, dtype, len(name)) for name, shape in shapes.items()}
        session = session or load(device, nodes, feed, weights, dynamic=dynamic)
        x, column, row = wide(*feed.values())
        expected = np.where(row < column, x[::-1, :, ::-2] * column, row)
        assert_close(session.run(feed)[0].numpy(), expected)


@cases(
    "dtype, shape, axis, index_dtype",
    {
        "rows": (f16, (50, 72), 0, np.int64),
        "columns": (f32, (9, 50), 1, np.int32),
        "middle axis": (np.int8, (3, 50, 5), 1, np.int64),
    },
)
def test_gather(device, dtype, shape, axis, index_dtype):
    x = (20 * normal(shape)).astype(dtype)
    indices = np.random.default_rng(0).integers(-50, 50, (3, 47)).astype(index_dtype)
    result = run(device, [node("Gather", "x i", "y", axis=axis)], {"x": x, "i": indices})
    assert_equal_values(result, np.take(x, indices, axis))


def test_an_index_out_of_range_is_an_error(device):
    feed = {"x": normal((4, 8)), "i": np.array([1, 2**40])}
    with pytest.raises(roost.Error, match="range"):
        run(device, [node("Gather", "x i", "y")], feed)


@cases(
    "mode, dtype",
    {"constant": ("constant", f32), "reflect": ("reflect", f16), "edge": ("edge", np.int32)},
)
def test_pad(device, mode, dtype):
    x = (9 * normal((2, 5, 19))).astype(dtype)
    result = run(device, [node("Pad", "x p", "y", mode=mode)], {"x": x}, {"p": [0, 2, 3, 1, 0, 4]})
    assert_equal_values(result, np.pad(x, [(0, 1), (2, 0), (3, 4)], mode))


@cases(
    "dtype, shapes, axis",
    {
        "last axis": (f32, [(700, 3), (700, 40), (700, 1)], 1),
        "an empty part": (f16, [(2, 3, 0, 8), (2, 3, 5, 8), (2, 3, 1, 8)], 2),
        "long parts": (np.int64, [(30001,), (7,), (9000,)], 0),
    },
)
def test_concat_with_fused_input_and_result(device, dtype, shapes, axis):
    a, b, c = ((9 * normal(shape, seed=seed)).astype(dtype) for seed, shape in enumerate(shapes))
    nodes = [node("Neg", "b", "n"), node("Concat", "a n c", "j", axis=axis), node("Relu", "j", "y")]
    result = run(device, nodes, {"a": a, "b": b, "c": c})
    assert_equal_values(result, np.maximum(np.concatenate([a, -b, c], axis), 0))
