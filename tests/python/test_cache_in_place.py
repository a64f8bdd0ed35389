"""Caches that a run overwrites in place: nothing copies them, and they stay values."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import roost
from kernel_support import cases, f16
from roost import _testing
from small_decoder import Decoder
from support import counting, make_model, node, normal, reference_session, relative_error

HEADS, KEY_HEADS, SIZE = 4, 2, 16
BATCH, ROOM = 3, 48


@dataclass
class GroupQuery:
    """Against onnxruntime, in a cache that grows, or else in one of a fixed length."""

    lengths: tuple = (5, 2, 9)
    room: int = 0
    sinks: bool = False
    pasts = ("past_k", "past_v")

    def model(self):
        names = "q k v past_k past_v last total"
        op = node(
            "GroupQueryAttention",
            names + (" _ _ _ _ sinks" if self.sinks else ""),
            "y k2 v2",
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=KEY_HEADS,
        )
        inputs = dict.fromkeys(names.split(), "f4") | {"last": "i4", "total": "i4"}
        weights = {"sinks": np.float32([2, -1, 0.5, 4])} if self.sinks else {}
        return make_model([op], inputs, dict.fromkeys(["y", "k2", "v2"], "f4"), weights)

    def first_pasts(self):
        shape = (len(self.lengths), KEY_HEADS, self.room or max(self.lengths), SIZE)
        return [normal(shape, seed=seed) for seed in (0, 1)]

    def feed(self, step, seed):
        new = {
            name: normal((len(self.lengths), 1, heads * SIZE), seed=[step, seed, index])
            for index, (name, heads) in enumerate(
                {"q": HEADS, "k": KEY_HEADS, "v": KEY_HEADS}.items()
            )
        }
        total = np.array(max(self.lengths) + step + 1, np.int32)
        return new | {"last": np.int32(self.lengths) + step, "total": total}

    def answer(self, feed):
        if not hasattr(self, "reference"):
            self.reference = reference_session(self.model())
        return self.reference.run(None, feed)


@dataclass
class Scattered:
    """Against numpy."""

    mode: str = "linear"
    tokens: int = 1
    pasts = ("past_k", "past_v")

    def model(self):
        nodes = [
            *(node("TensorScatter", f"past_{x} {x} at", f"{x}2", mode=self.mode) for x in "kv"),
            node("Add", "k2 v2", "both"),
            node("ReduceMax", "both", "y", keepdims=0),
        ]
        inputs = dict.fromkeys(["k", "v", *self.pasts], "f4") | {"at": "i8"}
        return make_model(nodes, inputs, dict.fromkeys(["y", "k2", "v2"], "f4"), opset=24)

    def first_pasts(self):
        return [normal((BATCH, KEY_HEADS, ROOM, SIZE), seed=seed) for seed in (0, 1)]

    def feed(self, step, seed):
        shape = (BATCH, KEY_HEADS, self.tokens, SIZE)
        new = {x: 2 * normal(shape, seed=[step, seed, ord(x)]) for x in "kv"}
        first = [ROOM - 2, 0, 7] if self.mode == "circular" else [3, 0, 7]
        return new | {"at": np.int64(first) + step}

    def answer(self, feed):
        presents = [feed[name].copy() for name in self.pasts]
        for present, new in zip(presents, (feed["k"], feed["v"]), strict=True):
            for entry, start in enumerate(feed["at"]):
                present[entry][:, (start + np.arange(self.tokens)) % ROOM] = new[entry]
        return [np.max(presents[0] + presents[1]), *presents]


KINDS = {
    "padded batch": GroupQuery(),
    "fixed length": GroupQuery(room=ROOM),
    "fixed length, one entry": GroupQuery((4,), ROOM),
    "padded batch with sinks": GroupQuery(sinks=True),
    "TensorScatter": Scattered(),
    "TensorScatter in a ring, over earlier rows": Scattered("circular", 3),
}


@dataclass(frozen=True)
class State:
    """What a step gave, beside what it should have given."""

    kind: object
    session: roost.Session
    step: int
    results: list
    expected: list

    def feed(self, seed=0, pasts=None):
        pasts = self.results[1:] if pasts is None else pasts
        return self.kind.feed(self.step, seed) | dict(zip(self.kind.pasts, pasts, strict=True))

    def next(self, seed=0):
        expected = self.kind.answer(self.feed(seed, self.expected[1:]))
        results = self.session.run(self.feed(seed))
        return State(self.kind, self.session, self.step + 1, results, expected)

    def after(self, steps, seed=0):
        state = self
        for _ in range(steps):
            state = state.next(seed)
        return state

    def check(self):
        assert relative_error(self.results[0], self.expected[0]) < 1e-5
        for result, answer in zip(self.results[1:], self.expected[1:], strict=True):
            assert np.array_equal(result, answer)


def start(kind, device):
    pasts = [None, *kind.first_pasts()]
    return State(kind, roost.Session(kind.model(), device=device), 0, pasts, pasts).after(2)


@cases("kind", KINDS)
def test_steps_copy_and_compile_nothing(device, kind):
    state = start(kind, device)
    with counting(device) as counts:
        state = state.after(12)
    assert counts["bytes_copied"] == counts["plans_compiled"] == counts["kernels_compiled"] == 0
    assert counts["bytes_to_host"] == 0
    state.check()
    # No kernel makes a tensor of the cache's size either, but for the test's own sum.
    profile = state.session.profile(state.feed(), timed=False)
    assert profile.segments[0].growing_inputs == 2
    assert profile.segments[0].arena.bytes < state.expected[1].nbytes


@cases("kind", KINDS)
@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_old_pasts_keep_their_contents(device, kind, order):
    states = [start(kind, device)]
    for _ in range(6):
        states.append(states[-1].next())
    for state in states[::order]:
        state.check()
    states[-1].after(2).check()
    states[-1].check()


@cases("kind", KINDS)
def test_a_past_fed_again_branches_with_one_copy(device, kind):
    root = start(kind, device)
    first = root.after(3, seed=1)
    with counting(device) as once:
        second = root.next(seed=2)
    with counting(device) as later:
        first, second = first.after(3, seed=1), second.after(3, seed=2)
    room = ROOM if second.expected[1].shape[2] == ROOM else 256
    assert once["bytes_copied"] // (room * second.expected[1][:, :, 0].nbytes) == 2
    assert later["bytes_copied"] == 0
    for state in (first, second, root, root.next(seed=3)):
        state.check()


@cases("kind", KINDS)
def test_views_and_exports_of_a_past_stay_as_they_were(device, kind):
    state = start(kind, device).next()
    view = state.results[1][-1, :, 1:].transpose()
    exported = np.from_dlpack(state.results[2]) if device == "cpu" else state.results[2].copy()
    state.after(4).check()
    assert np.array_equal(view, state.expected[1][-1, :, 1:].T)
    assert np.array_equal(exported, state.expected[2])


@cases("kind", KINDS)
def test_one_tensor_may_be_both_pasts(device, kind):
    state = start(kind, device)
    same = [[None, results[1], results[1]] for results in (state.results, state.expected)]
    State(kind, state.session, state.step, *same).after(2).check()
    state.check()


@cases("kind", KINDS)
def test_a_view_of_a_past_is_not_overwritten_in_its_place(device, kind):
    state = start(kind, device)
    turned = [[None, *(x[:, ::-1] for x in xs[1:])] for xs in (state.results, state.expected)]
    turned[1][1:] = map(np.ascontiguousarray, turned[1][1:])
    State(kind, state.session, state.step, *turned).after(2).check()
    state.next().check()


@cases("kind", KINDS)
def test_threads_feed_and_read_one_past_at_once(device, kind):
    state = start(kind, device)
    with ThreadPoolExecutor(4) as threads:
        for _ in range(6):
            state = state.after(2)
            branches = [threads.submit(state.after, 2, seed) for seed in range(3)]
            threads.submit(state.check).result()
            for branch in branches:
                branch.result().check()


def test_a_step_back_drops_the_later_tokens(device):
    state = start(KINDS["fixed length"], device).after(5)
    State(state.kind, state.session, 3, state.results, state.expected).next(seed=1).check()
    state.check()


def test_a_padded_batch_is_copied_only_as_its_room_doubles(device):
    state = start(KINDS["padded batch"], device)
    with counting(device) as counts:
        state = state.after(520)
    assert counts["bytes_copied"] // (2 * BATCH * KEY_HEADS * SIZE * 4) == 512 + 1024
    state.check()


def test_a_past_that_is_held_for_ever_keeps_a_bounded_history(device):
    first = start(Scattered("circular"), device)
    gc.collect()
    with counting(device) as early:
        state = first.after(2 * ROOM)
        gc.collect()
    with counting(device) as late:
        state = state.after(4 * ROOM)
        gc.collect()
    assert late["bytes_in_use"] <= 0 < early["bytes_in_use"]
    first.check()
    state.check()


def test_an_index_out_of_range_spoils_the_present_and_not_the_past(device):
    state = start(KINDS["TensorScatter"], device)
    with pytest.raises(roost.Error, match="out of range"):
        state.session.run(state.feed() | {"at": np.int64([0, ROOM, 1])})[1].numpy()
    state.check()
    state.next().check()


@cases("kind", {name: KINDS[name] for name in ("padded batch", "TensorScatter")})
def test_warming_up_leaves_the_past_to_the_next_step(device, kind):
    state = start(kind, device)
    state.session.warmup(state.feed())
    with counting(device) as counts:
        later = state.next()
    assert counts["bytes_copied"] == 0
    later.check()
    state.check()


def test_a_past_that_another_node_reads_is_left_alone(device):
    nodes = [node("TensorScatter", "past new at", "present"), node("Sub", "present past", "change")]
    inputs = {"past": "f4", "new": "f4", "at": "i8"}
    model = make_model(nodes, inputs, {"present": "f4", "change": "f4"}, opset=24)
    session, past = roost.Session(model, device=device), np.zeros((1, 4, 2), np.float32)
    for at in range(3):
        feed = {"past": past, "new": np.ones((1, 1, 2), np.float32), "at": np.int64([at])}
        past, change = session.run(feed)
        assert np.asarray(change)[0, :, 0].tolist() == [row == at for row in range(4)]


def padded_steps(decoder, session, lengths, steps):
    """Yields each feed of a batch that is padded on the right, and its logits."""
    mask = np.int64(np.arange(max(lengths)) < np.reshape(lengths, (-1, 1)))
    ids, past = (
        np.random.default_rng(0).integers(200, size=mask.shape),
        decoder.empty_past(len(mask)),
    )
    for step in range(steps):
        feed = {"ids": ids, "mask": mask, "positions": ids, **past}
        logits, *presents = (
            session.run(None, feed) if decoder.dtype == np.float32 else session.run(feed)
        )
        yield feed, logits
        ids, past = np.full((len(mask), 1), step), dict(zip(past, presents, strict=True))
        mask = np.hstack([mask, np.ones_like(ids)])


@pytest.mark.parametrize("lengths", [(3, 700, 41, 16), (20, 20)], ids=["padded", "even"])
@pytest.mark.parametrize("kind", [{}, {"head_size": 128, "window": 24, "sinks": True}], ids=str)
def test_a_decoder_in_float16_generates_in_place(device, lengths, kind):
    half, full = (Decoder(dtype, op="GroupQueryAttention", **kind) for dtype in (f16, np.float32))
    ours = padded_steps(half, roost.Session(half.model(), device=device), lengths, 6)
    theirs = padded_steps(full, reference_session(half.model(np.float32)), lengths, 6)
    for step, (_, expected) in enumerate(theirs):
        with counting(device) as counts:
            _, logits = next(ours)
        assert step < 2 or counts["bytes_copied"] == 0
        for entry, length in enumerate(lengths):
            assert relative_error(logits[entry, :length], expected[entry, :length]) < 1e-2


@pytest.mark.parametrize("lengths", [(5, 2), (5, 5)], ids=["padded", "even"])
def test_a_layer_with_sinks_has_no_kernel_that_copies(lengths):
    """Two norms, four GEMMs and attention."""

    def sources(layers):
        decoder = Decoder(f16, layers=layers, op="GroupQueryAttention", sinks=True)
        session = roost.Session(decoder.model(), device="cpu")
        *_, (feed, _) = padded_steps(decoder, session, lengths, 2)
        return _testing.compile_for_cuda(session, feed, "sm_90a")

    assert len(sources(2)) - len(sources(1)) == 7


def one_attention(op, in_heads=False, lengths=(9, 9)):
    """A step's node, and its feed."""
    feed = GroupQuery(lengths).feed(0, 0)
    key_heads, attributes = KEY_HEADS, {"kv_num_heads": KEY_HEADS, "scale": 0.3}
    if op == "GroupQueryAttention":
        names = "q k v past_k past_v last total"
        attributes |= {"domain": "com.microsoft", "num_heads": HEADS}
    elif op == "MultiHeadAttention":
        names, key_heads = "q k v _ _ _ past_k past_v", HEADS
        attributes = {"domain": "com.microsoft", "num_heads": HEADS, "scale": 0.3}
        feed |= {"k": feed["q"], "v": feed["q"]}
    elif in_heads:
        names, attributes = "q k v _ past_k past_v", {"scale": 0.3}
        feed |= {x: feed[x].reshape(2, -1, 1, SIZE) for x in "qkv"}
    else:
        names = "q k v _ past_k past_v"
        attributes |= {"q_num_heads": HEADS}
    feed |= dict.fromkeys(GroupQuery.pasts, normal((2, key_heads, 9, SIZE)))
    feed = {name: feed[name] for name in names.split() if name != "_"}
    return node(op, names, "y k2 v2", **attributes), feed


@cases(
    "step",
    {
        "GroupQueryAttention": one_attention("GroupQueryAttention"),
        "GroupQueryAttention, padded": one_attention("GroupQueryAttention", lengths=(9, 4)),
        "MultiHeadAttention": one_attention("MultiHeadAttention"),
        "Attention": one_attention("Attention"),
        "Attention, in heads": one_attention("Attention", in_heads=True),
    },
)
def test_heads_of_symbolic_size_get_the_kernels_of_declared_ones(step):
    op, feed = step

    def kernels(declares):
        inputs = {name: x.dtype for name, x in feed.items()}
        for name in ("q", "k", "v", *GroupQuery.pasts) if declares else ():
            shape = feed[name].shape
            inputs[name] = (np.float32, [None, *shape[1:-2], None, shape[-1]])
        model = make_model([op], inputs, dict.fromkeys(["y", "k2", "v2"], "f4"), opset=23)
        return _testing.compile_for_cuda(roost.Session(model, "cpu"), feed, "sm_90a")

    found = kernels(declares=False)
    assert found == kernels(declares=True)
    assert sum("attention" in kernel for kernel in found) == 1
