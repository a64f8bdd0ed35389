"""By default a float32 GEMM is as accurate as plain multiply-adds, however a device computes it."""

import numpy as np
import pytest

import roost
from roost import _testing
from support import make_model, node, normal, relative_error

F32, F64 = np.float32, np.float64


def products(device, x, w, weight_is_fed=False):
    """What each of the first kernels that might take it gives."""
    feed, weights = ({"x": x, "w": w}, {}) if weight_is_fed else ({"x": x}, {"w": w})
    model = make_model([node("MatMul", "x w", "y")], feed, {"y": F32}, weights)
    session = roost.Session(model, device)
    for choice in range(4 if device == "cuda" else 1):
        yield _testing.with_diagnostics(session, kernel_choice=choice).run(feed)[0].numpy()


def magnitudes(shape, most, seed=2):
    return (10.0 ** np.random.default_rng(seed).uniform(-most, most, shape)).astype(F32)


SCALINGS = {
    "plain": lambda x, w: (x, w),
    "positive": lambda x, w: (abs(x), abs(w)),
    "tiny times huge": lambda x, w: (x * F32(1e-30), w * F32(1e30)),
    "huge times tiny": lambda x, w: (x * F32(1e30), w * F32(1e-30)),
    "tiny": lambda x, w: (x * F32(1e-30), w),
    "mixed rows": lambda x, w: (x * magnitudes((len(x), 1), 30), w),
    "mixed along the depth": lambda x, w: (
        x * magnitudes(len(w), 30),
        w / magnitudes(len(w), 30)[:, None],
    ),
}


@pytest.mark.parametrize("depth", [8, 16, 72, 128, 776, 4096, 100_000])
def test_the_error_is_near_that_of_a_plain_sum(depth, device):
    if device.startswith("vulkan") and depth > 4096 and roost.device(device) not in roost.devices():
        pytest.skip("a software driver refuses a loop this long")
    for name, scale in SCALINGS.items():
        x, w = scale(normal((40, depth)), normal((depth, 72), seed=1))
        exact = x.astype(F64) @ w.astype(F64)
        size = np.linalg.norm(exact, axis=1, keepdims=True)
        plain = relative_error(x @ w / size, exact / size)
        for y in products(device, x, w):
            assert relative_error(y / size, exact / size) < 4 * plain, name


@pytest.mark.parametrize("weight_is_fed", [False, True])
@pytest.mark.parametrize("shape", [(70, 40, 50), (150, 2056, 130)])
def test_what_is_not_finite_reaches_exactly_its_outputs(shape, weight_is_fed, device):
    rows, depth, columns = shape
    x, w = normal((rows, depth)), normal((depth, columns), seed=1)
    x[1, 3], x[9, -1], x[17, 5], x[33, :2] = np.inf, -np.inf, np.nan, np.inf
    w[7, 2], w[-2, 37], w[3, 11] = -np.inf, np.nan, 0
    # The largest number would round up to infinity, and 1e60 overflows in every piece.
    x[20, 8], w[8] = np.finfo(F32).max, w[8] / 8
    x[:, 9], w[9], x[25, 9], w[9, 4] = 0, 0, 1e30, 1e30
    with np.errstate(all="ignore"):
        expected = np.einsum("ik,kj", x.astype(F64), w.astype(F64)).astype(F32)
    for y in products(device, x, w, weight_is_fed):
        np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-3)
