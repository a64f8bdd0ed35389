"""Quantized weights stay packed, and QDQ files are multiplied as integers."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import roost
from packed_layers import NBits
from support import assert_same, counting, make_model, node, normal, relative_error

# One row, a few, and more than a task takes.
ROWS = [1, 7, 300]


def weight_bytes(session, feed):
    (segment,) = session.profile(feed, timed=False).segments
    return segment.weight_bytes


def rounded(x, block):
    """As `accuracy_level` 4 allows."""
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    scales = np.abs(blocks).max(-1, keepdims=True) / np.float32(127)
    return (np.rint(blocks / scales) * scales).reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.parametrize("zeros", [None, "packed", "floats"])
@pytest.mark.parametrize("bits, block", [(2, 16), (4, 32), (4, 256), (8, 64)])
@pytest.mark.parametrize("level", [0, 4])
def test_nbits_at_any_number_of_rows(device, bits, block, zeros, level):
    layer = NBits(bits, zeros, block=block, level=level)
    session = roost.Session(layer.model(), device)
    for rows in ROWS:
        feed = {"x": normal((rows, 600))}
        rounds = "int8 gemm" in session.explain(feed)
        assert level == 4 or not rounds
        x = rounded(feed["x"], block) if rounds else feed["x"]
        assert relative_error(session.run(feed)[0], x @ layer.matrix) < 1e-5


@pytest.mark.parametrize("level", [0, 4])
def test_nbits_whose_weights_are_fed(device, level):
    layer = NBits(4, "packed", dtype=np.float16, level=level)
    session = roost.Session(layer.model(fed=True), device)
    for rows in ROWS:
        x = normal((rows, 600), np.float16)
        y = session.run({"x": x} | layer.weights)[0]
        assert relative_error(y, x @ layer.matrix) < (0.01 if level else 0.002)


def test_rounding_keeps_zeros_and_what_is_not_finite():
    x = np.zeros((4, 600), np.float32)
    x[1, 5], x[2, 599], x[3] = np.nan, np.inf, 1e-44
    y = roost.Session(NBits(4, None, level=4).model(), "cpu").run({"x": x})[0].numpy()
    assert (y[0] == 0).all()
    assert not np.isfinite(y[1:3]).any()
    assert (np.abs(y[3]) < 1e-40).all()


@pytest.mark.parametrize("level", [0, 4])
def test_threads_do_not_change_the_result(level):
    model, feed = NBits(4, "packed", level=level).model(), {"x": normal((70, 600))}
    one, three = (roost.Session(model, "cpu", threads=n).run(feed)[0].numpy() for n in (1, 3))
    assert one.tobytes() == three.tobytes()


@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_nbits_stay_packed_and_all_plans_share_them(bits, zeros):
    layer = NBits(bits, zeros, depth=512, columns=2048)
    first, second = (roost.Session(layer.model(), "cpu") for _ in range(2))
    first.run({"x": normal((1, 512))})
    with counting("cpu") as change:
        second.run({"x": normal((40, 512))})
    assert change["bytes_in_use"] < layer.bytes / 2
    for rows in ROWS:
        assert weight_bytes(first, {"x": normal((rows, 512))}) < 1.1 * layer.bytes


@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_nbits_stay_packed_on_every_device(device, bits, zeros):
    layer = NBits(bits, zeros, depth=512, columns=256, block=128)
    session = roost.Session(layer.model(), device)
    # Zero points may be held as floats, like the scales.
    most = layer.bytes + (layer.weights["scales"].nbytes if zeros else 0) + 64
    for rows in (1, 40):
        assert weight_bytes(session, {"x": normal((rows, 512))}) < most


def test_act_order_stays_packed(device):
    layer = NBits(4, "packed", depth=512, columns=256)
    groups = np.random.default_rng(0).permutation(512).astype(np.int32) // 32
    layer.weights["groups"] = groups
    session = roost.Session(layer.model(), device)
    # A GPU holds zero points as it does scales.
    most = layer.bytes + layer.weights["scales"].nbytes
    assert weight_bytes(session, {"x": normal((64, 512))}) < 1.1 * most


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "dtype, depth, block, scale_dtype",
    [
        (ml_dtypes.int4, 512, 32, np.float32),
        (ml_dtypes.uint4, 500, 64, np.float16),
        (np.int8, 510, 0, np.float32),
        (np.uint8, 512, 128, np.float32),
    ],
)
def test_dequantized_weights_stay_packed(
    device, dtype, depth, block, scale_dtype, transposed, has_zeros
):
    rng, info = np.random.default_rng(0), ml_dtypes.iinfo(dtype)
    size = block or depth
    shape = (-(-depth // size), 96)
    nodes, weights, matrices = [], {}, []
    # Two projections of one input, which merge.
    for name in "qk":
        codes = rng.integers(info.min, info.max + 1, (depth, 96))
        zeros = rng.integers(info.min, info.max + 1, shape) * has_zeros
        scales = rng.uniform(0.01, 0.05, shape).astype(scale_dtype)
        matrices.append((codes - zeros.repeat(size, 0)[:depth]) * scales.repeat(size, 0)[:depth])
        parts = [codes.astype(dtype), scales, zeros.astype(dtype)][: 2 + has_zeros]
        names = [f"{name}{index}" for index in range(len(parts))]
        parts = [part.T if transposed else part for part in parts]
        parts[1:] = [part if block else part.ravel() for part in parts[1:]]
        weights |= dict(zip(names, parts, strict=True))
        axis = int(transposed == bool(block))
        nodes += [
            node("DequantizeLinear", " ".join(names), f"{name}w", axis=axis, block_size=block),
            node("Gemm", f"x {name}w", name, transB=int(transposed)),
        ]
    nodes.append(node("Sub", "q k", "y"))
    model = make_model(
        nodes, {"x": (scale_dtype, ["rows", depth])}, {"y": scale_dtype}, weights, 21
    )
    for rows, precision in (1, "exact"), (40, "exact"), (40, "float16"):
        session = roost.Session(model, device, precision)
        feed = {"x": normal((rows, depth), scale_dtype)}
        error = relative_error(session.run(feed)[0], feed["x"] @ (matrices[0] - matrices[1]))
        assert error < (1e-5 if scale_dtype is np.float32 and precision == "exact" else 2e-3)
        # A GPU repeats a column's scale for each 32 codes, and holds zero points as floats.
        beside = 5 * shape[0] if device == "cpu" else 8 * 512 / (block or 32)
        assert weight_bytes(session, feed) < 1.1 * 2 * 96 * (512 * info.bits / 8 + beside)


def qdq(name, codes, zero, scale, axis=0):
    weights = {f"{name}_scale": np.asarray(scale, np.float32)}
    weights[f"{name}_zero"] = np.asarray(zero).astype(codes.dtype)
    inputs = " ".join([f"{name}_codes", *weights])
    return node("DequantizeLinear", inputs, name, axis=axis), weights


def codes_of(shape, dtype, seed=0):
    info = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(info.min, info.max + 1, shape).astype(dtype)


CONVS = {"pads": [1, 2, 1, 0], "strides": [1, 2]}


@pytest.mark.parametrize(
    "dtype, zero", [(np.uint8, 0), (np.uint8, 131), (np.int8, -7), (np.int8, -128)]
)
@pytest.mark.parametrize(
    "op, shapes, axis, attributes, in_integers",
    [
        ("Conv", [(2, 6, 9, 8), (20, 6, 3, 3)], 0, CONVS, True),
        ("Conv", [(2, 8, 9, 8), (20, 4, 3, 3)], 0, CONVS | {"group": 2}, True),
        ("MatMul", [(2, 5, 37), (37, 20)], 1, {}, True),
        ("MatMul", [(2, 5, 37), (2, 37, 20)], 2, {}, True),
        ("Gemm", [(5, 37), (20, 37)], 0, {"transB": 1}, True),
        # A scale that varies along the depth cannot leave the sum.
        ("Conv", [(2, 20, 9, 8), (6, 20, 3, 3)], 1, CONVS, False),
        ("MatMul", [(5, 20), (20, 37)], 0, {}, False),
    ],
)
def test_qdq_is_multiplied_as_integers(
    device, op, shapes, axis, attributes, in_integers, dtype, zero
):
    x, w = codes_of(shapes[0], dtype), codes_of(shapes[1], np.int8, 1)
    first, of_x = qdq("x", x, zero, 0.02)
    second, of_w = qdq("w", w, np.arange(20) % 3 * (zero < 0), np.linspace(0.01, 0.03, 20), axis)
    nodes = [first, second, node(op, "x w", "y", **attributes)]
    feed = {"x_codes": x}
    model = make_model(nodes, feed, {"y": np.float32}, of_x | of_w | {"w_codes": w})
    session = roost.Session(model, device)
    expected = ReferenceEvaluator(model).run(None, feed)[0]
    assert relative_error(session.run(feed)[0], expected) < 1e-5
    if device == "cpu":
        assert ("float32 gemm" not in session.explain(feed)) == in_integers


def test_qdq_whose_sums_overflow_int32_stays_in_floats():
    x, w = np.full((1, 40000), 255, np.uint8), np.full((40000, 2), 255, np.uint8)
    (first, of_x), (second, of_w) = qdq("x", x, 0, 1), qdq("w", w, 0, 1)
    nodes = [first, second, node("MatMul", "x w", "y")]
    model = make_model(nodes, {"x_codes": x}, {"y": np.float32}, of_x | of_w | {"w_codes": w})
    y = roost.Session(model, "cpu").run({"x_codes": x})[0]
    assert relative_error(y, np.full((1, 2), 40000 * 255**2)) < 1e-3


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("columns", [1, 23, 64 + 5, 3 * 256 + 64 + 17])
def test_a_requantized_sum_is_exact(device, dtype, columns):
    x, other = 9 * normal((5, columns)), codes_of((5, columns), dtype)
    x[1:, 0] = np.nan, np.inf, -np.inf, 0.15
    scale, zero, info = np.float32(0.1), dtype(3), np.iinfo(dtype)
    nodes = [
        node("QuantizeLinear", "x scale zero", "codes"),
        node("DequantizeLinear", "codes scale zero", "a"),
        node("DequantizeLinear", "other scale zero", "b"),
        node("Add", "a b", "sum"),
        node("QuantizeLinear", "sum scale zero", "y"),
    ]
    feed = {"x": x, "other": other}
    model = make_model(nodes, feed, {"y": dtype}, {"scale": scale, "zero": zero})

    def quantize(numbers):
        return np.nan_to_num((np.rint(numbers / scale) + 3).clip(info.min, info.max))

    expected = quantize((quantize(x) - 3) * scale + (other.astype(np.float32) - 3) * scale)
    assert_same(roost.Session(model, device).run(feed)[0], expected.astype(dtype))


@pytest.mark.parametrize("dtype, zero", [(np.uint8, 131), (np.int8, 0), (np.int16, -3)])
@pytest.mark.parametrize("scale", [0.1, 1.9999999, 3e-12, -7.3])
def test_quantizing_by_a_constant_rounds_as_a_division_does(device, dtype, zero, scale):
    info, scale = np.iinfo(dtype), np.float32(scale)
    ties = (np.arange(-400, 400, dtype=np.float32) + 0.5) * scale
    near = [np.nextafter(ties, np.float32(limit)) for limit in (-np.inf, np.inf)]
    x = np.concatenate([ties, *near, np.float32([np.inf, -np.inf, 3e38, -3e38, 1e-45, -1.3e7])])
    weights = {"scale": scale, "zero": dtype(zero)}
    nodes = [node("QuantizeLinear", "x scale zero", "y")]
    y = roost.Session(make_model(nodes, {"x": x}, {"y": dtype}, weights, 21), device).run({"x": x})
    with np.errstate(over="ignore"):
        expected = np.clip(np.rint(x / scale) + zero, info.min, info.max)
    np.testing.assert_array_equal(y[0], expected.astype(dtype))


@pytest.mark.parametrize("scale_after, stays", [(0.02, True), (0.03, False)])
def test_a_max_pool_between_like_quantizers_reads_codes(device, scale_after, stays):
    feed = {"x_codes": codes_of((2, 8, 9, 9), np.int8)}
    first, weights = qdq("x", feed["x_codes"], -5, 0.02)
    nodes = [
        first,
        node("MaxPool", "x", "pooled", kernel_shape=[3, 3], pads=[1] * 4),
        node("QuantizeLinear", "pooled after x_zero", "y"),
    ]
    model = make_model(nodes, feed, {"y": np.int8}, weights | {"after": np.float32(scale_after)})
    session = roost.Session(model, device)
    expected = ReferenceEvaluator(model).run(None, feed)[0]
    np.testing.assert_array_equal(session.run(feed)[0], expected)
    assert ("round" not in session.explain(feed)) == stays


def test_qdq_layers_hand_each_other_codes(device, pytestconfig):
    """Two projections, a split into heads, and a softmax of their scores."""
    weights = {"scale": np.float32(0.125), "zero": np.int8(3), "fine": np.float32(2**-9)}
    weights |= {"heads": [24, 4, 16], "bias": np.round(normal(64) * 8) / 8}

    def requantized(source, name):
        return [
            node("QuantizeLinear", f"{source} scale zero", f"{name}_codes"),
            node("DequantizeLinear", f"{name}_codes scale zero", name),
        ]

    nodes = requantized("x", "a")
    for seed, (name, order) in enumerate({"q": [1, 0, 2], "k": [1, 2, 0]}.items()):
        weights[f"{name}_weights"] = codes_of((48, 64), np.int8, seed)
        nodes += [
            node("DequantizeLinear", f"{name}_weights fine", f"{name}_matrix"),
            node("MatMul", f"a {name}_matrix", f"{name}_sums"),
            *requantized(f"{name}_sums", f"{name}_rounded"),
            node("Add", f"{name}_rounded bias", f"{name}_biased"),
            node("Reshape", f"{name}_biased heads", f"{name}_split"),
            node("Transpose", f"{name}_split", f"{name}_moved", perm=order),
            *requantized(f"{name}_moved", name),
        ]
    nodes += [node("MatMul", "q k", "sums"), *requantized("sums", "scores")]
    feed = {"x": normal((24, 48))}
    model = make_model([*nodes, node("Softmax", "scores", "y")], feed, {"y": np.float32}, weights)
    session = roost.Session(model, device)
    expected = ReferenceEvaluator(model).run(None, feed)[0]
    assert relative_error(session.run(feed)[0], expected) < 1e-5
    if device == "cuda" and pytestconfig.getoption("--as") == "sm_61":
        pytest.skip("with no int8 tensor cores, the layers multiply floats")
    (segment,) = session.profile(feed, timed=False).segments
    stored = [kernel.operation for kernel in segment.kernels if "-> float" in kernel.operation]
    assert len(stored) == 1 and "Softmax" in stored[0]
