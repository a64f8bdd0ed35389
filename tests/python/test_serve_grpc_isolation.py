"""A gRPC client that is silent or slow takes nothing from the others, nor holds up a shutdown."""

import contextlib
import json
import queue
import socket

import numpy as np
import pytest

import roost
from serving_support import (
    INFER,
    LOOKUP,
    PATIENCE,
    SPREAD,
    TABLE,
    GatedSession,
    grpc_inputs,
    lookup_message,
    scheduled,
    served,
    serving,
    wait_until,
)
from support import assert_same

from h2 import connection, events, settings  # isort: skip
from hyperframe import frame  # isort: skip
from roost.serving import _connection, _grpc  # isort: skip
from serving_load import Grpc  # isort: skip

SPREAD_REQUEST = Grpc.encode("spread", "", {"x": np.float32([1])})


class Client(contextlib.AbstractContextManager):
    """It reads only when it is told to, and never widens its window."""

    def __init__(self, server, window=2**16):
        self.socket = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
        self.h2 = connection.H2Connection()
        self.h2.initiate_connection()
        self.h2.update_settings({settings.SettingCodes.INITIAL_WINDOW_SIZE: window})
        self.h2.increment_flow_control_window(window)
        self.socket.sendall(self.h2.data_to_send())

    def __exit__(self, *_):
        self.socket.close()

    def call(self, data, end=True, fields=Grpc.FIELDS):
        stream = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream, fields)
        self.h2.send_data(stream, data, end)
        self.socket.sendall(self.h2.data_to_send())

    def chunks(self):
        with contextlib.suppress(ConnectionResetError):
            yield from iter(lambda: self.socket.recv(2**20), b"")

    def next(self, kind):
        happened = (event for data in self.chunks() for event in self.h2.receive_data(data))
        return next(event for event in happened if isinstance(event, kind))

    def status(self):
        return int(dict(self.next(events.TrailersReceived).headers)[b"grpc-status"])

    def is_closed(self):
        return sum(map(len, self.chunks())) < 2**25


def serve(**options):
    models = {"lookup": LOOKUP, "spread": SPREAD}
    return served({name: roost.Session(m, "cpu") for name, m in models.items()}, **options)


def wait_until_held(server, count, **labels):
    wait_until(lambda: server.metric("roost_requests_held", **labels) == count)


any_window = pytest.mark.parametrize("window", [2**16, 2**30], ids=["window", "socket"])


@any_window
def test_an_answer_is_held_until_it_is_sent(window):
    with serve(max_queue=1) as server:
        with Client(server, window) as slow, Client(server) as other:
            slow.call(SPREAD_REQUEST)
            slow.next(events.DataReceived)
            assert server.metric("roost_requests_held", model="spread") == 1
            other.call(SPREAD_REQUEST)
            assert other.status() == _grpc.STATUSES[503]
        wait_until_held(server, 0)


@any_window
@pytest.mark.parametrize("deadline", ["_connection.STALL_SECONDS", "_transfer.ANSWER_SECONDS"])
def test_an_answer_that_is_not_read_is_given_up(deadline, window, monkeypatch):
    monkeypatch.setattr(f"roost.serving.{deadline}", 0.5)
    with serve() as server, Client(server, window) as client:
        client.call(SPREAD_REQUEST)
        client.next(events.DataReceived)
        wait_until_held(server, 0)
        assert server.metric("roost_requests_total", status="200") == 0


def test_messages_that_are_arriving_are_bounded_in_number_and_time(monkeypatch):
    with serve(max_queue=1) as server, server.grpc() as regular:
        with Client(server) as client:
            for _ in range(3):
                client.call(SPREAD_REQUEST[:-1], end=False)
            assert client.status() == _grpc.STATUSES[503]
            assert server.metric("roost_requests_held") == 2 and regular.is_server_live()
        wait_until_held(server, 0)
        monkeypatch.setattr(serving._transfer, "BODY_SECONDS", 0.01)
        with Client(server) as client:
            client.call(SPREAD_REQUEST[:-1], end=False)
            assert client.status() == _grpc.STATUSES[408]


def test_a_message_is_refused_by_its_announced_size_or_for_ending_early():
    with serve(max_body_bytes=100) as server, Client(server) as client:
        client.call((101).to_bytes(5, "big"), end=False)
        assert client.status() == _grpc.STATUSES[413]
        client.call(SPREAD_REQUEST[:-1])
        assert client.status() == _grpc.STATUSES[400]


