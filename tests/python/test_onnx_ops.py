"""What ONNX's node tests leave out: old opsets, other ranks, dynamic axes, awkward attributes."""

import numpy as np
import pytest

import roost
from single_op import Fixed, floats, integers, ints, one_node
from support import counting, make_model, node, normal, reference_session

LINE, IMAGE, VOLUME = normal((2, 4, 9)), normal((2, 4, 7, 6)), normal((1, 2, 4, 5, 3))
EMPTY = normal((2, 0, 3))
BYTES = integers(0, 256, (2, 4, 7, 6), np.uint8)


def weight(*shape, seed=1):
    return Fixed(normal(shape, seed=seed))


def positive(*shape):
    return Fixed(abs(normal(shape, seed=2)) + 0.5)


def code(value, dtype=np.uint8):
    return Fixed(np.array(value, dtype))


def scale(value):
    return code(value, np.float32)


def resize(x, *scales, **attributes):
    return one_node("Resize", x, None, floats(1, 1, *scales), **attributes)


def recurrent(op, gates, directions, *more, **attributes):
    parameters = [weight(directions, gates * 3, n, seed=n) for n in (4, 3)]
    bias, lengths = weight(directions, gates * 6), np.int32([5, 2])
    return one_node(
        op, normal((5, 2, 4)), *parameters, bias, lengths, *more, hidden_size=3, **attributes
    )


