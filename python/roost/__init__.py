"""Roost runs ONNX models, and its tensors stay on the device."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roost import ops
    from roost._cache import Cache
    from roost._core import (
        Device,
        Generation,
        QuantizedTensor,
        Tensor,
        device,
        devices,
        empty,
        from_dlpack,
        tensor,
    )
    from roost._errors import Error
    from roost._install import install
    from roost._language_model import LanguageModel, TextGeneration
    from roost._profile import Profile
    from roost._session import Outputs, Session, ValueInfo

__version__ = "0.1.0"

__all__ = [
    "Cache",
    "Device",
    "Error",
    "Generation",
    "LanguageModel",
    "Outputs",
    "Profile",
    "QuantizedTensor",
    "Session",
    "Tensor",
    "TextGeneration",
    "ValueInfo",
    "device",
    "devices",
    "empty",
    "from_dlpack",
    "install",
    "ops",
    "tensor",
]

_HOMES = {
    "Cache": "_cache",
    "Error": "_errors",
    "Profile": "_profile",
    "install": "_install",
    **dict.fromkeys(("LanguageModel", "TextGeneration"), "_language_model"),
    **dict.fromkeys(("Outputs", "Session", "ValueInfo"), "_session"),
}

if not TYPE_CHECKING:
    # The engine and numpy are loaded on first use, so that `roost exec` starts without them.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'roost' has no attribute {name!r}")
        if name == "ops":
            return importlib.import_module("roost.ops")
        home = importlib.import_module(f"roost.{_HOMES.get(name, '_core')}")
        return globals().setdefault(name, getattr(home, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
