"""What precision="float16" may and may not do to a float32 model."""

import numpy as np
import pytest

from kernel_support import f32, inverted_residual, load
from roost import _testing
from support import node, normal, relative_error


def in_both(*model):
    """An exact Session, and one in float16."""
    return [load(*model, precision=precision) for precision in ("exact", "float16")]


def test_what_only_a_norm_or_a_softmax_reads_may_pass_the_range_of_float16(device):
    nodes = [
        node("MatMul", "x w", "product"),
        node("Add", "product stream", "sum"),
        node("LayerNormalization", "sum gain", "unit"),
        node("MatMul", "unit w", "mixed"),
        node("Add", "mixed unit", "residual"),
        node("Add", "residual offset", "scores"),
        node("Softmax", "scores", "y"),
    ]
    weights = {"w": normal((64, 64)) / 8, "gain": np.ones(64, f32), "offset": f32(7e4)}
    feed = {"x": normal((40, 64), seed=1), "stream": normal((40, 64), seed=2) * 1e6}
    exact, narrow = (each.run(feed)[0] for each in in_both(device, nodes, feed, weights))
    assert relative_error(narrow, exact) < 1e-2


@pytest.mark.parametrize("size", [1e-3, 1, 5e4, 1e5])
def test_the_sum_between_two_norms_keeps_its_range_and_its_digits(device, size):
    nodes = [
        node("LayerNormalization", "x gain bias", "unit"),
        node("MatMul", "unit w", "product"),
        node("Add", "product unit", "sum"),
        node("LayerNormalization", "sum gain bias", "y"),
    ]
    weights = {"gain": 1 + normal(64) / 8, "bias": normal(64, seed=1) / 8}
    weights["w"] = normal((64, 64), seed=2) / 8 * f32(size)
    feed = {"x": normal((40, 64), seed=3)}
    exact, narrow = (each.run(feed)[0] for each in in_both(device, nodes, feed, weights))
    assert relative_error(narrow, exact) < 1e-3


@pytest.mark.parametrize(("gain", "is_narrow"), [(1, True), (3e3, True), (1e4, False)])
def test_what_a_norm_reads_is_narrow_only_within_a_proven_range(device, gain, is_narrow):
    nodes = [
        node("LayerNormalization", "x gain", "unit"),
        node("MatMul", "unit w", "sums"),
        node("LayerNormalization", "sums ones", "y"),
    ]
    weights = {"gain": np.full(64, gain, f32), "ones": np.ones(48, f32), "w": normal((64, 48)) * 12}
    feed = {"x": normal((40, 64), seed=3)}
    exact, narrow = in_both(device, nodes, feed, weights)
    assert relative_error(narrow.run(feed)[0], exact.run(feed)[0]) < 1e-3
    assert device == "cpu" or ("float16 [40, 48]" in narrow.explain(feed)) == is_narrow


@pytest.mark.parametrize(("size", "is_narrow"), [(1, True), (1e5, False)])
def test_what_lies_between_matmuls_is_narrow_only_within_a_proven_range(device, size, is_narrow):
    nodes = [
        node("LayerNormalization", "x gain", "unit"),
        node("MatMul", "unit wide", "all"),
        node("Split", "all", "value gate shift", axis=1, num_outputs=3),
        node("Gelu", "gate", "open"),
        node("Mul", "value open", "scaled"),
        node("Add", "scaled shift", "gated"),
        node("MatMul", "gated narrow", "y"),
    ]
    weights = {"gain": 1 + normal(64) / 8, "narrow": normal((64, 64), seed=1) / 8}
    weights["wide"] = normal((64, 192), seed=2) / 8 * np.repeat(f32([size**-0.5, size, 1]), 64)
    feed = {"x": normal((40, 64), seed=3)}
    exact, narrow = in_both(device, nodes, feed, weights)
    assert relative_error(narrow.run(feed)[0], exact.run(feed)[0]) < 2e-3
    assert device == "cpu" or ("float16 [40, 192]" in narrow.explain(feed)) == is_narrow


def test_a_constant_that_cancels_its_addend_is_not_rounded(device):
    nodes = [
        node("Cast", "x", "wide", to=1),
        node("Add", "wide shift", "centered"),
        node("MatMul", "centered w", "y"),
    ]
    weights = {"shift": np.full(16, -1013.2, f32), "w": normal((16, 16))}
    feed = {"x": np.float16(1013 + normal((24, 16), seed=1))}
    (y,) = load(device, nodes, feed, weights, dtype=f32, precision="float16").run(feed)
    assert relative_error(y, (feed["x"] + weights["shift"]) @ weights["w"]) < 2e-3


def test_a_query_that_sees_no_key_still_gives_zeros(device):
    nodes = [
        node("MatMul", "q k", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("IsNaN", "weights", "blind"),
        node("Where", "blind zero weights", "guarded"),
        node("MatMul", "guarded v", "y"),
    ]
    feed = {name: normal((1, 2, 16, 16), seed=ord(name)) for name in "qkv"}
    feed["mask"] = np.triu(np.full((16, 16), -np.inf, f32))
    feed["mask"][5, :3] = np.finfo(f32).min
    exact, narrow = (
        each.run(feed)[0].numpy() for each in in_both(device, nodes, feed, {"zero": f32(0)})
    )
    assert not narrow[:, :, 0].any()
    assert relative_error(narrow, exact) < 1e-2


def test_a_convolutional_block_stays_close(device):
    nodes, weights = inverted_residual(f32)
    feed = {"x": normal((2, 3, 17, 19))}
    exact, narrow = (each.run(feed)[0] for each in in_both(device, nodes, feed, weights))
    assert relative_error(narrow, exact) < 3e-3


def test_the_sum_between_two_norms_needs_no_kernel_of_its_own():
    nodes = [
        node("LayerNormalization", "x gain", "unit"),
        node("MatMul", "unit w", "product"),
        node("Add", "product unit", "sum"),
        node("LayerNormalization", "sum gain", "y"),
    ]
    feed, weights = {"x": normal((40, 64))}, {"gain": normal(64), "w": normal((64, 64))}
    session = load("cpu", nodes, feed, weights, precision="float16")
    assert len(_testing.compile_for_cuda(session, feed, "sm_80")) == 3


def test_a_residual_is_not_stored_in_both_types():
    def kernel_count(blocks):
        nodes = []
        for i in range(blocks):
            nodes += [
                node("Conv", f"x{i} w", f"c{i}"),
                node("Add", f"c{i} x{i}", f"s{i}"),
                node("Relu", f"s{i}", f"x{i + 1}" if i + 1 < blocks else "y"),
            ]
        feed = {"x0": normal((1, 16, 8, 8))}
        session = load("cpu", nodes, feed, {"w": normal((16, 16, 1, 1))}, precision="float16")
        return len(_testing.compile_for_cuda(session, feed, "sm_80"))

    assert kernel_count(4) - kernel_count(3) == 1
