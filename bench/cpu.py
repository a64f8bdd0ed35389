"""Times Roost's CPU back end beside onnxruntime beyond race.py: python cpu.py [ROW...].

`load:MODEL` constructs a session and gets its first answer, in a fresh process whose imports are
done, from a file in the page cache; `construct_ms` is the first part alone. `minilm-int8:BxL` is
one run of the quantized MiniLM on B texts of L tokens. `vad:B` is one call of Silero VAD on B
streams, its state fed back. Both engines take and give numpy arrays, and a wrong row has no time.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import models
import roost
from race import ENCODERS, TOLERANCE, Feed, distance, encoder_feed, median_ms
from reference import onnxruntime

TRAINED = {"minilm-int8": "minilm_quantized.onnx", "vad": "vad.onnx"}
ROWS = [
    *(f"load:{name}" for name in (*ENCODERS, *TRAINED)),
    *(f"minilm-int8:{shape}" for shape in ("1x16", "1x128", "16x64")),
    *(f"vad:{batch}" for batch in (1, 16)),
]
# One activation that rounds to the next code upsets all later layers, in onnxruntime too.
QUANTIZED_TOLERANCE = 0.15
ROUNDS = 3
VAD_RATE, VAD_CHUNK, VAD_CALLS = 16000, 576, 400

Run = Callable[[Feed], list[np.ndarray]]
Opener = Callable[[Path, int | None], Run]


def open_roost(path: Path, threads: int | None) -> Run:
    session = roost.Session(path, device="cpu", threads=threads)
    return lambda feed: [output.numpy() for output in session.run(feed)]


def open_peer(path: Path, threads: int | None, arena: bool = True) -> Run:
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = arena
    options.intra_op_num_threads = threads or 0
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None)


def text_feed(batch: int, length: int) -> Feed:
    tokens = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }


def sound_feed(batch: int, seed: int = 0) -> Feed:
    return {
        "input": np.random.default_rng(seed).normal(0, 0.1, (batch, VAD_CHUNK)).astype(np.float32),
        "state": np.zeros((2, batch, 128), np.float32),
        "sr": np.array(VAD_RATE),
    }


def first_feed(name: str) -> Feed:
    if name in ENCODERS:
        return encoder_feed(name, 1, "float32", 0)
    return sound_feed(1) if name == "vad" else text_feed(1, 128)


def listen(run: Run, batch: int) -> Iterator[list[np.ndarray]]:
    feeds = [sound_feed(batch, seed) for seed in range(16)]
    state = feeds[0]["state"]
    for feed in cycle(feeds):
        outputs = run({**feed, "state": state})
        state = outputs[1]
        yield outputs


def repeat(run: Run, feed: Feed) -> Iterator[list[np.ndarray]]:
    while True:
        yield run(feed)


def error_of(results: list[np.ndarray], expected: list[np.ndarray]) -> float:
    return float(np.max([distance(*pair) for pair in zip(results, expected, strict=True)]))


@dataclass
class Load:
    construct_ms: float
    total_ms: float
    outputs: list[np.ndarray]


def load(opener: Opener, path: Path, threads: int | None, feed: Feed) -> Load:
    start = time.perf_counter()
    run = opener(path, threads)
    constructed = time.perf_counter()
    outputs = run(feed)
    return Load(1e3 * (constructed - start), 1e3 * (time.perf_counter() - start), outputs)


def measure_load(name: str, path: Path, threads: int | None) -> dict[str, float]:
    def in_fresh_process(opener: Opener) -> Load:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(load, opener, path, threads, first_feed(name)).result()

    rounds = [(in_fresh_process(open_peer), in_fresh_process(open_roost)) for _ in range(ROUNDS)]
    peer, ours = (min(each, key=lambda one: one.total_ms) for each in zip(*rounds, strict=True))
    return {
        "peer_construct_ms": peer.construct_ms,
        "construct_ms": ours.construct_ms,
        "peer_ms": peer.total_ms,
        "ms": ours.total_ms,
        "error": error_of(ours.outputs, peer.outputs),
    }


def measure_calls(name: str, sizes: list[int], path: Path, threads: int | None) -> dict[str, float]:
    runs = [opener(path, threads) for opener in (open_peer, open_roost)]

    def start() -> list[Iterator[list[np.ndarray]]]:
        return [
            listen(run, *sizes) if name == "vad" else repeat(run, text_feed(*sizes)) for run in runs
        ]

    count, loops = VAD_CALLS if name == "vad" else 15, start()
    rounds = [
        [median_ms(loop.__next__, lambda: None, count) for loop in loops] for _ in range(ROUNDS)
    ]
    peer_ms, ms = map(min, zip(*rounds, strict=True))
    errors = [error_of(ours, peer) for peer, ours in islice(zip(*start(), strict=True), 3)]
    return {"peer_ms": peer_ms, "ms": ms, "error": float(np.max(errors))}


def measure(label: str, folder: Path, threads: int | None) -> dict[str, float]:
    kind, detail = label.split(":")
    name = detail if kind == "load" else kind
    with tempfile.TemporaryDirectory() as scratch:
        path = folder / TRAINED[name] if name in TRAINED else models.write(name, scratch, "float32")
        if not path.exists():
            sys.exit(f"{path} is missing: `make prepared-models` writes it to build/models")
        if kind == "load":
            row = measure_load(name, path, threads)
        else:
            row = measure_calls(name, [int(size) for size in detail.split("x")], path, threads)
    if row["error"] < (QUANTIZED_TOLERANCE if name == "minilm-int8" else TOLERANCE["float32"]):
        return {**row, "speedup": row["peer_ms"] / row["ms"]}
    return {"error": row["error"]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS)
    parser.add_argument(
        "--models",
        type=Path,
        default=Path(__file__).parents[1] / "build" / "models",
        help=f"the folder with {' and '.join(TRAINED.values())}, from `make prepared-models`",
    )
    parser.add_argument("--threads", type=int, help="for both engines; by default, their own")
    args = parser.parse_args()
    speedups = []
    for label in args.rows:
        row = measure(label, args.models, args.threads)
        speedups += [row["speedup"]] if "speedup" in row else []
        print(f"{label:18}", *(f"{key}={value:.4g}" for key, value in row.items()), flush=True)
    wrong, spread = len(args.rows) - len(speedups), speedups or [float("nan")]
    print(f"wrong={wrong} lowest={min(spread):.2f} geomean={statistics.geometric_mean(spread):.2f}")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
