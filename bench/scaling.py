"""How the time and memory to a first answer grow with the number of nodes.

    python bench/scaling.py [--device cuda] [--nodes 10000 100000]

Each measurement has a process of its own. Growth is linear if the cost for each node stays level.
"""

import argparse
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import roost

X = np.linspace(0, 1, 8, dtype=np.float32)


@dataclass(frozen=True)
class Case:
    nodes: list[onnx.NodeProto]
    weights: dict[str, np.ndarray]
    expected: np.ndarray


def chain(count: int) -> Case:
    """Each node reads the one before it."""
    names = ["x", *(f"v{i}" for i in range(count - 1)), "y"]
    ops = ["Sin", "Cos"]
    nodes = [helper.make_node(ops[i % 2], [names[i]], [names[i + 1]]) for i in range(count)]
    expected = X
    for i in range(count):
        expected = np.cos(expected) if i % 2 else np.sin(expected)
    return Case(nodes, {}, expected)


def fan(count: int) -> Case:
    """Each node reads the input, and the last reads them all, so that all are alive at once."""
    weights = {f"w{i}": np.array(i / count, np.float32) for i in range(count - 1)}
    nodes = [helper.make_node("Add", ["x", name], [f"x+{name}"]) for name in weights]
    nodes.append(helper.make_node("Max", [f"x+{name}" for name in weights], ["y"]))
    return Case(nodes, weights, X + max(weights.values()))


def wide_concat(count: int) -> Case:
    """A fan whose branches are joined end to end."""
    case = fan(count)
    case.nodes[-1] = helper.make_node("Concat", case.nodes[-1].input, ["y"], axis=0)
    return Case(case.nodes, case.weights, np.concatenate([X + w for w in case.weights.values()]))


def products(count: int) -> Case:
    """A fan of GEMMs, whose results cannot be fused away."""
    identity = np.eye(len(X), dtype=np.float32)
    weights = {f"w{i}": identity * np.float32(i / count) for i in range(count - 1)}
    nodes = [helper.make_node("MatMul", ["x", name], [f"x@{name}"]) for name in weights]
    nodes.append(helper.make_node("Max", [f"x@{name}" for name in weights], ["y"]))
    return Case(nodes, weights, X @ weights[f"w{count - 2}"])


def cuts(count: int) -> Case:
    """A chain in which every other node has a size that depends on data, and so ends a segment."""
    names = ["x", *(f"v{i}" for i in range(count // 2 - 1)), "y"]
    nodes = []
    for before, after in itertools.pairwise(names):
        nodes.append(helper.make_node("Cast", [before], [f"{before}?"], to=TensorProto.BOOL))
        nodes.append(helper.make_node("Compress", [before, f"{before}?"], [after]))
    return Case(nodes, {}, X[X != 0])


SHAPES: dict[str, Callable[[int], Case]] = {
    "chain": chain,
    "fan": fan,
    "concat": wide_concat,
    "products": products,
    "cuts": cuts,
}


def save(case: Case, path: Path) -> None:
    graph = helper.make_graph(
        case.nodes,
        "scaling",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, X.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in case.weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def peak_bytes() -> int:
    """getrusage would report the parent's peak too."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))


def measure(path: Path, device: str, expected: np.ndarray) -> Cost:
    roost.device(device)
    memory, start, cpu_start = peak_bytes(), time.perf_counter(), time.process_time()
    session = roost.Session(path, device)
    answer = session.run({"x": X})[0].numpy()
    cost = Cost(time.perf_counter() - start, time.process_time() - cpu_start, peak_bytes() - memory)
    np.testing.assert_allclose(answer, expected, atol=1e-5)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    print("| Graph | Nodes | Seconds | CPU seconds | MiB | CPU µs a node | KiB a node |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    spawn = multiprocessing.get_context("spawn")
    for shape in options.shapes:
        for count in options.nodes:
            case = SHAPES[shape](count)
            with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as pool:
                save(case, path := Path(folder, "model.onnx"))
                cost = pool.submit(measure, path, options.device, case.expected).result()
            print(
                f"| {shape} | {count:,} | {cost.seconds:.2f} | {cost.cpu_seconds:.2f} "
                f"| {cost.peak_bytes / 2**20:.0f} | {cost.cpu_seconds / count * 1e6:.0f} "
                f"| {cost.peak_bytes / count / 2**10:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
