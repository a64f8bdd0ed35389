"""The protocol's HTTP routes."""

import re
from collections.abc import Mapping, Sequence

import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

import roost
from roost._language_model import LanguageModel
from roost._session import Feed, Session
from roost.serving import _openai, _protocol
from roost.serving._grpc import Grpc
from roost.serving._interruptions import Departure
from roost.serving._model import Model
from roost.serving._options import Options
from roost.serving._repository import Repository
from roost.serving._transfer import client_left, json_response, read_body, refusal_for, send_answer

INFER_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")
MOST_INDEX_REQUEST_BYTES = 2**10


class App:
    """An ASGI app that serves each model under its name: a Session once `warm_up` has run, and a
    LanguageModel behind OpenAI's routes."""

    def __init__(
        self, sessions: Mapping[str, Session | LanguageModel], options: Options | None = None
    ) -> None:
        plain = {name: each for name, each in sessions.items() if isinstance(each, Session)}
        language = {name: each for name, each in sessions.items() if not isinstance(each, Session)}
        self._repository = Repository(plain, options or Options())
        self._openai = _openai.OpenAi(language, self._repository)
        self._grpc = Grpc(self._repository)

        # A model of that name keeps the route for its metadata.
        routes = [] if "stats" in plain else [Route("/v2/models/stats", self._all_statistics)]
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            routes += [
                Route(f"{model}/ready", self._model_ready),
                Route(f"{model}/config", self._model_configuration),
                Route(f"{model}/stats", self._model_statistics),
                Route(model, self._model_metadata),
            ]
        routes += [
            Route("/v2", self._server_metadata),
            Route("/v2/health/live", self._live),
            Route("/v2/health/ready", self._ready),
            Route("/v2/repository/index", self._repository_index, methods=["POST"]),
            Route("/metrics", self._report_metrics),
        ]
        handlers = dict.fromkeys([HTTPException, roost.Error, Exception], report_error)
        self._starlette = Starlette(routes=routes, exception_handlers=handlers)

    def warm_up(self, feeds: Mapping[str, Sequence[Feed]] | None = None) -> None:
        """Makes each model ready in turn. Another thread may call this while the app is served.

        `feeds` has example inputs by model. A model that it leaves out gets zeros of guessed sizes.
        """
        feeds, models = feeds or {}, self._repository.models
        for name in feeds.keys() - models.keys():
            raise roost.Error(f'cannot warm up "{name}": the models are {list(models)}')
        for name, model in models.items():
            model.warm_up(feeds.get(name, []))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._starlette(scope, receive, send)
        headers = dict(scope["headers"])
        path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        if self._grpc.is_call(scope, headers):
            return await self._grpc.answer(path, headers, scope, receive, send)
        if path.startswith(_openai.PREFIX):
            return await self._openai.answer(path, headers, scope, receive, send)
        if not (match := INFER_PATH.fullmatch(path)):
            return await self._starlette(scope, receive, send)
        # Starlette's routing and middleware would cost more than a small model's run.
        try:
            if scope["method"] != "POST":
                raise HTTPException(405, headers={"Allow": "POST"})
            self._repository.authorize(headers)
            await self._infer(self._repository.find(match[1], match[2]), headers, receive, send)
        except TimeoutError:
            pass  # The answer has begun, so its client learns only that it was cut short.
        except Exception as error:
            await error_response(error)(scope, receive, send)
            if refusal_for(error).status_code == 500:
                raise

    async def _infer(
        self, model: Model, headers: dict[bytes, bytes], receive: Receive, send: Send
    ) -> None:
        with model.place_in_queue():
            body = await read_body(headers, receive, self._repository.options.max_body_bytes)
            header_length = headers.get(_protocol.HEADER_LENGTH)
            if header_length == b"0":
                reading = _protocol.read_raw_request(body, model.inputs, model.outputs)
            else:
                reading = model.layouts.read(body, header_length)
            del body
            with Departure(receive, client_left):
                answer = await model.infer(reading, _protocol.write_response)
            await send_answer(answer, receive, send)

    async def _live(self, request: Request) -> Response:
        return json_response({"live": True})

    async def _ready(self, request: Request) -> Response:
        return readiness(self._repository.is_ready())

    async def _model_ready(self, request: Request) -> Response:
        return readiness(self._model(request).ready)

    async def _server_metadata(self, request: Request) -> Response:
        return json_response(self._authorized(request).metadata())

    async def _model_metadata(self, request: Request) -> Response:
        return json_response(self._model(request).metadata)

    async def _model_configuration(self, request: Request) -> Response:
        return json_response(self._model(request).configuration())

    async def _model_statistics(self, request: Request) -> Response:
        return json_response(self._repository.statistics(self._model(request)))

    async def _all_statistics(self, request: Request) -> Response:
        return json_response(self._authorized(request).statistics())

    async def _repository_index(self, request: Request) -> Response:
        repository = self._authorized(request)
        body = await read_body(dict(request.headers.raw), request.receive, MOST_INDEX_REQUEST_BYTES)
        return json_response(repository.index(_protocol.read_index_request(body)))

    async def _report_metrics(self, request: Request) -> Response:
        text = prometheus_client.generate_latest(self._authorized(request).metrics)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    def _authorized(self, request: Request) -> Repository:
        self._repository.authorize(dict(request.headers.raw))
        return self._repository

    def _model(self, request: Request) -> Model:
        given = request.path_params
        return self._authorized(request).find(given["name"], given.get("version"))


def readiness(ready: bool) -> Response:
    """The protocol says "no" with a 4xx status."""
    return json_response({"ready": ready}, 200 if ready else 400)


async def report_error(request: Request, error: Exception) -> Response:
    return error_response(error)


def error_response(error: Exception) -> Response:
    refusal = refusal_for(error)
    return json_response({"error": refusal.detail}, refusal.status_code, refusal.headers)
