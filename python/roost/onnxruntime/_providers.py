"""Execution providers are onnxruntime's way to name a device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import roost
from roost import _core
from roost._install import overrides
from roost._session import Precision
from roost.onnxruntime._errors import EPFail, UsageError

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
VULKAN = "VulkanExecutionProvider"
PROVIDER_OF_KIND = {"cuda": CUDA, "vulkan": VULKAN, "cpu": CPU}
KIND_OF_PROVIDER = {provider: kind for kind, provider in PROVIDER_OF_KIND.items()} | {
    "TensorrtExecutionProvider": "cuda",
    "NvTensorRTRTXExecutionProvider": "cuda",
}

Options = dict[str, str]
Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]


@dataclass(frozen=True)
class Request:
    provider: str
    options: Options


@dataclass(frozen=True)
class Placement:
    """Where a session runs, with the options that were asked of that kind of device."""

    device: roost.Device
    options: Options
    # Why each provider that was asked for before this one cannot be had.
    passed_over: tuple[str, ...] = ()

    @property
    def precision(self) -> Precision:
        on_cuda = kind_of(self.device) == "cuda"
        return "tf32" if on_cuda and is_on(self.options.get("use_tf32", "1")) else "exact"

    @property
    def stream(self) -> int | None:
        """Where the caller says that it works on bound memory."""
        handle = self.options.get("user_compute_stream")
        return None if handle is None else number(handle, "user_compute_stream")

    def describe(self) -> dict[str, Options]:
        """As in onnxruntime, the CPU comes last: the host runs loops, strings and shapes."""
        kind, _, ordinal = self.device.name.partition(":")
        if kind == "cpu":
            return {CPU: {}}
        in_force = {"device_id": ordinal, "use_tf32": str(int(self.precision == "tf32"))}
        return {PROVIDER_OF_KIND[kind]: self.options | in_force, CPU: {}}


def get_all_providers() -> list[str]:
    return list(PROVIDER_OF_KIND.values())


def get_available_providers() -> list[str]:
    """Those of the best device and of the CPU. `roost.install` may have chosen the best.

    It goes by what is installed and starts no driver, so a worker forked later can use the GPU.
    """
    chosen = "auto" if overrides.device is None else str(overrides.device)
    kind = expected_kind() if chosen == "auto" else chosen.partition(":")[0]
    if kind not in PROVIDER_OF_KIND:
        raise EPFail(f'roost.install was given the unknown device "{chosen}"')
    return [CPU] if kind == "cpu" else [PROVIDER_OF_KIND[kind], CPU]


def get_device() -> str:
    return "CPU" if get_available_providers() == [CPU] else "GPU"


def expected_kind() -> str:
    if _core.cuda_seems_available():
        return "cuda"
    return "vulkan" if _core.vulkan_seems_available() else "cpu"


def kind_of(device: roost.Device) -> str:
    return device.name.partition(":")[0]


def default_device() -> roost.Device:
    try:
        return roost.device("auto" if overrides.device is None else overrides.device)
    except roost.Error as error:
        raise EPFail(str(error)) from None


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


def place(requests: list[Request], may_fall_back: bool) -> Placement:
    """The first provider that can be had."""
    if overrides.device is not None or not requests:
        device = default_device()
        alike = (r.options for r in requests if KIND_OF_PROVIDER.get(r.provider) == kind_of(device))
        return Placement(device, next(alike, {}))
    reasons = []
    for request in candidates(requests):
        try:
            device = device_for(request)
        except UsageError:
            raise
        except roost.Error as error:
            reasons.append(f"{request.provider} is not available: {error}")
            continue
        break
    if reasons and kind_of(device) == "cpu" and not may_fall_back:
        raise EPFail("; ".join(reasons))
    return Placement(device, request.options, tuple(reasons))


def candidates(requests: list[Request]) -> Iterator[Request]:
    """What `get_available_providers` gave is a guess, and stands for the best device there is."""
    names = [request.provider for request in requests]
    if len(names) == 2 and names[0] != CPU and names == get_available_providers():
        first = requests[0]
        if first.provider == CUDA or "device_id" in first.options:
            yield first
        # Vulkan in software is not among these, as it is slower than the CPU's own back end.
        if "device_id" not in first.options and "vulkan" in map(kind_of, roost.devices()):
            yield Request(VULKAN, first.options if first.provider == VULKAN else {})
    else:
        yield from requests
    yield Request(CPU, {})


def device_for(request: Request) -> roost.Device:
    kind = KIND_OF_PROVIDER.get(request.provider)
    if kind is None:
        raise EPFail("Roost has no device for it")
    if "device_id" not in request.options:
        return roost.device(kind)
    return device_at(kind, number(request.options["device_id"], "device_id"))


def device_at(kind: str, ordinal: int) -> roost.Device:
    """From onnxruntime's `device_type` and `device_id`."""
    return roost.device(
        "cpu" if kind == "cpu" else f"{'cuda' if kind == 'gpu' else kind}:{ordinal}"
    )


def is_on(flag: str) -> bool:
    return flag.lower() not in ("0", "false")


def number(text: str, name: str) -> int:
    if not text.isdecimal():
        raise UsageError(f"{name} is a whole number, not {text!r}")
    return int(text)
