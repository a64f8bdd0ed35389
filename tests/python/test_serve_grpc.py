"""What the server says to tritonclient over gRPC, and to messages that are wrong."""

import queue
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import roost
from serving_support import (
    LOOKUP,
    PATIENCE,
    TABLE,
    GatedSession,
    echo,
    grpc_inputs,
    running,
    scheduled,
    served,
    serving,
    triton_grpc,
    wait_until,
)
from subgraphs import FOREVER, THRICE, counting_loop
from support import assert_same

import grpc  # isort: skip
from google.protobuf import json_format  # isort: skip
from roost import _wire  # isort: skip
from roost.serving import _grpc, _grpc_protocol, _tensors  # isort: skip

LIMIT = 2**23
RUNS = serving._scheduler.CONCURRENT_RUNS
Request = triton_grpc.service_pb2.ModelInferRequest
Refused = triton_grpc.InferenceServerException


@pytest.fixture(scope="module")
def server():
    models = {name: echo(dtype) for name, dtype in _tensors.DTYPES.items()} | {"lookup": LOOKUP}
    sessions = {name: roost.Session(model, "cpu") for name, model in models.items()}
    with served(sessions, max_batch=8, max_body_bytes=LIMIT) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def client(server):
    with server.grpc() as client:
        yield client


def look_up(client, ids, **options):
    return client.infer("lookup", grpc_inputs(ids=np.int64(ids)), **options).as_numpy("rows")


def call(client, message, method=_grpc.INFER):
    data = message if isinstance(message, bytes) else message.SerializeToString()
    return client._channel.unary_unary(method)(data)


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert call(client, b"", "/grpc.health.v1.Health/Check") == b"\x08\x01"
    assert client.is_model_ready("lookup") and client.is_model_ready("lookup", "1")
    assert not client.is_model_ready("lookup", "2") and not client.is_model_ready("absent")
    assert client.get_server_metadata().version == roost.__version__


def test_descriptions_are_those_of_http(server, client):
    def assert_agree(message, fields):
        assert message == json_format.ParseDict(fields, type(message)())

    look_up(client, [[1], [2]])
    wait_until(lambda: server.metric("roost_requests_held") == 0)
    with server.triton() as http:
        assert_agree(client.get_server_metadata(), http.get_server_metadata())
        assert_agree(client.get_inference_statistics(), http.get_inference_statistics())
        index = http.get_model_repository_index()
        assert_agree(client.get_model_repository_index(), {"models": index})
        for name in (each["name"] for each in index):
            assert_agree(client.get_model_metadata(name), http.get_model_metadata(name))
            assert_agree(client.get_model_config(name).config, http.get_model_config(name))
            assert_agree(client.get_inference_statistics(name), http.get_inference_statistics(name))


def extremes(dtype):
    if dtype.kind == "O":
        return np.array([[b"", b"\xff\x00 not UTF-8"]], object)
    if dtype.kind in "biu":
        ends = [0, 1] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
        return np.array([ends], dtype)
    return np.array([[ml_dtypes.finfo(dtype).max, -np.inf]], dtype)


@pytest.mark.parametrize("datatype", _tensors.DTYPES)
def test_every_dtype_keeps_its_extremes(client, datatype):
    x = extremes(_tensors.DTYPES[datatype])
    request = Request(model_name=datatype, raw_input_contents=[b"".join(_tensors.to_bytes(x))])
    request.inputs.add(name="x", datatype=datatype, shape=x.shape)
    response = client._client_stub.ModelInfer(request)
    assert (response.outputs[0].datatype, response.outputs[0].shape) == (datatype, [1, 2])
    assert response.raw_output_contents == request.raw_input_contents


@pytest.mark.parametrize("rows", [1, 12_000])
@pytest.mark.parametrize("datatype", _grpc_protocol.CONTENTS_FIELDS)
def test_elements_may_be_in_typed_contents(client, datatype, rows):
    x = extremes(_tensors.DTYPES[datatype]).repeat(rows, 0)
    request = Request(model_name=datatype)
    contents = {_grpc_protocol.CONTENTS_FIELDS[datatype]: x.ravel().tolist()}
    request.inputs.add(name="x", datatype=datatype, shape=x.shape, contents=contents)
    y = triton_grpc.InferResult(client._client_stub.ModelInfer(request)).as_numpy("y")
    assert y.dtype == x.dtype and y.tolist() == x.tolist()


