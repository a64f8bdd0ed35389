"""A load generator that costs a small part of what the server does.

Requests are encoded before the clock starts, and answers are decoded after it has stopped.
It needs only the extra `serve`.
"""

import contextlib
import json
import re
import select
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hpack
import numpy as np
from hyperframe.frame import SettingsFrame, WindowUpdateFrame
from numpy.typing import NDArray

from roost import _wire
from roost.serving import _grpc_protocol
from roost.serving._grpc_schema import MESSAGES
from roost.serving._tensors import DATATYPES

Feed = dict[str, NDArray[Any]]
PATIENCE_SECONDS = 120


def describe(name: str, x: NDArray[Any]) -> dict[str, Any]:
    return {"name": name, "shape": x.shape, "datatype": DATATYPES[x.dtype]}


class Http:
    """One connection, with the binary messages that tritonclient sends."""

    CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)\r\n")
    HEADER_LENGTH = re.compile(rb"\r\ninference-header-content-length: (\d+)")

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.received = b""

    @staticmethod
    def encode(model: str, request_id: str, feed: Feed) -> bytes:
        inputs = [
            {**describe(name, x), "parameters": {"binary_data_size": x.nbytes}}
            for name, x in feed.items()
        ]
        header = {"id": request_id, "inputs": inputs, "parameters": {"binary_data_output": True}}
        text = json.dumps(header, separators=(",", ":")).encode()
        body = b"".join([text, *(x.tobytes() for x in feed.values())])
        head = (
            f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\n"
            f"Inference-Header-Content-Length: {len(text)}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        return head.encode() + body

    @classmethod
    def decode(cls, answer: bytes) -> tuple[str, NDArray[Any]]:
        head, _, body = answer.partition(b"\r\n\r\n")
        if not (found := cls.HEADER_LENGTH.search(head)):
            raise RuntimeError(f"the server answered {answer!r}")
        header, data = json.loads(body[: int(found[1])]), body[int(found[1]) :]
        return header["id"], np.frombuffer(data, np.float32).reshape(header["outputs"][0]["shape"])

    def send(self, request: bytes) -> None:
        self.connection.sendall(request)

    def take_answer(self) -> bytes | None:
        end, length = self.received.find(b"\r\n\r\n"), self.CONTENT_LENGTH.search(self.received)
        if end < 0 or not length or len(self.received) < end + 4 + int(length[1]):
            return None
        answer, self.received = self.received, b""
        return answer


class Grpc:
    """One HTTP/2 connection, with one call at a time. A request must fit in one frame."""

    DATA, HEADERS, END_STREAM, END_HEADERS = 0, 1, 1, 4
    FIELDS = (
        (":method", "POST"),
        (":scheme", "http"),
        (":path", "/inference.GRPCInferenceService/ModelInfer"),
        (":authority", "localhost"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    )

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.received = self._answer = b""
        self._stream = -1
        encoder = hpack.Encoder()
        self._fields, self._indexed_fields = (encoder.encode(self.FIELDS) for _ in range(2))
        frames = [
            SettingsFrame(settings={SettingsFrame.INITIAL_WINDOW_SIZE: 2**30}),
            WindowUpdateFrame(0, window_increment=2**30),
        ]
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        connection.sendall(b"".join(frame.serialize() for frame in frames))

    @staticmethod
    def encode(model: str, request_id: str, feed: Feed) -> bytes:
        inputs = [describe(name, x) for name, x in feed.items()]
        message: bytes = MESSAGES["InferRequest"](
            name=model, id=request_id, inputs=inputs
        ).SerializeToString()
        for x in feed.values():
            message += _wire.head(_grpc_protocol.RAW_INPUT_CONTENTS, x.nbytes) + x.tobytes()
        return _grpc_protocol.prefix(len(message)) + message

    @staticmethod
    def decode(answer: bytes) -> tuple[str, NDArray[Any]]:
        if not answer:
            raise RuntimeError("the server refused a call")
        header = MESSAGES["InferResponse"].FromString(answer[5:])
        *_, data = _wire.fields(memoryview(answer)[5:])
        return header.id, np.frombuffer(data.value, np.float32).reshape(header.outputs[0].shape)

    def send(self, request: bytes) -> None:
        self._stream += 2
        headers = self._frame(self.HEADERS, self.END_HEADERS, self._fields)
        self._fields = self._indexed_fields
        self.connection.sendall(headers + self._frame(self.DATA, self.END_STREAM, request))

    def take_answer(self) -> bytes | None:
        while len(self.received) >= (end := 9 + int.from_bytes(self.received[:3], "big")):
            frame, self.received = self.received[:end], self.received[end:]
            if frame[3] == self.DATA:
                self._answer += frame[9:]
            elif frame[3] == self.HEADERS and frame[4] & self.END_STREAM:
                answer, self._answer = self._answer, b""
                return answer
        return None

    def _frame(self, kind: int, flags: int, payload: bytes) -> bytes:
        head = len(payload) << 48 | kind << 40 | flags << 32 | self._stream
        return head.to_bytes(9, "big") + payload


Protocol = type[Http] | type[Grpc]


@dataclass(frozen=True)
class Load:
    answers: list[bytes]
    latencies: list[float]
    seconds: float
    cpu_seconds: float


def send_all(protocol: Protocol, port: int, requests: Sequence[bytes], clients: int) -> Load:
    """Each client has a connection, and sends its next request when its last is answered."""
    answers, latencies = [b""] * len(requests), list[float]()
    unsent = iter(enumerate(requests))
    waiting: dict[int, tuple[Http | Grpc, int, float]] = {}

    def send_next(client: Http | Grpc) -> None:
        for index, request in unsent:
            waiting[client.connection.fileno()] = client, index, time.perf_counter()
            client.send(request)
            return
        poller.unregister(client.connection)

    with contextlib.ExitStack() as stack, select.epoll() as poller:
        address = "127.0.0.1", port
        sockets = [stack.enter_context(socket.create_connection(address)) for _ in range(clients)]
        start, cpu_start = time.perf_counter(), time.process_time()
        for connection in sockets:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poller.register(connection, select.EPOLLIN)
            send_next(protocol(connection))
        while waiting:
            if not (ready := poller.poll(PATIENCE_SECONDS)):
                raise RuntimeError("the server does not answer")
            for descriptor, _ in ready:
                client, index, sent_at = waiting[descriptor]
                if not (data := client.connection.recv(2**16)):
                    raise RuntimeError("the server closed a connection")
                client.received += data
                if (answer := client.take_answer()) is not None:
                    latencies.append(time.perf_counter() - sent_at)
                    answers[index] = answer
                    del waiting[descriptor]
                    send_next(client)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return Load(answers, latencies, seconds, cpu_seconds)
