"""The plain generation loop: its answers, and what it moves and compiles."""

import ml_dtypes
import numpy as np
import pytest

import roost
from roost import _testing
from small_decoder import VOCABULARY, Decoder
from support import counting, make_model, node, normal, reference_session, relative_error

f16, bf16 = np.float16, ml_dtypes.bfloat16
TOLERANCE = {np.float32: 1e-4, f16: 1e-2, bf16: 8e-2}
OPS = ["", "Attention", "GroupQueryAttention"]


class Conversation:
    """Feeds presents back as pasts, and keeps the tokens for a reference to start again from."""

    def __init__(self, session, decoder, padding=(0,)):
        self.session, self.decoder, self.padding = session, decoder, np.array(padding)[:, None]
        self.past = decoder.empty_past(len(padding))
        self.tokens = np.zeros((len(padding), 0), np.int64)

    def feed(self, start, past):
        positions = np.arange(self.tokens.shape[1]) - self.padding
        return {
            "ids": self.tokens[:, start:],
            "mask": (positions >= 0).astype(np.int64),
            "positions": np.maximum(positions, 0)[:, start:],
            **past,
        }

    def say(self, count, seed=0):
        start = self.tokens.shape[1]
        new = np.random.default_rng([start, seed]).integers(
            0, VOCABULARY, (len(self.tokens), count)
        )
        self.tokens = np.concatenate([self.tokens, new], axis=1)
        self.logits, *presents = self.session.run(self.feed(start, self.past))
        self.past = dict(zip(self.past, presents, strict=True))

    def fork(self):
        other = Conversation(self.session, self.decoder)
        vars(other).update(vars(self))
        return other

    def check(self):
        """Against onnxruntime in float32, given all the tokens at once."""
        empty = self.decoder.empty_past(len(self.tokens))
        feed = self.feed(0, {name: past.astype(np.float32) for name, past in empty.items()})
        logits, *presents = reference_session(self.decoder.model(np.float32)).run(None, feed)
        expected = [logits[:, -self.logits.shape[1] :], *presents]
        for result, answer in zip([self.logits, *self.past.values()], expected, strict=True):
            assert result.shape == answer.shape
            assert relative_error(result, answer) < TOLERANCE[self.decoder.dtype]


def start(decoder, device, **options):
    return Conversation(roost.Session(decoder.model(), device=device), decoder, **options)


DECODERS = {
    "float32": Decoder(),
    "float16": Decoder(f16),
    "bfloat16": Decoder(bf16, heads=3, key_heads=3, head_size=64),
    "12 heads on one": Decoder(f16, layers=1, heads=12, key_heads=1, head_size=40),
    "heads of 128": Decoder(f16, layers=1, head_size=128),
    "heads of 256": Decoder(f16, layers=1, heads=2, key_heads=1, head_size=256),
    "4 bits in float32": Decoder(bits=4, zero_points=True),
    "8 bits in float32": Decoder(layers=1, bits=8),
    "4 bits": Decoder(f16, bits=4, heads=6),
    "4 bits with zero points": Decoder(bf16, layers=1, bits=4, zero_points=True),
    "8 bits": Decoder(f16, layers=1, bits=8, zero_points=True),
    "8 bits in bfloat16": Decoder(bf16, layers=1, bits=8),
    "float32 heads of 128": Decoder(layers=1, head_size=128),
    "Attention": Decoder(f16, op="Attention"),
    "GroupQueryAttention": Decoder(f16, op="GroupQueryAttention"),
}


@pytest.mark.parametrize("decoder", DECODERS.values(), ids=DECODERS)
def test_steps_and_chunks_agree_with_one_pass(device, decoder):
    talk = start(decoder, device)
    # The steps cross a doubling of the cache, and the last ones have a long context.
    for count in (253, 1, 1, 1, 1, 1, 3, 900, 1, 1):
        talk.say(count)
        if talk.tokens.size in (258, 261):
            talk.check()
    talk.check()


@pytest.mark.parametrize("name", ["float32", "float16", "4 bits", "4 bits in float32", "Attention"])
@pytest.mark.parametrize("padding", [(0, 5), (3, 0, 8, 1, 0)])
def test_batches_with_left_padding(device, name, padding):
    talk = start(DECODERS[name], device, padding=padding)
    for count in (9, 1, 1, 1):
        talk.say(count)
    talk.check()


@pytest.mark.parametrize("name", ["float32", "float16", "Attention", "GroupQueryAttention"])
def test_one_past_fed_twice_gives_two_right_answers(device, name):
    first = start(DECODERS[name], device)
    for count in (6, 1, 1):
        first.say(count)
    old, second = first.fork(), first.fork()
    for _ in range(3):
        first.say(1, seed=1)
        second.say(1, seed=2)
    for talk in (first, second, old):
        talk.check()


