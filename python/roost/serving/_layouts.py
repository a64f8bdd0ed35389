"""Remembers where short binary requests keep their inputs.

A client's headers seldom differ but in their ids, and checking one costs more than a small model's
run does.
"""

from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct
from msgspec.structs import replace

from roost.serving import _protocol
from roost.serving._protocol import InferRequest
from roost.serving._tensors import SHORT_COPY_BYTES
from roost.serving._turns import Steps

MOST_LAYOUTS = 2**10
MOST_TEXT_BYTES = 2**12


class Envelope(Struct):
    """A `Header`, with all but its id left as text."""

    inputs: Raw
    outputs: Raw = Raw(b"null")
    parameters: Raw = Raw(b"null")
    id: str | None = None


class Layout(Struct):
    inputs: list[tuple[str, tuple[int, ...], np.dtype[Any], int]]  # Each ends with its offset.
    request: InferRequest  # With no feed.


ENVELOPES = msgspec.json.Decoder(Envelope)


class Layouts:
    """Of one model's requests."""

    def __init__(self, all_outputs: tuple[str, ...]) -> None:
        self._all_outputs = all_outputs
        self._known: dict[tuple[bytes, int], Layout] = {}

    def read(self, body: memoryview, header_length: bytes | None) -> Steps[InferRequest]:
        """Gives what `read_request` does."""
        text, binary = _protocol.split(body, header_length)
        if not (0 < len(binary) <= SHORT_COPY_BYTES and (envelope := envelope_of(text))):
            return (yield from _protocol.read_request(body, header_length, self._all_outputs))
        request_id, envelope.id = envelope.id, None
        key = msgspec.json.encode(envelope), len(binary)
        if layout := self._known.get(key):
            data, feed = binary.tobytes(), {}
            for name, shape, dtype, offset in layout.inputs:
                feed[name] = np.ndarray(shape, dtype, data, offset)
            return replace(layout.request, id=request_id, feed=feed)
        request = yield from _protocol.read_request(body, header_length, self._all_outputs)
        if layout := layout_of(request, len(binary)):
            if len(self._known) >= MOST_LAYOUTS:
                self._known.clear()
            self._known[key] = layout
        return request


def envelope_of(text: memoryview) -> Envelope | None:
    try:
        return ENVELOPES.decode(text) if len(text) <= MOST_TEXT_BYTES else None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def layout_of(request: InferRequest, binary_bytes: int) -> Layout | None:
    """None unless its arrays are the binary data as it stands, and aligned. Bools and strings are
    never that.
    """
    inputs, offset = [], 0
    for name, array in request.feed.items():
        if array.dtype.kind in "bO" or offset % array.itemsize:
            return None
        inputs.append((name, array.shape, array.dtype, offset))
        offset += array.nbytes
    return Layout(inputs, replace(request, id=None, feed={})) if offset == binary_bytes else None
