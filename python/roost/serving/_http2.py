"""An HTTP/2 connection without TLS, on h2, that gives each stream to an ASGI app.

uvicorn's own acknowledges and buffers whatever it is given, so a client that reads nothing would
not make the app wait.
"""

import asyncio
import contextlib
import logging
import time
import urllib.parse
from collections.abc import Callable, Coroutine
from typing import Any

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes
from hyperframe.frame import GoAwayFrame
from starlette.types import Message, Receive, Scope, Send
from uvicorn.server import ServerState

from roost.serving import _connection
from roost.serving._connection import MOST_HEADER_BYTES, Connection
from roost.serving._grpc import SHUTTING_DOWN

logger = logging.getLogger("roost.serving")

App = Callable[[Scope, Receive, Send], Coroutine[Any, Any, None]]

MOST_STREAMS = 128
# What a client may send before the app has taken it.
STREAM_WINDOW = 2**19
CONNECTION_WINDOW = 2**20
# Frames of a few bytes each are slow to parse, so the other connections get turns between slices.
SLICE_BYTES = 2**13
TURN_SECONDS = 0.002
TURN_BYTES = 2**18
FRAME_BYTES = 2**14


class Http2(asyncio.Protocol, Connection):
    def __init__(self, app: App, state: ServerState, keep_alive_seconds: float) -> None:
        self.connections = state.connections
        self.loop = asyncio.get_running_loop()
        # The app's headers are known to be right, and `Stream` checks what it uses of a request's.
        self.h2 = H2Connection(
            H2Configuration(
                client_side=False,
                validate_inbound_headers=False,
                normalize_inbound_headers=False,
                validate_outbound_headers=False,
                normalize_outbound_headers=False,
            )
        )
        self.can_write = True
        self._app = app
        self._tasks = state.tasks
        self._keep_alive_seconds = keep_alive_seconds
        self._streams: dict[int, Stream] = {}
        self._unparsed = memoryview(b"")
        self._outgoing, self._unflushed = b"", 0
        self._will_flush = self._has_ended = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport
        self._start_watching()
        self.h2.initiate_connection()
        self.h2.update_settings(
            {
                SettingCodes.MAX_CONCURRENT_STREAMS: MOST_STREAMS,
                SettingCodes.INITIAL_WINDOW_SIZE: STREAM_WINDOW,
            }
        )
        self.h2.increment_flow_control_window(CONNECTION_WINDOW)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_watching()
        self._cancel_streams()

    def data_received(self, data: bytes) -> None:
        if not self._has_ended:
            self._unparsed = memoryview(bytes(self._unparsed) + data)
            self._parse()

    def pause_writing(self) -> None:
        """Reading stops too, or the replies to a client's pings would pile up."""
        self.can_write = False
        self.transport.pause_reading()

    def resume_writing(self) -> None:
        self.can_write, self._unsent_since = True, None
        self._wake_senders()
        self.loop.call_soon(self._parse)

    def shutdown(self) -> None:
        self._start_grace()
        # After its own GOAWAY, h2 would send nothing more for the streams that are open.
        self._flush(GoAwayFrame(0, self.h2.highest_inbound_stream_id).serialize())
        for stream in self._streams.values():
            stream.announce_shutdown()
        if not self._streams:
            self._close()

    def flush_soon(self) -> None:
        """One write then carries the frames of all that happens in this turn of the event loop."""
        if not self._will_flush:
            self._will_flush = True
            self.loop.call_soon(self._flush)

    async def pace(self, sent: int) -> None:
        """Lets data reach the socket, which may be full, before much more is made."""
        self.flush_soon()
        self._unflushed += sent
        if self._unflushed > TURN_BYTES:
            await asyncio.sleep(0)

    def _flush(self, more: bytes = b"") -> None:
        self._will_flush, self._unflushed = False, 0
        data, self._outgoing = self._outgoing + self.h2.data_to_send() + more, b""
        if data and not (self._has_ended or self.transport.is_closing()):
            self.transport.write(data)

    def _parse(self) -> None:
        deadline = time.monotonic() + TURN_SECONDS
        while self._unparsed and time.monotonic() < deadline and not self.transport.is_closing():
            data, self._unparsed = self._unparsed[:SLICE_BYTES], self._unparsed[SLICE_BYTES:]
            self._outgoing += self.h2.data_to_send()
            try:
                happened = self.h2.receive_data(bytes(data))
                for event in happened:
                    self._handle(event)
            except (H2Error, ValueError):
                return self._close()
            self._outgoing += (reply := self.h2.data_to_send())
            # Until a block of headers has ended, nothing can happen.
            self._header_bytes = 0 if happened or reply else self._header_bytes + len(data)
            if self._header_bytes > MOST_HEADER_BYTES:
                return self._drop()
        self.flush_soon()
        if self.transport.is_closing() or not self.can_write:
            return
        if self._unparsed:
            self.transport.pause_reading()
            self.loop.call_soon(self._parse)
        elif not self.transport.is_reading():
            self.transport.resume_reading()

    def _handle(self, event: events.Event) -> None:
        stream = self._streams.get(getattr(event, "stream_id", 0))
        if isinstance(event, events.RequestReceived):
            self._open(event)
        elif isinstance(event, events.DataReceived):
            if stream:
                self._active_at = time.monotonic()
                stream.take(event.data, event.flow_controlled_length)
            else:
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, events.StreamEnded) and stream:
            stream.end_request()
        elif isinstance(event, events.StreamReset) and stream:
            stream.task.cancel()
        elif isinstance(event, events.WindowUpdated | events.RemoteSettingsChanged):
            self._wake_senders()
        elif isinstance(event, events.ConnectionTerminated):
            self._close()

    def _open(self, event: events.RequestReceived) -> None:
        # h2 does not count the streams that were reset, whose tasks may not have ended yet.
        if self._grace is not None or len(self._streams) >= 2 * MOST_STREAMS:
            return self.reset(event.stream_id, ErrorCodes.REFUSED_STREAM)
        self._headers_since, self._active_at = None, time.monotonic()
        stream = self._streams[event.stream_id] = Stream(self, event, self._app)
        self._tasks.add(stream.task)
        stream.task.add_done_callback(lambda _: self._finish(stream))

    def reset(self, stream_id: int, code: ErrorCodes) -> None:
        with contextlib.suppress(H2Error):  # It has ended already.
            self.h2.reset_stream(stream_id, code)

    def _finish(self, stream: "Stream") -> None:
        self._tasks.discard(stream.task)
        del self._streams[stream.id]
        self._active_at = time.monotonic()
        stream.close()
        self.flush_soon()
        if self._grace is not None and not self._streams and not self.transport.is_closing():
            # Were it closed, the client's next frame would make the kernel drop what is unsent.
            self._flush()
            self._has_ended = True
            self.transport.write_eof()

    def _wake_senders(self) -> None:
        for stream in self._streams.values():
            stream.wake()

    def _cancel_streams(self) -> None:
        for stream in self._streams.values():
            stream.task.cancel()

    def _waits_for_client(self) -> bool:
        return all(stream.is_waiting() for stream in self._streams.values())

    def _check(self) -> None:
        now = time.monotonic()
        for stream in self._streams.values():
            if now - (stream.blocked_since or now) > _connection.STALL_SECONDS:
                stream.task.cancel()
        if not self._streams and now - self._active_at > self._keep_alive_seconds:
            self.shutdown()
        super()._check()

    def _close(self) -> None:
        self._flush()
        self._cancel_streams()
        self.transport.close()


