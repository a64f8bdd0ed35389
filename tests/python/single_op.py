"""Runs one ONNX node on Roost and on onnxruntime."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import helper

import roost
from support import make_model, reference_session


@dataclass
class Fixed:
    """An input that is an initializer. The others are fed, and all their axes are dynamic."""

    array: np.ndarray


def ints(*values):
    return Fixed(np.array(values, np.int64))


def floats(*values):
    return Fixed(np.array(values, np.float32))


def integers(low, high, shape, dtype=np.int64, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


@dataclass
class OneNode:
    model: bytes
    feed: dict

    def assert_agrees(self, device):
        results = roost.Session(self.model, device).run(self.feed)
        references = reference_session(self.model).run(None, self.feed)
        for result, reference in zip(results, references, strict=True):
            assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
            if reference.dtype == object:
                assert result.numpy().tolist() == reference.tolist()
                continue
            tolerance = 1e-2 if reference.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(result.numpy(), reference, rtol=tolerance, atol=tolerance)

    def assert_raises(self, message, device="cpu"):
        with pytest.raises(roost.Error, match=message):
            roost.Session(self.model, device).run(self.feed)[0].numpy()


def one_node(op, *inputs, opset=21, outputs="y", domain="", version=1, **attributes):
    """A test parameter. None leaves an input out, and "_" an output. `version` is the domain's."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    weights = {name: value.array for name, value in given.items() if isinstance(value, Fixed)}
    feed = {name: np.asarray(value) for name, value in given.items() if name not in weights}
    results = [name.strip("_") for name in outputs.split()]
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    declared = {name: (value.dtype, [None] * value.ndim) for name, value in feed.items()}
    model = onnx.load_from_string(make_model([node], declared, {}, weights, opset))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results if name)
    if domain:
        model.opset_import[1].version = version
    return pytest.param(OneNode(model.SerializeToString(), feed), id=op)


def refused(message, case):
    """A test parameter: what `one_node` made, and a part of the error that it must raise."""
    return pytest.param(*case.values, message, id=case.id)
