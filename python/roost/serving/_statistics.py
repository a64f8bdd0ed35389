"""A model's running totals, as Triton's statistics extension reports them."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

# In the order of their fields in gRPC.
STAGES = ("success", "fail", "queue", "compute_input", "compute_infer", "compute_output")


@dataclass
class Total:
    count: int = 0
    ns: int = 0

    def add(self, ns: int, count: int = 1) -> None:
        self.count += count
        self.ns += ns * count


class Statistics:
    """Only `record_run` may be called from another thread than the event loop's."""

    def __init__(self) -> None:
        self.stages = {stage: Total() for stage in STAGES}
        self._last_request = 0.0
        self._runs: defaultdict[int, Total] = defaultdict(Total)
        self._lock = threading.Lock()

    def record_request(self, succeeded: bool, ns: int) -> None:
        self._last_request = time.time()
        self.stages["success" if succeeded else "fail"].add(ns)

    def record_run(self, requests: int, batch_size: int, ns: int) -> None:
        with self._lock:
            self.stages["compute_infer"].add(ns, requests)
            self._runs[batch_size].add(ns)

    def report(self) -> dict[str, Any]:
        with self._lock:
            runs = {size: dict(vars(total)) for size, total in sorted(self._runs.items())}
            stages = {stage: dict(vars(total)) for stage, total in self.stages.items()}
        none = vars(Total())
        return {
            "last_inference": int(self._last_request * 1000),
            "inference_count": sum(size * total["count"] for size, total in runs.items()),
            "execution_count": sum(total["count"] for total in runs.values()),
            "inference_stats": stages | {"cache_hit": none, "cache_miss": none},
            "batch_stats": [
                {
                    "batch_size": size,
                    "compute_input": none,
                    "compute_infer": total,
                    "compute_output": none,
                }
                for size, total in runs.items()
            ],
        }
