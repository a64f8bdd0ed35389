"""Loops inside a plan: recurrent layers, Scan and counted Loops, at any length."""

import threading

import numpy as np
import pytest

import roost
from roost import _testing
from subgraphs import body, loop_body
from support import counting, make_model, node, normal, reference_session, relative_error

F32, I64 = np.float32, np.int64
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
USUAL = {"RNN": {}, "GRU": {"linear_before_reset": 1}, "LSTM": {}}


def layer(op, hidden, direction="forward", outputs="y h", lengths=False, width=5, **attributes):
    ways = 2 if direction == "bidirectional" else 1
    rows = GATES[op] * hidden
    weights = {
        "w": normal((ways, rows, width), seed=1) / F32(width**0.5),
        "r": normal((ways, rows, hidden), seed=2) / F32(2 * hidden**0.5),
        "b": normal((ways, 2 * rows), seed=3) / F32(4),
    }
    inputs = {"x": (F32, ["steps", "batch", width]), "h0": (F32, [ways, "batch", hidden])}
    inputs |= {"lengths": (np.int32, ["batch"])} if lengths else {}
    names = f"x w r b {'lengths' if lengths else '_'} h0"
    nodes = [node(op, names, outputs, hidden_size=hidden, direction=direction, **attributes)]
    model = make_model(nodes, inputs, {n: F32 for n in outputs.split() if n != "_"}, weights)

    def feed(steps, batch):
        given = {"x": normal((steps, batch, width)), "h0": normal((ways, batch, hidden), seed=4)}
        if lengths:
            given["lengths"] = np.linspace(steps, 0, batch).astype(np.int32)
        return given

    return model, feed


def assert_one_plan_serves(model, feeds, device, **options):
    session, reference = roost.Session(model, device, **options), reference_session(model)
    with counting(device) as change:
        for feed in feeds:
            for result, expected in zip(session.run(feed), reference.run(None, feed), strict=True):
                assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
                np.testing.assert_allclose(result.numpy(), expected, rtol=1e-4, atol=1e-4)
    # One more if it finds that two axes are equal.
    assert change["plans_compiled"] <= 2
    assert "Segment" not in session.explain(feeds[0])
    return session


