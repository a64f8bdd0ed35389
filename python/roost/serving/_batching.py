"""Runs requests, joined along their first axis where that is allowed. Nothing is ever padded."""

import threading
import time
from collections.abc import Hashable, Sequence

import numpy as np

from roost._errors import Error
from roost._session import Session
from roost.serving._protocol import Arrays, InferRequest
from roost.serving._rows import Rows
from roost.serving._statistics import Statistics


def row_count(request: InferRequest) -> int:
    """The size of the first axis, or 0 if the inputs do not share one."""
    sizes = {len(array) if array.ndim else 0 for array in request.feed.values()}
    return sizes.pop() if len(sizes) == 1 else 0


def batch_key(request: InferRequest) -> Hashable:
    """Equal for requests that can be joined, if they have rows."""
    inputs = frozenset((name, x.dtype, x.shape[1:]) for name, x in request.feed.items())
    return inputs, request.outputs


class Runner:
    """Thread-safe."""

    def __init__(self, session: Session, rows: Rows, statistics: Statistics) -> None:
        self._session = session
        self._rows = rows
        self._statistics = statistics

    def run(
        self, requests: Sequence[InferRequest], cancel: threading.Event
    ) -> list[Arrays | Exception]:
        """What each request gives or raises."""
        if len(requests) > 1 and self._rows.are_independent(requests[0].feed):
            try:
                return [*self._run_joined(requests, cancel)]
            except (Error, MemoryError):
                pass  # Running each alone finds whose fault it is, and spares the others.
        results: list[Arrays | Exception] = []
        for request in requests:
            try:
                results.append(self._fetch(request.feed, [request], cancel))
            except (Error, MemoryError) as error:
                results.append(error)
        return results

    def _run_joined(
        self, requests: Sequence[InferRequest], cancel: threading.Event
    ) -> list[Arrays]:
        names = requests[0].feed
        feed = {name: np.concatenate([each.feed[name] for each in requests]) for name in names}
        outputs = self._fetch(feed, requests, cancel)
        results, start = [], 0
        for count in map(row_count, requests):
            results.append({name: array[start : start + count] for name, array in outputs.items()})
            start += count
        return results

    def _fetch(
        self, feed: Arrays, requests: Sequence[InferRequest], cancel: threading.Event
    ) -> Arrays:
        start = time.perf_counter_ns()
        # Naming the outputs would compile a plan that no warm-up has seen. Those not read stay put.
        tensors = self._session.run(feed, cancel=cancel)
        outputs = {name: tensors[name].numpy() for name in requests[0].outputs}
        size = sum(map(row_count, requests)) if self._rows.max_batch > 1 else 1
        self._statistics.record_run(len(requests), size or 1, time.perf_counter_ns() - start)
        return outputs
