"""What Triton's clients use beyond the Open Inference Protocol."""

import gzip
import json
import zlib

import numpy as np
import pytest

import roost
from serving_support import (
    INFER,
    LOOKUP,
    TABLE,
    lookup_message,
    read_reply,
    running,
    served,
    serving,
    triton,
    triton_inputs,
)
from support import assert_same, make_model, node

from starlette.applications import Starlette  # isort: skip
from starlette.routing import Mount  # isort: skip

from roost.serving import _connection, _server  # isort: skip

LIMIT = 2**21
RAW = {"Inference-Header-Content-Length": "0"}


def sessions():
    def echo(dtype, shape):
        declared = (dtype, shape)
        return make_model([node("Identity", "x", "y")], {"x": declared}, {"y": declared})

    models = {
        "lookup": LOOKUP,
        "pairs": echo(np.float32, ("n", 2)),
        "text": echo(np.dtype(object), (1,)),
        "images": echo(np.uint8, ("n", "h", "w")),
    }
    return {name: roost.Session(model, "cpu") for name, model in models.items()}


@pytest.fixture(scope="module")
def server():
    with served(sessions(), max_batch=8, max_body_bytes=LIMIT) as endpoint:
        yield endpoint


@pytest.fixture
def client(server):
    with server.triton() as client:
        yield client


def test_the_configuration_leaves_out_the_first_axis_only_if_it_is_batched(client):
    lookup, text = client.get_model_config("lookup", "1"), client.get_model_config("text")
    assert (lookup["max_batch_size"], lookup["dynamic_batching"]) == (8, {})
    assert lookup["output"][1] == {"name": "sums", "data_type": "TYPE_FP32", "dims": [4]}
    assert (text["max_batch_size"], text["input"][0]["dims"]) == (0, [1])
    assert text["input"][0]["data_type"] == "TYPE_STRING"


def test_statistics_count_requests_rows_and_runs():
    with served(sessions(), max_batch=8) as server, server.triton() as client:
        statuses = [server.look_up(ids).status for ids in ([[1]], [[1], [2], [3]], [[99]])]
        assert statuses == [200, 200, 400]
        (lookup,) = client.get_inference_statistics("lookup", "1")["model_stats"]
        everything = client.get_inference_statistics()["model_stats"]
    assert (lookup["inference_count"], lookup["execution_count"]) == (4, 2)
    counts = {stage: total["count"] for stage, total in lookup["inference_stats"].items()}
    assert (counts["success"], counts["fail"], counts["compute_infer"]) == (2, 1, 2)
    assert [each["batch_size"] for each in lookup["batch_stats"]] == [1, 3]
    assert (
        everything[0] == lookup and [each["last_inference"] for each in everything[1:]] == [0] * 3
    )


def test_the_index_lists_the_models_and_their_states():
    app = serving.App({"lookup": roost.Session(LOOKUP, "cpu")})
    with running(app) as server, server.triton() as client:
        assert client.get_model_repository_index()[0]["state"] == "LOADING"
        assert server.call("/v2/repository/index", {"ready": True}).json() == []
        app.warm_up()
        ready = {"name": "lookup", "version": "1", "state": "READY"}
        assert client.get_model_repository_index() == [ready]


@pytest.mark.parametrize("length", [1, 200_000])
@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_requests(client, algorithm, length):
    ids = np.random.default_rng(0).integers(0, 10, (1, length))
    result = client.infer(
        "lookup",
        triton_inputs({"ids": ids}),
        request_compression_algorithm=algorithm,
        response_compression_algorithm=algorithm,
    )
    assert_same(result.as_numpy("rows"), TABLE[ids])


def test_a_compressed_body_is_bounded_and_checked(server):
    text = json.dumps(lookup_message([[1]])).encode()
    for status, body in [
        (200, gzip.compress(text)),
        (413, gzip.compress(bytes(LIMIT + 1))),
        (400, gzip.compress(text)[:-1]),
        (400, gzip.compress(text) + b"more"),
        (400, zlib.compress(text)),
        (400, b""),
    ]:
        assert server.call(INFER, body, {"Content-Encoding": "gzip"}).status == status


def test_a_raw_request_takes_its_shape_from_its_size(server):
    def infer(model, body, output):
        reply = server.call(f"/v2/models/{model}/infer", body, RAW)
        length = int(reply.headers["Inference-Header-Content-Length"])
        parse = triton.InferenceServerClient.parse_response_body
        return parse(reply.body, header_length=length).as_numpy(output)

    x, ids = np.arange(6, dtype=np.float32).reshape(3, 2), np.int64([[4, 2, 7]])
    assert_same(infer("pairs", x.tobytes(), "y"), x)
    assert_same(infer("lookup", ids.tobytes(), "rows"), TABLE[ids])
    assert infer("text", b"\xff any bytes", "y").tolist() == [b"\xff any bytes"]
    for model, cause in {"pairs": "but 12 were sent", "images": "cannot give the shape"}.items():
        assert cause in server.call(f"/v2/models/{model}/infer", bytes(12), RAW).json()["error"]


def test_the_app_may_be_mounted_in_another():
    app = serving.App({"lookup": roost.Session(LOOKUP, "cpu")})
    app.warm_up()
    with running(Starlette(routes=[Mount("/ml", app)])) as server:
        assert server.call("/ml/v2/health/ready").status == 200
        assert_same(server.call(f"/ml{INFER}", lookup_message([[2]])).array(), TABLE[None, None, 2])


def test_an_unknown_route_raises_tritons_exception(client):
    with pytest.raises(triton.InferenceServerException, match=r"^\[404\] Not Found$"):
        client.load_model("lookup")


def test_a_used_connection_outlives_a_silent_one(monkeypatch):
    app = serving.App({"lookup": roost.Session(LOOKUP, "cpu")})
    assert _server.make_server(app).config.timeout_keep_alive == 75
    monkeypatch.setattr(_connection, "STALL_SECONDS", 0.5)
    with running(app) as server, server.connect() as used, server.connect() as silent:
        # This one is refused before its body is sent.
        used.request("POST", INFER, headers={"Content-Length": "2"})
        assert read_reply(used).status == 503
        used.send(b"{}")
        silent.connect()
        assert silent.sock.recv(1) == b""
        used.request("GET", "/v2/health/live")
        assert read_reply(used).status == 200
