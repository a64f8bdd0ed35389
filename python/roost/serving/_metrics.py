"""What an App reports to Prometheus."""

from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from roost._core import Device

SECONDS = [step * 10.0**power for power in range(-4, 2) for step in (1, 2.5, 5)]
BATCH_SIZES = [2**power for power in range(9)]
# Device.stats() that can fall. The others are running totals.
LEVELS = ("bytes_in_use", "bytes_held")


class Metrics:
    """It has a registry of its own, so that a process may hold several Apps."""

    def __init__(self, devices: Iterable[Device]) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter(
            "roost_requests", "Inference requests answered", ["model", "status"], registry=registry
        )
        self.held = Gauge(
            "roost_requests_held",
            "Arriving, waiting, running or being sent",
            ["model"],
            registry=registry,
        )
        self.seconds = Histogram(
            "roost_request_seconds",
            "From a request's headers to its successful answer",
            ["model"],
            buckets=[round(bound, 6) for bound in SECONDS],
            registry=registry,
        )
        self.batches = Histogram(
            "roost_batch_requests",
            "The requests in each batch",
            ["model"],
            buckets=BATCH_SIZES,
            registry=registry,
        )
        registry.register(DeviceStats(devices))


class DeviceStats(Collector):
    def __init__(self, devices: Iterable[Device]) -> None:
        self._devices = {device.name: device for device in devices}

    def collect(self) -> Iterator[Metric]:
        families: dict[str, GaugeMetricFamily | CounterMetricFamily] = {}
        for name, device in self._devices.items():
            for key, value in device.stats().items():
                kind = GaugeMetricFamily if key in LEVELS else CounterMetricFamily
                empty = kind(f"roost_device_{key}", f"Device.stats(): {key}", labels=["device"])
                families.setdefault(key, empty).add_metric([name], value)
        yield from families.values()
