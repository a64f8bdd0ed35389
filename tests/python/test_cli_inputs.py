"""Input files as people save them, and models on the hub."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import roost
from cli_support import X, Y, small_model
from roost._cli import input_files
from support import assert_same, make_model, node

CASES = Path(__file__).parents[1] / "cases"


def save_pb(path, array, name=""):
    Path(path).write_bytes(numpy_helper.from_array(array, name).SerializeToString())


def save_json(path, value, encoding="utf-8"):
    Path(path).write_text(json.dumps(value), encoding=encoding)


WRITERS = {
    "x=x.npy": lambda: np.save("x.npy", X),
    "x.npy": lambda: np.save("x.npy", X),
    "lr=0.1.npy": lambda: np.save("lr=0.1.npy", X),
    "x=lr=0.1.npy": lambda: np.save("lr=0.1.npy", X),
    "x=doubles.npy": lambda: np.save("doubles.npy", X.astype(np.float64)),
    "x=fortran.npy": lambda: np.save("fortran.npy", np.asfortranarray(X)),
    "x=big-endian.npy": lambda: np.save("big-endian.npy", X.astype(">f4")),
    "x.npz": lambda: np.savez("x.npz", x=X),
    "unnamed.npz": lambda: np.savez_compressed("unnamed.npz", X),
    "x=other.npz": lambda: np.savez("other.npz", pixels=X),
    "x.pb": lambda: save_pb("x.pb", X, "x"),
    "x=other.pb": lambda: save_pb("other.pb", X, "pixels"),
    ".": lambda: save_pb("input_0.pb", X),
    "x.json": lambda: save_json("x.json", {"x": X.tolist()}),
    "x=LIST.JSON": lambda: save_json("LIST.JSON", X.tolist()),
    "notepad.json": lambda: save_json("notepad.json", {"x": X.tolist()}, "utf-8-sig"),
    "powershell.json": lambda: save_json("powershell.json", {"x": X.tolist()}, "utf-16"),
}


@pytest.mark.parametrize("source", WRITERS)
def test_run_reads_inputs_and_saves_outputs(shell, device, source):
    WRITERS[source]()
    shell(f"run model.onnx --device {device} --input {source} --save y.npz")
    np.testing.assert_allclose(np.load("y.npz")["y"], Y, rtol=1e-5, atol=1e-6)


def test_a_folder_of_test_data(shell, device):
    case = CASES / "int64_div_and_mod"
    Path("case").symlink_to(case)
    shell(f"run case/model.onnx --device {device} --input case/test_data_set_0 --save y.npz")
    for index, result in enumerate(np.load("y.npz").values()):
        expected = onnx.load_tensor(case / f"test_data_set_0/output_{index}.pb")
        assert_same(result, numpy_helper.to_array(expected))


def identity(dtype):
    model = make_model([node("Identity", "x", "y")], {"x": (dtype, ["n"])}, {"y": dtype})
    Path("model.onnx").write_bytes(model)


def test_rounding_an_input_is_noted(shell):
    identity(np.float32)
    np.save("x.npy", [0.1])
    assert "rounded from float64 to float32" in shell("run model.onnx --input x.npy").err


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (np.int32, [1.0, -2]),
        (np.int64, [2**62 + 1]),
        (np.uint64, [2**63 + 1, 1]),
        (bool, [0, 1]),
        (np.float32, []),
        (object, ["é", "b"]),
        (ml_dtypes.bfloat16, [1.5, -3]),
        (ml_dtypes.float8_e4m3fn, [1.5, -3]),
        (ml_dtypes.float8_e5m2, [1.5, -3]),
    ],
)
def test_saved_outputs_serve_as_inputs(shell, dtype, values):
    identity(dtype)
    save_json("x.json", values)
    shell("run model.onnx --input x.json --save first.npz")
    shell("run model.onnx --input x=first.npz --save second.npz")
    result = np.load("second.npz")["y"]
    assert (result.view(dtype) if result.dtype.kind == "V" else result).tolist() == values


@pytest.mark.parametrize(
    ("dtype", "text", "cause"),
    [
        (np.int64, "[1.5]", "cannot hold 1.5"),
        (np.uint8, "[1, 256]", "cannot hold 256"),
        (bool, "[2]", "cannot hold 2"),
        (np.float16, "[1e9]", "cannot hold 1000000000"),
        (np.float32, "[1, null]", "holds None"),
        (np.float32, '["1,5"]', "holds '1,5'"),
        (np.float32, "[[1], [2, 3]]", "inhomogeneous"),
        (np.float32, '{"x": [1], "x": [2]}', "twice"),
        (np.float32, '{"z": [1]}', '"z"'),
        (np.float32, "[1, 2,]", "not JSON"),
        (np.float32, "{}", "no input"),
        (np.float32, "[" * 100_000, "x.json"),
        (object, "[1]", "takes strings"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_value_that_does_not_fit_is_refused(shell, dtype, text, cause):
    identity(dtype)
    Path("x.json").write_text(text)
    assert cause in shell("run model.onnx --input x.json", status=1).err


@pytest.mark.parametrize("name", ["junk.npy", "junk.npz", "junk.json", "junk.pb", "junk.csv"])
@pytest.mark.parametrize("text", ["", "[not what the name says", "PK"])
def test_a_damaged_file_is_named(shell, name, text):
    Path(name).write_text(text)
    assert name in shell(f"run model.onnx --input {name}", status=1).err


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float32, np.int16, np.uint8, ml_dtypes.float8_e5m2]
)
def test_a_bfloat16_file_is_converted(shell, dtype):
    identity(dtype)
    np.save("x.npy", np.array([1, 2, 5], ml_dtypes.bfloat16))
    assert "as bfloat16" in shell("run model.onnx --input x.npy --save y.npz").err
    assert np.load("y.npz")["y"].tolist() == [1, 2, 5]


@pytest.mark.parametrize("dtype", [np.uint8, bool, np.float32, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (ml_dtypes.float8_e4m3fn, "does not name"),
        (ml_dtypes.int4, "does not name"),
        ("V4", "does not name"),
        (ml_dtypes.float8_e5m2, "cannot read float8_e5m2"),
        ([("a", "f2")], "records"),
    ],
)
def test_elements_of_an_unknown_type_are_refused(shell, dtype, saved, cause):
    identity(dtype)
    np.save("x.npy", np.zeros(3, saved))
    assert cause in shell("run model.onnx --input x.npy", status=1).err


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_numpy_file_that_is_cut_or_changed_gets_one_line(tmp_path, save):
    path = tmp_path / ("x.npy" if save is np.save else "x.npz")
    save(path, X)
    whole, declared = path.read_bytes(), {"x": roost.ValueInfo("x", X.dtype, None)}
    cut = [whole[:at] for at in range(len(whole))]
    changed = [
        whole[:at] + bytes([whole[at] ^ bits]) + whole[at + 1 :]
        for at in range(len(whole) - X.nbytes * (save is np.save))  # A .npy has no checksum.
        for bits in (0x03, 0x55, 0x80)
    ]
    for data in cut + changed:
        path.write_bytes(data)
        try:
            (array,) = input_files.read(f"x={path}", declared, "--input").values()
        except roost.Error as error:
            assert path.name in str(error) and "\n" not in str(error)
        else:
            assert data in changed and array.size == X.size


@pytest.mark.parametrize("given", ["--shape n=5", "--shape a=5x2", "--input a=a.npy"])
def test_a_named_axis_has_one_size_in_all_inputs(shell, given):
    inputs = {"a": (np.float32, ["n", 2]), "b": (np.float32, ["n", 3])}
    model = make_model([node("Concat", "a b", "y", axis=1)], inputs, {"y": np.float32})
    Path("model.onnx").write_bytes(model)
    np.save("a.npy", np.ones((5, 2), np.float32))
    assert shell.json(f"run model.onnx {given}")["outputs"]["y"]["shape"] == [5, 5]
    assert "NAME=FILE" in shell("run model.onnx --input a.npy", status=1).err


@pytest.fixture
def hub(shell, monkeypatch):
    """A client that links files into a cache as the real one does, and the list of its requests."""
    model = onnx.load_from_string(small_model())
    Path("remote/onnx").mkdir(parents=True)
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(model, "remote/onnx/model.onnx", **options)
    requests = []

    def download(repo, file, revision):
        requests.append((repo, file, revision))
        blob, link = Path("cache/blobs", str(len(requests))), Path("cache/snapshots/c0ffee", file)
        for path in (blob, link):
            path.parent.mkdir(parents=True, exist_ok=True)
        blob.write_bytes(Path("remote", file).read_bytes())
        link.symlink_to(blob.absolute())
        return str(link)

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    return requests


def test_a_hub_model_brings_its_external_data_from_the_same_commit(shell, hub):
    np.save("x.npy", X)
    shell("run hf://owner/repo@v1/onnx/model.onnx --input x.npy --save y.npz")
    np.testing.assert_allclose(np.load("y.npz")["y"], Y, rtol=1e-5, atol=1e-6)
    assert hub == [
        ("owner/repo", "onnx/model.onnx", "v1"),
        ("owner/repo", "onnx/weights.bin", "c0ffee"),
    ]


def test_onnxruntime_reads_a_hub_model_too(shell, hub):
    assert shell.json("compare hf://owner/repo/onnx/model.onnx")["agree"]


def test_a_hub_model_cannot_ask_for_files_outside_its_folder(shell, hub):
    model = onnx.load("remote/onnx/model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    Path("remote/onnx/model.onnx").write_bytes(model.SerializeToString())
    assert "outside" in shell("run hf://owner/repo/onnx/model.onnx", status=1).err
    assert len(hub) == 1


def test_a_failed_download_is_named(shell, hub):
    Path("remote/onnx/weights.bin").unlink()
    printed = shell("run hf://owner/repo/onnx/model.onnx", status=1)
    assert 'cannot get "onnx/weights.bin" from owner/repo' in printed.err


def test_the_hub_client_is_asked_for_by_name(shell, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install huggingface_hub" in shell("run hf://a/b/c.onnx", status=1).err
