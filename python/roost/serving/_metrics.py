"""What an App reports to Prometheus.

The counts are plain numbers of the event loop's, since prometheus_client's take a lock each time.
"""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from roost._core import Device
from roost._language_model import LanguageModel

SECONDS = [round(step * 10.0**power, 6) for power in range(-4, 2) for step in (1, 2.5, 5)]
BATCH_SIZES = [2.0**power for power in range(9)]
# The stats of devices and language models that can fall. The others are running totals.
LEVELS = (
    "bytes_in_use",
    "bytes_held",
    "cache_bytes",
    "pages",
    "pages_in_use",
    "streams_running",
    "streams_waiting",
)


class Histogram:
    def __init__(self, bounds: list[float]) -> None:
        self._bounds = [*bounds, float("inf")]
        self._counts = [0] * len(self._bounds)
        self.sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect.bisect_left(self._bounds, value)] += 1
        self.sum += value

    def buckets(self) -> list[tuple[str, float]]:
        bounds = map(floatToGoString, self._bounds)
        return list(zip(bounds, itertools.accumulate(self._counts), strict=True))


@dataclass
class Counts:
    held: int = 0
    statuses: Counter[int] = field(default_factory=Counter)
    seconds: Histogram = field(default_factory=lambda: Histogram(SECONDS))
    batches: Histogram = field(default_factory=lambda: Histogram(BATCH_SIZES))


class Metrics(Collector):
    """It is in no registry, so that a process may hold several Apps."""

    def __init__(self, devices: Iterable[Device]) -> None:
        self.models: dict[str, Counts] = {}
        # gRPC requests, until they have arrived and name their model.
        self.arriving = 0
        self._devices = {device.name: device for device in devices}
        self._language_models: dict[str, LanguageModel] = {}

    def add_language_model(self, name: str, model: LanguageModel, counts: Counts) -> None:
        self.models[name] = counts
        self._language_models[name] = model
        self._devices[model.device.name] = model.device

    def collect(self) -> Iterator[Metric]:
        yield from self._of_requests()
        yield from stats_of(self._devices, "roost_device", "device")
        yield from stats_of(self._language_models, "roost_generation", "model")

    def _of_requests(self) -> list[Metric]:
        requests = CounterMetricFamily(
            "roost_requests", "Inference requests answered", labels=["model", "status"]
        )
        held = GaugeMetricFamily(
            "roost_requests_held", "Arriving, waiting, running or being sent", labels=["model"]
        )
        seconds = HistogramMetricFamily(
            "roost_request_seconds",
            "From a request's headers to its successful answer",
            labels=["model"],
        )
        batches = HistogramMetricFamily(
            "roost_batch_requests", "The requests in each batch", labels=["model"]
        )
        held.add_metric([""], self.arriving)
        for name, counts in self.models.items():
            for status, count in counts.statuses.items():
                requests.add_metric([name, str(status)], count)
            held.add_metric([name], counts.held)
            seconds.add_metric([name], counts.seconds.buckets(), counts.seconds.sum)
            batches.add_metric([name], counts.batches.buckets(), counts.batches.sum)
        return [requests, held, seconds, batches]


def stats_of(
    sources: Mapping[str, Device | LanguageModel], prefix: str, label: str
) -> Iterable[Metric]:
    families: dict[str, GaugeMetricFamily | CounterMetricFamily] = {}
    for name, source in sources.items():
        for key, value in source.stats().items():
            kind = GaugeMetricFamily if key in LEVELS else CounterMetricFamily
            meaning = f"{type(source).__name__}.stats(): {key}"
            empty = kind(f"{prefix}_{key}", meaning, labels=[label])
            families.setdefault(key, empty).add_metric([name], value)
    return families.values()
