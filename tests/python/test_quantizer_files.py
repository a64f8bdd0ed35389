"""What onnxruntime's own quantizers write, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import roost
from support import make_model, normal, reference_session

IMAGES = {"x": normal((2, 3, 8, 8))}
STEPS = {"x": normal((5, 1, 6))}


def classifier():
    nodes = [
        make_node("Conv", ["x", "filters", "bias"], ["c"], pads=[1] * 4),
        make_node("LeakyRelu", ["c"], ["r"]),
        make_node("Sigmoid", ["c"], ["s"]),
        make_node("Mul", ["r", "s"], ["m"]),
        make_node("Concat", ["m", "s"], ["both"], axis=1),
        make_node("AveragePool", ["both"], ["p"], kernel_shape=[2, 2], strides=[2, 2]),
        make_node("GlobalAveragePool", ["p"], ["g"]),
        make_node("Flatten", ["g"], ["f"]),
        make_node("Gemm", ["f", "head", "head_bias"], ["logits"], transB=1),
        make_node("Softmax", ["logits"], ["y"]),
    ]
    shapes = {"filters": (4, 3, 3, 3), "bias": (4,), "head": (5, 8), "head_bias": (5,)}
    weights = {name: normal(shape, seed=len(name)) / 3 for name, shape in shapes.items()}
    return make_model(
        nodes, {"x": (np.float32, [2, 3, 8, 8])}, {"y": (np.float32, [2, 5])}, weights
    )


def tagger():
    node = make_node("LSTM", ["x", "w", "r", "b"], ["y"], hidden_size=4, direction="bidirectional")
    shapes = {"w": (2, 16, 6), "r": (2, 16, 4), "b": (2, 32)}
    weights = {name: normal(shape, seed=shape[-1]) / 3 for name, shape in shapes.items()}
    return make_model(
        [node], {"x": (np.float32, [5, 1, 6])}, {"y": (np.float32, [5, 2, 1, 4])}, weights
    )


class OneBatch(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([IMAGES])

    def get_next(self):
        return next(self.batches, None)


def assert_agrees(path, op, feed, device, tolerance):
    assert ("com.microsoft", op) in {(n.domain, n.op_type) for n in onnx.load(path).graph.node}
    [result] = roost.Session(path, device).run(feed)
    [expected] = reference_session(path).run(None, feed)
    np.testing.assert_allclose(result.numpy(), expected, atol=tolerance)


# reduce_range, because onnxruntime's sums of full 8-bit codes saturate on some processors.
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "op"),
    [
        (QuantFormat.QOperator, QuantType.QUInt8, "QGemm"),
        (QuantFormat.QOperator, QuantType.QInt8, "QLinearSoftmax"),
        (QuantFormat.QDQ, QuantType.QUInt8, "QuantizeLinear"),
        (QuantFormat.QDQ, QuantType.QInt16, "DequantizeLinear"),
    ],
)
def test_static(form, activations, op, per_channel, device, tmp_path):
    (tmp_path / "float.onnx").write_bytes(classifier())
    quantization.quantize_static(
        tmp_path / "float.onnx",
        tmp_path / "quantized.onnx",
        OneBatch(),
        quant_format=form,
        activation_type=activations,
        per_channel=per_channel,
        reduce_range=True,
        extra_options={"UseQDQContribOps": True},
    )
    # One code of the output, for a tie that is rounded the other way.
    assert_agrees(tmp_path / "quantized.onnx", op, IMAGES, device, 1 / 250)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic(per_channel, device, tmp_path):
    (tmp_path / "float.onnx").write_bytes(tagger())
    quantization.quantize_dynamic(
        tmp_path / "float.onnx",
        tmp_path / "quantized.onnx",
        per_channel=per_channel,
        reduce_range=True,
    )
    assert_agrees(tmp_path / "quantized.onnx", "DynamicQuantizeLSTM", STEPS, device, 1e-4)
