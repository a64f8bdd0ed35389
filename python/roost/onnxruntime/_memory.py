"""Devices and their memory, as onnxruntime describes them."""

from __future__ import annotations

import enum
from typing import Any

from roost._core import Device
from roost.onnxruntime._errors import UsageError
from roost.onnxruntime._providers import kind_of


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfoDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtDeviceVendorId(enum.IntEnum):
    """PCI's numbers."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


CPU, GPU = OrtMemoryInfoDeviceType.CPU, OrtMemoryInfoDeviceType.GPU
# For each of onnxruntime's allocators, and one for Vulkan: where it allocates, as `device_at`
# takes it, then its vendor and its kind of memory.
ALLOCATORS = {
    "Cpu": ("cpu", OrtDeviceVendorId.NONE, OrtDeviceMemoryType.DEFAULT),
    "Cuda": ("cuda", OrtDeviceVendorId.NVIDIA, OrtDeviceMemoryType.DEFAULT),
    "CudaPinned": ("cpu", OrtDeviceVendorId.NVIDIA, OrtDeviceMemoryType.HOST_ACCESSIBLE),
    "Vulkan": ("vulkan", OrtDeviceVendorId.NONE, OrtDeviceMemoryType.DEFAULT),
}


def get_ort_device_type(device_type: str) -> int:
    if device_type not in ("cpu", "cuda", "gpu", "vulkan"):
        raise UsageError(f'a device type is "cpu", "cuda", "gpu" or "vulkan", not {device_type!r}')
    return int(CPU if device_type == "cpu" else GPU)


class OrtDevice:
    """Both of onnxruntime's classes of this name: the package's, and the extension's."""

    def __init__(self, *arguments: Any) -> None:
        match arguments:
            case (OrtDevice() as other,):
                self._numbers: tuple[int, ...] = other._numbers
            case (kind, memory, ordinal):
                self._numbers = (int(kind), int(memory), 0, int(ordinal))
            case (_, _, _, _):
                self._numbers = tuple(map(int, arguments))
            case _:
                raise UsageError("an OrtDevice takes a type, a memory type, [a vendor,] and an id")

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        if vendor_id < 0:
            vendor_id = OrtDeviceVendorId.NVIDIA if ort_device_name == "cuda" else 0
        return OrtDevice(get_ort_device_type(ort_device_name), 0, vendor_id, device_id)

    @staticmethod
    def cpu() -> int:
        return int(CPU)

    @staticmethod
    def gpu() -> int:
        return int(GPU)

    @staticmethod
    def default_memory() -> int:
        return int(OrtDeviceMemoryType.DEFAULT)

    def device_type(self) -> int:
        return self._numbers[0]

    def mem_type(self) -> int:
        return self._numbers[1]

    def vendor_id(self) -> int:
        return self._numbers[2]

    def device_id(self) -> int:
        return self._numbers[3]

    def _get_c_device(self) -> OrtDevice:
        return self

    cuda = gpu
    device_mem_type = mem_type
    device_vendor_id = vendor_id


class OrtMemoryInfo:
    def __init__(
        self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType, /
    ) -> None:
        if name not in ALLOCATORS:
            raise UsageError(f"an allocator is one of {list(ALLOCATORS)}, not {name!r}")
        self._kind, vendor, self.device_mem_type = ALLOCATORS[name]
        self.name = name
        self.allocator_type = OrtAllocatorType(allocator_type)
        self.mem_type = OrtMemType(mem_type)
        self.device_id = 0 if name == "Cpu" else device_id
        self.device_vendor_id = int(vendor)

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
        /,
    ) -> OrtMemoryInfo:
        if device_type not in (CPU, GPU):
            raise UsageError(f"Roost has no device of type {device_type!r}")
        on_host = device_type == CPU or mem_type == OrtDeviceMemoryType.HOST_ACCESSIBLE
        like = "Cpu" if on_host else "Cuda" if vendor_id == OrtDeviceVendorId.NVIDIA else "Vulkan"
        info = OrtMemoryInfo(like, allocator_type, device_id, OrtMemType.DEFAULT)
        info.name, info.device_id, info.device_vendor_id = name, device_id, int(vendor_id)
        info.device_mem_type = OrtDeviceMemoryType(mem_type)
        return info


def memory_info_of(device: Device) -> OrtMemoryInfo:
    ordinal = int(device.name.partition(":")[2] or 0)
    arena = OrtAllocatorType.ORT_ARENA_ALLOCATOR
    return OrtMemoryInfo(kind_of(device).title(), arena, ordinal, OrtMemType.DEFAULT)


class OrtArenaCfg:
    """Accepted, and unused: Roost's sessions already share one pool on each device."""

    def __init__(self, *settings: Any) -> None:
        pass


def create_and_register_allocator(info: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """Does nothing: Roost's sessions already share one pool on each device."""


def create_and_register_allocator_v2(
    provider: str, info: OrtMemoryInfo, options: dict[str, str], arena: OrtArenaCfg | None, /
) -> None:
    """Does nothing: Roost's sessions already share one pool on each device."""
