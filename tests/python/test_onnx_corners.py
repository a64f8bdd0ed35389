"""Corners of the operator documents: rare but valid nodes, and nodes that must be refused."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import roost
from single_op import Fixed, floats, integers, ints, one_node, refused
from support import counting, normal, reference_session

IMAGE = normal((2, 2, 7, 6))
QKV = normal((1, 2, 3, 4)) * 3, normal((1, 2, 5, 4), seed=1) * 3, normal((1, 2, 5, 4), seed=2)
CACHE, UPDATE = normal((1, 4, 2)), normal((1, 2, 2), seed=1)


def regions(count, size):
    corners = abs(normal((count, 4), seed=count)) * size
    corners[:, 2:] += corners[:, :2]
    return corners, integers(0, 2, count)


def gru(lengths, hidden_size=2):
    weights = [Fixed(normal((1, 6, 2), seed=seed)) for seed in (1, 2)]
    inputs = normal((3, 2, 2)), *weights, None, np.int32(lengths), normal((1, 2, 2))
    return one_node("GRU", *inputs, hidden_size=hidden_size, outputs="y h")


@pytest.mark.parametrize(
    "case",
    [
        one_node("Attention", *QKV, opset=23, outputs="y _ _ raw", softcap=1.0),
        one_node("BatchNormalization", normal(5), *[np.float32([2])] * 4),
        one_node("Clip", np.float32([np.inf, -np.inf, 1]), opset=7, min=0.0),
        one_node("Clip", np.float32([np.inf, -np.inf, 1]), Fixed(np.float32(0))),
        one_node("Clip", np.float16([np.inf, -np.inf, 1]), None, Fixed(np.float16(0))),
        one_node("Clip", np.float64([np.inf, -np.inf, 1])),
        one_node("ReduceMean", np.int32([])),
        one_node("Slice", IMAGE, ints(-1, 3), ints(2**63 - 1, 2**31 - 1), ints(2, 3), ints(-1, -2)),
        one_node("Slice", IMAGE, ints(-1), ints(2**63 - 2), ints(2), ints(-1)),
        one_node("STFT", normal((2, 40)), Fixed(np.int64(5)), None, Fixed(np.int64(20))),
        one_node("RoiAlign", IMAGE, *regions(100, 3), output_height=2),
        one_node("RoiAlign", IMAGE, *regions(0, 3)),
        one_node("TensorScatter", CACHE, UPDATE, np.int64([2]), opset=24),
        gru([0, 3]),
    ],
)
def test_agrees_with_onnxruntime(case, device):
    case.assert_agrees(device)


HALVES = np.float16([-3e4, -2.998, -2.498, -2.49, 0.3, 1, 2e4])


@pytest.mark.parametrize(
    "case, formula",
    [
        (one_node("LeakyRelu", HALVES, alpha=1e-7), lambda x: np.where(x < 0, x * 1e-7, x)),
        (one_node("ThresholdedRelu", HALVES, alpha=0.3), lambda x: np.where(x > 0.3, x, 0)),
        (one_node("HardSigmoid", HALVES), lambda x: np.clip(x * 0.2 + 0.5, 0, 1)),
        (one_node("HardSwish", HALVES), lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
        (
            one_node("Swish", HALVES[1:], alpha=3.001, opset=24),
            lambda x: x / (1 + np.exp(-3.001 * x)),
        ),
        (
            one_node("Gemm", HALVES[None], Fixed(np.ones((7, 1), np.float16)), alpha=1e-7),
            lambda x: x.sum(1, keepdims=True) * 1e-7,
        ),
        (
            one_node(
                "FusedMatMul",
                HALVES[None],
                Fixed(np.ones((7, 1), np.float16)),
                alpha=1e-7,
                domain="com.microsoft",
            ),
            lambda x: x.sum(1, keepdims=True) * 1e-7,
        ),
    ],
)
def test_an_attribute_is_not_rounded_to_float16(case, formula, device):
    (case,) = case.values
    (result,) = roost.Session(case.model, device).run(case.feed)
    expected = formula(case.feed["x0"].astype(np.float64))
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-3, atol=2**-24)


def test_quantizing_divides_in_the_type_of_the_scale(device):
    parameters = Fixed(np.float16(1)), Fixed(np.int16(0))
    (case,) = one_node("QuantizeLinear", np.float32([2049, 1000.3]), *parameters, opset=23).values
    # In float16 these are 2048 and 1000.5, which rounds to even.
    assert roost.Session(case.model, device).run(case.feed)[0].numpy().tolist() == [2048, 1000]


@pytest.mark.parametrize(
    "case",
    [
        one_node("Gemm", *np.int32([[[3]], [[1]], [[1]]]), alpha=0.5, beta=0.5),
        one_node("Resize", integers(0, 200, (3, 3)), None, floats(1, 2), mode="linear"),
        one_node("Resize", normal((3, 3), np.float64), None, None, ints(5, 7), mode="linear"),
    ],
)
def test_types_that_only_the_reference_has(case):
    (result,) = roost.Session(case.model, "cpu").run(case.feed)
    (expected,) = ReferenceEvaluator(case.model).run(None, case.feed)
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-12)


def test_a_float32_grid_does_not_round_a_float64_image():
    image = normal((1, 1, 3, 3), np.float64)
    (case,) = one_node("GridSample", image, np.zeros((1, 1, 1, 2), np.float32)).values
    assert roost.Session(case.model, "cpu").run(case.feed)[0].numpy().item() == image[0, 0, 1, 1]


def test_a_mask_of_length_one_broadcasts_in_opset_23(device):
    (masked,) = one_node("Attention", *QKV, normal((3, 1)), opset=23).values
    (plain,) = one_node("Attention", *QKV, opset=23).values
    (result,) = roost.Session(masked.model, device).run(masked.feed)
    # A softmax does not change when one number is added to a whole row.
    (expected,) = reference_session(plain.model).run(None, plain.feed)
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-4)


def test_regions_of_new_sizes_compile_nothing(device):
    cases = [one_node("RoiAlign", IMAGE, *regions(9, size)).values[0] for size in (2, 4)]
    session = roost.Session(cases[0].model, device)
    session.run(cases[0].feed)
    with counting(device) as change:
        (result,) = session.run(cases[1].feed)
    assert change["plans_compiled"] == 0
    (expected,) = reference_session(cases[1].model).run(None, cases[1].feed)
    np.testing.assert_allclose(result.numpy(), expected, atol=1e-4)


@pytest.mark.parametrize(
    "case",
    [
        one_node("ReverseSequence", normal((3, 2)), np.int64([-1, 2])),
        one_node("RoiAlign", IMAGE, regions(1, 3)[0], np.int64([-1]), sampling_ratio=1),
        one_node("SoftmaxCrossEntropyLoss", normal((2, 3)), np.int64([-1, 0])),
        one_node("TensorScatter", CACHE, UPDATE, np.int64([3]), opset=24),
        one_node("TensorScatter", CACHE, UPDATE, np.int64([-1]), opset=24),
        one_node("TensorScatter", CACHE, UPDATE, ints(3), opset=24),
        gru([4, 2]),
        gru([-1, 2]),
    ],
)
def test_a_position_or_length_out_of_range_is_an_error(case, device):
    case.assert_raises("out of range", device)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        refused("must be an input", one_node("Squeeze", CACHE, axes=[0])),
        refused("must be an input", one_node("Unsqueeze", CACHE, axes=[0])),
        refused("must be an input", one_node("Slice", CACHE, starts=[1], ends=[2])),
        refused("must be an input", one_node("Split", normal(4), split=[1, 3], outputs="a b")),
        refused("must be an attribute", one_node("Squeeze", CACHE, ints(0), opset=11)),
        refused("no axes", one_node("Unsqueeze", CACHE)),
        refused("no starts", one_node("Slice", CACHE)),
        refused("negative", one_node("ConvTranspose", IMAGE, IMAGE, output_padding=[-1, 0])),
        refused("block_size", one_node("QuantizeLinear", CACHE, floats(1), block_size=-1)),
        refused("both 0", one_node("ReverseSequence", normal((2, 2)), ints(2, 2), batch_axis=0)),
        refused("of the batch", one_node("TensorScatter", CACHE, CACHE, opset=24, axis=0)),
        refused("the target", one_node("NegativeLogLikelihoodLoss", normal((3, 3)), ints(1, 0))),
        refused("the window", one_node("STFT", normal((1, 9, 1)), ints(2), floats(2), ints(4))),
        refused("W must have shape", gru([3, 3], hidden_size=1)),
    ],
)
def test_a_node_that_breaks_its_document_is_refused(case, message):
    case.assert_raises(message)
