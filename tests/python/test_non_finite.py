"""A NaN or an infinity reaches the outputs that depend on its element, and no others."""

import numpy as np
import pytest

import roost
from roost import _testing
from single_op import Fixed, floats, ints, one_node
from support import make_model, node, normal, reference_session

LINE, IMAGE = normal((1, 8, 6)), normal((1, 8, 5, 5))
PLANE = normal((1, 1, 5, 5))
# Every cell of PLANE, the points between them, and a border of points outside.
GRID = np.float32(np.stack(np.meshgrid(*[np.arange(-6, 7) / 4] * 2), -1))[None]


def weight(*shape):
    return Fixed(normal(shape, seed=1))


def planted(op, *inputs, into=0, **attributes):
    """A test parameter that makes the node from the elements of input `into`."""
    given = inputs[into]

    def make(array):
        own = Fixed(array) if isinstance(given, Fixed) else array
        return one_node(op, *inputs[:into], own, *inputs[into + 1 :], **attributes).values[0]

    return pytest.param(make, given.array if isinstance(given, Fixed) else given, id=op)


def transposed(x, filters, **attributes):
    return planted("ConvTranspose", x, filters, **attributes)


def resized(size, mode, coordinates="align_corners", **attributes):
    attributes |= {"mode": mode, "coordinate_transformation_mode": coordinates}
    return planted("Resize", PLANE, None, None, ints(1, 1, size, size), **attributes)


