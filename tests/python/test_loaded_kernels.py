"""Kernels that no Session holds are unloaded, once there are many."""

import numpy as np

import roost
from support import counting, make_model, node

MOST_IDLE = 1024


def add_each(device, terms):
    """A scalar is built in, so each term has a kernel of its own. Returns a checked run."""
    feed = {"x": np.arange(5, dtype=np.int16)}
    nodes = [node("Add", f"x term{term}", f"y{term}") for term in terms]
    outputs = {f"y{term}": np.int16 for term in terms}
    weights = {f"term{term}": np.int16(term) for term in terms}
    session = roost.Session(make_model(nodes, feed, outputs, weights), device)

    def run():
        for term, y in zip(terms, session.run(feed), strict=True):
            assert np.array_equal(y.numpy(), feed["x"] + term)

    run()
    return run


def test_idle_kernels_are_unloaded_and_held_ones_stay(cuda):
    held, oldest = range(3001, 3006), range(3006, 3011)
    run_held = add_each(cuda, held)
    run_held()  # As a graph.
    add_each(cuda, oldest)
    add_each(cuda, range(4000, 4000 + MOST_IDLE))
    with counting(cuda) as change:
        add_each(cuda, [3011])
        add_each(cuda, oldest)
        add_each(cuda, held)
        run_held()
    assert change["kernels_compiled"] == 1 + len(oldest)
