"""What is particular to Vulkan: unified memory, steps on the CPU, and the disk cache."""

import os

import numpy as np
import pytest

import roost
from kernel_support import load
from roost import _testing
from small_decoder import Decoder
from support import assert_same, counting, make_model, node, normal, run_python
from test_decoders import start
from test_kernels_attention import attention


@pytest.fixture
def vulkan(device):
    if not device.startswith("vulkan"):
        pytest.skip("this is about Vulkan")
    return roost.device(device)


@pytest.fixture
def modest(vulkan, request):
    if request.node.callspec.params["device"] != "vulkan_staged":
        pytest.skip("only the modest device meets this bound soon")
    return vulkan


def test_the_validation_layers_are_on(vulkan):
    try:
        assert _testing.take_vulkan_messages() == []
    except roost.Error as error:
        pytest.skip(str(error))


def test_a_software_device_is_had_only_by_name(vulkan):
    if os.path.exists("/dev/dri") or os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has a GPU")
    assert roost.devices() == [roost.device()] == [roost.device("cpu")]


def test_a_missing_device_is_named(vulkan):
    with pytest.raises(roost.Error, match="there is no vulkan:99"):
        roost.device("vulkan:99")


def test_too_many_elements_are_refused(vulkan):
    row = np.ones(1 << 16, np.float32)
    with pytest.raises(roost.Error, match=r"more than 2\^30 elements"):
        roost.tensor(row, vulkan) + roost.tensor(row[:, None], vulkan)


def test_a_kernel_that_the_driver_cuts_short_gives_no_answer(vulkan):
    depth = 100_000
    x, y = (roost.tensor(np.ones(shape, np.float32), vulkan) for shape in [(9, depth), (depth, 9)])
    try:
        outcome = set((x @ y).numpy().flat)
    except roost.Error as error:
        outcome = str(error)
    assert outcome == {depth} or "too long for this software driver" in outcome


def test_scores_that_are_never_stored_do_not_count_as_a_tensor(vulkan):
    feed = {name: np.zeros((1, 40_000, 2, 8), np.float32) for name in "qkv"}
    feed["mask"] = np.zeros(40_000, np.float32)
    session = load(vulkan, attention(np.array(1, np.float32), True), feed)
    assert "attention in registers" in session.explain(feed)


def test_large_tensors_share_allocations_once_those_run_short(modest):
    modest.trim()
    tensors = [roost.tensor(np.full(600_000, i, np.int32), modest) for i in range(70)]
    for i, tensor in enumerate(tensors):
        assert (tensor.numpy() == i).all()


def test_pipelines_that_no_session_holds_are_dropped_but_for_the_last_few(modest):
    x = normal(4)

    def open_adder(number):
        nodes = [node("Add", "x number", "y")]
        return load(modest, nodes, {"x": x}, {"number": np.float32(number)})

    def compiles(number):
        with counting(modest) as counts:
            assert_same(open_adder(number).run({"x": x})[0], x + np.float32(number))
        return counts["kernels_compiled"]

    held = open_adder(100)
    held.run({"x": x})
    assert [compiles(number) for number in range(101, 112)] == [1] * 11
    assert [compiles(number) for number in (100, 111, 101)] == [0, 0, 1]


def test_a_cuda_stream_is_refused(vulkan):
    with pytest.raises(roost.Error, match="CUDA stream"):
        roost.tensor([1.0], vulkan).copy(stream=4096)


def test_an_array_views_unified_memory_and_staged_memory_is_fetched(vulkan):
    x = normal((64, 64))
    with counting(vulkan) as change:
        tensor = roost.tensor(x, vulkan)
        result = tensor + tensor
        whole, rows = result.numpy(), result[8:].numpy()
    assert_same(whole, x + x)
    assert np.shares_memory(whole, rows) == vulkan.unified
    crossed = (0, 0) if vulkan.unified else (x.nbytes, x.nbytes + rows.nbytes)
    assert (change["bytes_to_device"], change["bytes_to_host"]) == crossed


