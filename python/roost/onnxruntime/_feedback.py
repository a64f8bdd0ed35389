"""outputs="auto": finds the state that a caller only hands from one run to the next."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from roost import _core
from roost._core import Tensor

# Below this a round trip costs too little to be worth a type that the caller does not expect.
LARGE_BYTES = 64 << 10


class Feedback:
    def __init__(self) -> None:
        self._states: set[str] = set()
        # The large arrays that were returned and are still alive, by id, with their names.
        self._returned: dict[int, tuple[str, weakref.ref[Any]]] = {}

    def notice(self, feed: Mapping[str, Any]) -> None:
        for value in feed.values():
            if entry := self._returned.get(id(value)):
                self._states.add(entry[0])

    def deliver(self, names: Sequence[str], results: list[Any]) -> None:
        """Turns the results into arrays, except for large ones that have been fed back before."""
        large = [i for i, result in enumerate(results) if is_large(result)]
        kept = {i: results[i] for i in large if names[i] in self._states}
        for i in kept:
            results[i] = None
        _core.take_arrays(results)
        for i in large:
            if i in kept:
                results[i] = kept[i]
            else:
                self._remember(names[i], results[i])

    def _remember(self, name: str, array: object) -> None:
        returned, key = self._returned, id(array)
        returned[key] = name, weakref.ref(array, lambda _: returned.pop(key, None))


def is_large(result: object) -> bool:
    if not isinstance(result, Tensor) or result.dtype.hasobject:
        return False
    return result.size * result.dtype.itemsize >= LARGE_BYTES
