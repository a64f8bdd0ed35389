"""roost.onnxruntime's sessions behave as onnxruntime's do."""

import inspect
import pickle
import queue

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import roost
import roost.onnxruntime as ort
from runtimes import CPU, CUDA, SQUARE, identity, identity_of_type, rows
from subgraphs import body
from support import INTEGERS, assert_same, make_model, node, normal, relative_error

FLOAT = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])


def described(values):
    return [(value.name, value.type, value.shape) for value in values]


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue"])
def test_methods_take_the_same_arguments(name):
    def arguments(function):
        given = inspect.signature(function).parameters.values()
        return [(each.name, each.default) for each in given if each.kind != each.KEYWORD_ONLY]

    for method, function in inspect.getmembers(getattr(ort, name), inspect.isfunction):
        if method == "to_dlpack":  # Only the extension's OrtValue has it, with no signature.
            continue
        if not method.startswith("_") or (name, method) == ("InferenceSession", "__init__"):
            real = arguments(getattr(getattr(onnxruntime, name), method))
            assert arguments(function) == real[: len(arguments(function))], method


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enums_have_the_same_members(name):
    real = getattr(onnxruntime, name).__members__
    assert getattr(ort, name).__members__ == {key: int(value) for key, value in real.items()}


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(name):
    real, options = getattr(onnxruntime, name)(), getattr(ort, name)()
    for key in dir(real):
        if not key.startswith("_") and not callable(value := getattr(real, key)):
            assert getattr(options, key) == getattr(value, "value", value), key


def test_options_keep_their_entries(either):
    options, run_options = either.ort.SessionOptions(), either.ort.RunOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = either.ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("rows", 3)
    run_options.add_run_config_entry("a", "b")
    session = either.load(SQUARE, options)
    kept = session.get_session_options()
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert run_options.get_run_config_entry("a") == "b"
    assert session.get_inputs()[0].shape == [3, 2]
    assert_same(session.run(None, {"x": rows()}, run_options)[0], rows() ** 2)
    with pytest.raises(RuntimeError, match="missing"):
        options.get_session_config_entry("missing")
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


@pytest.mark.parametrize(
    "model",
    [
        *(identity(dtype, [2]) for dtype in [*INTEGERS, "f2", "f4", "f8", bool, object]),
        *(identity(dtype, [2]) for dtype in [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]),
        *(identity("f4", shape) for shape in [None, [], ["batch", None, 2]]),
        identity_of_type(helper.make_sequence_type_proto(FLOAT)),
        identity_of_type(helper.make_optional_type_proto(FLOAT)),
        identity_of_type(helper.make_optional_type_proto(helper.make_sequence_type_proto(FLOAT))),
    ],
    ids=lambda _: "model",
)
def test_inputs_and_outputs_are_described_alike(model):
    real, session = (each.InferenceSession(model, providers=[CPU]) for each in (onnxruntime, ort))
    assert described(session.get_inputs()) == described(real.get_inputs())
    assert described(session.get_outputs()) == described(real.get_outputs())
    assert str(session.get_inputs()[0]) == str(real.get_inputs()[0])


def described_outputs(nodes, shape, declared=None, weights=None, options=lambda _: None):
    """By onnxruntime, and by Roost."""
    model = make_model(nodes, {"x": (np.float32, shape)}, {"y": (np.float32, declared)}, weights)
    sessions = (each.InferenceSession(model, options(each), [CPU]) for each in (onnxruntime, ort))
    return [described(session.get_outputs()) for session in sessions]


MATMUL = [node("MatMul", "x w", "y")], {"w": np.ones((4, 3), np.float32)}
CONV = [node("Conv", "x w", "y", strides=[2, 2])], {"w": np.ones((8, 3, 3, 3), np.float32)}
CLAMPED = [node("Slice", "x zero three", "y")], {"zero": [0], "three": [3]}


@pytest.mark.parametrize(
    ("graph", "shape", "declared"),
    [
        (MATMUL, ["batch", None, 4], None),
        (MATMUL, ["batch", 5, 4], [None, None, None]),
        (MATMUL, ["batch", 5, 4], ["p", "q", "r"]),
        (MATMUL, ["batch", 5, 4], [1, 5, None]),
        (MATMUL, None, None),
        (CONV, ["batch", 3, "height", "width"], None),
        (CONV, [1, 3, 9, 9], None),
        (CLAMPED, ["rows", 2], None),
        (([node("Concat", "x x", "y", axis=0)], {}), ["rows", 4], None),
        (([node("Transpose", "x", "y")], {}), ["rows", "columns"], None),
    ],
)
def test_what_an_output_leaves_out_is_inferred(graph, shape, declared):
    expected, found = described_outputs(graph[0], shape, declared, graph[1])
    assert found == expected


