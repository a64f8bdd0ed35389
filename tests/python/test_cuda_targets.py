"""Every family of kernels compiles for each generation of GPU, and fits it. This needs no GPU.

Compiling raises if a kernel needs more shared memory or threads than a block there has.
"""

import importlib.metadata
import re

import numpy as np
import pytest

import roost
from generation_support import decoder, write_model
from kernel_support import bf16, f16, f32, load
from packed_layers import FORMATS
from roost._testing import compile_for_cuda
from support import make_model, node, normal

ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"]
NO_NVRTC_12 = pytest.mark.skipif(
    not any(importlib.metadata.distributions(name="nvidia-cuda-nvrtc-cu12")),
    reason="sm_61 needs NVRTC 12",
)
pytestmark = pytest.mark.parametrize(
    "architecture", [pytest.param("sm_61", marks=NO_NVRTC_12), *ARCHITECTURES]
)


def kernels(architecture, nodes, shapes, weights=None, dtype=f16, **options):
    feed = {name: np.zeros(shape, dtype) for name, shape in shapes.items()}
    session = load("cpu", nodes, feed, weights, opset=23, **options)
    return "\n".join(compile_for_cuda(session, feed, architecture))


def test_the_shared_families(architecture):
    nodes = [
        node("Gather", "x i", "rows"),
        node("Softmax", "rows", "weights"),
        node("CumSum", "weights axis", "running"),
        node("TopK", "running k", "top places"),
        node("ScatterElements", "running places top", "spread", axis=1, reduction="max"),
        node("LayerNormalization", "spread gain", "normal"),
        node("ReduceSum", "normal axes", "total"),
        node("Concat", "total top", "y", axis=1),
    ]
    feed = {"x": np.zeros((4, 20000), f16), "i": np.int64([1, 2])}
    weights = {"axis": np.int64(1), "axes": [1], "k": [3], "gain": np.ones(20000, f16)}
    session = roost.Session(make_model(nodes, feed, {"y": f16}, weights), "cpu")
    found = " ".join(compile_for_cuda(session, feed, architecture))
    for family in ["map", "rows", "scan", "sort", "scatter", "reduce", "concat"]:
        assert family in found


def test_paged_attention(tmp_path, architecture):
    write_model(tmp_path, decoder(op="GroupQueryAttention", dtype=f16, layers=1))
    model = roost.LanguageModel(tmp_path, "cpu", max_streams=1)
    found = " ".join(model._core.compile_for_cuda(architecture))
    assert found.count("flash attention") == found.count("decode attention") == 1
    # Only a prompt's keys and values are written by kernels of their own.
    assert found.count("scatter") == 2


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_layer_is_one_kernel_for_both_directions(op, gates, architecture):
    attributes = {"linear_before_reset": 1} if op == "GRU" else {}
    nodes = [node(op, "x w r", "y", hidden_size=64, direction="bidirectional", **attributes)]
    weights = dict.fromkeys("wr", normal((2, gates * 64, 64), f16))
    found = kernels(architecture, nodes, {"x": (100, 4, 64)}, weights)
    assert found.count("persistent recurrence") == 1


def test_a_group_norm_is_one_kernel(architecture):
    nodes = [
        node("Conv", "x w", "a"),
        node("GroupNormalization", "a gain gain", "b", num_groups=8),
        node("Conv", "b w", "y"),
    ]
    weights = {"w": normal((80, 80, 1, 1), f16), "gain": normal(80, f16)}
    found = kernels(architecture, nodes, {"x": (2, 80, 32, 32)}, weights)
    assert found.count("group norm") == 1 and "reduce" not in found


def test_convolutions(architecture):
    nodes = [
        node("Conv", "x first", "a", strides=[2, 2]),
        node("Conv", "a each", "b", group=128, pads=[1] * 4),
        node("Conv", "b last", "c", pads=[1] * 4),
        node("MaxPool", "c", "y", kernel_shape=[2, 2]),
    ]
    shapes = {"first": (128, 3, 7, 7), "each": (128, 1, 3, 3), "last": (256, 128, 3, 3)}
    weights = {name: normal(shape, f16) for name, shape in shapes.items()}
    found = kernels(architecture, nodes, {"x": (8, 3, 128, 128)}, weights)
    assert "depthwise" in found and "pool" in found
    assert ("fma" if architecture == "sm_61" else "mma") in found


@pytest.mark.parametrize(
    "image, filters, group",
    [((8, 128, 56, 56), (128, 4, 3, 3), 32), ((2, 64, 9, 28, 28), (64, 64, 3, 3, 3), 1)],
)
def test_narrow_groups_and_volumes_use_the_tensor_cores(architecture, image, filters, group):
    nodes = [node("Conv", "x w", "y", group=group)]
    found = kernels(architecture, nodes, {"x": image}, {"w": normal(filters, f16)})
    assert {"sm_61": "fma", "sm_90a": "wgmma"}.get(architecture, "mma") in found


@pytest.mark.parametrize("dtype, precision", [(f16, "exact"), (bf16, "exact"), (f32, "tf32")])
def test_a_deep_gemm_splits_k_on_the_tensor_cores(architecture, dtype, precision):
    nodes, weights = [node("MatMul", "x w", "y")], {"w": normal((8192, 128), dtype)}
    found = kernels(architecture, nodes, {"x": (64, 8192)}, weights, dtype, precision=precision)
    has_tensor_cores = architecture != "sm_61" and (architecture != "sm_75" or dtype is f16)
    assert ("split-K" if has_tensor_cores else "fma") in found


