"""Session.profile. Times are checked for what they are made of, and never against a clock."""

import itertools

import numpy as np
import pytest

import roost
from support import assert_same, counting, crossing, make_model, node, normal
from test_decoders import DECODERS, start
from test_segments import branching_model, recurrence, rows

F32 = np.float32


def profile_of(device, nodes, feed, weights=None, timed=False):
    model = make_model(nodes, feed, {"y": F32}, weights)
    return roost.Session(model, device).profile(feed, timed=timed)


def kernels_of(profile):
    return [kernel for segment in profile.segments for kernel in segment.kernels]


def layers():
    """The first result lives to the end, beside the others."""
    nodes = [
        node("MatMul", "x w0", "a", name="first"),
        node("Relu", "a", "b", name="bend"),
        node("MatMul", "b w1", "c", name="second"),
        node("MatMul", "c w2", "d", name="third"),
        node("MatMul", "d w3", "e", name="fourth"),
        node("Add", "e b", "y", name="skip"),
    ]
    weights = {f"w{i}": normal((64, 64), seed=i) / F32(8) for i in range(4)}
    return make_model(nodes, {"x": (F32, ["n", 64])}, {"y": F32}, weights), {"x": normal((32, 64))}


def test_each_kernel_has_a_time_and_a_floor(device):
    model, feed = layers()
    profile = roost.Session(model, device).profile(feed)
    kernels = kernels_of(profile)
    assert [k.nodes for k in kernels] == [
        ("first", "bend"),
        ("second",),
        ("third",),
        ("fourth", "skip"),
    ]
    assert profile.seconds == pytest.approx(sum(k.seconds for k in kernels)) and profile.seconds > 0
    roofline = profile.roofline
    assert list(roofline.operations_per_second) == ["float32"]
    for kernel in kernels:
        moving = kernel.bytes / roofline.bytes_per_second
        computing = kernel.operations / roofline.operations_per_second["float32"]
        assert kernel.floor_seconds == pytest.approx(max(moving, computing))
        assert kernel.compute_bound == (computing > moving)
        assert kernel.distance == pytest.approx(kernel.seconds / kernel.floor_seconds)
        assert kernel.description in str(profile)


def test_the_roofline_is_measured_once(device):
    model, feed = layers()
    first, second = (roost.Session(model, device).profile(feed).roofline for _ in range(2))
    assert first == second


def test_an_untimed_profile_launches_nothing(device):
    model, feed = layers()
    session = roost.Session(model, device)
    session.explain(feed)
    with counting(device) as change:
        profile = session.profile(feed, timed=False)
    assert change["kernels_launched"] == 0
    assert (profile.seconds, profile.roofline) == (None, None)
    assert {(k.seconds, k.floor_seconds, k.distance) for k in kernels_of(profile)} == {(None,) * 3}
    assert "not timed" in str(profile)


@pytest.mark.parametrize(
    ("nodes", "feed", "weights", "elements", "operations"),
    [
        (
            [node("MatMul", "x w", "a"), node("Add", "a b", "y")],
            {"x": normal((32, 64))},
            {"w": normal((64, 128)), "b": normal(128)},
            32 * 64 + 64 * 128 + 128 + 32 * 128,
            2 * 32 * 64 * 128 + 32 * 128,
        ),
        ([node("Mul", "x x", "y")], {"x": normal((9, 7))}, {}, 2 * 63, 63),
        ([node("ReduceMax", "x", "y")], {"x": normal((9, 7))}, {}, 63 + 1, 63),
        (
            [node("Gather", "w x", "y")],
            {"x": np.int32([3, 1, 4])},
            {"w": normal((1000, 16))},
            3 + 2 * 3 * 16,
            0,
        ),
    ],
    ids=["product", "read twice", "reduction", "embedding"],
)
def test_bytes_and_operations(device, nodes, feed, weights, elements, operations):
    (kernel,) = kernels_of(profile_of(device, nodes, feed, weights))
    assert (kernel.bytes, kernel.operations) == (4 * elements, operations)


def test_a_convolution_counts_the_taps_of_its_group(device):
    """CUDA would join narrower groups, and so do more work."""
    nodes = [node("Conv", "x w", "y", group=2)]
    profile = profile_of(device, nodes, {"x": normal((1, 64, 9, 9))}, {"w": normal((64, 32, 3, 3))})
    assert max(k.operations for k in kernels_of(profile)) == 2 * 64 * 7 * 7 * 32 * 9


