"""How HTTP/1 requests and answers are framed, as clients other than Triton's send them."""

import http.client
import json
import socket

import pytest

import roost
from serving_support import INFER, LOOKUP, PATIENCE, lookup_message, served, serving

LIVE = b"GET /v2/health/live HTTP/1.1\r\n\r\n"


@pytest.fixture(scope="module")
def server():
    with served({"lookup": roost.Session(LOOKUP, "cpu")}) as endpoint:
        yield endpoint


class Client:
    def __init__(self, server):
        self.socket = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self.socket.sendall

    def makefile(self, mode):
        """Unbuffered, so that reading one answer leaves the next."""
        return self.socket.makefile(mode, 0)

    def answer(self, method="POST"):
        with http.client.HTTPResponse(self, method=method) as response:
            response.begin()
            return response, b"".join(iter(lambda: response.read(2**16), b""))

    def has_ended(self):
        return self.socket.recv(1) == b""


@pytest.fixture
def client(server):
    client = Client(server)
    with client.socket:
        yield client


def lookup(request_id="", ids=((1,),), fields=b"", version=b"1.1"):
    body = json.dumps({**lookup_message(ids), "id": request_id}).encode()
    start = b"POST %s HTTP/%s\r\n" % (INFER.encode(), version)
    return start + fields + b"Content-Length: %d \r\n\r\n" % len(body), body


def test_pipelined_requests_are_answered_in_order(client):
    client.send(b"".join(b"".join(lookup(str(i))) + LIVE for i in range(20)))
    for i in range(20):
        assert json.loads(client.answer()[1])["id"] == str(i)
        assert json.loads(client.answer()[1]) == {"live": True}


def test_a_request_may_come_a_byte_at_a_time(client):
    for byte in b"".join(lookup("slow")):
        client.send(bytes([byte]))
    assert json.loads(client.answer()[1])["id"] == "slow"


def test_a_body_may_come_in_chunks_and_its_trailers_are_not_headers(client):
    body = lookup("chunks")[1]
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:9], body[9:]))
    head = b"POST %s HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" % INFER.encode()
    for _ in range(2):
        client.send(head + chunks + b"0\r\nContent-Encoding: gzip\r\n\r\n")
        assert json.loads(client.answer()[1])["id"] == "chunks"


def test_a_client_that_expects_to_be_asked_for_its_body_is(client):
    head, body = lookup("asked", fields=b"Expect: 100-Continue\r\n")
    client.send(head)
    assert client.socket.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.send(body)
    assert json.loads(client.answer()[1])["id"] == "asked"


def test_the_answer_to_head_has_no_body(client):
    client.send(LIVE.replace(b"GET", b"HEAD") + LIVE)
    head, _ = client.answer("HEAD")
    response, body = client.answer()
    assert head.status == response.status == 200 and response.getheader("Date")
    assert head.getheader("Content-Length") == str(len(body))


@pytest.mark.parametrize("count", [1, 2000], ids=["short", "of unknown length"])
@pytest.mark.parametrize(
    "form", [{"fields": b"Connection: close\r\n"}, {"version": b"1.0"}], ids=["close", "1.0"]
)
def test_a_connection_ends_with_its_last_request(client, form, count):
    client.send(b"".join(lookup(ids=[[1] * count], **form)))
    response, body = client.answer()
    assert len(json.loads(body)["outputs"][0]["data"]) == 4 * count
    assert response.chunked == (count > 1 and "version" not in form)
    assert response.getheader("Connection") == "close" and client.has_ended()


def test_an_upgrade_is_declined(client):
    client.send(LIVE[:-2] + b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
    assert client.answer()[0].status == 200 and client.has_ended()


@pytest.mark.parametrize(
    "sent",
    [
        b"hello\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\n\r\n",
        b"POST /v2 HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"POST /v2 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nmany\r\n",
    ],
)
def test_what_is_not_http_gets_a_400(client, sent):
    client.send(sent)
    response, body = client.answer()
    assert response.status == 400 and "not HTTP" in json.loads(body)["error"]
    assert client.has_ended()


def test_the_long_body_of_a_refused_request_is_skipped(client):
    client.send(
        b"POST /absent HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % 2**22 + bytes(2**22) + LIVE
    )
    assert [client.answer()[0].status for _ in range(2)] == [404, 200]


def test_a_used_connection_is_closed_in_the_end(monkeypatch):
    monkeypatch.setattr(serving._server, "KEEP_ALIVE_SECONDS", 0.1)
    with served({}) as server, (client := Client(server)).socket:
        client.send(LIVE)
        assert client.answer()[0].status == 200 and client.has_ended()