@pytest.mark.parametrize("dtype", [f16, f32])
def test_gemv_takes_plain_and_4_bit_weights(architecture, dtype):
    sizes = {"K": 8192, "N": 64, "bits": 4, "block_size": 32}
    nodes = [
        node("MatMulNBits", "x codes scales", "h", domain="com.microsoft", **sizes),
        node("MatMul", "h w", "y"),
    ]
    weights = {"codes": np.ones((64, 256, 16), np.uint8), "scales": normal(64 * 256, dtype)}
    found = kernels(
        architecture, nodes, {"x": (1, 8192)}, weights | {"w": normal((64, 96), dtype)}, dtype
    )
    assert found.count("GEMV") == 2


@pytest.mark.parametrize("rows", [1, 64])
def test_accuracy_level_changes_no_kernel(architecture, rows):
    weights = {"codes": np.ones((64, 8, 16), np.uint8), "scales": normal(64 * 8, f16)}

    def at_level(level):
        sizes = {"K": 256, "N": 64, "bits": 4, "block_size": 32, "accuracy_level": level}
        nodes = [node("MatMulNBits", "x codes scales", "y", domain="com.microsoft", **sizes)]
        return kernels(architecture, nodes, {"x": (rows, 256)}, weights, f16)

    assert at_level(4) == at_level(0)


@pytest.mark.parametrize("dtype", [f16, f32])
@pytest.mark.parametrize("name", ["int2_by16_zeros", "int4_by32", "nf4_by64"])
def test_one_kernel_reads_packed_weights(architecture, name, dtype):
    layer = FORMATS[name](depth=1024, columns=512, dtype=dtype)
    session = roost.Session(layer.model(), "cpu")
    (gemv,), (gemm,) = (
        compile_for_cuda(session, {"x": np.zeros((rows, 1024), dtype)}, architecture)
        for rows in (1, 200)
    )
    assert "GEMV" in gemv and "-bit codes" in gemm
    # Only in a data centre's GPUs do pieces of float32 on the tensor cores beat multiply-adds.
    on_tensor_cores = ARCHITECTURES if dtype is f16 else ["sm_80", "sm_90a", "sm_100"]
    assert ("mma" in gemm) == (architecture in on_tensor_cores)


def test_qdq_runs_on_the_integer_tensor_cores(architecture):
    nodes = [
        node("QuantizeLinear", "x scale zero", "codes"),
        node("DequantizeLinear", "codes scale zero", "a"),
        node("DequantizeLinear", "w scale", "b"),
        node("Conv", "a b", "y", pads=[1] * 4),
    ]
    weights = {"w": np.ones((64, 64, 3, 3), np.int8), "scale": f32(0.1), "zero": np.int8(-128)}
    found = kernels(architecture, nodes, {"x": (8, 64, 28, 28)}, weights, f32)
    assert ("of int8" in found) == (architecture != "sm_61")


def test_a_first_convolution_pads_its_codes_as_it_stacks_them(architecture):
    nodes = [node("ConvInteger", "x w zero", "y", pads=[3] * 4, strides=[2, 2])]
    feed = {"x": np.zeros((2, 3, 64, 64), np.uint8)}
    weights = {"w": np.ones((64, 3, 7, 7), np.int8), "zero": np.uint8(114)}
    session = roost.Session(make_model(nodes, feed, {"y": np.int32}, weights), "cpu")
    second = compile_for_cuda(session, feed, architecture)[1]
    assert ("of int8" in second) == (architecture != "sm_61")


def test_a_gemm_of_few_rows_dequantizes_as_it_reads(architecture):
    sizes = {"K": 64, "N": 48, "bits": 8, "block_size": 1}
    nodes = [node("MatMulNBits", "x codes scales zeros", "y", domain="com.microsoft", **sizes)]
    feed = {"x": np.zeros((5, 64), f16), "codes": np.zeros((48, 64, 1), np.uint8)}
    weights = {"scales": normal(48 * 64, f16), "zeros": normal(48 * 64, f16)}
    (kernel,) = compile_for_cuda(load("cpu", nodes, feed, weights), feed, architecture)
    assert kernel.startswith("fma")


@pytest.mark.parametrize("dtype, features", [(f16, 64), (f16, 256), (f32, 128)])
def test_attention_stores_no_scores(architecture, dtype, features):
    shapes = dict.fromkeys("qkv", (1, 8, 2048, features))
    found = kernels(architecture, [node("Attention", "q k v", "y")], shapes, dtype=dtype)
    assert "flash attention" in found


def test_wide_heads_are_fused_where_shared_memory_holds_their_queries(architecture):
    shapes = dict.fromkeys("qkv", (1, 1, 4096, 512))
    found = kernels(architecture, [node("Attention", "q k v", "y")], shapes)
    assert ("flash attention" in found) == (architecture == "sm_90a")
    assert ("fma" in found) == (architecture == "sm_61")


@pytest.mark.parametrize("rows", [1, 200])
def test_a_gated_layer_is_one_kernel(architecture, rows):
    nodes = [
        node("MatMul", "x w", "both"),
        node("Split", "both", "value gate", axis=1, num_outputs=2),
        node("Mul", "value gate", "y"),
    ]
    found = kernels(architecture, nodes, {"x": (rows, 256)}, {"w": normal((256, 512), f16)})
    assert len(found.splitlines()) == 1


@pytest.mark.parametrize("dtype", [f16, f32])
def test_decode_attention_splits_the_context(architecture, dtype):
    shapes = {"q": (1, 32, 1, 64), "k": (1, 8, 4096, 64), "v": (1, 8, 4096, 64)}
    found = kernels(architecture, [node("Attention", "q k v", "y")], shapes, dtype=dtype)
    assert int(re.search(r"decode attention.*, \d+ warps in (\d+) blocks", found)[1]) > 1
