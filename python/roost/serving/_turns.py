"""Long work on a message, in short steps that neither stop the event loop nor wait for each other.

Such work is a generator that yields before each step. Work that never yields costs no thread.
"""

import asyncio
import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, cast

T = TypeVar("T")
Steps = Generator[None, None, T]

# What one step takes on. Each is a few milliseconds, during which it may hold the GIL.
STEP_BYTES = 2**17
STEP_ELEMENTS = 2**14
# Several steps make a turn, since waking the thread has a cost of its own.
TURN_SECONDS = 0.025

# More threads would only take the GIL from the event loop more often.
_thread = ThreadPoolExecutor(1, "roost-messages")


async def in_turns(steps: Steps[T]) -> T:
    try:
        next(steps)
    except StopIteration as end:
        return cast(T, end.value)
    loop, result = asyncio.get_running_loop(), list[T]()
    while not result:
        result = await loop.run_in_executor(_thread, _take_turn, steps)
    return result[0]


def _take_turn(steps: Steps[T]) -> list[T]:
    """At least one step. Gives the result, if that was the last."""
    deadline = time.monotonic() + TURN_SECONDS
    try:
        next(steps)
        while time.monotonic() < deadline:
            next(steps)
    except StopIteration as end:
        return [end.value]
    return []
