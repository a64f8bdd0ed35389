"""A feed from the command line: arrays from files, and random ones for the other inputs."""

import argparse
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import roost


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "inputs",
        "An input that no file gives is random: normal floats, or integers that are 0 or 1. "
        "Its dynamic axes have size 1 unless --shape says otherwise.",
    )
    group.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="NAME=FILE.npy, or several inputs by name in a .npz or .json file; may be repeated",
    )
    group.add_argument(
        "--shape",
        action="append",
        default=[],
        type=parse_shape,
        metavar="NAME=2,3",
        help="the shape of a random input; may be repeated",
    )


def parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, axes = text.rpartition("=")
    sizes = axes.split(",") if axes else []
    if not name or not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f'"{text}" is not like pixels=1,3,224,224')
    return name, tuple(map(int, sizes))


def make(session: roost.Session, args: argparse.Namespace) -> dict[str, NDArray[Any]]:
    declared = {info.name: info for info in session.inputs}
    feed: dict[str, NDArray[Any]] = {}
    for argument in args.input:
        try:
            feed.update(read(argument, declared))
        except (ValueError, TypeError, OverflowError, EOFError, zipfile.BadZipFile) as error:
            raise roost.Error(f"cannot read --input {argument}: {error}") from None

    shapes = dict(args.shape)
    missing = [name for name in declared if name not in feed]
    for name in shapes.keys() - missing:
        raise roost.Error(f'--shape names "{name}", but the random inputs are {missing}')
    rng = np.random.default_rng(0)
    for name in missing:
        feed[name] = draw(declared[name], shapes.get(name), rng)
    return feed


def read(argument: str, declared: dict[str, roost.ValueInfo]) -> dict[str, NDArray[Any]]:
    if argument.endswith(".npz"):
        with np.load(argument) as arrays:
            return dict(arrays)
    if argument.endswith(".json"):
        lists = json.loads(Path(argument).read_text())
        if not isinstance(lists, dict):
            raise ValueError("it must hold an object, from input names to nested lists")
        return {name: from_lists(value, declared.get(name)) for name, value in lists.items()}
    name, _, path = argument.partition("=")
    if not path.endswith(".npy"):
        raise ValueError("give NAME=FILE.npy, FILE.npz or FILE.json")
    return {name: np.load(path)}


def from_lists(value: Any, info: roost.ValueInfo | None) -> NDArray[Any]:
    """JSON has no dtypes, so the model's is taken, unless that would drop fractions."""
    array = np.asarray(value)
    if info is None or (array.size and array.dtype.kind == "f" and info.dtype.kind in "iub"):
        return array
    return np.asarray(value, info.dtype)


def draw(
    info: roost.ValueInfo, shape: tuple[int, ...] | None, rng: np.random.Generator
) -> NDArray[Any]:
    if shape is None:
        if info.shape is None:
            raise roost.Error(f'the model declares no shape for "{info.name}": give --shape')
        shape = tuple(axis if isinstance(axis, int) else 1 for axis in info.shape)
    whole = info.dtype.kind in "iub"
    try:
        values = rng.integers(0, 2, shape) if whole else rng.standard_normal(shape)
    except ValueError as error:
        raise roost.Error(f'cannot make "{info.name}" with shape {shape}: {error}') from None
    return np.asarray(values).astype(info.dtype)
