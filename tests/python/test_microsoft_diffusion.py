"""The com.microsoft ops that onnxruntime has only on a GPU, against their definitions in numpy."""

import functools
import math

import numpy as np
import pytest

import roost
from single_op import Fixed, one_node
from support import normal

microsoft = functools.partial(one_node, domain="com.microsoft")
IMAGE, SKIP = (normal((2, 5, 4, 12), seed=seed) + 1 for seed in (0, 1))
GAIN, SHIFT, BIAS = (normal((12,), seed=seed) for seed in (2, 3, 4))
TOKENS = IMAGE[0]
FILTERS = normal((6, 3, 2, 12), seed=5)
erf = np.vectorize(math.erf)


def group_norm(x, silu=False):
    groups = x.astype(np.float64).reshape(len(x), -1, 3, 4)
    groups -= groups.mean((1, 3), keepdims=True)
    y = (groups / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape) * GAIN + SHIFT
    return y / (1 + np.exp(-y)) if silu else y


def norm_node(op, x, *more, **attributes):
    return microsoft(op, x, Fixed(GAIN), Fixed(SHIFT), *more, groups=3, **attributes)


def skip_case(skip, spread):
    node = norm_node("SkipGroupNorm", IMAGE, skip, Fixed(BIAS), activation=1, outputs="y sum")
    total = IMAGE + spread + BIAS
    return expect(node, group_norm(total, silu=True), total)


def split_gelu(x):
    left, right = np.split(x, 2, -1)
    return left * right * (1 + erf(right / math.sqrt(2))) / 2


def fast_gelu(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def convolve(x, filters):
    windows = np.lib.stride_tricks.sliding_window_view(x, filters.shape[1:3], (1, 2))
    return np.einsum("nyxchw,mhwc->nyxm", windows, filters)


def expect(node, *results):
    return pytest.param(*node.values, results, id=node.id)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        expect(microsoft("BiasAdd", TOKENS, Fixed(BIAS), SKIP[0]), TOKENS + BIAS + SKIP[0]),
        expect(microsoft("BiasSplitGelu", TOKENS, Fixed(BIAS)), split_gelu(TOKENS + BIAS)),
        expect(
            microsoft("GemmFastGelu", TOKENS, Fixed(FILTERS[:, 0, 0].T), Fixed(BIAS[:6])),
            fast_gelu(TOKENS @ FILTERS[:, 0, 0].T + BIAS[:6]),
        ),
        expect(norm_node("GroupNorm", IMAGE, activation=0), group_norm(IMAGE)),
        expect(
            norm_node("GroupNorm", IMAGE.astype(np.float16), activation=1),
            group_norm(IMAGE, silu=True),
        ),
        expect(
            norm_node("GroupNorm", np.moveaxis(IMAGE, 3, 1), activation=1, channels_last=0),
            np.moveaxis(group_norm(IMAGE, silu=True), 3, 1),
        ),
        skip_case(SKIP, SKIP),
        skip_case(SKIP[:, :1, :1], SKIP[:, :1, :1]),
        skip_case(SKIP[:, 0, 0], SKIP[:, :1, :1]),
        expect(
            microsoft(
                "NhwcConv",
                IMAGE,
                Fixed(FILTERS),
                Fixed(BIAS[:6]),
                pads=[1, 0, 0, 1],
                strides=[2, 1],
            ),
            convolve(np.pad(IMAGE, [(0, 0), (1, 0), (0, 1), (0, 0)]), FILTERS)[:, ::2] + BIAS[:6],
        ),
    ],
)
def test_agrees_with_the_definition(case, expected, device):
    dtype = case.feed["x0"].dtype
    tolerance = 1e-2 if dtype == np.float16 else 1e-4
    results = roost.Session(case.model, device).run(case.feed)
    for result, reference in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (dtype, reference.shape)
        np.testing.assert_allclose(result.numpy(), reference, rtol=tolerance, atol=tolerance)
