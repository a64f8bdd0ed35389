"""An object in a process of its own, which is stopped between calls.

An engine's idle threads go on spinning, and would take CPUs from the engine that is timed next.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

Held = TypeVar("Held")
Result = TypeVar("Result")

_held: list[Any] = []


def _hold(make: Callable[[], object]) -> None:
    _held.clear()
    _held.append(make())


def _apply(function: Callable[[Any], Result]) -> Result:
    return function(_held[0])


class Here(Generic[Held]):
    """The same calls, in this process."""

    def hold(self, make: Callable[[], Held]) -> None:
        self.held = make()

    def call(self, function: Callable[[Held], Result]) -> Result:
        return function(self.held)


class Apart(Here[Held]):
    def __init__(self, process: ProcessPoolExecutor) -> None:
        self.process, self.pid = process, process.submit(os.getpid).result()

    def hold(self, make: Callable[[], Held]) -> None:
        self.awake(_hold, make)

    def call(self, function: Callable[[Held], Result]) -> Result:
        result: Result = self.awake(_apply, function)
        return result

    def awake(self, function: Callable[[Any], Result], argument: object) -> Result:
        os.kill(self.pid, signal.SIGCONT)
        result = self.process.submit(function, argument).result()
        os.kill(self.pid, signal.SIGSTOP)
        return result


@contextmanager
def apart() -> Iterator[Here[Any]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        place: Apart[Any] = Apart(process)
        try:
            yield place
        finally:
            os.kill(place.pid, signal.SIGCONT)
