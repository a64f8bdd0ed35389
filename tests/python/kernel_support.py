"""What the test_kernels_*.py files share. They check each device against numpy in float64.

Every distinct kernel costs a GPU a compile, so their cases are chosen one by one.
"""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import roost
from support import make_model, node, normal

f64, f32, f16, bf16 = np.float64, np.float32, np.float16, ml_dtypes.bfloat16
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
# Against the size of an element plus that of a typical one. Narrow types may round a few times.
TOLERANCE = {f64: 1e-13, f32: 1e-5, f16: 4e-3, bf16: 3e-2}


SAME = {"pads": [1, 1, 1, 1]}
HALVED = {"strides": [2, 2]}


def cases(names, table):
    """Parametrizes from {id: arguments}."""
    return pytest.mark.parametrize(names, table.values(), ids=table)


def for_dtypes(*dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=lambda dtype: np.dtype(dtype).name)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def load(device, nodes, feed, weights=None, dtype=None, dynamic=None, opset=21, **options):
    """The result is "y". `dynamic` gives the declared shapes that differ from the feed's."""
    dtype = dtype or next(iter(feed.values())).dtype
    inputs = {name: (x.dtype, (dynamic or {}).get(name, x.shape)) for name, x in feed.items()}
    model = make_model(nodes, inputs, {"y": dtype}, weights, opset)
    return roost.Session(model, device=device, **options)


def run(device, nodes, feed, weights=None, **options):
    return np.asarray(load(device, nodes, feed, weights, **options).run(feed)[0])


def wide(*arrays):
    return [array.astype(f64) for array in arrays]


def assert_close(result, expected):
    assert result.shape == expected.shape
    tolerance = TOLERANCE[result.dtype.type]
    finite = expected[np.isfinite(expected)]
    typical = math.sqrt(np.mean(finite**2)) if finite.size else 0
    np.testing.assert_allclose(result.astype(f64), expected, tolerance, tolerance * typical)


def assert_equal_values(result, expected, name=""):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), name
    if result.dtype.kind not in "iub":
        result, expected = wide(result, expected)
    np.testing.assert_array_equal(result, expected, err_msg=name)


def inverted_residual(dtype):
    """The nodes and weights of a MobileNet block, whose inner tensors are channels last."""
    shapes = {"w0": (16, 3, 3, 3), "w1": (40, 16, 1, 1), "w2": (40, 1, 3, 3), "w3": (16, 40, 1, 1)}
    weights = {
        name: (normal(shape, seed=seed) / math.sqrt(math.prod(shape[1:]))).astype(dtype)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    weights |= {"b": normal(40, dtype), "low": dtype(0), "high": dtype(1.5)}
    nodes = [
        node("Conv", "x w0", "stem", **SAME),
        node("Conv", "stem w1 b", "expanded"),
        node("HardSwish", "expanded", "active"),
        node("Conv", "active w2 b", "filtered", group=40, **SAME),
        node("Clip", "filtered low high", "clipped"),
        node("GlobalAveragePool", "clipped", "gate"),
        node("Mul", "clipped gate", "gated"),
        node("Conv", "gated w3", "projected"),
        node("Add", "projected stem", "sum"),
        node("MaxPool", "sum", "y", kernel_shape=[3, 3], **SAME, **HALVED),
    ]
    return nodes, weights
