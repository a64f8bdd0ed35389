"""A Session answers with the weights that it was loaded with, or not at all."""

import os
import threading

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import roost
from subgraphs import body
from support import assert_same, make_model, node, normal, run_python

TABLE = normal((3000, 16))  # Large enough to be left in its file.
ROWS = {"rows": np.int64([2999, 7])}
MODIFIED = "modified since the model was loaded"


def lookup(table, place="initializer"):
    """y = table[rows]. Rows of another rank need another plan."""
    nodes, weights = [node("Gather", "table rows", "y")], {"table": table}
    if place == "attribute":
        nodes.insert(0, node("Constant", "", "table", value=numpy_helper.from_array(table)))
        weights = {}
    elif place == "subgraph":
        branch = body([node("Gather", "table rows", "z")], {}, {"z": np.float32})
        branch.initializer.append(numpy_helper.from_array(table, "table"))
        nodes = [node("If", "yes", "y", then_branch=branch, else_branch=branch)]
        weights = {"yes": True}
    return make_model(nodes, {"rows": np.int64}, {"y": np.float32}, weights)


def save(folder, place):
    """The model's path, and that of the file that holds its table."""
    path, external = folder / "model.onnx", place == "external"
    model = onnx.load_from_string(lookup(TABLE, place))
    onnx.save(model, path, save_as_external_data=external, location="table.bin")
    return path, folder / "table.bin" if external else path


@pytest.fixture(params=["initializer", "attribute", "subgraph", "external"])
def files(request, tmp_path):
    return save(tmp_path, request.param)


@pytest.fixture
def large_data(tmp_path):
    """The same, with a data file that is too large to get a snapshot."""
    path, data = save(tmp_path, "external")
    os.truncate(data, 65 << 20)
    return path, data


def touch(path):
    """A coarse clock might not have ticked yet."""
    before = path.stat()
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + 1_000_000_000))


def export_again(path):
    path.write_bytes(lookup(-TABLE))


def truncate(path):
    os.truncate(path, 0)


def overwrite(path):
    """It keeps its size."""
    with path.open("r+b") as file:
        file.write(bytes(TABLE.nbytes))
    touch(path)


def move_and_overwrite(path):
    overwrite(path.rename(path.with_name("moved")))


def replace(path):
    path.with_name("new").write_bytes(b"something else")
    path.with_name("new").replace(path)


def assert_looks_up(session, rows):
    assert_same(session.run({"rows": np.int64(rows)})[0], TABLE[np.int64(rows)])


CHANGES = [touch, export_again, truncate, overwrite, move_and_overwrite, replace, os.remove]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_before_the_first_run_does_not_matter(files, change):
    session = roost.Session(files[0], "cpu")
    change(files[1])
    assert_looks_up(session, [2999, 7])


def test_a_change_does_not_matter_to_later_plans(files, device):
    session = roost.Session(files[0], device)
    session.run(ROWS)
    overwrite(files[1])
    assert_looks_up(session, [[1]])


def test_a_change_does_not_matter_to_a_branch_that_was_not_yet_taken(tmp_path):
    branches = {}
    for name, table in {"then_branch": TABLE, "else_branch": -TABLE}.items():
        branches[name] = body([node("Gather", "table rows", "z")], {}, {"z": np.float32})
        branches[name].initializer.append(numpy_helper.from_array(table, "table"))
    inputs = {"rows": np.int64, "which": (bool, [])}
    model = make_model([node("If", "which", "y", **branches)], inputs, {"y": np.float32})
    (path := tmp_path / "model.onnx").write_bytes(model)
    session = roost.Session(path, "cpu")
    session.run(ROWS | {"which": np.array(False)})
    truncate(path)
    assert_same(session.run(ROWS | {"which": np.array(True)})[0], TABLE[ROWS["rows"]])


@pytest.mark.parametrize("folder", ["scratch", "absent"])
def test_a_snapshot_leaves_no_file_and_needs_no_folder(files, folder, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / folder))
    session = roost.Session(files[0], "cpu")
    assert not list((tmp_path / "scratch").iterdir())
    truncate(files[1])
    assert_looks_up(session, [2999, 7])


@pytest.mark.parametrize("change", [truncate, overwrite, move_and_overwrite])
def test_large_data_that_is_rewritten_is_refused(large_data, change):
    session = roost.Session(large_data[0], "cpu")
    change(large_data[1])
    with pytest.raises(roost.Error, match=MODIFIED):
        session.run(ROWS)


@pytest.mark.parametrize("change", [replace, os.remove])
def test_large_data_that_is_replaced_or_deleted_keeps_its_weights(large_data, change):
    session = roost.Session(large_data[0], "cpu")
    change(large_data[1])
    assert_looks_up(session, [2999, 7])


