"""Who gets in, how many, and which requests share a run."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import roost
from serving_support import (
    INFER,
    LOOKUP,
    TABLE,
    GatedSession,
    lookup_message,
    read_reply,
    running,
    scheduled,
    served,
    serving,
    wait_until,
)
from small_decoder import Decoder
from subgraphs import counting_loop
from support import assert_same, counting, make_model, node

RUNS = serving._scheduler.CONCURRENT_RUNS


def lookup():
    return {"lookup": roost.Session(LOOKUP, "cpu")}


@contextlib.contextmanager
def queued(server, session, requests):
    """Keeps every thread busy while the requests arrive in order. Yields their future replies."""
    with ThreadPoolExecutor(RUNS + len(requests)) as clients:
        replies = []
        try:
            for ids in [[[0]]] * RUNS + requests:
                replies.append(clients.submit(server.look_up, ids))
                wait_until(lambda: scheduled(server) == len(replies))
                wait_until(lambda: len(session.shapes) == min(len(replies), RUNS))
            yield replies[RUNS:]
        finally:
            session.gate.set()


def answer_together(model, requests, device="cpu", **options):
    """The replies, and the shapes that the Session was fed for them."""
    session = GatedSession(model, device)
    with (
        served({"lookup": session}, **options) as server,
        queued(server, session, requests) as sent,
    ):
        pass
    return [reply.result() for reply in sent], sorted(session.shapes[RUNS:])


def test_it_is_ready_only_after_warm_up():
    app = serving.App(lookup())
    with running(app) as server:
        assert server.call("/v2/health/live").status == 200
        assert server.call("/v2/health/ready").status == 400
        assert server.call("/v2/models/lookup/ready").status == 400
        assert server.look_up([[1]]).status == 503
        app.warm_up({"lookup": [{"ids": np.ones((2, 3), np.int64)}]})
        assert server.call("/v2/health/ready").status == 200
        plans = server.metric("roost_device_plans_compiled_total")
        assert server.look_up([[1, 2, 3]] * 2, outputs=[{"name": "sums"}]).status == 200
        assert server.metric("roost_device_plans_compiled_total") == plans > 0


def test_a_given_warm_up_feed_must_fit_and_a_guessed_one_need_not(caplog):
    with pytest.raises(roost.Error, match=r'cannot warm up "lookup".*float'):
        serving.App(lookup()).warm_up({"lookup": [{"ids": np.ones((1, 1))}]})
    thirds = make_model(
        [node("Reshape", "ids shape", "y")],
        {"ids": (np.int64, ("n", "m"))},
        {"y": np.int64},
        {"shape": [3, -1]},
    )
    with served({"lookup": roost.Session(thirds, "cpu")}) as server:
        assert server.look_up([[1, 2, 3]]).status == 200
    assert '"lookup" needs a warm-up feed' in caplog.text


@pytest.mark.parametrize("op", ["", "Attention", "GroupQueryAttention"])
def test_warm_up_guesses_shapes_that_a_decoder_accepts(op, caplog):
    session = roost.Session(Decoder(layers=1, op=op).model(), "cpu")
    with counting("cpu") as change:
        serving.App({"decoder": session}).warm_up()
    assert change["plans_compiled"] > 0 and not caplog.text


def test_a_token_guards_all_but_health():
    with served(lookup(), token="sesame") as server:
        for wrong in ["", "Bearer", "Bearer sesam", "Basic sesame", "Bearer s\xe9same"]:
            assert server.look_up([[1]], {"Authorization": wrong}).status == 401
        for path in ["/v2", "/metrics", "/v2/models/lookup", "/v2/models/absent/ready"]:
            assert server.call(path).status == 401
        for path in ["stats", "lookup/stats", "lookup/config"]:
            assert server.call(f"/v2/models/{path}").status == 401
        assert server.call("/v2/repository/index", b"").status == 401
        assert server.call("/v2/health/ready").status == 200
        assert server.look_up([[1]], {"Authorization": "Bearer sesame"}).status == 200


@pytest.mark.parametrize(
    "options",
    [{"token": ""}, {"token": "sesame\n"}, {"token": 3}, {"max_queue": 0}, {"max_batch": 1.5}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(roost.Error, match=next(iter(options))):
        serving.Options(**options)


def announce_body(connection, size):
    connection.putrequest("POST", INFER)
    connection.putheader("Content-Length", size)
    connection.endheaders()


def test_a_large_body_gets_a_413_before_it_is_sent():
    with served(lookup(), max_body_bytes=200) as server:
        with server.connect() as connection:
            announce_body(connection, 201)
            assert read_reply(connection).status == 413
        in_chunks = iter([b" " * 150] * 2)
        assert server.call(INFER, in_chunks).status == 413
        assert server.call(INFER, bytes(4_000_000)).status == 413
        assert server.look_up([[1]]).status == 200


def test_a_client_that_stalls_or_leaves_gives_up_its_place(monkeypatch):
    with served(lookup(), max_queue=1) as server:
        with server.connect() as connection:
            announce_body(connection, 10)
            wait_until(lambda: server.metric("roost_requests_held") == 1)
        wait_until(lambda: server.metric("roost_requests_held") == 0)
        with monkeypatch.context() as patch, server.connect() as connection:
            patch.setattr(serving._transfer, "BODY_SECONDS", 0.01)
            announce_body(connection, 10)
            assert read_reply(connection).status == 408
        assert server.look_up([[1]]).status == 200


def test_a_request_whose_client_has_left_is_not_run():
    session = GatedSession(LOOKUP, "cpu")
    with served({"lookup": session}) as server:
        with queued(server, session, []):
            with server.connect() as connection:
                connection.request("POST", INFER, json.dumps(lookup_message([[1, 2, 3]])))
                wait_until(lambda: scheduled(server) == RUNS + 1)
            wait_until(lambda: scheduled(server) == RUNS)
        assert server.look_up([[1]]).status == 200
    assert (1, 3) not in session.shapes


def test_an_endless_loop_ends_when_its_client_leaves():
    def message(trips):
        x = {"name": "x", "datatype": "FP32", "shape": [4], "data": [0] * 4}
        return {"inputs": [x, {"name": "trips", "datatype": "INT64", "shape": [], "data": [trips]}]}

    with served({"lookup": roost.Session(counting_loop(), "cpu")}) as server:
        with contextlib.ExitStack() as clients:
            for _ in range(RUNS):
                connection = clients.enter_context(server.connect())
                connection.request("POST", INFER, json.dumps(message(2**62)))
            wait_until(lambda: scheduled(server) == RUNS)
        assert server.call(INFER, message(3)).array().tolist() == [3] * 4


def test_a_full_queue_answers_503_at_once():
    session = GatedSession(LOOKUP, "cpu")
    with served({"lookup": session}, max_queue=RUNS + 1) as server:
        with queued(server, session, [[[7]]]) as replies:
            refusal = server.look_up([[1]])
        assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
        assert_same(replies[0].result().array(), TABLE[None, None, 7])
        assert server.look_up([[1]]).status == 200
        assert server.metric("roost_requests_total", model="lookup", status="503") == 1
        assert server.metric("roost_requests_total", model="lookup", status="200") == RUNS + 2
        assert server.metric("roost_request_seconds_count", model="lookup") == RUNS + 2


def test_nothing_is_batched_unless_that_is_asked_for():
    _, shapes = answer_together(LOOKUP, [[[1, 2]]] * 3)
    assert shapes == [(1, 2)] * 3


def test_batches_join_equal_shapes_up_to_the_limit(device):
    requests = [[[1, 2]], [[3, 4, 5]], [[6, 7], [8, 9]], [[2, 1], [0, 3]], [[5, 5]], [[4, 4]] * 5]
    replies, shapes = answer_together(LOOKUP, requests, device, max_batch=4)
    assert shapes == [(1, 3), (2, 2), (4, 2), (5, 2)]
    for ids, reply in zip(requests, replies, strict=True):
        assert_same(reply.array(), TABLE[np.array(ids)])


def test_a_bad_request_does_not_harm_its_batch(device):
    replies, shapes = answer_together(LOOKUP, [[[1]], [[99]], [[3]]], device, max_batch=4)
    assert (3, 1) in shapes
    assert [reply.status for reply in replies] == [200, 400, 200]
    assert_same(replies[2].array(), TABLE[None, None, 3])


@pytest.mark.parametrize("declared", [None, ()], ids=["found in the graph", "declared"])
def test_outputs_with_no_row_for_each_request_are_never_shared(declared):
    total = make_model(
        [node("ReduceSum", "ids", "y", keepdims=0)],
        {"ids": (np.int64, ("n", "m"))},
        {"y": (np.int64, declared)},
    )
    replies, shapes = answer_together(total, [[[1, 2]], [[10, 20]]], max_batch=4)
    assert [reply.array() for reply in replies] == [3, 30]
    assert shapes == [(1, 2)] * 2


@pytest.mark.parametrize("declared", [("n", "m"), None], ids=["at warm-up", "when requests meet"])
def test_a_dynamically_quantized_model_is_not_batched(declared, caplog):
    model = make_model(
        [
            node("Cast", "ids", "x", to=1),
            node("DynamicQuantizeLinear", "x", "codes scale zero", name="quantize"),
            node("DequantizeLinear", "codes scale zero", "y"),
        ],
        {"ids": (np.int64, declared)},
        {"y": (np.float32, declared)},
    )
    replies, shapes = answer_together(model, [[[1, 2, 3]], [[9000, 0, 0]]], max_batch=4)
    assert shapes == [(1, 3)] * 2
    np.testing.assert_allclose(replies[0].array(), [[1, 2, 3]], atol=0.01)
    assert caplog.text.count('"lookup" is not batched') == 1
    assert 'at node "quantize"' in caplog.text


def test_a_fault_of_the_server_is_a_500_and_it_carries_on(monkeypatch):
    with served(lookup()) as server:
        with monkeypatch.context() as patch:
            patch.setattr(roost.Session, "run", lambda *_, **__: 1 / 0)
            assert [server.look_up([[1]]).status for _ in range(RUNS + 1)] == [500] * (RUNS + 1)
        assert server.look_up([[1]]).status == 200
