"""Times what users feel beyond the benchmark, on a GPU: python experience.py [ROW...].

  first      the first answer in a new process, with an empty kernel cache and with a warm one
  shapes     a shape that is new against that shape repeated; give --minilm and --ocr
  numpy      arrays in and out against tensors that stay on the device
  threads    four threads on one Session against one
  precision  a float32 file in each precision, beside the float16 file and PyTorch in tf32
  memory     the arena against the peak of live bytes, and the weights against their file

Models are the benchmark's, and so is the method: the median of one run and one synchronisation.
"""

from __future__ import annotations

import argparse
import gc
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np

import models
import race
import roost
from race import ENCODERS, Feed, encoder_feed

HERE = Path(__file__).parent
PRECISIONS: list[Literal["exact", "tf32", "float16"]] = ["exact", "tf32", "float16"]
FIRST_ANSWER = """
import sys, time, numpy as np, race, roost
name, path, device = sys.argv[1:]
feed = race.encoder_feed(name, 1, "float16", 0)
roost.tensor(np.zeros(1), device=device).numpy()  # Creates the context.
start = time.perf_counter()
roost.Session(path, device=device).run(feed)[0].numpy()
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Bench:
    device: str
    folder: str
    minilm: Path | None
    ocr: Path | None

    def model(self, name: str, dtype: str = "float16") -> Path:
        return written(name, self.folder, dtype)

    def resident(self, feed: Feed) -> Feed:
        return {name: roost.tensor(value, device=self.device) for name, value in feed.items()}

    def median_ms(self, step: Callable[[], object], count: int = 100) -> float:
        return race.median_ms(step, roost.device(self.device).synchronize, count)

    def tuned_ms(self, session: roost.Session, feed: Feed) -> float:
        session.warmup(feed)
        return self.median_ms(partial(session.run, self.resident(feed)))


written = cache(models.write)


def first_answers(bench: Bench) -> Iterator[str]:
    for name in ENCODERS:
        with tempfile.TemporaryDirectory() as kernels:
            command = [
                sys.executable,
                "-c",
                FIRST_ANSWER,
                name,
                str(bench.model(name)),
                bench.device,
            ]
            environment = {**os.environ, "XDG_CACHE_HOME": kernels}
            cold, warm = (
                float(subprocess.check_output(command, cwd=HERE, env=environment)) for _ in range(2)
            )
        yield f"{name} cold_s={cold:.2f} warm_s={warm:.2f}"


def sentences(rng: np.random.Generator) -> Feed:
    shape = rng.integers(1, 33), rng.integers(8, 257)
    ids = rng.integers(1000, 20000, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def text_lines(rng: np.random.Generator) -> Feed:
    return {"x": rng.standard_normal((1, 3, 48, rng.integers(64, 1281)), np.float32)}


def varying_shapes(bench: Bench) -> Iterator[str]:
    warm_up, shapes, repeats = 50, 300, 7
    subjects = ("minilm", bench.minilm, sentences), ("ocr", bench.ocr, text_lines)
    for (name, path, draw), precision in itertools.product(subjects, PRECISIONS[::2]):
        if path is None:
            yield f"{name} {precision} left out: give --{name} FILE"
            continue
        rng, session = np.random.default_rng(0), roost.Session(path, bench.device, precision)
        seen = set()
        rows: list[tuple[float, float]] = []
        while len(rows) < shapes:
            feed = draw(rng)
            shape = next(iter(feed.values())).shape
            if shape in seen:
                continue
            seen.add(shape)
            new = bench.median_ms(partial(session.run, feed), 1)
            if len(seen) > warm_up:
                rows.append((new, bench.median_ms(partial(session.run, feed), repeats)))
        new_ms, repeated_ms = np.array(rows).T
        median, high, highest = np.percentile(new_ms / repeated_ms, [50, 99, 100])
        yield (
            f"{name} {precision} new_ms={np.median(new_ms):.3f} worst_ms={new_ms.max():.3f} "
            f"repeated_ms={np.median(repeated_ms):.3f} "
            f"ratio_median={median:.2f} ratio_p99={high:.2f} ratio_max={highest:.2f}"
        )


def numpy_in_and_out(bench: Bench) -> Iterator[str]:
    session = roost.Session(bench.model("resnet50"), device=bench.device)
    feed = encoder_feed("resnet50", 32, "float16", 0)
    resident = bench.tuned_ms(session, feed)
    arrays = bench.median_ms(lambda: session.run(feed)[0].numpy())
    extra = arrays - resident
    yield f"resnet50:32 resident_ms={resident:.3f} numpy_ms={arrays:.3f} extra_ms={extra:.3f}"


def answers_per_second(session: roost.Session, feed: Feed, threads: int) -> float:
    def ask(_: int) -> None:
        for _ in range(runs):
            session.run(feed)[0].numpy()

    runs, rates = 300, []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(4):
            start = time.perf_counter()
            list(pool.map(ask, range(threads)))
            rates.append(threads * runs / (time.perf_counter() - start))
    return statistics.median(rates[1:])


def threads(bench: Bench) -> Iterator[str]:
    """Each thread gives an array and reads its answer, as a server's would."""
    for name in ENCODERS:
        session = roost.Session(bench.model(name), device=bench.device)
        feed = encoder_feed(name, 1, "float16", 0)
        session.warmup(feed)
        one, four = (answers_per_second(session, feed, count) for count in (1, 4))
        yield f"{name}:1 one_per_s={one:.0f} four_per_s={four:.0f} gain={four / one:.2f}"


