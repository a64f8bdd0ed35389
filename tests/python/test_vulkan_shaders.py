"""Each of Vulkan's tuned shaders against numpy, at sizes that a software driver is quick on. No
size is a multiple of a tile."""

import numpy as np
import pytest

import references as ref
from kernel_support import HALVED, SAME, assert_close, cases, f16, f32, for_dtypes, load, wide
from roost import _testing
from support import assert_same, node, normal
from test_kernels_attention import attention, attention_mask


@pytest.fixture
def check(device):
    """Runs the nodes with one of the candidates, and sees that `shader` is among the steps."""
    if not device.startswith("vulkan"):
        pytest.skip("these are Vulkan's shaders")

    def check(shader, nodes, feed, weights, expected, choices=(0,), **options):
        session = load(device, nodes, feed, weights, **options)
        for choice in choices:
            variant = _testing.with_diagnostics(session, kernel_choice=choice)
            assert any(name in variant.explain(feed) for name in shader.split("|"))
            assert_close(variant.run(feed)[0].numpy(), expected)

    return check


GEMM = "register tiles|cooperative matrices"
LAYER = [node("MatMul", "x w", "p"), node("Add", "p b", "s"), node("Relu", "s", "y")]


def layer(dtype, rows, depth, columns):
    x, w, b = (normal(shape, dtype, 1) for shape in ((rows, depth), (depth, columns), columns))
    return LAYER, {"x": x}, {"w": w, "b": b}, np.maximum(np.matmul(*wide(x, w)) + b, 0)


@for_dtypes(f32, f16)
@pytest.mark.parametrize("size", [(37, 72, 40), (70, 21, 35)], ids=str)
def test_layer(check, dtype, size):
    check(GEMM, *layer(dtype, *size), dynamic={"x": ("rows", size[1])})


@pytest.mark.parametrize("choice", range(18))
def test_every_tile(check, choice):
    check(GEMM, *layer(f16, 141, 808, 264), choices=[choice])


@for_dtypes(f32, f16)
def test_batches_of_products(check, dtype):
    feed = {"x": normal((3, 19, 24), dtype), "w": normal((3, 24, 34), dtype, 1)}
    check(GEMM, [node("MatMul", "x w", "y")], feed, {}, np.matmul(*wide(*feed.values())))


@for_dtypes(f32, f16)
@cases(
    "shader, image, filters, attributes",
    {
        "padded": (GEMM, (2, 16, 7, 6), (24, 16, 3, 3), SAME),
        "first": (GEMM, (1, 3, 13, 11), (8, 3, 5, 5), HALVED),
        "grouped": (GEMM, (1, 16, 6, 5), (12, 8, 2, 3), {"group": 2, "dilations": [2, 1]}),
        "depthwise": ("depthwise", (2, 24, 7, 9), (24, 1, 3, 3), {"group": 24, **SAME, **HALVED}),
    },
)
def test_conv(check, dtype, shader, image, filters, attributes):
    x, w = normal(image, dtype), normal(filters, dtype, 1)
    nodes = [node("Conv", "x w", "c", **attributes), node("Relu", "c", "y")]
    check(shader, nodes, {"x": x}, {"w": w}, np.maximum(ref.conv(*wide(x, w), **attributes), 0))


@for_dtypes(f32, f16)
def test_pool(check, dtype):
    x, window = normal((2, 5, 9, 8), dtype), {"kernel_shape": [3, 3], **SAME, **HALVED}
    expected = ref.windows(*wide(x), -np.inf, **window).max(0)
    check("pool", [node("MaxPool", "x", "y", **window)], {"x": x}, {}, expected)


@for_dtypes(f32, f16)
@pytest.mark.parametrize("columns", [200, "any"])
def test_softmax_and_norm(check, dtype, columns):
    x, gain, dynamic = normal((5, 200), dtype), normal(200, dtype, 1), {"x": (5, columns)}
    exact = x.astype(float)
    check("softmax", [node("Softmax", "x", "y")], {"x": x}, {}, ref.softmax(exact), dynamic=dynamic)
    expected = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True) * gain
    nodes = [node("LayerNormalization", "x g", "y", epsilon=0.0)]
    check("norm", nodes, {"x": x}, {"g": gain}, expected, dynamic=dynamic)


