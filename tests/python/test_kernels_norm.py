"""Softmax and norms."""

import numpy as np
import pytest

import references as ref
from kernel_support import assert_close, bf16, cases, f16, f32, f64, for_dtypes, run, wide
from support import node, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@cases(
    "dtype, shape, axis",
    {
        "short rows": (f32, (301, 5), 1),
        "odd rows": (f16, (2, 9, 197), 2),
        "aligned rows": (bf16, (17, 1024), 1),
        "long rows": (f32, (3, 50021), 1),
        "a middle axis": (f32, (3, 21, 45), 1),
        "float64": (f64, (7, 33), 1),
    },
)
def test_softmax_of_large_and_masked_scores(device, dtype, shape, axis):
    x = (3 * normal(shape) + 100).astype(dtype)
    x[normal(shape, seed=1) > 1] = -np.inf
    np.moveaxis(x, axis, -1)[0] = -np.inf
    result = run(device, [node("Softmax", "x", "y", axis=axis)], {"x": x})
    assert_close(result, ref.softmax(*wide(x), axis))


@cases(
    "dtype, shape, axis, mean",
    {
        "odd rows": (f32, (37, 131), -1, 0),
        "aligned rows": (f16, (2, 19, 768), -1, 0),
        "short rows": (bf16, (301, 6), -1, 0),
        "long rows over two axes": (f32, (2, 101, 203), 1, 0),
        "squares that overflow float16": (f16, (5, 256), -1, 300),
    },
)
def test_layer_norm_of_a_sum(device, dtype, shape, axis, mean):
    # Quarters add up exactly, so it does not matter whether the sum is rounded.
    a, b = (np.rint(8 * normal(shape, seed=seed)) / 4 for seed in (0, 1))
    feed = {"a": (a + mean).astype(dtype), "b": b.astype(dtype)}
    weights = {"gain": normal(shape[axis:], dtype, 2), "bias": normal(shape[axis:], dtype, 3)}
    nodes = [node("Add", "a b", "x"), node("LayerNormalization", "x gain bias", "y", axis=axis)]
    a, b, gain, bias = wide(*feed.values(), *weights.values())
    expected = ref.norm(a + b, tuple(range(axis % a.ndim, a.ndim))) * gain + bias
    assert_close(run(device, nodes, feed, weights), expected)


def test_layer_norm_of_a_mean_far_from_zero(device):
    x = 1000 + normal((9, 1000))
    nodes = [node("LayerNormalization", "x gain", "y")]
    result = run(device, nodes, {"x": x}, {"gain": np.ones(1000, f32)})
    np.testing.assert_allclose(result, ref.norm(*wide(x)), atol=5e-4)


@for_dtypes(f32, f16)
def test_rms_norm(device, dtype):
    x, gain = normal((3, 7, 577), dtype), normal(577, dtype, 1)
    nodes = [node("RMSNormalization", "x gain", "y")]
    result = run(device, nodes, {"x": x}, {"gain": gain}, opset=23)
    assert_close(result, ref.norm(*wide(x), centered=False) * gain.astype(f64))
