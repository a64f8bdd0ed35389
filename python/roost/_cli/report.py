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
    """A sequence gives "name.0", "name.1" and so on, maps give "name.KEY" for each key, and an
    empty optional gives nothing."""
    arrays = {}
    for name, value in outputs.items():
        if (columns := columns_of(value)) is not None:
            arrays.update({f"{name}.{key}": column for key, column in columns.items()})
        elif isinstance(value, list):
            arrays.update({f"{name}.{i}": np.asarray(element) for i, element in enumerate(value)})
        elif value is not None:
            arrays[name] = np.asarray(value)
    return arrays


def columns_of(value: Any) -> dict[Any, NDArray[Any]] | None:
    """The values of each key, in a map or in a sequence of maps. None for anything else."""
    maps = value if isinstance(value, list) else [value]
    if not maps or not isinstance(maps[0], dict):
        return None
    # Floats were float32, unless the map only passed through the model.
    dtypes = {float: np.float32, int: np.int64, str: object}
    return {
        key: np.array([each[key] for each in maps], dtypes[type(first)])
        for key, first in sorted(maps[0].items())
    }


def _plain(value: Any) -> Any:
    return value.name if isinstance(value, np.dtype) else dataclasses.asdict(value)
