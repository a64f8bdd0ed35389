"""A client that is silent, slow or large takes nothing from the others."""

import contextlib
import gc
import json
import socket
import tracemalloc

import numpy as np
import pytest

import roost
from serving_support import INFER, LOOKUP, PATIENCE, SPREAD, served, serving, wait_until
from support import assert_same

from roost.serving import _connection, _json, _protocol  # isort: skip


def message(data, shape, datatype="FP32", **more):
    item = {"name": "x", "data": data, "datatype": datatype, "shape": shape}
    return json.dumps({"inputs": [item], **more}).encode()


def spread_request(binary=True):
    body = message([1], [1], parameters={"binary_data_output": binary})
    return b"POST /v2/models/spread/infer HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body) + body


@contextlib.contextmanager
def clients():
    def connect(server, sent=b""):
        client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), PATIENCE))
        client.sendall(sent)
        return client

    with contextlib.ExitStack() as stack:
        yield connect


def read_to_the_end(client):
    received = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while chunk := client.recv(2**20):
            received += chunk
    return received


def serve(**options):
    models = {"lookup": LOOKUP, "spread": SPREAD}
    return served({name: roost.Session(m, "cpu") for name, m in models.items()}, **options)


@pytest.mark.parametrize("binary", [True, False])
def test_an_answer_is_held_until_it_is_sent(binary):
    with serve(max_queue=2) as server:
        with clients() as connect:
            for _ in range(2):
                assert connect(server, spread_request(binary)).recv(12) == b"HTTP/1.1 200"
            assert server.metric("roost_requests_held") == 2
            assert connect(server, spread_request()).recv(12) == b"HTTP/1.1 503"
        wait_until(lambda: server.metric("roost_requests_held") == 0)


@pytest.mark.parametrize("deadline", ["_connection.STALL_SECONDS", "_transfer.ANSWER_SECONDS"])
def test_an_answer_that_is_not_read_is_given_up(deadline, monkeypatch):
    monkeypatch.setattr(f"roost.serving.{deadline}", 0.5)
    with serve() as server, clients() as connect:
        client = connect(server, spread_request())
        assert client.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: server.metric("roost_requests_held") == 0)
        assert len(read_to_the_end(client)) < 2**25


def test_no_client_holds_up_a_shutdown(monkeypatch):
    monkeypatch.setattr(_connection, "STALL_SECONDS", 1)
    monkeypatch.setattr(serving._transfer, "BODY_SECONDS", 10 * PATIENCE)
    with clients() as connect:
        with serve() as server:
            unfinished = connect(server, spread_request()[:-1])
            wait_until(lambda: server.metric("roost_requests_held") == 1)
            assert connect(server, spread_request()).recv(12) == b"HTTP/1.1 200"
        assert read_to_the_end(unfinished) == b""


def test_connections_that_never_finish_their_headers_are_closed(monkeypatch):
    monkeypatch.setattr(serving._server, "KEEP_ALIVE_SECONDS", 10 * PATIENCE)
    monkeypatch.setattr(_connection, "STALL_SECONDS", 0.5)
    with serve() as server, clients() as connect:
        used = connect(server, b"GET /v2/health/live HTTP/1.1\r\n\r\n")
        assert used.recv(12) == b"HTTP/1.1 200"
        used.sendall(b"\r\n")
        second = connect(server, b"GET /v2/health/live HTTP/1.1\r\n\r\nGET /v")
        assert read_to_the_end(second).count(b"200 OK") == 1
        for client in [connect(server), connect(server, b"GET /v2 HTTP/1.1\r\nHo"), used]:
            assert b"HTTP" not in read_to_the_end(client)


def test_silent_connections_make_room_for_others(monkeypatch):
    monkeypatch.setattr(_connection, "MOST_CONNECTIONS", 8)
    monkeypatch.setattr(_connection, "STALL_SECONDS", 10 * PATIENCE)
    with serve() as server, clients() as connect, server.connect() as regular:
        for _ in range(2):
            regular.request("GET", "/v2/health/live")
            assert json.load(regular.getresponse()) == {"live": True}
            silent = [connect(server) for _ in range(20)]
            assert server.call("/v2/health/live").status == 200
            assert [read_to_the_end(client) for client in silent[:12]] == [b""] * 12


def test_bodies_that_never_come_make_room_for_others(monkeypatch):
    monkeypatch.setattr(_connection, "MOST_CONNECTIONS", 4)
    with serve() as server, clients() as connect:
        head = b"POST /v2/repository/index HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue"
        for _ in range(8):
            assert connect(server, head + b"\r\n\r\n").recv(12) == b"HTTP/1.1 100"
        assert server.call("/v2/health/live").status == 200


