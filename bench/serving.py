"""Measures what `roost serve` adds to Session.run, with and without batching, on loopback.

Every answer is checked. The CPU times of a request show which side is the bottleneck.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import roost
from roost._choices import Precision
from serving_load import Feed, Grpc, Http, Load, Protocol, send_all

# The widths of two layers: one model that costs nothing, and one bound by reading 32 MB of weights.
WIDTHS = {"tiny": (16, 16), "mlp": (1024, 4096)}
PROTOCOLS: dict[str, Protocol] = {"HTTP": Http, "gRPC": Grpc}
TOKENS = 128
MAX_BATCH = 32
# Batching changes the order of sums. Another request's answer would be wrong by far more.
TOLERANCES = {"exact": 1e-4, "tf32": 1e-2, "float16": 1e-2}


@dataclass(frozen=True)
class Workload:
    """A model with one output, of float32, and requests that all differ."""

    path: Path
    feeds: list[Feed]
    device: str
    precision: Precision = "exact"


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def two_layers(name: str, folder: Path, count: int) -> tuple[Path, list[Feed]]:
    width, hidden = WIDTHS[name]
    rng = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(rng.standard_normal(shape, np.float32) / shape[0] ** 0.5, weight)
        for weight, shape in {"up": (width, hidden), "down": (hidden, width)}.items()
    ]
    nodes = [
        helper.make_node("MatMul", ["x", "up"], ["wide"]),
        helper.make_node("Tanh", ["wide"], ["active"]),
        helper.make_node("MatMul", ["active", "down"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(v, onnx.TensorProto.FLOAT, ["n", width]) for v in "xy")
    graph = helper.make_graph(nodes, name, [x], [y], weights)
    path = folder / f"{name}.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return path, [{"x": row} for row in rng.standard_normal((count, 1, width), np.float32)]


def pooled_minilm(source: Path, folder: Path, count: int) -> tuple[Path, list[Feed]]:
    model = onnx.load(source)
    graph = model.graph
    for weight in graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT16:  # As `make prepared-models` stores them.
            wide = numpy_helper.to_array(weight).astype(np.float32)
            weight.CopyFrom(numpy_helper.from_array(wide, weight.name))
    graph.node.append(
        helper.make_node("ReduceMean", [graph.output[0].name], ["y"], axes=[1], keepdims=0)
    )
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", 384]))
    onnx.save(model, path := folder / "minilm.onnx")
    ones = np.ones((1, TOKENS), np.int64)
    others = {"attention_mask": ones, "token_type_ids": 0 * ones}
    texts = np.random.default_rng(0).integers(1000, 30000, (count, 1, TOKENS))
    return path, [{"input_ids": ids, **others} for ids in texts]


def run_directly(work: Workload) -> tuple[list[float], NDArray[Any]]:
    """Each run's time, and its answer."""
    session = roost.Session(work.path, work.device, work.precision)
    session.warmup(work.feeds[0])
    latencies, answers = [], []
    for feed in work.feeds:
        start = time.perf_counter()
        answers.append(session.run(feed)[0].numpy())
        latencies.append(time.perf_counter() - start)
    return latencies, np.stack(answers)


@contextlib.contextmanager
def serve(work: Workload, max_batch: int) -> Iterator[Server]:
    """Yields a `roost serve` that is ready."""
    options = ["--device", work.device, "--precision", work.precision, "--max-batch", max_batch]
    for rows in {1, max_batch}:
        example = work.path.with_suffix(f".{rows}.npz")
        arrays: dict[str, Any] = {name: x.repeat(rows, 0) for name, x in work.feeds[0].items()}
        np.savez(example, **arrays)
        options += ["--warmup", f"{work.path.stem}={example}"]
    command = [sys.executable, "-m", "roost", "serve", work.path, "--port", 0, *options]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            if not (ready := process.stdout.readline()):
                raise SystemExit("the server did not start")
            yield Server(process.pid, int(ready.split(":")[2]))
        finally:
            process.terminate()


def encode(protocol: Protocol, work: Workload) -> list[bytes]:
    return [protocol.encode(work.path.stem, str(i), feed) for i, feed in enumerate(work.feeds)]


def check(protocol: Protocol, load: Load, expected: NDArray[Any], precision: Precision) -> None:
    ids, answers = zip(*(protocol.decode(answer) for answer in load.answers), strict=True)
    np.testing.assert_equal(ids, tuple(map(str, range(len(ids)))))
    np.testing.assert_allclose(answers, expected[: len(ids)], atol=TOLERANCES[precision])


def timing(latencies: Sequence[float], seconds: float) -> list[str]:
    median, tail = 1e3 * np.percentile(latencies, [50, 99])
    return [f"{len(latencies) / seconds:,.0f}", f"{median:.2f}", f"{tail:.2f}"]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report(work: Workload, protocols: list[str], many: int) -> None:
    direct, expected = run_directly(work)
    print_row(work.path.stem, "`Session.run`", 1, *timing(direct, sum(direct)), "", "", "")
    for max_batch in (1, MAX_BATCH):
        with serve(work, max_batch) as server:
            for name in protocols:
                protocol = PROTOCOLS[name]
                requests, path = encode(protocol, work), name
                few = requests[: max(1, len(requests) // 5)]
                if max_batch > 1:
                    path += f", `--max-batch {max_batch}`"
                    # Each size of batch is bound, and on a GPU tuned, when it first comes.
                    send_all(protocol, server.port, few, many)
                for clients, sent in [(1, few), (many, requests)]:
                    before = server.cpu_seconds()
                    load = send_all(protocol, server.port, sent, clients)
                    spent = server.cpu_seconds() - before, load.cpu_seconds
                    check(protocol, load, expected, work.precision)
                    added = 1e3 * (np.median(load.latencies) - np.median(direct))
                    print_row(
                        work.path.stem,
                        path,
                        clients,
                        *timing(load.latencies, load.seconds),
                        f"{added:.2f}" if clients == 1 else "",
                        *(f"{1e6 * seconds / len(sent):.0f}" for seconds in spent),
                    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="exact", choices=get_args(Precision))
    parser.add_argument("--models", nargs="*", default=list(WIDTHS), choices=list(WIDTHS))
    parser.add_argument("--protocols", nargs="+", default=list(PROTOCOLS), choices=list(PROTOCOLS))
    parser.add_argument(
        "--minilm",
        type=Path,
        metavar="FILE",
        help=f"also serves this all-MiniLM-L6-v2, with {TOKENS} tokens in and their mean out",
    )
    parser.add_argument(
        "--requests", type=int, default=10_000, help="for each row; a fifth for one client"
    )
    parser.add_argument("--clients", type=int, default=64, help="up to the default --max-queue")
    args = parser.parse_args()
    print(f"On {roost.device(args.device)}, with one row in each request:\n")
    columns = ["Model", "Path", "Clients", "Requests/s", "Median ms", "99% ms", "Added ms"]
    columns += ["Server CPU µs", "Client CPU µs"]
    print_row(*columns)
    print_row(*["---"] * len(columns))
    with tempfile.TemporaryDirectory() as folder:
        models = [two_layers(name, Path(folder), args.requests) for name in args.models]
        if args.minilm:
            models.append(pooled_minilm(args.minilm, Path(folder), args.requests))
        for path, feeds in models:
            report(Workload(path, feeds, args.device, args.precision), args.protocols, args.clients)


if __name__ == "__main__":
    main()
