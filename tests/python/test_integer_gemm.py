"""GEMMs of 8-bit codes are exact, whichever kernel their ranges and shapes lead to."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto

import roost
from support import assert_same, make_model, node, normal, relative_error

BYTES = [np.uint8, np.int8]


def codes(shape, dtype, seed, span=256):
    """`span` values around the middle of the type. Half are the ends, where sums saturate first."""
    rng = np.random.default_rng(seed)
    low = np.iinfo(dtype).min + 128 - span // 2
    values = rng.integers(low - span // 2, low + span + span // 2, shape)
    return np.clip(values, low, low + span - 1).astype(dtype)


def run(device, op, operands, constants, **attributes):
    weights = {name: operands[name] for name in constants}
    feed = {name: value for name, value in operands.items() if name not in weights}
    nodes = [node(op, " ".join(operands), "y", **attributes)]
    session = roost.Session(make_model(nodes, feed, {"y": np.int32}, weights), device)
    return session.run(feed)[0], session.explain(feed)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
@pytest.mark.parametrize("span", [129, 130, 256])
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "zero_shapes", "constants"),
    [
        ((13, 64), (64, 83), ((), ()), "b b_zero"),
        ((2, 7, 2051), (2051, 17), ((), (17,)), "b a_zero b_zero"),
        ((5, 6), (6, 130), ((5,), (130,)), "b"),
        ((3, 9, 21), (3, 21, 33), ((), ()), ""),
    ],
)
def test_matrices(device, left, right, span, a_shape, b_shape, zero_shapes, constants):
    operands = {
        "a": codes(a_shape, left, 0),
        "b": codes(b_shape, right, 1, span),
        "a_zero": codes(zero_shapes[0], left, 2),
        "b_zero": codes(zero_shapes[1], right, 3),
    }
    a, b, a_zero, b_zero = (np.asarray(value, np.int32) for value in operands.values())
    result, _ = run(device, "MatMulInteger", operands, constants.split())
    assert_same(result, (a - a_zero.reshape(-1, 1)) @ (b - b_zero))


@pytest.mark.parametrize("depth", [40, 2500])
@pytest.mark.parametrize("scale_shape", [(), (83,), (13, 1)])
def test_sums_are_scaled_as_they_are_stored(device, depth, scale_shape):
    feed = {
        "a": codes((13, depth), np.uint8, 0),
        "zero": np.uint8(120),
        "scale": normal(scale_shape, seed=1) / 1000,
        "residual": normal((13, 83), seed=2),
    }
    weights = {"b": codes((depth, 83), np.int8, 1, span=129), "bias": normal(83, seed=3)}
    nodes = [
        node("MatMulInteger", "a b zero", "sums"),
        node("Cast", "sums", "floats", to=TensorProto.FLOAT),
        node("Mul", "floats scale", "scaled"),
        node("Add", "scaled bias", "biased"),
        node("Add", "residual biased", "total"),
        node("Relu", "total", "y"),
    ]
    session = roost.Session(make_model(nodes, feed, {"y": np.float32}, weights), device)
    sums = (feed["a"].astype(np.int64) - 120) @ weights["b"]
    expected = np.maximum(sums * feed["scale"] + weights["bias"] + feed["residual"], 0)
    assert relative_error(session.run(feed)[0], expected) < 1e-6


def convolve(x, weight, group, pads, strides):
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:2], pads[2:], strict=True)])
    windows = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1]]
    pairs = zip(np.split(windows, group, 1), np.split(weight, group), strict=True)
    return np.concatenate([np.einsum("ncyxij,mcij->nmyx", *pair) for pair in pairs], 1)


@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.int8), (np.int8, np.uint8)])
@pytest.mark.parametrize("span", [129, 256])
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(
    ("weight_shape", "group"),
    [((20, 8, 3, 3), 1), ((7, 3, 3, 2), 1), ((6, 5, 1, 1), 2), ((9, 1, 3, 3), 9)],
)
def test_convolutions(device, left, right, span, symmetric, weight_shape, group):
    middle = right(np.iinfo(right).min + 128)
    operands = {
        "x": codes((2, weight_shape[1] * group, 9, 11), left, 0),
        "w": codes(weight_shape, right, 1, span),
        "x_zero": left(93),
        "w_zero": middle if symmetric else codes(weight_shape[0], right, 2),
    }
    x, weight, x_zero, w_zero = (np.asarray(value, np.int32) for value in operands.values())
    window = {"group": group, "pads": [1, 0, 2, 1], "strides": [1, 2]}
    result, _ = run(device, "ConvInteger", operands, ["w", "w_zero"], **window)
    assert_same(result, convolve(x - x_zero, weight - w_zero.reshape(-1, 1, 1, 1), **window))


def test_padding_with_code_zero_is_not_the_padding_of_a_convolution(device):
    x, weight = codes((1, 4, 5, 5), np.uint8, 0), codes((3, 4, 3, 3), np.int8, 1)
    nodes = [node("Pad", "x pads", "padded"), node("ConvInteger", "padded w zero", "y")]
    weights = {"pads": [0, 0, 1, 1] * 2, "w": weight, "zero": np.uint8(93)}
    session = roost.Session(make_model(nodes, {"x": x}, {"y": np.int32}, weights), device)
    padded = np.pad(x.astype(np.int32), [(0, 0), (0, 0), (1, 1), (1, 1)])
    assert_same(session.run({"x": x})[0], convolve(padded - 93, weight, 1, [0] * 4, [1, 1]))


@pytest.mark.parametrize("dtype", BYTES)
def test_quantizing_saturates(device, dtype):
    ends = [np.inf, 1e30, 3e9, 70000, 40000, 256, 255.5, 128, 127.5, 126.5, 2.5, 0.5]
    x = np.float32([*ends, *np.negative(ends), *np.linspace(-300, 300, 77)])
    weights = {"scale": np.float32(1), "zero": dtype(3)}
    model = make_model(
        [node("QuantizeLinear", "x scale zero", "y")], {"x": x}, {"y": dtype}, weights
    )
    expected = np.clip(np.round(x) + 3, np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert_same(roost.Session(model, device).run({"x": x})[0], expected.astype(dtype))


def test_one_session_serves_every_depth(device):
    inputs = {"a": (np.uint8, [4, "k"]), "b": (np.int8, ["k", 5])}
    model = make_model([node("MatMulInteger", "a b", "y")], inputs, {"y": np.int32})
    session = roost.Session(model, device)
    for depth in [8, 7, 12, 1, 10, 0]:
        a, b = codes((4, depth), np.uint8, 0), codes((depth, 5), np.int8, 1)
        assert_same(session.run({"a": a, "b": b})[0], a.astype(np.int32) @ b)


@pytest.mark.parametrize(("span", "kernels"), [(129, ["int8"]), (256, ["int8", "int16"])])
def test_the_cpu_keeps_weights_narrow(span, kernels):
    operands = {"a": codes((8, 64), np.uint8, 0), "b": codes((64, 64), np.int8, 1, span)}
    _, plan = run("cpu", "MatMulInteger", operands, ["b"])
    assert any(f"{dtype} gemm" in plan for dtype in kernels), plan


@pytest.mark.parametrize("channels", [3, 64, 68])
def test_the_cpu_convolves_bytes_as_bytes(channels):
    operands = {
        "x": codes((1, channels, 9, 9), np.uint8, 0),
        "w": codes((8, channels, 3, 3), np.int8, 1, span=129),
        "x_zero": np.uint8(7),
    }
    _, plan = run("cpu", "ConvInteger", operands, ["w", "x_zero"], pads=[1] * 4)
    assert "int8 gemm" in plan, plan
