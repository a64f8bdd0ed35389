"""OrtValue and IOBinding behave as onnxruntime's do."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import roost.onnxruntime as ort
from runtimes import APPEND, SQUARE, rows, step, steps
from support import assert_same, counting, make_model, node


def place_of(value):
    return value.device_name(), 0, np.float32, value.shape(), value.data_ptr()


def test_a_value_describes_itself(either):
    value = either.value(rows())
    assert (value.shape(), value.device_name()) == ([3, 2], either.device)
    assert (value.data_type(), value.element_type()) == ("tensor(float)", TensorProto.FLOAT)
    assert value.has_value() and value.is_tensor() and not value.is_tensor_sequence()
    assert value.tensor_size_in_bytes() == 24
    assert_same(value.numpy(), rows())


@pytest.mark.parametrize("element_type", [np.int64, TensorProto.INT64])
def test_a_value_is_updated_at_its_address(either, element_type):
    value = either.ort.OrtValue.ortvalue_from_shape_and_type([2], element_type, either.device, 0)
    address = value.data_ptr()
    value.update_inplace(np.int64([3, 4]))
    assert (value.numpy().tolist(), value.data_ptr()) == ([3, 4], address)
    value.update_inplace(either.value(np.int64([5, 6])))
    assert (value.numpy().tolist(), value.data_ptr()) == ([5, 6], address)
    with pytest.raises(RuntimeError):
        value.update_inplace(np.int64([1, 2, 3]))


def test_a_value_on_the_cpu_shares_its_array(either):
    array = rows()
    value = either.ort.OrtValue.ortvalue_from_numpy(array)
    assert value.data_ptr() == array.ctypes.data
    value.numpy()[0, 0] = 9
    assert array[0, 0] == 9
    assert_same(either.ort.OrtValue.ortvalue_from_numpy(array.T).numpy(), array.T.copy())


def test_a_value_keeps_its_array_alive_and_no_longer():
    array = rows()
    alive, view = weakref.ref(array), ort.OrtValue.ortvalue_from_numpy(array).numpy()
    del array
    gc.collect()
    assert alive() is not None
    assert_same(view, rows())
    del view
    assert alive() is None


def test_a_read_only_array_is_never_written():
    array = np.frombuffer(rows().tobytes(), np.float32)
    ort.OrtValue.ortvalue_from_numpy(array).update_inplace(-array)
    assert_same(array, rows().ravel())


def test_bits_can_stand_for_another_type():
    halves = rows().astype(ml_dtypes.bfloat16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(halves.view("u2"), TensorProto.BFLOAT16)
    assert value.data_type() == "tensor(bfloat16)"
    assert_same(value.numpy(), halves)


def test_dlpack_shares_row_major_memory():
    array = rows()
    assert np.shares_memory(np.from_dlpack(ort.OrtValue.from_dlpack(array)), array)
    with pytest.raises(RuntimeError, match="row-major"):
        ort.OrtValue.from_dlpack(array.T)


def test_values_can_be_fed_and_returned(either):
    session, x = either.load(SQUARE), either.value(rows())
    assert_same(session.run(["negative"], {"x": x})[0], -rows())
    (square,) = session.run_with_ort_values(["square"], {"x": x})
    assert (type(square), square.device_name()) == (either.ort.OrtValue, either.device)
    assert_same(square.numpy(), rows() ** 2)


def test_outputs_come_in_the_order_of_their_binding(either):
    session = either.load(SQUARE)
    binding = session.io_binding()
    binding.bind_cpu_input("x", rows())
    binding.bind_output("negative", either.device)
    binding.bind_output("square")
    assert [value.has_value() for value in binding.get_outputs()] == [False, False]
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == [either.device, "cpu"]
    negative, square = binding.copy_outputs_to_cpu()
    assert_same(negative, -rows())
    assert_same(square, rows() ** 2)
    assert_same(binding.get_outputs()[1].numpy(), square)
    binding.clear_binding_outputs()
    assert len(binding.get_outputs()) == 0


@pytest.mark.parametrize("count", [3, 1 << 16])
@pytest.mark.parametrize("on_host", [False, True])
def test_bound_memory_is_read_and_written_by_each_run(either, count, on_host):
    make = either.ort.OrtValue.ortvalue_from_numpy if on_host else either.value
    x, square, negative = (make(rows(count)) for _ in range(3))
    session = either.load(SQUARE)
    binding = either.ort.IOBinding(session)
    binding.bind_input("x", *place_of(x))
    binding.bind_output("square", *place_of(square))
    binding.bind_ortvalue_output("negative", negative)
    for start in range(4):
        x.update_inplace(rows(count, start))
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_same(square.numpy(), rows(count, start) ** 2)
        assert_same(negative.numpy(), -rows(count, start))
    assert binding.get_outputs()[0].data_ptr() == square.data_ptr()


def test_an_output_may_lie_over_an_input(ours):
    session, x, square = ours.load(SQUARE), ours.value(rows()), ours.value(rows())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("negative", x)
    binding.bind_ortvalue_output("square", square)
    for sign in (-1, 1, -1):
        session.run_with_iobinding(binding)
        assert_same(x.numpy(), sign * rows())
        assert_same(square.numpy(), rows() ** 2)


def test_a_cache_that_starts_empty_is_written_to_bound_memory(either):
    session, any_address = either.load(APPEND), step(0)
    binding = session.io_binding()
    binding.bind_input(
        "past", either.device, 0, np.float32, (1, 2, 0, 1024), any_address.ctypes.data
    )
    presents = [either.value(-steps(length) - 1) for length in range(1, 5)]
    for value, present in enumerate(presents):
        binding.bind_cpu_input("new", step(value))
        binding.bind_output("present", *place_of(present))
        session.run_with_iobinding(binding)
        assert_same(present.numpy(), steps(value + 1))
        binding.bind_input("past", *place_of(present))


def test_a_cache_that_is_only_handed_on_grows_in_place(ours):
    session, presents = ours.load(APPEND), [ours.value(steps(20))]
    binding = session.io_binding()
    for value in range(20, 24):
        binding.bind_ortvalue_input("past", presents[-1])
        binding.bind_cpu_input("new", step(value))
        binding.bind_output("present", ours.device)
        with counting(ours.device) as change:
            session.run_with_iobinding(binding)
        presents += binding.get_outputs()
    assert change["bytes_copied"] <= step(0).nbytes
    assert change["bytes_to_host"] == 0
    presents[-2].update_inplace(-steps(23))
    assert_same(presents[-1].numpy(), steps(24))


@pytest.mark.parametrize("wrong", [rows(4), rows().T.copy(), rows().astype("f8")])
def test_memory_that_does_not_fit_an_output_is_refused(either, wrong):
    session, value = either.load(SQUARE), either.value(wrong.copy())
    binding = session.io_binding()
    binding.bind_cpu_input("x", rows())
    binding.bind_ortvalue_output("square", value)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    assert_same(value.numpy(), wrong)


def test_a_fault_spoils_neither_the_memory_nor_the_binding(ours):
    x, index = rows(), np.int64([5])
    session = ours.load(make_model([node("Gather", "x i", "y")], {"x": x, "i": index}, {"y": "f4"}))
    binding, y = session.io_binding(), ours.value(rows(1, 9))
    binding.bind_cpu_input("x", x)
    binding.bind_cpu_input("i", index)
    binding.bind_ortvalue_output("y", y)
    with pytest.raises(ours.errors.InvalidArgument, match="out of range"):
        session.run_with_iobinding(binding)
    assert_same(y.numpy(), rows(1, 9))
    index[0] = 2
    session.run_with_iobinding(binding)
    assert_same(y.numpy(), x[2:])


def test_an_incomplete_binding_is_refused(either):
    session = either.load(SQUARE)
    binding = session.io_binding()
    with pytest.raises(RuntimeError, match="output"):
        session.run_with_iobinding(binding)
    with pytest.raises(RuntimeError, match="other"):
        binding.bind_cpu_input("other", rows())
    with pytest.raises(ValueError, match="shape"):
        binding.bind_output("square", buffer_ptr=64)
    with pytest.raises(RuntimeError):
        binding.bind_output("square", "cpu", 0, np.float32, [3, 2], 0)
    binding.bind_output("square")
    with pytest.raises(RuntimeError, match="x"):
        session.run_with_iobinding(binding)


def test_a_host_address_is_not_taken_for_the_gpus(cuda):
    x = rows()
    binding = ort.InferenceSession(SQUARE).io_binding()
    with pytest.raises(RuntimeError, match="not memory of cuda:0"):
        binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.ctypes.data)


def test_a_value_comes_from_a_capsule_and_goes_out_as_one(either):
    array, inner = rows(), either.errors.OrtValue
    for value in (
        either.ort.OrtValue.from_dlpack(array.__dlpack__()),
        either.ort.OrtValue(inner.from_dlpack(array.__dlpack__())),
    ):
        assert value.data_ptr() == array.ctypes.data
        assert inner.from_dlpack(value._ortvalue.to_dlpack()).data_ptr() == array.ctypes.data
        assert_same(either.load(SQUARE).run(None, {"x": value})[0], array**2)


def test_devices_are_described(either):
    ort, inner = either.ort, either.errors.OrtDevice
    for name, numbers in {"cpu": (inner.cpu(), 0), "cuda": (inner.cuda(), 0x10DE)}.items():
        device = ort.OrtDevice.make(name, 1)
        assert (device.device_type(), device.device_vendor_id()) == numbers
        assert (device.device_id(), device.device_mem_type()) == (1, inner.default_memory())
    assert ort.OrtDevice(inner(inner.cuda(), inner.default_memory(), 2)).device_id() == 2


def test_memory_is_described(either):
    ort, session = either.ort, either.load(SQUARE)
    arena, name = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, either.device.title()
    infos = [*session.get_input_memory_infos(), *session.get_output_memory_infos()]
    infos.append(ort.OrtMemoryInfo(name, arena, 0, ort.OrtMemType.DEFAULT))
    assert [(info.name, info.device_id, info.allocator_type) for info in infos] == [
        (name, 0, arena)
    ] * 4
    pinned = ort.OrtMemoryInfo("CudaPinned", arena, 1, ort.OrtMemType.CPU_OUTPUT)
    assert (pinned.device_id, pinned.device_mem_type) == (
        1,
        ort.OrtDeviceMemoryType.HOST_ACCESSIBLE,
    )


def test_a_value_is_allocated_by_its_memory_info(ours):
    (info,) = ours.load(SQUARE).get_input_memory_infos()
    value = ours.ort.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32, memory_info=info)
    assert (value.device_name(), value.shape()) == (ours.device, [3, 2])


def test_tensors_are_copied_between_values(ours):
    source, destination = ours.ort.OrtValue.ortvalue_from_numpy(rows()), ours.value(0 * rows())
    ours.ort.copy_tensors([source], [destination])
    assert_same(destination.numpy(), rows())