def test_the_arena_map_holds_every_temporary_apart(device):
    model, feed = layers()
    session = roost.Session(model, device)
    (segment,) = session.profile(feed, timed=False).segments
    arena, size = segment.arena, feed["x"].nbytes
    lives = [(t.first_kernel, t.last_kernel, t.bytes) for t in arena.temporaries]
    assert lives == [(0, 3, size), (1, 2, size), (2, 3, size)]
    for a, b in itertools.combinations(arena.temporaries, 2):
        assert abs(a.offset - b.offset) >= size
    assert (arena.bytes, arena.peak_bytes) == (3 * size, 3 * size)
    assert segment.weight_bytes == 4 * 64 * 64 * 4
    assert f"Arena: {3 * size} bytes, for a peak of {3 * size}" in session.explain(feed)


def test_inputs_and_transfers(device):
    model, feed = layers()
    session = roost.Session(model, device)
    profile = session.profile(feed, timed=False)
    assert profile.segments[0].inputs == (
        roost.Profile.Input("x", np.dtype(F32), (32, 64), "[s0, 64]", fixed=False),
    )
    moved = {t.name: t.bytes for t in profile.transfers}
    assert moved == ({} if device == "cpu" else {"": 4 * 64 * 64 * 4, "x": feed["x"].nbytes})
    resident = session.profile({"x": roost.tensor(feed["x"], device)}, timed=False)
    assert "x" not in [t.name for t in resident.transfers]


def test_a_branch_gives_two_segments_and_a_read(device):
    profile = roost.Session(branching_model(), device).profile(rows(2, 1))
    assert len(profile.segments) == 2
    assert any("MatMul" in k.operation for k in profile.segments[1].kernels)
    (read,) = (t for t in profile.transfers if t.name == "y_is")
    assert (read.bytes, read.destination, read.position) == (1, "cpu", 1)
    assert "(If) needs its elements" in read.reason
    assert profile.seconds > 0 and "float32" in profile.roofline.operations_per_second


def test_a_loop_counts_its_trips_and_what_they_move(device):
    session, feed = roost.Session(recurrence(), device), rows(10)
    profile = session.profile(feed)
    assert 10 in [segment.runs for segment in profile.segments]
    assert any("Loop" in host.label for host in profile.host_nodes)
    total = sum(k.seconds * s.runs for s in profile.segments for k in s.kernels)
    assert profile.seconds == pytest.approx(total)
    with counting(device) as change:
        session.run(feed)
    uploads = [t for t in profile.transfers if t.name and t.destination != "cpu"]
    assert crossing(device, sum(t.bytes * t.count for t in uploads)) == change["bytes_to_device"]


def test_a_size_that_depends_on_data(device):
    nodes = [node("NonZero", "x", "found"), node("Cast", "found", "y", to=1)]
    profile = profile_of(device, nodes, {"x": F32([0, 1, 0, 2, 3])}, timed=True)
    assert kernels_of(profile)[-1].operation.endswith("float32 [1, 3]")
    assert all(kernel.seconds >= 0 for kernel in kernels_of(profile))


def test_a_growing_cache_keeps_its_values_and_its_room(device):
    talk = start(DECODERS["float32"], device)
    for count in (5, 1, 1):
        talk.say(count)
    before = [np.array(past) for past in talk.past.values()]
    ahead = talk.fork()
    ahead.tokens = np.concatenate([talk.tokens, [[7]]], axis=1)
    (segment,) = talk.session.profile(ahead.feed(7, talk.past)).segments
    assert segment.growing_inputs == len(talk.past)
    for past, expected in zip(talk.past.values(), before, strict=True):
        assert_same(past.copy(), expected)
    with counting(device) as change:
        talk.say(1)
    assert change["bytes_copied"] < before[0].nbytes
    talk.check()


def test_a_model_with_no_kernel(device):
    profile = profile_of(device, [node("Neg", "x", "y")], {"x": normal((0, 3))}, timed=True)
    assert (kernels_of(profile), profile.seconds, profile.roofline) == ([], 0, None)


def test_a_bad_feed_is_an_error(device):
    with pytest.raises(roost.Error, match='"x"'):
        roost.Session(layers()[0], device).profile({})
