"""One or two rows times a matrix so wide that a GPU's blocks each take several tiles of it."""

import numpy as np
import pytest

import roost
from kernel_support import bf16, f16, f32, for_dtypes, load
from packed_layers import FORMATS, TOLERANCES
from roost import _testing
from support import node, normal, relative_error


def assert_right_once_specialized(session, x, expected):
    session.warmup({"x": x})
    error = relative_error(session.run({"x": x})[0].numpy(), expected)
    assert error < TOLERANCES[x.dtype.type], session.explain({"x": x})


@pytest.mark.parametrize("rows", [1, 2])
@for_dtypes(f16, bf16)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format(cuda, name, dtype, rows):
    layer = FORMATS[name](depth=384, columns=1001, dtype=dtype)
    x = normal((rows, 384), dtype)
    session = _testing.with_diagnostics(roost.Session(layer.model(), cuda), kernel_choice=0)
    assert_right_once_specialized(session, x, x.astype(float) @ layer.matrix)


@for_dtypes(f16, f32)
def test_every_candidate_for_codes(cuda, dtype):
    layer = FORMATS["int4_by32"](depth=2400, columns=9001, dtype=dtype)
    x, session = normal((2, 2400), dtype), roost.Session(layer.model(), cuda)
    for choice in range(8):
        variant = _testing.with_diagnostics(session, kernel_choice=choice)
        assert_right_once_specialized(variant, x, x.astype(float) @ layer.matrix)


def test_an_infinity_stays_in_its_row(device):
    layer = FORMATS["int4_by32"](depth=256, columns=70, dtype=f16)
    x = normal((2, 256), f16)
    x[1, 100] = np.inf
    session = _testing.with_diagnostics(roost.Session(layer.model(), device), kernel_choice=0)
    session.warmup({"x": x})
    y = session.run({"x": x})[0].numpy()
    assert relative_error(y[0], x[0].astype(float) @ layer.matrix) < TOLERANCES[f16]
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(y[1], np.inf * layer.matrix[100])


def test_layers_that_outgrow_the_cache_and_fetch_for_each_other(cuda):
    sizes = {"up": (2056, 9000), "down": (9000, 2056), "last": (2056, 1001)}
    weights = {
        name: (normal(shape, seed=seed) / np.sqrt(shape[0])).astype(f16)
        for seed, (name, shape) in enumerate(sizes.items())
    }
    nodes = [
        node("MatMul", "x up", "wide"),
        node("Add", "wide bias", "biased"),
        node("MatMul", "biased down", "narrow"),
        node("MatMul", "narrow last", "y"),
    ]
    x, bias = normal((1, 2056), f16), normal(9000, f16)
    session = load(cuda, nodes, {"x": x}, weights | {"bias": bias})
    expected = (x.astype(float) @ weights["up"] + bias) @ weights["down"] @ weights["last"]
    for choice in range(8):
        variant = _testing.with_diagnostics(session, kernel_choice=choice)
        assert_right_once_specialized(variant, x, expected)