@cases(
    "shader, dtype, queries, keys, depth, width, mask",
    {
        "float32": ("attention in registers", f32, 19, 37, 24, 20, "causal"),
        "float16": ("attention in|attention on", f16, 35, 75, 32, 48, "left padding"),
        "whole vectors, float16": ("attention in|attention on", f16, 20, 72, 16, 16, "bias"),
        "spans": ("attention in registers", f32, 70, 190, 24, 20, "window"),
        "spans with holes": ("attention in registers", f32, 70, 190, 24, 20, "holes"),
        "spans, float16": ("attention in|attention on", f16, 90, 232, 16, 16, "window"),
        "spans with holes, float16": ("attention in|attention on", f16, 90, 232, 16, 16, "holes"),
        "one query, float16": ("decode attention", f16, 1, 150, 64, 64, "left padding"),
    },
)
def test_attention(check, shader, dtype, queries, keys, depth, width, mask):
    shapes = {"q": (queries, 3, depth), "k": (keys, 3, depth), "v": (keys, 3, width)}
    feed = {name: normal((2, *shape), dtype, ord(name)) for name, shape in shapes.items()}
    q, k, v = wide(*feed.values())
    feed["mask"] = attention_mask(mask, 2, queries, keys).astype(dtype)
    weights = ref.softmax(np.einsum("bshd,bthd->bhst", q, k) / 8 + feed["mask"])
    expected = np.einsum("bhst,bthe->bshe", weights, v)
    check(shader, attention(np.array(1 / 8, dtype), mask), feed, {}, expected)


@for_dtypes(f32, f16)
def test_attention_skips_the_keys_that_no_query_sees(check, dtype):
    """Were they read, their NaNs would spread."""
    feed = {name: normal((1, 200, 2, 16), dtype, ord(name)) for name in "qkv"}
    visible = np.tril(np.ones((200, 200), bool)) & (np.arange(200) < 64)
    feed["mask"] = np.where(visible, 0, -np.inf).astype(dtype)
    q, k, v = wide(feed["q"], feed["k"], feed["v"])
    weights = ref.softmax(np.einsum("bshd,bthd->bhst", q, k) / 8 + feed["mask"])
    expected = np.einsum("bhst,bthe->bshe", weights, v)
    feed["v"][:, 64:] = np.nan
    nodes = attention(np.array(1 / 8, dtype), True)
    check("attention in|attention on", nodes, feed, {}, expected)


@for_dtypes(f32, f16)
@pytest.mark.parametrize("size", [(1, 2312, 37), (3, 40, 70)], ids=str)
def test_few_rows(check, dtype, size):
    check("GEMV", *layer(dtype, *size), choices=[0, 3])


@for_dtypes(f32, f16)
@pytest.mark.parametrize("bits", [4, 8])
def test_few_normalised_rows_times_codes(check, dtype, bits):
    depth, columns, block = 192, 21, 32
    codes = np.random.default_rng(0).integers(
        0, 2**bits, (columns, depth // block, block), np.uint8
    )
    x, gain, scales = (normal(shape, dtype) for shape in ((2, depth), depth, codes.shape[:2]))
    packed = codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    nodes = [
        node("LayerNormalization", "x g", "normal", epsilon=0.0),
        node("MatMulNBits", "normal codes scales", "y", domain="com.microsoft", **sizes),
    ]
    exact = x.astype(float)
    exact = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True) * gain
    weight = ((codes - 2.0 ** (bits - 1)) * scales[..., None]).reshape(columns, depth)
    weights = {"g": gain, "codes": packed, "scales": scales}
    check("Steps: 1,", nodes, {"x": x}, weights, exact @ weight.T)


@pytest.mark.parametrize("left", [np.int8, np.uint8])
@pytest.mark.parametrize("right", [np.int8, np.uint8])
def test_bytes_are_multiplied_four_at_a_time(device, check, left, right):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(0, 256, shape, np.uint8) for shape in ((37, 70), (70, 45)))
    feed, weights = {"x": x.view(left)}, {"w": w.view(right)}
    session = load(device, [node("MatMulInteger", "x w", "y")], feed, weights, np.int32)
    assert "of int8" in session.explain(feed)
    assert_same(session.run(feed)[0], feed["x"].astype(np.int32) @ weights["w"])
