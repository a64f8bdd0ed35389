"""What models do to the scores before the softmax is fused, and means what it did."""

import numpy as np
import pytest

import roost
from support import make_model, node, normal, reference_session, relative_error

F32 = np.float32
LOWEST = np.finfo(F32).min
WEIGHTS = {"lowest": LOWEST, "none": F32(-np.inf), "low": F32(-5), "cap": F32(3), "root": F32(4)}


def attend(device, nodes, feed, weights=None, precision="exact"):
    """The nodes turn "scores" into "logits". Checks the answer, and says if attention was fused."""
    nodes = [
        node("MatMul", "q k", "scores"),
        *nodes,
        node("Softmax", "logits", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    model = make_model(nodes, feed, {"y": F32}, WEIGHTS | (weights or {}))
    session = roost.Session(model, device, precision)
    error = relative_error(session.run(feed)[0], reference_session(model).run(None, feed)[0])
    assert error < (5e-6 if precision == "exact" else 5e-3)
    return "Attention" in session.explain(feed)


def heads(batch=(2, 3), queries=70, keys=90, size=16):
    shapes = {"q": (queries, size), "k": (size, keys), "v": (keys, size)}
    return {name: normal((*batch, *shape), seed=ord(name)) for name, shape in shapes.items()}


def capped(x, y):
    return [node("Div", f"{x} cap", "a"), node("Tanh", "a", "b"), node("Mul", "b cap", y)]


SCORES = {
    "where": [node("Where", "seen scores lowest", "logits")],
    "masked fill": [node("Not", "seen", "hidden"), node("Where", "hidden lowest scores", "logits")],
    "where, scale, add": [
        node("Where", "seen scores lowest", "kept"),
        node("Div", "kept root", "scaled"),
        node("Add", "scaled bias", "logits"),
    ],
    "add, where": [node("Add", "scores bias", "sum"), node("Where", "seen sum lowest", "logits")],
    "soft cap": capped("scores", "logits"),
    "soft cap, add": [*capped("scores", "soft"), node("Add", "soft bias", "logits")],
    "soft cap, where": [*capped("scores", "soft"), node("Where", "seen soft lowest", "logits")],
}


@pytest.mark.parametrize("precision", ["exact", "float16"])
@pytest.mark.parametrize("name", SCORES)
def test_functions_of_the_scores(name, precision, device):
    # The first queries see nothing, and so weigh all keys alike.
    feed = heads() | {"seen": np.tri(70, 90, -3, bool), "bias": normal((2, 1, 1, 90))}
    assert attend(device, SCORES[name], feed, precision=precision)


@pytest.mark.parametrize("fill", ["lowest", "none"])
def test_a_select_stops_the_nan_of_a_hidden_key(fill, device):
    feed = heads() | {"seen": np.arange(90) != 40}
    feed["k"][..., 40] = np.nan
    assert attend(device, [node("Where", f"seen scores {fill}", "logits")], feed)


def test_a_fill_that_hides_nothing_is_no_mask(device):
    feed = heads() | {"seen": np.tri(70, 90, 0, bool)}
    assert not attend(device, [node("Where", "seen scores low", "logits")], feed)


@pytest.mark.parametrize("precision", ["exact", "float16"])
def test_positions_by_rows_and_by_columns(precision, device):
    feed = heads((6,), 80, 80) | {
        "down": normal((6, 8, 10, 8, 1)),
        "across": normal((6, 8, 10, 1, 10)),
    }
    nodes = [
        node("Reshape", "scores grid", "cells"),
        node("Add", "cells down", "half"),
        node("Add", "half across", "whole"),
        node("Reshape", "whole square", "logits"),
    ]
    assert attend(
        device, nodes, feed, {"grid": [6, 8, 10, 8, 10], "square": [6, 80, 80]}, precision
    )


@pytest.mark.parametrize("precision", ["exact", "float16"])
@pytest.mark.parametrize(("batch", "size"), [((2, 2, 3), 16), ((2, 3), 36), ((1, 1), 512)])
def test_any_rank_and_any_size_of_head(batch, size, precision, device):
    scaled = [node("Div", "scores size", "logits")]
    fused = attend(device, scaled, heads(batch, size=size), {"size": F32(size**0.5)}, precision)
    assert fused or size > 256 or "vulkan" in device
