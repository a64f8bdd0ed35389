"""Session: its interface, what it transfers and compiles, and the mistakes that it refuses."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import roost
from support import counting, crossing, make_model, node, normal, reference_session, relative_error

WIDTH = 64
# One attention block, so that each new length reaches GEMMs, a softmax and a norm.
MODEL = make_model(
    [
        node("MatMul", "tokens query", "q"),
        node("MatMul", "tokens key", "k"),
        node("Transpose", "k", "keys", perm=[0, 2, 1]),
        node("MatMul", "q keys", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights tokens", "mixed"),
        node("Add", "mixed offset", "sum"),
        node("LayerNormalization", "sum gain", "hidden"),
        node("ReduceMax", "hidden axes", "pooled", keepdims=0),
    ],
    inputs={"tokens": (np.float32, [None, "length", WIDTH]), "offset": (np.float32, [WIDTH])},
    outputs={
        "hidden": (np.float32, [None, "length", WIDTH]),
        "pooled": (np.float32, [None, WIDTH]),
    },
    weights={
        "query": normal((WIDTH, WIDTH), seed=1) / WIDTH,
        "key": normal((WIDTH, WIDTH), seed=2) / 8,
        "gain": normal(WIDTH, seed=3),
        "axes": np.array([1]),
    },
)
REFERENCE = reference_session(MODEL)


def make_feed(length=20, seed=0):
    return {"tokens": normal((2, length, WIDTH), seed=seed), "offset": normal(WIDTH, seed=seed + 9)}


def assert_right(outputs, feed):
    for result, expected in zip(outputs, REFERENCE.run(None, feed), strict=True):
        assert relative_error(result, expected) < 1e-5


@pytest.fixture
def session(device):
    return roost.Session(MODEL, device)


def test_declared_inputs_and_outputs(session, device):
    assert session.inputs == [
        roost.ValueInfo("tokens", np.dtype("float32"), (None, "length", WIDTH)),
        roost.ValueInfo("offset", np.dtype("float32"), (WIDTH,)),
    ]
    assert [output.name for output in session.outputs] == ["hidden", "pooled"]
    assert session.device == roost.device(device)


def test_a_model_is_a_path_or_bytes(device, tmp_path):
    path = tmp_path / "modèle.onnx"
    path.write_bytes(MODEL)
    for model in (path, str(path), bytearray(MODEL), memoryview(MODEL)):
        assert_right(roost.Session(model, device).run(make_feed()), make_feed())


def test_outputs_by_position_and_by_name(session):
    outputs = session.run(make_feed())
    hidden, pooled = outputs
    assert outputs["hidden"] is hidden is outputs[0]
    assert dict(outputs[1:]) == {"pooled": pooled}
    assert "pooled" in outputs
    assert hidden.device == session.device
    with pytest.raises(KeyError, match="logits"):
        outputs["logits"]
    with pytest.raises(IndexError):
        outputs[2]


def test_chosen_outputs_come_in_the_order_asked(session):
    outputs = session.run(make_feed(), ["pooled", "hidden"])
    assert outputs.keys() == ("pooled", "hidden")
    assert_right(outputs[::-1], make_feed())
    assert [output.shape for output in session.run(make_feed(), ["pooled"])] == [(2, WIDTH)]


def test_inputs_may_be_strided_byte_swapped_or_resident(session, device):
    feed = make_feed()
    for convert in (
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: roost.tensor(x, device),
    ):
        assert_right(session.run({name: convert(x) for name, x in feed.items()}), feed)


def test_inputs_may_be_overwritten_and_outputs_outlive_later_runs(session):
    results = []
    for seed in range(6):
        feed = make_feed(seed=seed)
        results.append(session.run(feed))
        feed["tokens"][:] = np.nan
    for seed, outputs in enumerate(results):
        assert_right(outputs, make_feed(seed=seed))


def test_threads_share_a_session(session):
    feeds = [make_feed(length=5 + i % 7, seed=i) for i in range(48)]
    with ThreadPoolExecutor(4) as pool:
        for outputs, feed in zip(pool.map(session.run, feeds), feeds, strict=True):
            assert_right(outputs, feed)


def test_bits_never_change_after_warmup(session):
    session.warmup(make_feed())
    assert len({session.run(make_feed())[0].numpy().tobytes() for _ in range(5)}) == 1


def test_a_second_run_uploads_only_its_inputs(session, device):
    session.run(make_feed())
    feed = make_feed(seed=1)
    with counting(device) as change:
        session.run(feed)
    input_bytes = sum(x.nbytes for x in feed.values())
    assert change["bytes_to_device"] == crossing(device, input_bytes)


def test_only_the_output_that_is_read_is_downloaded(session, device):
    with counting(device) as unread:
        _, pooled = session.run(make_feed())
        session.device.synchronize()
    with counting(device) as read:
        array = pooled.numpy()
    assert unread["bytes_to_host"] == 0
    assert read["bytes_to_host"] == crossing(device, array.nbytes)


def test_an_output_feeds_another_run_with_no_transfer(session, device):
    feed = make_feed()
    offset = roost.tensor(feed["offset"], device)
    hidden, _ = session.run(feed)
    with counting(device) as change:
        outputs = session.run({"tokens": hidden, "offset": offset})
    assert (change["bytes_to_device"], change["bytes_to_host"]) == (0, 0)
    assert_right(outputs, {**feed, "tokens": hidden.numpy()})


def test_a_length_near_a_seen_one_compiles_nothing(session, device):
    with counting(device) as first:
        session.warmup(make_feed(length=20))
    with counting(device) as later:
        for length in (21, 19, 24):
            assert_right(session.run(make_feed(length)), make_feed(length))
    assert first["plans_compiled"] == 1
    assert (later["plans_compiled"], later["kernels_compiled"]) == (0, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file|does not exist"),
        (b"", "empty"),
        (MODEL[: len(MODEL) // 2], "truncated"),
        (b"<!doctype html><title>404</title>", "not an ONNX"),
    ],
    ids=["missing", "empty", "truncated", "not-onnx"],
)
def test_a_bad_file_is_refused(content, cause, tmp_path):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(roost.Error) as raised:
        roost.Session(path)
    assert str(path) in str(raised.value)
    assert re.search(cause, str(raised.value).replace(str(path), ""))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"offset": ...}, ["offset", "missing"]),
        ({"ofset": normal(WIDTH)}, ["ofset", "offset"]),
        ({"offset": normal(WIDTH, np.float64)}, ["offset", "float64", "float32"]),
        ({"offset": normal(WIDTH, np.complex64)}, ["offset", "complex64"]),
        ({"offset": None}, ["offset", "NoneType"]),
        ({"offset": [[1.0], [2.0, 3.0]]}, ["offset", "shape"]),
        ({"tokens": normal((20, WIDTH))}, ["tokens", "[20, 64]"]),
        ({"tokens": normal((2, 20, 63))}, ["tokens", "63", "64"]),
        ({7: normal(WIDTH)}, ["names", "7"]),
    ],
    ids=["missing", "unknown", "dtype", "complex", "none", "ragged", "rank", "size", "key"],
)
def test_a_bad_input_is_refused_and_the_session_goes_on(session, change, words):
    feed = {name: value for name, value in (make_feed() | change).items() if value is not ...}
    for _ in ("before any plan", "with a plan"):
        with pytest.raises(roost.Error) as raised:
            session.run(feed)
        assert all(word in str(raised.value) for word in words), raised.value
        assert_right(session.run(make_feed()), make_feed())


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: roost.Session(42), "path or bytes"),
        (lambda: roost.Session(MODEL, "tpu"), "tpu"),
        (lambda: roost.Session(MODEL, "cuda:99"), "cuda|CUDA"),
        (lambda: roost.Session(MODEL, precision="int4"), "int4"),
        (lambda: roost.Session(MODEL, threads=-1), "threads"),
        (lambda: roost.Session(MODEL).run([normal(3)]), "list"),
        (lambda: roost.Session(MODEL).run(make_feed(), "hidden"), "list of names"),
        (lambda: roost.Session(MODEL).run(make_feed(), 3), "list of names"),
        (lambda: roost.Session(MODEL).run(make_feed(), ["logits"]), "logits"),
        (lambda: roost.Session(MODEL).run(make_feed(), iter(["logits"])), "logits"),
    ],
)
def test_a_bad_argument_is_refused(call, cause):
    with pytest.raises(roost.Error, match=cause):
        call()


@pytest.mark.parametrize("order", [1, -1])
def test_thousands_of_inputs_share_one_size(order):
    names = [f"x{i}" for i in range(5000)]
    nodes = [node("Concat", " ".join(names[::order]), "y", axis=1)]
    model = make_model(nodes, dict.fromkeys(names, (np.float32, ["n", 1])), {"y": np.float32})
    session = roost.Session(model, "cpu")
    with counting("cpu") as change:
        for rows in (2, 3):
            x = normal((rows, len(names)))
            feed = {name: x[:, i : i + 1].copy() for i, name in enumerate(names)}
            np.testing.assert_array_equal(session.run(feed)[0].numpy(), x[:, ::order])
    assert change["plans_compiled"] == 1
    with pytest.raises(roost.Error, match="cannot concatenate"):
        session.run(feed | {"x77": normal((4, 1))})
