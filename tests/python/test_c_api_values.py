"""The C library's tensors, strings, sequences, maps, types and memory."""

import ctypes
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_void_p

import numpy as np
import pytest
from onnx import TensorProto, helper

from c_api import INVALID_ARGUMENT, MAP, NOT_IMPLEMENTED, OPTIONAL, SEQUENCE, TENSOR, Status, fails
from runtimes import SQUARE, identity, identity_of_type, rows
from support import DTYPES, assert_same, make_model, node, random_bits

PAIR = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])


def through(api, model, value):
    return api.read(api.run(api.session(model), {"x": value}, ["y"])[0])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)], ids=str)
def test_every_dtype_passes_through(api, dtype, shape):
    x = random_bits(shape, dtype)
    assert_same(through(api, identity(dtype), api.tensor(x)), x)


def test_borrowed_memory_is_read_anew_and_results_are_not_touched(api):
    session, x = api.session(identity("f4")), rows()
    value = api.over(x)
    assert api.get("GetTensorMutableData", value) == x.ctypes.data
    (first,) = api.run(session, {"x": value}, ["y"])
    x += 10
    (second,) = api.run(session, {"x": value}, ["y"])
    assert_same(api.read(first), rows())
    assert_same(api.read(second), x)


def test_a_result_may_be_written_and_fed_back(api):
    session = api.session(SQUARE)
    (value,) = api.run(session, {"x": api.over(rows())}, ["negative"])
    api.read(value)[:] = 3
    ctypes.c_float.from_address(api.get("TensorAt", value, np.int64([2, 1]), 2)).value = 4
    (square,) = api.run(session, {"x": value}, ["square"])
    assert api.read(square).tolist() == [[9, 9], [9, 9], [9, 16]]


def test_writing_a_result_spoils_no_weight_and_no_other_result(api):
    nodes = [node("Identity", "w", "a"), node("Neg", "x", "b"), node("Neg", "x", "c")]
    session = api.session(make_model(nodes, {"x": "f4"}, dict.fromkeys("abc", "f4"), {"w": rows()}))
    for _ in range(2):
        values = api.run(session, {"x": api.over(rows())}, list("abc"))
        for value, expected in zip(values, (rows(), -rows(), -rows()), strict=True):
            assert_same(api.read(value), expected)
            api.read(value)[:] = 0


def test_strings(api):
    value = api.tensor(np.array([["rook", ""], ["鳥", "crow"]]))
    api.FillStringTensorElement(value, "jay", 3)
    ctypes.memmove(api.get("GetResizedStringTensorElementBuffer", value, 0, 3), b"owl", 3)
    assert through(api, identity(object), value).tolist() == [["owl", ""], ["鳥", "jay"]]
    buffer = np.zeros(api.get("GetStringTensorElementLength", value, 2, kind=c_size_t), np.uint8)
    api.GetStringTensorElement(value, buffer.size, 2, buffer)
    assert buffer.tobytes().decode() == "鳥"
    for mistake in [(buffer.size - 1, 2), (buffer.size, 4)]:
        with pytest.raises(Status):
            api.GetStringTensorElement(value, *mistake, buffer)


def test_sequences(api):
    model = identity_of_type(helper.make_sequence_type_proto(PAIR))
    sequence = api.compose(SEQUENCE, [api.over(row) for row in rows()])
    assert_same(through(api, model, sequence), rows())
    with pytest.raises(Status):
        api.compose(SEQUENCE, [api.over(rows()), api.over(np.int64([1]))])


def test_an_optional_may_be_left_out(api):
    session = api.session(identity_of_type(helper.make_optional_type_proto(PAIR)))
    assert api.read(api.run(session, {}, ["y"])[0]) is None
    assert_same(api.read(api.run(session, {"x": api.over(rows()[0])}, ["y"])[0]), rows()[0])


def ml_model(op, given, made, **attributes):
    ports = [helper.make_value_info("x", given)], [helper.make_value_info("y", made)]
    graph = helper.make_graph([node(op, "x", "y", domain="ai.onnx.ml", **attributes)], "ml", *ports)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


SCORES = helper.make_map_type_proto(
    TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
)
ROWS = helper.make_tensor_type_proto(TensorProto.FLOAT, [None, 2])
ZIP_MAP = ml_model(
    "ZipMap", ROWS, helper.make_sequence_type_proto(SCORES), classlabels_strings=["rook", "crow"]
)


def test_maps_come_in_the_order_of_their_keys(api):
    maps = through(api, ZIP_MAP, api.over(rows(2)))
    assert [list(each.items()) for each in maps] == [
        [("crow", 2), ("rook", 1)],
        [("crow", 4), ("rook", 3)],
    ]


def test_a_map_can_be_fed(api):
    model = ml_model("DictVectorizer", SCORES, ROWS, string_vocabulary=["crow", "rook"])
    scores = api.compose(MAP, [api.tensor(np.array(["rook", "jay"])), api.over(rows()[0])])
    assert api.read(api.compose(SEQUENCE, [scores, scores])) == [{"jay": 2, "rook": 1}] * 2
    assert through(api, model, scores).tolist() == [[0, 1]]


