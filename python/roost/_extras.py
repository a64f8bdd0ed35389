"""Roost's optional extras, and how to get one that is missing."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from roost._errors import Error


@dataclass(frozen=True)
class Extra:
    purpose: str
    modules: tuple[str, ...]
    requirements: tuple[str, ...]  # As in pyproject.toml.

    @property
    def fix(self) -> str:
        """It names the packages, since `roost[...]` would ask an index for Roost itself."""
        return f"pip install {shlex.join(self.requirements)}"


_SERVE = Extra(
    "roost serve",
    (
        "h2",
        "httptools",
        "msgspec",
        "prometheus_client",
        "google.protobuf",
        "starlette",
        "uvicorn",
        "uvloop",
    ),
    (
        "h2>=4.3,<5",
        "httptools>=0.6.3",
        "msgspec>=0.19",
        "prometheus-client>=0.20",
        "protobuf>=4.25",
        "starlette>=0.40",
        "uvicorn>=0.30,<1",
        "uvloop",
    ),
)
EXTRAS = {
    "chat": Extra(
        "text in and out of language models",
        ("jinja2", "tokenizers"),
        ("jinja2>=3.1.6", "tokenizers==0.23.*"),
    ),
    "serve": _SERVE,
    "ray": Extra(
        "roost.ray", ("ray", *_SERVE.modules), ("ray[data,serve]>=2.61", *_SERVE.requirements)
    ),
}


class MissingExtraError(Error, ImportError):
    pass


@contextlib.contextmanager
def requiring(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        fix = EXTRAS[extra].fix
        raise MissingExtraError(f"{error.name} is not installed; get it with: {fix}") from error
