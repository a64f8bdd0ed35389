"""A KV cache whose past and present are one buffer, as onnxruntime-genai keeps it."""

import numpy as np
import pytest

import roost
import roost.onnxruntime as ort
from c_api import INVALID_ARGUMENT, fails
from support import counting, make_model, node, normal, reference_session

HEADS, SIZE = 2, 16
WIDTH = HEADS * SIZE
# The new tokens of each step, and then each batch entry's length.
STEPS = {
    "even": [(3, [3, 3]), *((1, [length] * 2) for length in range(4, 9))],
    "padded": [(4, [4, 2]), (1, [5, 3]), (1, [6, 4])],
    "rewound": [(4, [4]), (3, [7]), (1, [3]), (2, [5])],
}


def attention_model(is_packed=False, reads_present=False, **attributes):
    nodes = [
        node("Shape", "mask", "sizes"),
        node("Gather", "sizes one", "length"),
        node("Cast", "length", "total", to=6),
        node(
            "GroupQueryAttention",
            f"{'qkv _ _' if is_packed else 'q k v'} past_k past_v last total",
            "y present_k present_v",
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=HEADS,
            **attributes,
        ),
    ]
    if not is_packed:
        nodes.insert(0, node("Split", "qkv", "q k v", axis=2, num_outputs=3))
    if reads_present:
        nodes.append(node("Neg", "present_k", "negative"))
    inputs = dict.fromkeys(["qkv", "past_k", "past_v", "mask"], "f4") | {"last": "i4"}
    outputs = dict.fromkeys(["y", "present_k", "present_v"], "f4")
    return make_model(nodes, inputs, outputs, {"one": np.int64(1)})


def feed_for(tokens, lengths):
    return {
        "qkv": normal((len(lengths), tokens, 3 * WIDTH), seed=sum(lengths)),
        "mask": np.ones((len(lengths), max(lengths)), np.float32),
        "last": np.int32(lengths) - 1,
    }


def step(api, session, feed, keys, values):
    given = {name: api.over(array) for name, array in feed.items()}
    outputs = {"y": None, "present_k": keys, "present_v": values}
    return api.read(api.run(session, given | {"past_k": keys, "past_v": values}, outputs)[0])


def assert_generates(api, session, model, steps, cache, buffers, fetch=lambda: None):
    """Against onnxruntime, whose presents are new arrays at each step."""
    reference, expected = reference_session(model), cache.copy()
    for tokens, lengths in steps:
        feed = feed_for(tokens, lengths)
        y, *expected = reference.run(None, feed | {"past_k": expected[0], "past_v": expected[1]})
        result = step(api, session, feed, *buffers)
        fetch()
        for row, length in enumerate(lengths):
            np.testing.assert_allclose(result[row, :length], y[row, :length], atol=1e-5)
            assert np.array_equal(cache[:, row, :, :length], np.stack(expected)[:, row, :, :length])


def empty_cache(steps, room=8):
    return np.zeros((2, len(steps[0][1]), HEADS, room, SIZE), np.float32)


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize("kind", [{}, {"is_packed": True}, {"reads_present": True}], ids=str)
def test_the_present_is_written_over_the_past(api, steps, kind):
    model, cache = attention_model(**kind), empty_cache(steps)
    assert_generates(api, api.session(model), model, steps, cache, list(map(api.over, cache)))


def test_a_sliding_cache_is_written_whole(api):
    model = attention_model(sliding_window_cache=1, local_window_size=3)
    steps = STEPS["even"]
    cache = empty_cache(steps, room=3)
    assert_generates(api, api.session(model), model, steps, cache, list(map(api.over, cache)))


def test_a_step_touches_only_what_is_filled_and_one_plan_serves_them_all(own_api, device):
    api, model, steps = own_api, attention_model(), STEPS["even"]
    session, cache = api.session_on(device, model), empty_cache(steps, room=4096)
    cache[:, :, :, 8:] = 7  # A copy of the whole buffer would have zeros here.
    buffers = list(map(api.over, cache))
    assert_generates(api, session, model, steps[:3], cache, buffers)
    with counting(device) as change:
        for tokens, lengths in steps[3:]:
            step(api, session, feed_for(tokens, lengths), *buffers)
    assert change["plans_compiled"] == 0
    assert change["bytes_to_device"] + change["bytes_to_host"] < cache.nbytes // 100
    assert cache[:, :, :, 7].all() and (cache[:, :, :, 8:] == 7).all()


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_a_buffer_on_the_sessions_device_is_written_where_it_lies(own_api, steps):
    api, model = own_api, attention_model()
    session, cache = api.session_on("cpu", model), empty_cache(steps, room=64)
    with counting("cpu") as change:
        assert_generates(api, session, model, steps, cache, list(map(api.over, cache)))
    assert change["bytes_copied"] == 0


def test_tensor_scatter_writes_where_its_past_lies(own_api):
    api, cache = own_api, normal((2, 6, 4))
    op = node("TensorScatter", "past new at", "present")
    model = make_model([op], {"past": "f4", "new": "f4", "at": "i8"}, {"present": "f4"}, opset=24)
    session, buffer, expected = api.session_on("cpu", model), api.over(cache), cache.copy()
    with counting("cpu") as change:
        for seed, at in enumerate(np.int64([[0, 3], [1, 4], [0, 5]])):
            new, at = normal((2, 1, 4), seed=seed), at.copy()
            feed = {"past": buffer, "new": api.over(new), "at": api.over(at)}
            api.run(session, feed, {"present": buffer})
            expected[[0, 1], at] = new[:, 0]
            assert np.array_equal(cache, expected)
    assert change["bytes_copied"] == 0


def test_the_buffer_may_lie_on_a_gpu(own_api, cuda):
    api, model, steps = own_api, attention_model(), STEPS["padded"]
    cache, ordinal = empty_cache(steps), int(roost.device(cuda).name.partition(":")[2])
    place = api.new("MemoryInfo", "CreateMemoryInfo", "Cuda", 0, ordinal, 0)
    held = [ort.OrtValue.ortvalue_from_numpy(half, "cuda", ordinal) for half in cache]
    buffers = [api.over(cache[0], place, value.data_ptr()) for value in held]

    def fetch():
        cache[:] = [value.numpy() for value in held]

    with counting(cuda) as change:
        assert_generates(api, api.session_on(cuda, model), model, steps, cache, buffers, fetch)
    assert change["bytes_copied"] < cache.nbytes


def test_tokens_beyond_the_buffer_are_refused(own_api):
    api, cache = own_api, empty_cache(STEPS["rewound"], room=4)
    with fails(INVALID_ARGUMENT, "present_k"):
        step(api, api.session(attention_model()), feed_for(1, [5]), *map(api.over, cache))
    assert not cache.any()
