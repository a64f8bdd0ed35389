"""Roost runs ONNX models, and its tensors stay on the device."""

from roost._core import Device, Tensor, device, devices, tensor
from roost._errors import Error
from roost._session import Outputs, Session, ValueInfo

__version__ = "0.1.0"

__all__ = [
    "Device",
    "Error",
    "Outputs",
    "Session",
    "Tensor",
    "ValueInfo",
    "device",
    "devices",
    "tensor",
]
