"""ONNX's Backend API, for the devices "CPU", "CUDA[:N]" and "VULKAN[:N]". It needs onnx."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper
from onnx.backend import base

import roost

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A loaded model. It takes and gives arrays of the types that the model declares."""

    def __init__(self, model: onnx.ModelProto, device: str, **options: Any) -> None:
        self.session = roost.Session(model.SerializeToString(), device.lower(), **options)
        self._inputs = {value.name: value.dtype for value in self.session.inputs}
        self._declared_inputs = {value.name: _declared_dtype(value) for value in model.graph.input}
        self._declared_outputs = [_declared_dtype(value) for value in model.graph.output]
        self._outputs = base.namedtupledict("Outputs", [v.name for v in model.graph.output])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a mapping, a list in the model's order, or the only input."""
        feed = {name: self._widened(name, value) for name, value in self._named(inputs).items()}
        results = zip(self.session.run(feed), self._declared_outputs, strict=True)
        return self._outputs(*(_as_arrays(result, dtype) for result, dtype in results))

    def _named(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(self._inputs):
            raise roost.Error(f"the model takes {len(self._inputs)} inputs, not {len(values)}")
        return dict(zip(self._inputs, values, strict=True))

    def _widened(self, name: str, value: Any) -> Any:
        """A Session holds the types that it has no dtype for, such as int4, in a larger one."""
        declared = self._declared_inputs[name] if name in self._inputs else None
        is_array = isinstance(value, np.ndarray | np.generic)
        # To numpy, None is a name for float64.
        if is_array and declared is not None and value.dtype == declared:
            return np.asarray(value, self._inputs[name])
        return value


class Backend(base.Backend):
    """Keyword arguments, such as `precision`, go to `roost.Session`."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except roost.Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        # ONNX's test runner passes on the tolerances of a test.
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return BackendRep(model, device, **options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that the node names. `opset_version` is optional."""
        names = [name for name in node.input if name]
        if len(inputs) != len(names):
            raise roost.Error(f"the node takes {len(names)} inputs, not {len(inputs)}")
        feed = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True)}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_declare(name, array) for name, array in feed.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(feed)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            roost.device(device.lower())
        except roost.Error:
            return False
        return True


def _as_arrays(result: Any, dtype: np.dtype[Any] | None) -> Any:
    """Of a tensor or a sequence. A map and an empty optional stay as they are."""
    if isinstance(result, list):
        return [_as_arrays(element, None) for element in result]
    return np.array(result, dtype) if isinstance(result, roost.Tensor) else result


def _declared_dtype(value: onnx.ValueInfoProto) -> np.dtype[Any] | None:
    code = value.type.tensor_type.elem_type
    return helper.tensor_dtype_to_np_dtype(code) if code else None


def _declare(name: str, array: NDArray[Any]) -> onnx.ValueInfoProto:
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, code, array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