def assert_reaches_its_dependents(session_of, reference_of, clean):
    """The outputs that depend on an element are those that a finite change to it moves."""
    before = reference_of(clean)
    places = {0, clean.size // 2, clean.size // 2 + 1, clean.size - 1}
    for place, special in zip(sorted(places), [np.nan, np.inf, np.nan, np.inf], strict=True):
        moved, spoiled = clean.copy(), clean.copy()
        moved.flat[place], spoiled.flat[place] = 1e6, special
        result, depends = session_of(spoiled), reference_of(moved) != before
        np.testing.assert_array_equal(~np.isfinite(result), depends, f"{special} at {place}")
        np.testing.assert_allclose(result[~depends], before[~depends], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "make, clean",
    [
        transposed(IMAGE, weight(8, 8, 3, 3), strides=[2, 2]),
        transposed(IMAGE, weight(8, 2, 4, 4), strides=[2, 2], pads=[1, 1, 1, 1]),
        transposed(IMAGE, weight(8, 2, 2, 3), dilations=[2, 3], pads=[1, 0, 0, 4]),
        transposed(IMAGE, weight(8, 2, 5, 4), strides=[2, 3], dilations=[2, 2], group=2),
        transposed(LINE, weight(8, 1, 3), strides=[2], pads=[1, 1], output_padding=[1], group=8),
        transposed(LINE, weight(8, 3, 1), strides=[3]),
        transposed(LINE, weight(8, 3, 4), strides=[2], into=1),
        transposed(LINE, normal((8, 3, 4)), strides=[2], into=1),
        transposed(LINE, normal((8, 3, 2)), strides=[2], output_padding=[1], into=1),
        planted("Conv", normal((1, 32, 12, 12)), weight(32, 32, 3, 3), pads=[1, 1, 1, 1]),
        planted("Conv", IMAGE, weight(8, 1, 2, 2), dilations=[2, 2], strides=[1, 2], group=8),
        planted("Conv", normal((1, 128, 6, 7)), weight(64, 4, 3, 3), pads=[1] * 4, group=32),
        planted("Conv", normal((1, 40, 21)), weight(80, 1, 3), group=40),
        planted("Col2Im", normal((1, 12, 9)), ints(7, 6), ints(3, 2), strides=[2, 2]),
        resized(9, "linear"),
        resized(9, "cubic"),
        resized(10, "linear", "asymmetric"),
        resized(10, "cubic", "half_pixel", exclude_outside=1),
        planted("Resize", PLANE, None, floats(1, 1, 0.5, 1), mode="cubic", antialias=1),
        planted("Resize", PLANE, None, floats(1, 1, 1, 0.5), mode="linear", antialias=1),
        planted("GridSample", PLANE, GRID, align_corners=1),
        planted("GridSample", PLANE, GRID, align_corners=1, mode="cubic"),
        planted("GridSample", PLANE, GRID, align_corners=1, padding_mode="border"),
        planted(
            "RoiAlign",
            PLANE,
            np.float32([[0, 0, 4, 4], [1, 1, 9, 9]]),
            np.int64([0, 0]),
            output_height=4,
            output_width=4,
            sampling_ratio=1,
        ),
        planted("DeformConv", PLANE, weight(2, 1, 2, 2), np.zeros((1, 8, 4, 4), np.float32)),
        planted("AveragePool", IMAGE, kernel_shape=[2, 2], strides=[3, 3], pads=[1, 1, 1, 1]),
        planted("Gemm", normal((3, 4)), weight(4, 5), normal((3, 5)), beta=0.0, into=2),
        planted("Trilu", normal((4, 4)), ints(1)),
        planted("PRelu", normal(8), normal(8, seed=1), into=1),
        planted(
            "NegativeLogLikelihoodLoss",
            normal((4, 2)),
            np.int64([0, 1, 0, 1]),
            ignore_index=0,
            reduction="none",
        ),
        planted(
            "RNN",
            normal((3, 2, 1)),
            Fixed(np.ones((1, 2, 1), np.float32)),
            Fixed(np.ones((1, 2, 2), np.float32)),
            None,
            np.int32([2, 1]),
            hidden_size=2,
            activations=["LeakyRelu"],
            activation_alpha=[0.5],
        ),
    ],
)
def test_one_node(make, clean, device):
    def ours(array):
        case = make(array)
        return roost.Session(case.model, device).run(case.feed)[0].numpy()

    def reference(array):
        case = make(array)
        return reference_session(case.model).run(None, case.feed)[0]

    assert_reaches_its_dependents(ours, reference, clean)


@pytest.mark.parametrize(
    "nodes, clean",
    [
        pytest.param([node("Pad", "x pads", "p"), node("Conv", "p filters", "y")], IMAGE, id="pad"),
        pytest.param(
            [node("MatMul", "x a", "u"), node("MatMul", "x b", "v"), node("Add", "u v", "y")],
            LINE,
            id="projections",
        ),
    ],
)
def test_rewrites(nodes, clean, device):
    weights = {"pads": [0, 0, 1, 2, 0, 0, 2, 1], "filters": normal((4, 8, 3, 3))}
    weights |= {"a": normal((6, 4)), "b": normal((6, 4), seed=1)}
    model = make_model(nodes, {"x": clean}, {"y": np.float32}, weights)
    session, reference = roost.Session(model, device), reference_session(model)
    assert_reaches_its_dependents(
        lambda x: session.run({"x": x})[0].numpy(),
        lambda x: reference.run(None, {"x": x})[0],
        clean,
    )


def test_dropout_multiplies_by_its_mask(device):
    x = np.full(64, np.nan, np.float32)
    (case,) = one_node("Dropout", x, floats(0.5), Fixed(np.True_)).values
    assert np.isnan(roost.Session(case.model, device).run(case.feed)[0].numpy()).all()


@pytest.mark.parametrize("size, stride", [(7, 2), (3, 2), (5, 3), (3, 1)])
def test_a_first_convolution_in_float16(size, stride, device):
    attributes = {"strides": [stride] * 2, "pads": [size // 2] * 4}
    filters, image = normal((16, 3, size, size), np.float16), normal((1, 3, 16, 18), np.float16)
    (half,) = one_node("Conv", image, Fixed(filters), **attributes).values
    (wide,) = one_node("Conv", np.float32(image), Fixed(np.float32(filters)), **attributes).values
    first, reference = roost.Session(half.model, device), reference_session(wide.model)
    sessions = [_testing.with_diagnostics(first, kernel_choice=i) for i in range(4)]
    for place in [(0, 0), (7, 8), (8, 9), (15, 17)]:
        spoiled = image.copy()
        spoiled[(0, 1, *place)] = np.inf
        expected = reference.run(None, {"x0": np.float32(spoiled)})[0]
        for session in sessions:
            np.testing.assert_allclose(session.run({"x0": spoiled})[0], expected, 1e-2, 1e-2)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_arithmetic_that_a_compiler_would_fold(dtype, device):
    x = np.array([np.nan, np.inf, -np.inf, 0, -2, 3], dtype)
    spellings = {
        "Mul x zero": lambda: x * 0,
        "Mul zero x": lambda: 0 * x,
        "Div zero x": lambda: 0 / x,
    }
    spellings |= {"Sub x x": lambda: x - x, "Div x x": lambda: x / x}
    spellings |= {"Mul x gate": lambda: x * (x > 1)}
    nodes = [node("Greater", "x one", "above"), node("CastLike", "above x", "gate")]
    nodes += [node(*text.split(" ", 1), f"y{i}") for i, text in enumerate(spellings)]
    outputs = {f"y{i}": dtype for i in range(len(spellings))}
    model = make_model(nodes, {"x": x}, outputs, {"zero": dtype(0), "one": dtype(1)})
    results = roost.Session(model, device).run({"x": x})
    with np.errstate(all="ignore"):
        for result, (text, compute) in zip(results, spellings.items(), strict=True):
            np.testing.assert_array_equal(result.numpy(), compute(), text)
