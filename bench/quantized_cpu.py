"""Times quantized files on one CPU thread, beside onnxruntime: python quantized_cpu.py [ROW...].

`qB-levelL:M` multiplies M rows by four MatMulNBits of 2048 x 2048 in turn, with B bits, blocks of
32 and `accuracy_level` L. `qdq-TYPE:MODEL` and `qoperator-TYPE:MODEL` are one run of a model of
race.py, as onnxruntime's quantizer writes it with activations of int8 or uint8. The engines take
turns, and a time is the median of the thread's CPU time, in milliseconds.
"""

from __future__ import annotations

import argparse
import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import models
from cpu import QUANTIZED_TOLERANCE, Run, error_of, open_peer, open_roost
from race import Feed, encoder_feed

ROWS = [
    *(f"q4-level4:{rows}" for rows in (1, 2, 5, 24, 128, 512)),
    *(f"{kind}:{rows}" for kind in ("q8-level4", "q4-level0") for rows in (1, 24, 512)),
    *(f"{kind}:resnet50" for kind in ("qdq-int8", "qdq-uint8", "qoperator-uint8")),
]
WIDTH, LAYERS, BLOCK = 2048, 4, 32
SECONDS, LEAST_TURNS = 1.0, 5


def write_matmuls(path: Path, bits: int, level: int) -> None:
    rng = np.random.default_rng(0)
    sizes: dict[str, Any] = {
        "K": WIDTH,
        "N": WIDTH,
        "bits": bits,
        "block_size": BLOCK,
        "accuracy_level": level,
    }
    nodes, weights = [], {}
    for layer in range(LAYERS):
        shape = (WIDTH, WIDTH // BLOCK)
        weights[f"codes{layer}"] = rng.integers(0, 256, (*shape, BLOCK * bits // 8), np.uint8)
        weights[f"scales{layer}"] = (rng.uniform(-0.1, 0.1, shape) / 2**bits).astype(np.float32)
        inputs = [f"x{layer}", f"codes{layer}", f"scales{layer}"]
        nodes.append(
            helper.make_node(
                "MatMulNBits", inputs, [f"x{layer + 1}"], domain="com.microsoft", **sizes
            )
        )
    first, last = (
        helper.make_tensor_value_info(f"x{layer}", onnx.TensorProto.FLOAT, ["rows", WIDTH])
        for layer in (0, LAYERS)
    )
    tensors = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "matmuls", [first], [last], tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def write_quantized(path: Path, name: str, kind: str, feed: Feed) -> None:
    from onnxruntime import quantization

    feeds = iter([feed])
    model = onnx.load(models.write(name, str(path.parent), "float32"))
    model.graph.ClearField("value_info")
    form, codes = kind.split("-")
    types = {"int8": quantization.QuantType.QInt8, "uint8": quantization.QuantType.QUInt8}
    formats = {"qdq": quantization.QuantFormat.QDQ, "qoperator": quantization.QuantFormat.QOperator}
    quantization.quantize_static(
        model,
        path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        formats[form],
        per_channel=True,
        activation_type=types[codes],
    )


def write(label: str, path: Path) -> Feed:
    kind, detail = label.split(":")
    if kind.startswith(("qdq", "qoperator")):
        feed = encoder_feed(detail, 1, "float32", 0)
        write_quantized(path, detail, kind, feed)
        return feed
    write_matmuls(path, *(int(number) for number in kind[1:].split("-level")))
    return {"x0": np.random.default_rng(1).standard_normal((int(detail), WIDTH), np.float32)}


def cpu_ms(run: Run, feed: Feed) -> float:
    start = time.thread_time()
    run(feed)
    return 1e3 * (time.thread_time() - start)


def measure(label: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "quantized.onnx")
        feed = write(label, path)
        peer, ours = open_peer(path, 1), open_roost(path, 1)
        error = error_of(ours(feed), peer(feed))
    if not error < QUANTIZED_TOLERANCE:
        return {"error": error}
    turns: list[tuple[float, float]] = []
    end = time.thread_time() + SECONDS
    while len(turns) < LEAST_TURNS or time.thread_time() < end:
        turns.append((cpu_ms(peer, feed), cpu_ms(ours, feed)))
    peer_ms, ms = map(statistics.median, zip(*turns, strict=True))
    return {"peer_ms": peer_ms, "ms": ms, "error": error, "speedup": peer_ms / ms}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS)
    logging.disable(logging.WARNING)
    wrong = 0
    for label in parser.parse_args().rows:
        row = measure(label)
        wrong += "speedup" not in row
        print(f"{label:20}", *(f"{key}={value:.4g}" for key, value in row.items()), flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
