"""OpenAI's routes, over LanguageModels."""

import asyncio
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from roost._errors import Error
from roost._language_model import LanguageModel, TextGeneration
from roost.serving import _openai_protocol
from roost.serving._interruptions import Departure
from roost.serving._metrics import Counts
from roost.serving._model import RETRY_SOON, Place
from roost.serving._openai_protocol import Answer, ChatCompletion, Completion, Request
from roost.serving._repository import Repository
from roost.serving._statistics import Statistics
from roost.serving._transfer import client_left, json_response, read_body, refusal_for

PREFIX = "/v1/"
MODELS = "/v1/models"
COMPLETIONS: dict[str, type[Request]] = {
    "/v1/completions": Completion,
    "/v1/chat/completions": ChatCompletion,
}
# A body is parsed and tokenized whole, so it may not be far longer than any prompt that fits.
BYTES_PER_TOKEN = 32
LEAST_BODY_LIMIT = 2**20


class ServedLanguageModel:
    """One thread waits for the engine's steps, on behalf of all streams."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self.counts = Counts()
        self._waiting: dict[asyncio.Future[None], TextGeneration] = {}
        self._watcher: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "roost-steps")

    async def read(self, generation: TextGeneration) -> str:
        """Some text, or none at the end."""
        while not (text := generation.read_ready()) and generation.finish_reason is None:
            ready = asyncio.get_running_loop().create_future()
            self._waiting[ready] = generation
            if self._watcher is None or self._watcher.done():
                self._watcher = asyncio.create_task(self._watch())
            try:
                await ready
            finally:
                del self._waiting[ready]
        return text

    async def _watch(self) -> None:
        loop, seen = asyncio.get_running_loop(), 0
        while self._waiting:
            seen = await loop.run_in_executor(
                self._thread, self.model._core.wait_for_progress, seen
            )
            for ready, generation in self._waiting.items():
                if generation.ready and not ready.done():
                    ready.set_result(None)


class OpenAi:
    def __init__(self, models: Mapping[str, LanguageModel], repository: Repository) -> None:
        self._repository = repository
        self._models = {name: ServedLanguageModel(model) for name, model in models.items()}
        self._created = int(time.time())
        self._arriving = 0
        # Templates and tokenizers run here, as does the compiler for a new way of sampling.
        self._threads = ThreadPoolExecutor(4, "roost-prompts")
        longest = max((model.context_length for model in models.values()), default=0)
        self._max_body_bytes = min(
            repository.options.max_body_bytes, max(longest * BYTES_PER_TOKEN, LEAST_BODY_LIMIT)
        )
        for name, served in self._models.items():
            served.model._tokenizer  # noqa: B018  Without one, every request would fail.
            repository.metrics.add_language_model(name, served.model, served.counts)

    async def answer(
        self, path: str, headers: dict[bytes, bytes], scope: Scope, receive: Receive, send: Send
    ) -> None:
        try:
            self._repository.authorize(headers)
            method = "POST" if path in COMPLETIONS else "GET"
            if path not in (*COMPLETIONS, MODELS) and not path.startswith(f"{MODELS}/"):
                raise HTTPException(404)
            if scope["method"] != method:
                raise HTTPException(405, headers={"Allow": method})
            if path in COMPLETIONS:
                request = await self._read(COMPLETIONS[path], headers, receive)
                await self._complete(request, scope, receive, send)
            else:
                await json_response(self._describe(path))(scope, receive, send)
        except TimeoutError:
            pass  # The stream had begun, and its client is gone.
        except Exception as error:
            refusal = refusal_for(error)
            message = _openai_protocol.error_message(refusal)
            await json_response(message, refusal.status_code, refusal.headers)(scope, receive, send)
            if refusal.status_code == 500 and refusal is not error:
                raise

    def _find(self, name: str) -> ServedLanguageModel:
        if name not in self._models:
            known = list(self._models)
            raise HTTPException(404, f'no language model is named "{name}": there are {known}')
        return self._models[name]

    def _describe(self, path: str) -> dict[str, Any]:
        if path == MODELS:
            data = [self._describe(f"{MODELS}/{name}") for name in self._models]
            return {"object": "list", "data": data}
        name = path.removeprefix(f"{MODELS}/")
        return {
            "id": name,
            "object": "model",
            "created": self._created,
            "owned_by": "roost",
            "max_model_len": self._find(name).model.context_length,
        }

    def _most_held(self, served: ServedLanguageModel) -> int:
        return served.model.max_streams + self._repository.options.max_queue

    async def _read(
        self, kind: type[Request], headers: dict[bytes, bytes], receive: Receive
    ) -> Request:
        """Only its body names a request's model, so until then all share one more queue."""
        if self._arriving > sum(map(self._most_held, self._models.values())):
            raise HTTPException(503, "too many requests are arriving", RETRY_SOON)
        self._arriving += 1
        try:
            body = await read_body(headers, receive, self._max_body_bytes)
        finally:
            self._arriving -= 1
        return _openai_protocol.read_request(body, kind)

    async def _complete(self, request: Request, scope: Scope, receive: Receive, send: Send) -> None:
        served = self._find(request.model)
        with Place(served.counts, Statistics()):
            if served.counts.held > (most := self._most_held(served)):
                full = f'the queue of model "{request.model}" is full, at {most} requests'
                raise HTTPException(503, full, RETRY_SOON)
            loop = asyncio.get_running_loop()
            generation = await loop.run_in_executor(self._threads, request.start, served.model)
            answer = Answer(request, generation)
            try:
                if request.stream:
                    with Departure(receive, TimeoutError):
                        await stream(served, generation, answer, send)
                    return await send({"type": "http.response.body"})
                with Departure(receive, client_left):
                    text = await read_all(served, generation)
            finally:
                generation.cancel()
            await Response(answer.whole(text), media_type="application/json")(scope, receive, send)


async def read_all(served: ServedLanguageModel, generation: TextGeneration) -> str:
    pieces = []
    try:
        while generation.finish_reason is None:
            pieces.append(await served.read(generation))
    except Error as error:  # The request was sound, and a step failed.
        raise HTTPException(500, str(error)) from None
    return "".join(pieces)


async def stream(
    served: ServedLanguageModel, generation: TextGeneration, answer: Answer, send: Send
) -> None:
    """Leaves the body open. A client that falls behind gets several tokens in one event."""
    headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    try:
        while generation.finish_reason is None:
            events = answer.events(await served.read(generation))
            await send({"type": "http.response.body", "body": events, "more_body": True})
    except Error as error:
        message = _openai_protocol.error_message(HTTPException(500, str(error)))
        body = _openai_protocol.event(message)
        await send({"type": "http.response.body", "body": body, "more_body": True})
