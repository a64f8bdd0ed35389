"""Roost on Ray: a predictor for Ray Data, and the serving app as a Ray Serve deployment.

Each worker keeps its own Sessions, on the GPU that Ray assigned to it or else on the CPU.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from roost._choices import Precision
from roost._errors import Error
from roost._extras import requiring
from roost._session import Feed, Session

with requiring("ray"):
    import ray
    from ray import serve

    from roost import serving

__all__ = ["Predictor", "deployment", "init"]

_Model = str | os.PathLike[str] | bytes


def init(address: str | None = None, **options: Any) -> None:
    """Joins the cluster at `address` or $RAY_ADDRESS. `options` go to `ray.init`.

    With neither, it starts a Ray that listens on loopback only and contacts no other host.
    """
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address != "local":
        ray.init(address, **options)
        return
    # Despite its name, the second keeps Ray on loopback on Linux too. Ray read it on import.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    # Ray Data would start eight processes to read a few Parquet footers, as for a large cluster.
    os.environ.setdefault("RAY_DATA_PARQUET_FOOTER_NUM_ACTORS", "1")
    # With its pages and usage statistics off, the dashboard's process still asks the metadata
    # addresses of three clouds where it is. No option stops that, so it is never started.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init("local", include_dashboard=False, **options)


class Predictor:
    """For `Dataset.map_batches`: feeds the columns that are named as the model's inputs are, and
    puts the outputs in their place. Other columns pass through.

    A path must exist on every node. A subclass can use `session` to do more around a run.
    """

    def __init__(
        self, model: _Model, *, outputs: Sequence[str] | None = None, precision: Precision = "exact"
    ) -> None:
        self.session = _load_for_worker(model, precision)
        self._inputs = {value.name for value in self.session.inputs}
        self._outputs = outputs

    def __call__(self, batch: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        feed = {name: _dense(name, batch[name]) for name in self._inputs & batch.keys()}
        outputs = dict(self.session.run(feed, self._outputs))
        columns = {name: column for name, column in batch.items() if name not in feed}
        rows = len(next(iter(batch.values())))
        for name, tensor in outputs.items():
            if tensor.shape[:1] != (rows,):
                raise Error(f'output "{name}" is {list(tensor.shape)}, not a column of {rows} rows')
            columns[name] = tensor.numpy()
        return columns


def deployment(
    models: Mapping[str, _Model],
    options: serving.Options | None = None,
    *,
    precision: Precision = "exact",
    warmup: Mapping[str, Sequence[Feed]] | None = None,
    **deployment_options: Any,
) -> Any:
    """An application for `ray.serve.run`, whose replicas each warm up and run a `serving.App`.

    `deployment_options`, such as `num_replicas` and `ray_actor_options`, go to `serve.deployment`.
    """
    options = options or serving.Options()

    def build_app() -> serving.App:
        sessions = {name: _load_for_worker(model, precision) for name, model in models.items()}
        app = serving.App(sessions, options)
        app.warm_up(warmup)
        return app

    # By default Serve lets five requests reach a replica, too few to batch, and queues without end.
    defaults = {
        "name": "roost",
        "max_ongoing_requests": options.max_queue,
        "max_queued_requests": options.max_queue,
    }
    return serve.deployment(serve.ingress(build_app)(), **defaults | deployment_options).bind()


def _load_for_worker(model: _Model, precision: Precision) -> Session:
    if not ray.is_initialized() or ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return Session(model, precision=precision)
    resources = ray.get_runtime_context().get_assigned_resources()
    if resources.get("GPU"):
        # Ray hides the other GPUs. Asking by name makes it an error if this one cannot be used.
        return Session(model, "cuda", precision)
    return Session(model, "cpu", precision, threads=max(1, int(resources.get("CPU", 1))))


def _dense(name: str, column: NDArray[Any]) -> NDArray[Any]:
    """Ray gives a Parquet column of lists as an array of arrays."""
    if column.dtype != object or not column.size or not isinstance(column.flat[0], np.ndarray):
        return column
    rows = [_dense(name, row) for row in column]
    if len(shapes := {row.shape for row in rows}) > 1:
        first, second, *_ = sorted(shapes)
        raise Error(f'column "{name}" has rows of shapes {list(first)} and {list(second)}')
    return np.stack(rows)