def test_inference_follows_overridden_axes():
    def options(runtime):
        options = runtime.SessionOptions()
        options.add_free_dimension_override_by_name("side", 9)
        return options

    expected, found = described_outputs(CONV[0], [1, 3, "side", "side"], None, CONV[1], options)
    assert found == expected == [("y", "tensor(float)", [1, 8, 4, 4])]


def test_an_output_with_no_type_gets_one(either):
    model = onnx.load_from_string(
        make_model([node("Shape", "x", "y")], {"x": (np.float32, ["rows", 4])}, {"y": np.int64})
    )
    model.graph.output[0].ClearField("type")
    outputs = either.load(model.SerializeToString()).get_outputs()
    assert described(outputs) == [("y", "tensor(int64)", [2])]


def test_objects_stand_for_their_strings(either):
    session = either.load(identity(object, None))
    objects = [[1, 2.5, None], [b"a", "é", float("nan")]]
    for given in (objects, np.array(objects, object), np.array(objects, object).T.copy().T):
        (strings,) = session.run(None, {"x": given})
        assert strings.tolist() == [["1", "2.5", "None"], ["b'a'", "é", "nan"]]
    with pytest.raises(either.errors.InvalidArgument):
        either.load(SQUARE).run(None, {"x": rows().astype(object)})


def test_metadata(either):
    assert either.load(SQUARE).get_modelmeta().version == 2**63 - 1
    model = onnx.load_from_string(SQUARE)
    model.producer_name, model.domain, model.doc_string = "maker", "org.example", "about"
    model.model_version, model.graph.doc_string = 7, "squares"
    helper.set_model_props(model, {"character": "a\n鳥", "empty": ""})
    meta = either.load(model.SerializeToString()).get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description) == ("maker", "org.example", "about")
    assert (meta.version, meta.graph_name, meta.graph_description) == (7, "test", "squares")
    assert meta.custom_metadata_map == {"character": "a\n鳥", "empty": ""}


def test_a_model_is_a_path_or_bytes(either, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(SQUARE)
    for source, known in [(path, str(path)), (str(path), str(path)), (SQUARE, None)]:
        session = either.load(source)
        assert (session._model_path, session._providers) == (known, either.providers)
        assert_same(session.run(["negative"], {"x": rows()})[0], -rows())


@pytest.mark.parametrize("names", [None, [], ["square", "negative"], ("square", "negative")])
def test_run_returns_a_list_of_arrays(either, names):
    results = either.load(SQUARE).run(names, {"x": rows()})
    assert [type(each) for each in (results, *results)] == [list, np.ndarray, np.ndarray]
    assert_same(results[0], rows() ** 2)
    assert_same(results[1], -rows())


@pytest.mark.parametrize(
    ("dtype", "given"),
    [
        ("f4", [1, 2]),
        ("f4", [[1.5], [2]]),
        ("f4", []),
        ("f4", [np.float32([1, 2]), np.float32([3, 4])]),
        ("i4", [1, 2]),
        (bool, [1, 0]),
        ("i8", np.array(7)),
        ("f4", rows().T),
        ("f4", rows(0)),
        (object, ["rook", "鳥"]),
        (object, np.array([["rook"], ["crow"]])),
    ],
)
def test_feeds(either, dtype, given):
    (result,) = either.load(identity(dtype)).run(None, {"x": given})
    assert (type(result), result.dtype) == (np.ndarray, dtype)
    assert result.flags.writeable and result.flags.c_contiguous
    assert (result.shape, result.tolist()) == (np.shape(given), np.asarray(given).tolist())


@pytest.mark.parametrize("given", [2, 2.0, np.float32(2)])
def test_numbers_are_scalars(ours, given):
    assert_same(ours.load(identity("f4")).run(None, {"x": given})[0], np.array(2, np.float32))


def test_sequences_are_lists(either):
    session = either.load(identity_of_type(helper.make_sequence_type_proto(FLOAT)))
    (result,) = session.run(None, {"x": list(rows())})
    assert type(result) is list
    assert all(type(part) is np.ndarray and part.flags.writeable for part in result)
    assert_same(result, rows())


def test_an_empty_optional_is_none(either):
    session = either.load(identity_of_type(helper.make_optional_type_proto(FLOAT)))
    assert session.run(None, {"x": None}) == [None]
    assert_same(session.run(None, {"x": rows()[0]})[0], rows()[0])


def test_an_initializer_that_is_an_input_can_be_overridden(either):
    x = rows()[0]
    session = either.load(
        make_model([node("Add", "x b", "y")], {"x": x, "b": x}, {"y": x}, {"b": x})
    )
    assert described(session.get_inputs()) == [("x", "tensor(float)", [2])]
    assert described(session.get_overridable_initializers()) == [("b", "tensor(float)", [2])]
    assert session.run(None, {"x": x})[0].tolist() == [2, 4]
    assert session.run(None, {"x": x, "b": 10 * x})[0].tolist() == [11, 22]


def test_none_leaves_an_input_out(either):
    x = rows()[0]
    inputs = {"x": x, "b": x, "unread": (np.int64, ["n", 2])}
    session = either.load(make_model([node("Add", "x b", "y")], inputs, {"y": x}, {"b": x}))
    feed = {"x": x, "b": None, "unread": None, "unknown": None}
    assert session.run(None, feed)[0].tolist() == [2, 4]
    with pytest.raises((either.errors.Fail, either.errors.InvalidArgument), match=r"(?i)missing"):
        session.run(None, feed | {"x": None})


@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (2,)])
def test_a_scalar_input_takes_any_shape(either, shape):
    scalar, given = (np.float32, []), np.full(shape, 3, np.float32)
    session = either.load(make_model([node("Neg", "x", "y")], {"x": scalar}, {"y": scalar}))
    assert_same(session.run(None, {"x": given})[0], np.asarray(-given))
    assert session.get_inputs()[0].shape == []


