"""Measures what `roost serve` adds to Session.run, with and without batching, on loopback.

The clients are tritonclient's, in this process, and check every answer.
"""

import argparse
import asyncio
import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import tritonclient.http.aio as triton
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import roost

# The widths of two layers: one model that costs nothing, and one bound by reading 32 MB of weights.
MODELS = {"tiny": (16, 16), "mlp": (1024, 4096)}
MAX_BATCH = 32
CLIENTS = 64
# Batching changes the order of float32 sums. Another request's answer would be wrong by about 1.
TOLERANCE = 1e-4

Rows = NDArray[np.float32]


@dataclass(frozen=True)
class Timing:
    latencies: list[float]
    seconds: float

    def cells(self) -> str:
        median, tail = 1e3 * np.percentile(self.latencies, [50, 99])
        return f"{len(self.latencies) / self.seconds:.0f} | {median:.2f} | {tail:.2f}"


def write_model(name: str, folder: Path) -> Path:
    width, hidden = MODELS[name]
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
    return path


def distinct_requests(name: str, count: int) -> Rows:
    return np.random.default_rng(1).standard_normal((count, 1, MODELS[name][0]), np.float32)


def run_directly(model: Path, device: str, requests: Rows) -> tuple[Timing, Rows]:
    session = roost.Session(model, device)
    session.warmup({"x": requests[0]})
    latencies, answers = [], []
    for x in requests:
        start = time.perf_counter()
        answers.append(session.run({"x": x})[0].numpy())
        latencies.append(time.perf_counter() - start)
    return Timing(latencies, sum(latencies)), np.stack(answers)


@contextlib.contextmanager
def server(model: Path, device: str, max_batch: int) -> Iterator[str]:
    """Yields the address of a `roost serve` that is ready."""
    options = ["--device", device, "--port", "0", "--max-batch", str(max_batch)]
    command = [sys.executable, "-m", "roost", "serve", str(model), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            if not (ready := process.stdout.readline()):
                raise SystemExit("the server did not start")
            yield ready.split()[2].removeprefix("http://").rstrip(":")
        finally:
            process.terminate()


async def send(address: str, model: str, requests: Rows, clients: int) -> tuple[Timing, Rows]:
    """Each client has a connection, and sends its next request when its last is answered."""
    latencies: list[float] = []
    answers = np.full_like(requests, np.nan)
    unsent = iter(enumerate(requests))

    async def client() -> None:
        async with triton.InferenceServerClient(address) as connection:
            for index, x in unsent:
                start = time.perf_counter()
                given = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
                result = await connection.infer(model, [given], request_id=str(index))
                answers[index] = result.as_numpy("y")
                latencies.append(time.perf_counter() - start)
                if (answered := result.get_response()["id"]) != str(index):
                    raise AssertionError(f"request {index} got the answer to {answered}")

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return Timing(latencies, time.perf_counter() - start), answers


def report(name: str, model: Path, device: str, count: int) -> None:
    requests = distinct_requests(name, count)
    direct, expected = run_directly(model, device, requests)
    print(f"| {name} | `Session.run` | 1 | {direct.cells()} | |", flush=True)
    for label, max_batch in {"Served": 1, f"Served, `--max-batch {MAX_BATCH}`": MAX_BATCH}.items():
        with server(model, device, max_batch) as address:
            for clients, sent in [(1, max(1, count // 10)), (CLIENTS, count)]:
                timing, answers = asyncio.run(send(address, name, requests[:sent], clients))
                np.testing.assert_allclose(answers, expected[:sent], atol=TOLERANCE)
                added = 1e3 * (np.median(timing.latencies) - np.median(direct.latencies))
                print(
                    f"| {name} | {label} | {clients} | {timing.cells()} | {added:.2f} |", flush=True
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--requests", type=int, default=5000, help="for each row; a tenth for one client"
    )
    args = parser.parse_args()
    print(f"On {roost.device(args.device)}, with one row in each request:\n")
    print("| Model | Path | Clients | Requests/s | Median ms | 99% ms | Added ms |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in MODELS:
            report(name, write_model(name, Path(folder)), args.device, args.requests)


if __name__ == "__main__":
    main()
