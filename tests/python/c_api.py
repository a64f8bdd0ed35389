"""onnxruntime's C API through ctypes, on Roost's library and on the one in onnxruntime's wheel.

Both are called by the positions of slots.def, so a test that passes on both also checks those.
"""

import contextlib
import ctypes
import functools
import re
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import roost
from roost import _library

# The name of each slot, and its kind.
SLOTS = dict(
    re.findall(
        r"^SLOT\((\w+), (\w+)", (Path(__file__).parents[2] / "src/capi/slots.def").read_text(), re.M
    )
)
POSITIONS = {name: position for position, name in enumerate(SLOTS)}
FAIL, INVALID_ARGUMENT, NO_SUCH_FILE, INVALID_PROTOBUF = 1, 2, 3, 7
NOT_IMPLEMENTED, INVALID_GRAPH, EP_FAIL = 9, 10, 11
TENSOR, SEQUENCE, MAP, OPTIONAL = 1, 2, 3, 6
INFO, WARNING, ERROR, FATAL = 1, 2, 3, 4


class Base(ctypes.Structure):
    _fields_ = (
        ("GetApi", CFUNCTYPE(POINTER(c_void_p), ctypes.c_uint32)),
        ("GetVersionString", CFUNCTYPE(c_char_p)),
    )


class Status(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


@contextlib.contextmanager
def fails(code, words=None):
    with pytest.raises(Status, match=words) as raised:
        yield
    assert raised.value.code == code, raised.value


def real_library():
    return next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))


@functools.cache
def base_of(path):
    entry = ctypes.CDLL(str(path)).OrtGetApiBase
    entry.restype = POINTER(Base)
    return entry().contents


