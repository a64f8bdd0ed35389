"""The packages that only some features need."""

import importlib
import os
from types import ModuleType

from roost._errors import Error

PURPOSES = {
    "huggingface_hub": "hf:// models",
    "onnxruntime": "comparing against onnxruntime",
    "onnx": "finding the node that diverges",
}


def fix_for(package: str) -> str:
    return f"pip install {package}"


def require(package: str) -> ModuleType:
    # onnxruntime is only a reference here, and has no reason to report to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(package)
    except ImportError as error:
        needs = f"{package} is needed for {PURPOSES[package]}"
        raise Error(f"{needs}, but {error}; get it with: {fix_for(package)}") from None
