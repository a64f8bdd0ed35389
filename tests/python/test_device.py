"""Devices: finding them, their cache, and the bound on their memory."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import roost
from support import assert_same, counting, crossing, make_model, node, normal, run_python

MIB = 1 << 20


@pytest.fixture
def fresh(device):
    """The device with nothing idle on it."""
    device = roost.device(device)
    gc.collect()
    device.synchronize()
    device.trim()
    yield device
    device.memory_limit = None
    device.cache.clear()


def mebibytes(count):
    return np.ones(count * MIB, np.uint8)


def run_layer(device, seed):
    """Returns a Session that has run with 4 MiB of weights, and the size of its input."""
    x, weights = normal((2, 1024)), {"w": normal((1024, 1024), seed=seed)}
    model = make_model([node("MatMul", "x w", "y")], {"x": x}, {"y": x}, weights)
    session = roost.Session(model, device)
    np.testing.assert_allclose(session.run({"x": x})[0], x @ weights["w"], atol=1e-3)
    return session, x.nbytes


def test_the_best_device_comes_first_and_the_cpu_last():
    devices = roost.devices()
    assert roost.device() == devices[0] == roost.device(devices[0].name)
    assert (devices[-1].name, devices[-1].unified) == ("cpu", True)
    assert len({*devices, roost.device("cpu")}) == len(devices)


def test_importing_does_not_start_cuda():
    result = run_python("-c", "from roost import *; print(open('/proc/self/maps').read())")
    assert "libroost" in result.stdout
    assert "libcuda" not in result.stdout
    assert "libnvrtc" not in result.stdout


def test_the_cache_is_a_mapping(fresh):
    cache, array = fresh.cache, normal((256, 4))
    cache["a"] = roost.tensor(array, "cpu")
    key = cache.add(array)
    array[:] = 0
    assert cache["a"].device == cache[key].device == fresh
    assert_same(fresh.cache[key], normal((256, 4)))
    assert (len(cache), sorted(cache), cache.nbytes) == (2, sorted(["a", key]), 2 * array.nbytes)
    del cache["a"]
    assert ("a" in cache, key in cache, 7 in cache, cache.get("a")) == (False, True, False, None)
    cache.clear()
    assert (len(cache), cache.nbytes) == (0, 0)


@pytest.mark.parametrize("key", ["absent", 7])
def test_an_unknown_key_is_a_key_error(fresh, key):
    for use in (fresh.cache.__getitem__, fresh.cache.__delitem__):
        with pytest.raises(KeyError, match=str(key)) as raised:
            use(key)
        assert isinstance(raised.value, roost.Error)


def test_a_resident_tensor_enters_and_leaves_with_no_transfer(fresh):
    tensor = roost.tensor(normal(99), fresh)
    with counting(fresh) as change:
        fresh.cache["a"] = tensor
        kept = fresh.cache.pop("a")
    assert (change["bytes_to_device"], change["bytes_copied"]) == (0, 0)
    del tensor
    fresh.trim()
    fresh.cache["a"] = np.zeros(99, np.float32)
    assert_same(kept, normal(99))


def test_threads_share_the_cache(fresh):
    def use(number):
        key = fresh.cache.add(np.full(8, number))
        fresh.cache["shared"] = fresh.cache[key]
        assert len(set(fresh.cache["shared"].numpy())) == 1
        return key

    with ThreadPoolExecutor(4) as pool:
        keys = list(pool.map(use, range(200)))
    assert [int(fresh.cache[key][0]) for key in keys] == list(range(200))


def test_a_second_session_on_the_same_weights_uploads_none(fresh):
    first, _ = run_layer(fresh, seed=1)
    assert len(fresh.cache) == 0
    fresh.cache.clear()
    with counting(fresh) as change:
        second, input_bytes = run_layer(fresh, seed=1)
    assert change["bytes_to_device"] == crossing(fresh, input_bytes)
    assert change["bytes_in_use"] < 4 * MIB
    assert first.device == second.device


def test_weights_outlast_their_session_until_a_trim(cuda):
    run_layer(cuda, seed=2)
    with counting(cuda) as kept:
        run_layer(cuda, seed=2)
    roost.device(cuda).trim()
    with counting(cuda) as trimmed:
        run_layer(cuda, seed=2)
    assert kept["bytes_to_device"] < MIB
    assert trimmed["bytes_to_device"] > 4 * MIB


def test_trim_gives_back_idle_memory(fresh):
    held = fresh.stats()["bytes_held"]
    roost.tensor(mebibytes(16), fresh)
    assert fresh.stats()["bytes_held"] >= held + 16 * MIB
    fresh.trim()
    assert fresh.stats()["bytes_held"] <= held


def test_the_limit_evicts_idle_memory_and_never_a_named_entry(fresh):
    assert fresh.memory_limit is None
    fresh.cache["kept"] = mebibytes(8)
    fresh.memory_limit = limit = fresh.stats()["bytes_held"] + 24 * MIB
    assert fresh.memory_limit == limit
    for seed in range(8):
        run_layer(fresh, seed)
        roost.tensor(mebibytes(8 + seed), fresh)
        assert fresh.stats()["bytes_held"] <= limit
    with pytest.raises(roost.Error, match="memory_limit"):
        roost.tensor(mebibytes(48), fresh)
    assert_same(fresh.cache["kept"], mebibytes(8))


def test_a_limit_that_cannot_be_kept_is_refused(fresh):
    fresh.cache["kept"] = mebibytes(2)
    for limit in (MIB, -1, 1.5):
        with pytest.raises(roost.Error, match="memory_limit"):
            fresh.memory_limit = limit
    assert fresh.memory_limit is None
