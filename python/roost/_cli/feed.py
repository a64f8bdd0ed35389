"""A feed from the command line: arrays from files, and random ones for the other inputs."""

import argparse
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

import roost
from roost import _guessing
from roost._cli import input_files, progress
from roost._guessing import Shape


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "inputs",
        "An input that no file gives is random: normal floats, or integers that are 0 or 1.\n"
        "Its dynamic axes have size 1, unless --shape or a file says otherwise.\n"
        "A decoder gets an empty KV cache, and an attention mask of ones.",
    )
    group.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="one input in a .npy, .pb or .json file, several by name in a .npz or .json file, "
        "or a folder of input_N.pb files; may be repeated",
    )
    group.add_argument(
        "--shape",
        action="append",
        default=[],
        type=parse_shape,
        metavar="NAME=2,3",
        help="the shape of a random input, or the size of a named axis, as in batch_size=8; "
        "may be repeated",
    )


def parse_shape(text: str) -> tuple[str, Shape]:
    name, _, axes = text.rpartition("=")
    axes = axes.strip("[]() ")
    sizes = [size.strip() for size in re.split("[,x]", axes)] if axes else []
    if not name or not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f'"{text}" is not like pixels=1,3,224,224')
    return name, tuple(map(int, sizes))


def make(session: roost.Session, args: argparse.Namespace) -> dict[str, Any]:
    return assemble(session, args.input, dict(args.shape), "--input")


def assemble(
    session: roost.Session, files: list[str], shapes: dict[str, Shape], flag: str
) -> dict[str, Any]:
    declared = {info.name: info for info in session.inputs}
    feed: dict[str, Any] = {}
    for argument in files:
        feed.update(input_files.read(argument, declared, flag))

    missing = {name: info for name, info in declared.items() if name not in feed}
    known = {name: value.shape for name, value in feed.items() if isinstance(value, np.ndarray)}
    known |= {name: shape for name, shape in shapes.items() if name in missing}
    axes = _guessing.axis_sizes(session.inputs, known) | _axes_named(shapes, missing)
    drawn = [info for info in missing.values() if info.name in shapes or not info.optional]
    if drawn and files:
        progress.note(f"no file gives {[info.name for info in drawn]}, so they are random")
    guessed = _guessing.shapes(session.inputs, known, axes, rows=1, length=1)
    unsized: dict[int, dict[str, None]] = {}
    for info in drawn:
        if info.key_dtype is not None:
            raise roost.Error(f'input "{info.name}" is a map: give it in a .json file')
        if info.name not in guessed:
            raise roost.Error(f'the model declares no shape for "{info.name}": give --shape')
        for axis, size in zip(info.shape or (), guessed[info.name], strict=False):
            if info.name not in shapes and not isinstance(axis, int) and axis not in axes:
                unsized.setdefault(size, {})[axis or f"an axis of {info.name}"] = None
    if unsized:
        taken = (f"size {size} for {', '.join(names)}" for size, names in unsized.items())
        progress.note(f"taking {', and '.join(taken)}; --shape gives another")
    rng = np.random.default_rng(0)
    for info in drawn:
        array = _draw(info, guessed[info.name], rng)
        feed[info.name] = [array] if info.sequence else array
    return feed


def describe(feed: dict[str, Any]) -> dict[str, Any]:
    """The shape of each input, or of each element of a sequence."""

    def shape_of(value: Any) -> Any:
        if isinstance(value, list):
            return [shape_of(element) for element in value]
        if isinstance(value, dict):
            return [len(value)]
        return None if value is None else list(value.shape)

    return {name: shape_of(value) for name, value in feed.items()}


def _axes_named(shapes: dict[str, Shape], missing: input_files.Declared) -> dict[str, int]:
    """What --shape says of axes, and not of inputs."""
    every = (axis for info in missing.values() for axis in info.shape or ())
    names = sorted({axis for axis in every if isinstance(axis, str)})
    axes = {}
    for name in shapes.keys() - missing.keys():
        if name not in names:
            choices = f"the random inputs are {list(missing)}, and their axes {names}"
            raise roost.Error(f'--shape names "{name}", but {choices}')
        if len(shapes[name]) != 1:
            raise roost.Error(f'--shape: "{name}" is an axis, so it takes one size')
        (axes[name],) = shapes[name]
    return axes


def _draw(info: roost.ValueInfo, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
    whole = info.dtype.kind in "iubO"
    try:
        if _guessing.is_attention_mask(info):
            return np.ones(shape, info.dtype)
        values = np.asarray(rng.integers(0, 2, shape) if whole else rng.standard_normal(shape))
    except (ValueError, MemoryError) as error:
        raise roost.Error(f'cannot make "{info.name}" with shape {shape}: {error}') from None
    return (values.astype(str) if info.dtype.kind == "O" else values).astype(info.dtype)
