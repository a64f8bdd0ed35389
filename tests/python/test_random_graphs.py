"""Random graphs, each at several shapes on one Session. `--random-graphs N` runs more of them."""

import numpy as np
import onnxruntime
import pytest

import roost
from random_graph import RandomGraph
from random_sizes import RandomSizes
from roost import _testing
from support import counting


def plain_reference(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def check(seed, device):
    graph = RandomGraph(seed)
    model = graph.model()
    optimized, reference = roost.Session(model, device), plain_reference(model)
    sessions = {
        "optimized": optimized,
        "plain": _testing.with_diagnostics(optimized, optimize=False),
    }
    for number, feed in enumerate(graph.feeds()):
        answers = reference.run(None, feed)
        for name, session in sessions.items():
            for result, answer in zip(session.run(feed), answers, strict=True):
                tolerance = 1e-4 * max(1, abs(answer).max())
                np.testing.assert_allclose(
                    result.numpy(),
                    answer,
                    0,
                    tolerance,
                    err_msg=f"{name}, feed {number}",
                    strict=True,
                )


def test_random_graphs(device, pytestconfig):
    # A GPU spends a second on compiling for each graph.
    count = pytestconfig.getoption("--random-graphs") or (200 if device == "cpu" else 20)
    failures = []
    for seed in range(count):
        try:
            check(seed, device)
        except (AssertionError, roost.Error) as error:
            failures.append(f"seed {seed}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("seed", range(24))
def test_thirty_sizes_take_at_most_three_plans(device, seed):
    if device != "cpu" and seed >= 6:
        pytest.skip("a GPU spends a second on compiling for each graph")
    graph = RandomSizes(seed)
    session, reference = roost.Session(graph.model(), device), plain_reference(graph.model())
    with counting(device) as change:
        for feed in graph.feeds(30):
            result, answer = session.run(feed)[0].numpy(), reference.run(None, feed)[0]
            np.testing.assert_allclose(result, answer, 0, 1e-3, strict=True)
    assert change["plans_compiled"] <= 3