class Stream:
    """One request. Its task is cancelled if the client leaves."""

    def __init__(self, connection: Http2, request: events.RequestReceived, app: App) -> None:
        self.id = request.stream_id
        self.blocked_since: float | None = None
        self._connection = connection
        self._h2 = connection.h2
        self._scope = scope_of(request.headers)
        self._body = bytearray()
        self._unacknowledged = 0
        self._more_body = True
        self._has_news = self._has_trailers = self._is_answered = False
        self._waiters: list[asyncio.Future[None]] = []
        self.task = connection.loop.create_task(app(self._scope, self._receive, self._send))

    def take(self, data: bytes, window_bytes: int) -> None:
        self._body += data
        self._unacknowledged += window_bytes
        self._tell_receiver()

    def end_request(self) -> None:
        self._more_body = False
        self._tell_receiver()

    def announce_shutdown(self) -> None:
        self._scope[SHUTTING_DOWN] = True
        if self._more_body:
            self._tell_receiver()

    def wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def is_waiting(self) -> bool:
        return self.blocked_since is not None or (bool(self._waiters) and self._more_body)

    def close(self) -> None:
        error = None if self.task.cancelled() else self.task.exception()
        # h2 raises if the client resets the stream just before the app sends.
        if error and not isinstance(error, H2Error):
            logger.error("a request failed", exc_info=error)
        if not self._is_answered:
            self._connection.reset(self.id, ErrorCodes.CANCEL)
        elif self._more_body:
            self._connection.reset(self.id, ErrorCodes.NO_ERROR)
        self._acknowledge()

    def _tell_receiver(self) -> None:
        self._has_news = True
        self.wake()

    def _acknowledge(self) -> None:
        if self._unacknowledged:
            self._h2.acknowledge_received_data(self._unacknowledged, self.id)
            self._unacknowledged = 0

    async def _wait(self) -> None:
        self._waiters.append(waiter := self._connection.loop.create_future())
        try:
            await waiter
        finally:
            self._waiters.remove(waiter)

    async def _receive(self) -> Message:
        while not self._has_news:
            self._connection.flush_soon()
            await self._wait()
        body, self._body, self._has_news = bytes(self._body), bytearray(), False
        self._acknowledge()
        return {"type": "http.request", "body": body, "more_body": self._more_body}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._has_trailers = message.get("trailers", False)
            status = (b":status", b"%d" % message["status"])
            self._h2.send_headers(self.id, [status, *message["headers"]])
            return  # They go with whatever is next.
        if message["type"] == "http.response.trailers":
            self._h2.send_headers(self.id, message["headers"], end_stream=True)
            self._is_answered = True
        else:
            if self._scope["method"] != "HEAD":
                await self._send_data(message.get("body", b""))
            if not (message.get("more_body") or self._has_trailers):
                self._h2.end_stream(self.id)
                self._is_answered = True
        self._connection.flush_soon()

    async def _send_data(self, data: bytes) -> None:
        """Returns when the client's window has taken it, and little is left for the socket."""
        start = 0
        while start < len(data):
            room = min(self._h2.local_flow_control_window(self.id), FRAME_BYTES)
            if room <= 0 or not self._connection.can_write:
                self.blocked_since = self.blocked_since or time.monotonic()
                await self._wait()
                continue
            self.blocked_since = None
            self._h2.send_data(self.id, data[start : start + room])
            start += room
            await self._connection.pace(min(room, len(data)))


def scope_of(fields: Any) -> Scope:
    named = dict(fields)
    raw_path, _, query = named.get(b":path", b"").partition(b"?")
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "2",
        "method": named.get(b":method", b"").decode("latin-1"),
        "path": urllib.parse.unquote(raw_path.decode("latin-1")),
        "query_string": query,
        "headers": [field for field in fields if not field[0].startswith(b":")],
        "extensions": {"http.response.trailers": {}},
    }
