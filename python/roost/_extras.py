"""Says which of Roost's optional extras brings a package that is missing."""

import contextlib
from collections.abc import Iterator

from roost._errors import Error


class MissingExtraError(Error, ImportError):
    pass


@contextlib.contextmanager
def requiring(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        fix = f"pip install 'roost[{extra}]'"
        raise MissingExtraError(f"{error.name} is not installed; get it with: {fix}") from error
