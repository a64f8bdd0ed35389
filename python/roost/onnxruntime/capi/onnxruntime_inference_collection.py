"""Where onnxruntime defines its Python classes."""

from roost.onnxruntime._io_binding import IOBinding
from roost.onnxruntime._session import InferenceSession
from roost.onnxruntime._value import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
