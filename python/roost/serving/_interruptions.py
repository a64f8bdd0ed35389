"""Ends a wait because time is up or the client has left. A wait that is soon over costs a timer."""

import asyncio
import sys
from collections.abc import Callable
from types import TracebackType

from starlette.types import Receive

# Most answers are out before this, and so never need the task that watches for a departure.
UNWATCHED_SECONDS = 0.02


class Deadline:
    """Raises `error()` from whatever its block awaits after `seconds`."""

    def __init__(self, seconds: float, error: Callable[[], Exception]) -> None:
        self._seconds = seconds
        self._error = error
        self._is_interrupted = False

    def __enter__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        timer = task.get_loop().call_later(self._seconds, self._expire)
        self._pending: asyncio.TimerHandle | asyncio.Task[None] = timer

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._pending.cancel()
        if self._is_interrupted and kind is asyncio.CancelledError:
            if sys.version_info >= (3, 11) and self._task.uncancel():
                return  # The server has cancelled it too.
            raise self._error() from None

    def _expire(self) -> None:
        self._is_interrupted = True
        self._task.cancel()


class Departure(Deadline):
    """Raises `error()` if the client leaves. uvicorn cancels nothing by itself."""

    def __init__(self, receive: Receive, error: Callable[[], Exception]) -> None:
        super().__init__(UNWATCHED_SECONDS, error)
        self._receive = receive

    def _expire(self) -> None:
        self._pending = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        # After the body, the only message that can come is that of a disconnection.
        await self._receive()
        super()._expire()
