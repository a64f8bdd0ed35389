"""The trt domain's ops, against ONNX's own on the same numbers."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import roost
from support import assert_same, make_model, node, normal, reference_session

FLOAT8 = ml_dtypes.float8_e4m3fn
X, WEIGHT = 3 * normal((4, 32)), normal((32, 8), seed=1)


def run(nodes, x, weights, device):
    model = make_model(nodes, {"x": x}, {"y": x.dtype}, weights, opset=21)
    return roost.Session(model, device).run({"x": x})[0].numpy()


def through_float8(x, scale):
    return np.clip(x / scale, -448, 448).astype(FLOAT8).astype(x.dtype) * scale


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_float8_rounds_and_saturates(dtype, device):
    x, scale = X.astype(dtype), dtype(2**-7)
    nodes = [
        node("TRT_FP8QuantizeLinear", "x scale", "codes", domain="trt"),
        node("TRT_FP8DequantizeLinear", "codes scale", "y", domain="trt"),
    ]
    assert (abs(x) > 448 * scale).any()
    assert_same(run(nodes, x, {"scale": scale}, device), through_float8(x, scale))


@pytest.mark.parametrize("stored", [FLOAT8, np.uint8, np.int8])
def test_float8_weights_may_be_stored_as_bytes(stored, device):
    scale = np.float32(0.01)
    weights = {"codes": (WEIGHT / scale).astype(FLOAT8).view(stored), "scale": scale}
    nodes = [
        node("TRT_FP8DequantizeLinear", "codes scale", "w", domain="trt"),
        node("MatMul", "x w", "y"),
    ]
    expected = X @ through_float8(WEIGHT, scale)
    np.testing.assert_allclose(run(nodes, X, weights, device), expected, atol=1e-4)


@pytest.mark.parametrize("codes", [TensorProto.INT8, TensorProto.FLOAT8E4M3FN])
def test_the_plain_ops_are_onnxs(codes, device):
    def nodes(domain):
        blocks = {"axis": 1, "block_size": 16, "domain": domain}
        return [
            node("QuantizeLinear", "x scale", "codes", output_dtype=codes, **blocks),
            node("DequantizeLinear", "codes scale", "y", **blocks),
        ]

    weights = {"scale": 0.05 + abs(normal((4, 2), seed=2))}
    standard = make_model(nodes(""), {"x": X}, {"y": X}, weights, opset=21)
    (expected,) = reference_session(standard).run(None, {"x": X})
    np.testing.assert_allclose(run(nodes("trt"), X, weights, device), expected, rtol=1e-6)


@pytest.mark.parametrize("op", ["DequantizeLinear", "TRT_FP8DequantizeLinear"])
def test_floats_are_not_taken_for_codes(op):
    with pytest.raises(roost.Error, match=r"x must be .* float32"):
        run([node(op, "x scale", "y", domain="trt")], X, {"scale": np.float32(2)}, "cpu")
