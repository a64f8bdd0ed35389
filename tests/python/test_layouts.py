"""Concats, group norms, upsampling and sampling work where the data lies, with no extra pass."""

import numpy as np
import pytest

import roost
from roost import _testing
from support import make_model, node, normal, reference_session, relative_error

F32 = np.float32
IMAGE = (F32, ["n", 16, "h", "w"])


def kernels(device, nodes, weights, outputs="y", precision="exact"):
    """Checks the answers at two sizes against onnxruntime, and returns what the kernels compute."""
    model = make_model(nodes, {"x": IMAGE}, dict.fromkeys(outputs.split(), F32), weights, 21)
    session, reference = roost.Session(model, device, precision), reference_session(model)
    for shape in [(2, 16, 12, 10), (3, 16, 7, 9)]:
        feed = {"x": normal(shape)}
        for pair in zip(session.run(feed), reference.run(None, feed), strict=True):
            assert relative_error(*pair) < (2e-5 if precision == "exact" else 3e-3)
    (segment,) = session.profile(feed, timed=False).segments
    return [kernel.operation for kernel in segment.kernels]


def count(word, operations):
    return sum(word in operation for operation in operations)


def filters(**shapes):
    return {
        name: normal((*shape, 3, 3), seed=i) / F32(3 * shape[1] ** 0.5)
        for i, (name, shape) in enumerate(shapes.items())
    }


def unit(x, weight, y):
    return [
        node("Conv", f"{x} {weight}", f"{y}_sum", pads=[1] * 4),
        node("Sigmoid", f"{y}_sum", f"{y}_gate"),
        node("Mul", f"{y}_sum {y}_gate", y),
    ]


def joined(parts, y):
    return node("Concat", parts, y, axis=1)


# The nodes, the filters, and how many Concats are left.
CONCATS = {
    "a split stage": (
        [
            *unit("x", "w0", "both"),
            node("Split", "both", "left right", axis=1, num_outputs=2),
            *unit("right", "w1", "inner"),
            node("Add", "right inner", "link"),
            joined("left right link", "all"),
            *unit("all", "w2", "y"),
        ],
        filters(w0=(16, 16), w1=(8, 8), w2=(8, 24)),
        0,
    ),
    "dense layers": (
        [
            *unit("x", "w0", "a"),
            *unit("a", "w1", "b"),
            joined("a b", "ab"),
            *unit("ab", "w2", "c"),
            joined("a b c", "abc"),
            *unit("abc", "w3", "d"),
            joined("abc d", "abcd"),
            *unit("abcd", "w4", "y"),
        ],
        filters(w0=(8, 16), w1=(8, 8), w2=(8, 16), w3=(8, 24), w4=(8, 32)),
        0,
    ),
    "pools, whose source is a part too": (
        [
            *unit("x", "w0", "a"),
            node("MaxPool", "a", "b", kernel_shape=[3, 3], pads=[1] * 4),
            node("MaxPool", "b", "c", kernel_shape=[3, 3], pads=[1] * 4),
            joined("a b c", "d"),
            *unit("d", "w1", "y"),
        ],
        filters(w0=(8, 16), w1=(8, 24)),
        0,
    ),
    "along the lines, which lie apart": (
        [
            *unit("x", "w0", "a"),
            *unit("a", "w1", "b"),
            node("Concat", "a b", "c", axis=3),
            *unit("c", "w2", "y"),
        ],
        filters(w0=(32, 16), w1=(32, 32), w2=(8, 32)),
        0,
    ),
    "a part that comes twice": (
        [*unit("x", "w0", "a"), *unit("a", "w1", "b"), joined("a b a", "c"), *unit("c", "w2", "y")],
        filters(w0=(8, 16), w1=(8, 8), w2=(8, 24)),
        1,
    ),
    "parts that are not aligned": (
        [*unit("x", "w0", "a"), *unit("a", "w1", "b"), joined("a b", "c"), *unit("c", "w2", "y")],
        filters(w0=(3, 16), w1=(5, 3), w2=(8, 8)),
        1,
    ),
    "parts in two orders": (
        [
            *unit("x", "w0", "a"),
            *unit("a", "w1", "b"),
            joined("a b", "ab"),
            joined("b a", "ba"),
            *unit("ab", "w2", "c"),
            *unit("ba", "w2", "d"),
            node("Sub", "c d", "y"),
        ],
        filters(w0=(8, 16), w1=(8, 8), w2=(8, 16)),
        1,
    ),
}