def test_an_empty_tensor_is_filled_in_place(device):
    tensor = roost.empty((3, 5), np.int32, device)
    assert (tensor.shape, tensor.dtype, tensor.borrowed) == ((3, 5), np.int32, True)
    if not tensor.device.unified:
        pytest.skip("the host cannot reach this memory")
    memory = np.from_dlpack(tensor)
    for value in (2, 7):
        memory[:] = value
        with counting(device) as change:
            assert_same(tensor + tensor, np.full((3, 5), 2 * value, np.int32))
        assert change["bytes_to_device"] == change["bytes_copied"] == 0


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [((-1,), "int8", "-1"), ((2**62, 4), "int8", "4611686018427387904"), (2, object, "strings")],
)
def test_a_bad_empty_tensor_is_refused(device, shape, dtype, cause):
    with pytest.raises(roost.Error, match=cause):
        roost.empty(shape, dtype, device)


def test_a_cache_grows_in_place_under_one_recording(vulkan):
    """test_decoders.py has a far longer generation, for which a software device takes a minute."""
    talk, steps = start(Decoder(np.float16, layers=1), vulkan), 30
    for count in (240, 1, 1):
        talk.say(count)
    with counting(vulkan) as counts:
        for _ in range(steps):
            talk.say(1)
    cache = sum(np.prod(past.shape) * 2 for past in talk.past.values())
    assert counts["plans_compiled"] == counts["kernels_compiled"] == counts["bytes_to_host"] == 0
    assert counts["bytes_to_device"] <= (0 if vulkan.unified else steps * 8 * (272 + 2))
    # The cache doubles once on the way, which takes one copy, and new temporaries.
    assert counts["bytes_copied"] < cache
    assert counts["graphs_replayed"] >= steps - 2
    talk.check()


WIDE_EXP = make_model(
    [
        node("MatMul", "x w", "product"),
        node("Cast", "product", "wide", to=11),
        node("Exp", "wide", "large"),
        node("Cast", "large", "narrow", to=1),
        node("Mul", "narrow x", "y"),
    ],
    {"x": (np.float32, ("rows", 8))},
    {"y": np.float32},
    {"w": normal((8, 8), seed=1)},
)


def test_what_the_device_cannot_compute_runs_on_the_cpu(vulkan):
    session = roost.Session(WIDE_EXP, vulkan)
    for rows in (3, 50, 3):
        x = normal((rows, 8))
        expected = np.exp(x.astype(float) @ normal((8, 8), seed=1)) * x
        np.testing.assert_allclose(session.run({"x": x})[0], expected, rtol=1e-4)
    text = session.explain({"x": x})
    assert f"all on {vulkan.name} but 1 on the CPU" in text
    assert f"on the CPU: {vulkan.name} cannot compute" in text


def test_one_warning_and_a_second_process_finds_its_pipelines_on_disk(
    vulkan, tmp_path, monkeypatch
):
    if vulkan != roost.device("vulkan"):
        pytest.skip("another process has only the machine's own devices")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "model.onnx").write_bytes(WIDE_EXP)
    script = f"""
import numpy as np, roost
for _ in range(2):
    session = roost.Session({str(tmp_path / "model.onnx")!r}, "vulkan")
    print(session.run({{"x": np.ones((9, 8), np.float32)}})[0].numpy().sum())
"""

    def run():
        result = run_python("-c", script)
        assert result.returncode == 0, result.stderr
        assert result.stderr.count("run on the CPU") == 1
        return result.stdout, {path: path.stat().st_ino for path in tmp_path.glob("roost/*/*")}

    answer, entries = run()
    assert {path.suffix for path in entries} == {".spv", ".pipeline"}
    assert run() == (answer, entries)
    for path in entries:
        path.write_bytes(path.read_bytes()[:-5])
    assert run()[0] == answer