def described(api, info):
    kind = api.get("GetOnnxTypeFromTypeInfo", info, kind=c_int)
    if kind == TENSOR:
        return api.layout(api.get("CastTypeInfoToTensorInfo", info))
    cast, inner = {
        SEQUENCE: ("Sequence", "GetSequenceElementType"),
        MAP: ("Map", "GetMapValueType"),
        OPTIONAL: ("Optional", "GetOptionalContainedTypeInfo"),
    }[kind]
    outer = api.get(f"CastTypeInfoTo{cast}TypeInfo", info)
    key = [api.get("GetMapKeyType", outer, kind=c_int)] if kind == MAP else []
    return cast, *key, described(api, api.new("TypeInfo", inner, outer))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (identity("i8", ["batch", None, 2]), (np.int64, ["batch", -1, 2])),
        (identity(object, []), (object, [])),
        (identity_of_type(helper.make_optional_type_proto(PAIR)), ("Optional", (np.float32, [2]))),
        (ZIP_MAP, ("Sequence", ("Map", TensorProto.STRING, (np.float32, [])))),
    ],
    ids=["tensor", "scalar", "optional", "maps"],
)
def test_types_are_described(api, model, expected):
    info = api.new("TypeInfo", "SessionGetOutputTypeInfo", api.session(model), 0)
    assert described(api, info) == expected


def test_memory_infos(api):
    place = api.new("MemoryInfo", "CreateMemoryInfo", "Cuda", 1, 3, 0)
    assert api.get("MemoryInfoGetName", place, kind=c_char_p) == b"Cuda"
    fields = [
        api.get(f"MemoryInfoGet{name}", place, kind=c_int) for name in ("Id", "Type", "MemType")
    ]
    device_type = c_int()
    api.direct("MemoryInfoGetDeviceType", place, byref(device_type))
    assert (fields, device_type.value) == ([3, 1, 0], 1)
    home = api.get("GetTensorMemoryInfo", api.over(rows()))
    assert [
        api.get("CompareMemoryInfo", home, other, kind=c_int) for other in (api.host, place)
    ] == [0, -1]


class CountingAllocator(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32),
        ("alloc", CFUNCTYPE(c_void_p, c_void_p, c_size_t)),
        ("free", CFUNCTYPE(None, c_void_p, c_void_p)),
        ("info", CFUNCTYPE(c_void_p, c_void_p)),
    )

    def __init__(self, place):
        self.blocks = {}
        functions = (
            lambda _, size: self.take(size),
            lambda _, at: self.give_back(at),
            lambda _: place,
        )
        kinds = (kind for _, kind in self._fields_[1:])
        super().__init__(1, *(kind(each) for kind, each in zip(kinds, functions, strict=True)))

    def take(self, size):
        block = np.zeros(size, np.uint8)
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    def give_back(self, address):
        del self.blocks[address]


@pytest.mark.parametrize("is_adopted", [False, True])
def test_the_callers_allocator_gets_its_memory_back_with_the_tensor(api, is_adopted):
    allocator, layout = CountingAllocator(api.host), (np.int64([3, 2]), 2, TensorProto.FLOAT)
    if is_adopted:
        memory = allocator.take(24), 24
        value = api.get(
            "CreateTensorWithDataAndDeleterAsOrtValue", byref(allocator), *memory, *layout
        )
    else:
        value = api.get("CreateTensorAsOrtValue", byref(allocator), *layout)
    assert list(allocator.blocks) == [api.get("GetTensorMutableData", value)]
    api.read(value)[:] = rows()
    (result,) = api.run(api.session(identity("f4")), {"x": value}, ["y"])
    api.direct("ReleaseValue", value)
    assert not allocator.blocks
    assert_same(api.read(result), rows())


@pytest.mark.parametrize("shape", [[7], [-1], [2**62, 2**62]], ids=str)
def test_a_shape_that_the_memory_cannot_hold_is_refused(api, shape):
    with pytest.raises(Status):
        layout = np.int64(shape), len(shape), TensorProto.FLOAT
        api.get("CreateTensorWithDataAsOrtValue", api.host, rows(), 24, *layout)


def test_mistakes_that_would_crash_onnxruntime_are_statuses(own_api):
    api, session = own_api, own_api.session(SQUARE)
    with fails(INVALID_ARGUMENT, "GetTensorMutableData: argument 1 is a null pointer"):
        api.get("GetTensorMutableData", None)
    with fails(INVALID_ARGUMENT, "argument 2 is a null pointer"):
        api.SessionGetInputCount(session, None)
    with fails(INVALID_ARGUMENT, "number 0 of the inputs is a null pointer"):
        api.run(session, {"x": None}, ["square"])
    with fails(INVALID_ARGUMENT, r"\[3, 0\] is no position in shape \[3, 2\]"):
        api.get("TensorAt", api.over(rows()), np.int64([3, 0]), 2)
    with fails(NOT_IMPLEMENTED, "element type 14"):
        api.allocate(np.complex64, [1])
    with pytest.raises(Status, match="could not give"):
        api.allocate(np.uint8, [2**60])
