"""Run a model once, and summarise or save its outputs."""

import argparse
import json
import time
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost._cli import feed, model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    feed.add_arguments(parser)
    parser.add_argument("--save", metavar="FILE.npz", help="write the outputs there, by name")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def execute(args: argparse.Namespace) -> None:
    session = model.load(args)
    inputs = feed.make(session, args)
    start = time.perf_counter()
    outputs = as_arrays(dict(session.run(inputs)))
    milliseconds = 1e3 * (time.perf_counter() - start)
    if args.save:
        save(args.save, outputs)

    summaries = {name: summarise(array) for name, array in outputs.items()}
    if args.json:
        report = {"device": session.device.name, "first_run_ms": milliseconds, "outputs": summaries}
        print(json.dumps(report, indent=2))
        return
    print(f"Ran on {session.device} in {milliseconds:.1f} ms, compiling included.")
    for name, summary in summaries.items():
        head = f"{name}: {summary.pop('dtype')} {summary.pop('shape')}"
        print(head, *(f"{key}={value:.6g}" for key, value in summary.items()), sep="  ")


def as_arrays(outputs: dict[str, Any]) -> dict[str, NDArray[Any]]:
    """A sequence gives "name.0", "name.1" and so on, and an empty optional gives nothing."""
    arrays = {}
    for name, value in outputs.items():
        if isinstance(value, list):
            arrays.update({f"{name}.{i}": tensor.numpy() for i, tensor in enumerate(value)})
        elif value is not None:
            arrays[name] = value.numpy()
    return arrays


def summarise(array: NDArray[Any]) -> dict[str, Any]:
    summary: dict[str, Any] = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if array.dtype == object:
        return summary
    values = array.astype(np.float64).ravel()
    finite = values[np.isfinite(values)]
    if finite.size:
        summary.update(min=finite.min(), mean=finite.mean(), max=finite.max())
    if finite.size < values.size:
        summary.update(not_finite=values.size - finite.size)
    return summary


def save(path: str, outputs: dict[str, NDArray[Any]]) -> None:
    """Unlike np.savez, this takes any name, such as "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
