"""A Session as it is served: its warm-up, its bounded queue and its metrics."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from roost import _guessing
from roost._errors import Error
from roost._session import Feed, Session, ValueInfo
from roost.serving import _protocol
from roost.serving._layouts import Layouts
from roost.serving._metrics import Counts, Metrics
from roost.serving._options import Options
from roost.serving._protocol import Arrays, InferRequest, InferResponse
from roost.serving._rows import Rows
from roost.serving._scheduler import Scheduler
from roost.serving._statistics import Statistics
from roost.serving._transfer import refusal_for
from roost.serving._turns import Steps, in_turns

logger = logging.getLogger("roost.serving")

# Large enough to survive the strides of a common image model.
GUESSED_SIZE = 32
RETRY_SOON = {"Retry-After": "1"}

Writer = Callable[[str, InferRequest, Arrays], Steps[InferResponse]]


class Model:
    def __init__(self, name: str, session: Session, options: Options, metrics: Metrics) -> None:
        self.name = name
        self.metadata = _protocol.model_metadata(name, session)
        self.ready = False
        self.inputs = session.inputs
        self.outputs = tuple(value.name for value in session.outputs)
        self.layouts = Layouts(self.outputs)
        self._session = session
        self._max_queue = options.max_queue
        self._rows = Rows(name, session, options.max_batch)
        self._statistics = Statistics()
        self._counts = metrics.models[name] = Counts()
        self._scheduler = Scheduler(
            session, self._rows, self._statistics, self._counts.batches.observe
        )

    def configuration(self) -> dict[str, Any]:
        has_ranks = all(value.shape for value in self.inputs + self._session.outputs)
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

    def place_in_queue(self) -> "Place":
        """Held from before the body is read until the answer is sent, to bound memory."""
        place = Place(self._counts, self._statistics)
        if self.ready and self._counts.held < self._max_queue:
            return place
        with place:
            if not self.ready:
                raise HTTPException(503, f'model "{self.name}" is warming up', RETRY_SOON)
            full = f'the queue of model "{self.name}" is full, at {self._max_queue} requests'
            raise HTTPException(503, full, RETRY_SOON)

    async def infer(self, reading: Steps[InferRequest], write: Writer) -> InferResponse:
        stages, start = self._statistics.stages, time.perf_counter_ns()
        request = await in_turns(reading)
        stages["compute_input"].add(time.perf_counter_ns() - start)
        outputs = await self._scheduler.run(request)
        start = time.perf_counter_ns()
        answer = await in_turns(write(self.name, request, outputs))
        stages["compute_output"].add(time.perf_counter_ns() - start)
        return answer

    def _guessed_feeds(self) -> Iterator[Feed]:
        for rows in sorted({1, self._rows.max_batch}):
            shapes = _guessing.shapes(self.inputs, rows=rows, length=GUESSED_SIZE)
            yield {value.name: blank(value, shapes.get(value.name)) for value in self.inputs}


class Place:
    """Counts a request while it is held, and then how it ended."""

    def __init__(self, counts: Counts, statistics: Statistics) -> None:
        self._counts = counts
        self._statistics = statistics

    def __enter__(self) -> None:
        self._start = time.perf_counter_ns()
        self._counts.held += 1

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        counts, ns = self._counts, time.perf_counter_ns() - self._start
        counts.held -= 1
        counts.statuses[200 if error is None else refusal_for(error).status_code] += 1
        self._statistics.record_request(error is None, ns)
        if error is None:
            counts.seconds.observe(ns / 1e9)


def blank(value: ValueInfo, shape: _guessing.Shape | None) -> object:
    if shape is None:
        raise Error(f'"{value.name}" has no declared shape')
    element = "" if value.dtype.kind == "O" else int(_guessing.is_attention_mask(value))
    return np.full(shape, element, value.dtype)
