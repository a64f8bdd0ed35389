"""Every kernel that tuning may choose, at sizes where the wide tiles and the clusters are among
the candidates. Hardly any size is a multiple of a tile."""

import numpy as np
import pytest

import roost
from roost import _testing
from support import counting, make_model, node, normal, reference_session, relative_error

CANDIDATES = 8
VOLUME = {"pads": [1, 0, 2, 1, 1, 0], "strides": [2, 1, 1], "dilations": [1, 3, 2]}
# The op, its attributes, and the shapes of its input and its weight.
GEMMS = {
    "large": ("MatMul", {}, (4001, 520), (520, 1160)),
    "bands": ("MatMul", {}, (2300, 1032), (1032, 8200)),
    "one wave": ("MatMul", {}, (6290, 1032), (1032, 760)),
    "one wave conv": ("Conv", {"pads": [1] * 4}, (8, 120, 29, 27), (760, 120, 3, 3)),
    "deep": ("MatMul", {}, (70, 3080), (3080, 200)),
    "split": ("MatMul", {}, (37, 8200), (8200, 136)),
    "160 columns": ("Conv", {"pads": [1] * 4}, (2, 136, 63, 64), (320, 136, 3, 3)),
    "one row": ("MatMul", {}, (1, 1096), (1096, 1001)),
    "two rows": ("MatMul", {}, (2, 2056), (2056, 1004)),
    "one row, transposed": ("Gemm", {"transB": 1}, (1, 1096), (1001, 1096)),
    "large conv": ("Conv", {"pads": [1, 0, 1, 2]}, (9, 72, 45, 43), (136, 72, 3, 3)),
    "deep conv": ("Conv", {"pads": [1] * 4, "strides": [2, 1]}, (1, 264, 13, 7), (88, 264, 3, 3)),
    "line conv": ("Conv", {"pads": [25, 24], "dilations": [5]}, (2, 40, 3001), (72, 40, 11)),
    "volume": ("Conv", VOLUME, (2, 72, 7, 13, 11), (40, 72, 3, 2, 3)),
    "narrow groups": ("Conv", {"pads": [1] * 4, "group": 32}, (3, 128, 29, 27), (192, 4, 3, 3)),
    "odd groups": ("Conv", {"strides": [2, 2], "group": 7}, (3, 21, 29, 27), (35, 3, 3, 3)),
    "shallow": ("MatMul", {}, (9001, 72), (72, 264)),
    "depthwise": ("Conv", {"pads": [3] * 4, "group": 40}, (3, 40, 30, 19), (40, 1, 7, 7)),
    "image conv": ("Conv", {"pads": [3] * 4, "strides": [2, 2]}, (3, 3, 61, 50), (40, 3, 7, 7)),
}


@pytest.mark.parametrize("precision", ["float16", "tf32", "exact"])
@pytest.mark.parametrize("name", GEMMS)
def test_every_candidate_is_right(cuda, name, precision):
    op, attributes, input_shape, weight_shape = GEMMS[name]
    source = np.float32 if precision == "exact" else np.float16
    x, weight = normal(input_shape, source), normal(weight_shape, source, seed=1)

    def model(dtype):
        nodes = [node(op, "x w", "p", **attributes), node("Relu", "p", "y")]
        return make_model(nodes, {"x": (dtype, x.shape)}, {"y": dtype}, {"w": weight.astype(dtype)})

    expected = reference_session(model(np.float32)).run(None, {"x": x.astype(np.float32)})[0]
    dtype = np.float16 if precision == "float16" else np.float32
    session = roost.Session(model(dtype), device=cuda, precision=precision)
    tolerance = 2e-6 if precision == "exact" else 5e-4
    for choice in range(CANDIDATES):
        variant = _testing.with_diagnostics(session, kernel_choice=choice)
        feed = {"x": x.astype(dtype)}
        assert relative_error(variant.run(feed)[0], expected) < tolerance, variant.explain(feed)


BYTE_GEMMS = {
    "large": ("MatMulInteger", {}, (4001, 528), (528, 1160)),
    "split": ("MatMulInteger", {}, (37, 8200), (8200, 136)),
    "conv": ("ConvInteger", {"pads": [1, 0, 1, 2]}, (9, 80, 45, 43), (136, 80, 3, 3)),
    "image conv": (
        "ConvInteger",
        {"pads": [3] * 4, "strides": [2, 2]},
        (3, 3, 61, 50),
        (40, 3, 7, 7),
    ),
}


@pytest.mark.parametrize("zero", [np.uint8(0), np.int8(-9)], ids=["uint8", "int8"])
@pytest.mark.parametrize("name", BYTE_GEMMS)
def test_every_candidate_for_bytes_is_exact(cuda, name, zero):
    op, attributes, input_shape, weight_shape = BYTE_GEMMS[name]
    rng = np.random.default_rng(0)
    feed = {"x": rng.integers(0, 256, input_shape).astype(zero.dtype)}
    weights = {"w": rng.integers(-128, 128, weight_shape).astype(np.int8), "zero": zero}
    model = make_model([node(op, "x w zero", "y", **attributes)], feed, {"y": np.int32}, weights)
    # The sums of these operands stay below 2^24, where float32 is exact.
    floats = {"x": feed["x"].astype(np.float32) - zero}
    nodes = [node(op.removesuffix("Integer"), "x w", "y", **attributes)]
    reference = make_model(nodes, floats, {"y": np.float32}, {"w": weights["w"].astype(np.float32)})
    expected = reference_session(reference).run(None, floats)[0]
    session = roost.Session(model, cuda)
    for choice in range(CANDIDATES):
        variant = _testing.with_diagnostics(session, kernel_choice=choice)
        np.testing.assert_array_equal(variant.run(feed)[0], expected, variant.explain(feed))


# Enough work for larger tiles to pay, in too few of them to fill the GPU.
OVERLAPPED = {
    "deep": ("MatMul", {}, (197, 3080), (3080, 776)),
    "wide": ("MatMul", {}, (390, 520), (520, 1992)),
    "conv": ("Conv", {"pads": [1] * 4}, (1, 264, 28, 27), (136, 264, 3, 3)),
}


@pytest.mark.parametrize("precision", ["float16", "tf32"])
@pytest.mark.parametrize("name", OVERLAPPED)
def test_a_run_beside_others_is_bitwise_identical(cuda, pytestconfig, name, precision):
    if pytestconfig.getoption("--as"):
        pytest.skip("only wgmma has tiles for runs that overlap")
    op, attributes, input_shape, weight_shape = OVERLAPPED[name]
    dtype = np.float16 if precision == "float16" else np.float32
    feed = {"x": normal(input_shape, dtype)}
    weights = {"w": normal(weight_shape, dtype, seed=1) / 32, "b": normal(1, dtype)}
    nodes = [node(op, "x w", "p", **attributes), node("Add", "p b", "s"), node("Gelu", "s", "y")]
    session = roost.Session(make_model(nodes, feed, {"y": dtype}, weights), cuda, precision)
    overlaps = []
    for choice in range(CANDIDATES):
        alone = _testing.with_diagnostics(session, kernel_choice=choice)
        overlapped = _testing.with_diagnostics(session, kernel_choice=choice, other_runs=3)
        alone.warmup(feed)
        overlapped.warmup(feed)
        with counting(cuda) as counts:
            np.testing.assert_array_equal(overlapped.run(feed)[0], alone.run(feed)[0])
        overlaps.append(counts["runs_overlapped"])
    # A candidate that is not wgmma has no such twin.
    assert overlaps[0] == 1 and max(overlaps) == 1
