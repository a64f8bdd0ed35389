"""Weights that come from a session's options, and not from the model, in Python and in C."""

import pickle

import numpy as np
import onnx
import pytest

from c_api import FAIL, INVALID_ARGUMENT, fails
from support import assert_same, make_model, node, normal

X, WEIGHT, BIAS = normal((2, 300)), normal((300, 300), seed=1), normal((300,), seed=2)
MODEL = make_model(
    [node("MatMul", "x weight", "product"), node("Add", "product bias", "y")],
    {"x": X},
    {"y": X},
    {"weight": WEIGHT, "bias": BIAS},
)


@pytest.fixture
def path(tmp_path):
    """The model, with all of its weights in one external file."""
    path = tmp_path / "model.onnx"
    model = onnx.load_from_string(MODEL)
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def check(session, weight=WEIGHT, bias=BIAS):
    np.testing.assert_allclose(session.run(None, {"x": X})[0], X @ weight + bias, atol=0.1)


def values(runtime, *arrays):
    return [runtime.ort.OrtValue.ortvalue_from_numpy(array) for array in arrays]


def test_a_shared_initializer_replaces_the_models(either, path):
    options, (bias, unused) = either.ort.SessionOptions(), values(either, BIAS + 5, X)
    options.add_initializer("bias", bias)
    options.add_initializer("of another model", unused)
    for model in (MODEL, str(path)):
        check(either.load(model, options), bias=BIAS + 5)
    check(either.load(MODEL))


def test_external_initializers_need_no_file(either, path):
    (path.parent / "weights").unlink()
    options, given = either.ort.SessionOptions(), values(either, 2 * WEIGHT, BIAS)
    options.add_external_initializers(["weight", "bias"], given)
    check(either.load(path.read_bytes(), options), weight=2 * WEIGHT)


def test_external_files_may_be_in_memory(either, path):
    data, options = (path.parent / "weights").read_bytes(), either.ort.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["weights"], [data], [len(data)])
    check(either.load(path.read_bytes(), options))


@pytest.mark.parametrize(
    ("name", "array"), [("absent", BIAS), ("bias", BIAS[:3]), ("bias", BIAS.astype(np.int32))]
)
def test_an_external_initializer_must_fit(either, path, name, array):
    options, given = either.ort.SessionOptions(), values(either, array)
    options.add_external_initializers([name], given)
    with pytest.raises(either.errors.Fail):
        either.load(str(path), options)


def test_a_short_file_and_a_damaged_model_are_refused(ours, path):
    options = ours.ort.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["weights"], [bytes(8)], [8])
    with pytest.raises(ours.errors.Fail, match=r'"weight".* 360000 bytes are needed .* but 8 were'):
        ours.load(path, options)
    with pytest.raises(ours.errors.InvalidProtobuf):
        ours.load(MODEL[:-99], options)


def test_they_travel_with_a_pickled_session(ours):
    options = ours.ort.SessionOptions()
    options.add_initializer("bias", ours.value(BIAS + 5))
    session = ours.load(MODEL, options)
    copy = pickle.loads(pickle.dumps(session))
    assert_same(copy.run(None, {"x": X})[0], session.run(None, {"x": X})[0])
    check(copy, bias=BIAS + 5)


def test_a_session_keeps_its_own_copy(ours):
    options, bias = ours.ort.SessionOptions(), BIAS + 5
    options.add_initializer("bias", ours.ort.OrtValue.ortvalue_from_numpy(bias))
    session = ours.load(MODEL, options)
    bias[:] = 0
    check(session, bias=BIAS + 5)


@pytest.mark.parametrize("name", ["weights", "symbolic", "hard"])
@pytest.mark.parametrize("way", ["path", "bytes", "supplied"])
def test_the_optimized_model_never_overwrites_external_data(ours, path, name, way):
    data, options = path.parent / "weights", ours.ort.SessionOptions()
    before = data.read_bytes()
    (path.parent / "symbolic").symlink_to(data)
    (path.parent / "hard").hardlink_to(data)
    options.optimized_model_filepath = str(path.parent / name)
    if way == "bytes":
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(path.parent))
    if way == "supplied":
        options.add_external_initializers(["weight", "bias"], values(ours, WEIGHT, BIAS))
    with pytest.raises(ours.errors.Fail, match="would overwrite the model's external data"):
        ours.load(path.read_bytes() if way == "bytes" else path, options)
    assert data.read_bytes() == before


def check_in_c(api, session, weight=WEIGHT, bias=BIAS):
    (y,) = api.run(session, {"x": api.over(X)}, ["y"])
    np.testing.assert_allclose(api.read(y), X @ weight + bias, atol=0.1)


def test_in_c_a_shared_initializer_replaces_the_models(api, path):
    options, bias = api.new("SessionOptions"), api.over(BIAS + 5)
    api.AddInitializer(options, "bias", bias)
    api.AddInitializer(options, "of another model", api.over(X))
    with fails(INVALID_ARGUMENT):
        api.AddInitializer(options, "bias", bias)
    for model in (MODEL, path):
        clone = api.new("SessionOptions", "CloneSessionOptions", options)
        check_in_c(api, api.session(model, clone), bias=BIAS + 5)


def test_in_c_external_initializers_are_copied_by_the_session(api, path):
    (path.parent / "weights").unlink()
    options, weight = api.new("SessionOptions"), 2 * WEIGHT
    api.AddExternalInitializers(options, ["weight", "bias"], [api.over(weight), api.over(BIAS)], 2)
    session = api.session(path.read_bytes(), options)
    weight[:] = 0
    check_in_c(api, session, weight=2 * WEIGHT)


def test_in_c_external_files_may_be_in_memory(api, path):
    data, options = np.fromfile(path.parent / "weights", np.uint8), api.new("SessionOptions")
    api.AddExternalInitializersFromFilesInMemory(
        options, ["weights"], [data.ctypes.data], np.uint64([data.size]), 1
    )
    session = api.session(path.read_bytes(), options)
    data[:] = 0
    check_in_c(api, session)


@pytest.mark.parametrize(("name", "array"), [("absent", BIAS), ("bias", BIAS[:3])])
def test_in_c_an_external_initializer_must_fit(api, path, name, array):
    options = api.new("SessionOptions")
    api.AddExternalInitializers(options, [name], [api.over(array)], 1)
    with fails(FAIL):
        api.session(path, options)


def test_in_c_strings_are_no_initializer_and_external_data_is_not_overwritten(own_api, path):
    api, options = own_api, own_api.new("SessionOptions")
    with fails(INVALID_ARGUMENT, "a tensor of numbers"):
        api.AddInitializer(options, "bias", api.tensor(np.array(["rook"])))
    api.SetOptimizedModelFilePath(options, path.parent / "weights")
    with fails(FAIL, "would overwrite"):
        api.session(path, options)
    check_in_c(api, api.session(path))
