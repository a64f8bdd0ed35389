"""The C library's table, sessions and runs."""

import ctypes
import queue
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import onnx
import pytest
from onnx import helper

import c_api
import roost
import roost.onnxruntime as ort
from c_api import FAIL, INVALID_ARGUMENT, NOT_IMPLEMENTED, SLOTS, Status, fails, passed
from roost import _library
from runtimes import APPEND, SQUARE, rows, step, steps
from subgraphs import FOREVER, THRICE, counting_loop
from support import assert_same, counting, crossing, make_model, node

LOG_FUNCTION = CFUNCTYPE(None, c_void_p, c_int, c_char_p, c_char_p, c_char_p, c_char_p)
CALLBACK = CFUNCTYPE(None, c_void_p, POINTER(c_void_p), c_size_t, c_void_p)


def test_every_version_is_answered_and_no_later_one(own_api, capfd):
    newest = int(own_api.base.GetVersionString().split(b".")[1])
    for version in range(1, newest + 1):
        assert all(own_api.base.GetApi(version)[: len(SLOTS)])
    assert not own_api.base.GetApi(newest + 1)
    assert f"version {newest + 1}" in capfd.readouterr().err
    assert own_api.direct("GetBuildInfoString", kind=c_char_p).startswith(b"Roost ")


def test_what_is_missing_says_its_name(own_api):
    for name in (name for name, kind in SLOTS.items() if kind == "Missing"):
        with fails(NOT_IMPLEMENTED, f"^{name}: "):
            getattr(own_api, name)()
    compile_api = ctypes.cast(own_api.direct("GetCompileApi"), POINTER(c_void_p))
    for function in (own_api.table[len(SLOTS)], compile_api[1]):
        with fails(NOT_IMPLEMENTED):
            own_api.check(CFUNCTYPE(c_void_p)(function)())


@pytest.mark.parametrize("path", _library.PRELOADS, ids=lambda path: path.rpartition("/")[2])
def test_what_is_preloaded_has_no_versions_and_needs_only_the_c_library(path):
    text = subprocess.check_output(["readelf", "--dynamic", path], text=True)
    assert "VERDEF" not in text
    needed = re.findall(r"NEEDED.*\[(.*)\]", text)
    assert all(re.match(r"lib(c|dl|pthread)\.so|ld-linux", name) for name in needed), needed


def test_a_status_of_the_callers(api):
    with fails(c_api.EP_FAIL, "^鳥$"):
        api.check(api.direct("CreateStatus", c_api.EP_FAIL, "鳥"))


def test_names_and_metadata(api, tmp_path):
    x = rows()[0]
    plain = make_model([node("Add", "x b", "y")], {"x": x, "b": x}, {"y": x}, {"b": x})
    model = onnx.load_from_string(plain)
    model.producer_name, model.domain, model.doc_string = "maker", "org.example", "about"
    model.model_version, model.graph.doc_string = 7, "adds"
    helper.set_model_props(model, {"bird": "鳥"})
    onnx.save(model, tmp_path / "model.onnx")
    session = api.session(tmp_path / "model.onnx")

    for port, name in [("Input", "x"), ("Output", "y"), ("OverridableInitializer", "b")]:
        assert api.get(f"SessionGet{port}Count", session, kind=c_size_t) == 1
        assert api.text(f"SessionGet{port}Name", session, 0, api.allocator) == name
        with pytest.raises(Status):
            api.get(f"SessionGet{port}Name", session, 1, api.allocator)
    (y,) = api.run(session, {"x": api.over(x), "b": api.over(10 * x)}, ["y"])
    assert api.read(y).tolist() == [11, 22]

    meta = api.new("ModelMetadata", "SessionGetModelMetadata", session)
    fields = "ProducerName", "Domain", "Description", "GraphName", "GraphDescription"
    texts = [api.text(f"ModelMetadataGet{field}", meta, api.allocator) for field in fields]
    assert texts == ["maker", "org.example", "about", "test", "adds"]
    assert api.get("ModelMetadataGetVersion", meta, kind=c_int64) == 7
    keys = POINTER(c_char_p)()
    count = api.get(
        "ModelMetadataGetCustomMetadataMapKeys", meta, api.allocator, byref(keys), kind=c_int64
    )
    assert keys[:count] == [b"bird"]
    for key, value in [("bird", "鳥"), ("absent", None)]:
        assert api.text("ModelMetadataLookupCustomMetadataMap", meta, api.allocator, key) == value


