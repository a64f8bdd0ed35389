"""The random ops. Every node has a seed unless the test is about that, so none fails by chance."""

import numpy as np
import pytest

import roost
from support import counting, make_model, node

COUNT = 40_000
ZEROS = np.zeros(COUNT, np.float32)


def session_of(nodes, x, device, weights=None):
    outputs = {name: np.float32 for one in nodes for name in one.output}
    return roost.Session(make_model(nodes, {"x": x}, outputs, weights), device)


def draw(op, x, device, inputs="x", **attributes):
    session = session_of([node(op, inputs, "y", seed=1.0, **attributes)], x, device)
    return session.run({"x": x})[0].numpy()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_distributions(dtype, device):
    x = ZEROS.astype(dtype)
    uniform = draw("RandomUniformLike", x, device, low=-1.0, high=3.0)
    normal = draw("RandomNormalLike", x, device, mean=2.0, scale=3.0)
    assert uniform.dtype == normal.dtype == dtype
    assert uniform.min() >= -1 and uniform.max() <= 3
    np.testing.assert_allclose(np.quantile(uniform, [0.25, 0.5, 0.75]), [0, 1, 2], atol=0.05)
    sigmas = np.quantile(normal, [0.02275, 0.15866, 0.5, 0.84134, 0.97725])
    np.testing.assert_allclose(sigmas, [-4, -1, 2, 5, 8], atol=0.15)
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.02


@pytest.mark.parametrize("op", ["RandomUniform", "RandomNormal"])
def test_a_given_shape_is_drawn_alike_on_every_device(op, device):
    ours, cpus = (draw(op, ZEROS, name, "", shape=[3, 50], dtype=11) for name in (device, "cpu"))
    assert (ours.shape, ours.dtype, len(np.unique(ours))) == ((3, 50), np.float64, 150)
    np.testing.assert_allclose(ours, cpus, atol=1e-9)


def test_bernoulli_and_multinomial(device):
    chances = np.float32([0, 0.3, 1])
    flips = draw("Bernoulli", chances + ZEROS[:, None], device)
    np.testing.assert_allclose(flips.mean(0), chances, atol=0.01)
    logits = np.float32([[0, np.log(3), -np.inf]])
    samples = draw("Multinomial", logits, device, sample_size=COUNT)
    assert (samples.shape, samples.dtype) == ((1, COUNT), np.int32)
    np.testing.assert_allclose(np.bincount(samples[0]) / COUNT, [0.25, 0.75], atol=0.01)


def test_training_dropout(device):
    nodes = [node("Dropout", "x ratio yes", "y kept", seed=1)]
    weights = {"ratio": np.float32(0.75), "yes": np.True_}
    y, kept = map(np.asarray, session_of(nodes, ZEROS, device, weights).run({"x": ZEROS + 1}))
    np.testing.assert_array_equal(y, kept * np.float32(4))
    assert kept.mean() == pytest.approx(0.25, abs=0.01)


def test_runs_nodes_and_sessions_differ_unless_seeded(device):
    nodes = [node("RandomUniformLike", "x", name) for name in "ab"]
    nodes.append(node("RandomUniformLike", "x", "seeded", seed=3.0))
    free, seeded = set(), set()
    for _ in range(2):
        session = session_of(nodes, ZEROS, device)
        for run in range(3):
            with counting(device) as change:
                a, b, c = (y.numpy().tobytes() for y in session.run({"x": ZEROS}))
            assert change["plans_compiled"] == (run == 0)
            free |= {a, b}
            seeded.add(c)
    assert (len(free), len(seeded)) == (12, 3)
