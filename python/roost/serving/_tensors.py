"""A tensor's elements as the protocol carries them: in a JSON list, or as bytes."""

import itertools
import json
import math
import struct
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from roost._arrays import encoded_strings
from roost._errors import Error
from roost.serving._json import LongList, Scanner, loads
from roost.serving._turns import STEP_BYTES, STEP_ELEMENTS, Steps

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
PART_BYTES = 2**19
# numpy lets go of the GIL for each copy, and getting it back takes longer than copying this much.
SHORT_COPY_BYTES = 2**16


def dtype_of(datatype: str) -> np.dtype[Any]:
    if (dtype := DTYPES.get(datatype)) is None:
        raise Error(f"datatype {datatype!r:.40} is none of {', '.join(DTYPES)}")
    return dtype


def from_json(data: list[Any], dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    """The list is flat, or nested as the shape is."""
    lengths = [{len(data)}]
    while (types := set(map(type, data))) == {list}:
        lengths.append(set(map(len, data)))
        data = list(itertools.chain.from_iterable(data))
    array = shaped(converted(data, types, dtype), shape)
    # Nothing can be nested within an axis of size 0.
    axes = shape[: shape.index(0) + 1] if 0 in shape else shape
    if len(lengths) > 1 and lengths != [{size} for size in axes]:
        raise wrongly_nested(shape)
    return array


def from_long_json(data: LongList, dtype: np.dtype[Any], shape: list[int]) -> Steps[NDArray[Any]]:
    check_count(data.commas + 1, shape)
    array, filled, rank = np.empty(data.commas + 1, dtype), 0, 0
    for text, depth_after in data.pieces():
        yield
        elements, depth = loads(text), 1
        while (types := set(map(type, elements))) == {list}:
            elements, depth = list(itertools.chain.from_iterable(elements)), depth + 1
        values = converted(elements, types, dtype)
        rank = rank or depth
        if depth != rank or not elements or rank not in (1, len(shape)):
            raise wrongly_nested(shape)
        if rank > 1:
            _, depths, changes = Scanner().scan(text)
            found = np.append(depths[changes == 0], depth_after)
            if not np.array_equal(found, depths_after(filled, len(values), shape)):
                raise wrongly_nested(shape)
        array[filled : filled + len(values)] = values
        filled += len(values)
    return shaped(array[:filled], shape)


def depths_after(start: int, count: int, shape: list[int]) -> NDArray[Any]:
    """How many lists stay open after each of these elements, in a list of this shape."""
    depths = np.full(count, len(shape))
    for axis in range(len(shape)):
        size = math.prod(shape[axis:])
        depths[(-start - 1) % size :: size] -= 1
    return depths


def wrongly_nested(shape: list[int]) -> Error:
    return Error(f"its data is neither flat nor nested as shape {shape} is")


def converted(data: list[Any], types: set[type], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Unlike numpy, this converts nothing that would lose meaning."""
    if wrong := types - JSON_TYPES.get(dtype.kind, {int, float}):
        example = next(element for element in data if type(element) in wrong)
        raise Error(f"{DATATYPES[dtype]} data cannot hold {example!r:.40}")
    if dtype.kind == "O" and not is_unicode("".join(data)):
        broken = next(itertools.filterfalse(is_unicode, data))
        raise Error(f"a string is not Unicode: {broken[:40]!r}")
    check_range(data, dtype)
    try:
        with np.errstate(over="raise"):
            return np.array(data, dtype if dtype.kind in JSON_TYPES else float).astype(dtype)
    except ArithmeticError:
        raise out_of_range(dtype) from None


def is_unicode(text: str) -> bool:
    """JSON can spell lone surrogates, and UTF-8 cannot. From a Session they are stray bytes."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def check_range(data: list[Any], dtype: np.dtype[Any]) -> None:
    if data and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if min(data) < limits.min or max(data) > limits.max:
            raise out_of_range(dtype)


def out_of_range(dtype: np.dtype[Any]) -> Error:
    return Error(f"a number is out of {DATATYPES[dtype]}'s range")


def from_bytes(data: memoryview, dtype: np.dtype[Any], shape: list[int]) -> Steps[NDArray[Any]]:
    if dtype.kind == "O":
        return shaped((yield from split_strings(data, math.prod(shape))), shape)
    if len(data) != (needed := math.prod(shape) * dtype.itemsize):
        raise Error(f"{DATATYPES[dtype]} {shape} takes {needed} bytes, but {len(data)} were sent")
    if len(data) > 8 * PART_BYTES:
        yield
    if dtype.kind == "b":
        return shaped(np.frombuffer(data, np.uint8) != 0, shape)
    # What stands before it has any length, so the data need not be aligned. A copy is.
    if 0 < needed <= SHORT_COPY_BYTES:
        return np.ndarray(shape, dtype, data.tobytes())
    array = shaped(np.frombuffer(data, dtype), shape)
    return array if array.flags.aligned else array.copy()


def pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    flat = array.reshape(-1)
    return (flat[start : start + STEP_ELEMENTS] for start in range(0, flat.size, STEP_ELEMENTS))


def to_json(array: NDArray[Any]) -> Iterator[bytes]:
    """The parts of a flat list, without its brackets."""
    for index, piece in enumerate(pieces(array)):
        text = json.dumps(piece.tolist(), separators=(",", ":"))[1:-1]
        yield (f",{text}" if index else text).encode()


def to_bytes(array: NDArray[Any]) -> Iterator[bytes]:
    if array.dtype.kind == "O":
        for piece in pieces(array):
            yield b"".join(STRING_LENGTH.pack(len(text)) + text for text in encoded_strings(piece))
    elif array.nbytes <= PART_BYTES:
        yield array.tobytes()
    else:
        flat, step = array.reshape(-1), PART_BYTES // array.itemsize
        for start in range(0, flat.size, step):
            yield flat[start : start + step].tobytes()


def split_strings(data: memoryview, most: int) -> Steps[NDArray[Any]]:
    strings, count = np.empty(min(most, len(data) // STRING_LENGTH.size), object), 0
    is_long = len(data) > STEP_BYTES // 16
    while data:
        if is_long and count % STEP_ELEMENTS == 0:
            yield
        start = end = STRING_LENGTH.size
        if len(data) >= start:
            end += STRING_LENGTH.unpack_from(data)[0]
        if end > len(data):
            raise Error(f"string {count} runs past the end of the data")
        if count == most:
            raise Error(f"its shape takes {most} elements, but more were sent")
        strings[count] = bytes(data[start:end])
        data, count = data[end:], count + 1
    return strings[:count]


def check_count(count: int, shape: list[int]) -> None:
    if count != (needed := math.prod(shape)):
        raise Error(f"shape {shape} takes {needed} elements, but {count} were sent")


def shaped(elements: NDArray[Any], shape: list[int]) -> NDArray[Any]:
    try:
        return elements.reshape(shape)
    except ValueError:
        check_count(elements.size, shape)
        raise Error(f"shape {shape} is too large") from None
