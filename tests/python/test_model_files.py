"""The reader: every way to store a model loads, and every bad file is refused by name."""

import gzip
import hashlib
import io
import os
import pickle
import struct
import tarfile
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import roost
from roost._testing import compile_for_cuda
from support import declare, make_model, node, normal, reference_session

X = normal((2, 3))
WEIGHT = normal((2, 3), seed=1)


def adder():
    """y = x + w"""
    return onnx.load_from_string(
        make_model([node("Add", "x w", "y")], {"x": X}, {"y": X}, {"w": WEIGHT})
    )


def with_nodes(*nodes, opset=20):
    return onnx.load_from_string(make_model(nodes, {"x": X}, {"y": X}, opset=opset))


def load(model):
    is_proto = isinstance(model, onnx.ModelProto)
    return roost.Session(model.SerializeToString() if is_proto else model, "cpu")


def assert_refused(model, message):
    with pytest.raises(roost.Error, match=message):
        load(model)


def assert_gives(model, expected):
    np.testing.assert_allclose(load(model).run({"x": X})[0].numpy(), expected, rtol=1e-6)


def assert_holds(tensor, expected):
    graph = helper.make_graph([], "g", [], [onnx.ValueInfoProto(name="w")], [tensor])
    result = load(helper.make_model(graph)).run({})[0].numpy()
    np.testing.assert_array_equal(result.astype(np.float64), expected.astype(np.float64))


def zip_archive(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, b"data")
    return buffer.getvalue()


def tar_archive():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return buffer.getvalue()


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 90405214\n"
OTHER_FILES = {
    "empty": b"",
    "Git LFS pointer": LFS_POINTER,
    "HTML": b"\n<!DOCTYPE html><html><body>Not found</body></html>",
    "JSON": b'{"error": "Entry not found"}',
    "text file": b"Entry not found",
    "zip archive": zip_archive("model.onnx"),
    "PyTorch checkpoint": zip_archive("archive/data.pkl"),
    "gzip archive": gzip.compress(b"data"),
    "tar archive": tar_archive(),
    "safetensors": struct.pack("<Q", 8) + b'{"a":{}}',
    "pickle": pickle.dumps({"weight": [1.0]}, protocol=2),
    "GGUF": b"GGUF\3\0\0\0",
    "own .ort format": b"\x14\0\0\0ORTM",
    "not an ONNX model": bytes(range(255, 0, -1)),
}


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_another_kind_of_file_is_named(kind, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(OTHER_FILES[kind])
    assert_refused(path, f'model.onnx": .*{kind}')
    assert_refused(OTHER_FILES[kind], kind)


def test_a_producer_may_be_named_like_another_format():
    model = adder()
    model.producer_name = "ORTModule"
    (y,) = roost.Session(model.SerializeToString(), "cpu").run({"x": X})
    np.testing.assert_array_equal(y, X + WEIGHT)


def test_paths_that_are_not_files(tmp_path):
    assert_refused(tmp_path / "absent.onnx", "absent.onnx.*No such file")
    assert_refused(tmp_path, "it is a folder")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path / "pipe", "not a regular file")


def test_every_truncation_is_refused():
    whole = adder().SerializeToString()
    for length in range(1, len(whole)):
        assert_refused(whole[:length], "truncated")


def test_a_changed_byte_gives_a_result_or_an_error():
    nodes = [
        node("Conv", "x w", "a", pads=[1, 0], strides=[2]),
        node("Transpose", "a", "b", perm=[0, 2, 1]),
        node("Reshape", "b shape", "y"),
    ]
    feed = {"x": normal((1, 2, 5))}
    weights = {"w": normal((2, 2, 2)), "shape": np.array([0, -1])}
    whole = make_model(nodes, feed, {"y": np.float32}, weights)
    outcomes = set()
    for position in range(len(whole)):
        for flipped in (0x01, 0x08, 0x80):
            changed = bytearray(whole)
            changed[position] ^= flipped
            try:
                load(changed).run(feed)
                outcomes.add("result")
            except roost.Error:
                outcomes.add("error")
    assert outcomes == {"result", "error"}


# The structure of graphs.


def branch(*nodes):
    return helper.make_graph(nodes, "branch", [], [declare(nodes[-1].output[0], X)])


