"""The threads behind `run_async`.

A ThreadPoolExecutor takes locks in its caller, which Ctrl-C can leave held, and in the child of a
fork it counts on threads that are gone. Here the caller makes two atomic calls, and each thread
ends when it finds no work.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from roost.onnxruntime._errors import Fail

Run = Callable[[], list[Any]]
Report = Callable[[list[Any], str], object]

# One run can be staged while another computes. Each one more would hold an arena of its own.
_MOST_RUNS = 2
_POLL_SECONDS = 0.002
# A Loop may never end, and by now it has its plans.
_FORK_PATIENCE_SECONDS = 10


class Background:
    """One session's runs, which start in order."""

    def __init__(self) -> None:
        self.reset()
        _process.queues.add(self)

    def reset(self) -> None:
        self._jobs: deque[tuple[Run, Report]] = deque()
        self._slots = [threading.Lock() for _ in range(_MOST_RUNS)]

    def submit(self, run: Run, report: Report) -> None:
        if _process.exiting:
            raise Fail("the run was not started, because Python is exiting")
        self._jobs.append((run, report))
        _thread.start_new_thread(self._work, ())

    def finish(self) -> None:
        while self._jobs or any(slot.locked() for slot in self._slots):
            self._work()  # Ctrl-C may have come between a job and its thread.
            time.sleep(_POLL_SECONDS)

    def _work(self) -> None:
        # Whoever frees a slot looks at the jobs again, so a thread that finds none free may end.
        while self._jobs:
            slot = next((slot for slot in self._slots if slot.acquire(blocking=False)), None)
            if slot is None:
                return
            try:
                self._do_one()
            finally:
                slot.release()

    def _do_one(self) -> None:
        try:
            run, report = self._jobs.popleft()
        except IndexError:
            return
        with _process.fork_gate:
            _process.running.add(threading.get_ident())
        try:
            results, message = run(), ""
        except Exception as error:
            results, message = [], str(error)
        finally:
            _process.running.discard(threading.get_ident())
        try:
            report(results, message)
        except BaseException:  # The jobs behind it must still run.
            sys.excepthook(*sys.exc_info())


class _Process:
    def __init__(self) -> None:
        self.queues: weakref.WeakSet[Background] = weakref.WeakSet()
        self.running: set[int] = set()
        self.fork_gate = threading.Lock()
        self.exiting = False

    def before_fork(self) -> None:
        """A run may hold its session's locks, which nothing in the child would release."""
        self.fork_gate.acquire()
        deadline = time.monotonic() + _FORK_PATIENCE_SECONDS
        while self.running and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def start_child(self) -> None:
        """The waiting runs are the parent's to report."""
        self.running.clear()
        self.fork_gate.release()
        for queue in self.queues:
            queue.reset()

    def finish(self) -> None:
        """Runs that were accepted get their callbacks, unless Ctrl-C ended the program."""
        self.exiting = True
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            for queue in list(self.queues):
                queue.finish()


_process = _Process()
atexit.register(_process.finish)
os.register_at_fork(
    before=_process.before_fork,
    after_in_parent=_process.fork_gate.release,
    after_in_child=_process.start_child,
)
