"""Where onnxruntime defines its Python classes."""

from roost.onnxruntime._io_binding import IOBinding
from roost.onnxruntime._memory import OrtDevice, OrtDeviceVendorId, get_ort_device_type
from roost.onnxruntime._session import InferenceSession
from roost.onnxruntime._value import OrtValue, copy_tensors

__all__ = [
    "IOBinding",
    "InferenceSession",
    "OrtDevice",
    "OrtDeviceVendorId",
    "OrtValue",
    "copy_tensors",
    "get_ort_device_type",
]
