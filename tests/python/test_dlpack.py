"""Sharing memory with numpy on the CPU."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import roost
from support import DTYPES, assert_same, make_model, node, random_bits


class Foreign:
    """Hides what it holds behind the protocol, as it was before DLPack 1.0."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class ManagedTensor(ctypes.Structure):
    """DLManagedTensorVersioned, with the fields of its DLTensor in line."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code_and_bits", ctypes.c_uint8 * 2),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


IS_COPIED = 2
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported:
    """A producer of one capsule, whose fields a test may read and change."""

    def __init__(self, source, **options):
        self.capsule = source.__dlpack__(max_version=(1, 0), **options)
        self.fields = ManagedTensor.from_address(
            capsule_pointer(self.capsule, b"dltensor_versioned")
        )

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        return self.capsule


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_goes_out_and_in(device, dtype):
    if device.startswith("vulkan") and not roost.device(device).unified:
        with pytest.raises(BufferError, match="discrete Vulkan"):
            np.from_dlpack(roost.tensor(random_bits((2,), dtype), device))
        return
    for shape in [(), (0, 2), (3, 5)]:
        array = random_bits(shape, dtype)
        assert_same(roost.from_dlpack(Foreign(roost.tensor(array, device))), array)


def test_an_import_shares_memory_and_sees_later_writes():
    array = np.arange(24.0).reshape(4, 6)
    tensor = roost.from_dlpack(array[::-1, 1::2])
    assert tensor.borrowed
    assert_same(tensor, array[::-1, 1::2])
    array += 100
    assert_same(tensor, array[::-1, 1::2])
    assert_same(tensor + tensor, 2 * array[::-1, 1::2])


@pytest.mark.parametrize("copy", [None, False, True])
@pytest.mark.parametrize("wrap", [np.asarray, Foreign, np.ndarray.__dlpack__])
def test_an_import_copies_only_if_it_may_and_must(device, copy, wrap):
    array, target = np.arange(4), roost.device(device)
    moves = target != roost.device("cpu")
    if moves and copy is False:
        with pytest.raises(BufferError, match="needs a copy") as raised:
            roost.from_dlpack(wrap(array), device=device, copy=copy)
        assert isinstance(raised.value, ValueError)
        return
    tensor = roost.from_dlpack(wrap(array), device=device, copy=copy)
    array += 10
    assert tensor.device == target
    assert_same(tensor, array - 10 if moves or copy else array)


def test_memory_that_roost_cannot_read_is_moved_by_its_owner():
    class OnAnotherGpu(Foreign):
        def __dlpack__(self, dl_device=None, **options):
            if dl_device != (1, 0):
                raise BufferError("it is on ROCm")
            return self.array.__dlpack__()

    source = OnAnotherGpu(np.arange(4))
    source.__dlpack_device__ = lambda: (10, 0)
    assert_same(roost.from_dlpack(source, device="cpu"), np.arange(4))
    with pytest.raises(BufferError, match="ROCm"):
        roost.from_dlpack(source, device="cpu", copy=False)


def test_an_import_keeps_its_owner_alive_and_no_longer():
    array = np.arange(5)
    owner, view = weakref.ref(array), roost.from_dlpack(array)[1:]
    del array
    assert owner() is not None
    del view
    gc.collect()
    assert owner() is None


def test_an_export_shares_memory_and_outlives_its_tensor():
    tensor = roost.tensor(np.zeros((2, 3)), "cpu")
    column = np.from_dlpack(tensor[:, 1])
    assert np.shares_memory(column, tensor.numpy())
    assert tensor.borrowed
    del tensor
    other = roost.tensor(np.ones((2, 3)), "cpu")
    assert (column.tolist(), float(other[0, 0])) == ([0, 0], 1)


def test_read_only_memory_is_exported_as_a_copy():
    array = np.arange(4)
    array.flags.writeable = False
    tensor = roost.from_dlpack(array)
    assert np.shares_memory(tensor.numpy(), array)
    assert not np.shares_memory(np.from_dlpack(tensor), array)
    with pytest.raises(BufferError, match="copy") as raised:
        np.from_dlpack(tensor, copy=False)
    assert isinstance(raised.value, roost.Error)


def test_a_copy_on_request_leaves_the_tensor_alone(device):
    tensor = roost.tensor([1, 2, 3], device)
    array = np.from_dlpack(tensor, device="cpu", copy=True)
    assert array.tolist() == [1, 2, 3]
    assert not np.shares_memory(array, tensor.numpy())
    assert not tensor.borrowed


def test_a_session_takes_dlpack_and_cannot_be_changed_through_its_outputs(device):
    x = np.ones(300, np.float32)
    nodes = [node("Add", "x w", "y"), node("Identity", "w", "weight")]
    session = roost.Session(
        make_model(nodes, {"x": x}, {"y": x, "weight": x}, {"w": 2 * x}), device
    )
    np.from_dlpack(session.run({"x": Foreign(x)})["weight"], device="cpu")[:] = 0
    y, weight = session.run({"x": Foreign(x)})
    assert_same(y, 3 * x)
    assert_same(weight, 2 * x)


def test_a_capsule_says_whether_it_holds_a_copy():
    tensor = roost.tensor([1, 2, 3], "cpu")
    exports = Exported(tensor), Exported(tensor, copy=True), Exported(tensor[::-1])
    assert [each.fields.flags for each in exports] == [0, IS_COPIED, IS_COPIED]


def test_an_empty_tensor_has_no_address():
    tensor = roost.tensor([1, 2, 3], "cpu")[1:1]
    exported = Exported(tensor)
    assert exported.fields.data is None
    assert np.from_dlpack(tensor).shape == (0,)


@pytest.mark.parametrize(
    ("version", "name"),
    [(None, "dltensor"), ((0, 8), "dltensor"), ((2, 0), "dltensor_versioned")],
)
def test_a_consumer_gets_a_capsule_that_it_can_read(version, name):
    assert f'"{name}"' in repr(roost.tensor([1], "cpu").__dlpack__(max_version=version))


@pytest.mark.parametrize("place", [(1, 1), (2, 99), (3, 0), (4, 0), (7, 0)])
def test_a_device_that_cannot_be_had_is_a_buffer_error(place):
    with pytest.raises(BufferError):
        roost.tensor([1], "cpu").__dlpack__(dl_device=place)


def test_an_import_honours_a_byte_offset_and_absent_strides():
    array = np.arange(12).reshape(4, 3)
    exported = Exported(array[:2])
    exported.fields.strides, exported.fields.byte_offset = None, 3 * array.itemsize
    assert_same(roost.from_dlpack(exported), array[1:3])
    assert "used_dltensor_versioned" in repr(exported.capsule)


@pytest.mark.parametrize(("field", "cause"), [("major", r"DLPack 2\."), ("lanes", "2 lanes")])
def test_a_capsule_that_cannot_be_read_is_refused_and_freed(field, cause):
    array = np.arange(4)
    owner, exported = weakref.ref(array), Exported(array)
    setattr(exported.fields, field, 2)
    with pytest.raises(roost.Error, match=cause):
        roost.from_dlpack(exported)
    del array, exported
    gc.collect()
    assert owner() is None


@pytest.mark.parametrize(
    ("source", "kind", "cause"),
    [
        ([1, 2], AttributeError, "list"),
        (np.zeros(2, np.complex64), roost.Error, "dtype"),
        (np.zeros(2, ">f4"), BufferError, "byte order"),
    ],
)
def test_what_cannot_be_imported_is_refused(source, kind, cause):
    with pytest.raises(kind, match=cause) as raised:
        roost.from_dlpack(source)
    assert isinstance(raised.value, roost.Error)


def test_strings_cannot_be_exported():
    with pytest.raises(BufferError, match="strings"):
        np.from_dlpack(roost.tensor(["wren"]))
