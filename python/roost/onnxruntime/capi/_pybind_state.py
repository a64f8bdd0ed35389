"""The extension's other name."""

from roost.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
from roost.onnxruntime.capi.onnxruntime_pybind11_state import __all__ as __all__
