"""The inner modules of onnxruntime that clients import from."""

from roost.onnxruntime.capi import _pybind_state as _pybind_state
from roost.onnxruntime.capi import (
    onnxruntime_inference_collection as onnxruntime_inference_collection,
)
from roost.onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_pybind11_state

__all__: list[str] = []
