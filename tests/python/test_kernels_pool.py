"""Pools."""

import numpy as np

import references as ref
from kernel_support import (
    HALVED,
    SAME,
    assert_close,
    assert_equal_values,
    bf16,
    cases,
    f16,
    f32,
    run,
    wide,
)
from support import node, normal


@cases(
    "dtype, shape, window",
    {
        "3x3": (f16, (2, 24, 15, 17), {"kernel_shape": [3, 3], **SAME, **HALVED}),
        "ceil mode": (f32, (1, 5, 10, 9), {"kernel_shape": [3, 2], "ceil_mode": 1, **HALVED}),
        "dilated, 1d": (bf16, (2, 3, 41), {"kernel_shape": [4], "dilations": [3], "pads": [2, 3]}),
        "3d, bytes": (np.int8, (1, 3, 5, 6, 7), {"kernel_shape": [2, 3, 2], "pads": [1] * 6}),
        "vectors of bytes": (np.int8, (2, 70, 9, 8), {"kernel_shape": [3, 3], **SAME, **HALVED}),
        "unsigned bytes": (np.uint8, (2, 70, 9, 8), {"kernel_shape": [2, 2], **HALVED}),
    },
)
def test_max_pool(device, dtype, shape, window):
    x = (20 * normal(shape) + (120 if dtype == np.uint8 else -30)).astype(dtype)
    result = run(device, [node("MaxPool", "x", "y", **window)], {"x": x}, opset=22)
    assert_equal_values(result, ref.windows(*wide(x), -np.inf, **window).max(0).astype(dtype))


def test_max_pool_indices_name_the_first_tie(device):
    x, window = np.rint(normal((2, 3, 9, 8))), {"kernel_shape": [3, 3], **SAME, **HALVED}
    result = run(device, [node("MaxPool", "x", "max y", **window)], {"x": x}, dtype=np.int64)
    positions = ref.windows(np.arange(x.size).reshape(x.shape), -1, **window)
    winners = ref.windows(x, -np.inf, **window).argmax(0)
    assert_equal_values(result, np.take_along_axis(positions, winners[None], 0)[0])


@cases(
    "dtype, shape, window, count_padding",
    {
        "padding left out": (f32, (2, 7, 11, 12), {"kernel_shape": [3, 3], **SAME}, 0),
        "padding counted": (f16, (1, 16, 11, 12), {"kernel_shape": [3, 3], **SAME, **HALVED}, 1),
        "large window": (f32, (1, 3, 30, 31), {"kernel_shape": [20, 25], "strides": [5, 3]}, 0),
    },
)
def test_average_pool(device, dtype, shape, window, count_padding):
    x = normal(shape, dtype)
    nodes = [node("AveragePool", "x", "y", count_include_pad=count_padding, **window)]
    cells = ref.windows(*wide(x), 0 if count_padding else np.nan, **window)
    assert_close(run(device, nodes, {"x": x}), np.nanmean(cells, 0))
