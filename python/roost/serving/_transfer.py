"""Receives a request's body and sends its answer, within limits of size and time."""

import itertools
import time
import zlib

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Send

from roost.serving._protocol import HEADER_LENGTH, InferResponse
from roost.serving._turns import STEP_BYTES, Steps, in_turns

# A slow client would otherwise keep its place in the queue for as long as it likes.
BODY_SECONDS = 60.0
ANSWER_SECONDS = 60.0
# What an ASGI server buffers anyway before it makes an app wait.
SHORT_ANSWER_BYTES = 2**16
# zlib's `wbits` for each Content-Encoding.
COMPRESSIONS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


async def read_body(request: Request, limit: int) -> memoryview:
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if encoding != "identity" and encoding not in COMPRESSIONS:
        raise HTTPException(415, f'Content-Encoding "{encoding}" is neither gzip nor deflate')
    check_size(int(request.headers.get("Content-Length", 0)), limit)
    body = bytearray()
    try:
        with anyio.fail_after(BODY_SECONDS):
            async for chunk in request.stream():
                check_size(len(body) + len(chunk), limit)
                body += chunk
    except TimeoutError:
        raise HTTPException(408, f"the body did not arrive within {BODY_SECONDS:g} s") from None
    except ClientDisconnect:
        raise HTTPException(400, "the client left before its body had arrived") from None
    if encoding in COMPRESSIONS:
        body = await in_turns(inflate(memoryview(body), encoding, limit))
    return memoryview(body)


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


async def send_answer(answer: InferResponse, request: Request, send: Send) -> None:
    """Returns when little is left to send. Raises TimeoutError if the client is slow or gone."""
    headers = {"content-type": "application/json"}
    if answer.header_length is not None:
        headers["content-type"] = "application/octet-stream"
        headers[HEADER_LENGTH.lower()] = str(answer.header_length)
    if answer.length is not None:
        headers["content-length"] = str(answer.length)
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": 200, "headers": encoded})
    if isinstance(answer.body, bytes) and len(answer.body) <= SHORT_ANSWER_BYTES:
        await send({"type": "http.response.body", "body": answer.body})
        return

    def next_part() -> Steps[bytes | None]:
        if answer.is_slow_to_encode:
            yield
        return next(parts, None)

    # Each `send` waits for the client to take the part before it. Only that time is the client's.
    parts = iter([answer.body]) if isinstance(answer.body, bytes) else answer.body
    seconds_left, more = ANSWER_SECONDS, True
    while more:
        if answer.is_slow_to_encode and await request.is_disconnected():
            raise TimeoutError
        part = await in_turns(next_part())
        more, start = part is not None, time.monotonic()
        with anyio.fail_after(seconds_left):
            await send({"type": "http.response.body", "body": part or b"", "more_body": more})
        seconds_left -= time.monotonic() - start
