"""Runs requests, joined along their first axis where that is allowed. Nothing is ever padded."""

import threading
from collections.abc import Hashable, Sequence

import numpy as np

from roost._errors import Error
from roost._session import Session
from roost.serving._protocol import Arrays, InferRequest
from roost.serving._rows import Rows


def row_count(request: InferRequest) -> int:
    """The size of the first axis, or 0 if the inputs do not share one."""
    sizes = {len(array) if array.ndim else 0 for array in request.feed.values()}
    return sizes.pop() if len(sizes) == 1 else 0


def batch_key(request: InferRequest) -> Hashable:
    """Equal for requests that can be joined, if they have rows."""
    inputs = frozenset((name, x.dtype, x.shape[1:]) for name, x in request.feed.items())
    return inputs, request.outputs


def run(
    session: Session, rows: Rows, requests: Sequence[InferRequest], cancel: threading.Event
) -> list[Arrays | Exception]:
    """What each request gives or raises."""
    if len(requests) > 1 and rows.are_independent(requests[0].feed):
        try:
            return [*run_joined(session, requests, cancel)]
        except (Error, MemoryError):
            pass  # Running each alone finds whose fault it is, and spares the others.
    results: list[Arrays | Exception] = []
    for request in requests:
        try:
            results.append(fetch(session, request.feed, request.outputs, cancel))
        except (Error, MemoryError) as error:
            results.append(error)
    return results


def run_joined(
    session: Session, requests: Sequence[InferRequest], cancel: threading.Event
) -> list[Arrays]:
    first = requests[0]
    feed = {name: np.concatenate([each.feed[name] for each in requests]) for name in first.feed}
    outputs = fetch(session, feed, first.outputs, cancel)
    results, start = [], 0
    for count in map(row_count, requests):
        results.append({name: array[start : start + count] for name, array in outputs.items()})
        start += count
    return results


def fetch(
    session: Session, feed: Arrays, outputs: tuple[str, ...], cancel: threading.Event
) -> Arrays:
    # Naming the outputs would compile a plan that no warm-up has seen. Those not read stay put.
    tensors = session.run(feed, cancel=cancel)
    return {name: tensors[name].numpy() for name in outputs}
