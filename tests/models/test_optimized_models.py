"""What onnxruntime's optimizers and quantizers make of the models of export_tiny.py."""

import functools
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import roost
from support import reference_session, relative_error

TINY = Path(__file__).parents[2] / "build" / "exported" / "tiny"

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def exported(pytestconfig):
    if pytestconfig.getoption("--models"):
        pytest.skip("the tiny models are not among the prepared ones")
    assert TINY.exists(), "`make exported-models` writes it"


def check(name, path, device, ops, tolerance=1e-4, reference=None):
    """`ops` must be in the file, so that a tool that stops writing one is noticed."""
    assert set(ops.split()) <= {node.op_type for node in onnx.load(path).graph.node}
    feed = dict(np.load(TINY / f"{name}.npz"))
    expected = reference_session(reference or path).run(None, feed)
    session = roost.Session(path, device)
    results = session.run({x.name: feed[x.name].astype(x.dtype) for x in session.inputs})
    for result, answer in zip(results, expected, strict=True):
        assert relative_error(result, answer) < tolerance


def save_extended(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return target


def save_fused(name, target, half=False, **choices):
    from onnxruntime.transformers import fusion_options, optimizer

    kind = "bart" if name == "whisper" else name
    options = fusion_options.FusionOptions(kind)
    vars(options).update(choices)
    sizes = {} if name == "unet" else {"num_heads": 4, "hidden_size": 64}
    model = optimizer.optimize_model(
        str(TINY / f"{name}.onnx"), kind, optimization_options=options, opt_level=0, **sizes
    )
    model.model = model.infer_runtime_shape(update=True).out_mp_  # The quantizers need the types.
    if half:
        model.convert_float_to_float16()
    model.save_model_to_file(str(target))
    return target


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("bert", "BiasGelu FusedMatMul"),
        ("gpt2", "FastGelu"),
        ("t5", "SimplifiedLayerNormalization"),
        ("whisper", "BiasGelu"),
        ("unet", "QuickGelu"),
    ],
)
def test_the_extended_level(name, ops, device, tmp_path):
    check(name, save_extended(TINY / f"{name}.onnx", tmp_path / "saved.onnx"), device, ops)


@pytest.mark.parametrize("half", [False, True], ids=["float32", "float16"])
@pytest.mark.parametrize(
    ("name", "choices", "ops"),
    [
        ("bert", {}, "Attention BiasGelu EmbedLayerNormalization SkipLayerNormalization"),
        ("bert", {"attention_mask_format": 0}, "Attention"),
        ("bert", {"use_multi_head_attention": True}, "MultiHeadAttention"),
        ("gpt2", {}, "Attention FastGelu"),
        ("t5", {}, "Attention RelativePositionBias SkipSimplifiedLayerNormalization"),
        ("whisper", {}, "Attention Gelu"),
        ("whisper", {"use_multi_head_attention": True}, "MultiHeadAttention"),
        ("unet", {}, "BiasAdd BiasSplitGelu GroupNorm MultiHeadAttention NhwcConv SkipGroupNorm"),
    ],
)
def test_the_transformer_optimizer(name, choices, ops, half, device, tmp_path):
    """The original is the reference, since some of the fused ops have no kernel for the CPU."""
    path = save_fused(name, tmp_path / "fused.onnx", half, **choices)
    check(name, path, device, ops, 1e-2 if half else 1e-4, TINY / f"{name}.onnx")


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, path):
        feed = np.load(TINY / "bert.npz")
        inputs = roost.Session(path, "cpu").inputs
        self.batches = iter([{x.name: feed[x.name].astype(x.dtype) for x in inputs}])

    def get_next(self):
        return next(self.batches, None)


# reduce_range, because onnxruntime's sums of full 8-bit codes saturate on some processors.
def dynamic(source, target, **choices):
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(
        source, target, reduce_range=True, extra_options=options, **choices
    )


def static(source, target, **choices):
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT, "UseQDQContribOps": True}
    quantization.quantize_static(
        source, target, Calibration(source), reduce_range=True, extra_options=options, **choices
    )


def nbits(source, target, **choices):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, **choices)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def bnb4(source, target, kind):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), kind, block_size=64)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


operators = functools.partial(
    static, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8
)
QUANTIZERS = {
    "dynamic": (dynamic, "MatMulInteger"),
    "dynamic uint8": (functools.partial(dynamic, weight_type=QuantType.QUInt8), "MatMulInteger"),
    "dynamic per channel": (functools.partial(dynamic, per_channel=True), "MatMulInteger"),
    "QOperator": (operators, "QLinearMatMul"),
    "QOperator per channel": (functools.partial(operators, per_channel=True), "QLinearMatMul"),
    "QDQ": (static, "QuantizeLinear"),
    "QDQ per channel": (functools.partial(static, per_channel=True), "QuantizeLinear"),
    "QDQ 16": (functools.partial(static, activation_type=QuantType.QUInt16), "QuantizeLinear"),
    "QDQ 4": (functools.partial(static, weight_type=QuantType.QInt4), "QuantizeLinear"),
    "4 bits": (nbits, "MatMulNBits"),
    "8 bits symmetric": (functools.partial(nbits, bits=8, is_symmetric=True), "MatMulNBits"),
    "4 bits QDQ": (functools.partial(nbits, quant_format=QuantFormat.QDQ), "DequantizeLinear"),
    "4 bits with tables": (
        functools.partial(nbits, op_types_to_quantize=("MatMul", "Gather")),
        "MatMulNBits",
    ),
    "fp4": (functools.partial(bnb4, kind=0), "MatMulBnb4"),
    "nf4": (functools.partial(bnb4, kind=1), "MatMulBnb4"),
}


@pytest.mark.parametrize("order", ["plain", "fused first", "optimized after"])
@pytest.mark.parametrize("mode", QUANTIZERS)
def test_the_quantizers(mode, order, device, tmp_path):
    quantize, ops = QUANTIZERS[mode]
    source, path = TINY / "bert.onnx", tmp_path / "quantized.onnx"
    if order == "fused first":
        source = save_fused("bert", tmp_path / "fused.onnx")
        ops += (
            " QAttention QEmbedLayerNormalization" if mode.startswith("dynamic") else " Attention"
        )
    quantize(source, path)
    if order == "optimized after":
        path, ops = save_extended(path, tmp_path / "saved.onnx"), ""
    # onnxruntime rounds the activations of a 4-bit QDQ product to int8.
    check("bert", path, device, ops, 1e-3)
