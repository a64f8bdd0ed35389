"""Hands one model's requests to threads. All of its state belongs to the event loop."""

import asyncio
import functools
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from roost._session import Session
from roost.serving import _batching
from roost.serving._protocol import Arrays, InferRequest
from roost.serving._rows import Rows
from roost.serving._statistics import Statistics

# One computes while the other is staged or fetched. More would only make batches smaller.
CONCURRENT_RUNS = 2


@dataclass(frozen=True, eq=False)
class Job:
    request: InferRequest
    rows: int
    key: Hashable
    answer: asyncio.Future[Arrays]
    queued_at: int = field(default_factory=time.perf_counter_ns)


@dataclass(frozen=True, eq=False)
class Batch:
    jobs: list[Job]
    # Set when nobody waits for it any more. A Loop in a model may never end by itself.
    cancel: threading.Event = field(default_factory=threading.Event)


class Scheduler:
    """A free thread takes the oldest request, with those that can join it. None waits for company,
    so batches grow with the load and cost an idle server nothing.
    """

    def __init__(
        self, session: Session, rows: Rows, statistics: Statistics, on_batch: Callable[[int], None]
    ) -> None:
        self._runner = _batching.Runner(session, rows, statistics)
        self._queued = statistics.stages["queue"]
        self._rows = rows
        self._on_batch = on_batch
        self._threads = ThreadPoolExecutor(CONCURRENT_RUNS, "roost-serve")
        self._waiting: deque[Job] = deque()
        self._running: list[Batch] = []

    async def run(self, request: InferRequest) -> Arrays:
        answer = asyncio.get_running_loop().create_future()
        job = Job(request, _batching.row_count(request), _batching.batch_key(request), answer)
        self._waiting.append(job)
        self._start_runs()
        try:
            return await job.answer
        except asyncio.CancelledError:
            self._waiting = deque(other for other in self._waiting if other is not job)
            for batch in self._running:
                if all(other.answer.cancelled() for other in batch.jobs):
                    batch.cancel.set()
            raise

    def _start_runs(self) -> None:
        while self._waiting and len(self._running) < CONCURRENT_RUNS:
            batch = Batch(self._take_jobs())
            self._running.append(batch)
            self._on_batch(len(batch.jobs))
            for job in batch.jobs:
                self._queued.add(time.perf_counter_ns() - job.queued_at)
            requests = [job.request for job in batch.jobs]
            results = asyncio.get_running_loop().run_in_executor(
                self._threads, self._runner.run, requests, batch.cancel
            )
            results.add_done_callback(functools.partial(self._finish, batch))

    def _take_jobs(self) -> list[Job]:
        first = self._waiting.popleft()
        jobs, room = [first], self._rows.max_batch - first.rows
        if first.rows == 0 or room <= 0:
            return jobs
        others: deque[Job] = deque()
        for job in self._waiting:
            if 0 < job.rows <= room and job.key == first.key:
                jobs.append(job)
                room -= job.rows
            else:
                others.append(job)
        self._waiting = others
        return jobs

    def _finish(self, batch: Batch, results: asyncio.Future[list[Arrays | Exception]]) -> None:
        self._running.remove(batch)
        self._start_runs()
        for index, job in enumerate(batch.jobs):
            result = results.exception() or results.result()[index]
            if job.answer.cancelled():
                continue
            if isinstance(result, BaseException):
                job.answer.set_exception(result)
            else:
                job.answer.set_result(result)