def precisions(bench: Bench) -> Iterator[str]:
    for name in ("resnet50", "bert-base"):
        peer = {}
        if find_spec("torch") and bench.device.startswith("cuda"):
            command = [sys.executable, str(HERE / "peers.py"), name, "1,32", "tf32"]
            peer = json.loads(subprocess.check_output(command))
        for batch in (1, 32):
            feed = encoder_feed(name, batch, "float32", 0)
            row, exact = {}, None
            for precision in PRECISIONS:
                session = roost.Session(bench.model(name, "float32"), bench.device, precision)
                row[f"{precision}_ms"] = bench.tuned_ms(session, feed)
                result = session.run(feed)[0].numpy()
                if exact is None:
                    exact = result
                else:
                    row[f"{precision}_error"] = race.distance(result, exact)
            session = roost.Session(bench.model(name), bench.device)
            row["float16_file_ms"] = bench.tuned_ms(
                session, encoder_feed(name, batch, "float16", 0)
            )
            if peer:
                row["torch_tf32_ms"] = peer[str(batch)]
            yield " ".join([f"{name}:{batch}", *(f"{k}={v:.4g}" for k, v in row.items())])


def memory(bench: Bench) -> Iterator[str]:
    device = roost.device(bench.device)
    for name in ENCODERS:
        gc.collect()  # Other rows' Sessions would share their weights with this one.
        device.trim()
        feeds = {n: bench.resident(encoder_feed(name, n, "float16", 0)) for n in (1, 32)}
        before = device.stats()
        session = roost.Session(bench.model(name), device=device)
        for batch, feed in feeds.items():
            arena = session.profile(feed, timed=False).segments[0].arena
            session.run(feed)[0].numpy()
            held, sent = (
                device.stats()[key] - before[key] for key in ("bytes_in_use", "bytes_to_device")
            )
            weights = Path(f"{bench.model(name)}.data").stat().st_size
            yield (
                f"{name}:{batch} arena_mb={arena.bytes / 1e6:.1f} "
                f"arena_over_peak={arena.bytes / arena.peak_bytes:.2f} "
                f"rest_over_file={(held - arena.bytes) / weights:.2f} "
                f"uploaded_over_file={sent / weights:.2f}"
            )
        del session, feeds, feed


ROWS = {
    "first": first_answers,
    "shapes": varying_shapes,
    "memory": memory,
    "numpy": numpy_in_and_out,
    "threads": threads,
    "precision": precisions,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--minilm", type=Path, help="all-MiniLM-L6-v2 as ONNX")
    parser.add_argument("--ocr", type=Path, help="PP-OCR's text recognition as ONNX")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.device, folder, args.minilm, args.ocr)
        for row in args.rows:
            for line in ROWS[row](bench):
                print(f"{row:10}{line}", flush=True)


if __name__ == "__main__":
    main()
