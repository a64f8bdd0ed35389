"""The mapping that Device.cache returns."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from roost import _core
from roost._core import Device, Tensor
from roost._errors import UnknownKeyError, UnsupportedError


class Cache(MutableMapping[str, Tensor]):
    """Tensors that stay on a device under a string until they are removed. Thread-safe.

    What is stored is copied to the device, unless it is a Tensor that is there already. Entries are
    never evicted, and removing one leaves valid every tensor that came from it.
    """

    __slots__ = ("_core", "_device")

    def __init__(self, device: Device) -> None:
        self._device = device
        self._core = _core.cache_of(device)

    def add(self, tensor: Any) -> str:
        """Stores the tensor under a fresh key, and returns that."""
        return self._core.add(_core.keep_tensor(tensor, self._device))

    @property
    def nbytes(self) -> int:
        """The memory that the entries keep alive. What they share counts once."""
        return self._core.bytes()

    def clear(self) -> None:
        self._core.clear()

    def __setitem__(self, key: str, tensor: Any) -> None:
        if not isinstance(key, str):
            raise UnsupportedError(f"a cache's keys are strings, not {key!r}")
        self._core.set(key, _core.keep_tensor(tensor, self._device))

    def __getitem__(self, key: str) -> Tensor:
        return self._core.get(_lookup_key(key))

    def __delitem__(self, key: str) -> None:
        self._core.erase(_lookup_key(key))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._core.contains(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._core.keys())

    def __len__(self) -> int:
        return self._core.size()

    def __repr__(self) -> str:
        return f"roost.Cache({len(self)} tensors, {self.nbytes} bytes on {self._device})"


def _lookup_key(key: object) -> str:
    if not isinstance(key, str):
        raise UnknownKeyError(f"a cache's keys are strings, so it has no {key!r}")
    return key
