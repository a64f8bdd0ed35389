"""What a size that was never seen costs, on a GPU: python shapes.py. In milliseconds.

Each model is exported with dynamic axes and meets 5 sizes, then 15 more, whose first runs are timed
beside their third. This is the life of a server for speech, text lines or photographs.
"""

from __future__ import annotations

import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import architectures
import layers


class Matting(nn.Module):
    """Halves a photograph by a float factor, as torch.onnx spells it, and scales it back."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            layers.conv_unit(3, 32, 3, 2), layers.SplitStage(32, 64, 2, True), nn.Conv2d(64, 1, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        small = F.interpolate(x, scale_factor=0.5, mode="bilinear", recompute_scale_factor=True)
        return F.interpolate(self.body(small), size=x.shape[2:], mode="bilinear")


# The model, and its input's shape for a size from 0 to 99.
ROWS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], tuple[int, ...]]]] = {
    "crnn": (layers.LineReader, lambda n: (1, 1, 32, 160 + 8 * n)),
    "hifigan": (architectures.FIELD["hifigan"].build, lambda n: (1, 100 + 5 * n, 80)),
    "yolo-s": (layers.Detector, lambda n: (1, 3, 320 + 32 * (n % 10), 320 + 32 * (n // 10))),
    "matting": (Matting, lambda n: (1, 3, 400 + 7 * n, 900 - 3 * n)),
}


def measure(name: str) -> str:
    import roost

    warnings.simplefilter("ignore")
    build, shape = ROWS[name]
    axes = {
        i: f"size{i}" for i, (a, b) in enumerate(zip(shape(0), shape(99), strict=True)) if a != b
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(
            build().eval(),
            (torch.randn(shape(0)),),
            str(path),
            input_names=["x"],
            dynamic_axes={"x": axes},
            dynamo=False,
            opset_version=17,
        )
        session, runs = roost.Session(path, device="cuda", precision="float16"), []
        for n in np.random.default_rng(0).permutation(100)[:20]:
            feed, times = {"x": roost.tensor(np.ones(shape(n), np.float32), device="cuda")}, []
            for _ in range(3):
                start = time.perf_counter()
                session.run(feed)
                roost.device("cuda").synchronize()
                times.append(1e3 * (time.perf_counter() - start))
            runs.append(times)
    new, _, repeated = zip(*runs[5:], strict=True)
    return (
        f"{name:10} first={runs[0][0]:.0f} new={statistics.median(new):.2f} worst={max(new):.2f} "
        f"repeated={statistics.median(repeated):.2f} "
        f"plans={roost.device('cuda').stats()['plans_compiled']}"
    )


if __name__ == "__main__":
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for job in [pool.submit(measure, name) for name in ROWS]:
            print(job.exception() or job.result(), flush=True)
