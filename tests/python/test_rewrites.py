"""Spellings that a rewrite must see through, and near misses that it must leave alone."""

import numpy as np
import pytest
from onnx import TensorProto

import roost
from references import softmax
from support import assert_same, make_model, node, normal, reference_session, relative_error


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


def test_merged_projections_list_all_their_nodes():
    nodes = [
        *(node("MatMul", f"x w{name}", name, name=f"project {name}") for name in "qkv"),
        node("Add", "k bias", "biased", name="shift k"),
        node("Sum", "q biased v", "y", name="sum"),
    ]
    weights = {f"w{name}": normal((8, 8), seed=ord(name)) for name in "qkv"} | {"bias": normal(8)}
    feed = {"x": normal((3, 8))}
    model = make_model(nodes, feed, {"y": np.float32}, weights)
    session = roost.Session(model, "cpu")
    assert relative_error(session.run(feed)[0], reference_session(model).run(None, feed)[0]) < 1e-5
    kernels = session.profile(feed, timed=False).segments[0].kernels
    assert [kernel.nodes for kernel in kernels] == [
        ("project q", "project k", "project v", "shift k"),
        ("sum",),
    ]


def heads(dtype=np.float32, size=1):
    """70 keys leave a ragged last tile in every kernel."""
    shapes = {"q": (1, 2, 40, 64), "k": (1, 2, 64, 70), "v": (1, 2, 70, 64)}
    return {
        name: (normal(shape, seed=ord(name)) * size).astype(dtype) for name, shape in shapes.items()
    }


def test_attention_may_have_a_negative_scale(device):
    nodes = [
        node("MatMul", "q k", "scores"),
        node("Mul", "scores scale", "scaled"),
        node("Softmax", "scaled", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    text = operations(device, nodes, heads(), {"scale": np.float32(-0.125)})
    assert "Attention" in text and "neg" in text


def test_attention_whose_float16_product_has_a_factor_is_fused(device):
    nodes = [
        node("FusedMatMul", "q k", "scores", alpha=0.11, domain="com.microsoft"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    feed = heads(np.float16)
    model = make_model(nodes, feed, {"y": np.float16})
    session = roost.Session(model, device)
    assert relative_error(session.run(feed)[0], reference_session(model).run(None, feed)[0]) < 3e-3
    assert "Attention" in session.explain(feed)


@pytest.mark.parametrize("lead", [(1,), (1, 1)])
def test_attention_with_one_head_and_a_fixed_batch_of_one_is_fused(device, lead):
    nodes = [
        node("MatMul", "q k", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    feed = {name: x[0, 0].reshape(*lead, *x.shape[2:]) for name, x in heads(size=0.3).items()}
    model = make_model(nodes, feed, {"y": np.float32}, {"mask": normal(70)})
    session = roost.Session(model, device)
    assert relative_error(session.run(feed)[0], reference_session(model).run(None, feed)[0]) < 1e-5
    assert "Attention" in session.explain(feed)


def test_factors_whose_product_float32_cannot_hold_stay_on_queries_and_keys():
    nodes = [
        node("Mul", "q tiny", "queries"),
        node("Mul", "k tiny", "keys"),
        node("MatMul", "queries keys", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    feed = heads(size=1e25)
    model = make_model(nodes, feed, {"y": np.float32}, {"tiny": np.float32(1e-25)})
    q, k, v = (x.astype(np.float64) for x in feed.values())
    expected = softmax(q @ k * 1e-50) @ v
    assert relative_error(roost.Session(model, "cpu").run(feed)[0], expected) < 1e-5


def by_4_bits(x, name):
    """A MatMulNBits from 32 features to 32, and its weights."""
    rng = np.random.default_rng(ord(name[0]))
    weights = {
        f"{name}_codes": rng.integers(0, 256, (32, 1, 16), np.uint8),
        f"{name}_scales": rng.uniform(0.01, 0.05, 32).astype(np.float32),
    }
    sizes = {"K": 32, "N": 32, "bits": 4, "block_size": 32}
    inputs = " ".join([x, *weights])
    return node("MatMulNBits", inputs, name, domain="com.microsoft", **sizes), weights


def test_quantized_matmuls_round_a_softmax_are_not_attention():
    (first, keys), (second, values) = by_4_bits("x", "scores"), by_4_bits("weights", "y")
    feed = {"x": normal((3, 32))}
    nodes = [first, node("Softmax", "scores", "weights"), second]
    model = make_model(nodes, feed, {"y": np.float32}, keys | values)
    expected = reference_session(model).run(None, feed)[0]
    assert relative_error(roost.Session(model, "cpu").run(feed)[0], expected) < 1e-5


def test_quantized_projections_merge():
    (first, queries), (second, keys) = by_4_bits("x", "q"), by_4_bits("x", "k")
    feed = {"x": normal((3, 32))}
    nodes = [first, second, node("Sub", "q k", "y")]
    model = make_model(nodes, feed, {"y": np.float32}, queries | keys)
    session = roost.Session(model, "cpu")
    expected = reference_session(model).run(None, feed)[0]
    assert relative_error(session.run(feed)[0], expected) < 1e-5
    assert session.explain(feed).count("packed codes") == 1


def test_integer_matmuls_round_a_softmax_are_not_attention():
    nodes = [
        node("MatMul", "q k", "scores"),
        node("Cast", "scores", "real", to=TensorProto.FLOAT),
        node("Softmax", "real", "weights"),
        node("Cast", "weights", "chosen", to=TensorProto.INT32),
        node("MatMul", "chosen v", "y"),
    ]
    feed = heads(np.int32, size=100)
    model = make_model(nodes, feed, {"y": np.int32})
    expected = reference_session(model).run(None, feed)[0]
    assert expected.any()
    assert_same(roost.Session(model, "cpu").run(feed)[0], expected)