def test_a_connection_that_makes_no_call_is_closed_and_a_used_one_is_kept(monkeypatch):
    monkeypatch.setattr(_connection, "STALL_SECONDS", 0.5)
    with serve() as server, Client(server) as used:
        for _ in range(2):
            used.call(Grpc.encode("lookup", "", {"ids": np.int64([[1]])}))
            assert used.status() == 0
            with Client(server) as silent:
                assert silent.is_closed()


def test_a_used_connection_is_closed_in_the_end(monkeypatch):
    monkeypatch.setattr(serving._server, "KEEP_ALIVE_SECONDS", 0.1)
    with serve() as server, Client(server) as client:
        client.call(b"")
        assert client.next(events.ConnectionTerminated).error_code == 0
        assert client.is_closed()


def test_silent_connections_make_room_for_others(monkeypatch):
    monkeypatch.setattr(_connection, "MOST_CONNECTIONS", 8)
    monkeypatch.setattr(_connection, "STALL_SECONDS", 10 * PATIENCE)
    with serve() as server, contextlib.ExitStack() as stack:
        silent = []
        for _ in range(12):
            silent.append(stack.enter_context(Client(server)))
            silent[-1].next(events.RemoteSettingsChanged)
        with server.grpc() as regular:
            assert regular.is_server_live()
        assert all(client.is_closed() for client in silent[:4])


@pytest.mark.parametrize(
    "sent",
    [
        frame.HeadersFrame(1).serialize()
        + frame.ContinuationFrame(1, bytes(2**14)).serialize() * 8,
        frame.DataFrame(7, b"of no stream").serialize(),
    ],
    ids=["long headers", "a wrong frame"],
)
def test_a_connection_that_breaks_the_rules_is_closed(sent, monkeypatch):
    monkeypatch.setattr(_connection, "STALL_SECONDS", 10 * PATIENCE)
    with serve() as server, Client(server) as client:
        with contextlib.suppress(ConnectionError):
            client.socket.sendall(sent)
        assert client.is_closed()
        assert server.look_up([[1]]).status == 200


def test_the_routes_of_http_answer_over_http2_too():
    with serve() as server, Client(server) as client:
        for method, path, body, expected in [
            ("GET", "/v2/health/live", b"", b'"live": true'),
            ("POST", INFER, json.dumps(lookup_message([[1]])).encode(), b'"shape":[1, 1, 4]'),
            ("GET", "/v3", b"", b'"error"'),
        ]:
            fields = {":method": method, ":path": path, ":scheme": "http", ":authority": "local"}
            client.call(body, fields=fields.items())
            assert expected in client.next(events.DataReceived).data


def test_a_flood_of_frames_is_answered_whole():
    pings = 2000
    with serve() as server, Client(server) as client:
        client.socket.sendall(frame.PingFrame(0).serialize() * pings)
        for data in client.chunks():
            happened = client.h2.receive_data(data)
            pings -= sum(isinstance(event, events.PingAckReceived) for event in happened)
            if not pings:
                break
        assert pings == 0


def test_no_client_holds_up_a_shutdown(monkeypatch):
    monkeypatch.setattr(_connection, "STALL_SECONDS", 1)
    monkeypatch.setattr(serving._transfer, "BODY_SECONDS", 10 * PATIENCE)
    with contextlib.ExitStack() as stack:
        with serve() as server:
            unfinished, slow = (stack.enter_context(Client(server)) for _ in range(2))
            unfinished.call(SPREAD_REQUEST[:-1], end=False)
            wait_until_held(server, 1)
            slow.call(SPREAD_REQUEST)
            slow.next(events.DataReceived)
        assert unfinished.is_closed() and slow.is_closed()


def test_a_shutdown_finishes_the_accepted_calls_and_ends_the_streams():
    session, answers = GatedSession(LOOKUP, "cpu"), queue.Queue()

    def on_stream(result, error):
        answers.put(error)
        session.gate.set()

    with contextlib.ExitStack() as stack:
        with served({"lookup": session}) as server:
            client = stack.enter_context(server.grpc())
            client.start_stream(on_stream)
            inputs = grpc_inputs(ids=np.int64([[4]]))
            client.async_infer("lookup", inputs, lambda result, error: answers.put(error or result))
            wait_until(lambda: scheduled(server) == 1)
        assert "shutting down" in str(answers.get(timeout=PATIENCE))
        assert_same(answers.get(timeout=PATIENCE).as_numpy("sums"), TABLE[None, 4])