@pytest.mark.parametrize("shape", [(), (0, 3), (2**19,)], ids=["scalar", "empty", "long"])
@pytest.mark.parametrize("algorithm", [None, "gzip", "deflate"])
def test_any_size_with_any_compression(client, shape, algorithm):
    x = np.arange(np.prod(shape), dtype=np.float64).reshape(shape)
    result = client.infer("FP64", grpc_inputs(x=x), compression_algorithm=algorithm)
    assert_same(result.as_numpy("y"), x)


def test_the_id_and_the_chosen_outputs_come_back(client):
    outputs = [triton_grpc.InferRequestedOutput("sums")]
    result = client.infer("lookup", grpc_inputs(ids=np.int64([[2]])), "1", outputs, "mine")
    assert result.get_response().id == "mine" and result.as_numpy("rows") is None
    assert_same(result.as_numpy("sums"), TABLE[None, 2])


def test_a_stream_answers_in_order_and_outlives_a_refusal(server):
    answers = queue.Queue()
    with server.grpc() as client:
        client.start_stream(lambda result, error: answers.put(error or result))
        for index in [3, 99, 5]:
            inputs = grpc_inputs(ids=np.int64([[index]]))
            client.async_stream_infer("lookup", inputs, request_id=str(index))
        client.stop_stream()
    first, refusal, last = answers.queue
    assert "out of range" in str(refusal) and last.get_response().id == "5"
    assert_same(first.as_numpy("sums"), TABLE[None, 3])
    assert_same(last.as_numpy("sums"), TABLE[None, 5])


def ids(raw=(), outputs=(), copies=1, **changes):
    item = {"name": "ids", "datatype": "INT64", "shape": [1, 2], **changes}
    if not raw:
        item.setdefault("contents", {"int64_contents": [1, 2]})
    inputs = [item] * copies
    return Request(model_name="lookup", inputs=inputs, outputs=outputs, raw_input_contents=raw)


BAD_REQUESTS = {
    "not protobuf: field 1 runs past": b"\x0a\x09ab",
    "not protobuf": b"\x0a\x01\xff",
    "over 16384 fields": b"\x2a\x00" * 2**15,
    "bytes beside its inputs": Request(id="x" * 2**21),
    "missing input": ids(copies=0),
    "given twice": ids(copies=2),
    "žžž": ids(outputs=[{"name": "ž" * 10_000}]),
    "'INT65' is none of": ids(datatype="INT65"),
    "not [-1, 2]": ids(shape=[-1, 2]),
    "takes 4 elements, but 2": ids(shape=[2, 2]),
    "takes 1 elements, but more": ids(shape=[1, 1]),
    "too large": ids(shape=[0, 2**62, 2**62], contents={}),
    "is in int_contents, not int64_contents": ids(datatype="INT32"),
    "out of INT8's range": ids(datatype="INT8", contents={"int_contents": [1, 128]}),
    "FP16 data has to be in raw": ids(datatype="FP16"),
    "out of range": ids(contents={"int64_contents": [1, 10]}),
    "has both": ids([bytes(16)], contents={"int64_contents": [1]}),
    "1 inputs, but 2 raw": ids([bytes(16)] * 2),
    "takes 16 bytes, but 8": ids([bytes(8)]),
    '"shared_memory_region" is not': ids(parameters={"shared_memory_region": {}}),
    '"classification" is not': ids(
        outputs=[{"name": "sums", "parameters": {"classification": {}}}]
    ),
}


@pytest.mark.parametrize("cause", BAD_REQUESTS, ids=ascii)
def test_a_bad_request_is_an_invalid_argument_that_names_the_cause(client, cause):
    with pytest.raises(grpc.RpcError) as raised:
        call(client, BAD_REQUESTS[cause])
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in raised.value.details()
    assert_same(look_up(client, [[3]]), TABLE[None, None, 3])


