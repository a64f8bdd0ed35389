"""Measure a model's latency, and the time of each of its kernels."""

import argparse
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import roost
from roost._cli import feed, model, overwriting, progress, report, trace
from roost._profile import kernel_table
from roost._text import duration, printable, table

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_FEWEST_RUNS = 5
_DISCARDED_RUNS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    feed.add_arguments(parser)
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--seconds",
        type=report.positive(float),
        default=2.0,
        metavar="S",
        help="how long to measure (default: 2)",
    )
    length.add_argument(
        "--runs", type=report.positive(int), metavar="N", help="measure that many runs instead"
    )
    parser.add_argument(
        "--numpy",
        action="store_true",
        help="feed numpy arrays and read every output, so that transfers count",
    )
    parser.add_argument(
        "--top",
        type=report.positive(int),
        default=20,
        metavar="N",
        help="how many kernels to list (default: 20)",
    )
    parser.add_argument(
        "--trace", metavar="FILE.json", help="write the kernels' timeline, for ui.perfetto.dev"
    )
    report.add_arguments(
        parser,
        "roost bench model.onnx --shape batch_size=32 --precision float16",
        "roost bench model.onnx --input feed.npz --numpy --trace trace.json",
    )


def execute(args: argparse.Namespace) -> None:
    path = model.locate(args.model)
    session = model.load(args, path)
    overwriting.refuse("--trace", args, path, session)
    inputs = feed.make(session, args)
    if not args.numpy:
        inputs = {name: _resident(value, session.device) for name, value in inputs.items()}

    def run_and_read() -> None:
        report.as_arrays(dict(session.run(inputs)))

    def run_and_wait() -> None:
        session.run(inputs)
        session.device.synchronize()

    with progress.stage("Compiling"):
        first_run = _seconds_of(run_and_read)  # Reading raises any fault that the feed causes.
    with progress.stage("Tuning"):
        warmup = _seconds_of(lambda: session.warmup(inputs))
    with progress.stage("Measuring the latency"):
        samples = _sample(run_and_read if args.numpy else run_and_wait, args)
    with progress.stage("Timing the kernels"):
        profile = session.profile(inputs)
    if args.trace:
        Path(args.trace).write_text(json.dumps(trace.events(profile)))

    latency = {name: float(np.percentile(samples, rank)) for name, rank in _PERCENTILES.items()}
    latency["mean"] = float(np.mean(samples))
    shapes = feed.describe(inputs)
    if args.json:
        report.print_json(
            {
                "device": session.device.name,
                "inputs": shapes,
                "first_run_ms": 1e3 * first_run,
                "warmup_ms": 1e3 * warmup,
                "runs": len(samples),
                "latency_ms": {name: 1e3 * seconds for name, seconds in latency.items()},
                "profile": profile,
            }
        )
        return
    where = "numpy in and out" if args.numpy else "inputs and outputs resident"
    fed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
    lines = [
        f"Inputs: {printable(fed) or 'none'}",
        f"First run {duration(first_run)}, compiling included; warmup {duration(warmup)}",
        f"\nLatency of {len(samples)} runs on {session.device}, {where}:",
        table([list(latency), [*map(duration, latency.values())]], right=range(len(latency))),
        "\n" + kernel_table(profile, args.top),
    ]
    report.print_text("\n".join(lines))


def _resident(value: Any, device: roost.Device) -> Any:
    if isinstance(value, list):
        return [_resident(element, device) for element in value]
    return value if value is None or value.dtype == object else roost.tensor(value, device)


def _seconds_of(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _sample(run: Callable[[], None], args: argparse.Namespace) -> list[float]:
    for _ in range(_DISCARDED_RUNS):
        run()
    deadline = -math.inf if args.runs else time.perf_counter() + args.seconds
    samples: list[float] = []
    while len(samples) < (args.runs or _FEWEST_RUNS) or time.perf_counter() < deadline:
        samples.append(_seconds_of(run))
    return samples
