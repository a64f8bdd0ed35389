"""A loop that never ends can be stopped, and its Session goes on working."""

import signal
import threading

import numpy as np
import pytest

import roost
from subgraphs import FOREVER, THRICE, counting_loop
from support import assert_same, make_model, node


@pytest.fixture
def session(device):
    session = roost.Session(counting_loop(), device)
    session.run(THRICE)
    yield session
    assert_same(session.run(THRICE)[0], THRICE["x"] + 3)


def soon(action, *arguments):
    threading.Timer(0.05, action, arguments).start()


def test_an_event_cancels_a_run(session):
    cancel = threading.Event()
    assert_same(session.run(THRICE, cancel=cancel)[0], THRICE["x"] + 3)
    soon(cancel.set)
    with pytest.raises(roost.Error, match=r"\(Loop\): the run was cancelled"):
        session.run(FOREVER, cancel=cancel)
    with pytest.raises(roost.Error, match=r"^the run was cancelled"):
        session.run(THRICE, cancel=cancel)
    with pytest.raises(roost.Error, match=r"cancel is a threading\.Event"):
        session.run(THRICE, cancel=True)


@pytest.mark.parametrize("method", ["run", "warmup", "explain", "profile"])
def test_ctrl_c_stops_a_loop(session, method):
    # A shell's background jobs start with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            soon(signal.raise_signal, signal.SIGINT)
            getattr(session, method)(FOREVER)
    finally:
        signal.signal(signal.SIGINT, before)


def test_counting_grams_with_many_skips_can_be_cancelled():
    pool = {"ngram_counts": [0, 0], "ngram_indexes": [0], "pool_int64s": [0, 0]}
    lengths = {"min_gram_length": 2, "max_gram_length": 2, "max_skip_count": 2**20}
    counting = node("TfIdfVectorizer", "x", "y", mode="TF", **pool, **lengths)
    session = roost.Session(make_model([counting], {"x": np.int64}, {"y": np.float32}), "cpu")
    cancel = threading.Event()
    soon(cancel.set)
    with pytest.raises(roost.Error, match="the run was cancelled"):
        session.run({"x": np.zeros(2**20, np.int64)}, cancel=cancel)
    assert session.run({"x": np.zeros(4, np.int64)})[0].numpy().tolist() == [6]


def test_terminate_stops_a_run_of_the_drop_in(either):
    session, options = either.load(counting_loop()), either.ort.RunOptions()
    soon(setattr, options, "terminate", True)
    with pytest.raises(either.errors.Fail, match="terminate"):
        session.run(None, FOREVER, options)
    options.terminate = False
    assert_same(session.run(None, THRICE, options)[0], THRICE["x"] + 3)
