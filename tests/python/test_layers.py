"""roost.ops against numpy in float64."""

import operator

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import roost
from roost import ops
from support import DTYPES, FLOATS, INTEGERS, assert_same, counting, normal, relative_error

TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}
every_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def assert_close(result, expected, dtype):
    assert result.dtype == dtype
    assert relative_error(result, expected) < TOLERANCE[np.dtype(dtype).name]


def windows(x, kernel, stride=1, padding=0, dilation=1, ceil_mode=False, fill=0):
    """[N, C, H', W', kH, kW]"""
    kernel, stride, padding, dilation = (
        np.broadcast_to(v, 2) for v in (kernel, stride, padding, dilation)
    )
    size, span = np.array(x.shape[2:]), (kernel - 1) * dilation + 1
    count = (size + 2 * padding - span + ceil_mode * (stride - 1)) // stride + 1
    if ceil_mode:  # No window may start in the padding after the data.
        count -= (count - 1) * stride >= size + padding
    x = np.pad(
        x, [(0, 0), (0, 0), *zip(padding, padding + stride, strict=True)], constant_values=fill
    )
    every = sliding_window_view(x, span, (2, 3))[..., :: dilation[0], :: dilation[1]]
    return every[:, :, :: stride[0], :: stride[1]][:, :, : count[0], : count[1]]


@every_float
@pytest.mark.parametrize(
    ("images", "filters", "options"),
    [
        ((2, 3, 9, 8), (5, 3, 3, 3), {}),
        ((2, 32, 14, 14), (64, 32, 3, 3), {"padding": 1}),
        ((1, 16, 7, 5), (24, 16, 1, 1), {"stride": 2}),
        (
            (2, 6, 11, 12),
            (4, 3, 3, 2),
            {"stride": (2, 1), "padding": (1, 2), "dilation": 2, "groups": 2},
        ),
        ((3, 8, 10, 10), (8, 1, 5, 5), {"padding": 2, "groups": 8}),
    ],
    ids=["plain", "wide", "pointwise", "everything", "depthwise"],
)
def test_conv2d(device, dtype, images, filters, options):
    arrays = normal(images, dtype), normal(filters, dtype, 1), normal(filters[0], dtype, 2)
    x, weight, bias = wide(*arrays)
    geometry = {key: value for key, value in options.items() if key != "groups"}
    groups = options.get("groups", 1)
    parts = zip(
        np.split(windows(x, filters[2:], **geometry), groups, 1),
        np.split(weight, groups),
        strict=True,
    )
    expected = np.concatenate([np.einsum("nchwij,mcij->nmhw", *part) for part in parts], 1)
    tensors = [roost.tensor(array, device) for array in arrays]
    assert_close(ops.conv2d(*tensors[:2], **options), expected, dtype)
    assert_close(ops.conv2d(*tensors, **options), expected + bias[:, None, None], dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 2},
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": (3, 2), "stride": (2, 3), "ceil_mode": True},
        {"kernel_size": 2, "stride": 2, "padding": 1, "ceil_mode": True},
        {"kernel_size": 3, "stride": 1, "padding": 1, "dilation": 2},
    ],
    ids=["plain", "padded", "ceil", "padded-ceil", "dilated"],
)
@pytest.mark.parametrize("size", [(9, 10), (16, 32)], ids=["odd", "even"])
def test_max_pool2d(device, dtype, options, size):
    x = (
        -np.abs(normal((2, 3, *size)).round(1)).astype(dtype) - 1
    )  # Ties, all below any zero padding.
    geometry = {"stride": options["kernel_size"], **options}
    kernel = geometry.pop("kernel_size")
    positions = np.broadcast_to(np.arange(np.prod(size)).reshape(size), x.shape)
    values, places = (windows(a, kernel, **geometry, fill=-99) for a in (x, positions))
    values, places = (a.reshape(*a.shape[:4], -1) for a in (values, places))
    tensor = roost.tensor(x, device)
    output, indices = ops.max_pool2d(tensor, **options, return_indices=True)
    assert_same(ops.max_pool2d(tensor, **options), values.max(-1))
    assert_same(output, values.max(-1))
    assert_same(indices, np.take_along_axis(places, values.argmax(-1)[..., None], -1)[..., 0])


