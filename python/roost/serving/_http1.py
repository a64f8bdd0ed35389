"""uvicorn's HTTP/1 connection, with a bound on all that a client can make it wait for or keep."""

import asyncio
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from roost.serving._connection import MOST_HEADER_BYTES, Connection
from roost.serving._http2 import Http2

MOST_PIPELINED = 128
HTTP2_METHOD = b"PRI "


class JoinedHead:
    """A transport for one answer, which keeps its head for the write of its body.

    Each write is a system call and a packet, and wakes the client.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Http1(HttpToolsProtocol, Connection):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._first_bytes: bytes | None = b""  # Until they show the version.
        self._start_watching()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_watching()
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._first_bytes is not None:
            data = self._first_bytes = self._first_bytes + data
            if data.startswith(HTTP2_METHOD):
                return self._become_http2(data)
            if HTTP2_METHOD.startswith(data):
                return
            self._first_bytes = None
        self._active_at = time.monotonic()
        if self._headers_since is None and self._is_idle():
            self._headers_since = self._active_at
        # Whatever is neither a body nor the end of the headers counts, and so trailers do too.
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MOST_HEADER_BYTES:
            self._drop()

    def on_headers_complete(self) -> None:
        self._headers_since, self._header_bytes = None, 0
        if len(self.pipeline) < MOST_PIPELINED:
            super().on_headers_complete()
            # No body follows a "100 Continue", or the head of the answer to HEAD.
            if self.scope["method"] == "POST" and not self.expect_100_continue:
                self.cycle.transport = JoinedHead(self.transport)  # type: ignore[assignment]
        else:
            self._drop()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self._is_idle() and not self.transport.is_closing():
            # This ends a body that was refused early, after which uvicorn sets no timer.
            self._headers_since = None
            self._unset_keepalive_if_required()
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def on_response_complete(self) -> None:
        self._active_at = time.monotonic()
        if self.cycle.scope is not self.scope and not self.pipeline:
            self._headers_since = self._active_at  # The next request has begun.
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._unsent_since = None
        super().resume_writing()

    def shutdown(self) -> None:
        self._start_grace()
        super().shutdown()

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _waits_for_client(self) -> bool:
        return self._is_idle() or self.cycle.more_body or self._unsent_since is not None

    def _become_http2(self, data: bytes) -> None:
        self._stop_watching()
        successor = Http2(self.app, self.server_state, self.timeout_keep_alive)
        self.transport.set_protocol(successor)
        successor.connection_made(self.transport)
        successor._headers_since = self._headers_since
        successor.data_received(data)