def always(then_branch, output="y"):
    """The nodes of an If that takes this branch."""
    flag = numpy_helper.from_array(np.array(True))
    other = branch(node("Identity", "x", f"{output}_else"))
    return [
        node("Constant", "", f"{output}_flag", value=flag),
        node("If", f"{output}_flag", output, then_branch=then_branch, else_branch=other),
    ]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", "x ghost", "y")], r'node "y" \(Add\): nothing defines its input "ghost"'),
        ([node("Neg", "x", "z")], 'nothing defines the output "y"'),
        ([node("Neg", "x", "y"), node("Abs", "x", "y")], '"y" is defined twice'),
        ([node("Neg", "x", "y"), node("Abs", "y", "x")], '"x" is defined twice'),
        ([node("Add", "x y", "y")], "cycle"),
        ([node("Add", "x z", "y"), node("Neg", "y", "z")], "cycle"),
        (always(branch(node("Neg", "y", "inner"))), "cycle"),
        (always(branch(node("Neg", "ghost", "inner"))), 'nothing defines its input "ghost"'),
        ([*always(branch(node("Neg", "x", "inner")), "z"), node("Abs", "inner", "y")], '"inner"'),
    ],
)
def test_bad_structure(nodes, message):
    assert_refused(with_nodes(*nodes), message)


def test_unsorted_nodes_are_sorted():
    inner = always(branch(node("Neg", "late", "inner")), "z")
    assert_gives(
        with_nodes(node("Add", "z x", "y"), *inner[::-1], node("Abs", "x", "late")), X - abs(X)
    )


def test_a_long_reversed_chain_needs_no_deep_stack():
    names = ["x", *(f"v{i}" for i in range(50_000)), "y"]
    chain = [node("Identity", names[i], names[i + 1]) for i in range(len(names) - 1)]
    assert_gives(with_nodes(*chain[::-1]), X)


def test_unsupported_ops_are_all_listed():
    model = with_nodes(
        node("First", "x", "a"),
        *always(branch(node("Second", "a", "inner")), "b"),
        node("Call", "b", "y", domain="local"),
    )
    model.functions.append(function("Call", node("Third", "p", "q", domain="vendor")))
    assert_refused(model, "not supported: First, Second, vendor.Third$")


def test_opsets_out_of_range():
    assert_refused(with_nodes(node("Add", "x x", "y"), opset=6), "Add in opset 6 .*from opset 7")
    assert_refused(with_nodes(node("Add", "x x", "y"), opset=999), "opset 999.*newest")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (node("Softmax", "x", "y", axis=2), "axis 2 is out of range"),
        (node("Softmax", "x", "y", axis=1.5), 'attribute "axis" has the wrong type'),
        (node("Concat", "x x", "y"), 'attribute "axis" is missing'),
        (node("Gelu", "x", "y", approximate="fast"), "approximate = fast is not supported"),
        (node("Transpose", "x", "y", perm=[0, 0]), "twice"),
        (node("Add", "x", "y"), "input 1 is missing"),
        (node("Neg", "x", "y z"), "lists 2 outputs"),
        (node("MatMul", "x x", "y"), r"\[2, 3\].*\[2, 3\]"),
    ],
)
def test_a_bad_node_is_named(bad, message):
    bad.name = "layer1"
    with pytest.raises(roost.Error, match=rf'node "layer1" \({bad.op_type}\): .*{message}'):
        load(with_nodes(bad)).run({"x": X})


def test_only_what_the_outputs_need_is_lowered():
    nodes = [node("Neg", "x", "y"), node("MatMul", "x x", "broken")]
    session = load(make_model(nodes, {"x": X}, {"y": X, "broken": X}))
    np.testing.assert_array_equal(session.run({"x": X}, ["y"])[0].numpy(), -X)


# Functions.


def function(name, *nodes, **options):
    opsets = [helper.make_opsetid("", 20)]
    return helper.make_function("local", name, ["p"], ["q"], nodes, opsets, **options)


def call(name, source="p", result="q", **attributes):
    return node(name, source, result, domain="local", **attributes)


def referring(target, name, outer_name):
    target.attribute.add(name=name, ref_attr_name=outer_name, type=onnx.AttributeProto.FLOAT)
    return target


@pytest.mark.parametrize(("given", "slope"), [({"outer": 0.5}, 0.5), ({}, 0.25)])
def test_attributes_pass_through_functions(given, slope):
    model = with_nodes(call("Outer", "x", "y", **given))
    leaky = referring(node("LeakyRelu", "p", "q"), "alpha", "inner")
    default = helper.make_attribute("inner", 0.25)
    model.functions.append(function("Inner", leaky, attribute_protos=[default]))
    model.functions.append(function("Outer", referring(call("Inner"), "inner", "outer")))
    assert_gives(model, np.where(X < 0, X * slope, X))


