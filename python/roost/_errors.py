"""Roost's exceptions. Where one of Python's protocols needs its own type, an error is both."""


class Error(RuntimeError):
    """The base of every error that Roost raises. The object that raised it stays usable."""

    __module__ = "roost"


class UnknownKeyError(Error, KeyError):
    def __str__(self) -> str:
        return Error.__str__(self)  # KeyError's would quote the message.


class OutOfRangeError(Error, IndexError):
    pass


class UnsupportedError(Error, TypeError):
    pass


class ExportError(Error, BufferError):
    pass


class CopyNeededError(ExportError, ValueError):
    """The array API names both types for it."""


class MissingProtocolError(Error, AttributeError):
    pass
