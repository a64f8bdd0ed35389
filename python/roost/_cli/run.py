"""Run a model once, and summarise or save its outputs."""

import argparse
import time
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roost._cli import feed, model, overwriting, progress, report
from roost._text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    feed.add_arguments(parser)
    parser.add_argument("--save", metavar="FILE.npz", help="write the outputs there, by name")
    report.add_arguments(
        parser,
        "roost run model.onnx --shape pixels=8,3,224,224",
        "roost run model.onnx --input pixels=cat.npy --save outputs.npz",
        "roost run hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx --shape sequence_length=16",
    )


def execute(args: argparse.Namespace) -> None:
    path = model.locate(args.model)
    session = model.load(args, path)
    overwriting.refuse("--save", args, path, session)
    inputs = feed.make(session, args)
    with progress.stage("Compiling and running"):
        start = time.perf_counter()
        outputs = report.as_arrays(dict(session.run(inputs)))
        milliseconds = 1e3 * (time.perf_counter() - start)
    if args.save:
        save(args.save, outputs)

    summaries = {name: summarise(array) for name, array in outputs.items()}
    if args.json:
        report.print_json(
            {"device": session.device.name, "first_run_ms": milliseconds, "outputs": summaries}
        )
        return
    print(f"Ran on {session.device} in {milliseconds:.1f} ms, compiling included.")
    for name, summary in summaries.items():
        head = f"{printable(name)}: {summary.pop('dtype')} {summary.pop('shape')}"
        report.print_text("  ".join([head, *(f"{key}={x:.6g}" for key, x in summary.items())]))


def summarise(array: NDArray[Any]) -> dict[str, Any]:
    summary: dict[str, Any] = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if array.dtype == object:
        return summary
    values = array.astype(np.float64).ravel()
    finite = values[np.isfinite(values)]
    if finite.size:
        # Divided first, since the sum may overflow.
        summary.update(min=finite.min(), mean=(finite / finite.size).sum(), max=finite.max())
    if finite.size < values.size:
        summary.update(not_finite=values.size - finite.size)
    return summary


def save(path: str, outputs: dict[str, NDArray[Any]]) -> None:
    """Unlike np.savez, this takes any name, such as "file", and pickles no strings."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _loadable(array))


def _loadable(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.name == "float8_e5m2":  # numpy would write a header that it cannot read.
        return array.astype(np.float16)
    return array.astype(str) if array.dtype == object else array