LAYERS = {
    "lstm": ("LSTM", 16, "bidirectional", "y h c"),
    "odd lstm with lengths": ("LSTM", 7, "bidirectional", "y h c", True),
    "last state alone": ("LSTM", 12, "reverse", "_ h"),
    "lstm too wide for one CPU kernel": ("LSTM", 70, "bidirectional", "y h c", True),
    "usual gru as wide": ("GRU", 80),
    "gru": ("GRU", 16),
    "usual gru": ("GRU", 10, "reverse"),
    "odd gru with lengths": ("GRU", 3, "reverse", "y h", True),
    "rnn of one cell": ("RNN", 1, "bidirectional"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_recurrent_layer_has_one_plan_for_all_lengths(name, device):
    model, feed = layer(*LAYERS[name], **USUAL["GRU"] if "usual" in name else {})
    sizes = [(4, 3), (1, 3), (2, 1), (9, 5), (4, 3), (4, 3), (33, 2)]
    assert_one_plan_serves(model, [feed(*size) for size in sizes], device)


@pytest.mark.parametrize("choice", range(4))
@pytest.mark.parametrize(
    ("op", "hidden"), [("LSTM", 3), ("LSTM", 100), ("LSTM", 256), ("GRU", 50), ("GRU", 401)]
)
def test_each_persistent_kernel(op, hidden, choice, cuda):
    model, feed = layer(op, hidden, "bidirectional", lengths=True, **USUAL[op])
    session = _testing.with_diagnostics(roost.Session(model, cuda), kernel_choice=choice)
    for given in (feed(20, 7), feed(3, 1), feed(5, 70)):
        for pair in zip(session.run(given), reference_session(model).run(None, given), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5)
    assert hidden > 100 or "persistent recurrence" in session.explain(given)


@pytest.mark.parametrize(("op", "hidden"), [("LSTM", 1), ("LSTM", 45), ("GRU", 19), ("GRU", 58)])
def test_a_small_layer_is_one_kernel_on_the_cpu(op, hidden):
    model, feed = layer(op, hidden, "bidirectional", lengths=True, **USUAL[op])
    feeds = [feed(1100, 3), feed(512, 1), feed(1, 40)]
    session = assert_one_plan_serves(model, feeds, "cpu")
    assert "recurrence by sequences" in session.explain(feeds[0])


@pytest.mark.parametrize("steps", [1023, 1024, 1025, 2100])
def test_a_long_loop_is_replayed_in_rounds(steps, device):
    model, feed = layer("RNN", 4, "reverse")
    assert_one_plan_serves(model, [feed(steps, 2)] * 2, device)


@pytest.mark.parametrize("op", GATES)
def test_float16_stays_close_over_many_steps(op, device):
    model, feed = layer(op, 64, "bidirectional", width=32, **USUAL[op])
    session = roost.Session(model, device, precision="float16")
    for given in (feed(60, 4), feed(7, 19)):
        expected = reference_session(model).run(None, given)
        session.warmup(given)
        for pair in zip(session.run(given), expected, strict=True):
            assert relative_error(*pair) < 3e-3


def test_memory_does_not_grow_with_the_lengths_that_were_seen():
    model, feed = layer("LSTM", 8)
    session = roost.Session(model, "cpu")
    session.run(feed(300, 1))
    with counting("cpu") as change:
        for steps in range(1, 300):
            session.run(feed(steps, 1))
    assert change["plans_compiled"] == 0
    assert change["bytes_in_use"] <= 0


def test_a_state_that_is_not_asked_for_is_not_stacked():
    model, feed = layer("LSTM", 64, outputs="_ h", clip=9.0)
    (segment,) = roost.Session(model, "cpu").profile(feed(1000, 1), timed=False).segments
    projected = 1000 * 4 * 64 * 4
    assert segment.arena.bytes < 1.05 * projected


def test_a_profile_counts_every_trip(device):
    model, feed = layer("RNN", 8)
    (segment,) = roost.Session(model, device).profile(feed(50, 2)).segments
    repeated = [kernel for kernel in segment.kernels if "each of 50 trips" in kernel.description]
    assert sum(kernel.operations for kernel in repeated) >= 50 * 2 * 2 * 8 * 8


def scan(nodes, states, parts, outputs, weights=None, **attributes):
    """States and parts map names to shapes. A state's first value is the input `NAME0`."""
    ports = dict.fromkeys([*states, *parts], F32)
    inner = body(nodes, ports, dict.fromkeys(outputs, F32))
    inputs = {f"{name}0": (F32, shape) for name, shape in states.items()}
    inputs |= {f"{name}s": (F32, ["steps", *shape]) for name, shape in parts.items()}
    results = [f"all_{name}" for name in outputs]
    scanning = node(
        "Scan", " ".join(inputs), " ".join(results), body=inner, num_scan_inputs=len(parts)
    )
    model = make_model([scanning], inputs, dict.fromkeys(results, F32), weights)

    def feed(steps):
        return {
            name: normal([steps if size == "steps" else size for size in shape], seed=i)
            for i, (name, (_, shape)) in enumerate(inputs.items())
        }

    return model, feed


def same(source, name):
    return node("Identity", source, name)


PAIR = {"a": [3], "b": [3]}
BODIES = {
    "states that swap": ([same("b", "p"), same("a", "q"), node("Add", "a x", "r")], PAIR, "p q r"),
    "a state that lags": ([node("Add", "b x", "p"), same("a", "q")], PAIR, "p q"),
    "one value twice": (
        [node("Sum", "a b x", "s"), node("Tanh", "s", "p"), same("p", "q"), same("p", "r")],
        PAIR,
        "p q r",
    ),
    "a part handed on": ([same("x", "p"), node("Mul", "a x", "q")], {"a": [3]}, "p q"),
    "a state that stays": ([same("a", "p"), node("Mul", "a x", "q")], {"a": [3]}, "p q"),
    "constants": ([same("k", "p"), node("Add", "a x", "q"), same("k", "r")], {"a": [3]}, "p q r"),
    "outer values": ([node("Neg", "a0", "p"), node("Mul", "a p", "q")], {"a": [3]}, "p q"),
    "no state": ([node("Softmax", "x", "p")], {}, "p"),
    "a transposed state": (
        [node("Transpose", "a", "p"), node("MatMul", "a x", "q")],
        {"a": [3, 3]},
        "p q",
    ),
    "a scatter": (
        [node("ScatterElements", "a at x", "p", reduction="add"), node("Neg", "a", "q")],
        {"a": [5]},
        "p q",
    ),
    "a sliding state": (
        [node("Concat", "a x", "c", axis=0), node("Slice", "c three end", "p"), same("c", "q")],
        {"a": [8]},
        "p q",
    ),
    "a gather from the state": (
        [node("Gather", "a at", "g"), node("Add", "g x", "q"), node("Sin", "a", "p")],
        {"a": [5]},
        "p q",
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_scan_bodies(name, device):
    nodes, states, outputs = BODIES[name]
    weights = {"k": normal(3), "at": I64([4, 0, 2]), "three": I64([3]), "end": I64([99])}
    model, feed = scan(nodes, states, {"x": [3]}, outputs.split(), weights)
    assert_one_plan_serves(model, [feed(steps) for steps in (3, 1, 2, 6)], device)


def test_loops_follow_one_another(device):
    adding = body([node("Add", "sum part", "more"), same("more", "seen")], *[
        dict.fromkeys(names, F32) for names in (["sum", "part"], ["more", "seen"])
    ])  # fmt: skip
    nodes = [
        node("Scan", "start x", "total sums", body=adding, num_scan_inputs=1),
        node("Scan", "total sums", "y z", body=adding, num_scan_inputs=1),
    ]
    model = make_model(nodes, {"start": (F32, [4]), "x": (F32, ["n", 4])}, {"y": F32, "z": F32})
    feeds = [{"start": normal(4), "x": normal((n, 4))} for n in (3, 8, 1)]
    assert_one_plan_serves(model, feeds, device)


def powers():
    state = (F32, [6])
    nodes = [
        node("Cast", "trip", "t", to=1),
        node("MatMul", "h w", "m"),
        node("Add", "m t", "s"),
        node("Sin", "s", "next"),
    ]
    inner = loop_body(nodes, {"h": state}, {"next": state, "t": (F32, [])})
    nodes = [node("Loop", "n _ x", "y ts", body=inner)]
    weights = {"w": normal((6, 6)) / F32(6)}
    return make_model(nodes, {"n": I64(0), "x": state}, {"y": F32, "ts": F32}, weights)


def test_a_fed_count_of_trips_needs_no_new_plan(device):
    feeds = [{"n": np.array(n), "x": normal(6)} for n in (5, 2, 40, 1, 17)]
    session = assert_one_plan_serves(powers(), feeds, device)
    for n in (0, -3):
        y, ts = session.run({"n": np.array(n), "x": normal(6)})
        assert (y.numpy().tolist(), ts.shape) == (normal(6).tolist(), (0,))


def test_a_long_loop_can_be_cancelled(device):
    session, cancel = roost.Session(powers(), device), threading.Event()
    session.run({"n": np.array(3), "x": normal(6)})
    threading.Timer(0.05, cancel.set).start()
    with pytest.raises(roost.Error, match="the run was cancelled"):
        session.run({"n": np.array(2**24), "x": normal(6)}, cancel=cancel)


def test_each_trip_draws_new_random_numbers(device):
    nodes = [node("RandomUniformLike", "x", "p")]
    model, feed = scan(nodes, {}, {"x": [8]}, ["p"])
    (y,) = roost.Session(model, device).run(feed(5))
    assert len(np.unique(y.numpy())) == 40


def test_scan_8_stops_each_row_at_its_length(device):
    inner = body([node("Add", "sum part", "more"), same("more", "seen")], *[
        dict.fromkeys(names, (F32, [2])) for names in (["sum", "part"], ["more", "seen"])
    ])  # fmt: skip
    feed = {"n": I64([4, 1, 3]), "start": normal((3, 2)), "x": normal((3, 4, 2))}
    for backward in (0, 1):
        nodes = [
            node("Scan", "n start x", "y z", body=inner, num_scan_inputs=1, directions=[backward])
        ]
        model = make_model(nodes, feed, {"y": F32, "z": F32}, opset=8)
        session = roost.Session(model, device)
        for pair in zip(session.run(feed), reference_session(model).run(None, feed), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-6)
    with pytest.raises(roost.Error, match="sequence_lens holds 5, but there are 4 steps"):
        session.run(feed | {"n": I64([4, 5, 3])})
