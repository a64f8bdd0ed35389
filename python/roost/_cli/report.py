"""What every command shares in its arguments and in how it prints its result."""

import argparse
import contextlib
import dataclasses
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost._text import printable_lines


def add_arguments(parser: argparse.ArgumentParser, *examples: str) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_examples(parser, *examples)


def add_examples(parser: argparse.ArgumentParser, *examples: str) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n  ".join(["examples:", *examples])


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    """An argument's type: a finite number of this kind, above zero."""

    def positive_number(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < (number := kind(text)) < math.inf:
                return number
        raise argparse.ArgumentTypeError(f'"{text}" is not a positive {kind.__name__}')

    return positive_number


def print_json(report: Any) -> None:
    print(json.dumps(report, indent=2, default=_plain, allow_nan=False))


def print_text(text: str) -> None:
    print(printable_lines(text))


def as_arrays(outputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """A sequence gives "name.0", "name.1" and so on, and an empty optional gives nothing."""
    arrays = {}
    for name, value in outputs.items():
        if isinstance(value, list):
            arrays.update({f"{name}.{i}": np.asarray(element) for i, element in enumerate(value)})
        elif value is not None:
            arrays[name] = np.asarray(value)
    return arrays


def _plain(value: Any) -> Any:
    return value.name if isinstance(value, np.dtype) else dataclasses.asdict(value)