def test_other_refusals_have_their_status(client):
    long = np.zeros((1, LIMIT // 8))
    for cause, action in [
        ("NOT_FOUND.*absent", lambda: client.infer("absent", [])),
        ("NOT_FOUND.*only version 1", lambda: client.get_model_config("lookup", "2")),
        ("UNIMPLEMENTED.*RepositoryModelLoad", lambda: client.load_model("lookup")),
        ("RESOURCE_EXHAUSTED.*over the limit", lambda: look_up(client, long)),
        ("RESOURCE_EXHAUSTED", lambda: look_up(client, long, compression_algorithm="gzip")),
    ]:
        with pytest.raises(Refused, match=cause):
            action()


def test_long_contents_are_read_in_short_steps_and_little_memory():
    count = 2**21
    message = ids(shape=[1, count], contents={"int64_contents": [1] * count}).SerializeToString()

    def read():
        outline = yield from _grpc_protocol.read_outline(memoryview(message))
        arrays.append((yield from _grpc_protocol.read_request(outline, ())).feed["ids"])

    arrays = []
    tracemalloc.start()
    try:
        steps = sum(1 for _ in read())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same(arrays[0], np.ones((1, count), np.int64))
    assert steps >= count // _grpc_protocol.STEP_ELEMENTS
    assert peak - arrays[0].nbytes < len(message)


def test_contents_may_be_divided_and_unpacked(client):
    def field(number, value):
        return _wire.head(number, len(value)) + value

    item = ids(shape=[1, 3], contents={"int64_contents": [4]}).inputs[0].SerializeToString()
    message = field(1, b"lookup") + field(5, item + field(5, b"\x18\x05\x18\x06"))
    response = triton_grpc.service_pb2.ModelInferResponse.FromString(call(client, message))
    assert_same(triton_grpc.InferResult(response).as_numpy("rows"), TABLE[None, 4:7])


def test_a_token_guards_all_but_health_which_waits_for_warm_up():
    app = serving.App({"lookup": roost.Session(LOOKUP, "cpu")}, serving.Options(token="sesame"))
    token = {"authorization": "Bearer sesame"}
    with running(app) as server, server.grpc() as client:
        assert client.is_server_live() and not client.is_server_ready()
        with pytest.raises(Refused, match=r"UNAVAILABLE.*warming up"):
            look_up(client, [[1]], headers=token)
        app.warm_up()
        for action in [client.get_server_metadata, lambda: look_up(client, [[1]])]:
            with pytest.raises(Refused, match="UNAUTHENTICATED"):
                action()
        assert_same(look_up(client, [[1]], headers=token), TABLE[None, None, 1])


def test_calls_share_the_queue_and_the_batches_of_http():
    session, answers = GatedSession(LOOKUP, "cpu"), queue.Queue()
    with (
        served({"lookup": session}, max_batch=8, max_queue=RUNS + 3) as server,
        server.grpc() as client,
        server.connect() as http,
    ):
        for index in range(RUNS + 2):
            client.async_infer(
                "lookup",
                grpc_inputs(ids=np.int64([[index]])),
                lambda result, error: answers.put(error or result),
                request_id=str(index),
            )
            wait_until(lambda count=index + 1: scheduled(server) == count)
            wait_until(lambda count=index + 1: len(session.shapes) == min(count, RUNS))
        raw = {"Inference-Header-Content-Length": "0"}
        http.request("POST", "/v2/models/lookup/infer", bytes(8), raw)
        wait_until(lambda: scheduled(server) == RUNS + 3)
        with pytest.raises(Refused, match=r"UNAVAILABLE.*is full"):
            look_up(client, [[1]])
        session.gate.set()
        assert http.getresponse().status == 200
        for result in (answers.get(timeout=PATIENCE) for _ in range(RUNS + 2)):
            assert_same(result.as_numpy("sums"), TABLE[None, int(result.get_response().id)])
    assert session.shapes[RUNS:] == [(3, 1)]


def test_an_endless_loop_ends_when_its_call_is_cancelled():
    with (
        served({"lookup": roost.Session(counting_loop(), "cpu")}) as server,
        server.grpc() as client,
    ):
        calls = [
            client.async_infer("lookup", grpc_inputs(**FOREVER), lambda result, error: None)
            for _ in range(RUNS)
        ]
        wait_until(lambda: scheduled(server) == RUNS)
        for each in calls:
            each.cancel()
        assert client.infer("lookup", grpc_inputs(**THRICE)).as_numpy("y").tolist() == [3] * 4


def test_a_fault_of_the_server_is_internal_and_it_carries_on(client, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(roost.Session, "run", lambda *_, **__: 1 / 0)
        with pytest.raises(Refused, match="INTERNAL"):
            look_up(client, [[1]])
    assert_same(look_up(client, [[1]]), TABLE[None, None, 1])
    assert "ZeroDivisionError" in caplog.text
