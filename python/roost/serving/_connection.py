"""What bounds a connection of either version of HTTP: how long it may stall, and their number."""

import abc
import asyncio
import resource
import time
from typing import Any

# For a request's headers, for any progress with an answer, and for all of a client's delays
# after SIGTERM.
STALL_SECONDS = 20.0
MOST_CONNECTIONS = 2048
MOST_HEADER_BYTES = 2**16


class Connection(abc.ABC):
    """One of the `connections` of a uvicorn server, which calls `shutdown`."""

    connections: set[Any]
    loop: asyncio.AbstractEventLoop
    transport: asyncio.Transport

    def _start_watching(self) -> None:
        self._active_at = self._checked_at = time.monotonic()
        self._headers_since: float | None = self._active_at
        self._header_bytes = 0
        self._unsent_since: float | None = None
        self._grace: float | None = None
        self.connections.add(self)
        self._check_later()
        # The other half is for models' files, drivers, and connections that are being accepted.
        most = min(MOST_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        if len(self.connections) > most:
            self._make_room(most)

    def _stop_watching(self) -> None:
        self._timer.cancel()
        self.connections.discard(self)

    def _start_grace(self) -> None:
        self._grace = STALL_SECONDS

    @abc.abstractmethod
    def _waits_for_client(self) -> bool:
        """Whether nothing on it is waiting for the server."""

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
        spare: list[Connection] = [each for each in self.connections if each._waits_for_client()]
        # A few are ordinary clients that have just connected. Many are not.
        silent = [each for each in spare if each._headers_since]
        min(silent if len(silent) > most // 4 else spare, key=lambda each: each._active_at)._drop()

    def _drop(self) -> None:
        """`close` would wait until the client has read what is left."""
        self.connections.discard(self)
        self.transport.abort()
