"""Ends a wait because time is up or the client has left."""

import asyncio
import sys
import time
from collections.abc import Callable
from types import TracebackType

from starlette.types import Receive

# Most answers are out before this, and so never need the task that watches for a departure.
UNWATCHED_SECONDS = 0.1
TICK_SECONDS = 0.02

# Each event loop's open deadlines. They share a tick, which costs less than a timer for each.
_open: dict[asyncio.AbstractEventLoop, set["Deadline"]] = {}


def _tick(loop: asyncio.AbstractEventLoop) -> None:
    now, deadlines = time.monotonic(), _open[loop]
    for deadline in [each for each in deadlines if each._due <= now]:
        deadlines.remove(deadline)
        deadline._expire()
    if deadlines:
        loop.call_later(TICK_SECONDS, _tick, loop)
    else:
        del _open[loop]


class Deadline:
    """Raises `error()` from whatever its block awaits after `seconds`, or up to a tick later."""

    _is_interrupted = False
    _watcher: asyncio.Task[None] | None = None

    def __init__(self, seconds: float, error: Callable[[], Exception]) -> None:
        self._due = time.monotonic() + seconds
        self._error = error

    def __enter__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task, loop = task, task.get_loop()
        if loop not in _open:
            _open[loop] = set()
            loop.call_later(TICK_SECONDS, _tick, loop)
        self._others = _open[loop]
        self._others.add(self)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._others.discard(self)
        if self._watcher:
            self._watcher.cancel()
        if self._is_interrupted and kind is asyncio.CancelledError:
            if sys.version_info >= (3, 11) and self._task.uncancel():
                return  # The server has cancelled it too.
            raise self._error() from None

    def _expire(self) -> None:
        self._is_interrupted = True
        self._task.cancel()


class Departure(Deadline):
    """Raises `error()` if the client leaves. An ASGI server need not cancel anything."""

    def __init__(self, receive: Receive, error: Callable[[], Exception]) -> None:
        super().__init__(UNWATCHED_SECONDS, error)
        self._receive = receive

    def _expire(self) -> None:
        self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        # After the body, the only message that can come is that of a disconnection.
        await self._receive()
        super()._expire()
