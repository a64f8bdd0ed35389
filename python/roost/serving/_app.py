"""The protocol's HTTP routes, and what guards them."""

import asyncio
import functools
import hmac
import json
from collections.abc import Awaitable, Mapping, Sequence

import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

import roost
from roost._session import Feed, Session
from roost.serving._json import loads
from roost.serving._metrics import Metrics
from roost.serving._model import Model
from roost.serving._options import Options
from roost.serving._protocol import HEADER_LENGTH, VERSION, InferResponse, member
from roost.serving._transfer import read_body, send_answer

EXTENSIONS = ["binary_tensor_data", "model_configuration", "statistics"]
MOST_INDEX_REQUEST_BYTES = 2**10


class App:
    """An ASGI app that serves each Session under its name, once `warm_up` has run."""

    def __init__(self, sessions: Mapping[str, Session], options: Options | None = None) -> None:
        self._options = options = options or Options()
        self._metrics = Metrics(session.device for session in sessions.values())
        self._models = {}
        for name, session in sessions.items():
            if not name or "/" in name:
                raise roost.Error(f'a model\'s name is one part of a URL, which "{name}" cannot be')
            self._models[name] = Model(name, session, options, self._metrics)

        # A model of that name keeps the route for its metadata.
        routes = [] if "stats" in sessions else [Route("/v2/models/stats", self._all_statistics)]
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            routes += [
                Route(f"{model}/infer", self._infer, methods=["POST"]),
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
        self._starlette = Starlette(
            routes=routes, exception_handlers={HTTPException: report_error, 500: report_error}
        )

    def warm_up(self, feeds: Mapping[str, Sequence[Feed]] | None = None) -> None:
        """Makes each model ready in turn. Another thread may call this while the app is served.

        `feeds` has example inputs by model. A model that it leaves out gets zeros of guessed sizes.
        """
        feeds = feeds or {}
        for name in feeds.keys() - self._models.keys():
            raise roost.Error(f'cannot warm up "{name}": the models are {list(self._models)}')
        for name, model in self._models.items():
            model.warm_up(feeds.get(name, []))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._starlette(scope, receive, send)

    async def _live(self, request: Request) -> Response:
        return json_response({"live": True})

    async def _ready(self, request: Request) -> Response:
        return readiness(all(model.ready for model in self._models.values()))

    async def _model_ready(self, request: Request) -> Response:
        return readiness(self._authorized_model(request).ready)

    async def _server_metadata(self, request: Request) -> Response:
        self._authorize(request)
        return json_response(
            {"name": "roost", "version": roost.__version__, "extensions": EXTENSIONS}
        )

    async def _model_metadata(self, request: Request) -> Response:
        return json_response(self._authorized_model(request).metadata)

    async def _model_configuration(self, request: Request) -> Response:
        return json_response(self._authorized_model(request).configuration())

    async def _model_statistics(self, request: Request) -> Response:
        return json_response({"model_stats": [self._authorized_model(request).statistics()]})

    async def _all_statistics(self, request: Request) -> Response:
        self._authorize(request)
        return json_response({"model_stats": [each.statistics() for each in self._models.values()]})

    async def _repository_index(self, request: Request) -> Response:
        self._authorize(request)
        body = bytes(await read_body(request, MOST_INDEX_REQUEST_BYTES))
        try:
            only_ready = member(loads(body or b"{}"), "ready", bool, False)
        except roost.Error as error:
            raise HTTPException(400, str(error)) from None
        return json_response(
            [
                {"name": name, "version": VERSION, "state": "READY" if model.ready else "LOADING"}
                for name, model in self._models.items()
                if model.ready or not only_ready
            ]
        )

    async def _report_metrics(self, request: Request) -> Response:
        self._authorize(request)
        text = prometheus_client.generate_latest(self._metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def _infer(self, request: Request) -> ASGIApp:
        return functools.partial(self._answer, self._authorized_model(request), request)

    async def _answer(
        self, model: Model, request: Request, scope: Scope, receive: Receive, send: Send
    ) -> None:
        with model.place_in_queue():
            body = await read_body(request, self._options.max_body_bytes)
            work = model.infer(body, request.headers.get(HEADER_LENGTH))
            del body
            answer = await unless_the_client_leaves(request, work)
            await send_answer(answer, request, send)

    def _authorize(self, request: Request) -> None:
        if self._options.token is None:
            return
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        # Starlette decodes headers as Latin-1, so this gives back the bytes that were sent.
        matches = hmac.compare_digest(given.encode("latin-1"), self._options.token.encode())
        if scheme.lower() != "bearer" or not matches:
            challenge = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, "the bearer token is missing or wrong", challenge)

    def _authorized_model(self, request: Request) -> Model:
        self._authorize(request)
        name, version = request.path_params["name"], request.path_params.get("version", VERSION)
        if name not in self._models:
            raise HTTPException(404, f'no model is named "{name}": there are {list(self._models)}')
        if version != VERSION:
            raise HTTPException(404, f'model "{name}" has only version {VERSION}, not "{version}"')
        return self._models[name]


async def unless_the_client_leaves(
    request: Request, work: Awaitable[InferResponse]
) -> InferResponse:
    """uvicorn cancels nothing by itself, so clients that gave up would delay those that wait."""
    answering = asyncio.ensure_future(work)
    # After the body, the only message that can come is that of a disconnection.
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not answering.done():
            raise HTTPException(400, "the client left before its answer was ready")
        return answering.result()
    finally:
        answering.cancel()
        leaving.cancel()


def readiness(ready: bool) -> Response:
    """The protocol says "no" with a 4xx status."""
    return json_response({"ready": ready}, 200 if ready else 400)


async def report_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_response({"error": error.detail}, error.status_code, error.headers)
    return json_response({"error": f"the server met a {type(error).__name__}; see its log"}, 500)


def json_response(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """In ASCII, since an error may quote text of the client's that UTF-8 cannot encode."""
    return Response(json.dumps(content), status, headers, "application/json")