def test_ops_that_need_a_scalar_take_one_of_shape_1(either):
    def branch(op):
        return body([node(op, "clipped", "z")], {}, {"z": np.float32})

    nodes = [
        node("Range", "zero limit one", "range"),
        node("Clip", "range low", "clipped"),
        node("If", "keep", "y", then_branch=branch("Identity"), else_branch=branch("Neg")),
    ]
    inputs = {"limit": (np.float32, []), "low": (np.float32, []), "keep": (bool, [])}
    weights = {"zero": np.float32(0), "one": np.float32(1)}
    session = either.load(make_model(nodes, inputs, {"y": np.float32}, weights))
    feed = {"limit": np.float32([3]), "low": np.float32([1]), "keep": np.array([False])}
    assert session.run(None, feed)[0].tolist() == [-1, -1, -2]


def test_editing_a_description_leaves_the_session_alone(either):
    session = either.load(SQUARE)
    for describe in (session.get_inputs, session.get_outputs):
        describe()[0].shape[0] = 5
        assert describe()[0].shape == ["rows", 2]
    session.get_modelmeta().custom_metadata_map["key"] = "value"
    assert session.get_modelmeta().custom_metadata_map == {}
    assert len({*session.get_inputs(), *session.get_outputs()}) == 3


def test_external_data_may_lie_in_a_folder_of_its_own(either, tmp_path):
    weight = normal((300, 2))
    model = make_model([node("Add", "x w", "y")], {"x": weight}, {"y": weight}, {"w": weight})
    path, folder = tmp_path / "model.onnx", tmp_path / "data"
    onnx.save(onnx.load_from_string(model), path, save_as_external_data=True, location="w.bin")
    folder.mkdir()
    (tmp_path / "w.bin").rename(folder / "w.bin")
    options = either.ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(folder))
    for source in (path, path.read_bytes()):
        assert_same(either.load(source, options).run(None, {"x": weight})[0], 2 * weight)


def test_deterministic_compute_repeats_the_first_answer(either):
    x, w = normal((24, 2048)), normal((2048, 96), seed=1)
    nodes = [node("MatMul", "x w", "z"), node("Softmax", "z", "y")]
    model = make_model(nodes, {"x": (np.float32, ["n", 2048])}, {"y": np.float32}, {"w": w / 45})
    options = either.ort.SessionOptions()
    options.use_deterministic_compute = True
    session = either.load(model, options)
    assert len({session.run(None, {"x": x})[0].tobytes() for _ in range(300)}) == 1


