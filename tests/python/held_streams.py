"""Holds up torch's streams with a long kernel, so work that fails to wait sees stale memory."""

import numpy as np
import pytest

import roost

COUNT = 1 << 16


@pytest.fixture(scope="module")
def torch(cuda):
    torch = pytest.importorskip("torch", reason="torch is not installed")
    if not torch.cuda.is_available():
        pytest.skip("this torch was built without CUDA")
    # Compiling, or the first load of a kernel, would outlast the hold-up and hide a fault.
    x = torch.zeros(COUNT, device="cuda").fill_(1).clone()
    (roost.from_dlpack(x) + roost.from_dlpack(x)).numpy()
    hold_up(torch)
    torch.cuda.synchronize()
    return torch


@pytest.fixture(params=["default-stream", "side-stream"])
def stream(request, torch):
    """torch's current stream."""
    side = request.param == "side-stream"
    with torch.cuda.stream(torch.cuda.Stream() if side else torch.cuda.default_stream()):
        yield torch.cuda.current_stream()
    torch.cuda.synchronize()


def hold_up(torch):
    torch.cuda._sleep(200_000_000)  # Cycles: about 0.1 s.


def filled_late(torch, value):
    x = torch.zeros(COUNT, device="cuda")
    torch.cuda.synchronize()
    hold_up(torch)
    return x.fill_(value)


def only_value(array):
    (value,) = np.unique(np.asarray(array))
    return value
