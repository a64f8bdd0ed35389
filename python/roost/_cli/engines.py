"""The two sides of a comparison, behind one call."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import roost
from roost import _packages

ONNXRUNTIME = "onnxruntime"
_FATAL_ONLY = 4

Engine = Callable[[dict[str, Any], Sequence[str]], dict[str, Any]]
"""A loaded model: from a feed and the names of some outputs, to those outputs."""


def of_session(session: roost.Session) -> Engine:
    return lambda feed, names: dict(session.run(feed, names))


def reference(against: str, model: Path) -> Engine:
    """onnxruntime on the CPU, or Roost on the device of that name, at exact precision."""
    if against != ONNXRUNTIME:
        return of_session(roost.Session(model, against))
    ort = _packages.require(ONNXRUNTIME)
    if ort.InferenceSession.__module__.startswith("roost."):
        raise roost.Error("roost.install() has replaced onnxruntime, so it is no reference")
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # It raises what it would log.
    session = _guarded(
        "load the model",
        lambda: ort.InferenceSession(str(model), options, providers=["CPUExecutionProvider"]),
    )

    def run(feed: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
        given = {name: value for name, value in feed.items() if value is not None}
        results = _guarded("run this feed", lambda: session.run(list(names), given))
        return dict(zip(names, results, strict=True))

    return run


def _guarded(task: str, call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:  # Its exceptions have no base of their own.
        raise roost.Error(f"onnxruntime cannot {task}: {error}") from None
