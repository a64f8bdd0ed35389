"""The numpy side of the conversions. The binding calls these off its fast path."""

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


def encoded_strings(array: NDArray[Any]) -> list[bytes]:
    return [s if isinstance(s, bytes) else s.encode(errors="surrogateescape") for s in array.flat]


def string_array(strings: list[str]) -> NDArray[Any]:
    array = np.fromiter(strings, object, len(strings))
    array.flags.writeable = False
    return array
