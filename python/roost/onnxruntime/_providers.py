"""Execution providers are onnxruntime's way to name a device. src/dropin chooses among them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import roost
from roost import _core
from roost.onnxruntime._errors import UsageError

CPU = "CPUExecutionProvider"

Options = dict[str, str]
Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]


class Request(NamedTuple):
    provider: str
    options: Options


def get_all_providers() -> list[str]:
    return _core.all_providers()


def get_available_providers() -> list[str]:
    """Those of the best device and of the CPU. `roost.install` may have chosen the best.

    It goes by what is installed and starts no driver, so a worker forked later can use the GPU.
    """
    return _core.available_providers()


def get_device() -> str:
    return "CPU" if get_available_providers() == [CPU] else "GPU"


def kind_of(device: roost.Device) -> str:
    return device.name.partition(":")[0]


def requests_of(providers: Providers | None, options: ProviderOptions | None) -> list[Request]:
    """Providers are names with a parallel list of options, or (name, options) pairs."""
    if providers is None:
        return []
    if isinstance(providers, str):
        providers = [providers]
    if options and len(options) != len(providers):
        raise UsageError(f"there are {len(providers)} providers, but options for {len(options)}")
    requests = []
    for provider, given in zip(providers, options or [{}] * len(providers), strict=True):
        match (provider, given) if isinstance(provider, str) else provider:
            case (str() as name, Mapping() | None as chosen):
                requests.append(Request(name, {str(k): str(v) for k, v in (chosen or {}).items()}))
            case _:
                raise UsageError(f"a provider is a name with a dict of options, not {provider!r}")
    return requests


def device_at(kind: str, ordinal: int) -> roost.Device:
    """From onnxruntime's `device_type` and `device_id`."""
    return roost.device(
        "cpu" if kind == "cpu" else f"{'cuda' if kind == 'gpu' else kind}:{ordinal}"
    )