@pytest.mark.parametrize("op", OPS)
def test_a_long_generation_moves_and_compiles_almost_nothing(device, op):
    decoder = Decoder(f16, layers=1, op=op)
    talk = start(decoder, device)
    for count in (5, 1, 1):
        talk.say(count)
    with counting(device) as counts:
        for _ in range(2000):
            talk.say(1)
    cache = sum(np.prod(past.shape) * 2 for past in talk.past.values())
    masks = sum(range(8, 2008)) * 8
    assert counts["plans_compiled"] == counts["kernels_compiled"] == counts["bytes_to_host"] == 0
    assert counts["bytes_to_device"] < masks + 2000 * 256
    assert counts["bytes_copied"] < 3 * cache
    talk.check()


@pytest.mark.parametrize(
    "lengths, room",
    [((5, 5), 0), ((5, 2), 0), ((5, 3), 16)],
    ids=["even", "padded", "shared buffer"],
)
def test_fed_lengths_need_no_plan_for_each_step(device, lengths, room):
    """GroupQueryAttention writes each entry's token after that entry's own last key."""
    names, heads = "q k v past_k past_v last total", {"num_heads": 4, "kv_num_heads": 2}
    op = node("GroupQueryAttention", names, "y k2 v2", domain="com.microsoft", **heads)
    inputs = {name: np.float32 for name in names.split()} | {"last": np.int32, "total": np.int32}
    model = make_model([op], inputs, dict.fromkeys(["y", "k2", "v2"], np.float32))
    session, reference = roost.Session(model, device=device), reference_session(model)
    filled = np.arange(room or max(lengths))[:, None] < np.reshape(lengths, (2, 1, 1, 1))
    pasts = [normal((2, 2, room or max(lengths), 16), seed=seed) * filled for seed in (0, 1)]
    for step in range(6):
        new = [normal((2, 1, 16 * h), seed=[step, i]) for i, h in enumerate((4, 2, 2))]
        sizes = [np.int32(lengths) + step, np.array(max(lengths) + step + 1, np.int32)]
        feed = dict(zip(names.split(), [*new, *pasts, *sizes], strict=True))
        with counting(device) as counts:
            results = session.run(feed)
        # The first may also compile the copy of its past into a buffer with room.
        assert counts["plans_compiled"] in ((1, 2) if step == 0 else (0,))
        expected = reference.run(None, {name: np.asarray(x) for name, x in feed.items()})
        for result, answer in zip(results, expected, strict=True):
            assert relative_error(result, answer) < 1e-5
        pasts = results[1:]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [np.float32, f16])
def test_a_prompt_needs_no_memory_that_grows_with_its_square(device, dtype, op):
    def arena(count):
        talk = start(Decoder(dtype, layers=2, op=op), device)
        talk.tokens = np.zeros((1, count), np.int64)
        return talk.session.profile(talk.feed(0, talk.past), timed=False).segments[0].arena.bytes

    assert arena(2048) <= 2.1 * arena(1024)


def test_a_bad_token_does_not_spoil_the_past(device):
    talk = start(Decoder(), device)
    for count in (4, 1):
        talk.say(count)
    feed = talk.feed(4, talk.past) | {"ids": np.array([[VOCABULARY]]), "mask": np.ones((1, 6), int)}
    present = talk.session.run(feed)[1]
    for spoilt in (present, present[:, :, 1:], present[0], present.copy(4)):
        with pytest.raises(roost.Error, match="out of range"):
            spoilt.numpy()
    talk.say(1)
    talk.check()


def test_warming_up_leaves_the_past_free_to_grow(device):
    talk = start(Decoder(f16, layers=1), device)
    for count in (4, 1):
        talk.say(count)
    talk.session.warmup(talk.feed(4, talk.past) | {"mask": np.ones((1, 6), int)})
    with counting(device) as counts:
        talk.say(1)
    # The token and its position are slices, which the CPU copies to align them.
    assert counts["bytes_copied"] <= 2 * talk.tokens.itemsize
    talk.check()


@pytest.mark.parametrize(
    "architecture, dtype, bits, op",
    [
        *(("sm_80", dtype, bits, "") for dtype in (f16, np.float32) for bits in (0, 4)),
        ("sm_90a", f16, 4, ""),
        *(("sm_90a", f16, 0, op) for op in OPS),
    ],
)
def test_a_layer_is_five_kernels(architecture, dtype, bits, op):
    def kernel_count(layers):
        decoder = Decoder(dtype, layers=layers, bits=bits, op=op)
        talk = start(decoder, "cpu")
        talk.say(5)
        feed = talk.feed(4, talk.past) | {"mask": np.ones((1, 6), int)}
        return len(_testing.compile_for_cuda(talk.session, feed, architecture))

    assert kernel_count(2) - kernel_count(1) == 5
