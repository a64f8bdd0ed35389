"""Attention, as exporters spell it."""

import numpy as np
from onnx import numpy_helper

import references as ref
from kernel_support import assert_close, bf16, cases, f16, f32, f64, run, wide
from support import node, normal


def attention(scale, masked):
    """As exporters spell it, on [batch, position, head, feature]."""
    return [
        node("Transpose", "q", "queries", perm=[0, 2, 1, 3]),
        node("Transpose", "k", "keys", perm=[0, 2, 3, 1]),
        node("Transpose", "v", "values", perm=[0, 2, 1, 3]),
        node("MatMul", "queries keys", "scores"),
        node("Constant", "", "scale", value=numpy_helper.from_array(scale)),
        node("Mul", "scores scale", "scaled"),
        node("Add", "scaled mask", "masked") if masked else node("Identity", "scaled", "masked"),
        node("Softmax", "masked", "weights", axis=-1),
        node("MatMul", "weights values", "mixed"),
        node("Transpose", "mixed", "y", perm=[0, 2, 1, 3]),
    ]


def attention_mask(kind, batch, queries, keys):
    if kind == "causal":
        return np.triu(np.full((queries, keys), -np.inf), keys - queries + 1)
    if kind == "left padding":
        # Whole blocks of keys are masked before the first one that counts.
        starts = np.linspace(keys - 2, 0, batch).reshape(batch, 1, 1, 1)
        return np.where(np.arange(keys) < starts, -np.inf, 0)
    return normal((1, 3, queries, keys), seed=4)


@cases(
    "dtype, queries, keys, depth, width, mask",
    {
        "odd length": (f32, 197, 197, 64, 64, None),
        "odd length, float16": (f16, 197, 197, 64, 64, None),
        "causal": (f16, 70, 300, 128, 128, "causal"),
        "causal, odd features": (f32, 33, 33, 21, 75, "causal"),
        "left padding": (f32, 19, 601, 32, 32, "left padding"),
        "left padding, bfloat16": (bf16, 128, 128, 32, 32, "left padding"),
        "a bias for each head": (f16, 45, 51, 40, 24, "bias"),
        "one query": (f16, 1, 333, 64, 64, "left padding"),
        "one query, float32": (f32, 1, 333, 72, 64, None),
    },
)
def test_attention(device, dtype, queries, keys, depth, width, mask):
    shapes = {"q": (queries, 3, depth), "k": (keys, 3, depth), "v": (keys, 3, width)}
    feed = {name: normal((2, *shape), dtype, ord(name)) for name, shape in shapes.items()}
    q, k, v = wide(*feed.values())
    scores = np.einsum("bshd,bthd->bhst", q, k, optimize=True) / 8
    if mask:
        feed["mask"] = attention_mask(mask, 2, queries, keys).astype(dtype)
        scores += feed["mask"].astype(f64)
    result = run(device, attention(np.array(1 / 8, dtype), mask), feed)
    assert_close(result, np.einsum("bhst,bthe->bshe", ref.softmax(scores), v, optimize=True))
