"""The ops whose results have a size that depends on data."""

import numpy as np
import pytest

import roost
from single_op import floats, integers, ints, one_node
from support import counting, crossing, make_model, node, normal


def boxes(images, count):
    corners = np.random.default_rng(0).uniform(0, 10, (images, count, 2))
    return np.concatenate([corners, corners + normal(corners.shape) * 3], 2).astype(np.float32)


def suppression(count, *limits, **attributes):
    scores = normal((2, 3, count))
    return one_node("NonMaxSuppression", boxes(2, count), scores, *limits, **attributes)


def unique(x, **attributes):
    return one_node("Unique", x, outputs="y first inverse counts", **attributes)


@pytest.mark.parametrize(
    "case",
    [
        one_node("NonZero", integers(0, 2, (3, 5, 700), np.float32)),
        one_node("NonZero", np.zeros((4, 3), bool)),
        one_node("NonZero", np.zeros((4, 0), np.int32)),
        one_node("NonZero", ints(0, 4, 0, 1)),
        one_node("Compress", normal((4, 9)), integers(0, 2, 7, bool), axis=-1),
        one_node("Compress", normal((4, 9)), integers(0, 2, 36, bool)),
        one_node("Compress", normal((4, 9)), np.zeros(4, bool), axis=0),
        unique(integers(-50, 50, (30, 100))),
        unique(integers(-50, 50, 300, np.float32), sorted=0),
        unique(integers(0, 2, (2, 40, 2)), axis=1),
        unique(integers(0, 3, (40, 2)), axis=0, sorted=0),
        unique(integers(0, 2, (60, 5), np.float32), axis=0),
        unique(integers(0, 2, (4, 5001))[[2, 0, 3, 2, 1, 0]], axis=0),
        unique(np.zeros(0, np.float32)),
        suppression(200, ints(2**63 - 1), floats(0.3)),
        suppression(200, np.array([11]), np.float32([0.1]), np.float32([0.5])),
        suppression(50, ints(5), floats(0.5), floats(100)),
        suppression(1, ints(5)),
        suppression(50),
    ],
)
def test_agrees_with_onnxruntime(case, device):
    case.assert_agrees(device)


def test_unique_rows_of_any_width_share_few_plans():
    nodes = [node("Unique", "x", "y", axis=0)]
    model = make_model(nodes, {"x": (np.int64, ["n", "m"])}, {"y": np.int64})
    session = roost.Session(model, "cpu")
    with counting("cpu") as change:
        for width in range(33, 65):
            x = (integers(0, 40, (width, width), seed=width) == 0).astype(np.int64)
            np.testing.assert_array_equal(session.run({"x": x})[0], np.unique(x, axis=0))
    assert change["plans_compiled"] < 8


def test_only_the_count_comes_back_and_a_new_one_needs_no_plan(device):
    nodes = [node("NonZero", "x", "where"), node("Transpose", "where", "y")]
    session = roost.Session(make_model(nodes, {"x": (bool, [20, "n"])}, {"y": np.int64}), device)
    session.run({"x": integers(0, 2, (20, 30), bool)})
    for seed in (1, 2, 3):
        x = integers(0, 2, (20, 30 + seed), bool, seed)
        with counting(device) as change:
            (y,) = session.run({"x": x})
        assert (change["plans_compiled"], change["bytes_to_host"]) == (0, crossing(device, 8))
        np.testing.assert_array_equal(y, np.argwhere(x))


def test_one_mask_is_counted_once(device):
    nodes = [node("NonZero", "x", "a"), node("NonZero", "x", "b"), node("Add", "a b", "y")]
    session = roost.Session(make_model(nodes, {"x": (bool, ["n"])}, {"y": np.int64}), device)
    feed = {"x": np.array([False, True, True])}
    assert session.run(feed)[0].numpy().tolist() == [[2, 4]]
    assert session.explain(feed).count("needs its elements") == 1
