"""What the server says to tritonclient, and to requests that are wrong."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest

import roost
from serving_support import INFER, LOOKUP, TABLE, echo, served, serving, triton, triton_inputs
from support import INTEGERS, assert_same, counting, crossing, make_model, node, normal

DTYPES = {dtype.name: dtype for dtype in map(np.dtype, [*INTEGERS, "f2", "f4", "f8", bool])}
ECHOED = {**DTYPES, "bfloat16": np.dtype(ml_dtypes.bfloat16), "string": np.dtype(object)}
HALF_LAYER = make_model(
    [node("MatMul", "x w", "product"), node("Tanh", "product", "y")],
    {"x": (np.float16, ("n", 16))},
    {"y": (np.float16, ("n", 8))},
    {"w": normal((16, 8), np.float16)},
)


@pytest.fixture(scope="module")
def sessions(device):
    models = {name: echo(dtype) for name, dtype in ECHOED.items()}
    models |= {"lookup": LOOKUP, "half": HALF_LAYER}
    return {name: roost.Session(model, device) for name, model in models.items()}


@pytest.fixture(scope="module")
def server(sessions):
    with served(sessions) as endpoint:
        yield endpoint


@pytest.fixture
def client(server):
    with server.triton() as client:
        yield client


def infer(client, model, feed, output, binary):
    outputs = [triton.InferRequestedOutput(output, binary)]
    return client.infer(model, triton_inputs(feed, binary), outputs=outputs).as_numpy(output)


both_encodings = pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("lookup") and client.is_model_ready("lookup", "1")
    assert not client.is_model_ready("lookup", "2") and not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata("lookup")
    assert metadata["inputs"] == [{"name": "ids", "datatype": "INT64", "shape": [-1, -1]}]
    assert metadata["outputs"][1] == {"name": "sums", "datatype": "FP32", "shape": [-1, 4]}


@both_encodings
def test_answers_are_those_of_the_session(client, sessions, binary):
    for model, feed, output in [
        ("half", {"x": normal((5, 16), np.float16)}, "y"),
        ("lookup", {"ids": np.array([[1, 9, -3], [0, 0, 4]])}, "sums"),
    ]:
        expected = sessions[model].run(feed)[output].numpy()
        assert_same(infer(client, model, feed, output, binary), expected)


@both_encodings
@pytest.mark.parametrize("name", DTYPES)
def test_every_dtype_keeps_its_extremes(client, name, binary):
    dtype = DTYPES[name]
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        values = [limits.max, limits.smallest_subnormal, -0.0, 0.1, np.nan, -np.inf]
    else:
        values = [0, 1] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = np.array(values, dtype).reshape(2, -1)
    assert_same(infer(client, name, {"x": x}, "y", binary), x)


@both_encodings
@pytest.mark.parametrize("shape", [(), (0, 3)], ids=["scalar", "empty"])
def test_scalars_and_empty_tensors(client, shape, binary):
    x = np.full(shape, 2.5)
    assert_same(infer(client, "float64", {"x": x}, "y", binary), x)


def test_strings(client):
    raw = np.array([b"", b"\xff\x00 not UTF-8", "žába".encode()], object)
    assert infer(client, "string", {"x": raw}, "y", True).tolist() == raw.tolist()
    text = np.array([["žába", '"\n']], object)
    assert infer(client, "string", {"x": text}, "y", False).tolist() == text.tolist()


def test_bytes_that_json_cannot_carry_are_refused(client):
    inputs = triton_inputs({"x": np.array([b"\xff"], object)})
    with pytest.raises(triton.InferenceServerException, match='"y" is not UTF-8'):
        client.infer("string", inputs, outputs=[triton.InferRequestedOutput("y", False)])


@both_encodings
def test_many_strings(client, binary):
    x = np.array([f"word {i}" for i in range(20_000)], object)
    y = infer(client, "string", {"x": x}, "y", binary)
    assert y.astype(str).tolist() == x.tolist()


def test_bfloat16_from_nested_json_to_binary(server):
    item = {"name": "x", "datatype": "BF16", "shape": [2, 1], "data": [[1.5], [-3]]}
    message = {"inputs": [item], "parameters": {"binary_data_output": True}}
    reply = server.call("/v2/models/bfloat16/infer", message)
    assert (
        reply.body[int(reply.headers["Inference-Header-Content-Length"]) :] == b"\xc0\x3f\x40\xc0"
    )


def test_by_default_every_output_comes_back_with_the_id(client):
    result = client.infer("lookup", triton_inputs({"ids": np.array([[2]])}), request_id="mine")
    assert result.get_response()["id"] == "mine"
    assert_same(result.as_numpy("rows"), TABLE[None, None, 2])
    assert_same(result.as_numpy("sums"), TABLE[None, 2])


def test_only_the_outputs_that_were_asked_for_leave_the_device(server, device):
    with counting(device) as change:
        reply = server.look_up([[1] * 500], outputs=[{"name": "sums"}])
    assert [output["name"] for output in reply.json()["outputs"]] == ["sums"]
    assert change["bytes_to_host"] == crossing(device, 16)


def ids(**changes):
    return {"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [1, 2], **changes}


def with_bytes(data, size=None, **changes):
    item = ids(parameters={"binary_data_size": len(data) if size is None else size}, **changes)
    del item["data"]
    header = json.dumps({"inputs": [item]}).encode()
    return header + data, {"Inference-Header-Content-Length": str(len(header))}


BAD_REQUESTS = {
    "not JSON": b"{",
    "not JSON: 'utf-8'": b'{"\xff": 1}',
    "not JSON: maximum recursion": b"[" * 100_000,
    "Expected `object`, got `array`": b"[]",
    "missing required field `inputs`": {},
    "got `int` - at `$.inputs`": {"inputs": 3},
    "got `int` - at `$.id`": {"inputs": [ids()], "id": 3},
    "ids": {"inputs": []},
    "idz": {"inputs": [ids(), ids(name="idz")]},
    "given twice": {"inputs": [ids(), ids()]},
    "absent": {"inputs": [ids()], "outputs": [{"name": "absent"}]},
    '"id" is not Unicode': {"inputs": [ids()], "id": "\ud800"},
    "input names are strings": {"inputs": [ids(name="\ud800")]},
    "surrogates not allowed": {"inputs": [ids()], "\ud800": 1},
    'no output is named "\ud800"': {"inputs": [ids()], "outputs": [{"name": "\ud800"}]},
    "'INT65' is none of": {"inputs": [ids(datatype="INT65")]},
    "int32": {"inputs": [ids(datatype="INT32")]},
    "[2]": {"inputs": [ids(shape=[2])]},
    ">= 0 - at `$.inputs[0].shape[0]`": {"inputs": [ids(shape=[-1, 2])]},
    "Expected `int`, got `float`": {"inputs": [ids(shape=[1.0, 2])]},
    "takes 4 elements, but 2": {"inputs": [ids(shape=[2, 2])]},
    "nested as shape [1, 2]": {"inputs": [ids(data=[[1], [2]])]},
    "a string is not Unicode": {"inputs": [ids(datatype="BYTES", data=["", "\ud800"])]},
    "too large": {"inputs": [ids(shape=[0, 2**62, 2**62], data=[])]},
    '"data" is a list, not None': {"inputs": [ids(data=None)]},
    "cannot hold 1.5": {"inputs": [ids(data=[1, 1.5])]},
    "cannot hold '1'": {"inputs": [ids(data=["1", 2])]},
    "cannot hold [2]": {"inputs": [ids(data=[1, [2]])]},
    "out of INT64's range": {"inputs": [ids(data=[1, 2**63])]},
    "out of FP16's range": {"inputs": [ids(datatype="FP16", data=[1, 1e6])]},
    "out of range": {"inputs": [ids(data=[1, 10])]},
    "has both": {"inputs": [ids(parameters={"binary_data_size": 0})]},
    '"classification" is not supported': {
        "inputs": [ids()],
        "outputs": [{"name": "sums", "parameters": {"classification": 2}}],
    },
    "takes 16 bytes, but 8": with_bytes(bytes(8)),
    "8 bytes are left": with_bytes(bytes(8), size=16),
    "8 bytes of binary data belong to no input": with_bytes(bytes(24), size=16),
    "runs past the end": with_bytes(struct.pack("<I", 9) + b"short", datatype="BYTES"),
    "but the body has 2 bytes": (b"{}", {"Inference-Header-Content-Length": "3"}),
    "is 'many'": (b"{}", {"Inference-Header-Content-Length": "many"}),
}


@pytest.mark.parametrize("cause", BAD_REQUESTS, ids=ascii)
def test_a_bad_request_gets_a_400_that_names_the_cause(server, cause):
    request = BAD_REQUESTS[cause]
    reply = server.call(INFER, *(request if isinstance(request, tuple) else [request]))
    assert reply.status == 400
    assert cause in reply.json()["error"]
    assert_same(server.look_up([[3]]).array(), TABLE[None, None, 3])


def test_other_refusals_are_json_too(server):
    for status, cause, reply in [
        (404, "'lookup'", server.call("/v2/models/absent/infer", {})),
        (404, "Not Found", server.call("/v3")),
        (405, "Not Allowed", server.call(INFER)),
        (415, '"br"', server.look_up([[1]], {"Content-Encoding": "br"})),
    ]:
        assert reply.status == status
        assert cause in reply.json()["error"]


def test_a_model_that_the_protocol_cannot_carry_is_refused():
    with pytest.raises(roost.Error, match='no float8_e5m2, as "x" needs'):
        serving.App({"narrow": roost.Session(echo(ml_dtypes.float8_e5m2), "cpu")})


def test_a_repeated_header_takes_its_own_id_and_data_and_checks(server):
    for index in range(3):
        header, headers = with_bytes(b"", size=16)
        header = header.replace(b"{", b'{"id": "%d", ' % index, 1)
        headers["Inference-Header-Content-Length"] = str(len(header))
        reply = server.call(INFER, header + np.int64([index, 9]).tobytes(), headers)
        assert reply.json()["id"] == str(index)
        assert_same(reply.array(), TABLE[None, [index, 9]])
    assert "belong to no input" in server.call(INFER, header + bytes(24), headers).json()["error"]
    surrogate = header.replace(b'"id": "2"', b'"id": "\\udc00"')
    headers["Inference-Header-Content-Length"] = str(len(surrogate))
    assert "not Unicode" in server.call(INFER, surrogate + bytes(16), headers).json()["error"]


@pytest.mark.parametrize("binary_last", [True, False])
@pytest.mark.parametrize(
    "last", [np.int64([7]), np.int64([]), np.array([True]), np.array(["word"], object)], ids=repr
)
@pytest.mark.parametrize("bytes_before", [3, 8])
def test_a_repeated_header_is_read_as_it_was_at_first(last, binary_last, bytes_before):
    layouts = serving._layouts.Layouts(("y", "z"))
    for first in np.arange(2 * bytes_before, dtype=np.int8).reshape(2, 1, -1):
        inputs = triton_inputs({"first": first}) + triton_inputs({"last": last}, binary_last)
        outputs = [triton.InferRequestedOutput("z")]
        body, length = triton.InferenceServerClient.generate_request_body(inputs, outputs)
        with pytest.raises(StopIteration) as end:
            next(layouts.read(memoryview(body), b"%d" % length))
        request = end.value.value
        assert request.outputs == request.binary_outputs == ("z",)
        assert_same(request.feed["first"], first)
        assert request.feed["last"].astype(str).tolist() == last.astype(str).tolist()
        assert request.feed["last"].flags.aligned
        assert request.rows == len(last)
