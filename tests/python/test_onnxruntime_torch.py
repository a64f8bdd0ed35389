"""IOBinding on the addresses of torch's CUDA tensors, with their streams held up."""

import numpy as np
import pytest
from onnx import TensorProto

import roost.onnxruntime as ort
from held_streams import COUNT, filled_late, hold_up, only_value
from runtimes import APPEND, CUDA, step, steps
from support import assert_same, counting, make_model, node


def bind(method, name, tensor, element_type=np.float32):
    method(name, tensor.device.type, 0, element_type, tuple(tensor.shape), tensor.data_ptr())


def doubling(dtype=np.float32, **options):
    """A session that has nothing left to compile, which would outlast a hold-up."""
    x = np.ones(COUNT, dtype)
    model = make_model([node("Add", "x x", "y")], {"x": x}, {"y": x})
    session = ort.InferenceSession(model, providers=[(CUDA, options)])
    for _ in range(3):
        session.run(None, {"x": x})
    return session


def bound(session, x, y, element_type=np.float32):
    binding = session.io_binding()
    bind(binding.bind_input, "x", x, element_type)
    bind(binding.bind_output, "y", y, element_type)
    return binding


def test_each_run_waits_for_the_producer_and_crosses_no_bus(torch, stream):
    session, x, y = doubling(), filled_late(torch, 0), torch.empty(COUNT, device="cuda")
    binding = bound(session, x, y)
    with counting("cuda") as change:
        for value in range(1, 4):
            hold_up(torch)
            x.fill_(value)
            session.run_with_iobinding(binding)
            x.fill_(-1)
            assert only_value(y.cpu()) == 2 * value
    assert (change["bytes_to_device"], change["bytes_to_host"]) == (0, 0)


def test_an_output_is_written_after_its_earlier_readers(torch, stream):
    session = doubling()
    x, y, before = (torch.full((COUNT,), value, device="cuda") for value in (4.0, 1.0, 0.0))
    binding = bound(session, x, y)
    hold_up(torch)
    before.copy_(y)
    session.run_with_iobinding(binding)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert only_value(y.cpu()) == 8
    assert only_value(before.cpu()) == 1


@pytest.mark.parametrize("how", ["user_compute_stream", "synchronize_inputs"])
def test_a_stream_that_is_not_current_is_awaited_on_request(torch, how):
    side, y = torch.cuda.Stream(), torch.empty(COUNT, device="cuda")
    session = doubling(**({how: str(side.cuda_stream)} if how == "user_compute_stream" else {}))
    with torch.cuda.stream(side):
        x = filled_late(torch, 5)
    binding = bound(session, x, y)
    if how == "synchronize_inputs":
        binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert only_value(y.cpu()) == 10


def test_slices_at_odd_addresses_leave_their_neighbours_alone(torch):
    memory = torch.ones(2 * COUNT + 3, dtype=torch.float16, device="cuda")
    x, y = memory[1 : COUNT + 1], memory[COUNT + 2 : -1]
    session = doubling(np.float16)
    session.run_with_iobinding(bound(session, x, y, TensorProto.FLOAT16))
    assert only_value(y.cpu()) == 2
    assert only_value(memory[: COUNT + 2].cpu()) == memory[-1].item() == 1


def test_torch_writes_through_a_values_address(torch, stream):
    session = doubling()
    value = ort.OrtValue.ortvalue_from_shape_and_type([COUNT], np.float32, "cuda")
    x = torch.from_dlpack(value)
    assert x.data_ptr() == value.data_ptr()
    hold_up(torch)
    x.fill_(3)
    assert only_value(session.run(None, {"x": value})[0]) == 6


def test_a_cache_is_carried_in_torch_tensors(torch, stream):
    session = ort.InferenceSession(APPEND, providers=[CUDA])
    binding, past = session.io_binding(), torch.zeros((1, 2, 0, 1024), device="cuda")
    for length in range(1, 6):
        new = torch.from_numpy(step(length - 1)).cuda()
        present = torch.empty((1, 2, length, 1024), device="cuda")
        bind(binding.bind_input, "past", past)
        bind(binding.bind_input, "new", new)
        bind(binding.bind_output, "present", present)
        session.run_with_iobinding(binding)
        past = present
    assert_same(past.cpu().numpy(), steps(5))
