"""The models that an App serves, who may call them, and what HTTP and gRPC both say of them."""

import hmac
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException

import roost
from roost._session import Session
from roost.serving._metrics import Metrics
from roost.serving._model import Model
from roost.serving._options import Options
from roost.serving._protocol import VERSION

EXTENSIONS = ["binary_tensor_data", "model_configuration", "statistics"]


class Repository:
    def __init__(self, sessions: Mapping[str, Session], options: Options) -> None:
        self.options = options
        self.metrics = Metrics(session.device for session in sessions.values())
        self.models: dict[str, Model] = {}
        for name, session in sessions.items():
            if not name or "/" in name:
                raise roost.Error(f'a model\'s name is one part of a URL, which "{name}" cannot be')
            self.models[name] = Model(name, session, options, self.metrics)

    def authorize(self, headers: Mapping[bytes, bytes]) -> None:
        if self.options.token is None:
            return
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        matches = hmac.compare_digest(given, self.options.token.encode())
        if scheme.lower() != b"bearer" or not matches:
            challenge = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, "the bearer token is missing or wrong", challenge)

    def find(self, name: str, version: str | None) -> Model:
        if name not in self.models:
            raise HTTPException(404, f'no model is named "{name}": there are {list(self.models)}')
        if version and version != VERSION:
            raise HTTPException(404, f'model "{name}" has only version {VERSION}, not "{version}"')
        return self.models[name]

    def is_ready(self) -> bool:
        return all(model.ready for model in self.models.values())

    def metadata(self) -> dict[str, Any]:
        return {"name": "roost", "version": roost.__version__, "extensions": EXTENSIONS}

    def statistics(self, model: Model | None = None) -> dict[str, Any]:
        chosen = [model] if model else self.models.values()
        return {"model_stats": [each.statistics() for each in chosen]}

    def index(self, only_ready: bool) -> list[dict[str, str]]:
        return [
            {"name": name, "version": VERSION, "state": "READY" if model.ready else "LOADING"}
            for name, model in self.models.items()
            if model.ready or not only_ready
        ]