def test_recursive_functions_are_refused():
    model = with_nodes(call("A", "x", "y"))
    model.functions.extend([function("A", call("B")), function("B", call("A"))])
    assert_refused(model, 'function "A" calls itself')


def test_functions_that_expand_without_bound_are_refused():
    model = with_nodes(call("F40", "x", "y"))
    model.functions.append(function("F0", node("Neg", "p", "q")))
    for i in range(40):
        model.functions.append(function(f"F{i + 1}", call(f"F{i}", "p", "t"), call(f"F{i}", "t")))
    assert_refused(model, "expand to more than")


# Tensors.

NAMES = "float32 float64 float16 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64"
SMALL_NAMES = (
    "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float4_e2m1fn "
    "int4 uint4 int2 uint2"
)
DTYPES = [
    *map(np.dtype, NAMES.split()),
    *(np.dtype(getattr(ml_dtypes, n)) for n in SMALL_NAMES.split()),
]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_raw_and_typed_data(dtype):
    values = np.array([0, 1, -2, 3, -1, 6, -4]).astype(dtype)
    assert_holds(numpy_helper.from_array(values, "w"), values)
    code = helper.np_dtype_to_tensor_dtype(dtype)
    assert_holds(helper.make_tensor("w", code, values.shape, values), values)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], np.int32([1, 5])])
def test_sparse_initializer(indices):
    model = adder()
    del model.graph.initializer[:]
    values = numpy_helper.from_array(np.float32([2, 3]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    assert_gives(model, X + np.float32([[0, 2, 0], [0, 0, 3]]))
    model.graph.sparse_initializer[0].dims[1] = 2
    assert_refused(model, "outside shape")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [2, 4], "raw_data": bytes(24)}, "takes 32 bytes, but its data has 24"),
        ({"dims": [2, 3], "float_data": [1.0]}, "takes 24 bytes, but its data has 4"),
        ({"dims": [2, -3]}, "negative size"),
        ({"dims": [2**32, 2**32]}, "overflows"),
        ({"dims": [1] * 33, "raw_data": bytes(4)}, "33 axes"),
        ({"data_type": 99}, "not the code of an ONNX element type"),
        ({"data_type": TensorProto.COMPLEX64}, "complex"),
    ],
)
def test_bad_tensor(fields, message):
    model = adder()
    model.graph.initializer[0].CopyFrom(TensorProto(**{"name": "w", "data_type": 1, **fields}))
    assert_refused(model, f'tensor "w": .*{message}')


# External data.


def save_external(folder, location="weights.bin", **entries):
    """Saves the adder, whose weight is said to lie at this location. Returns the model's path."""
    model = adder()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_at_an_odd_offset_in_an_awkward_path(tmp_path):
    path = save_external(tmp_path / "modèle à tester", "sub dir/poids é.bin", offset=3, length=24)
    (path.parent / "sub dir").mkdir()
    (path.parent / "sub dir/poids é.bin").write_bytes(b"abc" + WEIGHT.tobytes() + b"more")
    assert_gives(path, X + WEIGHT)
    assert_refused(path.read_bytes(), "load it from its path")


def test_external_data_in_the_hub_cache(tmp_path):
    path = save_external(tmp_path / "snapshots/revision/onnx")
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs/weights").write_bytes(WEIGHT.tobytes())
    path.rename(tmp_path / "blobs/model")
    path.symlink_to("../../../blobs/model")
    (path.parent / "weights.bin").symlink_to("../../../blobs/weights")
    assert_gives(path, X + WEIGHT)


@pytest.mark.parametrize("shared", [["weights.bin"], ["weights.bin", "model.onnx"]])
def test_external_data_in_the_hub_cache_shared_by_repositories(shared, tmp_path):
    from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

    cache = tmp_path / "hub"
    path = save_external(cache / "models--owner--name/snapshots/revision/onnx")
    (path.parent / "weights.bin").write_bytes(WEIGHT.tobytes())
    (blobs := cache / "models--owner--name/blobs").mkdir()
    (tmp_path / "mine").mkdir()
    for name in ("weights.bin", "model.onnx"):
        blob = (path.parent / name).rename(blobs / name)
        (path.parent / name).symlink_to(f"../../../blobs/{name}")
        (tmp_path / "mine" / name).symlink_to(path.parent / name)
        if name in shared:
            assert publish_blob_to_shared_store(
                blob_path=str(blob),
                xet_hash=hashlib.sha256(name.encode()).hexdigest(),
                cache_dir=cache,
                expected_size=blob.stat().st_size,
            )
    assert_gives(path, X + WEIGHT)
    assert_gives(tmp_path / "mine/model.onnx", X + WEIGHT)

    for elsewhere in (cache / "token", cache / "blobs/token", tmp_path / "blobs/ab/abcd"):
        elsewhere.parent.mkdir(parents=True, exist_ok=True)
        elsewhere.write_bytes(WEIGHT.tobytes())
        (path.parent / "weights.bin").unlink()
        (path.parent / "weights.bin").symlink_to(elsewhere)
        assert_refused(path, "outside the model's folder")