OLD_OPSETS = [
    one_node("Slice", IMAGE, opset=9, starts=[1, -4], ends=[100, -1], axes=[1, 3]),
    one_node("Pad", LINE, opset=7, pads=[0, 0, 2, 0, 1, -3], value=1.5),
    one_node("Clip", LINE, opset=7, min=-0.5),
    one_node("Split", LINE, opset=11, outputs="a b", axis=-1, split=[2, 7]),
    one_node("Squeeze", VOLUME, opset=11, axes=[0]),
    one_node("Unsqueeze", LINE, opset=11, axes=[-1, 0]),
    one_node("ReduceSum", IMAGE, opset=11, axes=[0, -1], keepdims=0),
    one_node("LogSoftmax", IMAGE, opset=11, axis=2),
    one_node("Hardmax", LINE, opset=11),
    one_node("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    one_node("Upsample", IMAGE, floats(1, 1, 3, 1.7), opset=9),
    one_node("Resize", IMAGE, floats(1, 1, 0.6, 2), opset=10),
    one_node("Resize", IMAGE, floats(1, 1, 0.6, 2), opset=10, mode="linear"),
    one_node("BatchNormalization", LINE, *[positive(4, 9)] * 4, opset=7, spatial=0),
    one_node("LayerNormalization", LINE, weight(9), weight(9), opset=11),
    one_node("SimplifiedLayerNormalization", LINE, weight(9), opset=14),
]

SHAPES = [
    one_node("Slice", IMAGE, ints(-1, 9), ints(-(2**63), 0), ints(2, 3), ints(-3, -1)),
    one_node("Slice", LINE, ints(1), ints(2**63 - 1), ints(2), ints(2**63 - 1)),
    one_node("Reshape", IMAGE, ints(0, -1, 3)),
    one_node("Split", LINE, outputs="a b", axis=2, num_outputs=2),
    one_node("Tile", LINE, ints(2, 1, 3)),
    one_node("Pad", IMAGE, ints(0, 0, 3, -1, 0, 0, -2, 4), mode="reflect"),
    one_node("Pad", IMAGE, ints(2, 1), None, ints(-2), mode="edge"),
    one_node("Pad", LINE, ints(0, 1, 3, 0, 2, 9), mode="wrap"),
    one_node("GatherND", IMAGE, integers(-4, 4, (2, 3, 5, 2)), batch_dims=1),
    one_node("GatherElements", IMAGE, integers(-7, 7, (2, 3, 9, 4), np.int32), axis=2),
    one_node("Range", np.float32(0.5), np.float32(-3), np.float32(-0.7)),
    one_node("Concat", EMPTY, normal((2, 2, 3)), EMPTY, axis=1),
    one_node("MatMul", normal((3, 0)), normal((0, 4))),
    one_node("ReduceSum", EMPTY, ints(1)),
    one_node("Softmax", EMPTY),
    one_node("Pad", EMPTY, ints(0, 1, 0, 0, 1, 0)),
    one_node("Gather", LINE, np.zeros((0, 2), np.int64), axis=1),
]

LAYERS = [
    one_node(
        "Conv", VOLUME, weight(4, 1, 2, 3, 1), group=2, auto_pad="SAME_LOWER", strides=[2, 2, 1]
    ),
    one_node("ConvTranspose", LINE, weight(4, 3, 16), weight(3), strides=[8], pads=[4, 4]),
    one_node("ConvTranspose", IMAGE, normal((4, 3, 5, 4)), weight(3), pads=[2, 0, 1, 3]),
    one_node("ConvTranspose", LINE, weight(4, 1, 2), strides=[3], pads=[4, 1], group=4),
    one_node("ConvTranspose", IMAGE, weight(4, 3, 3, 2), strides=[2, 3], dilations=[2, 4], group=2),
    one_node("ConvTranspose", IMAGE, weight(4, 2, 3, 4), strides=[2, 2], auto_pad="SAME_LOWER"),
    one_node(
        "ConvTranspose", VOLUME, weight(2, 2, 3, 1, 2), strides=[2, 2, 1], output_padding=[1, 1, 0]
    ),
    one_node(
        "MaxPool", VOLUME, outputs="y i", kernel_shape=[2, 3, 2], strides=[2, 1, 2], storage_order=1
    ),
    one_node("MaxPool", BYTES, kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_UPPER"),
    one_node("AveragePool", LINE, kernel_shape=[3], strides=[2], pads=[2, 0], ceil_mode=1),
    one_node("LpPool", LINE, kernel_shape=[3], pads=[1, 1], p=3),
    one_node("InstanceNormalization", VOLUME, weight(2), positive(2)),
    one_node("GroupNormalization", LINE, weight(4), positive(4), num_groups=2),
    one_node("Einsum", IMAGE, normal((2, 4, 5, 6)), equation="...qd,...kd->...kq"),
    one_node("Einsum", normal((3, 3, 4)), normal((4, 5)), normal((5, 2)), equation="iij,jk,kl"),
    one_node("Einsum", normal((1, 3)), normal((4, 2, 3)), equation="bi,bjk->kib"),
    recurrent(
        "RNN",
        1,
        1,
        direction="reverse",
        activations=["LeakyRelu"],
        activation_alpha=[0.1],
        outputs="y h",
    ),
    recurrent("GRU", 3, 2, normal((2, 2, 3)), direction="bidirectional", outputs="y h"),
    recurrent("GRU", 3, 1, linear_before_reset=1, outputs="y h"),
    recurrent(
        "LSTM",
        4,
        2,
        normal((2, 2, 3)),
        weight(2, 2, 3),
        weight(2, 9),
        direction="bidirectional",
        outputs="y h c",
    ),
    recurrent("LSTM", 4, 1, clip=0.7, input_forget=1, outputs="y h c"),
]

SAMPLING = [
    resize(IMAGE, 2, 3),
    resize(IMAGE, 2, 2, coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    resize(IMAGE, 2, 2, nearest_mode="floor"),
    resize(IMAGE, 0.6, 1.3, nearest_mode="round_prefer_ceil"),
    resize(VOLUME, 1.5, 0.5, 2, mode="linear"),
    resize(IMAGE, 1.7, 0.8, mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
    resize(IMAGE, 0.3, 0.5, mode="linear", antialias=1, exclude_outside=1),
    one_node(
        "Resize",
        IMAGE,
        None,
        None,
        ints(2, 4, 1, 11),
        mode="linear",
        coordinate_transformation_mode="align_corners",
    ),
    one_node(
        "GridSample", IMAGE, normal((2, 3, 5, 2)) * 2, padding_mode="reflection", align_corners=1
    ),
    one_node("GridSample", IMAGE, normal((2, 3, 5, 2)), mode="cubic"),
    one_node("GridSample", VOLUME, normal((1, 2, 3, 2, 3)), padding_mode="border"),
    one_node("MemcpyFromHost", IMAGE),
    one_node("MemcpyToHost", IMAGE),
    one_node(
        "MaxRoiPool",
        IMAGE,
        np.float32([[1, -3, 1, 9, 20], [0, 2, 2, 3, 2.5], [0, 40, 40, 50, 50]]),
        pooled_shape=[2, 3],
        spatial_scale=0.5,
    ),
    one_node(
        "RoiAlign",
        IMAGE,
        np.float32([[-3, 1, 9, 20], [2, 2, 3, 2.5]]),
        np.int64([1, 0]),
        output_height=2,
        output_width=3,
        spatial_scale=0.5,
    ),
    one_node(
        "Col2Im",
        normal((2, 12, 12)),
        ints(7, 6),
        ints(2, 3),
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 0, 1],
    ),
    one_node("STFT", normal((2, 50, 1)), code(7, np.int64), weight(16)),
]

QUANTIZED = [
    one_node(
        "QuantizeLinear",
        IMAGE,
        positive(2, 4, 3, 6),
        Fixed(integers(-9, 9, (2, 4, 3, 6), np.int8)),
        axis=2,
        block_size=3,
    ),
    one_node("DequantizeLinear", integers(-(10**6), 10**6, (3, 4), np.int32), positive(4), axis=-1),
    one_node("DynamicQuantizeLinear", IMAGE, outputs="y scale zero"),
    one_node(
        "MatMulInteger",
        BYTES,
        Fixed(integers(0, 256, (6, 3), np.uint8)),
        code(7),
        code([1, 200, 3]),
    ),
    one_node(
        "ConvInteger",
        BYTES,
        Fixed(integers(0, 256, (6, 2, 3, 3), np.uint8)),
        code(120),
        code(99),
        pads=[1, 2, 0, 1],
        group=2,
    ),
    one_node(
        "QLinearConv",
        *(BYTES, scale(0.02), code(120)),
        *(Fixed(integers(0, 256, (2, 4, 3, 3), np.uint8)), floats(0.01, 0.03), code([128, 128])),
        *(scale(0.21), code(100), code([500, -900], np.int32)),
        pads=[1, 1, 1, 1],
    ),
]


@pytest.mark.parametrize("case", OLD_OPSETS + SHAPES + LAYERS + SAMPLING + QUANTIZED)
def test_agrees_with_onnxruntime(case, device):
    case.assert_agrees(device)


@pytest.mark.parametrize("length", [12, 521, 1200])
@pytest.mark.parametrize("inverse", [0, 1])
def test_dft_of_short_prime_and_long_signals(length, inverse, device):
    x = normal((2, length, 2))
    model = make_model([node("DFT", "x", "y", inverse=inverse)], {"x": x}, {"y": x})
    result = roost.Session(model, device).run({"x": x})[0].numpy() @ [1, 1j]
    expected = (np.fft.ifft if inverse else np.fft.fft)(x @ [1, 1j])
    assert abs(result - expected).max() < 1e-5 * abs(expected).max()


def test_sequences_inside_a_model(device):
    nodes = [
        node("SplitToSequence", "x two", "parts", axis=2),
        node("SequenceErase", "parts", "even"),
        node("SequenceAt", "even minus_two", "part"),
        node("Neg", "part", "negated"),
        node("SequenceInsert", "even negated two", "longer"),
        node("ConcatFromSequence", "longer", "y", axis=-1, new_axis=1),
    ]
    weights = {"two": np.int64(2), "minus_two": np.int64(-2)}
    model = make_model(nodes, {"x": LINE}, {"y": np.float32}, weights)
    (expected,) = reference_session(model).run(None, {"x": LINE})
    np.testing.assert_array_equal(
        roost.Session(model, device).run({"x": LINE})[0].numpy(), expected
    )


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
@pytest.mark.parametrize("index", [4, -5, 2**40])
def test_an_index_out_of_range_is_an_error(op, index, device):
    feed = {"x": normal((4, 3)), "i": np.int64([[0], [index]])}
    nodes = [node(op, "x i", "y", name="lookup")]
    session = roost.Session(make_model(nodes, feed, {"y": np.float32}), device)
    message = rf'node "lookup": index {index} is out of range \[-4, 3\]'
    with pytest.raises(roost.Error, match=message):
        session.run(feed)[0].numpy()


def test_a_fault_names_the_node_that_met_it(device):
    nodes = [
        node("Gather", "words i", "a", name="words"),
        node("Gather", "places j", "b", name="places"),
        node("Add", "a b", "sum"),
        node("NegativeLogLikelihoodLoss", "sum label", "y", name="loss", reduction="none"),
    ]
    good = {"i": np.int64([0, 9]), "j": np.int32([4, -5]), "label": np.int64([2, 0])}
    weights = {"words": normal((10, 3)), "places": normal((5, 3))}
    session = roost.Session(make_model(nodes, good, {"y": np.float32}, weights), device)
    for name, bad, message in [
        ("i", 10, r'"words": index 10 is out of range \[-10, 9\]'),
        ("j", -6, r'"places": index -6 is out of range \[-5, 4\]'),
        ("label", -1, r'"loss": index -1 is out of range \[0, 2\]'),
    ]:
        with pytest.raises(roost.Error, match=message):
            session.run(good | {name: np.array([0, bad], good[name].dtype)})[0].numpy()
    assert np.isfinite(session.run(good)[0].numpy()).all()


def test_shape_arithmetic_keeps_one_plan(device):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape two", "length"),
        node("Cast", "length", "float_length", to=1),
        node("Range", "start float_length step", "positions"),
        node("Slice", "shape zeros ones", "batch"),
        node("Unsqueeze", "length zeros", "lengths"),
        node("Slice", "table zeros lengths", "rows"),
        node("Sum", "x positions rows", "placed"),
        node("Resize", "placed _ scales", "larger", mode="linear"),
        node("ConvTranspose", "larger filters", "spread", strides=[2]),
        node("Concat", "batch rest lengths", "target", axis=0),
        node("Reshape", "spread target", "y"),
    ]
    weights = {
        "two": np.int64(2),
        "start": np.float32(0),
        "step": np.float32(1),
        "zeros": np.int64([0]),
        "ones": np.int64([1]),
        "rest": np.int64([-1]),
        "table": normal(64),
        "scales": np.float32([1, 1, 2]),
        "filters": normal((4, 3, 2)),
    }
    model = make_model(nodes, {"x": (np.float32, ["n", 4, "t"])}, {"y": np.float32}, weights)
    session, reference = roost.Session(model, device), reference_session(model)
    with counting(device) as change:
        for batch, length in [(2, 9), (3, 12), (5, 7)]:
            feed = {"x": normal((batch, 4, length))}
            (expected,) = reference.run(None, feed)
            np.testing.assert_allclose(session.run(feed)[0].numpy(), expected, rtol=1e-4, atol=1e-4)
    assert change["plans_compiled"] == 1
