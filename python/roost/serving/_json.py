"""Parses a request's JSON, and leaves long "data" lists as text, to be parsed a piece at a time.

Parsed whole, they would hold the GIL for seconds, and take twenty times their size as objects.
"""

import itertools
import json
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost._errors import Error
from roost.serving._turns import STEP_BYTES, Steps

# Less than this is parsed sooner than a thread is woken.
SHORT_BYTES = 2**14
SHORT_LIST_BYTES = 2**10
MOST_BYTES_BESIDE_DATA = 2**20
# Around an input's "data" are the message, its "inputs" and the input.
DEPTH_OF_INPUT = 3
# Beyond any shape's. A piece that is deeper is closed too little, and so is refused.
MOST_DEPTH = 64
DATA_KEY = re.compile(rb'"data"\s*:\s*\[\Z')
QUOTE = ord('"')
IS_MARK = bytes(code in b'"[]{},' for code in range(256))
DEPTH_CHANGE = np.array([(code in b"[{") - (code in b"]}") for code in range(256)])


@dataclass
class LongList:
    message: memoryview
    start: int
    end: int = 0
    commas: int = 0
    # Commas at which it may be divided: the position of each, and the lists that are open there.
    cuts: list[tuple[int, int]] = field(default_factory=list)

    def __repr__(self) -> str:
        return "a long list"

    def pieces(self) -> Iterator[tuple[bytes, int]]:
        """Each as JSON that is nested as the whole is, with the depth of the comma after it."""
        bounds = [(self.start - 1, 0), *self.cuts, (self.end, 0)]
        for (start, before), (end, after) in itertools.pairwise(bounds):
            yield b"".join([b"[" * before, self.message[start + 1 : end], b"]" * after]), after


class Scanner:
    """Finds the punctuation outside strings, in a text that is given to it in parts."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._escaped = False

    def scan(self, text: bytes) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """For each bracket and comma: its position, the depth after it, and its change to that."""
        if self._escaped:
            text = b" " + text[1:]
        if b"\\" in text:
            text = text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
        self._escaped = text.endswith(b"\\")
        positions = np.flatnonzero(np.frombuffer(text.translate(IS_MARK), bool))
        marks = np.frombuffer(text, np.uint8)[positions]
        if self._in_string or QUOTE in text:
            quotes = marks == QUOTE
            outside = ~quotes & (np.logical_xor.accumulate(quotes) == self._in_string)
            self._in_string ^= bool(np.count_nonzero(quotes) % 2)
            positions, marks = positions[outside], marks[outside]
        changes = DEPTH_CHANGE[marks]
        depths = self._depth + np.cumsum(changes)
        self._depth += int(changes.sum())
        return positions, depths, changes


def parse(message: memoryview) -> Steps[Any]:
    if len(message) > SHORT_BYTES:
        yield
    if len(message) <= STEP_BYTES:
        return loads(bytes(message))
    long_lists = yield from find_long_lists(message)
    # Each gives way to a string that no client can guess.
    prefix, parts, position = secrets.token_hex(8), list[bytes | memoryview](), 0
    named = {f"{prefix}{index}": each for index, each in enumerate(long_lists)}
    for name, each in named.items():
        parts += [message[position : each.start], f'"{name}"'.encode()]
        position = each.end
    check_size_beside_data(sum(map(len, parts)) + len(message) - position)

    def restore(members: dict[str, Any]) -> dict[str, Any]:
        if type(data := members.get("data")) is str:
            members["data"] = named.get(data, data)
        return members

    return loads(b"".join([*parts, message[position:]]), object_hook=restore)


def loads(text: bytes, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except (ValueError, RecursionError) as error:
        raise Error(f"the request is not JSON: {error}") from None


def find_long_lists(message: memoryview) -> Steps[list[LongList]]:
    scanner, found, in_lists = Scanner(), [], 0
    current: LongList | None = None
    for offset in range(0, len(message), STEP_BYTES):
        yield
        positions, depths, changes = scanner.scan(bytes(message[offset : offset + STEP_BYTES]))
        opens = (changes > 0) & (depths == DEPTH_OF_INPUT + 1)
        closes = (changes < 0) & (depths == DEPTH_OF_INPUT)
        first = 0
        for index in np.flatnonzero(opens | closes).tolist():
            after = offset + int(positions[index]) + 1
            if current:
                current.end = after
                if after - current.start > SHORT_LIST_BYTES:
                    current.commas += int(np.count_nonzero(changes[first:index] == 0))
                    found.append(current)
                    in_lists += after - current.start
                current = None
            elif DATA_KEY.search(message[max(0, after - 64) : after]) and opens[index]:
                current, first = LongList(message, after - 1), index
        if current and len(commas := first + np.flatnonzero(changes[first:] == 0)):
            current.commas += len(commas)
            depth = int(depths[commas[-1]]) - DEPTH_OF_INPUT
            current.cuts.append((offset + int(positions[commas[-1]]), min(depth, MOST_DEPTH)))
        check_size_beside_data((current.start if current else offset) - in_lists)
    if current:
        raise Error(f"the request is not JSON: the list at byte {current.start} does not end")
    return found


def check_size_beside_data(size: int) -> None:
    if size > MOST_BYTES_BESIDE_DATA:
        raise Error(f'the JSON has over {MOST_BYTES_BESIDE_DATA} bytes beside its inputs\' "data"')