def test_a_dicts_keys_may_name_the_outputs(either):
    (negative,) = either.load(SQUARE).run({"negative": None}.keys(), {"x": rows()})
    assert_same(negative, -rows())


@pytest.mark.parametrize(
    ("names", "feed", "error", "word"),
    [
        (None, {"x": rows().astype("f8")}, "InvalidArgument", "float"),
        (None, {"x": rows().T}, "InvalidArgument", "x"),
        (None, {"x": rows().ravel()}, "InvalidArgument", "x"),
        (None, {"x": rows(), "extra": rows()}, "InvalidArgument", "extra"),
        (["other"], {"x": rows()}, "InvalidArgument", "other"),
        (None, {}, ValueError, "x"),
        (None, {"y": rows()}, ValueError, "x"),
        (None, {"x": [[1, 2], [3]]}, RuntimeError, "input"),
        ("square", {"x": rows()}, TypeError, "square"),
    ],
)
def test_a_bad_call_raises_the_same_type(either, names, feed, error, word):
    session = either.load(SQUARE)
    kind = getattr(either.errors, error) if isinstance(error, str) else error
    with pytest.raises(kind, match=word):
        session.run(names, feed)
    assert_same(session.run(None, {"x": rows()})[1], -rows())


@pytest.mark.parametrize(
    ("op", "other", "error"),
    [("Gather", np.int64([5]), "InvalidArgument"), ("MatMul", rows(), "Fail")],
)
def test_a_failed_run_raises_the_same_type(either, op, other, error):
    model = make_model([node(op, "x z", "y")], {"x": "f4", "z": other.dtype}, {"y": "f4"})
    with pytest.raises(getattr(either.errors, error)):
        either.load(model).run(None, {"x": rows(), "z": other})


@pytest.mark.parametrize(
    ("model", "error"),
    [
        ("no-such-model.onnx", "NoSuchFile"),
        (b"\xff" * 16, "InvalidProtobuf"),
        (SQUARE[:30], "InvalidProtobuf"),
        (b"", "InvalidArgument"),
        (make_model([node("Unheard", "x", "y")], {"x": "f4"}, {"y": "f4"}), "InvalidGraph"),
        (3, TypeError),
    ],
    ids=["missing", "noise", "truncated", "empty", "unknown-op", "number"],
)
def test_a_bad_model_raises_the_same_type(either, model, error):
    with pytest.raises(getattr(either.errors, error) if isinstance(error, str) else error):
        either.load(model)


def test_terminate_refuses_runs_while_it_is_set(either):
    session, options = either.load(SQUARE), either.ort.RunOptions()
    options.terminate = True
    with pytest.raises(either.errors.Fail, match="terminate"):
        session.run(None, {"x": rows()}, options)
    options.terminate = False
    assert_same(session.run(None, {"x": rows()}, options)[1], -rows())


def test_run_async_reports_results_and_errors(either):
    options = either.ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, reports, x = either.load(SQUARE, options), queue.Queue(), rows()
    session.run_async(["negative"], {"x": x}, lambda *report: reports.put(report), "tag")
    (result,), tag, error = reports.get(timeout=60)
    assert (result.tolist(), tag, error) == ((-x).tolist(), "tag", "")
    session.run_async(["negative"], {"x": x.astype("f8")}, lambda *report: reports.put(report), 2)
    results, tag, error = reports.get(timeout=60)
    assert (results, tag) == ([], 2) and "float" in error


def test_a_subclass_may_use_any_name(either):
    class Counting(either.ort.InferenceSession):
        def __init__(self, model):
            self._load = self._session = self._outputs = self.calls = 0
            super().__init__(model, providers=either.providers)

        def run(self, *arguments):
            self.calls += 1
            return super().run(*arguments)

    session = Counting(SQUARE)
    assert_same(session.run(None, {"x": rows()})[1], -rows())
    assert (session.calls, session._session, session._outputs) == (1, 0, 0)


def test_a_session_can_be_pickled(ours, tmp_path):
    (tmp_path / "model.onnx").write_bytes(SQUARE)
    for source in (SQUARE, tmp_path / "model.onnx"):
        session = ours.load(source, ort.SessionOptions(intra_op_num_threads=1), outputs="device")
        session.label = "mine"
        copy = pickle.loads(pickle.dumps(session))
        assert (copy.label, copy.get_providers()) == ("mine", ours.providers)
        assert copy.get_session_options().intra_op_num_threads == 1
        assert_same(copy.run(None, {"x": rows()})[1].numpy(), -rows())


