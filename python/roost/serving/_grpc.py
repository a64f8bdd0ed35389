"""The protocol's gRPC methods, as ASGI requests over HTTP/2.

They take the path of HTTP's requests, and so have their limits. grpcio's server could not give
them those: it has no way to drop an answer that is not read, or a connection that is silent.
"""

import contextlib
import functools
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from roost._errors import Error
from roost.serving import _grpc_protocol, _transfer
from roost.serving._grpc_protocol import Outline, parsed, whole_answer
from roost.serving._grpc_schema import MESSAGES
from roost.serving._protocol import InferResponse
from roost.serving._repository import Repository
from roost.serving._turns import in_turns

# The server sets this in the scope of each open request when it begins to shut down.
SHUTTING_DOWN = "roost.shutting_down"
SERVICE = "/inference.GRPCInferenceService/"
INFER, STREAM_INFER = f"{SERVICE}ModelInfer", f"{SERVICE}ModelStreamInfer"
HEALTH = (f"{SERVICE}ServerLive", f"{SERVICE}ServerReady", "/grpc.health.v1.Health/Check")
# gRPC's status for each of HTTP's.
STATUSES = {400: 3, 401: 16, 404: 5, 408: 4, 413: 8, 415: 12, 500: 13, 501: 12, 503: 14}
PREFIX_BYTES = 5
MOST_QUESTION_BYTES = 2**12
# Clients refuse trailers of over 8 KiB, and a character may be escaped as 12 bytes.
MOST_ERROR_CHARACTERS = 600
HEADERS = [(b"content-type", b"application/grpc"), (b"grpc-accept-encoding", b"gzip,deflate")]


