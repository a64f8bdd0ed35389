"""Times roost.ops beside PyTorch on a GPU: python kernels.py [WORD...] takes the rows with a word.

A time is the median device time of one call, between two events on the stream that both libraries
are given, just after the L2 cache was flushed. Both read the same NCHW memory. Bandwidth counts one
read and one write of the data, and two reads for training. Each result is checked against PyTorch's
in float32, and a wrong row has no time.
"""

from __future__ import annotations

import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F

import roost
from roost import ops

WARMUPS, RUNS = 5, 25
FLUSH_BYTES = 256 << 20
HEAD_START_CYCLES = 400_000  # Lets the host queue a whole call before the device starts it.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 1e-3, torch.uint8: 0.0}
TF32_TOLERANCE = 2e-3


@dataclass
class Row:
    name: str
    dtype: torch.dtype
    inputs: Callable[[], list[torch.Tensor]]
    ours: Callable[..., Any]  # Takes the inputs and `stream`.
    theirs: Callable[..., torch.Tensor]
    reads: int | None = 1  # How often the first input is read; None if bandwidth is no measure.
    tolerance: float = 0.0


def normals(dtype: torch.dtype, *shapes: tuple[int, ...]) -> list[torch.Tensor]:
    return [torch.randn(shape, device="cuda", dtype=dtype) for shape in shapes]


def norm_inputs(dtype: torch.dtype) -> list[torch.Tensor]:
    mean, variance, weight, bias = normals(torch.float32, *[(256,)] * 4)
    return [*normals(dtype, (64, 256, 56, 56)), mean, variance.abs() + 0.5, weight, bias]


def rows_in(dtype: torch.dtype) -> Iterator[Row]:
    def row(name: str, shapes: list[tuple[int, ...]], op: str, **options: Any) -> Row:
        ours, theirs = (partial(getattr(library, op), **options) for library in (ops, F))
        return Row(
            f"{name}{list(shapes[0])}", dtype, partial(normals, dtype, *shapes), ours, theirs
        )

    whole = partial(normals, dtype, ((256 << 20) // dtype.itemsize,))
    yield Row("copy of 256 MiB", dtype, whole, roost.Tensor.copy, torch.clone)
    yield row("softmax ", [(16384, 4096)], "softmax", dim=-1)
    yield row("softmax ", [(64, 128256)], "softmax", dim=-1)
    yield row(
        "max pool 3x3, stride 2, ",
        [(64, 64, 112, 112)],
        "max_pool2d",
        kernel_size=3,
        stride=2,
        padding=1,
    )
    for mode, training in (("inference", False), ("training", True)):
        ours, theirs = (partial(library.batch_norm, training=training) for library in (ops, F))
        name = f"batch norm [64, 256, 56, 56], {mode}"
        yield Row(name, dtype, partial(norm_inputs, dtype), ours, theirs, reads=1 + training)
    yield Row(
        "conv 3x3 with bias, [64, 128, 28, 28] to 128",
        dtype,
        partial(normals, dtype, (64, 128, 28, 28), (128, 128, 3, 3), (128,)),
        partial(ops.conv2d, padding=1, precision="tf32"),
        partial(F.conv2d, padding=1),
        reads=None,
        tolerance=TF32_TOLERANCE,
    )


def all_rows() -> Iterator[Row]:
    yield Row(
        "copy of 256 MiB from an odd offset",
        torch.uint8,
        lambda: [torch.randint(256, ((256 << 20) + 1,), device="cuda", dtype=torch.uint8)],
        partial(roost.Tensor.copy, byte_offset=1),
        lambda x: x[1:].clone(),
    )
    for pair in zip(rows_in(torch.float32), rows_in(torch.float16), strict=True):
        yield from pair


@cache
def flush_buffer() -> torch.Tensor:
    return torch.empty(FLUSH_BYTES, device="cuda", dtype=torch.uint8)


def device_microseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(WARMUPS + RUNS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        flush_buffer().zero_()
        torch.cuda._sleep(HEAD_START_CYCLES)
        start.record()
        call()
        end.record()
        end.synchronize()
        times.append(1e3 * start.elapsed_time(end))
    return statistics.median(times[WARMUPS:])


def measure(row: Row, stream: torch.cuda.Stream) -> list[str]:
    inputs = row.inputs()
    ours = partial(row.ours, *map(roost.from_dlpack, inputs), stream=stream)
    our_time = device_microseconds(ours)

    # Checked after the timing, so that the tuned path is the one that is checked.
    result = ours()
    result = torch.from_dlpack(result[0] if isinstance(result, tuple) else result)
    expected = row.theirs(*(x.to(torch.float32, copy=True) for x in inputs))
    expected = expected.to(row.dtype).float()  # No kernel can beat the rounding of its result.
    error = float((result.float() - expected).norm() / expected.norm())
    if result.shape != expected.shape or not error <= max(row.tolerance, TOLERANCE[row.dtype]):
        raise ValueError(f"wrong: relative error {error:.1e}")
    their_time = device_microseconds(partial(row.theirs, *inputs))

    def cell(microseconds: float) -> str:
        if row.reads is None:
            return f"{microseconds:.1f} µs"
        moved = row.reads * inputs[0].nbytes + result.nbytes
        return f"{microseconds:.1f} µs, {moved / microseconds / 1e6:.2f} TB/s"

    return [cell(our_time), cell(their_time), f"{their_time / our_time:.2f}"]


def host_microseconds(call: Callable[[], object], count: int = 200) -> float:
    """Too few calls go into a round to fill the device's queue, which would make them wait."""
    rounds = []
    for _ in range(9):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        rounds.append(1e6 * (time.perf_counter() - start) / count)
    return statistics.median(rounds)


def measure_host(op: str, operands: int) -> list[str]:
    (x,) = normals(torch.float32, (32, 32))
    options = {"dim": -1} if op == "softmax" else {}
    ours, theirs = (
        host_microseconds(partial(getattr(library, op), *[operand] * operands, **options))
        for library, operand in ((ops, roost.tensor(x, "cuda")), (torch, x))
    )
    return [f"{ours:.1f} µs", f"{theirs:.1f} µs", f"{theirs / ours:.2f}"]


def main(words: list[str]) -> int:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = True
    stream = torch.cuda.Stream()
    jobs = [(row.name, row.dtype, partial(measure, row, stream)) for row in all_rows()]
    jobs += [
        (f"host time of {op} [32, 32]", torch.float32, partial(measure_host, op, operands))
        for op, operands in (("add", 2), ("softmax", 1), ("matmul", 2))
    ]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Kernel | Type | Roost | PyTorch | Speed-up |\n| --- | --- | --- | --- | --- |")
    failures = 0
    for name, dtype, job in jobs:
        if words and not any(word in name for word in words):
            continue
        try:
            with torch.cuda.stream(stream):
                cells = job()
        except Exception:
            traceback.print_exc(limit=-1)
            cells, failures = ["failed", "", ""], failures + 1
        print("|", " | ".join([name, str(dtype).removeprefix("torch."), *cells]), "|", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
