"""Attention, as exporters spell it."""

import numpy as np
import pytest
from onnx import numpy_helper

import references as ref
from kernel_support import assert_close, bf16, cases, f16, f32, f64, load, run, wide
from roost import _testing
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
    lag = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    if kind == "window":
        return np.where((lag >= 0) & (lag < 100), 0, -np.inf)
    if kind == "holes":
        return np.where((lag >= 0) & (lag % 7 != 3), 0, -65504)
    if kind == "slope":
        return np.where(lag >= 0, -lag / 16, -np.inf)
    if kind == "blind rows":
        # Where every key is masked with a finite number, every key counts.
        return np.where((lag >= 0) & (np.arange(keys) >= 40), 0, -65504)
    if kind == "right padding":
        ends = np.linspace(9, keys - 30, batch).reshape(batch, 1, 1, 1)
        return np.where(np.arange(keys) < ends, 0, -65504)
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
        "long causal": (f16, 600, 600, 64, 64, "causal"),
        "causal, float32": (f32, 150, 150, 128, 128, "causal"),
        "window": (bf16, 333, 700, 96, 96, "window"),
        "window, float32": (f32, 260, 520, 64, 40, "window"),
        "holes": (f16, 130, 270, 256, 256, "holes"),
        "slope": (f16, 200, 200, 64, 128, "slope"),
        "blind rows": (f16, 140, 140, 64, 64, "blind rows"),
        "short padding": (f16, 128, 128, 64, 64, "right padding"),
        "right padding": (f16, 100, 300, 64, 64, "right padding"),
        "a bias for each head, float32": (f32, 45, 51, 256, 256, "bias"),
        "wide heads": (f16, 150, 333, 512, 512, None),
        "wide heads, odd and causal": (bf16, 70, 130, 572, 300, "causal"),
        "three queries, float32": (f32, 3, 1500, 64, 64, "window"),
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


@pytest.mark.parametrize("features, choice", [*((64, i) for i in range(1, 10)), (512, 1), (512, 2)])
@pytest.mark.parametrize("mask", [None, "window"])
def test_every_candidate_is_right(cuda, mask, features, choice):
    feed = {name: normal((1, 300, 2, features), f16, ord(name)) for name in "qkv"}
    if mask:
        feed["mask"] = attention_mask(mask, 1, 300, 300).astype(f16)
    nodes = attention(np.array(1 / 8, f16), mask)
    session = _testing.with_diagnostics(load(cuda, nodes, feed), kernel_choice=choice)
    assert_close(session.run(feed)[0].numpy(), run("cpu", nodes, feed).astype(f64))


def test_a_masked_row_is_zero_but_nan_spreads(device):
    q, k, v = (normal((1, 2, 80, 32), f16, seed) for seed in range(3))
    q[0, 0, 5, 0] = np.nan
    mask = np.tril(np.ones((80, 80), bool), -1)
    feed = {"q": q, "k": k, "v": v, "mask": mask}
    result = run(device, [node("Attention", "q k v mask", "y")], feed, opset=23)
    assert not result[:, :, 0].any()
    assert np.argwhere(np.isnan(result).any(-1)).tolist() == [[0, 0, 5]]
