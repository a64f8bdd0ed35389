"""Servers on loopback, and clients for them."""

import contextlib
import http.client
import json
import os
import threading
from dataclasses import dataclass

import numpy as np
import pytest

from support import make_model, node, normal

pytest.importorskip("roost.serving", reason="it needs the extra `serve`", exc_type=ImportError)
triton = pytest.importorskip("tritonclient.http")
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # Its handlers would run in other tests' forks.
pytest.importorskip("grpc")

import tritonclient.grpc as triton_grpc  # noqa: E402
from prometheus_client.parser import text_string_to_metric_families  # noqa: E402
from tritonclient.utils import np_to_triton_dtype  # noqa: E402

import roost  # noqa: E402
from roost import serving  # noqa: E402
from roost.serving import _server  # noqa: E402

PATIENCE = 60  # Seconds. Only a test that fails waits this long.
TABLE = normal((10, 4))
# Rows of the table, and their sums. An index out of range is a fault that only a run can find.
LOOKUP = make_model(
    [node("Gather", "table ids", "rows"), node("ReduceSum", "rows axes", "sums", keepdims=0)],
    {"ids": (np.int64, ("batch", "length"))},
    {"rows": (np.float32, ("batch", "length", 4)), "sums": (np.float32, ("batch", 4))},
    {"table": TABLE, "axes": [1]},
)
# 32 MiB for a few bytes: more than the sockets' buffers take.
SPREAD = make_model(
    [node("Expand", "x n", "y")], {"x": np.float32}, {"y": np.float32}, {"n": [2**23]}
)


def echo(dtype):
    return make_model([node("Identity", "x", "y")], {"x": dtype}, {"y": dtype})


@dataclass
class Reply:
    status: int
    body: bytes
    headers: http.client.HTTPMessage

    def json(self):
        return json.loads(self.body)

    def array(self, index=0):
        output = self.json()["outputs"][index]
        return np.array(output["data"], np.float32).reshape(output["shape"])


@dataclass
class Endpoint:
    port: int
    app: serving.App | None = None  # If this process serves it.

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE))

    def call(self, path, body=None, headers=None):
        """A POST if there is a body, which is sent as JSON if it is a dict."""
        with self.connect() as connection:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            return read_reply(connection)

    def look_up(self, ids, headers=None, **message):
        return self.call(INFER, {**lookup_message(ids), **message}, headers)

    def triton(self):
        return triton.InferenceServerClient(f"127.0.0.1:{self.port}")

    def grpc(self):
        settings = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        return triton_grpc.InferenceServerClient(f"127.0.0.1:{self.port}", channel_args=settings)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call("/metrics").body.decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


INFER = "/v2/models/lookup/infer"


def lookup_message(ids):
    return {"inputs": [{"name": "ids", "datatype": "INT64", "shape": np.shape(ids), "data": ids}]}


def read_reply(connection):
    response = connection.getresponse()
    return Reply(response.status, response.read(), response.headers)


def triton_inputs(feed, binary=True):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)
        for name, x in feed.items()
    ]


def grpc_inputs(**feed):
    return [
        triton_grpc.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in feed.items()
    ]


def scheduled(server):
    """The requests that wait or run. The metric also counts those whose body is still arriving."""
    scheduler = server.app._repository.models["lookup"]._scheduler
    with scheduler._lock:
        return len(scheduler._waiting) + sum(len(batch.jobs) for batch in scheduler._running)


@contextlib.contextmanager
def running(app):
    """Serves an App from a thread of this process."""
    server = _server.make_server(app)
    with _server.listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Endpoint(listener.getsockname()[1], app)
        finally:
            server.should_exit = True
            thread.join()


def served(sessions, **options):
    app = serving.App(sessions, serving.Options(**options))
    app.warm_up()
    return running(app)


def wait_until(condition):
    pause = threading.Event()
    for _ in range(PATIENCE * 100):
        if condition():
            return
        pause.wait(0.01)
    pytest.fail("it never happened")


class GatedSession(roost.Session):
    """Runs wait for `gate`, so that a test decides which requests meet in the queue."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gate = threading.Event()
        self.shapes = []

    def run(self, feed, outputs=None, **options):
        self.shapes.append(next(iter(feed.values())).shape)
        assert self.gate.wait(PATIENCE)
        return super().run(feed, outputs, **options)
