"""List the devices, the driver and NVRTC, with the fix for whatever is missing."""

import argparse
import importlib.metadata
import importlib.util
import platform
from dataclasses import dataclass

import numpy as np

import roost
from roost import _core, _packages
from roost._cli import progress, report
from roost._extras import EXTRAS
from roost._text import quantity, table

_DRIVER_FIX = (
    "if there is an NVIDIA GPU, install a driver for CUDA 12 or later, and see that nvidia-smi "
    "lists the GPU and CUDA_VISIBLE_DEVICES does not hide it; start a container with --gpus all"
)
_VULKAN_FIX = (
    "for other GPUs, install the Vulkan loader and a driver, such as with: "
    "apt install libvulkan1 mesa-vulkan-drivers"
)
_ADVICE = "; get it with: "


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    fix: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser, "roost doctor    # exits with 1 if a listed device does not work")


def execute(args: argparse.Namespace) -> int:
    with progress.stage("Trying the devices"):
        cuda = _core.cuda_inventory()
        usable = roost.devices()
        devices = [_try(device, cuda) for device in usable]
        passed_over = _passed_over(cuda, usable)
        best = roost.device().name
        libraries = [_driver(cuda), _nvrtc(cuda.nvrtc), *passed_over, _vulkan()]
    optional = [_package(name) for name in _packages.PURPOSES]
    extras = [_extra(name) for name in EXTRAS]

    if args.json:
        versions = {"roost": roost.__version__, "python": platform.python_version()}
        groups = {
            "devices": devices,
            "libraries": libraries,
            "packages": optional,
            "extras": extras,
        }
        report.print_json(versions | {"auto": best} | groups)
    else:
        system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
        print(f"Roost {roost.__version__}, {system}")
        _print(f'Devices ("auto" is {best})', devices, "FAILS")
        _print("For GPUs", libraries, "missing")
        _print("Optional packages", optional, "missing")
        _print("Extras", extras, "missing")
    return 0 if all(device.ok for device in devices) else 1


def _print(title: str, checks: list[Check], failure: str) -> None:
    rows = []
    for check in checks:
        rows.append([f"  {check.name}", "ok" if check.ok else failure, check.detail])
        if check.fix:
            rows.append(["", "", f"fix: {check.fix}"])
    report.print_text(f"\n{title}:\n{table(rows)}")


def _try(device: roost.Device, cuda: _core.CudaInventory) -> Check:
    """A small matmul takes the whole pipeline: upload, compiler, launch and download."""
    matrix = np.arange(16, dtype=np.float32).reshape(4, 4)
    try:
        resident = roost.tensor(matrix, device)
        square = roost.ops.matmul(resident, resident).numpy()
    except roost.Error as error:
        return Check(device.name, False, str(error).partition("\n")[0])
    if not np.array_equal(square, matrix @ matrix):
        return Check(device.name, False, "a matmul came out wrong")
    kind, _, ordinal = device.name.partition(":")
    detail = "runs a matmul"
    if kind == "cuda":
        card = cuda.cards[int(ordinal)]
        detail = f"{card.model}, {quantity(card.memory_bytes, 'B')}; {detail}"
    return Check(device.name, True, detail)


def _passed_over(cuda: _core.CudaInventory, usable: list[roost.Device]) -> list[Check]:
    """The GPUs that the driver sees and Roost cannot open, unless a library is the cause."""
    checks = []
    names = (f"cuda:{ordinal}" for ordinal in range(0 if cuda.nvrtc.problem else len(cuda.cards)))
    for name in (name for name in names if name not in map(str, usable)):
        try:
            roost.device(name)
        except roost.Error as error:
            checks.append(Check(name, False, str(error)))
    return checks


def _driver(cuda: _core.CudaInventory) -> Check:
    if cuda.driver.problem:
        return Check("NVIDIA driver", False, cuda.driver.problem, _DRIVER_FIX)
    cards = ", ".join(card.model or "an unknown GPU" for card in cuda.cards) or "no GPU"
    return Check("NVIDIA driver", True, f"CUDA {_version(cuda.driver)}, with {cards}")


def _nvrtc(nvrtc: _core.CudaLibrary) -> Check:
    if not nvrtc.problem:
        return Check("NVRTC", True, _version(nvrtc))
    # The code that looked for it knows which release suits the driver.
    cause, _, fix = nvrtc.problem.partition(_ADVICE)
    return Check("NVRTC", False, cause, fix or None)


def _version(library: _core.CudaLibrary) -> str:
    return f"{library.version // 1000}.{library.version % 1000 // 10}"


def _vulkan() -> Check:
    try:
        device = roost.device("vulkan")
    except roost.Error as error:
        return Check("Vulkan", False, str(error), _VULKAN_FIX)
    listed = device in roost.devices()
    return Check("Vulkan", True, f"{device}" if listed else f"{device}, in software; ask by name")


def _extra(name: str) -> Check:
    extra = EXTRAS[name]
    if missing := [each for each in extra.modules if importlib.util.find_spec(each) is None]:
        return Check(name, False, f"for {extra.purpose}; needs {', '.join(missing)}", extra.fix)
    return Check(name, True, f"for {extra.purpose}")


def _package(name: str) -> Check:
    purpose = f"for {_packages.PURPOSES[name]}"
    if importlib.util.find_spec(name) is None:
        return Check(name, False, purpose, _packages.fix_for(name))
    try:
        return Check(name, True, f"{importlib.metadata.version(name)}, {purpose}")
    except importlib.metadata.PackageNotFoundError:  # Under another name, such as onnxruntime-gpu.
        return Check(name, True, purpose)
