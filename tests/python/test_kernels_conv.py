"""Convolutions, with what fuses into them."""

import numpy as np

import references as ref
from kernel_support import (
    HALVED,
    SAME,
    assert_close,
    bf16,
    cases,
    f16,
    f32,
    f64,
    for_dtypes,
    inverted_residual,
    load,
    run,
    wide,
)
from support import node, normal


@cases(
    "dtype, image, filters, attributes",
    {
        "first layer": (f32, (2, 3, 37, 41), (24, 3, 7, 7), {"pads": [3] * 4, **HALVED}),
        "first layer, float16": (f16, (2, 3, 37, 41), (16, 3, 3, 3), SAME | HALVED),
        "first layer, 7x7": (bf16, (2, 3, 37, 41), (24, 3, 7, 7), {"pads": [3] * 4, **HALVED}),
        "first layer, 6x6": (f16, (2, 3, 36, 41), (16, 3, 6, 6), {"pads": [2] * 4, **HALVED}),
        "first layer, grey": (f16, (2, 1, 30, 19), (8, 1, 11, 5), {"pads": [4, 0, 7, 2]}),
        "first layer, dilated rows": (
            f16,
            (1, 4, 33, 20),
            (8, 4, 5, 3),
            {"dilations": [3, 1], "strides": [2, 3], "pads": [5, 1, 0, 1]},
        ),
        "3x3": (f32, (1, 70, 13, 15), (75, 70, 3, 3), SAME),
        "3x3, aligned": (f16, (2, 64, 14, 14), (128, 64, 3, 3), SAME),
        "3x3, uneven pads": (f32, (3, 33, 12, 21), (150, 33, 3, 3), {"pads": [0, 2, 3, 0]}),
        "3x3, odd channels": (bf16, (3, 13, 9, 11), (21, 13, 3, 3), SAME),
        "1x1": (f16, (2, 72, 9, 7), (40, 72, 1, 1), {}),
        "1x1, strided": (f32, (2, 24, 9, 8), (40, 24, 1, 1), HALVED),
        "1x1, padded": (f16, (1, 8, 5, 5), (8, 8, 1, 1), {"pads": [2, 0, 0, 1]}),
        "patches": (f16, (2, 3, 32, 48), (40, 3, 16, 16), {"strides": [16, 16]}),
        "dilated, uneven pads": (
            f32,
            (1, 8, 17, 16),
            (10, 8, 3, 2),
            {"dilations": [2, 3], "pads": [0, 3, 2, 1], "strides": [1, 2]},
        ),
        "groups": (f32, (2, 12, 9, 9), (18, 4, 3, 3), {"group": 3, **SAME}),
        "groups, aligned": (f16, (2, 32, 9, 9), (48, 16, 3, 3), {"group": 2, **SAME}),
        "two filters a channel": (f32, (1, 5, 8, 9), (10, 1, 3, 3), {"group": 5}),
        "1d": (f16, (2, 16, 301), (24, 16, 5), {"pads": [4, 0], "dilations": [2]}),
        "3d": (f32, (2, 4, 5, 6, 7), (6, 4, 2, 3, 3), {"pads": [1, 0, 1, 0, 1, 1]}),
        "float64": (f64, (1, 6, 7, 8), (6, 1, 3, 3), {"group": 6, **SAME}),
        "depthwise": (f32, (2, 75, 13, 17), (75, 1, 3, 3), {"group": 75, **SAME}),
        "depthwise, strided": (
            f16,
            (2, 72, 15, 14),
            (72, 1, 5, 5),
            {"group": 72, "pads": [2] * 4, **HALVED},
        ),
        "depthwise, larger than the image": (
            bf16,
            (1, 19, 3, 4),
            (19, 1, 7, 7),
            {"group": 19, "pads": [3] * 4},
        ),
        "depthwise, 7x7, in several strips": (
            f32,
            (1, 200, 5, 90),
            (200, 1, 7, 7),
            {"group": 200, "pads": [3, 9, 1, 8]},
        ),
        "depthwise, 1d, strided": (f32, (2, 9, 40), (9, 1, 3), {"group": 9, "strides": [2]}),
        "depthwise, 1d, dilated": (
            f32,
            (1, 20, 999),
            (20, 1, 4),
            {"group": 20, "pads": [11, 2], "dilations": [3]},
        ),
    },
)
def test_conv(device, dtype, image, filters, attributes):
    x, w, b = normal(image, dtype), normal(filters, dtype, 1), normal(filters[0], dtype, 2)
    result = run(device, [node("Conv", "x w b", "y", **attributes)], {"x": x}, {"w": w, "b": b})
    x, w, b = wide(x, w, b)
    assert_close(result, ref.conv(x, w, **attributes) + ref.per_channel(b, x))


def test_depthwise_conv_over_padding_alone(device):
    w, b = normal((8, 1, 3, 3)), normal(8)
    nodes = [node("Conv", "x w b", "y", group=8, pads=[2, 1, 2, 1])]
    result = run(device, nodes, {"x": np.zeros((1, 8, 0, 5), f32)}, {"w": w, "b": b})
    assert_close(result, np.broadcast_to(b[:, None, None], (1, 8, 2, 5)))


@cases("dtype, group", {"dense": (f16, 1), "depthwise": (f32, 8)})
def test_conv_with_fed_weights(device, dtype, group):
    feed = {"x": normal((2, 8, 7, 9), dtype), "w": normal((8, 8 // group, 3, 3), dtype, 1)}
    result = run(device, [node("Conv", "x w", "y", group=group, **SAME)], feed)
    assert_close(result, ref.conv(*wide(*feed.values()), group, **SAME))


@for_dtypes(f32, f16)
def test_a_block_of_convolutions_at_changing_shapes(device, dtype):
    nodes, weights = inverted_residual(dtype)
    w0, w1, w2, w3, b, low, high = wide(*weights.values())
    b, session = b[:, None, None], None
    for shape in [(2, 3, 12, 14), (3, 3, 21, 9)]:
        feed = {"x": normal(shape, dtype)}
        session = session or load(device, nodes, feed, weights, dynamic={"x": ("n", 3, "h", "w")})
        stem = ref.conv(feed["x"].astype(f64), w0, **SAME)
        x = ref.conv(stem, w1) + b
        x = np.clip(ref.conv(x * np.clip(x / 6 + 0.5, 0, 1), w2, 40, **SAME) + b, low, high)
        x = ref.conv(x * x.mean((2, 3), keepdims=True), w3) + stem
        expected = ref.windows(x, -np.inf, [3, 3], **SAME, **HALVED).max(0)
        assert_close(session.run(feed)[0].numpy(), expected)
