"""GEMV and GEMM read each format of packed weights themselves, at any number of rows."""

import pytest

import roost
from kernel_support import bf16, f16, f32, for_dtypes
from packed_layers import FORMATS, TOLERANCES, Bnb4, NBits
from roost import _testing
from support import counting, crossing, normal, relative_error


def check(session, layer, rows):
    """Compares the result with float64's, and gives the plan's segment."""
    dtype, (_, depth) = layer.input["x"]
    feed = {"x": normal((rows, depth), dtype)}
    error = relative_error(session.run(feed)[0].numpy(), feed["x"].astype(float) @ layer.matrix)
    assert error < TOLERANCES[dtype], session.explain(feed)
    (segment,) = session.profile(feed, timed=False).segments
    return segment


@pytest.mark.parametrize("rows", [3, 37])
@for_dtypes(f32, f16, bf16)
@pytest.mark.parametrize("name", FORMATS)
def test_one_kernel_reads_the_codes(device, name, dtype, rows):
    layer = FORMATS[name](depth=640, columns=75, dtype=dtype)
    segment = check(roost.Session(layer.model(), device), layer, rows)
    assert (len(segment.kernels), segment.arena.bytes) == (1, 0)
    # A GPU holds zero points as it does scales.
    scale_bytes = layer.weights["scales"].nbytes * (1 + ("zeros" in layer.weights))
    assert segment.weight_bytes <= layer.weights["codes"].nbytes + scale_bytes


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize(
    "layer",
    [NBits(2, "packed", 72, 300, 16, f16), Bnb4(1, 80, 301, 64, f16), Bnb4(0, 96, 301, 256, f32)],
    ids=["int2", "nf4", "fp4"],
)
def test_lines_of_odd_lengths_are_not_unpacked(device, layer, rows):
    segment = check(roost.Session(layer.model(), device), layer, rows)
    assert max(segment.arena.bytes, segment.weight_bytes) < layer.matrix.size


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("depth, transposed", [(64, True), (67, True), (64, False)])
def test_any_bnb4_layer(device, depth, transposed, fed):
    layer = Bnb4(1, depth, 55, 32, f32, transposed)
    feed = {"x": normal((5, len(layer.matrix)))} | (layer.weights if fed else {})
    session = roost.Session(layer.model(fed), device)
    assert relative_error(session.run(feed)[0], feed["x"] @ layer.matrix) < TOLERANCES[f32]
    (segment,) = session.profile(feed, timed=False).segments
    assert segment.weight_bytes < layer.matrix.size


@pytest.mark.parametrize("name", ["int2_by32", "int4_by32", "nf4_by64"])
def test_a_prompt_and_a_step_share_their_codes(device, name):
    layer = FORMATS[name](depth=512, columns=1024, dtype=f16)
    session = roost.Session(layer.model(), device)
    session.run({"x": normal((1, 512), f16)})
    feed = {"x": normal((12, 512), f16)}
    with counting(device) as change:
        session.run(feed)
    assert change["bytes_to_device"] == crossing(device, feed["x"].nbytes)
    if roost.device(device).unified:
        assert change["bytes_in_use"] < layer.bytes / 2
    assert check(session, layer, 12).weight_bytes == layer.bytes


@pytest.mark.parametrize("choice", range(18))
@pytest.mark.parametrize("name", ["int2_by16_zeros", "nf4_by64"])
def test_every_vulkan_tile_of_codes(device, name, choice):
    if not device.startswith("vulkan"):
        pytest.skip("these are Vulkan's shaders")
    layer = FORMATS[name](depth=320, columns=141, dtype=f16)
    session = _testing.with_diagnostics(roost.Session(layer.model(), device), kernel_choice=choice)
    assert len(check(session, layer, 37).kernels) == 1


@pytest.mark.parametrize("choice", range(6))
@pytest.mark.parametrize("rows, depth, columns", [(37, 4224, 200), (1301, 640, 1163)])
@for_dtypes(f32, f16)
@pytest.mark.parametrize(
    "name",
    [
        "int2_by16_zeros",
        "int2_by32",
        "int4_by32",
        "int4_by128_zeros",
        "int8_by32_zeros",
        "nf4_by64",
    ],
)
def test_every_cuda_gemm_of_codes(cuda, name, dtype, rows, depth, columns, choice):
    layer = FORMATS[name](depth=depth, columns=columns, dtype=dtype)
    session = _testing.with_diagnostics(roost.Session(layer.model(), cuda), kernel_choice=choice)
    assert len(check(session, layer, rows).kernels) == 1


@pytest.mark.parametrize("rows", [29, 300])
@pytest.mark.parametrize(
    "bits, zeros, block, dtype",
    [(4, None, 32, f16), (4, "packed", 32, f16), (4, "floats", 128, bf16), (8, None, 32, f16)],
)
def test_cuda_gemms_of_whole_lines_of_codes(cuda, bits, zeros, block, dtype, rows):
    """Their scales are aligned, and are read several at once."""
    layer = NBits(bits, zeros, 2304, 523, block, dtype)
    session = roost.Session(layer.model(), cuda)
    for choice in range(4):
        check(_testing.with_diagnostics(session, kernel_choice=choice), layer, rows)
