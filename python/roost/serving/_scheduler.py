"""Hands one model's requests from the event loop to threads, and their results back."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from roost._session import Session
from roost.serving import _batching
from roost.serving._protocol import Arrays, InferRequest
from roost.serving._rows import Rows
from roost.serving._statistics import Statistics

# One computes while the other is staged or fetched. More would only make batches smaller.
CONCURRENT_RUNS = 2
# A thread waits this long for more work, since the executor is slow to hand it any.
LINGER_SECONDS = 0.1


@dataclass(eq=False, slots=True)
class Job:
    request: InferRequest
    answer: asyncio.Future[Arrays]
    queued_at: int


@dataclass(eq=False, slots=True)
class Batch:
    jobs: list[Job]
    started_at: int
    # Set when nobody waits for it any more. A Loop in a model may never end by itself.
    cancel: threading.Event = field(default_factory=threading.Event)


class Scheduler:
    """A free thread takes the oldest request, with those that can join it. None waits for company
    beyond the event loop's turn, so batches grow with the load and cost an idle server nothing.

    A thread takes its next batch itself, so the device does not wait for a busy event loop.
    """

    def __init__(
        self, session: Session, rows: Rows, statistics: Statistics, on_batch: Callable[[int], None]
    ) -> None:
        self._runner = _batching.Runner(session, rows, statistics)
        self._queued = statistics.stages["queue"]
        self._rows = rows
        self._on_batch = on_batch
        self._threads = ThreadPoolExecutor(CONCURRENT_RUNS, "roost-serve")
        self._will_wake = False
        self._lock = threading.Lock()  # Guards the queue, the batches and the workers.
        self._has_work = threading.Condition(self._lock)
        self._waiting: deque[Job] = deque()
        self._running: list[Batch] = []
        self._workers = 0

    async def run(self, request: InferRequest) -> Arrays:
        answer: asyncio.Future[Arrays] = asyncio.Future()
        with self._lock:
            self._waiting.append(Job(request, answer, time.perf_counter_ns()))
        if len(self._waiting) >= self._rows.max_batch:
            self._wake()
        elif not self._will_wake:
            # A thread that took this request now would leave behind those that came with it.
            self._will_wake = True
            answer.get_loop().call_soon(self._wake)
        try:
            return await answer
        except asyncio.CancelledError:
            self._drop_cancelled()
            raise
        finally:
            del answer  # Its exception would keep this frame, and so the request, in a cycle.

    def _wake(self) -> None:
        self._will_wake = False
        with self._lock:
            wanted = min(CONCURRENT_RUNS, len(self._running) + len(self._waiting))
            while self._workers < wanted:
                self._threads.submit(self._work)
                self._workers += 1
            self._has_work.notify()

    def _drop_cancelled(self) -> None:
        with self._lock:
            self._waiting = deque(job for job in self._waiting if not job.answer.cancelled())
            for batch in self._running:
                if all(job.answer.cancelled() for job in batch.jobs):
                    batch.cancel.set()

    def _work(self) -> None:
        while batch := self._next_batch():
            try:
                results = self._runner.run([job.request for job in batch.jobs], batch.cancel)
            except Exception as error:
                results = [error] * len(batch.jobs)
            with self._lock:
                self._running.remove(batch)
            with contextlib.suppress(RuntimeError):  # The server has ended.
                batch.jobs[0].answer.get_loop().call_soon_threadsafe(self._finish, batch, results)

    def _next_batch(self) -> Batch | None:
        with self._lock:
            if not self._has_work.wait_for(lambda: self._waiting, LINGER_SECONDS):
                self._workers -= 1
                return None
            self._running.append(batch := Batch(self._take_jobs(), time.perf_counter_ns()))
            if self._waiting:
                self._has_work.notify()
            return batch

    def _take_jobs(self) -> list[Job]:
        jobs = [self._waiting.popleft()]
        first = jobs[0].request
        room = self._rows.max_batch - first.rows
        if first.rows == 0 or room <= 0:
            return jobs
        others: deque[Job] = deque()
        for job in self._waiting:
            if 0 < job.request.rows <= room and job.request.key == first.key:
                jobs.append(job)
                room -= job.request.rows
            else:
                others.append(job)
        self._waiting = others
        return jobs

    def _finish(self, batch: Batch, results: Sequence[Arrays | Exception]) -> None:
        self._on_batch(len(batch.jobs))
        for job, result in zip(batch.jobs, results, strict=True):
            self._queued.add(batch.started_at - job.queued_at)
            if job.answer.cancelled():
                continue
            if isinstance(result, Exception):
                job.answer.set_exception(result)
            else:
                job.answer.set_result(result)
