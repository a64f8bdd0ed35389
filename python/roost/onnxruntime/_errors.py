"""onnxruntime's exception types, and which of them each of Roost's errors becomes."""

from roost import _core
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


# By OrtErrorCode.
KINDS: dict[int, type[Error]] = {
    1: Fail,
    2: InvalidArgument,
    7: InvalidProtobuf,
    10: InvalidGraph,
    11: EPFail,
}


def refusal(code: int, message: str) -> Error:
    """The binding calls this for an option that cannot be met."""
    return (UsageError if KINDS[code] is InvalidArgument else KINDS[code])(message)


def translated(error: Error) -> Error:
    """One of the engine's errors as onnxruntime's type. Its words are kept."""
    if type(error) is not Error:
        return error
    message = str(error)
    if message.startswith(("missing input", "unknown input")):
        return UsageError(message)
    return KINDS[_core.error_code_of(message)](message)


def with_fallback_hint(error: Error) -> Error:
    """Not for a file that is no model at all."""
    if not (isinstance(error, InvalidGraph) or ".ort format" in str(error)):
        return error
    return type(error)(
        f"{error}. With `roost exec --fallback` or `roost.install(fallback=True)`, such a model "
        "goes to the installed onnxruntime"
    )