@pytest.mark.parametrize("precision", ["exact", "float16"])
@pytest.mark.parametrize("name", CONCATS)
def test_producers_write_into_a_concat(name, precision, device):
    nodes, weights, left = CONCATS[name]
    operations = kernels(device, nodes, weights, precision=precision)
    assert count("Concat", operations) == left, operations


def test_a_part_that_is_an_output_keeps_its_own_memory(device):
    nodes = [node("MatMul", "x m", "a"), node("MatMul", "a m", "b"), joined("a b", "y")]
    feed, weights = {"x": normal((5, 16))}, {"m": normal((16, 16), seed=1)}
    model = make_model(nodes, feed, {"y": F32, "a": F32}, weights)
    results = roost.Session(model, device).run(feed)
    for pair in zip(results, reference_session(model).run(None, feed), strict=True):
        assert relative_error(*pair) < 1e-5


NORMS = {
    "group": [node("GroupNormalization", "a gain bias", "b", num_groups=4)],
    "one group": [node("GroupNormalization", "a gain bias", "b", num_groups=1)],
    "instance": [node("InstanceNormalization", "a gain bias", "b")],
    "as PyTorch spells it": [
        node("Reshape", "a by_group", "groups"),
        node("InstanceNormalization", "groups ones zeros", "normal"),
        node("Shape", "a", "shape"),
        node("Reshape", "normal shape", "b"),
    ],
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_between_convolutions_transposes_nothing(name, device):
    nodes = [node("Conv", "x w0 far", "a"), *NORMS[name], *unit("b", "w1", "y")]
    weights = filters(w0=(24, 16), w1=(8, 24))
    # onnxruntime's own GroupNormalization loses digits far from zero.
    weights["far"] = np.full(24, 2 if "group" in name else 20, F32)
    weights |= {"gain": normal(24), "bias": normal(24, seed=1), "by_group": [0, 4, -1]}
    weights |= {"ones": np.ones(4, F32), "zeros": np.zeros(4, F32)}
    operations = kernels(device, nodes, weights)
    first, last = (i for i, operation in enumerate(operations) if "Conv" in operation)
    assert not any(text.startswith("Norm") for text in operations) and last - first <= 6, operations


def group_norm_of_channels_last(shape, groups):
    nodes = [
        node("Transpose", "x", "a", perm=[0, 3, 1, 2]),
        node("GroupNormalization", "a gain bias", "b", num_groups=groups),
        node("Transpose", "b", "y", perm=[0, 2, 3, 1]),
    ]
    weights = {"gain": normal(shape[-1]), "bias": normal(shape[-1], seed=1)}

    def expected(x):
        grouped = x.astype(np.float64).reshape(len(x), -1, groups, shape[-1] // groups)
        deviation = grouped - grouped.mean((1, 3), keepdims=True)
        y = deviation / np.sqrt((deviation**2).mean((1, 3), keepdims=True) + 1e-5)
        return y.reshape(x.shape) * weights["gain"] + weights["bias"]

    return make_model(nodes, {"x": (F32, shape)}, {"y": F32}, weights, 21), expected


@pytest.mark.parametrize("choice", range(3))
@pytest.mark.parametrize(
    ("shape", "groups"),
    [((2, 32, 33, 80), 8), ((1, 3, 2, 120), 4), ((3, 70, 90, 6), 6), (("n", "h", "w", 320), 32)],
)
def test_a_group_norm_keeps_its_digits_far_from_zero(shape, groups, choice, device):
    model, expected = group_norm_of_channels_last(shape, groups)
    session = _testing.with_diagnostics(roost.Session(model, device), kernel_choice=choice)
    sizes = [(2, 20, 24, 320), (1, 1, 3, 320), (2, 40, 35, 320)] if "n" in shape else [shape]
    for size in sizes:
        x = normal(size) + 100 + normal(size[-1], seed=2)
        assert relative_error(session.run({"x": x})[0], expected(x)) < 2e-5
    x[0, -1, -1, 0] = np.inf
    with np.errstate(invalid="ignore"):
        assert (np.isnan(session.run({"x": x})[0].numpy()) == np.isnan(expected(x))).all()


def test_upsampling_keeps_the_channels_last(device):
    nodes = [
        *unit("x", "w0", "a"),
        node(
            "Resize",
            "a _ twice",
            "b",
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        ),
        node("ConvTranspose", "a w1", "c", strides=[2, 2]),
        joined("b c", "d"),
        *unit("d", "w2", "y"),
    ]
    weights = filters(w0=(8, 16), w2=(8, 16)) | {"twice": F32([1, 1, 2, 2])}
    operations = kernels(device, nodes, weights | {"w1": normal((8, 8, 2, 2))})
    between = operations[next(i for i, text in enumerate(operations) if "Conv" in text) :]
    assert len(between) - count("Conv", between) <= 4, operations


@pytest.mark.parametrize("precision", ["exact", "float16"])
@pytest.mark.parametrize("size, pad, passes", [(2, 0, 0), (4, 1, 1)])
def test_a_transposed_convolution_interleaves_as_it_stores(device, precision, size, pad, passes):
    nodes = [
        *unit("x", "w0", "a"),
        node("ConvTranspose", "a w1 bias", "b", strides=[2, 2], pads=[pad] * 4),
        node("Relu", "b", "c"),
        node("ConvTranspose", "a w3", "d", strides=[2, 2], pads=[pad] * 4),
        joined("c d", "e"),
        *unit("e", "w2", "y"),
    ]
    weights = filters(w0=(8, 16), w2=(8, 48)) | {
        "w1": normal((8, 24, size, size)),
        "w3": normal((8, 24, size, size), seed=1),
        "bias": normal(24),
    }
    operations = kernels(device, nodes, weights, precision=precision)
    convolutions = [i for i, text in enumerate(operations) if "Conv" in text]
    between = operations[convolutions[0] : convolutions[-1]]
    assert device == "cpu" or len(between) - count("Conv", between) == passes, operations


@pytest.mark.parametrize("precision", ["exact", "float16"])
def test_upsampling_by_a_transposed_convolution_is_one_kernel(device, precision):
    nodes = [
        *unit("x", "w0", "a"),
        node("ConvTranspose", "a w1", "b", strides=[2, 2]),
        *unit("b", "w2", "y"),
    ]
    weights = filters(w0=(8, 16), w2=(8, 24)) | {"w1": normal((8, 24, 2, 2))}
    operations = kernels(device, nodes, weights, precision=precision)
    first, _, last = (i for i, operation in enumerate(operations) if "Conv" in operation)
    assert last - first == 2, operations


def rolled(x, y, axis, shift):
    weights = {
        f"{y}_{name}": [at] for name, at in {"axis": axis, "0": 0, "cut": shift, "end": 99}.items()
    }
    nodes = [
        node("Slice", f"{x} {y}_cut {y}_end {y}_axis", f"{y}_high"),
        node("Slice", f"{x} {y}_0 {y}_cut {y}_axis", f"{y}_low"),
        node("Concat", f"{y}_high {y}_low", y, axis=axis),
    ]
    return nodes, weights


@pytest.mark.parametrize("precision", ["exact", "float16"])
@pytest.mark.parametrize("axes, passes", [((2, 3), 1), ((1, 2), 1), ((3, 3), 2)])
def test_a_shift_of_windows_is_one_pass(device, precision, axes, passes):
    (first, cuts), (second, more) = rolled("a", "b", axes[0], 3), rolled("b", "c", axes[1], -2)
    nodes = [*unit("x", "w0", "a"), *first, *second, *unit("c", "w1", "y")]
    weights = filters(w0=(8, 16), w1=(8, 8)) | cuts | more
    operations = kernels(device, nodes, weights, precision=precision)
    assert count("Concat", operations) == 0, operations
    first, last = (i for i, operation in enumerate(operations) if "Conv" in operation)
    assert last - first - 1 == passes, operations


def test_a_norm_stores_its_rows_by_window(device):
    nodes = [
        node("LayerNormalization", "x gain", "a"),
        node("Reshape", "a split", "b"),
        node("Transpose", "b", "c", perm=[0, 1, 3, 2, 4, 5]),
        node("Reshape", "c windows", "d"),
        node("MatMul", "d m", "y"),
    ]
    weights = {"gain": normal(24), "split": [2, 3, 4, 2, 5, 24], "windows": [-1, 20, 24]}
    feed = {"x": normal((2, 120, 24))}
    model = make_model(nodes, feed, {"y": F32}, weights | {"m": normal((24, 8))})
    session = roost.Session(model, device)
    assert relative_error(session.run(feed)[0], reference_session(model).run(None, feed)[0]) < 1e-5
    assert device == "cpu" or len(session.profile(feed, timed=False).segments[0].kernels) == 2


def test_sampling_at_positions_from_data_is_one_kernel(device):
    feed = {"x": normal((2, 8, 9, 7)), "grid": normal((2, 5, 4, 2), seed=1)}
    model = make_model([node("GridSample", "x grid", "y")], feed, {"y": F32})
    session = roost.Session(model, device)
    assert relative_error(session.run(feed)[0], reference_session(model).run(None, feed)[0]) < 1e-6
    assert len(session.profile(feed, timed=False).segments[0].kernels) <= 2
