"""uvicorn's HTTP connection, with a bound on all that a client can make it wait for or keep."""

import asyncio
import resource
import time

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# For a request's headers, for any progress with an answer, and for all of a client's delays
# after SIGTERM.
STALL_SECONDS = 20.0
MOST_CONNECTIONS = 2048
MOST_HEADER_BYTES = 2**16
MOST_PIPELINED = 128


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._active_at = self._checked_at = time.monotonic()
        self._headers_since: float | None = self._active_at
        self._header_bytes = 0
        self._unsent_since: float | None = None
        self._grace: float | None = None
        self._check_later()
        # The other half is for models' files, drivers, and connections that are being accepted.
        most = min(MOST_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        if len(self.connections) > most:
            self._make_room(most)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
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
        self._grace = STALL_SECONDS
        super().shutdown()

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _waits_for_client(self) -> bool:
        return self._is_idle() or self.cycle.more_body or self._unsent_since is not None

    def _check_later(self) -> None:
        """A slow tick costs a busy connection less than timers for each request would."""
        self._timer = self.loop.call_later(STALL_SECONDS / 20, self._check)

    def _check(self) -> None:
        now = time.monotonic()
        sending = self.transport.get_write_buffer_size() > 0
        self._unsent_since = (self._unsent_since or now) if sending else None
        if self._grace is not None and self._waits_for_client():
            self._grace -= now - self._checked_at
        self._checked_at = now
        waited = now - min(self._headers_since or now, self._unsent_since or now)
        if waited > STALL_SECONDS or (self._grace is not None and self._grace < 0):
            self._drop()
        else:
            self._check_later()

    def _make_room(self, most: int) -> None:
        """Refusing the newcomer would let silent connections lock out health checks."""
        spare = [
            each
            for each in self.connections
            if isinstance(each, Connection) and each._waits_for_client()
        ]
        # A few are ordinary clients that have just connected. Many are not.
        silent = [each for each in spare if each._headers_since]
        min(silent if len(silent) > most // 4 else spare, key=lambda each: each._active_at)._drop()

    def _drop(self) -> None:
        """`close` would wait until the client has read what is left."""
        self.connections.discard(self)
        self.transport.abort()