def passed(argument):
    """A list is an array of pointers. Every number takes a whole register, as C's do."""
    match argument:
        case int():
            return c_size_t(argument)
        case str() | Path():
            return str(argument).encode()
        case np.ndarray():
            return argument.ctypes.data_as(c_void_p)
        case list() if argument and isinstance(argument[0], str):
            return (c_char_p * len(argument))(*map(str.encode, argument))
        case list():
            return (c_void_p * len(argument))(*argument)
    return argument


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Api:
    """`api.Name(...)` calls a function that returns a status, and raises that."""

    def __init__(self, path, handles):
        self.base, self.handles = base_of(path), handles
        self.table = self.base.GetApi(23)
        self.env = self.new("Env", "CreateEnv", FATAL, "test")
        self.allocator = self.get("GetAllocatorWithDefaultOptions")
        self.host = self.new("MemoryInfo", "CreateCpuMemoryInfo", 0, 0)

    def direct(self, name, *arguments, kind=c_void_p):
        return CFUNCTYPE(kind)(self.table[POSITIONS[name]])(*map(passed, arguments))

    def check(self, status):
        if status:
            code = self.direct("GetErrorCode", status, kind=c_int)
            message = self.direct("GetErrorMessage", status, kind=c_char_p).decode()
            self.direct("ReleaseStatus", status)
            raise Status(code, message)

    def __getattr__(self, name):
        return lambda *arguments: self.check(self.direct(name, *arguments))

    def get(self, name, *arguments, kind=c_void_p):
        """What the function writes through its last argument."""
        result = kind()
        self.check(self.direct(name, *arguments, byref(result)))
        return result.value

    def own(self, handle_type, handle):
        """It is released when the test ends."""
        self.handles.callback(self.direct, f"Release{handle_type}", handle)
        return handle

    def new(self, handle_type, name=None, *arguments):
        return self.own(handle_type, self.get(name or f"Create{handle_type}", *arguments))

    def text(self, name, *arguments):
        """Of a function that allocates one."""
        address = self.get(name, *arguments)
        text = address and ctypes.string_at(address).decode()
        self.AllocatorFree(self.allocator, address)
        return text

    def session(self, model, options=None):
        options = options or self.new("SessionOptions")
        if isinstance(model, bytes):
            return self.new(
                "Session", "CreateSessionFromArray", self.env, model, len(model), options
            )
        return self.new("Session", "CreateSession", self.env, model, options)

    def session_on(self, device, model):
        kind, _, ordinal = roost.device(device).name.partition(":")
        provider = {"cpu": "CPU", "cuda": "CUDA", "vulkan": "Vulkan"}[kind]
        options, pair = (
            self.new("SessionOptions"),
            (["device_id", "use_tf32"], [ordinal or "0", "0"]),
        )
        self.AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1")
        self.SessionOptionsAppendExecutionProvider(options, provider, *pair, 2)
        return self.session(model, options)

    def over(self, array, place=None, address=None):
        """A tensor that borrows the array's memory, or as much at that address."""
        self.handles.callback(lambda: array)
        memory = place or self.host, address or array, array.nbytes
        layout = np.int64(array.shape), array.ndim, code_of(array.dtype)
        return self.new("Value", "CreateTensorWithDataAsOrtValue", *memory, *layout)

    def allocate(self, dtype, shape, allocator=None):
        layout = np.int64(shape), len(shape), code_of(dtype)
        return self.new("Value", "CreateTensorAsOrtValue", allocator or self.allocator, *layout)

    def tensor(self, array):
        if array.dtype.kind not in "OU":
            return self.over(array)
        value = self.allocate(object, array.shape)
        self.FillStringTensor(value, array.ravel().tolist(), array.size)
        return value

    def compose(self, kind, parts):
        return self.new("Value", "CreateValue", parts, len(parts), kind)

    def layout(self, info):
        """The dtype and the shape, with the names of the axes that have one."""
        rank = self.get("GetDimensionsCount", info, kind=c_size_t)
        sizes, names = np.empty(rank, np.int64), (c_char_p * rank)()
        self.GetDimensions(info, sizes, rank)
        self.GetSymbolicDimensions(info, names, rank)
        dtype = helper.tensor_dtype_to_np_dtype(self.get("GetTensorElementType", info, kind=c_int))
        return dtype, [name.decode() or int(size) for name, size in zip(names, sizes, strict=True)]

    def read(self, value):
        """An array over the tensor's own memory, a list, a dict, or None."""
        if not self.get("HasValue", value, kind=c_int):
            return None
        if (kind := self.get("GetValueType", value, kind=c_int)) != TENSOR:
            count = self.get("GetValueCount", value, kind=c_size_t)
            parts = [
                self.read(self.new("Value", "GetValue", value, i, self.allocator))
                for i in range(count)
            ]
            return (
                parts if kind == SEQUENCE else dict(zip(*(p.tolist() for p in parts), strict=True))
            )
        dtype, shape = self.layout(
            self.new("TensorTypeAndShapeInfo", "GetTensorTypeAndShape", value)
        )
        if dtype.hasobject:
            return np.array(self.strings(value, int(np.prod(shape))), object).reshape(shape)
        memory = ctypes.c_byte * self.get("GetTensorSizeInBytes", value, kind=c_size_t)
        address = self.get("GetTensorMutableData", value)
        return np.frombuffer(memory.from_address(address) if address else b"", dtype).reshape(shape)

    def strings(self, value, count):
        length = self.get("GetStringTensorDataLength", value, kind=c_size_t)
        joined, starts = np.empty(length, np.uint8), np.empty(count, np.int64)
        self.GetStringTensorContent(value, joined, length, starts, count)
        return [part.tobytes().decode() for part in np.split(joined, starts[1:])]

    def run(self, session, feed, outputs, options=None):
        """`outputs` is a list of names, or maps them to values that are to be written."""
        given = outputs if isinstance(outputs, dict) else dict.fromkeys(outputs)
        values = passed(list(given.values()))
        inputs = list(feed), list(feed.values()), len(feed)
        self.Run(session, options, *inputs, list(given), len(given), values)
        return [
            old or self.own("Value", new) for old, new in zip(given.values(), values, strict=True)
        ]

    def bound_outputs(self, binding):
        values, count = POINTER(c_void_p)(), c_size_t()
        self.GetBoundOutputValues(binding, self.allocator, byref(values), byref(count))
        owned = [self.own("Value", value) for value in values[: count.value]]
        self.AllocatorFree(self.allocator, values)
        return owned


@pytest.fixture
def own_api():
    with contextlib.ExitStack() as handles:
        yield Api(_library.LIBRARY, handles)


@pytest.fixture(params=["onnxruntime", "roost"])
def api(request):
    if request.param == "roost":
        yield request.getfixturevalue("own_api")
        return
    with contextlib.ExitStack() as handles:
        yield Api(real_library(), handles)
