"""Puts the weights that a caller supplied, in SessionOptions, into a copy of the model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost import _wire
from roost.onnxruntime import _errors
from roost.onnxruntime._types import ELEMENT_TYPES, NAME_OF_CODE, dtype_of

# The field numbers of ModelProto, GraphProto and TensorProto, and of an external_data entry.
GRAPH, INITIALIZER = 7, 5
DIMS, DATA_TYPE, NAME, RAW_DATA, EXTERNAL_DATA = 1, 2, 8, 9, 13
KEY, VALUE = 1, 2
# A protobuf field's length has 32 bits.
MOST_BYTES = 2**32 - 1

Parts = list[bytes | memoryview]


@dataclass
class Supplied:
    shared: dict[str, NDArray[Any]] = field(default_factory=dict)
    external: dict[str, NDArray[Any]] = field(default_factory=dict)
    files: dict[str, NDArray[np.uint8]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.shared or self.external or self.files)


class Initializer:
    def __init__(self, message: memoryview) -> None:
        values = grouped(message)
        self.name = text(values[NAME])
        self.code = next((_wire.read_varint(value)[0] for value in values[DATA_TYPE]), 0)
        self.shape = tuple(size for value in values[DIMS] for size in _wire.varints(value))
        entries = map(grouped, values[EXTERNAL_DATA])
        self.external = {text(entry[KEY]): text(entry[VALUE]) for entry in entries}

    def holding(self, shape: tuple[int, ...], data: NDArray[np.uint8]) -> Parts:
        name, dims = self.name.encode(errors="surrogateescape"), b"".join(map(_wire.varint, shape))
        return [
            *delimited(NAME, [name]),
            *delimited(DIMS, [dims]),
            _wire.varint(DATA_TYPE << 3) + _wire.varint(self.code),
            *delimited(RAW_DATA, [data.data]),
        ]

    def holding_array(self, array: NDArray[Any], keeps_shape: bool) -> Parts:
        if ELEMENT_TYPES[array.dtype.name].code != self.code or (
            keeps_shape and array.shape != self.shape
        ):
            declared = NAME_OF_CODE.get(self.code, f"of ONNX's type {self.code} and shape")
            raise _errors.Fail(
                f'initializer "{self.name}" is {declared} {list(self.shape)}, but '
                f"{array.dtype} {list(array.shape)} was supplied"
            )
        return self.holding(array.shape, array.reshape(-1).view(np.uint8))

    def holding_part_of(self, file: NDArray[np.uint8]) -> Parts:
        offset, length = (self._count(key) for key in ("offset", "length"))
        length = length or math.prod(self.shape) * dtype_of(self.code).itemsize
        if offset + length > len(file):
            raise _errors.Fail(
                f'initializer "{self.name}" needs {length} bytes from offset {offset}, but '
                f'{len(file)} were supplied for "{self.external["location"]}"'
            )
        return self.holding(self.shape, file[offset : offset + length])

    def _count(self, key: str) -> int:
        given = self.external.get(key, "0")
        if not given.isdecimal():
            raise _errors.Fail(f'the {key} of initializer "{self.name}" is {given!r}, not a count')
        return int(given)


def with_initializers(model: bytes, supplied: Supplied) -> bytes:
    found = set()

    def edit(message: memoryview) -> Parts:
        tensor = Initializer(message)
        found.add(tensor.name)
        if tensor.name in supplied.shared:
            return tensor.holding_array(supplied.shared[tensor.name], keeps_shape=False)
        if tensor.name in supplied.external:
            return tensor.holding_array(supplied.external[tensor.name], keeps_shape=True)
        if (location := tensor.external.get("location")) in supplied.files:
            return tensor.holding_part_of(supplied.files[str(location)])
        return [message]

    parts = edited(memoryview(model), GRAPH, lambda graph: edited(graph, INITIALIZER, edit))
    # One set of shared weights may serve several models, so a name that this one lacks is no fault.
    for name in supplied.external.keys() - found:
        raise _errors.Fail(f'the model has no initializer "{name}"')
    if (size := sum(map(len, parts))) > MOST_BYTES:
        raise _errors.NotImplemented(
            f"with the supplied initializers the model takes {size} bytes, and the limit is 4 GiB: "
            "save it with external data instead"
        )
    return b"".join(parts)


def edited(message: memoryview, number: int, edit: Callable[[memoryview], Parts]) -> Parts:
    parts: Parts = []
    for each in _wire.fields(message):
        parts += delimited(number, edit(each.value)) if each.number == number else [each.whole]
    return parts


def delimited(number: int, parts: Parts) -> Parts:
    return [_wire.head(number, sum(map(len, parts))), *parts]


def grouped(message: memoryview) -> defaultdict[int, list[memoryview]]:
    values = defaultdict(list)
    for each in _wire.fields(message):
        values[each.number].append(each.value)
    return values


def text(values: list[memoryview]) -> str:
    return str(values[-1], errors="surrogateescape") if values else ""