@pytest.mark.parametrize(
    ("model", "code"),
    [
        ("no-such-model.onnx", c_api.NO_SUCH_FILE),
        (b"\xff" * 16, c_api.INVALID_PROTOBUF),
        (SQUARE[:30], c_api.INVALID_PROTOBUF),
        (make_model([node("Unheard", "x", "y")], {"x": "f4"}, {"y": "f4"}), c_api.INVALID_GRAPH),
    ],
    ids=["missing", "noise", "truncated", "unknown-op"],
)
def test_a_bad_model_has_the_same_code(api, model, code):
    with fails(code):
        api.session(model)


@pytest.mark.parametrize(
    ("feed", "output", "word"),
    [
        ({"x": rows().astype("f8")}, "square", "float"),
        ({"x": rows().ravel()}, "square", "x"),
        ({"x": rows(), "extra": rows()}, "square", "extra"),
        ({"x": rows()}, "other", "other"),
    ],
)
def test_a_bad_call_has_the_same_code(api, feed, output, word):
    session = api.session(SQUARE)
    with fails(INVALID_ARGUMENT, word):
        api.run(session, {name: api.over(x) for name, x in feed.items()}, [output])
    assert_same(api.read(api.run(session, {"x": api.over(rows())}, ["negative"])[0]), -rows())


def test_options_keep_their_entries_and_fix_axes(api):
    first = api.new("SessionOptions")
    api.AddSessionConfigEntry(first, "key", "value")
    api.AddFreeDimensionOverrideByName(first, "rows", 3)
    options = api.new("SessionOptions", "CloneSessionOptions", first)
    buffer, size = ctypes.create_string_buffer(6), c_size_t(2)
    with fails(INVALID_ARGUMENT):
        api.GetSessionConfigEntry(options, "key", buffer, byref(size))
    api.GetSessionConfigEntry(options, "key", buffer, byref(size))
    assert (buffer.value, size.value) == (b"value", 6)
    info = api.new("TypeInfo", "SessionGetInputTypeInfo", api.session(SQUARE, options), 0)
    assert api.layout(api.get("CastTypeInfoToTensorInfo", info))[1] == [3, 2]


def logged(api, options):
    """The list that a session with these options adds its messages to."""
    messages = []
    function = LOG_FUNCTION(
        lambda _, severity, *texts: messages.append((severity, texts[-1].decode()))
    )
    api.handles.callback(lambda: function)
    api.SetUserLoggingFunction(options, function, None)
    api.SetSessionLogSeverityLevel(options, c_api.INFO)
    return messages


def append_gpu(api, options, way, ordinal):
    """In one of the API's ways."""
    pair = ["device_id"], [str(ordinal)], 1
    match way.split():
        case [name, "struct"]:
            fields = np.int32([ordinal] + [0] * 63)
            getattr(api, f"SessionOptionsAppendExecutionProvider_{name}")(options, fields)
        case [name, "V2"]:
            given = api.new(f"{name}ProviderOptions")
            getattr(api, f"Update{name}ProviderOptions")(given, *pair)
            getattr(api, f"SessionOptionsAppendExecutionProvider_{name}_V2")(options, given)
        case [name, "symbol"]:
            library = ctypes.CDLL(_library.LIBRARY)
            append = library[f"OrtSessionOptionsAppendExecutionProvider_{name}"]
            assert append(c_void_p(options), ordinal) == 0
        case [name]:
            api.SessionOptionsAppendExecutionProvider(options, name, *pair)