def test_a_model_and_its_data_may_link_into_one_other_folder(tmp_path):
    for folder in ("store", "third", "model"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1234").write_bytes(WEIGHT.tobytes())
    path, data = tmp_path / "model/model.onnx", tmp_path / "model/weights.bin"
    path.symlink_to(save_external(tmp_path / "store"))
    data.symlink_to("../store/1234")
    assert_gives(path, X + WEIGHT)
    data.unlink()
    data.symlink_to("../third/1234")
    assert_refused(path, "outside the model's folder")


def test_external_data_of_length_0_is_as_long_as_its_tensor(tmp_path):
    path = save_external(tmp_path, offset=4, length=0)
    (tmp_path / "weights.bin").write_bytes(bytes(4) + WEIGHT.tobytes() + b"more")
    assert_gives(path, reference_session(path).run(None, {"x": X})[0])


def test_external_data_of_an_empty_tensor(tmp_path):
    nodes, empty = [node("Concat", "x w", "y", axis=0)], np.zeros((0, 3), np.float32)
    model = onnx.load_from_string(make_model(nodes, {"x": X}, {"y": X}, {"w": empty}))
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(model, tmp_path / "model.onnx", **options)
    assert_gives(tmp_path / "model.onnx", X)


def test_external_data_stays_in_the_folder_that_is_named(tmp_path):
    model = save_external(tmp_path).read_bytes()
    (tmp_path / "outside").write_bytes(WEIGHT.tobytes())
    (tmp_path / "data").mkdir()
    (tmp_path / "data/weights.bin").symlink_to("../outside")
    with pytest.raises(roost.Error, match="outside the model's folder"):
        roost.Session(model, "cpu", external_data_folder=tmp_path / "data")
    assert_refused(model, "has no folder")


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "linked folder"])
def test_external_data_stays_in_the_folder(way, tmp_path):
    outside = tmp_path / "blobs/weights.bin"
    outside.parent.mkdir()
    outside.write_bytes(WEIGHT.tobytes())
    locations = {
        "parent": "../blobs/weights.bin",
        "absolute": outside,
        "link": "link.bin",
        "linked folder": "folder/weights.bin",
    }
    path = save_external(tmp_path / "model", locations[way])
    (path.parent / "link.bin").symlink_to(outside)
    (path.parent / "folder").symlink_to(outside.parent)
    assert_refused(path, "outside the model's folder")


@pytest.mark.parametrize(
    ("content", "entries", "message"),
    [
        (None, {}, '"weights.bin": No such file'),
        (LFS_POINTER, {}, "Git LFS pointer"),
        (bytes(20), {}, "truncated"),
        (bytes(24), {"offset": 2**64 - 8}, "truncated"),
        (bytes(24), {"offset": -1}, "not a count of bytes"),
        (bytes(24), {"length": 20}, "takes 24 bytes"),
    ],
)
def test_bad_external_data(content, entries, message, tmp_path):
    path = save_external(tmp_path, **entries)
    if content is not None:
        (tmp_path / "weights.bin").write_bytes(content)
    assert_refused(path, message)


def test_names_never_reach_kernel_source():
    name = '*/ "\n#error a name became code\n#include "\\'
    nodes = [
        helper.make_node("Add", [f"x{name}", f"w{name}"], [f"sum{name}"], name),
        helper.make_node("Softmax", [f"sum{name}"], [f"y{name}"], name),
    ]
    inputs, outputs = {f"x{name}": (np.float32, [name, 3])}, {f"y{name}": np.float32}
    session = load(make_model(nodes, inputs, outputs, {f"w{name}": WEIGHT[0]}))
    assert compile_for_cuda(session, {f"x{name}": X}, "sm_80")
