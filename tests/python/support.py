"""Builds small ONNX models, and measures what Roost does with them."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import roost

FLOATS = [np.dtype(t) for t in (np.float64, np.float32, np.float16, ml_dtypes.bfloat16)]
FLOAT8S = [np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [*FLOATS, *FLOAT8S, *INTEGERS, np.dtype(bool)]


def node(op, inputs, outputs, **attributes):
    """Names are given as one string: node("Add", "x bias", "y"). A "_" leaves one out."""
    inputs, outputs = ([n if n != "_" else "" for n in text.split()] for text in (inputs, outputs))
    return helper.make_node(op, inputs, outputs, **attributes)


def declare(name, value):
    """From an example array, a dtype, or (dtype, shape) with ints, names and None as axes."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.dtype, value.shape
    dtype, shape = value if isinstance(value, tuple) else (value, None)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def make_model(nodes, inputs, outputs, weights=None, opset=20):
    """A serialised model. Inputs and outputs map names to what `declare` takes."""
    graph = helper.make_graph(
        nodes,
        "test",
        [declare(*item) for item in inputs.items()],
        [declare(*item) for item in outputs.items()],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (weights or {}).items()],
    )
    others = {each.domain for each in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(name, 1) for name in others)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def reference_session(model):
    options = onnxruntime.SessionOptions()
    # Threads that spin while they wait starve Roost's, on a machine with few cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # On an x86 CPU without VNNI, its products of uint8 and int8 would saturate at 16 bits.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def random_bits(shape, dtype):
    """Any pattern may occur, NaNs among them."""
    count = int(np.prod(shape)) * dtype.itemsize
    bits = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, count, np.uint8)
    return bits.view(dtype).reshape(shape)


def assert_same(result, expected):
    result = np.asarray(result)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    same_bits = result.tobytes() == expected.tobytes()
    assert same_bits, f"{result}\nis not\n{expected}"


def relative_error(result, reference):
    """|result - reference| / |reference|, for arrays of one shape."""
    result, reference = (np.asarray(x).astype(np.float64) for x in (result, reference))
    assert result.shape == reference.shape
    return np.linalg.norm(result - reference) / np.linalg.norm(reference)


def crossing(device, count):
    """How many of these bytes cross a bus on their way to or from the device."""
    return 0 if roost.device(device).unified else count


@contextlib.contextmanager
def counting(device):
    """Yields a dict that afterwards holds the change of each of the device's stats."""
    device = roost.device(device)
    before, change = device.stats(), {}
    yield change
    change.update({key: value - before[key] for key, value in device.stats().items()})


def run_python(*arguments, timeout=120):
    """Runs a fresh interpreter that imports this Roost."""
    environment = {**os.environ, "PYTHONPATH": str(Path(roost.__file__).parents[1])}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)