@pytest.mark.parametrize(
    "way",
    [
        "CUDA",
        "CUDA struct",
        "CUDA V2",
        "CUDA symbol",
        "TensorRT struct",
        "TensorRT V2",
        "Tensorrt symbol",
    ],
)
def test_a_missing_gpu_is_named_and_can_be_an_error(own_api, way):
    api, options = own_api, own_api.new("SessionOptions")
    messages = logged(api, options)
    append_gpu(api, options, way, 99)
    api.session(SQUARE, options)
    (severity, warning), placed = messages
    assert severity == c_api.ERROR and '"cuda:99" is not available' in warning
    assert placed == (c_api.INFO, "Roost runs the model on cpu, with precision exact")
    api.AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback", "1")
    with fails(c_api.EP_FAIL, "cuda:99"):
        api.session(SQUARE, options)


def test_providers_and_options_mean_what_they_do_in_python(own_api, tmp_path):
    api, names = own_api, POINTER(c_char_p)()
    count = api.get("GetAvailableProviders", byref(names), kind=c_int)
    assert [name.decode() for name in names[:count]] == ort.get_available_providers()
    api.ReleaseAvailableProviders(names, count)

    options = api.new("SessionOptions")
    messages = logged(api, options)
    api.SetOptimizedModelFilePath(options, tmp_path / "saved.onnx")
    api.session(SQUARE, options)
    assert (tmp_path / "saved.onnx").read_bytes() == SQUARE
    assert "as it was" in messages[0][1]
    assert messages[1][1].startswith(f"Roost runs the model on {roost.device().name},")


def test_an_output_is_written_where_the_caller_says_even_over_an_input(api):
    session, x, square = api.session(SQUARE), rows(), np.zeros((3, 2), np.float32)
    api.run(session, {"x": api.over(x)}, {"square": api.over(square)})
    api.run(session, {"x": api.over(x)}, {"negative": api.over(x)})
    assert_same(square, rows() ** 2)
    assert_same(x, -rows())


def test_a_run_that_fails_writes_nothing(own_api):
    api, fitting, small = own_api, np.zeros((3, 2), np.float32), np.zeros((1, 2), np.float32)
    outputs = {"square": api.over(fitting), "negative": api.over(small)}
    with fails(INVALID_ARGUMENT, r'"negative" is float32 \[3, 2\], but .* float32 \[1, 2\]'):
        api.run(api.session(SQUARE), {"x": api.over(rows())}, outputs)
    assert not fitting.any()


def test_a_cache_that_is_only_fed_back_stays_on_the_device(own_api, device):
    api, session = own_api, own_api.session_on(device, APPEND)
    past = api.over(step(0))
    with counting(device) as change:
        for value in range(1, 9):
            (past,) = api.run(session, {"past": past, "new": api.over(step(value))}, ["present"])
    assert change["plans_compiled"] > 0
    assert change["bytes_to_host"] <= crossing(device, step(0).nbytes - 1)
    assert_same(api.read(past), steps(9))


def test_io_binding(api):
    session, x, square = api.session(SQUARE), rows(), np.zeros((3, 2), np.float32)
    binding = api.new("IoBinding", "CreateIoBinding", session)
    api.BindInput(binding, "x", api.over(x))
    api.BindOutputToDevice(binding, "negative", api.host)
    api.BindOutput(binding, "square", api.over(square))
    for _ in range(2):
        x += 1
        api.SynchronizeBoundInputs(binding)
        api.RunWithBinding(session, api.new("RunOptions"), binding)
        assert_same(square, x**2)
        assert_same([api.read(value) for value in api.bound_outputs(binding)], np.stack([-x, x**2]))
    text, lengths = c_void_p(), POINTER(c_size_t)()
    count = api.get(
        "GetBoundOutputNames", binding, api.allocator, byref(text), byref(lengths), kind=c_size_t
    )
    assert (ctypes.string_at(text, 14), lengths[:count]) == (b"negativesquare", [8, 6])
    with pytest.raises(Status, match="other"):
        api.BindInput(binding, "other", api.over(x))
    api.direct("ClearBoundInputs", binding)
    with pytest.raises(Status, match=r"(?i)missing"):
        api.RunWithBinding(session, api.new("RunOptions"), binding)


