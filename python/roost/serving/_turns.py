"""Long work on a message, in short steps that neither stop the event loop nor wait for each other.

Such work is a generator that yields before each step. Work that never yields costs no thread.
"""

import asyncio
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]

# What one step takes on. Each is a few milliseconds, during which it may hold the GIL.
STEP_BYTES = 2**17
STEP_ELEMENTS = 2**13

# More threads would only take the GIL from the event loop more often.
_thread = ThreadPoolExecutor(1, "roost-messages")


async def in_turns(steps: Steps[T]) -> T:
    result = _advance(steps)
    while not result:
        result = await asyncio.get_running_loop().run_in_executor(_thread, _advance, steps)
    return result[0]


def _advance(steps: Steps[T]) -> list[T]:
    try:
        next(steps)
    except StopIteration as end:
        return [end.value]
    return []