def test_set_providers_moves_the_session(either):
    session = either.ort.InferenceSession(SQUARE, providers=[(CPU, {})])
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})
    session.set_providers(either.providers, [{}] * len(either.providers))
    assert session.get_providers() == either.providers
    assert set(either.providers) <= set(either.ort.get_available_providers())
    assert_same(session.run(None, {"x": rows()})[1], -rows())


def test_a_provider_that_cannot_be_had_is_passed_over_aloud(either):
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider"):
        session = either.ort.InferenceSession(
            SQUARE, providers=["CoreMLExecutionProvider", *either.providers]
        )
    assert session.get_providers() == either.providers


def test_a_missing_gpu_is_named_and_can_be_an_error():
    providers, options = [(CUDA, {"device_id": 99})], ort.SessionOptions()
    with pytest.warns(UserWarning, match='"cuda:99" is not available'):
        assert ort.InferenceSession(SQUARE, options, providers).get_providers() == [CPU]
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.EPFail, match="cuda:99"):
        ort.InferenceSession(SQUARE, options, providers)


@pytest.mark.parametrize(
    ("providers", "options"), [([3], None), ([CPU], [{}, {}]), ([CUDA], [{"device_id": "first"}])]
)
def test_malformed_providers_are_refused(providers, options):
    with pytest.raises(ValueError, match=r"provider|device_id"):
        ort.InferenceSession(SQUARE, None, providers, options)


def test_with_no_providers_the_best_device_is_taken():
    (result,) = ort.InferenceSession(SQUARE, outputs="device").run(["square"], {"x": rows()})
    assert result.device == roost.device()
    assert ort.get_device() == ("CPU" if result.device.name == "cpu" else "GPU")


def test_thread_counts_reach_the_engine():
    def threads(**options):
        return ort.InferenceSession(
            SQUARE, ort.SessionOptions(**options), [CPU]
        )._sess.setup.threads

    ort.set_global_thread_pool_sizes(3, 1)
    asked = [threads(intra_op_num_threads=1), threads(), threads(use_per_session_threads=False)]
    ort.set_global_thread_pool_sizes(0, 0)
    assert asked == [1, 0, 3]


def test_tf32_is_on_unless_it_is_turned_off(cuda, pytestconfig):
    if pytestconfig.getoption("--as") in ("sm_61", "sm_75"):
        pytest.skip("that architecture has no tf32")
    x, w = normal((256, 256)), normal((256, 256), seed=1)
    model = make_model([node("MatMul", "x w", "y")], {"x": x}, {"y": x}, {"w": w})
    errors = {}
    for given in ({"cudnn_conv_algo_search": "HEURISTIC"}, {"use_tf32": 0}):
        session = ort.InferenceSession(model, providers=[(CUDA, given)])
        options = session.get_provider_options()[CUDA]
        assert options["device_id"] == "0"
        errors[options["use_tf32"]] = relative_error(session.run(None, {"x": x})[0], x @ w)
    assert errors["0"] < 1e-5 < errors["1"] < 2e-3


def test_what_onnxruntime_would_compute_on_the_cpu_keeps_all_of_float32(cuda):
    x, w = normal((256, 256)), normal((256, 256), seed=1)
    plain = node("MatMul", "x w", "y")
    linear = {"coefficients": w.T.ravel(), "targets": 256, "domain": "ai.onnx.ml"}
    for op, providers in (plain, None), (node("LinearRegressor", "x", "y", **linear), [CUDA]):
        model = make_model([op], {"x": x}, {"y": x}, {"w": w})
        session = ort.InferenceSession(model, providers=providers)
        assert session.get_providers()[0] == CUDA
        assert relative_error(session.run(None, {"x": x})[0], x @ w) < 1e-6


def test_the_optimized_model_is_the_model_as_it_was(tmp_path):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    for source, target in [(SQUARE, first), (first, second), (second, second)]:
        with pytest.warns(UserWarning, match="as it was"):
            ort.InferenceSession(source, ort.SessionOptions(optimized_model_filepath=str(target)))
        assert target.read_bytes() == SQUARE