def test_large_data_that_was_read_may_be_touched_but_not_rewritten(large_data, device):
    session = roost.Session(large_data[0], device)
    session.run(ROWS)
    touch(large_data[1])
    assert_looks_up(session, [[1]])
    overwrite(large_data[1])
    with pytest.raises(roost.Error, match=MODIFIED):
        session.run({"rows": np.int64([[[1]]])})
    session.warmup(ROWS)
    assert_looks_up(session, [2999, 7])


def test_small_weights_and_metadata_need_no_file(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(lookup(TABLE[:8]))
    session = roost.Session(path, "cpu")
    truncate(path)
    assert_same(session.run({"rows": np.int64([7])})[0], TABLE[[7]])
    assert session._core.metadata()["graph_name"] == "test"


def test_a_file_that_is_rewritten_during_loads_and_compiles(tmp_path):
    path, over = tmp_path / "model.onnx", threading.Event()
    versions = [lookup(np.full((1 << 16, 16), value, np.float32)) for value in (1, 2)]
    path.write_bytes(versions[0])
    feed, answers = {"rows": np.arange(0, 1 << 16, 64)}, 0

    def rewrite():
        pauses = np.random.default_rng(0)
        while not over.wait(pauses.uniform(0, 0.02)):
            versions.reverse()
            path.write_bytes(versions[0])

    (writer := threading.Thread(target=rewrite)).start()
    try:
        while answers < 30:
            try:
                values = np.unique(roost.Session(path, "cpu").run(feed)[0].numpy())
            except roost.Error:
                continue
            assert values.tolist() in ([1], [2])
            answers += 1
    finally:
        over.set()
        writer.join()


def test_a_large_file_that_is_cut_or_damaged_reads_as_its_bytes_do(tmp_path):
    """A file is read around its large tensors, by a walk of its own."""

    def outcome(source):
        try:
            return roost.Session(source, "cpu").run(ROWS)[0].numpy().tobytes()
        except roost.Error as error:
            return str(error).removeprefix("cannot load the model from bytes")

    path, whole = tmp_path / "model.onnx", lookup(TABLE, "attribute")
    start = whole.index(TABLE.tobytes())
    for at in [*range(start + 1), *range(start + TABLE.nbytes - 1, len(whole))]:
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x8A]) + whole[at + 1 :]):
            path.write_bytes(data)
            result, expected = outcome(path), outcome(data)
            assert result == expected or result == f'cannot load "{path}"{expected}'


FEW_DESCRIPTORS = """
import resource, shutil, sys, roost
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
session = roost.Session(sys.argv[1] + "/model.onnx", "cpu")
shutil.rmtree(sys.argv[1])
print(*set(session.run({})[0].numpy().tolist()))
"""


def test_more_data_files_than_descriptors(tmp_path):
    weights = {f"w{i}": np.full(1 << 14, i, np.float32) for i in range(60)}
    model = make_model([helper.make_node("Sum", weights, ["y"])], {}, {"y": np.float32}, weights)
    apart = {"save_as_external_data": True, "all_tensors_to_one_file": False}
    onnx.save(onnx.load_from_string(model), tmp_path / "model.onnx", **apart)
    finished = run_python("-c", FEW_DESCRIPTORS, str(tmp_path))
    assert finished.stdout.split() == [str(float(sum(range(60))))], finished.stderr


RESIDENT = """
import sys, numpy as np, roost
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
start, session = resident(), roost.Session(sys.argv[1], "cpu")
loaded = resident()
session.run({"rows": np.int64([1])})
print(loaded - start, resident() - start)
"""


def test_weights_are_in_memory_once_and_only_when_needed(tmp_path):
    table = np.ones((1 << 19, 16), np.float32)
    (path := tmp_path / "model.onnx").write_bytes(lookup(table))
    loaded, compiled = map(int, run_python("-c", RESIDENT, str(path)).stdout.split())
    assert loaded < table.nbytes / 4
    assert compiled < table.nbytes * 1.5


PEAK = """
import sys, numpy as np, roost
status = lambda: dict(line.split(":") for line in open("/proc/self/status"))
peak = lambda: int(status()["VmHWM"].split()[0]) * 1024
start, session = peak(), roost.Session(sys.argv[1], "cpu", threads=2)
session.run({"x0": np.ones((1, 512), np.float32)})
print(peak() - start)
"""


def test_packing_never_holds_the_weights_twice(tmp_path):
    weights = {f"w{i}": np.full((512, 512), i, np.float32) for i in range(64)}
    nodes = [node("MatMul", f"x{i} w{i}", f"x{i + 1}") for i in range(64)]
    model = make_model(nodes, {"x0": np.float32}, {"x64": np.float32}, weights)
    (path := tmp_path / "model.onnx").write_bytes(model)
    assert int(run_python("-c", PEAK, str(path)).stdout) < 1.5 * len(model)
