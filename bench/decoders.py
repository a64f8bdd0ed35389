"""Times the plain generation loop beyond the benchmark's rows: python decoders.py [NAME...].

Each row is the median wall clock of one run and one synchronisation, in float16 on a GPU. Its floor
is the larger of its bytes at 3 TB/s and its multiplications at 800 TFLOP/s, which are an H100's.
race.py checks the same model's answers.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import models
import roost
from race import BYTES_PER_MS, OPERATIONS_PER_MS

STEPS = 64
# The batch, the context that is there already, and the new tokens.
ROWS = {
    "step at 256": (1, 256, 1),
    "step at 4,096": (1, 4096, 1),
    "step at 256, batch 16": (16, 256, 1),
    "prompt of 2,048": (1, 0, 2048),
}


def feed_for(batch: int, context: int, count: int, pasts: dict[str, Any]) -> dict[str, Any]:
    return {
        "input_ids": np.random.default_rng(context).integers(0, 20000, (batch, count)),
        "attention_mask": np.ones((batch, context + count), np.int64),
        "position_ids": np.tile(np.arange(context, context + count), (batch, 1)),
        **pasts,
    }


def measure(session: roost.Session, batch: int, context: int, count: int) -> tuple[float, ...]:
    """Milliseconds in all and on the host, and the bytes of the cache."""
    pasts: dict[str, Any] = {
        i.name: np.zeros((batch, int(i.shape[1] or 0), 0, int(i.shape[3] or 0)), np.float16)
        for i in session.inputs
        if i.name.startswith("past") and i.shape
    }
    if context:
        context -= STEPS // 2
        pasts = dict(zip(pasts, session.run(feed_for(batch, 0, context, pasts))[1:], strict=True))
    session.warmup(feed_for(batch, context, count, pasts))
    totals, hosts = [], []
    for _ in range(STEPS):
        feed = feed_for(batch, context, count, pasts)
        start = time.perf_counter()
        _, *presents = session.run(feed)
        hosts.append(time.perf_counter() - start)
        roost.device("cuda").synchronize()
        totals.append(time.perf_counter() - start)
        if context:
            pasts, context = dict(zip(pasts, presents, strict=True)), context + count
    cache = sum(2 * int(np.prod(present.shape)) for present in presents)
    return 1e3 * statistics.median(totals), 1e3 * statistics.median(hosts), cache


def main(name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = models.write(name, folder)
        weights = Path(f"{path}.data").stat().st_size
        session = roost.Session(path, device="cuda")
        print(f"| {name} | ms | Floor | On the host |\n| --- | --- | --- | --- |")
        for label, (batch, context, count) in ROWS.items():
            total, host, cache = measure(session, batch, context, count)
            operations = weights * batch * count  # Two bytes, and two operations, for each weight.
            floor = max((weights + cache) / BYTES_PER_MS, operations / OPERATIONS_PER_MS)
            print(f"| {label} | {total:.3f} | {floor:.2f} | {host:.3f} |", flush=True)


if __name__ == "__main__":
    for each in sys.argv[1:] or ["llama-1b"]:
        main(each)
