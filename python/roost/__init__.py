"""Roost runs ONNX models, and its tensors stay on the device."""

from roost import ops
from roost._cache import Cache
from roost._core import Device, QuantizedTensor, Tensor, device, devices, empty, from_dlpack, tensor
from roost._errors import Error
from roost._install import install
from roost._profile import Profile
from roost._session import Outputs, Session, ValueInfo

__version__ = "0.1.0"

__all__ = [
    "Cache",
    "Device",
    "Error",
    "Outputs",
    "Profile",
    "QuantizedTensor",
    "Session",
    "Tensor",
    "ValueInfo",
    "device",
    "devices",
    "empty",
    "from_dlpack",
    "install",
    "ops",
    "tensor",
]
