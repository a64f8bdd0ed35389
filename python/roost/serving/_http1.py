"""An HTTP/1 connection, on httptools, that gives each request to an ASGI app.

uvicorn's own has no bound on what a client can make it wait for or keep. It also writes an answer's
head and body apart, and costs more than all else that a small request needs.
"""

import asyncio
import http
import json
import logging
import time
import urllib.parse
from collections import deque
from typing import Any

import httptools
import uvicorn
from starlette.types import Message, Scope
from uvicorn.server import ServerState

from roost.serving._connection import MOST_HEADER_BYTES, Connection
from roost.serving._http2 import Http2

logger = logging.getLogger("roost.serving")

MOST_PIPELINED = 128
# Reading pauses when the app has yet to take this much of a body.
MOST_UNREAD_BYTES = 2**16
HTTP2_METHOD = b"PRI "
STATUS_LINES = {int(s): f"HTTP/1.1 {s:d} {s.phrase}\r\n".encode() for s in http.HTTPStatus}


class Http1(asyncio.Protocol, Connection):
    def __init__(self, config: uvicorn.Config, server_state: ServerState, **_: Any) -> None:
        self.connections = server_state.connections
        self.loop = asyncio.get_running_loop()
        self.app = config.loaded_app
        self.state = server_state
        self.can_write = True
        self.news = asyncio.Event()  # Of anything that an Exchange may wait for.
        self._keep_alive_seconds = config.timeout_keep_alive
        self._parser = httptools.HttpRequestParser(self)
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)
        self._first_bytes: bytes | None = b""  # Until they show the version.
        self._is_in_head = False
        # Those not answered yet. The first is running, and only the last can lack any of its body.
        self._exchanges: deque[Exchange] = deque()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        self._start_watching()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_watching()
        self._exchanges.clear()
        self.news.set()
        del self._parser  # It refers to this.

    def data_received(self, data: bytes) -> None:
        if self._first_bytes is not None:
            data = self._first_bytes = self._first_bytes + data
            if data.startswith(HTTP2_METHOD):
                return self._become_http2(data)
            if HTTP2_METHOD.startswith(data):
                return
            self._first_bytes = None
        self._active_at = time.monotonic()
        if self._headers_since is None and not self._exchanges:
            self._headers_since = self._active_at
        # Whatever is neither a body nor the end of the headers counts, and so trailers do too.
        self._header_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            self._close_when_answered()  # The parser has skipped its body, if it has one.
        except httptools.HttpParserError as error:
            return self._refuse(error)
        if self._header_bytes > MOST_HEADER_BYTES:
            self._drop()
        elif self._exchanges:
            if len(self._exchanges) > 1 or len(self._exchanges[0].body) > MOST_UNREAD_BYTES:
                self.transport.pause_reading()
            self.news.set()

    def pause_writing(self) -> None:
        self.can_write = False

    def resume_writing(self) -> None:
        self.can_write, self._unsent_since = True, None
        self.news.set()

    def shutdown(self) -> None:
        self._start_grace()
        self._close_when_answered()

    def on_message_begin(self) -> None:
        self._is_in_head, self._url = True, b""
        self._headers: list[tuple[bytes, bytes]] = []

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._is_in_head:
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self._is_in_head, self._headers_since, self._header_bytes = False, None, 0
        if len(self._exchanges) > MOST_PIPELINED:
            raise httptools.HttpParserError("too many requests are pipelined")
        url, version = httptools.parse_url(self._url), self._parser.get_http_version()
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": version,
            "method": self._parser.get_method().decode(),
            "path": urllib.parse.unquote(url.path.decode("ascii")),
            "query_string": url.query or b"",
            "headers": self._headers,
        }
        keeps_alive = version == "1.1" and self._parser.should_keep_alive()
        self._exchanges.append(exchange := Exchange(self, scope, keeps_alive))
        if len(self._exchanges) == 1:
            exchange.start()

    def on_body(self, part: bytes) -> None:
        self._header_bytes = 0
        if self._exchanges:  # Or else it was refused early.
            self._exchanges[-1].body += part

    def on_message_complete(self) -> None:
        self._headers_since = None
        if self._exchanges:
            self._exchanges[-1].more_body = False

    def on_answered(self) -> None:
        self._active_at = time.monotonic()
        if not self._exchanges.popleft().keeps_alive:
            self.transport.close()
        elif self._exchanges:
            self._exchanges[0].start()
        else:
            self.transport.resume_reading()
            if self._is_in_head:
                self._headers_since = self._active_at

    def head(self, status: int, fields: list[tuple[bytes, bytes]]) -> bytes:
        """Without its empty line. The app's fields are known to be right."""
        lines = [b"%s: %s\r\n" % field for field in self.state.default_headers + fields]
        return STATUS_LINES[status] + b"".join(lines)

    def _refuse(self, error: Exception) -> None:
        # Behind another request, the refusal would be taken for its answer.
        if all(each.more_body and not each.has_written for each in self._exchanges):
            body = json.dumps({"error": f"the request is not HTTP: {error}"}).encode()
            fields = [
                (b"content-type", b"application/json"),
                (b"content-length", b"%d" % len(body)),
            ]
            self.transport.write(self.head(400, fields) + b"connection: close\r\n\r\n" + body)
        self.transport.close()

    def _close_when_answered(self) -> None:
        if self._exchanges:
            self._exchanges[-1].keeps_alive = False
        else:
            self.transport.close()

    def _check(self) -> None:
        if not self._exchanges and time.monotonic() - self._active_at > self._keep_alive_seconds:
            self.transport.close()
        super()._check()

    def _waits_for_client(self) -> bool:
        is_idle = not self._exchanges
        return is_idle or self._exchanges[-1].more_body or self._unsent_since is not None

    def _become_http2(self, data: bytes) -> None:
        self.connection_lost(None)
        successor = Http2(self.app, self.state, self._keep_alive_seconds)
        self.transport.set_protocol(successor)
        successor.connection_made(self.transport)
        successor._headers_since = self._headers_since
        successor.data_received(data)


