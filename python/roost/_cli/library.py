"""Print the path of Roost's libonnxruntime.so, for programs in other languages."""

import argparse

from roost import _library
from roost._errors import Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def execute(args: argparse.Namespace) -> None:
    if not _library.is_built():
        raise Error("libonnxruntime.so has not been compiled: run `make build`")
    print(_library.LIBRARY)
