"""The com.microsoft ops of the QOperator format, code for code against onnxruntime."""

import functools

import numpy as np
import onnx
import pytest

from single_op import Fixed, integers, one_node, refused

microsoft = functools.partial(one_node, domain="com.microsoft")


def cases(dtype):
    low = np.iinfo(dtype).min

    def codes(*shape, seed=0):
        return integers(low, low + 256, shape, dtype, seed)

    def grid(scale, zero):
        return Fixed(np.float32(scale)), Fixed(dtype(low + zero))

    def tensor(*shape, seed=0):
        return codes(*shape, seed=seed), *grid(0.013 + 0.016 * seed, 120 - 21 * seed)

    image, out, shares = tensor(2, 3, 7, 6), grid(0.00971, 110), grid(1 / 256, 0)
    scales = Fixed(np.linspace(0.01, 0.02, 5, dtype=np.float32))
    # Of 7 bits, since onnxruntime's sums of signed codes saturate on some processors.
    matrix = codes(5, 9) // 2
    zeros = Fixed(codes(5, seed=2))
    bias = Fixed(integers(-9000, 9000, (5,), np.int32))
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    return [
        microsoft("QGemm", *tensor(4, 9), Fixed(matrix), scales, zeros, bias, transB=1),
        microsoft(
            "QGemm", *tensor(9, 4), matrix.T, *grid(0.029, 99), bias, *out, transA=1, alpha=0.3
        ),
        microsoft("QLinearAdd", *tensor(3, 8), *tensor(8, seed=1), *grid(0.0371, 110)),
        microsoft("QLinearAveragePool", *image, *out, **window),
        microsoft("QLinearAveragePool", *image, *out, **window, count_include_pad=1),
        microsoft("QLinearAveragePool", *image, *out, **window, channels_last=1, ceil_mode=1),
        microsoft("QLinearConcat", *out, *tensor(3, 8), *tensor(3, 2, seed=1), axis=-1),
        microsoft("QLinearGlobalAveragePool", *image, *out),
        microsoft("QLinearGlobalAveragePool", *image, *out, channels_last=1),
        microsoft("QLinearLeakyRelu", *image, *out, alpha=0.2),
        microsoft("QLinearMul", *tensor(3, 8), *tensor(8, seed=1), *grid(0.0371, 110)),
        microsoft("QLinearSigmoid", *image, *shares),
        microsoft("QLinearWhere", codes(3, 1) % 2 == 0, *tensor(3, 8), *tensor(8, seed=1), *out),
        *(softmax(image, shares, version) for version in (11, 13)),
    ]


def softmax(image, shares, version):
    # The op has an attribute that is called as one_node's own argument.
    case = microsoft("QLinearSoftmax", *image, *shares, axis=2)
    model = onnx.load_from_string(case.values[0].model)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", version))
    case.values[0].model = model.SerializeToString()
    return case


@pytest.mark.parametrize("case", cases(np.uint8) + cases(np.int8))
def test_agrees_with_onnxruntime(case, device):
    case.assert_agrees(device)


CODES, SCALE, ZERO = np.uint8([[1, 2]]), Fixed(np.float32(1)), Fixed(np.uint8(0))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        refused("each part needs", microsoft("QLinearConcat", SCALE, ZERO, CODES, SCALE, axis=0)),
        refused(
            "no spatial axis", microsoft("QLinearGlobalAveragePool", CODES, *[SCALE, ZERO] * 2)
        ),
    ],
)
def test_malformed_nodes_are_refused(case, message):
    case.assert_raises(message)
