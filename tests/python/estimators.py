"""A small table to train on, and a check of a trained model through the drop-in."""

import numpy as np

import roost.onnxruntime
from roost import _core
from support import normal, reference_session

X = normal((160, 5))
Y = X[:, 0] * X[:, 1] + X[:, 2]
NAMES = np.array(["ant", "bee", "émeu"], object)[np.digitize(Y, [-0.5, 0.5])]
WORDS = np.array(["red", "green", "blue", "grey"], object)[np.digitize(X[:, 2], [-1, 0, 1])]


def with_gaps(x):
    return np.where(np.random.default_rng(1).random(x.shape) < 0.15, np.float32("nan"), x)


def assert_equivalent(result, expected):
    assert type(result) is type(expected)
    if isinstance(expected, list):
        assert [row.keys() for row in result] == [row.keys() for row in expected]
        result, expected = (
            np.array([[row[key] for key in sorted(row)] for row in maps])
            for maps in (result, expected)
        )
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
    else:
        assert result.tolist() == expected.tolist()


def assert_agrees(model, feed, device):
    """In types and results. Returns Roost's."""
    model = model.SerializeToString()
    _core.set_overrides(device, None)
    try:
        ours = roost.onnxruntime.InferenceSession(model)
    finally:
        _core.set_overrides(None, None)
    reference = reference_session(model)
    ports = [
        [(port.name, port.type) for port in session.get_inputs() + session.get_outputs()]
        for session in (ours, reference)
    ]
    assert ports[0] == ports[1]
    results = ours.run(None, feed)
    for result, expected in zip(results, reference.run(None, feed), strict=True):
        assert_equivalent(result, expected)
    return results
