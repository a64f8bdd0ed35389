"""Which of a model's requests may be joined: those whose rows its graph proves independent."""

import logging
import threading
from collections import deque

import numpy as np

from roost import _core
from roost._session import Feed, Session
from roost._text import printable

logger = logging.getLogger("roost.serving")

# A proof is checked for each number of rows up to the largest batch.
MOST_ROWS = 2**16
MOST_ANALYSES = 32


class Rows:
    """Thread-safe. A graph is lowered for given shapes, so the answer may differ between them."""

    def __init__(self, name: str, session: Session, max_batch: int) -> None:
        self.max_batch = min(max_batch, MOST_ROWS)
        self._name = name
        self._session = session
        self._inputs = [value.name for value in session.inputs]
        self._analyses: deque[_core.RowAnalysis] = deque(maxlen=MOST_ANALYSES)
        self._lock = threading.Lock()
        for value in session.inputs + session.outputs:
            if value.shape is not None and (not value.shape or isinstance(value.shape[0], int)):
                self._give_up(f'"{value.name}" has no dynamic first axis')

    def decide_from(self, example: Feed) -> None:
        """Ends batching if the feed, which is known to be valid, could not be joined."""
        if self.max_batch > 1 and (obstacle := self._analysis(example)[0].obstacle):
            self._give_up(obstacle)

    def are_independent(self, feed: Feed) -> bool:
        # Any other name is a mistake, or overrides an initializer, which has no rows.
        if feed.keys() != set(self._inputs):
            return False
        analysis, is_new = self._analysis(feed)
        if analysis.obstacle and is_new:
            message = '"%s" is not batched for inputs of shapes %s: %s'
            logger.warning(message, self._name, self._shapes(feed), printable(analysis.obstacle))
        return not analysis.obstacle

    def _shapes(self, feed: Feed) -> list[list[int]]:
        return [list(np.shape(feed[name])) for name in self._inputs]

    def _analysis(self, feed: Feed) -> tuple[_core.RowAnalysis, bool]:
        """And whether its verdict is news."""
        shapes = self._shapes(feed)
        with self._lock:
            for analysis in self._analyses:
                if analysis.covers(shapes):
                    return analysis, False
        analysis = _core.analyze_rows(self._session._core, shapes, self.max_batch)
        with self._lock:
            is_new = all(analysis.obstacle != other.obstacle for other in self._analyses)
            self._analyses.appendleft(analysis)
        return analysis, is_new

    def _give_up(self, reason: str) -> None:
        if self.max_batch > 1:
            logger.warning('"%s" is not batched: %s', self._name, printable(reason))
        self.max_batch = 1
