"""OrtValue: a tensor that, unlike Roost's own, may be overwritten."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import roost
from roost import _core
from roost._core import Device, Tensor
from roost.onnxruntime._errors import InvalidArgument, UsageError
from roost.onnxruntime._memory import OrtMemoryInfo
from roost.onnxruntime._providers import device_at, kind_of
from roost.onnxruntime._streams import wait_for_caller
from roost.onnxruntime._types import ELEMENT_TYPES, dtype_of, type_name

Content = Tensor | list[Tensor] | None


class OrtValue:
    """Made by its static methods, and by runs.

    It holds an immutable tensor until someone needs to write it or to know its address. A KV
    cache that is only handed from run to run is therefore appended in place.
    """

    def __init__(self, content: Content | OrtValue, /, numpy_obj: object = None) -> None:
        # onnxruntime has an inner class of this name, whose values its clients wrap in the outer.
        self._content: Content = content._exposed() if isinstance(content, OrtValue) else content
        self._is_exposed = isinstance(content, OrtValue)

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """On the CPU it shares the memory of a writable, row-major array."""
        device, dtype = device_at(device_type, device_id), dtype_of(numpy_obj.dtype)
        if kind_of(device) != "cpu" or dtype.hasobject:
            return OrtValue(roost.tensor(numpy_obj, device))
        array = np.require(numpy_obj, dtype, ["C_CONTIGUOUS", "WRITEABLE"])
        return borrow(array.ctypes.data, dtype, array.shape, device, owner=array)

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(
        data: NDArray[Any], /, onnx_element_type: int
    ) -> OrtValue:
        """Takes the array's bits as elements of another type."""
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise UsageError(f"an array of {data.dtype} cannot hold the bits of {dtype}")
        return OrtValue.ortvalue_from_numpy(data.view(dtype))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        if memory_info is not None:
            device_type, device_id = memory_info._kind, memory_info.device_id
        zeros = np.zeros(shape, dtype_of(element_type))
        return OrtValue.ortvalue_from_numpy(zeros, device_type, device_id)

    @staticmethod
    def from_dlpack(data: Any, /) -> OrtValue:
        """Shares the memory of a writable, row-major tensor, which may be given as a capsule."""
        value = OrtValue(roost.from_dlpack(data))
        value._is_exposed = not isinstance(data, Tensor)
        if value._is_exposed:
            value.data_ptr()  # Refuses any other at once.
        return value

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, Tensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list) and len(tensors_in([self._content])) == len(
            self._content
        )

    def is_sparse_tensor(self) -> bool:
        return False

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        if isinstance(self._content, list) and tensors_in([self._content]):
            return type_name(self._content[0].dtype, sequence=True)
        return type_name(self._tensor().dtype)

    def element_type(self) -> int:
        return ELEMENT_TYPES[self._tensor().dtype.name].code

    def device_name(self) -> str:
        return kind_of(self._tensor().device)

    def tensor_size_in_bytes(self) -> int:
        tensor = self._tensor()
        return tensor.size * tensor.dtype.itemsize

    def data_ptr(self) -> int:
        """The address, which stays the same while this value lives. The memory may be written."""
        return _core.lend_address(self._exposed())

    def numpy(self) -> NDArray[Any]:
        """On the CPU a view of this value's memory, and else a copy."""
        tensor = self._tensor()
        if kind_of(tensor.device) != "cpu" or tensor.dtype.hasobject or tensor.size == 0:
            array: NDArray[Any] = copies_on_host([self])[0]
            return array
        interface = {
            "version": 3,
            "typestr": "|u1",
            "shape": (self.tensor_size_in_bytes(),),
            "data": (self.data_ptr(), False),
        }
        memory = SimpleNamespace(__array_interface__=interface, owner=self._content)
        return np.asarray(memory).view(tensor.dtype).reshape(tensor.shape)

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        """Overwrites the elements with as many others."""
        target = self._exposed()
        source = data._tensor() if isinstance(data, OrtValue) else roost.tensor(data, target.device)
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise InvalidArgument(f"{source!r} cannot overwrite {target!r}")
        wait_for_caller([source, target])
        if data is not self:
            _core.overwrite([(target, source)])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __dlpack__(self, **options: Any) -> Any:
        return self._exposed().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

    def _get_c_value(self) -> OrtValue:
        return self

    _ortvalue = property(_get_c_value)

    def _tensor(self) -> Tensor:
        if not isinstance(self._content, Tensor):
            raise InvalidArgument(
                f"the OrtValue is {'a sequence or a map' if self._content else 'empty'}"
            )
        return self._content

    def _exposed(self) -> Tensor:
        """The tensor, in memory that no other shares: a result may be part of a longer cache."""
        if not self._is_exposed:
            self._content, self._is_exposed = self._tensor().copy(), True
        return self._tensor()


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise UsageError(f"there are {len(src)} sources, but {len(dst)} destinations")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)


def borrow(
    address: int, dtype: np.dtype[Any], shape: Sequence[int], device: Device, owner: object = None
) -> OrtValue:
    if 0 in shape:  # Callers give any address for these, even one of another device.
        return OrtValue(roost.tensor(np.empty(shape, dtype), device))
    value = OrtValue(_core.wrap_address(address, dtype, shape, device, owner))
    value._is_exposed = True
    return value


def tensors_in(contents: Sequence[Content]) -> list[Tensor]:
    lists = (content if isinstance(content, list) else [content] for content in contents)
    return [tensor for tensors in lists for tensor in tensors if isinstance(tensor, Tensor)]


def copies_on_host(values: Sequence[OrtValue]) -> list[Any]:
    copies = [list(v._content) if isinstance(v._content, list) else v._content for v in values]
    wait_for_caller(tensors_in(copies))
    _core.take_arrays(copies)
    return copies
