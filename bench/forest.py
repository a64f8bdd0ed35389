"""Times a forest beside onnxruntime's CPU provider: python forest.py [ROWS...].

The forest has 500 trees of depth 12 on 50 features, shaped as if each had been grown on 10,000
samples. `--model` takes a trained one instead. Both engines take and give numpy arrays, every call
gets other rows than the last, and the engines take turns.
"""

import argparse
import statistics
import time
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

import roost
from race import median_ms
from reference import onnxruntime

TREES, DEPTH, FEATURES, SAMPLES = 500, 12, 50, 10_000
ROUNDS = 5
ROWS_IN_ROUND = 2_000


def grow(rng: np.random.Generator) -> dict[str, NDArray[Any]]:
    """One tree's nodes, level by level. A branch sends a random share of its samples each way."""
    samples, splits, shares = np.array([SAMPLES]), [], []
    for level in range(DEPTH + 1):
        splits.append((samples > 1) & (level < DEPTH))
        shares.append(rng.uniform(0.1, 0.9, len(samples)))
        left = np.ceil((samples - 1) * shares[-1]).astype(int)
        samples = np.stack([left, samples - left], 1)[splits[-1]].ravel()
    is_branch = np.concatenate(splits)
    right = 2 * np.cumsum(is_branch) * is_branch
    return {
        "nodeids": np.arange(len(is_branch)),
        "modes": np.where(is_branch, "BRANCH_LEQ", "LEAF"),
        "featureids": rng.integers(0, FEATURES, len(is_branch)),
        "values": np.concatenate(shares),
        "truenodeids": right - is_branch,
        "falsenodeids": right,
    }


def forest() -> bytes:
    rng = np.random.default_rng(0)
    trees = [grow(rng) for _ in range(TREES)]
    nodes = {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}
    nodes["treeids"] = np.cumsum(nodes["nodeids"] == 0) - 1
    is_leaf = nodes["modes"] == "LEAF"
    votes = {
        "treeids": nodes["treeids"][is_leaf],
        "nodeids": nodes["nodeids"][is_leaf],
        "ids": np.zeros(is_leaf.sum(), int),
        "weights": rng.uniform(0, 1 / TREES, is_leaf.sum()),
    }
    lists = {f"nodes_{name}": values.tolist() for name, values in nodes.items()}
    lists |= {f"target_{name}": values.tolist() for name, values in votes.items()}
    node = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **lists
    )
    graph = helper.make_graph(
        [node],
        "forest",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", FEATURES])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["rows", 1])],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def measure(ours: roost.Session, peer: Any, rows: int) -> list[float]:
    (given,) = ours.inputs
    assert given.shape is not None and isinstance(given.shape[1], int)
    calls = max(ROWS_IN_ROUND // rows, 2)
    batches = np.random.default_rng(1).random((calls, rows, given.shape[1]), np.float32)
    feeds = cycle({given.name: batch} for batch in batches)
    first = next(feeds)
    ours.warmup(first)
    np.testing.assert_allclose(ours.run(first)[-1].numpy(), peer.run(None, first)[-1], 1e-4, 1e-4)
    steps = [
        lambda: [result.numpy() for result in ours.run(next(feeds))],
        lambda: peer.run(None, next(feeds)),
    ]
    times = [[median_ms(step, lambda: None, calls) for step in steps] for _ in range(ROUNDS)]
    return [statistics.median(side) for side in zip(*times, strict=True)]


def report(label: object, own: float, other: float) -> None:
    print(f"{label:>8} {own:10.3f} {other:15.3f} {other / own:8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1, 100, 10_000])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, help="for both engines")
    parser.add_argument("--model", type=Path, help="with one input of floats, and no ZipMap")
    args = parser.parse_args()
    model = args.model.read_bytes() if args.model else forest()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads or 0
    options.add_session_config_entry("session.force_spinning_stop", "1")

    start = time.perf_counter()
    ours = roost.Session(model, args.device, threads=args.threads)
    ours.warmup(ours._core.assumed_feed())
    middle = time.perf_counter()
    peer = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    loads = [1e3 * (middle - start), 1e3 * (time.perf_counter() - middle)]
    print(f"{'rows':>8} {'roost_ms':>10} {'onnxruntime_ms':>15} {'speedup':>8}")
    report("load", *loads)
    for rows in args.rows:
        report(rows, *measure(ours, peer, rows))


if __name__ == "__main__":
    main()
