"""Quantized tensors, against packing and unpacking done with numpy."""

import numpy as np
import pytest

import roost
from roost import ops
from support import assert_same, counting, crossing, normal, relative_error

INTEGER_TYPES = ["int8", "uint8", "int4", "uint4", "int2", "uint2"]
TYPES = [*INTEGER_TYPES, "float8_e4m3fn", "float8_e5m2"]
SCHEMES = {
    "tensor": {},
    "rows": {"axis": 0},
    "columns": {"axis": -1},
    "blocks-down": {"axis": 0, "block_size": 16},
    "blocks-across": {"axis": 1, "block_size": 8},
}
SHAPE = (40, 21)  # Neither blocks nor bytes divide it.


def unpack(quantized):
    packed, name = quantized.packed.numpy(), quantized.type
    if name not in INTEGER_TYPES:
        return packed.view(name).astype(np.float64)
    bits = int(name[-1])
    fields = packed[..., None].astype(np.int64) >> np.arange(0, 8, bits) & (2**bits - 1)
    codes = fields.reshape(len(packed), -1)[:, : quantized.shape[1]]
    return codes if name[0] == "u" else codes - (codes >= 2 ** (bits - 1)) * 2**bits


def spread(quantized, parameters):
    """One for each element."""
    values, axis = np.asarray(parameters).astype(np.float64), quantized.axis
    if quantized.block_size:
        return values.take(np.arange(quantized.shape[axis]) // quantized.block_size, axis)
    return values[:, None] if axis == 0 else values


def meaning(quantized):
    points = 0 if quantized.zero_points is None else spread(quantized, quantized.zero_points)
    return (unpack(quantized) - points) * spread(quantized, quantized.scales)


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
@pytest.mark.parametrize("name", TYPES)
def test_quantize_then_dequantize(device, name, scheme):
    x = normal(SHAPE) + 0.5
    offset = name.startswith("u")
    quantized = ops.quantize(roost.tensor(x, device), name, **scheme, zero_points=offset)
    assert (quantized.shape, quantized.dtype, quantized.type) == (SHAPE, np.float32, name)
    assert quantized.device == roost.device(device)
    numbers, step = meaning(quantized), spread(quantized, quantized.scales)
    np.testing.assert_allclose(ops.dequantize(quantized), numbers, rtol=1e-6)
    if name in INTEGER_TYPES:
        assert (np.abs(numbers - x) <= 0.501 * np.abs(step)).all()
        assert (np.abs(step) <= 2.001 * np.abs(x).max() / (2 ** int(name[-1]) - 2)).all()
    else:
        assert relative_error(numbers, x) < (0.04 if name == "float8_e4m3fn" else 0.08)


def test_given_scales_round_ties_to_even_and_saturate(device):
    x = roost.tensor(np.array([[1, 3, 5, -1, -3, 99, -99]], np.float32), device)
    scale = np.array(2, np.float32)
    quantized = ops.quantize(x, "int4", scales=scale, zero_points=np.int8(1))
    scale[...] = 0
    assert unpack(quantized).tolist() == [[1, 3, 3, 1, -1, 7, -8]]
    assert ops.dequantize(quantized).numpy().tolist() == [[0, 4, 4, 0, -4, 12, -18]]


def test_a_tensor_of_zeros_comes_back(device):
    zeros = np.zeros(SHAPE, np.float32)
    np.testing.assert_array_equal(ops.dequantize(ops.quantize(roost.tensor(zeros, device))), zeros)


def test_assembling_from_parts(device):
    packed = roost.tensor(np.array([[0x21, 0x0F], [0x80, 0x07]], np.uint8), device)
    quantized = roost.QuantizedTensor((2, 3), "int4", packed, np.float16([1, 0.5]), axis=0)
    assert_same(ops.dequantize(quantized), np.float16([[1, 2, -1], [0, -4, 3.5]]))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("name", "scheme"),
    [("int8", "columns"), ("uint4", "blocks-down"), ("int2", "tensor"), ("float8_e4m3fn", "rows")],
)
def test_matmul_from_the_packed_form(device, dtype, name, scheme):
    weight = roost.tensor(normal((96, 50), dtype), device)
    quantized = ops.quantize(weight, name, **SCHEMES[scheme], zero_points=name[0] == "u")
    for rows in (1, 5, 33):
        x = normal((rows, 96), dtype, 1)
        result = ops.matmul(roost.tensor(x, device), quantized)
        assert result.dtype == dtype
        assert relative_error(result, x @ meaning(quantized)) < (
            2e-3 if dtype == "float16" else 1e-5
        )


@pytest.mark.parametrize("name", ["int4", "uint2"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_matmul_by_codes_that_share_bytes(device, name, scheme):
    weight = roost.tensor(normal(SHAPE), device)
    quantized = ops.quantize(weight, name, **SCHEMES[scheme], zero_points=name[0] == "u")
    for rows in [(), (2, 3)]:
        x = normal((*rows, SHAPE[0]), seed=1)
        result = ops.matmul(roost.tensor(x, device), quantized)
        assert relative_error(result, x @ meaning(quantized)) < 1e-5


def test_it_crosses_the_bus_packed(device):
    original = ops.quantize(normal((64, 64)), "int4", axis=1, block_size=32)
    size = 64 * 64 // 2 + 64 * 2 * 4
    with counting(device) as change:
        back = original.to(device).to("cpu")
    assert change["bytes_to_device"] == change["bytes_to_host"] == crossing(device, size)
    assert (back.type, back.axis, back.block_size, back.zero_points) == ("int4", 1, 32, None)
    assert_same(back.packed, original.packed.numpy())
    assert_same(back.scales, original.scales.numpy())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"type": "int3"}, "int3"),
        ({"axis": 2}, "axis"),
        ({"block_size": 8}, "needs an axis"),
        ({"type": "float8_e5m2", "zero_points": True}, "zero points"),
        ({"axis": 0, "scales": normal(3)}, "scales"),
        ({"zero_points": np.int8(0)}, "both"),
    ],
)
def test_a_bad_scheme_is_refused(arguments, cause):
    with pytest.raises(roost.Error, match=cause):
        ops.quantize(normal(SHAPE), **arguments)


@pytest.mark.parametrize("rows", [5, 33])
def test_float16_precision_keeps_the_codes_and_scales(device, rows):
    weight = roost.tensor(normal((96, 50)), device)
    quantized = ops.quantize(weight, "uint4", axis=0, block_size=32, zero_points=True)
    x = normal((rows, 96), seed=1)
    result = ops.matmul(roost.tensor(x, device), quantized, precision="float16")
    assert result.dtype == "float32"
    assert relative_error(result, x @ meaning(quantized)) < 2e-3
