"""One step of decoding against numpy: attention, with the rotation and the writes to its cache."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import references as ref
import roost
from kernel_support import assert_close, cases, f16, f32, f64
from roost import _testing
from support import make_model, node, normal


@dataclass(frozen=True)
class Step:
    """Of a GroupQueryAttention, whose entries have pasts of these lengths."""

    lengths: tuple
    heads: int = 4
    key_heads: int = 2
    size: int = 64
    dtype: type = f16
    tokens: int = 1
    window: int = -1
    room: int = 0  # Of a buffer of fixed length

    def tables(self):
        angles = np.arange(max(self.lengths) + self.tokens)[:, None] / np.arange(
            1, self.size // 2 + 1
        )
        return {"cos": np.cos(angles).astype(self.dtype), "sin": np.sin(angles).astype(self.dtype)}

    def feed(self):
        batch = len(self.lengths)
        new = {"q": self.heads, "k": self.key_heads, "v": self.key_heads}
        shapes = {name: (batch, self.tokens, heads * self.size) for name, heads in new.items()}
        past = (batch, self.key_heads, self.room or max(self.lengths), self.size)
        shapes |= {"past_k": past, "past_v": past}
        feed = {
            x: normal(shape, self.dtype, seed) for seed, (x, shape) in enumerate(shapes.items())
        }
        last = np.int32(self.lengths) + self.tokens - 1
        return feed | {"last": last, "total": np.array(last.max() + 1, np.int32)}

    def op(self, inputs, outputs):
        return node(
            "GroupQueryAttention",
            f"{inputs} last total cos sin",
            outputs,
            domain="com.microsoft",
            num_heads=self.heads,
            kv_num_heads=self.key_heads,
            do_rotary=1,
            local_window_size=self.window,
        )

    def session(self, device):
        inputs = self.feed()
        for name in ("past_k", "past_v"):
            inputs[name] = (self.dtype, [len(self.lengths), self.key_heads, "past", self.size])
        nodes = [self.op("q k v past_k past_v", "y k2 v2")]
        outputs = dict.fromkeys(["y", "k2", "v2"], self.dtype)
        return roost.Session(make_model(nodes, inputs, outputs, self.tables()), device)

    def answer(self, feed):
        length = self.room or feed["total"]
        keys, values = np.zeros((2, len(self.lengths), self.key_heads, length, self.size))
        results = []
        for entry, start in enumerate(self.lengths):
            at = start + np.arange(self.tokens)
            q, k, v = (
                feed[x][entry].astype(f64).reshape(self.tokens, -1, self.size).swapaxes(0, 1)
                for x in "qkv"
            )
            cos, sin = (np.tile(table[at], 2) for table in self.tables().values())
            signs = np.repeat([-1, 1], self.size // 2)
            q, k = (x * cos + np.roll(x, self.size // 2, -1) * signs * sin for x in (q, k))
            for cache, past, new in ((keys, "past_k", k), (values, "past_v", v)):
                cache[entry, :, : at[-1] + 1] = np.hstack([feed[past][entry, :, :start], new])
            mixed = []
            for token, last in enumerate(at):
                seen = slice(max(last + 1 - self.window, 0) if self.window > 0 else 0, last + 1)
                k, v = (x[entry, :, seen] for x in (keys, values))
                group = q[:, token].reshape(self.key_heads, -1, self.size)
                mixed.append((ref.softmax(group @ k.swapaxes(1, 2) / self.size**0.5) @ v).ravel())
            results.append(mixed)
        return np.array(results), keys, values

    def check(self, session, feed):
        y, keys, values = (np.asarray(x) for x in session.run(feed))
        expected = self.answer(feed)
        np.testing.assert_array_equal(values, expected[2])
        assert_close(keys, expected[1])
        assert_close(y, expected[0])


EDGES = (0, 1, 15, 16, 17, 127, 128, 300)
# More heads of keys than any GPU has cores.
CROWD = Step(EDGES * 3, heads=8, key_heads=8, size=96)
STEPS = {
    "edges of chunks": Step(EDGES),
    "split over blocks": Step((1400, 3, 783), heads=8, size=128),
    "a window": Step((700, 5, 40, 47), window=33),
    "a buffer of fixed length": Step((0, 31, 32, 79), room=80),
    "three tokens": Step((0, 14, 15, 16, 900), tokens=3),
    "one head of keys, float32": Step((9, 0, 900), key_heads=1, size=32, dtype=f32),
    "equal lengths": Step((47, 47), tokens=2),
    "many heads": CROWD,
}


@cases("step", STEPS)
def test_a_step(device, step):
    step.check(step.session(device), step.feed())


@pytest.mark.parametrize("choice", range(1, 4))
def test_every_candidate_is_right(cuda, choice):
    CROWD.check(_testing.with_diagnostics(CROWD.session(cuda), kernel_choice=choice), CROWD.feed())


@pytest.mark.parametrize("name", ["edges of chunks", "split over blocks", "many heads"])
def test_a_later_layer_fetches_its_cache_beside_the_kernel_before_it(cuda, name):
    step = STEPS[name]
    names = ["k", "v", "past_k", "past_v"]
    feed = step.feed()
    feed |= {f"earlier_{x}": feed[x] for x in names}
    nodes = [
        step.op(" ".join(["q", *(f"earlier_{x}" for x in names)]), "mixed k1 v1"),
        node("MatMul", "mixed same", "projected"),
        step.op("projected k v past_k past_v", "y k2 v2"),
    ]
    weights = step.tables() | {"same": np.eye(step.heads * step.size, dtype=f16)}
    outputs = dict.fromkeys(["y", "k2", "v2", "k1", "v1"], f16)
    session = roost.Session(make_model(nodes, feed, outputs, weights), cuda)
    session.warmup(feed)
    assert "fetches early" in session.explain(feed)
    expected = step.answer(feed | {"q": step.answer(feed)[0]})
    for _ in range(3):
        for result, exact in zip(session.run(feed)[:3], expected, strict=True):
            assert_close(np.asarray(result), exact)


def test_a_nan_before_the_window_is_not_read(device):
    step = STEPS["a window"]
    feed = step.feed()
    feed["past_v"][0, :, : 701 - step.window] = np.nan
    step.check(step.session(device), feed)


@cases("step", STEPS)
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90a"])
def test_attention_writes_the_cache_itself(architecture, step):
    kernels = _testing.compile_for_cuda(step.session("cpu"), step.feed(), architecture)
    assert kernels[-1].startswith("decode attention")
    assert "scatter" not in kernels


@pytest.mark.parametrize("batch, resident", [(2, 1), (32, 3)])
def test_blocks_share_a_core_when_heads_outnumber_cores(batch, resident):
    step = replace(CROWD, lengths=tuple(range(batch)))
    kernels = _testing.compile_for_cuda(step.session("cpu"), step.feed(), "sm_90a")
    assert kernels[-1].endswith(f"{resident} resident")
