"""The numpy side of the conversions. The binding calls these off its fast path."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype in native byte order. Strings of every kind are Python objects."""
    if isinstance(dtype, str) and dtype == "string":
        return np.dtype(object)
    if isinstance(dtype, str) and dtype.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401  (gives numpy these names, and is slow to import)
    given: np.dtype[Any] = np.dtype(dtype)
    if given.kind in "SUT":
        return np.dtype(object)
    return given if given.isnative else given.newbyteorder("=")


def plain_array(value: object) -> NDArray[Any]:
    """The value as a row-major array in native byte order."""
    array = np.asarray(value)
    if array.dtype == object:
        for element in array.flat:
            if not isinstance(element, str | bytes):
                raise TypeError(f"a tensor holds numbers or strings, not {type(element).__name__}")
    return np.asarray(array, numpy_dtype(array.dtype), order="C")


def keys_and_values(
    request: tuple[object, bool, np.dtype[Any], np.dtype[Any]],
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Of a dict, or for a sequence of a list of dicts, with the dtypes that the model declares."""
    given, is_sequence, key_dtype, dtype = request
    maps = given if is_sequence else [given]
    if not isinstance(maps, list | tuple) or not all(isinstance(each, Mapping) for each in maps):
        wanted = "a list of dicts" if is_sequence else "one dict"
        raise TypeError(f"it takes {wanted}, not this {type(given).__name__}")
    keys = list(maps[0]) if maps else []
    if any(each.keys() != maps[0].keys() for each in maps):
        raise ValueError("the dicts of a sequence must have the same keys")
    values = _exactly([each[key] for each in maps for key in keys], dtype)
    return _exactly(keys, key_dtype), values.reshape(
        len(maps), len(keys)
    ) if is_sequence else values


def _exactly(elements: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """numpy would parse a string, and cut a fraction off."""
    kinds: dict[str, Any] = {"O": str | bytes, "f": numbers.Real}
    for element in elements:
        if not isinstance(element, kinds.get(dtype.kind, numbers.Integral)):
            wanted = "strings" if dtype.hasobject else dtype
            raise TypeError(f"its map takes {wanted} where it has {element!r}")
    try:
        return np.array(elements, dtype)
    except OverflowError as error:
        raise ValueError(error) from None


def encoded_strings(array: NDArray[Any]) -> list[bytes]:
    return [s if isinstance(s, bytes) else s.encode(errors="surrogateescape") for s in array.flat]


def string_array(strings: list[str]) -> NDArray[Any]:
    array = np.fromiter(strings, object, len(strings))
    array.flags.writeable = False
    return array
