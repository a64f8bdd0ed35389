"""A Session as it is served: its warm-up, its bounded queue and its metrics."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from roost._errors import Error
from roost._session import Feed, Session, ValueInfo
from roost.serving import _protocol
from roost.serving._metrics import Metrics
from roost.serving._options import Options
from roost.serving._rows import Rows
from roost.serving._scheduler import Scheduler
from roost.serving._statistics import Statistics
from roost.serving._turns import Steps, T, in_turns

logger = logging.getLogger("roost.serving")

# Large enough to survive the strides of a common image model.
GUESSED_SIZE = 32
RETRY_SOON = {"Retry-After": "1"}


class Model:
    def __init__(self, name: str, session: Session, options: Options, metrics: Metrics) -> None:
        self.name = name
        self.metadata = _protocol.model_metadata(name, session)
        self.ready = False
        self._session = session
        self._inputs = session.inputs
        self._outputs = [value.name for value in session.outputs]
        self._max_queue = options.max_queue
        self._rows = Rows(name, session, options.max_batch)
        self._statistics = Statistics()
        self._scheduler = Scheduler(
            session, self._rows, self._statistics, metrics.batches.labels(name).observe
        )
        self._held = 0
        self._requests = metrics.requests
        self._seconds = metrics.seconds.labels(name)
        metrics.held.labels(name).set_function(lambda: self._held)

    def configuration(self) -> dict[str, Any]:
        has_ranks = all(value.shape for value in self._inputs + self._session.outputs)
        most = self._rows.max_batch
        return _protocol.model_configuration(self.metadata, most if has_ranks and most > 1 else 0)

    def statistics(self) -> dict[str, Any]:
        return {"name": self.name, "version": _protocol.VERSION, **self._statistics.report()}

    def warm_up(self, feeds: Sequence[Feed]) -> None:
        """With no feeds it guesses, and a model may refuse a guess."""
        try:
            for feed in feeds or self._guessed_feeds():
                self._session.warmup(feed)
                self._rows.decide_from(feed)
        except Error as error:
            if feeds:
                raise Error(f'cannot warm up "{self.name}": {error}') from None
            logger.warning(
                '"%s" needs a warm-up feed, or its first request will compile. A guess gave: %s',
                self.name,
                error,
            )
        self.ready = True

    @contextlib.contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Held from before the body is read until the answer is sent, to bound memory."""
        start, status = time.perf_counter_ns(), 500
        self._held += 1
        try:
            if not self.ready:
                raise HTTPException(503, f'model "{self.name}" is warming up', RETRY_SOON)
            if self._held > self._max_queue:
                full = f'the queue of model "{self.name}" is full, at {self._max_queue} requests'
                raise HTTPException(503, full, RETRY_SOON)
            yield
            status = 200
            self._seconds.observe((time.perf_counter_ns() - start) / 1e9)
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        except TimeoutError:
            status = 408  # The answer has begun, so its client learns only that it was cut short.
        finally:
            self._held -= 1
            self._statistics.record_request(status == 200, time.perf_counter_ns() - start)
            self._requests.labels(self.name, status).inc()

    async def infer(self, body: memoryview, header_length: str | None) -> _protocol.InferResponse:
        if header_length == "0":
            reading = _protocol.read_raw_request(body, self._inputs, self._outputs)
        else:
            reading = _protocol.read_request(body, header_length, self._outputs)
        try:
            request = await self._timed("compute_input", reading)
            outputs = await self._scheduler.run(request)
            writing = _protocol.write_response(self.name, request, outputs)
            return await self._timed("compute_output", writing)
        except Error as error:
            raise HTTPException(400, str(error)) from None

    async def _timed(self, stage: str, steps: Steps[T]) -> T:
        start = time.perf_counter_ns()
        result = await in_turns(steps)
        self._statistics.stages[stage].add(time.perf_counter_ns() - start)
        return result

    def _guessed_feeds(self) -> Iterator[Feed]:
        yield {value.name: blank(value, 1) for value in self._session.inputs}
        if (rows := self._rows.max_batch) > 1:
            yield {value.name: blank(value, rows) for value in self._session.inputs}


def blank(value: ValueInfo, rows: int) -> object:
    if value.shape is None:
        raise Error(f'"{value.name}" has no declared shape')
    shape = [
        size if isinstance(size, int) else GUESSED_SIZE if axis else rows
        for axis, size in enumerate(value.shape)
    ]
    return np.full(shape, "" if value.dtype.kind == "O" else 0, value.dtype)
