"""Races Roost against PyTorch on the field, on a GPU: python field.py [NAME...].

Each architecture is exported once as a float32 file, which is what people have. Roost runs it as it
comes (`default`) and with precision="float16" (`half`). The peers run under a CUDA graph: eager
PyTorch with tf32, which is onnxruntime's arithmetic on cuDNN and cuBLAS at its best, and
torch.compile in float16. A time is the median of one run and one synchronisation, in milliseconds.
An error is relative to PyTorch in full float32. Rows compile side by side, and each is timed alone.
Without --peers, PyTorch's times are the stored ones of an H100 80GB HBM3, with PyTorch 2.11.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import fcntl
import importlib
import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch._inductor.config as inductor
from torch import Tensor, nn

Row = dict[str, Any]
PRECISIONS: dict[str, dict[str, Any]] = {"half": {"precision": "float16"}, "default": {}}
PEERS = {"half": "torch_compiled", "default": "torch_tf32"}
ALONE_SECONDS = 75


@contextlib.contextmanager
def machine(kind: int) -> Iterator[None]:
    with open(f"{tempfile.gettempdir()}/field.lock", "w") as lock:
        fcntl.flock(lock, kind)
        yield


def median_ms(call: Callable[[], object], wait: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 5 or (len(times) < 60 and sum(times) < 0.3):
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return round(1e3 * statistics.median(times[2:]), 3)


def error(result: Any, exact: np.ndarray) -> float:
    return float(
        f"{np.linalg.norm(np.asarray(result, np.float64) - exact) / np.linalg.norm(exact):.2g}"
    )


def captured(call: Callable[[], Tensor]) -> Callable[[], None]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def prepared(entry: Any, device: str) -> tuple[nn.Module, dict[str, Tensor]]:
    """Moves gains and biases off 1 and 0, and fits batch norms, to keep activations in range."""
    torch.manual_seed(0)
    model, feed = (
        entry.build().to(device).eval(),
        {k: v.to(device) for k, v in entry.feed().items()},
    )
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.02 * torch.randn_like(parameter)
    norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
        nn.init.uniform_(norm.weight, 0.2, 0.6)
        nn.init.normal_(norm.bias, 0.3, 0.1)
    if norms:
        model(*feed.values())
    return model.eval(), feed


def export(entry: Any, model: nn.Module, feed: dict[str, Tensor], path: Path) -> None:
    how = {"dynamo": False, "opset_version": 17} if entry.traced else {"verbose": False}
    torch.onnx.export(model, tuple(feed.values()), str(path), input_names=list(feed), **how)


def peers(model: nn.Module, feed: dict[str, Tensor], exact: np.ndarray, row: Row) -> dict[str, Any]:
    def laid_out(x: Tensor) -> Tensor:
        return x.to(memory_format=torch.channels_last) if x.dim() == 4 else x

    torch.backends.cudnn.benchmark = inductor.freezing = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    half = copy.deepcopy(model).half()
    for parameter in half.parameters():
        parameter.data = laid_out(parameter.data)
    halves = [laid_out(x.half()) if x.is_floating_point() else x for x in feed.values()]
    row["torch_half_error"] = error(half(*halves).float().cpu(), exact)
    compiled = torch.compile(half, dynamic=False)
    calls = {
        "torch_tf32": lambda: model(*feed.values()),
        "torch_half": lambda: half(*halves),
        "torch_compiled": lambda: compiled(*halves),
    }
    replays = {}
    for label, call in calls.items():
        try:
            replays[label] = (captured(call), call)
        except Exception as fault:  # A model that reads a value on the host cannot be captured.
            row[f"{label}_fault"] = str(fault)[:80]
    return replays


@torch.no_grad()
def measure(entry: Any, path: Path, labels: list[str], with_peers: bool) -> Iterator[Row]:
    """Yields the row piece by piece, so that a crash or a hang keeps what came before."""
    import roost

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    with machine(fcntl.LOCK_SH):
        model, feed = prepared(entry, "cuda")
        exact = model(*feed.values()).double().cpu().numpy()
        export(entry, model, feed, path)
        row: Row = {}
        replays = peers(model, feed, exact, row) if with_peers else {}
        yield row
    with machine(fcntl.LOCK_EX):
        signal.alarm(ALONE_SECONDS)
        yield {label: median_ms(pair[0], torch.cuda.synchronize) for label, pair in replays.items()}
        resident = {name: roost.tensor(x.cpu().numpy(), device="cuda") for name, x in feed.items()}
        for label in labels:
            start = time.perf_counter()
            session = roost.Session(path, device="cuda", **PRECISIONS[label])
            np.asarray(session.run(resident)[0])
            yield {f"{label}_first_s": round(time.perf_counter() - start, 1)}
            session.warmup(resident)
            yield {
                f"{label}_tuned_s": round(time.perf_counter() - start, 1),
                label: median_ms(partial(session.run, resident), roost.device("cuda").synchronize),
                f"{label}_error": error(session.run(resident)[0], exact),
            }
            if label == labels[0]:
                yield {
                    "kernels": [
                        (k.operation, k.description[:90], round(1e3 * (k.seconds or 0), 4))
                        for part in session.profile(resident).segments
                        for k in part.kernels
                    ]
                }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peers", action="store_true", help="measure PyTorch too (3 minutes more)")
    parser.add_argument("--only", choices=list(PRECISIONS))
    parser.add_argument("--module", default="architectures", help="the one whose FIELD is raced")
    parser.add_argument("--keep", type=Path, help="a folder for each row's model and kernel times")
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    module, labels = (
        importlib.import_module(args.module),
        [args.only] if args.only else list(PRECISIONS),
    )
    field, stored = (
        module.FIELD,
        json.loads(Path(str(module.__file__)).with_name("peers-h100.json").read_text()),
    )
    folder = args.keep or Path(tempfile.mkdtemp())
    folder.mkdir(exist_ok=True, parents=True)
    if args.one:
        warnings.simplefilter("ignore")
        (name,) = args.names
        row: Row = {}
        for piece in measure(field[name], folder / f"{name}.onnx", labels, args.peers):
            row |= piece
            (folder / f"{name}.json").write_text(json.dumps(row))
        return

    def race(name: str) -> Row:
        result = folder / f"{name}.json"
        result.write_text("{}")
        job = subprocess.run(
            [
                sys.executable,
                __file__,
                name,
                "--one",
                f"--keep={folder}",
                f"--module={args.module}",
                *["--peers"] * args.peers,
                *[f"--only={args.only}"] * bool(args.only),
            ],
            capture_output=True,
            text=True,
        )
        row = ({} if args.peers else stored.get(name, {})) | json.loads(result.read_text())
        row["kernels"] = len(row.get("kernels", []))
        fault = f"FAULT {job.returncode}: {job.stderr.strip()[-300:]!r}" if job.returncode else ""
        print(f"{name:16}", *(f"{key}={value}" for key, value in row.items()), fault, flush=True)
        return row

    with ThreadPoolExecutor(len(field)) as pool:
        rows = list(pool.map(race, args.names or field))
    for label in labels:
        gains = [
            row[PEERS[label]] / row[label] for row in rows if label in row and PEERS[label] in row
        ]
        missing = sum(label not in row for row in rows)
        if gains:
            print(
                f"{label}: missing={missing} lowest={min(gains):.2f} "
                f"geomean={statistics.geometric_mean(gains):.2f}"
            )


if __name__ == "__main__":
    main()
