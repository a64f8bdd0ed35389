"""Weights that come from SessionOptions, and not from the model."""

import pickle

import numpy as np
import onnx
import pytest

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
    with pytest.raises(ours.errors.Fail, match=r'"weight" needs 360000 bytes .* but 8 were'):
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