@pytest.mark.parametrize(
    "sent",
    [b"GET /v2 HTTP/1.1\r\nLong: " + b"x" * 70_000, b"GET /v2 HTTP/1.1\r\n\r\n" * 1000],
    ids=["headers", "pipelined requests"],
)
def test_what_a_connection_keeps_is_bounded(sent, monkeypatch):
    monkeypatch.setattr(_connection, "STALL_SECONDS", 10 * PATIENCE)
    with serve() as server, clients() as connect:
        assert read_to_the_end(connect(server, sent)).count(b"200 OK") < 1000
        assert server.look_up([[1]]).status == 200


def read(body):
    """The input, and the number of steps between which other clients have their turn."""
    steps, count = _protocol.read_request(memoryview(body), None, ()), 0
    try:
        while True:
            next(steps)
            count += 1
    except StopIteration as end:
        return end.value.feed["x"], count


@pytest.fixture(params=[None, 1, 7, 40], ids="step of {}".format)
def any_step(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(_json, "STEP_BYTES", request.param)
        monkeypatch.setattr(_json, "SHORT_LIST_BYTES", 0)


def test_json_is_the_same_wherever_it_is_divided(any_step):
    numbers = np.arange(24, dtype=np.float32).reshape(2, 1, 3, 4) / 7
    numbers[0, 0, 0, :2] = np.nan, -np.inf
    for data in [numbers.tolist(), numbers.ravel().tolist()]:
        assert_same(read(message(data, numbers.shape, id='"data":['))[0], numbers)
    texts = [['\\"],[', "\\"], ["", 'ž"data":[{,\\\\']]
    assert read(message(texts, [2, 2], "BYTES"))[0].tolist() == texts


@pytest.mark.parametrize(
    "data",
    [
        "[[1,2,3],[4,5,6]]",
        "[[1,2],[3],[4,5,6]]",
        "[[[1,2],[3,4],[5,6]]]",
        "[[1,2],[3,4],5,6]",
        "[[1,2],[],[3,4],[5,6]]",
        "[[1,2],[3,4],[5,[6]]]",
        "[1,2,3,4,5,]",
        "[1,2,,4,5,6]",
        "[1,2,3,4,5,6}",
        "[1,2,3,4,5,{}]",
    ],
)
def test_data_must_be_flat_or_nested_as_its_shape(any_step, data):
    with pytest.raises(roost.Error):
        read(message(None, [3, 2]).replace(b"null", data.encode()))


def test_long_json_is_read_in_short_steps_and_little_memory():
    body = message([[0, 1]] * 2**19, [2**19, 2], "INT8")
    tracemalloc.start()
    try:
        array, steps = read(body)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same(array, np.tile(np.int8([0, 1]), (2**19, 1)))
    assert steps >= 2 * len(body) // _json.STEP_BYTES
    assert peak - array.nbytes < 2 * len(body)


@pytest.mark.parametrize("last", [0, 99], ids=["answered", "refused by its run"])
def test_a_request_is_freed_without_the_garbage_collector(last):
    ids = np.append(np.zeros(2**17, np.int64), last)[None]
    with serve() as server, contextlib.ExitStack() as stack:
        stack.callback(gc.enable)
        stack.callback(tracemalloc.stop)
        gc.disable()
        tracemalloc.start()
        for _ in range(4):
            reply = server.call(INFER, ids.tobytes(), {"Inference-Header-Content-Length": "0"})
            assert reply.status == (400 if last else 200)
        del reply
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < ids.nbytes)


def test_only_data_may_be_long():
    with pytest.raises(roost.Error, match="bytes beside its inputs"):
        read(message([1], [1], other=[[]] * 2**19))


@pytest.mark.parametrize("binary_sums", [True, False])
def test_a_long_json_answer_is_whole(binary_sums):
    ids = np.arange(60_000).reshape(3, -1) % 10
    expected = roost.Session(LOOKUP, "cpu").run({"ids": ids})["rows"].numpy()
    outputs = [{"name": "rows"}, {"name": "sums", "parameters": {"binary_data": binary_sums}}]
    with serve() as server:
        reply = server.look_up(ids.tolist(), outputs=outputs)
    reply.body = reply.body[
        : int(reply.headers.get(_protocol.HEADER_LENGTH.decode(), len(reply.body)))
    ]
    assert_same(reply.array(), expected)
