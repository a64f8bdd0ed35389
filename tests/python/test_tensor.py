"""Tensors: their dtypes, views, lazy reads, copies and lifetimes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import roost
from support import DTYPES, assert_same, counting, crossing, normal, random_bits


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_bit_comes_back(device, dtype):
    for shape in [(), (0,), (2, 0, 3), (5,), (3, 4, 5)]:
        array = random_bits(shape, dtype)
        tensor = roost.tensor(array, device)
        assert (tensor.shape, tensor.ndim, tensor.size) == (shape, len(shape), array.size)
        assert (tensor.dtype, tensor.device) == (dtype, roost.device(device))
        assert_same(tensor, array)
        assert_same(tensor.to("cpu").to(device), array)


def test_a_transfer_larger_than_any_staging_block(device):
    array = np.arange(20_000_003, dtype=np.int32)
    assert_same(roost.tensor(array, device), array)


def test_tensor_copies_its_source(device):
    array = np.ones(1 << 20, np.float32)
    tensor = roost.tensor(array, device)
    array[:] = 2
    assert (tensor.numpy() == 1).all()


BLOCK = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
SOURCES = {
    "strided": BLOCK[::2, 1:, ::-2],
    "column-major": np.asfortranarray(BLOCK),
    "broadcast": np.broadcast_to(BLOCK[0, 0], (2, 5)),
    "read-only": np.frombuffer(BLOCK.tobytes(), np.int32),
    "unaligned": np.frombuffer(b"\0" + BLOCK.tobytes(), np.int32, offset=1),
    "byte-swapped": BLOCK.astype(">i4"),
    "byte-swapped-strided": BLOCK.astype(">f8")[:, ::3],
    "record-field": np.array([(1, 2.5), (3, 4.5)], "i1,f4")["f1"],
    "long-long": BLOCK.astype(np.longlong),
    "numpy-scalar": np.float16(1.5),
    "lists": [[1, 2], [3, 4]],
    "mixed-lists": [(1, 2.5), [True, 4]],
    "number": 3.25,
    "empty-list": [],
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_awkward_sources_are_read_correctly(device, source):
    expected = np.array(source)
    assert_same(roost.tensor(source, device), expected.astype(expected.dtype.newbyteorder("=")))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ([[1], [2, 3]], "shape"),
        (None, "NoneType"),
        ({"a": 1}, "dict"),
        ([2**70], "int"),
        (np.zeros(2, np.complex64), "complex64"),
        (np.zeros(2, "datetime64[s]"), "datetime64"),
    ],
)
def test_what_is_no_tensor_is_refused(source, cause):
    with pytest.raises(roost.Error, match=cause):
        roost.tensor(source)


@pytest.mark.parametrize("convert", [list, np.array, lambda words: np.array(words, object)])
def test_strings_stay_on_the_host(convert):
    words = [["wren", ""], ["héron", "a\0b"]]
    tensor = roost.tensor(convert(words))
    assert (tensor.device.name, tensor.dtype) == ("cpu", object)
    assert tensor.numpy().tolist() == words
    assert tensor.transpose()[0].copy().numpy().tolist() == ["wren", "héron"]


def test_strings_cannot_go_to_a_gpu(cuda):
    with pytest.raises(roost.Error, match="strings"):
        roost.tensor(["wren"], cuda)
    with pytest.raises(roost.Error, match="strings"):
        roost.tensor(["wren"]).to(cuda)


VIEWS = {
    "row": lambda x: x[1],
    "element": lambda x: x[-1, np.int64(2), 3, ...],
    "ranges": lambda x: x[1:, :3, 1:4],
    "steps": lambda x: x[::-1, ::2, 3::-2],
    "clamped": lambda x: x[-99 : 2**70, :: -(2**70)],
    "empty": lambda x: x[2:1],
    "ellipsis": lambda x: x[..., 2],
    "new-axes": lambda x: x[None, :, None, ..., ::2, None],
    "reshape": lambda x: x.reshape(-1, 10),
    "reshape-strided": lambda x: x[:, :, :2].reshape((12, 2)),
    "reversed-axes": lambda x: x.transpose(),
    "permuted": lambda x: x.transpose(2, 0, -2)[1:],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_copies_nothing_and_brings_only_its_own_bytes(device, view):
    tensor = roost.tensor(BLOCK, device)
    with counting(device) as making:
        result = view(tensor)
        assert str(list(view(BLOCK).shape)) in repr(result)
        assert (result.shape, result.dtype) == (view(BLOCK).shape, BLOCK.dtype)
    with counting(device) as reading:
        assert_same(result, view(BLOCK))
    assert making["bytes_copied"] == making["bytes_to_host"] == 0
    assert making["bytes_in_use"] <= 0
    assert reading["bytes_to_host"] == crossing(device, view(BLOCK).nbytes)


def test_a_reshape_that_no_strides_can_give(device):
    assert_same(roost.tensor(BLOCK, device).transpose().reshape(-1), BLOCK.T.reshape(-1))


def test_rows_and_numbers(device):
    tensor = roost.tensor([[0.0, 1.5], [2.5, 3.0], [4.0, 5.0]], device)
    assert len(tensor) == 3
    assert [float(row[1]) for row in tensor] == [1.5, 3.0, 5.0]
    assert (int(tensor[1, 0]), bool(tensor[0, 0]), bool(tensor[0, 1:])) == (2, False, True)


@pytest.mark.parametrize(
    ("mistake", "also", "cause"),
    [
        (lambda x: x[3], IndexError, "out of range"),
        (lambda x: x[0, 0, 0, 0], IndexError, "too many"),
        (lambda x: x[..., ...], IndexError, "only one"),
        (lambda x: x[::0], Exception, "step"),
        (lambda x: x[1.5], Exception, "1.5"),
        (lambda x: x[:"a"], Exception, "bound"),
        (lambda x: x[True], Exception, "True"),
        (lambda x: x[[0, 1]], Exception, r"\[0, 1\]"),
        (lambda x: x.reshape(7, -1), Exception, "reshape"),
        (lambda x: x.reshape(2**62, 2**62), Exception, "4611686018427387904"),
        (lambda x: x.transpose(0, 0, 1), Exception, "once"),
        (lambda x: list(x[0, 0, 0]), TypeError, "no axes"),
        (bool, Exception, "one number"),
    ],
)
def test_a_bad_view_is_refused(mistake, also, cause):
    with pytest.raises(roost.Error, match=cause) as raised:
        mistake(roost.tensor(BLOCK))
    assert isinstance(raised.value, also)


def test_arrays_are_read_only_unless_copied(device):
    tensor = roost.tensor(BLOCK, device)
    for array in (tensor.numpy(), np.asarray(tensor)):
        assert type(array) is np.ndarray
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 9
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    np.array(tensor)[:] = 9
    assert_same(tensor, BLOCK)
    assert_same(np.asarray(tensor, np.float64), BLOCK.astype(np.float64))


def test_racing_readers_fetch_once(device):
    array = normal((1 << 20,))
    tensor, barrier = roost.tensor(array, device), threading.Barrier(8)

    def read(_):
        barrier.wait()
        return tensor.numpy()

    with counting(device) as change, ThreadPoolExecutor(8) as pool:
        results = list(pool.map(read, range(8)))
    assert change["bytes_to_host"] == crossing(device, array.nbytes)
    assert len({result.ctypes.data for result in results}) == 1
    assert_same(results[0], array)


def test_memory_is_freed_with_the_last_reference(device):
    stats = roost.device(device).stats
    tensor = roost.tensor(np.ones(1 << 20, np.uint8), device)
    view, in_use = tensor[5:], stats()["bytes_in_use"]
    del tensor
    assert stats()["bytes_in_use"] == in_use
    del view
    assert stats()["bytes_in_use"] <= in_use - (1 << 20)


def test_memory_is_reused_only_after_the_work_that_reads_it(device):
    def churn(value):
        # Each source is dropped while its copy may still be queued.
        copies = [roost.tensor(np.full(1 << 18, value + i), device).copy() for i in range(8)]
        return [np.unique(copy.numpy()).tolist() for copy in copies]

    with ThreadPoolExecutor(4) as pool:
        for value, found in zip(range(0, 80, 10), pool.map(churn, range(0, 80, 10)), strict=True):
            assert found == [[value + i] for i in range(8)]


def test_an_array_outlives_its_tensor(device):
    array = roost.tensor(BLOCK, device).numpy()
    others = [roost.tensor(-BLOCK, device).numpy() for _ in range(4)]
    assert_same(array, BLOCK)
    assert_same(others[-1], -BLOCK)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_copy_from_a_byte_offset(device, dtype):
    array = random_bits((6, 7), dtype)
    tensor, flat = roost.tensor(array, device), array.ravel()
    with counting(device) as change:
        whole, tail = tensor.copy(), tensor.copy(3 * dtype.itemsize)
        part = tensor.copy(byte_offset=5 * dtype.itemsize, shape=(2, 4))
    assert (change["bytes_to_host"], change["bytes_to_device"]) == (0, 0)
    assert change["bytes_copied"] == (42 + 39 + 8) * dtype.itemsize
    assert_same(whole, array)
    assert_same(tail, flat[3:])
    assert_same(part, flat[5:13].reshape(2, 4))
    assert_same(tensor.copy(array.nbytes), flat[42:])


def test_a_copy_of_a_view_counts_row_major_bytes(device):
    assert_same(roost.tensor(BLOCK, device).transpose().copy(8, 9), BLOCK.T.ravel()[2:11])


@pytest.mark.parametrize("offset", [1, 7, 16])
def test_a_large_copy_from_an_odd_offset(device, offset):
    array = random_bits(((17 << 20) + 5,), np.dtype(np.uint8))
    assert_same(roost.tensor(array, device).copy(offset), array[offset:])


@pytest.mark.parametrize(
    ("offset", "shape", "cause"),
    [
        (2, None, "misaligned"),
        (244, None, "out of bounds"),
        (4, (60,), "out of bounds"),
        (2**64 - 4, (2,), "out of bounds"),
        (2**64, None, "byte_offset"),
        (-4, None, "byte_offset"),
        (0, (-1,), "-1"),
        (0, (2**62, 4), "4611686018427387904"),
    ],
)
def test_a_bad_copy_is_refused(device, offset, shape, cause):
    with pytest.raises(roost.Error, match=cause):
        roost.tensor(BLOCK, device).copy(offset, shape)
