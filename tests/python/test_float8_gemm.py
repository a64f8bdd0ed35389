"""QDQ files in float8, which CUDA multiplies on the tensor cores from sm_89."""

import ml_dtypes
import numpy as np
import pytest

import references as ref
import roost
from kernel_support import SAME, f16, f32
from roost import _testing
from support import make_model, node, normal, relative_error

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
SCALE = 2**-5


def qdq(op, x, w, left=E4M3, right=E4M3, axis=None, domain="", **attributes):
    """The model, and the numbers that its two operands stand for."""
    dtype = x.dtype.type
    scales = dtype(SCALE) if axis is None else np.linspace(0.02, 0.03, w.shape[axis], dtype=dtype)
    spread = scales if axis is None else scales.reshape(-1, *[1] * (w.ndim - 1 - axis))
    weights = {"scale": dtype(SCALE), "codes": (w / spread).astype(right), "scales": scales}
    zero, zeros, prefix = "", "", "TRT_FP8"
    if not domain:
        weights |= {"zero": np.zeros((), left), "zeros": np.zeros(scales.shape, right)}
        zero, zeros, prefix = "zero", "zeros", ""
    along = {} if axis is None else {"axis": axis}
    nodes = [
        node(f"{prefix}QuantizeLinear", f"x scale {zero}", "bytes", domain=domain),
        node(f"{prefix}DequantizeLinear", f"bytes scale {zero}", "a", domain=domain),
        node(f"{prefix}DequantizeLinear", f"codes scales {zeros}", "b", domain=domain, **along),
        node(op, "a b", "y", **attributes),
    ]
    a = (x / dtype(SCALE)).astype(left).astype(float) * SCALE
    b = weights["codes"].astype(float) * spread
    return make_model(nodes, {"x": x}, {"y": dtype}, weights, 21), a, b


@pytest.mark.parametrize(
    "dtype, options",
    [
        (f32, {}),
        (f32, {"left": E5M2, "axis": 1}),
        (f16, {"right": E5M2}),
        (f16, {"domain": "trt"}),
    ],
)
def test_matmul(device, dtype, options):
    x = normal((3, 23, 200), dtype)
    model, a, b = qdq("MatMul", x, normal((200, 45), seed=1), **options)
    assert relative_error(roost.Session(model, device).run({"x": x})[0], a @ b) < 1e-3


def test_conv(device):
    x = normal((2, 24, 9, 11))
    model, a, b = qdq("Conv", x, normal((40, 24, 3, 3), seed=1), axis=0, **SAME)
    y = roost.Session(model, device).run({"x": x})[0]
    assert relative_error(y, ref.conv(a, b, **SAME)) < 1e-3


@pytest.mark.parametrize("precision", ["exact", "float16"])
@pytest.mark.parametrize("rows, depth, columns", [(37, 16384, 200), (1301, 640, 1163)])
def test_every_cuda_gemm_keeps_long_sums(cuda, rows, depth, columns, precision):
    """With terms of one sign, truncation adds up, and the raw sums are beyond float16."""
    x = abs(normal((rows, depth)))
    model, a, b = qdq("MatMul", x, abs(normal((depth, columns), seed=1)))
    session = roost.Session(model, cuda, precision=precision)
    for choice in range(6):
        variant = _testing.with_diagnostics(session, kernel_choice=choice)
        assert relative_error(variant.run({"x": x})[0], a @ b) < 1e-3, variant.explain({"x": x})


@pytest.mark.parametrize("architecture", ["sm_86", "sm_89", "sm_90a", "sm_120"])
@pytest.mark.parametrize("options", [{"right": E5M2, "axis": 1}, {"domain": "trt"}])
def test_the_tensor_cores_take_it(architecture, options):
    feed = {"x": normal((2048, 512), f16)}
    model, _, _ = qdq("MatMul", feed["x"], normal((512, 768)), **options)
    found = _testing.compile_for_cuda(roost.Session(model, "cpu"), feed, architecture)
    assert ("of float8" in found[-1]) == (architecture != "sm_86")