def normalise(x, mean, variance, weight=1.0, bias=0.0, eps=1e-5):
    scaled = (np.moveaxis(x, 1, -1) - mean) / np.sqrt(variance + eps) * weight + bias
    return np.moveaxis(scaled, -1, 1)


@every_float
@pytest.mark.parametrize("shape", [(4, 6), (3, 6, 5, 7), (8, 6, 32, 32)], ids=str)
def test_batch_norm(device, dtype, shape):
    x = normal(shape, dtype)
    mean, weight, bias = (normal(6, seed=seed) for seed in (1, 2, 3))
    variance = normal(6, seed=4) ** 2 + 0.1
    if dtype == np.float64:
        mean, variance, weight, bias = wide(mean, variance, weight, bias)
    tensors = [roost.tensor(array, device) for array in (x, mean, variance, weight, bias)]
    (x,) = wide(x)
    assert_close(ops.batch_norm(*tensors), normalise(x, mean, variance, weight, bias), dtype)
    assert_close(
        ops.batch_norm(*tensors[:3], eps=0.5), normalise(x, mean, variance, eps=0.5), dtype
    )

    output, new_mean, new_variance = ops.batch_norm(*tensors, training=True, momentum=0.25)
    axes = (0, *range(2, x.ndim))
    assert_close(output, normalise(x, x.mean(axes), x.var(axes), weight, bias), dtype)
    assert_close(new_mean, 0.75 * mean + 0.25 * x.mean(axes), mean.dtype)
    assert_close(new_variance, 0.75 * variance + 0.25 * x.var(axes, ddof=1), mean.dtype)
    assert_same(tensors[1], mean)


def test_batch_norm_training_with_a_mean_far_from_zero(device):
    x = normal((16, 4, 28, 28)) + np.float32(1e4)
    tensors = [roost.tensor(a, device) for a in (x, np.zeros(4, "f4"), np.ones(4, "f4"))]
    output, _, variance = ops.batch_norm(*tensors, training=True, momentum=1.0)
    (x,), axes = wide(x), (0, 2, 3)
    np.testing.assert_allclose(variance, x.var(axes, ddof=1), rtol=1e-3)
    # A float32 near 1e4 is known to 1e-3, and so is the mean.
    np.testing.assert_allclose(output, normalise(x, x.mean(axes), x.var(axes)), atol=5e-3)


@every_float
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((3, 5, 7), 0), ((3, 5, 7), 1), ((3, 5, 7), -1), ((9, 4096), 1), ((2, 50001), -1)],
    ids=str,
)
def test_softmax(device, dtype, shape, dim):
    x = (normal(shape) * 4 + 100).astype(dtype)
    np.moveaxis(x, dim, 0)[1::3] = -np.inf
    powers = np.exp(wide(x)[0] - 100)
    result = ops.softmax(roost.tensor(x, device), dim)
    assert_close(result, powers / powers.sum(dim, keepdims=True), dtype)
    assert not np.moveaxis(result.numpy(), dim, 0)[1::3].any()


def test_softmax_of_a_row_that_is_all_masked(device):
    x = np.array([[-np.inf, -np.inf], [0, -np.inf]], np.float32)
    np.testing.assert_array_equal(ops.softmax(roost.tensor(x, device)), [[np.nan] * 2, [1, 0]])


@every_float
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7,), (7,)),
        ((5, 7), (7,)),
        ((7,), (2, 7, 3)),
        ((70, 96), (96, 130)),
        ((2, 1, 4, 9), (3, 9, 5)),
    ],
    ids=str,
)
def test_matmul(device, dtype, left, right):
    a, b = normal(left, dtype), normal(right, dtype, 1)
    assert_close(roost.tensor(a, device) @ roost.tensor(b, device), np.matmul(*wide(a, b)), dtype)


def test_views_and_host_arrays_as_operands(device):
    a, b = normal((12, 9)), normal((6, 4), seed=1)
    result = ops.matmul(roost.tensor(a, device).transpose()[1:, ::-2], b)
    assert result.device == roost.device(device)
    assert_close(result, np.matmul(*wide(a.T[1:, ::-2], b)), "float32")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