class Exchange:
    """One request and its answer. Its app learns from `receive` that the client has left."""

    def __init__(self, connection: Http1, scope: Scope, keeps_alive: bool) -> None:
        self.body = bytearray()  # What the app has yet to take.
        self.more_body = True
        self.keeps_alive = keeps_alive
        self.has_written = False
        self._connection = connection
        self._scope = scope
        self._has_asked = self._is_received = self._is_chunked = self._is_answered = False
        self._head = b""

    def start(self) -> None:
        self._task = self._connection.loop.create_task(self._run())
        self._connection.state.tasks.add(self._task)

    async def _run(self) -> None:
        try:
            await self._connection.app(self._scope, self._receive, self._send)
        except Exception:
            logger.exception("a request failed")
        finally:
            self._connection.state.tasks.discard(self._task)
            del self._task
            if not self._is_answered:
                self._connection.transport.close()

    async def _receive(self) -> Message:
        connection = self._connection
        while not connection.transport.is_closing():
            if self.body or not (self.more_body or self._is_received):
                body, self.body = self.body, bytearray()
                self._has_asked, self._is_received = True, not self.more_body
                return {"type": "http.request", "body": bytes(body), "more_body": self.more_body}
            self._ask_for_body()
            connection.transport.resume_reading()
            connection.news.clear()
            await connection.news.wait()
        return {"type": "http.disconnect"}

    def _ask_for_body(self) -> None:
        if not self._has_asked:
            self._has_asked = True
            if dict(self._scope["headers"]).get(b"expect", b"").lower() == b"100-continue":
                self._connection.transport.write(STATUS_LINES[100] + b"\r\n")

    async def _send(self, message: Message) -> None:
        """Waits until the client has taken most of what was sent before."""
        if message["type"] == "http.response.start":
            return self._keep_head(message)
        connection, more = self._connection, message.get("more_body", False)
        while not (connection.can_write or connection.transport.is_closing()):
            connection.news.clear()
            await connection.news.wait()
        if connection.transport.is_closing():
            return
        data = message.get("body", b"")
        if self._scope["method"] == "HEAD":
            data = b""
        elif self._is_chunked:
            data = b"%x\r\n%s\r\n" % (len(data), data) if data else b""
            data += b"" if more else b"0\r\n\r\n"
        connection.transport.write(self._head + data)
        self._head, self.has_written = b"", True
        if not more:
            self._is_answered = True
            connection.on_answered()

    def _keep_head(self, message: Message) -> None:
        """For the write of the body. Each is a system call and a packet, and wakes the client."""
        head = self._connection.head(message["status"], message["headers"])
        # In HTTP/1.0, the end of the connection marks that of such a body.
        if b"\ncontent-length:" not in head and self._scope["http_version"] == "1.1":
            self._is_chunked = True
            head += b"transfer-encoding: chunked\r\n"
        self._head = head + (b"\r\n" if self.keeps_alive else b"connection: close\r\n\r\n")
