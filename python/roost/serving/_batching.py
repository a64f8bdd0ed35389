"""Runs requests, joined along their first axis where that is allowed. Nothing is ever padded."""

import itertools
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost._errors import Error
from roost._session import Session
from roost.serving._protocol import Arrays, InferRequest
from roost.serving._rows import Rows
from roost.serving._statistics import Statistics
from roost.serving._tensors import SHORT_COPY_BYTES


def joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """They are row-major, and the first has rows."""
    first, rows = arrays[0], sum(map(len, arrays))
    if first.dtype.hasobject or first[:1].nbytes * rows > SHORT_COPY_BYTES * len(arrays):
        return np.concatenate(arrays)
    return np.ndarray(
        (rows, *first.shape[1:]), first.dtype, b"".join([x.tobytes() for x in arrays])
    )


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
                results.append(self._run_alone(request, cancel))
            except (Error, MemoryError) as error:
                # Its traceback would keep the requests, in a cycle with `results`.
                results.append(error.with_traceback(None))
        return results

    def _run_alone(self, request: InferRequest, cancel: threading.Event) -> Arrays:
        start = time.perf_counter_ns()
        outputs = self._fetch(request.feed, request.outputs, cancel)
        rows = request.rows if self._rows.max_batch > 1 else 1
        self._statistics.record_run(1, rows or 1, time.perf_counter_ns() - start)
        return outputs

    def _run_joined(
        self, requests: Sequence[InferRequest], cancel: threading.Event
    ) -> list[Arrays]:
        start, first = time.perf_counter_ns(), requests[0]
        feed = {name: joined([each.feed[name] for each in requests]) for name in first.feed}
        outputs = self._fetch(feed, first.outputs, cancel).items()
        bounds = [0, *itertools.accumulate(each.rows for each in requests)]
        self._statistics.record_run(len(requests), bounds[-1], time.perf_counter_ns() - start)
        return [
            {name: array[begin:end] for name, array in outputs}
            for begin, end in itertools.pairwise(bounds)
        ]

    def _fetch(self, feed: Arrays, names: Sequence[str], cancel: threading.Event) -> Arrays:
        # Naming the outputs would compile a plan that no warm-up has seen. Those not read stay put.
        tensors = self._session.run(feed, cancel=cancel)
        return {name: tensors[name].numpy() for name in names}