@pytest.mark.parametrize("dim", [None, 0, 1, -1])
def test_argmax_takes_the_first_maximum(device, dtype, dim):
    x = np.random.default_rng(0).integers(0, 9, (4, 6, 3000)).astype(dtype)
    for keepdim in (False, True):
        result = ops.argmax(roost.tensor(x, device), dim, keepdim)
        assert_same(result, np.asarray(x.argmax(dim, keepdims=keepdim)))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_cast(device, dtype):
    x = np.array([0, 1, 1.0625, 2.5, 3.3, 100.9], np.float32)
    there = ops.cast(roost.tensor(x, device), dtype)
    assert_same(there, x.astype(dtype))
    assert_same(ops.cast(there, "float32"), x.astype(dtype).astype(np.float32))


def test_no_result_shares_an_array_of_the_callers():
    x = np.ones(64, np.float32)
    result = ops.cast(x, np.float32)
    x[:] = 2
    assert (result.numpy() == 1).all()


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS], ids=str)
def test_arithmetic_broadcasts(device, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.integers(1, 120, (3, 1, 5)).astype(dtype), rng.integers(1, 9, (4, 1)).astype(dtype)
    x, y = roost.tensor(a, device), roost.tensor(b, device)
    assert_same(x + y, a + b)
    assert_same(ops.sub(y, x), b - a)
    assert_same(x * y, a * b)
    assert_same(ops.maximum(x, y), np.maximum(a, b))
    assert_same(ops.minimum(x, y), np.minimum(a, b))
    if dtype in INTEGERS:
        assert_same(ops.div(x, y), a // b)
    else:
        assert_close(x / y, np.divide(*wide(a, b)), dtype)


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_a_number_takes_the_dtype_of_the_tensor(device, op):
    a = normal(9, np.float16)
    x = roost.tensor(a, device)
    assert_close(op(x, 2.5), op(a, 2.5), a.dtype)
    assert_close(op(3, -x), op(3, -a), a.dtype)


def test_integer_division_rounds_toward_zero(device):
    assert_same(ops.div(roost.tensor([-7, 7], device), 2), np.array([-3, 3]))


def test_a_chain_of_ops_stays_on_the_device(device):
    x = roost.tensor(normal((8, 8)), device)
    with counting(device) as change:
        best = ops.argmax(ops.softmax(x @ x + x), 1)
    assert (change["bytes_to_host"], change["bytes_to_device"]) == (0, 0)
    assert_same(best, (normal((8, 8)) @ normal((8, 8)) + normal((8, 8))).argmax(1))


def test_empty_operands(device):
    x = roost.tensor(np.zeros((0, 3), np.float32), device)
    assert_same(ops.softmax(x + x), np.zeros((0, 3), np.float32))
    assert_same(x.transpose() @ x, np.zeros((3, 3), np.float32))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda x: ops.conv2d(x, normal((4, 2, 3, 3))), r"\[4, 2, 3, 3\]"),
        (lambda x: ops.conv2d(x, normal((4, 3, 3, 3)), stride=0), "stride"),
        (lambda x: ops.conv2d(x, normal((4, 3, 3, 3)), padding=(1, 1, 1)), "padding"),
        (lambda x: ops.conv2d(x, normal((4, 3, 3, 3)), normal(5)), "bias"),
        (lambda x: ops.max_pool2d(x, 99), "99"),
        (lambda x: ops.batch_norm(x, normal(2), normal(2)), r"\[2\]"),
        (lambda x: ops.softmax(x, 4), "4"),
        (lambda x: ops.softmax(x, stream="mine"), "stream"),
        (lambda x: ops.cast(x, "float7"), "float7"),
        (lambda x: x @ normal((7, 2)), r"\[7, 2\]"),
        (lambda x: x + normal(7), r"\[7\]"),
        (lambda x: x + normal(8, np.float16), "float16"),
        (lambda x: ops.cast(x, "int8") * 0.5, "0.5"),
        (lambda x: ops.cast(x, "int8") + 300, "300"),
        (lambda x: ops.cast(x, "int8") / 2, "ops.div"),
    ],
)
def test_a_bad_call_is_refused(device, mistake, cause):
    with pytest.raises(roost.Error, match=cause):
        mistake(roost.tensor(normal((2, 3, 8, 8)), device))