class Call:
    """The messages of one call, in both directions."""

    def __init__(
        self, headers: Mapping[bytes, bytes], scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._encoding = headers.get(b"grpc-encoding")
        self._scope = scope
        self._receive = receive
        self._send = send
        self._received = bytearray()
        self._more = True

    async def has_another(self) -> bool:
        """A stream may be quiet for as long as it likes, since it then holds no place."""
        while self._more and not self._received and not self._scope.get(SHUTTING_DOWN):
            await self._take()
        if (self._more or self._received) and self._scope.get(SHUTTING_DOWN):
            raise HTTPException(503, "the server is shutting down")
        return bool(self._received)

    async def read(self, limit: int) -> memoryview:
        with _transfer.body_deadline():
            await self._fill(PREFIX_BYTES)
            size = int.from_bytes(self._received[1:PREFIX_BYTES], "big")
            _transfer.check_size(size, limit)
            await self._fill(end := PREFIX_BYTES + size)
        whole, self._received = self._received, self._received[end:]
        message = memoryview(whole)[PREFIX_BYTES:end]
        if not whole[0]:
            return message
        if not (encoding := _transfer.compression(self._encoding)):
            raise HTTPException(400, "the message is compressed, but there is no grpc-encoding")
        return memoryview(await in_turns(_transfer.inflate(message, encoding, limit)))

    async def write(self, answer: InferResponse) -> None:
        await _transfer.send_parts(answer, self._send)

    async def begin(self) -> None:
        start = {"type": "http.response.start", "status": 200, "headers": HEADERS, "trailers": True}
        await self._send(start)

    async def end(self, refusal: HTTPException | None = None) -> None:
        trailers = [(b"grpc-status", b"%d" % (STATUSES[refusal.status_code] if refusal else 0))]
        if refusal:
            text = urllib.parse.quote(error_text(refusal), safe=" \"'[],:")
            trailers.append((b"grpc-message", text.encode()))
        await self._send({"type": "http.response.body"})
        await self._send({"type": "http.response.trailers", "headers": trailers})

    async def _fill(self, size: int) -> None:
        while len(self._received) < size:
            if not self._more:
                raise HTTPException(400, "the call ended before its message did")
            await self._take()

    async def _take(self) -> None:
        message = await self._receive()
        if message["type"] != "http.request":
            raise _transfer.client_left()
        self._received += message.get("body", b"")
        self._more = message.get("more_body", False)


class Grpc:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        # For each method but inference: its request, its response, and that response's fields.
        questions: dict[str, tuple[str, str, Callable[[Any], dict[str, Any]]]] = {
            "ServerLive": ("Empty", "Verdict", lambda _: {"yes": True}),
            "ServerReady": ("Empty", "Verdict", lambda _: {"yes": repository.is_ready()}),
            "ModelReady": ("Model", "Verdict", self._model_ready),
            "ServerMetadata": ("Empty", "ServerMetadata", lambda _: repository.metadata()),
            "ModelMetadata": ("Model", "ModelMetadata", self._model_metadata),
            "ModelConfig": ("Model", "ConfigResponse", self._model_configuration),
            "ModelStatistics": ("Model", "Statistics", self._statistics),
            "RepositoryIndex": ("IndexRequest", "Index", self._index),
        }
        self._questions = {SERVICE + method: each for method, each in questions.items()}
        self._questions[HEALTH[-1]] = ("Empty", "Health", self._health)

    @staticmethod
    def is_call(scope: Scope, headers: Mapping[bytes, bytes]) -> bool:
        is_grpc = headers.get(b"content-type", b"").startswith(b"application/grpc")
        return is_grpc and "http.response.trailers" in (scope.get("extensions") or ())

    async def answer(
        self, path: str, headers: Mapping[bytes, bytes], scope: Scope, receive: Receive, send: Send
    ) -> None:
        call = Call(headers, scope, receive, send)
        await call.begin()
        try:
            if path not in HEALTH:
                self._repository.authorize(headers)
            if path == INFER:
                await self._infer(call, await self._arrival(call), in_stream=False)
            elif path == STREAM_INFER:
                while await call.has_another():
                    await self._infer_in_stream(call)
            else:
                await self._answer_question(path, call)
        except TimeoutError:
            return  # A message is half sent, so the server has to reset the stream.
        except Exception as error:
            await call.end(refusal := _transfer.refusal_for(error))
            if refusal.status_code == 500:
                raise
        else:
            await call.end()

    async def _arrival(self, call: Call) -> Outline:
        """Only the message names its model, so until then all models share their queues' room."""
        options, metrics = self._repository.options, self._repository.metrics
        if metrics.arriving >= options.max_queue * len(self._repository.models):
            raise HTTPException(
                503, f"the server is full: {metrics.arriving} requests are arriving"
            )
        metrics.arriving += 1
        try:
            message = await call.read(options.max_body_bytes)
            return await in_turns(_grpc_protocol.read_outline(message))
        finally:
            metrics.arriving -= 1

    async def _infer(self, call: Call, outline: Outline, in_stream: bool) -> None:
        model = self._repository.find(outline.header.name, outline.header.version)
        with model.place_in_queue():
            reading = _grpc_protocol.read_request(outline, model.outputs)
            write = functools.partial(_grpc_protocol.write_response, in_stream=in_stream)
            await call.write(await model.infer(reading, write))

    async def _infer_in_stream(self, call: Call) -> None:
        """As in Triton, a request that is refused does not end its stream."""
        outline = await self._arrival(call)
        try:
            await self._infer(call, outline, in_stream=True)
        except (Error, HTTPException) as error:
            text, which = error_text(_transfer.refusal_for(error)), {"id": outline.header.id}
            response = MESSAGES["StreamResponse"](error_message=text, infer_response=which)
            await call.write(whole_answer(response))

    async def _answer_question(self, path: str, call: Call) -> None:
        if path not in self._questions:
            raise HTTPException(501, f"the method {path} is not supported")
        request, response, fields = self._questions[path]
        asked = parsed(request, await call.read(MOST_QUESTION_BYTES))
        await call.write(whole_answer(MESSAGES[response](**fields(asked))))

    def _health(self, asked: Any) -> dict[str, Any]:
        return {"status": "SERVING" if self._repository.is_ready() else "NOT_SERVING"}

    def _model_ready(self, asked: Any) -> dict[str, Any]:
        with contextlib.suppress(HTTPException):
            return {"yes": self._repository.find(asked.name, asked.version).ready}
        return {"yes": False}

    def _model_metadata(self, asked: Any) -> dict[str, Any]:
        return self._repository.find(asked.name, asked.version).metadata

    def _model_configuration(self, asked: Any) -> dict[str, Any]:
        return {"config": self._repository.find(asked.name, asked.version).configuration()}

    def _statistics(self, asked: Any) -> dict[str, Any]:
        model = self._repository.find(asked.name, asked.version) if asked.name else None
        return self._repository.statistics(model)

    def _index(self, asked: Any) -> dict[str, Any]:
        return {"models": self._repository.index(asked.ready)}


def error_text(refusal: HTTPException) -> str:
    return refusal.detail[:MOST_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()
