"""Bare addresses come with no stream, so Roost waits for the one that the caller likely used."""

import sys
from collections.abc import Iterable
from typing import Any

from roost import _core
from roost._core import Device, Tensor
from roost._dlpack import DEFAULT_STREAM
from roost.onnxruntime._providers import kind_of


def wait_for_caller(tensors: Iterable[Tensor], stream: int | None = None) -> None:
    """Returns when the caller's earlier work on any borrowed ones is done."""
    for device in {tensor.device for tensor in tensors if tensor.borrowed}:
        if kind_of(device) == "cuda":
            _core.wait_for_stream(device, current_stream(device) if stream is None else stream)


def wait_for_every_stream(device: Device) -> None:
    """CUDA's default stream follows all others but the non-blocking ones, which torch's are."""
    if kind_of(device) == "cuda":
        _core.wait_for_stream(device, DEFAULT_STREAM)
        if cuda := torch_cuda():
            cuda.synchronize(device.name)


def current_stream(device: Device) -> int:
    cuda = torch_cuda()
    return int(cuda.current_stream(device.name).cuda_stream) if cuda else DEFAULT_STREAM


def torch_cuda() -> Any:
    """torch.cuda, if the caller has used it."""
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda is not None and cuda.is_initialized() else None
