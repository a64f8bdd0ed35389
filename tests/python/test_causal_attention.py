"""In GroupQueryAttention and unidirectional MultiHeadAttention, a hidden key takes no part."""

import numpy as np
import pytest

import references as ref
from kernel_support import assert_close, cases, f16, f32, f64, load
from support import node, normal

HEADS = 2


def layer(op, x, y, **attributes):
    """`x` names the query, the key and the value."""
    if op == "MultiHeadAttention":
        inputs, attributes = f"{x} _ _ bias", attributes | {"unidirectional": 1}
    else:
        inputs, attributes = f"{x} _ _ last total _ _ _ bias", attributes | {"kv_num_heads": HEADS}
        y = f"{y} {y}_keys {y}_values"
    return node(op, inputs, y, domain="com.microsoft", num_heads=HEADS, **attributes)


def run(device, nodes, feed, tokens):
    if nodes[0].op_type == "GroupQueryAttention":
        feed = feed | {"last": np.int32([tokens - 1]), "total": np.int32(tokens)}
    return load(device, nodes, feed).run(feed)[0].numpy()


def causal(q, k, v, softcap=0):
    """Of [tokens, features]. Each query reads its own and earlier rows, and nothing else."""
    q, k, v = (x.astype(f64).reshape(len(x), HEADS, -1) for x in (q, k, v))
    rows = []
    for at in range(len(q)):
        scores = np.einsum("hd,thd->ht", q[at], k[: at + 1]) / np.sqrt(q.shape[-1])
        scores = np.tanh(scores / softcap) * softcap if softcap else scores
        rows.append(np.einsum("ht,thd->hd", ref.softmax(scores), v[: at + 1]).ravel())
    return np.stack(rows)


KERNELS = {
    "few queries, float16": ("GroupQueryAttention", f16, 4, 64, {}),
    "few queries": ("MultiHeadAttention", f32, 4, 64, {}),
    "tiles, float16": ("MultiHeadAttention", f16, 40, 64, {}),
    "tiles": ("GroupQueryAttention", f32, 40, 32, {}),
    "spans, float16": ("GroupQueryAttention", f16, 150, 64, {}),
    "odd heads": ("GroupQueryAttention", f32, 9, 5, {}),
    "soft cap": ("GroupQueryAttention", f32, 9, 8, {"softcap": 3.0}),
}


@cases("op, dtype, tokens, features, attributes", KERNELS)
def test_a_nan_reaches_no_earlier_token(device, op, dtype, tokens, features, attributes):
    clean = {name: normal((1, tokens, HEADS * features), dtype, ord(name)) for name in "qkv"}
    bias = {"bias": np.zeros((1, 1, tokens, tokens), dtype)}
    nodes = [layer(op, "q k v", "y", **attributes)]
    for names, special in [("k", np.nan), ("v", np.nan), ("v", np.inf), ("kv", np.nan)]:
        feed = {name: x.copy() for name, x in clean.items()}
        for name in names:
            feed[name][0, tokens - 2, 1] = special
        expected = causal(*(x[0] for x in feed.values()), **attributes)
        result = run(device, nodes, feed | bias, tokens)[0]
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(result), finite, f"{special} in {names}")
        assert_close(result[finite], expected[finite])


@pytest.mark.parametrize("op", ["GroupQueryAttention", "MultiHeadAttention"])
@pytest.mark.parametrize("dtype, tokens", [(f32, 6), (f16, 90)], ids=["float32", "float16"])
def test_left_padding_by_a_bias_of_minus_infinity(device, op, dtype, tokens):
    padding = 3
    x = normal((1, tokens, HEADS * 16), dtype)
    bias = np.where(np.arange(tokens) < padding, -np.inf, np.zeros((1, 1, tokens, 1))).astype(dtype)
    nodes = [layer(op, "x x x", "h"), layer(op, "h h h", "y")]
    result = run(device, nodes, {"x": x, "bias": bias}, tokens)[0]
    hidden = causal(*[x[0, padding:]] * 3)
    assert_close(result[padding:], causal(hidden, hidden, hidden))
    assert not result[:padding].any()
