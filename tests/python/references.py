"""Layers in plain numpy and float64, which the kernels are checked against."""

import itertools
import math

import numpy as np

erfc = np.vectorize(math.erfc, otypes=[np.float64])
erf = np.vectorize(math.erf, otypes=[np.float64])


def gelu(x):
    return x / 2 * erfc(-x / math.sqrt(2))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def norm(x, axes=-1, epsilon=1e-5, centered=True):
    x = x - x.mean(axes, keepdims=True) if centered else x
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon)


def windows(x, fill, kernel_shape, strides=None, pads=None, dilations=None, ceil_mode=0):
    """[N, C, *spatial] -> [taps, N, C, *output], with `fill` outside the input."""
    rank = len(kernel_shape)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads or [0] * (2 * rank)
    counts, margins = [], [(0, 0), (0, 0)]
    for axis, size in enumerate(x.shape[2:]):
        before, after, stride = pads[axis], pads[rank + axis], strides[axis]
        room = size + before + after - (kernel_shape[axis] - 1) * dilations[axis] - 1
        count = (math.ceil if ceil_mode else math.floor)(room / stride) + 1
        counts.append(count - (ceil_mode and (count - 1) * stride >= size + before))
        margins.append((before, after + stride))
    x = np.pad(x, margins, constant_values=fill)
    cells = []
    for tap in itertools.product(*map(range, kernel_shape)):
        steps = zip(tap, dilations, counts, strides, strict=True)
        cells.append(x[(..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in steps))])
    return np.stack(cells)


def conv(x, weight, group=1, **window):
    cells = windows(x, 0, weight.shape[2:], **window)
    taps, batch, _, *output = cells.shape
    cells = cells.reshape(taps, batch, group, weight.shape[1], math.prod(output))
    filters = weight.reshape(group, -1, weight.shape[1], taps)
    return np.einsum("tngcp,gmct->ngmp", cells, filters, optimize=True).reshape(batch, -1, *output)


def per_channel(vector, like):
    return vector.reshape(-1, *[1] * (like.ndim - 2))
