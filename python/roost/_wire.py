"""Finds and replaces the fields of a protobuf message without decoding or copying the rest."""

from collections.abc import Iterator
from typing import NamedTuple

from roost._errors import Error

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MOST_VARINT_BYTES = 10


class Field(NamedTuple):
    number: int
    wire_type: int
    value: memoryview
    whole: memoryview  # With its tag and length.


def fields(message: memoryview) -> Iterator[Field]:
    end = 0
    while end < len(message):
        start = end
        tag, begin = read_varint(message, start)
        wire_type = tag & 7
        if wire_type == DELIMITED:
            length, begin = read_varint(message, begin)
            end = begin + length
        elif wire_type == VARINT:
            end = read_varint(message, begin)[1]
        elif wire_type in (FIXED32, FIXED64):
            end = begin + (4 if wire_type == FIXED32 else 8)
        else:
            raise Error(f"the message is not protobuf: field {tag >> 3} has wire type {wire_type}")
        if end > len(message):
            raise Error(f"the message is not protobuf: field {tag >> 3} runs past its end")
        yield Field(tag >> 3, wire_type, message[begin:end], message[start:end])


def read_varint(data: memoryview, position: int = 0) -> tuple[int, int]:
    """The number, and the position after it."""
    number = 0
    for index, byte in enumerate(data[position : position + MOST_VARINT_BYTES]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise Error("the message is not protobuf: a number does not end")


def varint(number: int) -> bytes:
    data = bytearray()
    while number >= 0x80:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    data.append(number)
    return bytes(data)


def head(number: int, length: int) -> bytes:
    """What stands before the value of a field of bytes or of a message."""
    return varint(number << 3 | DELIMITED) + varint(length)
