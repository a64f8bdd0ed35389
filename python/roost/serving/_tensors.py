"""A tensor's elements as the protocol carries them: in a JSON list, or as bytes."""

import itertools
import math
import struct
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from roost._arrays import encoded_strings
from roost._errors import Error

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}

# By numpy's kind of dtype; the rest are floats.
JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "O": {str}}
STRING_LENGTH = struct.Struct("<I")


def from_json(data: list[Any], dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    """The list is flat or nested. Unlike numpy, this converts nothing that would lose meaning."""
    while (types := set(map(type, data))) == {list}:
        data = list(itertools.chain.from_iterable(data))
    if wrong := types - JSON_TYPES.get(dtype.kind, {int, float}):
        example = next(element for element in data if type(element) in wrong)
        raise Error(f"{DATATYPES[dtype]} data cannot hold {example!r:.40}")
    try:
        if data and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            if min(data) < limits.min or max(data) > limits.max:
                raise OverflowError
        with np.errstate(over="raise"):
            elements = np.array(data, dtype if dtype.kind in JSON_TYPES else float).astype(dtype)
    except ArithmeticError:
        raise Error(f"a number is out of {DATATYPES[dtype]}'s range") from None
    return shaped(elements, shape)


def from_bytes(data: memoryview, dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    if dtype.kind == "O":
        return shaped(np.array(split_strings(data), object), shape)
    if len(data) != (needed := math.prod(shape) * dtype.itemsize):
        raise Error(f"{DATATYPES[dtype]} {shape} takes {needed} bytes, but {len(data)} were sent")
    if dtype.kind == "b":
        return shaped(np.frombuffer(data, np.uint8) != 0, shape)
    # The JSON before it has any length, so the data need not be aligned.
    return shaped(np.require(np.frombuffer(data, dtype), requirements="A"), shape)


def to_json(array: NDArray[Any]) -> list[Any]:
    elements: list[Any] = array.ravel().tolist()
    return elements


def to_bytes(array: NDArray[Any]) -> bytes:
    if array.dtype.kind != "O":
        return array.tobytes()
    return b"".join(STRING_LENGTH.pack(len(text)) + text for text in encoded_strings(array))


def split_strings(data: memoryview) -> list[bytes]:
    strings: list[bytes] = []
    while data:
        start = end = STRING_LENGTH.size
        if len(data) >= start:
            end += STRING_LENGTH.unpack_from(data)[0]
        if end > len(data):
            raise Error(f"string {len(strings)} runs past the end of the data")
        strings.append(bytes(data[start:end]))
        data = data[end:]
    return strings


def shaped(elements: NDArray[Any], shape: list[int]) -> NDArray[Any]:
    if elements.size != (needed := math.prod(shape)):
        raise Error(f"shape {shape} takes {needed} elements, but {elements.size} were sent")
    try:
        return elements.reshape(shape)
    except ValueError:
        raise Error(f"shape {shape} is too large") from None
