"""Runs a test on Roost, and on onnxruntime itself to show that it expects the right thing."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import roost.onnxruntime
from support import make_model, node

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

# Leaves the interpreter with every package of this one but onnxruntime.
HIDE_ONNXRUNTIME = """
import importlib.util, pathlib, sys
packages = pathlib.Path(importlib.util.find_spec("onnxruntime").origin).parents[1]
others = pathlib.Path("packages").absolute()
others.mkdir()
for entry in packages.iterdir():
    if not entry.name.startswith("onnxruntime"):
        (others / entry.name).symlink_to(entry)
sys.path[sys.path.index(str(packages))] = str(others)
assert importlib.util.find_spec("onnxruntime") is None
"""
SQUARE = make_model(
    [node("Mul", "x x", "square"), node("Neg", "x", "negative")],
    {"x": (np.float32, ["rows", 2])},
    {"square": (np.float32, ["rows", 2]), "negative": (np.float32, ["rows", 2])},
)
CACHE_SHAPE = [1, 2, "length", 1024]
APPEND = make_model(
    [node("Concat", "past new", "present", axis=2), node("Neg", "present", "negative")],
    {"past": (np.float32, CACHE_SHAPE), "new": (np.float32, [1, 2, 1, 1024])},
    {"present": np.float32, "negative": np.float32},
)


@dataclass
class Runtime:
    ort: ModuleType
    device: str

    @property
    def providers(self):
        return [CUDA, CPU] if self.device == "cuda" else [CPU]

    @property
    def errors(self):
        return self.ort.capi.onnxruntime_pybind11_state

    def load(self, model, options=None, **arguments):
        return self.ort.InferenceSession(model, options, self.providers, **arguments)

    def value(self, array):
        return self.ort.OrtValue.ortvalue_from_numpy(array, self.device, 0)


def runtime_named(request):
    if request.param == "onnxruntime":
        return Runtime(onnxruntime, "cpu")
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return Runtime(roost.onnxruntime, request.param)


either = pytest.fixture(runtime_named, params=["onnxruntime", "cpu", "cuda"], name="either")
ours = pytest.fixture(runtime_named, params=["cpu", "cuda"], name="ours")


def identity(dtype, shape=None):
    return make_model([node("Identity", "x", "y")], {"x": (dtype, shape)}, {"y": (dtype, shape)})


def identity_of_type(declared):
    ports = [[helper.make_value_info(name, declared)] for name in "xy"]
    graph = helper.make_graph([node("Identity", "x", "y")], "test", *ports)
    opsets = [helper.make_opsetid("", 20)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def rows(count=3, start=1):
    return np.arange(start, start + 2 * count, dtype=np.float32).reshape(count, 2)


def step(value):
    return np.full((1, 2, 1, 1024), value, np.float32)


def steps(count):
    return np.concatenate([step(value) for value in range(count)], axis=2)
