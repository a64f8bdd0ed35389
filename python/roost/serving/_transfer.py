"""Receives a request's body and sends its answer, within limits of size and time."""

import asyncio
import contextlib
import itertools
import json
import time
import zlib
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Send

from roost._errors import Error
from roost.serving._interruptions import Deadline, Departure
from roost.serving._protocol import HEADER_LENGTH, InferResponse
from roost.serving._turns import STEP_BYTES, Steps, in_turns

# A slow client would otherwise keep its place in the queue for as long as it likes.
BODY_SECONDS = 60.0
ANSWER_SECONDS = 60.0
# What an ASGI server buffers anyway before it makes an app wait.
SHORT_ANSWER_BYTES = 2**16
# zlib's `wbits` for each encoding.
COMPRESSIONS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


def refusal_for(error: BaseException) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, Error):
        return HTTPException(400, str(error))
    if isinstance(error, asyncio.CancelledError):
        return client_left()
    if isinstance(error, TimeoutError):
        return HTTPException(408, "the client did not take its answer")
    return HTTPException(500, f"the server met a {type(error).__name__}; see its log")


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """In ASCII, since an error may quote text of the client's that UTF-8 cannot encode."""
    return Response(json.dumps(content), status, headers, "application/json")


def client_left() -> HTTPException:
    return HTTPException(400, "the client has left")


def too_late() -> HTTPException:
    return HTTPException(408, f"the body did not arrive within {BODY_SECONDS:g} s")


def body_deadline() -> Deadline:
    return Deadline(BODY_SECONDS, too_late)


async def read_body(headers: Mapping[bytes, bytes], receive: Receive, limit: int) -> memoryview:
    encoding = compression(headers.get(b"content-encoding"))
    check_size(int(headers.get(b"content-length", 0)), limit)
    body, more = bytearray(), True
    with body_deadline():
        while more:
            message = await receive()
            if message["type"] != "http.request":
                raise client_left()
            body += message.get("body", b"")
            check_size(len(body), limit)
            more = message.get("more_body", False)
    if encoding:
        body = await in_turns(inflate(memoryview(body), encoding, limit))
    return memoryview(body)


def compression(header: bytes | None) -> str | None:
    if header is None or (encoding := header.decode("latin-1").lower()) == "identity":
        return None
    if encoding not in COMPRESSIONS:
        raise HTTPException(415, f'the encoding "{encoding}" is neither gzip nor deflate')
    return encoding


def inflate(data: memoryview, encoding: str, limit: int) -> Steps[bytearray]:
    """A few bytes can stand for gigabytes, so no more than the limit is ever made."""
    body, stream, position = bytearray(), zlib.decompressobj(COMPRESSIONS[encoding]), 0
    for step in itertools.count():
        if step:
            yield
        given = data[position : position + STEP_BYTES]
        try:
            part = stream.decompress(given, min(4 * STEP_BYTES, limit + 1 - len(body)))
        except zlib.error as error:
            raise HTTPException(400, f"the body is not {encoding} data: {error}") from None
        body += part
        check_size(len(body), limit)
        position += len(given) - len(stream.unused_data if stream.eof else stream.unconsumed_tail)
        if stream.eof or not (given or part):
            break
    if not stream.eof or position < len(data):
        raise HTTPException(400, f"the body is not one whole {encoding} stream")
    return body


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"the request is over the limit of {limit} bytes")


async def send_answer(answer: InferResponse, receive: Receive, send: Send) -> None:
    """Returns when little is left to send. Raises TimeoutError if the client is slow or gone."""
    if answer.header_length is None:
        headers = [(b"content-type", b"application/json")]
    else:
        headers = [
            (b"content-type", b"application/octet-stream"),
            (HEADER_LENGTH, b"%d" % answer.header_length),
        ]
    if answer.length is not None:
        headers.append((b"content-length", b"%d" % answer.length))
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    if isinstance(answer.body, bytes) and len(answer.body) <= SHORT_ANSWER_BYTES:
        await send({"type": "http.response.body", "body": answer.body})
        return
    is_slow = answer.is_slow_to_encode
    with Departure(receive, TimeoutError) if is_slow else contextlib.nullcontext():
        seconds_left = await send_parts(answer, send)
    with Deadline(seconds_left, TimeoutError):
        await send({"type": "http.response.body"})


async def send_parts(answer: InferResponse, send: Send) -> float:
    """Leaves the body open, and returns what the client has left of its time."""

    def next_part() -> Steps[bytes | None]:
        if answer.is_slow_to_encode:
            yield
        return next(parts, None)

    # Each `send` waits for the client to take the part before it. Only that time is the client's.
    parts = iter([answer.body]) if isinstance(answer.body, bytes) else answer.body
    seconds_left = ANSWER_SECONDS
    while (part := await in_turns(next_part())) is not None:
        start = time.monotonic()
        with Deadline(seconds_left, TimeoutError):
            await send({"type": "http.response.body", "body": part, "more_body": True})
        seconds_left -= time.monotonic() - start
    return seconds_left
