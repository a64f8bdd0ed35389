"""Sharing GPU memory and streams with torch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import roost
from held_streams import COUNT, filled_late, hold_up, only_value
from roost import ops
from support import counting, make_model, node


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "bfloat16", "int8", "int64", "bool"]
)
def test_nothing_is_copied_in_either_direction(torch, dtype):
    x = (torch.arange(24, device="cuda") % 5).to(getattr(torch, dtype)).reshape(4, 6)[1:, ::2].T
    with counting("cuda") as change:
        tensor = roost.from_dlpack(x)
        back = torch.from_dlpack(tensor)
    assert change["bytes_to_device"] == change["bytes_to_host"] == change["bytes_copied"] == 0
    assert (back.data_ptr(), back.stride(), back.dtype) == (x.data_ptr(), x.stride(), x.dtype)
    assert (tensor.dtype.name, tensor.device) == (dtype, roost.device("cuda"))
    assert tensor.numpy().astype(np.float64).tolist() == x.double().tolist()


def test_roost_waits_for_the_producer(torch, stream):
    tensor = roost.from_dlpack(filled_late(torch, 3))
    assert only_value(tensor + tensor) == 6


def test_roost_sees_writes_made_after_the_import(torch, stream):
    x = torch.zeros(COUNT, device="cuda")
    tensor = roost.from_dlpack(x)
    before = tensor.numpy()
    hold_up(torch)
    x.fill_(5)
    assert (only_value(tensor), only_value(before)) == (5, 0)


def test_the_consumer_waits_for_roost(torch, stream):
    with torch.cuda.stream(torch.cuda.Stream()):
        late = roost.from_dlpack(filled_late(torch, 7))
    assert only_value(torch.from_dlpack(late + late).clone().cpu()) == 14


def test_the_owner_may_overwrite_what_roost_has_yet_to_read(torch, stream):
    x = torch.full((COUNT,), 2.0, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        late = roost.from_dlpack(filled_late(torch, 1))
    result = late + x
    x.fill_(100)
    assert only_value(result) == 3


def test_roost_sees_what_the_consumer_writes(torch, stream):
    tensor = roost.tensor(np.zeros(COUNT, np.float32), "cuda")
    assert only_value(tensor) == 0
    lent = torch.from_dlpack(tensor)
    hold_up(torch)
    lent.fill_(9)
    del lent
    assert only_value(tensor) == 9


def test_ops_run_on_the_callers_stream_and_return_at_once(torch, stream):
    ones = roost.tensor(np.ones(COUNT, np.float32), "cuda")

    def add_and_copy():
        return ops.add(ones, ones, stream=stream).copy(stream=stream.cuda_stream)

    for _ in range(4):  # Compiling, tuning and allocating may all wait for the device.
        add_and_copy().numpy()
    hold_up(torch)
    held = stream.record_event()
    result = add_and_copy()
    assert not held.query()
    assert only_value(result) == 2
    assert held.query()


def test_a_session_takes_and_gives_torch_tensors(torch, stream):
    x = np.ones(COUNT, np.float32)
    session = roost.Session(make_model([node("Mul", "x x", "y")], {"x": x}, {"y": x}), "cuda")
    session.warmup({"x": x})
    with counting("cuda") as change:
        y = torch.from_dlpack(session.run({"x": filled_late(torch, 4)})[0])
    assert (change["bytes_to_device"], change["bytes_to_host"]) == (0, 0)
    assert only_value(y.cpu()) == 16


def test_a_tensor_that_needs_gradients_is_refused(torch):
    with pytest.raises(roost.Error, match="detach"):
        roost.from_dlpack(torch.ones(3, device="cuda", requires_grad=True))


def test_roost_works_while_torch_captures_a_graph(torch):
    def compile_allocate_and_wait():
        x = np.ones(COUNT * 37, np.float32)
        model = make_model([node("Mish", "x", "m"), node("Ceil", "m", "y")], {"x": x}, {"y": x})
        session = roost.Session(model, "cuda")
        session.warmup({"x": x})
        return only_value(session.run({"x": x})[0])

    total, graph = torch.zeros(COUNT, device="cuda").add_(1), torch.cuda.CUDAGraph()
    roost.device("cuda").trim()
    with torch.cuda.graph(graph), ThreadPoolExecutor() as threads:
        total.add_(1)
        assert threads.submit(compile_allocate_and_wait).result() == 1
        total.add_(1)
    graph.replay()
    assert only_value(total.cpu()) == 3


def test_a_stream_that_is_being_captured_is_refused(torch):
    ones = roost.tensor(np.ones(COUNT, np.float32), "cuda")
    total, graph = torch.zeros(COUNT, device="cuda").add_(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total.add_(1)
        with pytest.raises(roost.Error, match="being captured"):
            ops.add(ones, ones, stream=torch.cuda.current_stream())
    graph.replay()
    assert (only_value(total.cpu()), only_value(ones + ones)) == (2, 2)
