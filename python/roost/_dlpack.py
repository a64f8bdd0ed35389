"""Asks another library for its memory, by the DLPack protocol."""

import sys
from typing import Any

from roost._errors import ExportError, MissingProtocolError

CPU_DEVICE_TYPES = (1, 3)
CUDA_DEVICE_TYPES = (2, 13)
DEFAULT_STREAM = 1  # The protocol forbids CUDA's other name for it, 0.
VERSION = (1, 1)


def export(source: Any, stream: int | None, options: dict[str, Any]) -> tuple[object, int | None]:
    """The capsule, and the CUDA stream whose order the memory now keeps."""
    if type(source).__name__ == "PyCapsule":
        return source, stream
    if not (hasattr(source, "__dlpack__") and hasattr(source, "__dlpack_device__")):
        raise MissingProtocolError(f"{type(source).__name__} does not support DLPack")
    try:
        device_type = source.__dlpack_device__()[0]
        if device_type in CPU_DEVICE_TYPES + CUDA_DEVICE_TYPES:
            options.pop("dl_device", None)  # Only memory that Roost cannot read needs moving.
        if device_type not in CUDA_DEVICE_TYPES:
            return capsule_of(source, None, options), None
        stream = (current_stream(source) if stream is None else stream) or DEFAULT_STREAM
        return capsule_of(source, stream, options), stream
    except (BufferError, RuntimeError, ValueError) as error:
        raise ExportError(f"{type(source).__name__} cannot share its memory: {error}") from error


def capsule_of(source: Any, stream: int | None, options: dict[str, Any]) -> object:
    try:
        return source.__dlpack__(stream=stream, max_version=VERSION, **options)
    except TypeError:  # A library from before DLPack 1.0.
        return source.__dlpack__(stream=stream)


def current_stream(source: object) -> int:
    """The protocol orders only earlier work. Knowing the stream, Roost orders later work too."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.Tensor):
        return int(torch.cuda.current_stream(source.device).cuda_stream)
    return DEFAULT_STREAM