def test_bound_memory_of_a_gpu_crosses_no_bus(own_api, cuda):
    api, session = own_api, own_api.session_on(cuda, SQUARE)
    ordinal = int(roost.device(cuda).name.partition(":")[2])
    place = api.new("MemoryInfo", "CreateMemoryInfo", "Cuda", 0, ordinal, 0)
    x = rows(100_000) % 100
    callers = ort.OrtValue.ortvalue_from_numpy(x, "cuda", ordinal)
    allocated = api.allocate("f4", x.shape, api.new("Allocator", "CreateAllocator", session, place))
    binding = api.new("IoBinding", "CreateIoBinding", session)
    api.BindInput(binding, "x", api.over(x, place, callers.data_ptr()))
    api.BindOutput(binding, "square", allocated)
    api.BindOutputToDevice(binding, "negative", place)
    with counting(cuda) as change:
        api.RunWithBinding(session, None, binding)
        results = api.bound_outputs(binding)
        assert all(api.get("GetTensorMutableData", value) for value in results)
    assert change["bytes_to_device"] + change["bytes_to_host"] < x.nbytes // 100

    copies = np.zeros((2, *x.shape), np.float32)
    api.CopyTensors(api.env, results, list(map(api.over, copies)), None, 2)
    assert_same(copies, np.stack([x**2, -x]))
    api.BindOutput(binding, "negative", api.over(x, place, callers.data_ptr()))
    api.RunWithBinding(session, None, binding)
    assert_same(callers.numpy(), -x)


def test_tensors_are_copied(own_api):
    copy = np.zeros((3, 2), np.float32)
    own_api.CopyTensors(own_api.env, [own_api.over(rows())], [own_api.over(copy)], None, 1)
    assert_same(copy, rows())


def test_run_async_reports_results_and_errors(api):
    options, reports = api.new("SessionOptions"), queue.Queue()
    api.SetIntraOpNumThreads(options, 2)
    callback = CALLBACK(
        lambda user, values, count, status: reports.put((user, values[:count], status))
    )
    api.handles.callback(lambda: callback)
    session = api.session(SQUARE, options)

    def run(x):
        arrays = [passed(each) for each in (["x"], [api.over(x)], ["negative"], [None])]
        api.RunAsync(session, None, *arrays[:2], 1, arrays[2], 1, arrays[3], callback, 7)
        user, values, status = reports.get(timeout=60)
        assert user == 7 and bool(values) != bool(status)
        api.check(status)
        return api.read(api.own("Value", values[0]))

    assert_same(run(rows()), -rows())
    with fails(INVALID_ARGUMENT, "float"):
        run(rows().astype("f8"))


def test_a_callback_may_release_its_session(own_api):
    api, called = own_api, threading.Event()
    session = api.get("CreateSessionFromArray", api.env, SQUARE, len(SQUARE), None)
    callback = CALLBACK(lambda *_: (api.direct("ReleaseSession", session), called.set()))
    outputs = passed([None])
    api.RunAsync(
        session, None, ["x"], [api.over(rows())], 1, ["square"], 1, outputs, callback, None
    )
    assert called.wait(60)
    assert_same(api.read(api.own("Value", outputs[0])), rows() ** 2)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # Its thread may still be inside it.


def test_terminate_stops_a_loop_and_refuses_runs_while_it_is_set(api):
    session, options = api.session(counting_loop()), api.new("RunOptions")

    def run(feed):
        values = {name: api.over(array) for name, array in feed.items()}
        return api.read(api.run(session, values, ["y"], options)[0])

    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(run, FOREVER)
        time.sleep(0.2)
        api.RunOptionsSetTerminate(options)
        for attempt in (endless.result, lambda: run(THRICE)):
            with fails(FAIL, "terminate"):
                attempt()
    api.RunOptionsUnsetTerminate(options)
    assert run(THRICE).tolist() == [3] * 4


def test_threads_share_a_session_and_a_value(api):
    session = api.session(SQUARE)
    (shared,) = api.run(session, {"x": api.over(rows())}, ["negative"])

    def work(index):
        own, common = (
            api.run(session, {"x": x}, ["square"])[0] for x in (api.over(rows(index + 1)), shared)
        )
        assert_same(api.read(own), rows(index + 1) ** 2)
        assert_same(api.read(common), rows() ** 2)
        return api.get("GetTensorMutableData", shared)

    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(work, range(64)))) == 1
