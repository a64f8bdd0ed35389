"""DequantizePacked on random blocks, against ONNX's reference implementation."""

import numpy as np
import pytest

import roost
from single_op import one_node, refused
from support import random_bits

reference = pytest.importorskip("onnx.reference.ops.op_dequantize_packed")

from onnx.reference import ReferenceEvaluator  # noqa: E402

WITH_CODEBOOKS = ("gguf:iq1", "gguf:iq2", "gguf:iq3")


def blocks(name, missing=0, cut=0):
    elements, size = reference.GGUF_BLOCK_SIZES[reference.GGUF_FORMATS[name]]
    x = random_bits(6 * size - missing, np.dtype(np.uint8))
    return one_node("DequantizePacked", x, opset=29, format=name, shape=[3, 2 * elements - cut])


@pytest.mark.filterwarnings("ignore")  # Random scales overflow.
@pytest.mark.parametrize(
    "name", [n for n in reference.GGUF_FORMATS if not n.startswith(WITH_CODEBOOKS)]
)
def test_agrees_with_the_reference(name, device):
    (case,) = blocks(name).values
    (expected,) = ReferenceEvaluator(case.model).run(None, case.feed)
    (result,) = roost.Session(case.model, device).run(case.feed)
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        refused("cannot load.*gguf:iq2_s is not supported", blocks("gguf:iq2_s")),
        refused("whole blocks of 32", blocks("gguf:q4_0", cut=1)),
        refused(r"\[107\]", blocks("gguf:q4_0", missing=1)),
    ],
)
def test_what_cannot_be_decoded_is_refused(case, message):
    case.assert_raises(message)
