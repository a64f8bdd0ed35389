"""Spellings that a rewrite must see through, and near misses that it must leave alone."""

import numpy as np
import pytest

import roost
from support import make_model, node, normal, reference_session, relative_error


def operations(device, nodes, feed, weights):
    """Checks the answer against onnxruntime, and returns what the kernels compute."""
    inputs = {name: (x.dtype, ["batch", *x.shape[1:]]) for name, x in feed.items()}
    model = make_model(nodes, inputs, {"y": np.float32}, weights)
    session = roost.Session(model, device=device)
    expected = reference_session(model).run(None, feed)[0]
    assert relative_error(session.run(feed)[0], expected) < 1e-5
    kernels = session.profile(feed, timed=False).segments[0].kernels
    return " | ".join(kernel.operation for kernel in kernels)


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize(
    "pads, fill, absorbed",
    [
        ([0, 0, 0, 0, 0, 0, 1, 1], 0, True),
        ([0, 0, 2, 0, 0, 0, 5, 0], 0, True),
        ([0, 0, 1, 1, 0, 0, 1, 1], 0.5, False),
        ([0, 0, 1, 0, 0, 0, -2, 1], 0, False),
        ([1, 0, 1, 1, 0, 0, 1, 1], 0, False),
    ],
)
def test_zeros_round_a_convolutions_input_are_not_stored(device, groups, pads, fill, absorbed):
    nodes = [
        node("Pad", "x pads fill", "padded"),
        node("Conv", "padded w", "y", strides=[2, 1], pads=[1, 0, 0, 1], group=groups),
    ]
    weights = {"pads": pads, "fill": np.float32(fill), "w": normal((8, 8 // groups, 3, 3), seed=1)}
    text = operations(device, nodes, {"x": normal((2, 8, 9, 10))}, weights)
    assert ("gather" not in text) == absorbed, text


@pytest.mark.parametrize("centre, scale", [([1], [1]), ([1, 3], [1, 3]), ([2], [1])])
def test_a_norm_over_any_axes_is_one_kernel(device, centre, scale):
    nodes = [
        node("ReduceMean", "x centre", "mean"),
        node("Sub", "x mean", "centered"),
        node("Mul", "centered centered", "squares"),
        node("ReduceMean", "squares scale", "variance"),
        node("Add", "variance epsilon", "safe"),
        node("Sqrt", "safe", "deviation"),
        node("Div", "centered deviation", "y"),
    ]
    weights = {"centre": centre, "scale": scale, "epsilon": np.float32(1e-6)}
    text = operations(device, nodes, {"x": normal((2, 6, 6, 6)) + 3}, weights)
    assert "Norm" in text
    assert ("Reduce" in text) == (centre != scale), text


def test_attention_in_shifted_windows_is_fused(device):
    nodes = [
        *(node("Reshape", f"{name}s split", name) for name in "qkv"),
        node("MatMul", "q k", "scores"),
        node("Add", "scores position", "placed"),
        node("Reshape", "placed by_window", "windows"),
        node("Add", "windows mask", "masked"),
        node("Reshape", "masked by_head", "logits"),
        node("Softmax", "logits", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    weights = {"split": [-1, 3, 0, 0], "by_window": [-1, 4, 3, 9, 9], "by_head": [-1, 3, 9, 9]}
    weights |= {"position": normal((3, 9, 9), seed=4), "mask": normal((4, 1, 9, 9), seed=5)}
    shapes = {"qs": (2, 12, 9, 16), "ks": (2, 12, 16, 9), "vs": (2, 12, 9, 16)}
    feed = {name: normal(shape, seed=ord(name[0])) for name, shape in shapes.items()}
    assert "Attention" in operations(device, nodes, feed, weights)
