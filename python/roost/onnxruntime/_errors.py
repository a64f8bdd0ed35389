"""onnxruntime's exception types, and which of them each of Roost's errors becomes."""

import re

from roost._errors import Error


class Fail(Error):
    pass


class InvalidArgument(Error):
    pass


class NoSuchFile(Error):
    pass


class NoModel(Error):
    pass


class EngineError(Error):
    pass


class RuntimeException(Error):
    pass


class InvalidProtobuf(Error):
    pass


class ModelLoaded(Error):
    pass


class NotImplemented(Error):
    pass


class InvalidGraph(Error):
    pass


class EPFail(Error):
    pass


class NotFound(Error):
    pass


class UsageError(InvalidArgument, ValueError):
    """A mistake that onnxruntime's Python layer finds, and reports as a ValueError."""


Causes = dict[str, type[Error]]

LOAD_CAUSES: Causes = {
    "not an ONNX model|not protobuf": InvalidProtobuf,
    "it is empty$": InvalidArgument,
    "^cannot load": InvalidGraph,
}
RUN_CAUSES: Causes = {
    "^(missing|unknown) input": UsageError,
    "^(input|unknown output) ": InvalidArgument,
    "index .*out of range": InvalidArgument,
}


def translated(error: Error, causes: Causes) -> Error:
    """The engine has one type of error, so its words decide. They are kept."""
    if type(error) is not Error:
        return error
    message = str(error)
    kinds = (kind for pattern, kind in causes.items() if re.search(pattern, message))
    return next(kinds, Fail)(message)


def with_fallback_hint(error: Error) -> Error:
    """Not for a file that is no model at all."""
    if not (isinstance(error, InvalidGraph) or ".ort format" in str(error)):
        return error
    return type(error)(
        f"{error}. With `roost exec --fallback` or `roost.install(fallback=True)`, such a model "
        "goes to the installed onnxruntime"
    )
