"""Common layers on resident tensors, with PyTorch's argument names.

A call returns before the device has finished. It runs on the device of its operands, which share a
dtype; if some are on the CPU, or are arrays, and some are on a GPU, it runs on that GPU. `stream`
is a CUDA stream of the caller's to run on: one of torch or CuPy, or a handle.
"""

from roost._core import (
    add,
    argmax,
    batch_norm,
    cast,
    conv2d,
    dequantize,
    div,
    matmul,
    max_pool2d,
    maximum,
    minimum,
    mul,
    quantize,
    softmax,
    sub,
)

__all__ = [
    "add",
    "argmax",
    "batch_norm",
    "cast",
    "conv2d",
    "dequantize",
    "div",
    "matmul",
    "max_pool2d",
    "maximum",
    "minimum",
    "mul",
    "quantize",
    "softmax",
    "sub",
]
