"""onnxruntime, imported with its telemetry off: some releases look up a host as they load."""

import importlib
import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnxruntime = importlib.import_module("onnxruntime")
