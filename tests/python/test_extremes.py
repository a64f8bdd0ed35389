"""The least and the greatest of a whole tensor, which CUDA leaves to the kernel that makes it."""

import numpy as np
import pytest
from onnx import TensorProto

import roost
from kernel_support import cases, f16, f32, for_dtypes
from roost import _testing
from support import assert_same, make_model, node, normal, reference_session, relative_error

BOTH = [node("ReduceMin", "y", "low", keepdims=0), node("ReduceMax", "y", "high", keepdims=0)]
HEADS = (2, 3, 70, 16)


@for_dtypes(f32, f16)
@cases(
    "maker, shape, weights",
    {
        "map": (node("Sigmoid", "x", "y"), (1001, 37), {}),
        "norm": (node("LayerNormalization", "x w", "y"), (301, 200), {"w": 200}),
        "gemm": (node("MatMul", "x w", "y"), (333, 136), {"w": (136, 72)}),
        "gemv": (node("MatMul", "x w", "y"), (1, 136), {"w": (136, 72)}),
        "attention": (node("Attention", "x x x", "y"), HEADS, {}),
        "one query": (node("Attention", "x w w", "y"), (2, 3, 1, 16), {"w": HEADS}),
        "concat": (node("Concat", "x x", "y", axis=1), (1001, 37), {}),
    },
)
def test_they_are_those_of_what_is_stored(device, dtype, maker, shape, weights):
    feed = {"x": normal(shape, dtype)}
    weights = {name: normal(size, dtype, 1) for name, size in weights.items()}
    outputs = dict.fromkeys(["y", "low", "high"], dtype)
    session = roost.Session(make_model([maker, *BOTH], feed, outputs, weights, 23), device)
    # The second run must not see the first one's.
    for scale in (dtype(3), dtype(1)):
        y, low, high = (x.numpy() for x in session.run({"x": feed["x"] * scale}))
        assert (low, high) == (y.min(), y.max())


@pytest.mark.parametrize("shape", [(7,), (600, 512)])
def test_any_numbers(device, shape):
    outputs = {"low": f32, "high": f32}
    session = roost.Session(make_model(BOTH, {"y": (f32, shape)}, outputs), device)
    for shift in (-9, 0, 9):
        for odd in (0.5, np.inf, -np.inf, np.nan, -np.nan):
            y = normal(shape) + f32(shift)
            y.flat[-2] = odd + shift
            found = [x.numpy() for x in session.run({"y": y})]
            np.testing.assert_array_equal(found, [y.min(), y.max()])


def dynamic_layer(codes=np.int8, scale_shape=()):
    """A norm and three projections of it, as `quantize_dynamic` writes them."""
    rng, info = np.random.default_rng(0), np.iinfo(codes)
    nodes = [
        node("LayerNormalization", "x gain", "normal"),
        node("DynamicQuantizeLinear", "normal", "codes scale zero"),
    ]
    weights = {"gain": normal(96)}
    for index, name in enumerate("qkv"):
        weights |= {
            f"{name}_codes": rng.integers(info.min, info.max + 1, (96, 40)).astype(codes),
            f"{name}_zero": np.full(scale_shape, 0 if info.min else 120 + index, codes),
            f"{name}_scale": rng.uniform(0.01, 0.02, scale_shape).astype(f32),
            f"{name}_bias": normal(40, seed=index),
        }
        nodes += [
            node("MatMulInteger", f"codes {name}_codes zero {name}_zero", f"{name}_sums"),
            node("Cast", f"{name}_sums", f"{name}_floats", to=TensorProto.FLOAT),
            node("Mul", f"scale {name}_scale", f"{name}_scales"),
            node("Mul", f"{name}_floats {name}_scales", f"{name}_scaled"),
            node("Add", f"{name}_bias {name}_scaled", name),
        ]
    nodes += [node("Mul", "q k", "both"), node("Sub", "both v", "y")]
    outputs = {"y": f32}
    return make_model(nodes, {"x": (f32, [2, "rows", 96])}, outputs, weights)


@pytest.mark.parametrize("scale_shape", [(), (40,)])
@pytest.mark.parametrize("codes", [np.int8, np.uint8])
def test_projections_share_a_dynamic_quantizer_and_a_gemm(device, codes, scale_shape):
    model = dynamic_layer(codes, scale_shape)
    session = roost.Session(model, device)
    for rows in (75, 1):
        feed = {"x": normal((2, rows, 96))}
        expected = reference_session(model).run(None, feed)[0]
        # A norm's last bit may move a code or two.
        assert relative_error(session.run(feed)[0], expected) < 1e-3
    (segment,) = session.profile(feed, timed=False).segments
    assert sum("MatMul" in kernel.operation for kernel in segment.kernels) == 1


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90a"])
def test_on_cuda_a_dynamic_quantizer_is_one_kernel(architecture):
    session, feed = roost.Session(dynamic_layer(), "cpu"), {"x": normal((2, 2048, 96))}
    reset, norm, quantizer, gemm, last = _testing.compile_for_cuda(session, feed, architecture)
    assert "norm" in norm and "of int8" in gemm
    assert all(kernel.startswith("map") for kernel in (reset, quantizer, last))


def test_a_dynamic_quantizer_gives_its_scale_and_zero_point(device):
    x = normal((50, 33)) + f32(1)
    nodes = [node("DynamicQuantizeLinear", "x", "y scale zero")]
    model = make_model(nodes, {"x": x}, {"y": np.uint8, "scale": f32, "zero": np.uint8})
    results = roost.Session(model, device).run({"x": x})
    for result, expected in zip(results, reference_session(model).run(None, {"x": x}), strict=True):
        assert_same(result, expected)
