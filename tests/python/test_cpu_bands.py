"""On the CPU, a wide image between convolutions is computed in bands that stay in the cache."""

import math

import numpy as np
import pytest

import references as ref
import roost
from kernel_support import HALVED, SAME, assert_close, assert_equal_values, cases, f64, load, wide
from support import make_model, node, normal, relative_error


def weights_of(**shapes):
    return {
        name: normal(shape, seed=seed) / np.float32(math.sqrt(math.prod(shape[1:])))
        for seed, (name, shape) in enumerate(shapes.items(), 1)
    }


def banded_steps(session, feed):
    kernels = session.profile(feed, timed=False).segments[0].kernels
    return sum("bands" in kernel.description for kernel in kernels)


def widen_and_filter(window, channels=40):
    return [
        node("Conv", "x w0", "narrow"),
        node("Conv", "narrow w1", "widened"),
        node("Relu", "widened", "wide"),
        node("Conv", "wide w2", "filtered", group=channels, **window),
    ]


def test_bands_read_one_part_of_a_concat_and_write_another():
    weights = weights_of(
        w0=(8, 3, 1, 1), w1=(40, 8, 1, 1), w2=(40, 1, 3, 3), w3=(8, 40, 1, 1), w4=(2, 16, 1, 1)
    )
    feed = {"x": normal((1, 3, 96, 75))}
    x, w0, w1, w2, w3, w4 = wide(feed["x"], *weights.values())
    narrow = ref.conv(x, w0)
    thin = ref.conv(ref.conv(np.maximum(ref.conv(narrow, w1), 0), w2, 40, **SAME), w3)
    nodes = [
        *widen_and_filter(SAME),
        node("Conv", "filtered w3", "thin"),
        node("Concat", "narrow thin", "both", axis=1),
        node("Conv", "both w4", "y"),
    ]
    model = make_model(nodes, feed, {"y": np.float32}, weights)
    session = roost.Session(model, "cpu", threads=1)
    assert banded_steps(session, feed) == 3
    expected = ref.conv(np.concatenate([narrow, thin], 1), w4)
    assert relative_error(session.run(feed)[0], expected) < 1e-5


@pytest.mark.parametrize("threads", [1, 16])
@pytest.mark.parametrize("outputs", [24, 160, 2000])
def test_a_pointwise_convolution_gates_its_own_input(outputs, threads):
    weights = weights_of(w0=(72, 3, 1, 1), w1=(outputs, 72, 1, 1))
    feed = {"x": normal((2, 3, 19, 23))}
    x, w0, w1 = wide(feed["x"], *weights.values())
    nodes = [
        node("Conv", "x w0", "image"),
        node("GlobalAveragePool", "image", "gate"),
        node("Mul", "image gate", "gated"),
        node("Conv", "gated w1", "y"),
    ]
    model = make_model(nodes, feed, {"y": np.float32}, weights)
    session = roost.Session(model, "cpu", threads=threads)
    image = ref.conv(x, w0)
    expected = ref.conv(image * image.mean((2, 3), keepdims=True), w1)
    assert relative_error(session.run(feed)[0], expected) < 1e-5
    kernels = session.profile(feed, timed=False).segments[0].kernels
    assert not any(kernel.operation.startswith("mul ->") for kernel in kernels)


# A step follows, so that the memory plan may put the bands' result where their input lies.
@pytest.mark.parametrize("narrows", [True, False], ids=["three steps", "two steps"])
@cases(
    "image, taps, window",
    {
        "3x3": ((1, 96, 75), (3, 3), SAME),
        "strided, bands across images": ((3, 51, 61), (5, 5), {"pads": [2] * 4, **HALVED}),
        "dilated": ((1, 120, 50), (3, 3), {"pads": [2, 0, 1, 3], "dilations": [2, 2]}),
        "bands of padding alone": ((1, 40, 200), (3, 3), {"pads": [30, 1, 30, 1]}),
        "lines in several strips": ((1, 30, 300), (3, 3), HALVED),
        "1d": ((60, 130), (7,), {}),
        "3d": ((1, 24, 10, 30), (1, 3, 3), {}),
    },
)
def test_bands_agree_with_whole_steps(image, taps, window, narrows):
    one = (1,) * len(taps)
    weights = weights_of(
        w0=(8, 3, *one), w1=(40, 8, *one), w2=(40, 1, *taps), w3=(8, 40, *one), w4=(2, 8, *one)
    )
    feed = {"x": normal((image[0], 3, *image[1:]))}
    x, w0, w1, w2, w3, w4 = wide(feed["x"], *weights.values())
    filtered = ref.conv(np.maximum(ref.conv(ref.conv(x, w0), w1), 0), w2, 40, **window)
    nodes = widen_and_filter(window)
    if narrows:
        nodes += [node("Conv", "filtered w3", "thin"), node("Conv", "thin w4", "y")]
        expected = ref.conv(ref.conv(filtered, w3), w4)
    else:
        nodes += [node("MaxPool", "filtered", "y", kernel_shape=[2] * len(taps))]
        expected = ref.windows(filtered, -np.inf, [2] * len(taps)).max(0)

    banded, whole = (load("cpu", nodes, feed, weights, threads=count) for count in (2, 8))
    assert (banded_steps(banded, feed), banded_steps(whole, feed)) == (3 if narrows else 2, 0)
    assert_close(banded.run(feed)[0].numpy(), expected)
    assert_equal_values(banded.run(feed)[0].numpy(), whole.run(feed)[0].numpy())


@cases(
    "window, reader, steps",
    {
        "a shortcut": (SAME, "thin", 3),
        "a shortcut beside a shifted window": ({"pads": [2, 2, 0, 0]}, "thin", 3),
        "a later reader": (SAME, "later", 0),
    },
)
def test_the_wide_image_has_another_reader(window, reader, steps):
    weights = weights_of(w0=(8, 3, 1, 1), w1=(16, 8, 1, 1), w2=(16, 1, 3, 3), w3=(16, 16, 1, 1))
    nodes = [
        *widen_and_filter(window, 16),
        node("Conv", "filtered w3", "thin"),
        node("Conv", "thin w3", "later"),
        node("Add", f"{reader} wide", "sum"),
        node("Conv", "sum w3", "y"),
    ]
    session = None
    for shape in [(1, 3, 100, 90), (2, 3, 70, 81)]:
        feed = {"x": normal(shape)}
        session = session or load(
            "cpu", nodes, feed, weights, dynamic={"x": ("n", 3, "h", "w")}, threads=1
        )
        w0, w1, w2, w3 = wide(*weights.values())
        image = np.maximum(ref.conv(ref.conv(feed["x"].astype(f64), w0), w1), 0)
        thin = ref.conv(ref.conv(image, w2, 16, **window), w3)
        expected = ref.conv((thin if reader == "thin" else ref.conv(thin, w3)) + image, w3)
        assert banded_steps(session, feed) == steps
        assert_close(session.run(feed)[0].numpy(), expected)


def test_each_step_of_a_band_has_a_time():
    weights = weights_of(w0=(8, 3, 1, 1), w1=(40, 8, 1, 1), w2=(40, 1, 3, 3), w3=(8, 40, 1, 1))
    nodes = [*widen_and_filter(SAME), node("Conv", "filtered w3", "y")]
    feed = {"x": normal((1, 3, 64, 64))}
    kernels = load("cpu", nodes, feed, weights, threads=1).profile(feed).segments[0].kernels
    assert [kernel.seconds > 0 for kernel in kernels if "bands" in kernel.description] == [True] * 3
