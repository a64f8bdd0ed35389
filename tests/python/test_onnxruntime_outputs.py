"""What roost.onnxruntime's `run` returns: arrays of their own, or with `outputs=`, tensors."""

import numpy as np
import pytest

import roost
from runtimes import APPEND, SQUARE, rows, step, steps
from support import assert_same, counting, crossing, make_model, node


@pytest.mark.parametrize("in_segments", [False, True])
def test_each_array_has_memory_of_its_own(ours, in_segments):
    nodes = [node("Neg", "x", "y"), node("Identity", "y", "twin"), node("Identity", "x", "same")]
    outputs = dict.fromkeys(["y", "twin", "same", "w"], np.float32)
    if in_segments:
        nodes, outputs = [*nodes, node("NonZero", "x", "found")], outputs | {"found": np.int64}
    session = ours.load(make_model(nodes, {"x": rows()}, outputs, {"w": rows(start=9)}))
    x, names = rows(), ["y", *outputs]
    for _ in range(3):
        results = session.run(names, {"x": x})
        for result, expected in zip(results, [-x, -x, -x, rows(), rows(start=9)], strict=False):
            assert_same(result, expected)
            result[...] = 0
    assert_same(x, rows())


@pytest.mark.parametrize("count", [3, 1 << 16])
def test_later_runs_leave_an_array_alone(ours, count):
    session = ours.load(SQUARE)
    kept = [session.run(["negative"], {"x": rows(count, start)})[0][1:] for start in range(8)]
    del session
    roost.device(ours.device).trim()
    for start, view in enumerate(kept):
        assert_same(view, -rows(count, start)[1:])


def test_a_cache_comes_back_as_a_plain_array(ours):
    session, past = ours.load(APPEND), step(0)
    for value in range(1, 5):
        past, _ = session.run(None, {"past": past, "new": step(value)})
        assert past.flags.writeable and past.flags.c_contiguous
    assert_same(past, steps(5))


def test_an_array_takes_over_the_memory_of_a_result_on_the_cpu():
    session, x = (
        roost.onnxruntime.InferenceSession(SQUARE, None, ["CPUExecutionProvider"]),
        rows(4096),
    )
    session.run(["square"], {"x": x})
    with counting("cpu") as change:
        (result,) = session.run(["square"], {"x": x})
    assert (change["bytes_in_use"], change["bytes_copied"]) == (result.nbytes, 0)
    with counting("cpu") as change:
        del result
    assert change["bytes_in_use"] == -x.nbytes


def test_device_outputs_cross_the_bus_only_when_read(ours):
    session = ours.load(SQUARE, outputs="device")
    with counting(ours.device) as change:
        square, _ = session.run(None, {"x": rows()})
        _, negative = session.run(None, {"x": square})
        assert_same(negative.numpy(), -(rows() ** 2))
    assert negative.device == roost.device(ours.device)
    assert change["bytes_to_host"] == crossing(ours.device, rows().nbytes)


def test_auto_keeps_only_large_outputs_that_were_fed_back(ours):
    session, past, kinds = ours.load(APPEND, outputs="auto"), step(0), []
    for value in range(1, 12):
        past, negative = session.run(None, {"past": past, "new": step(value)})
        assert type(negative) is np.ndarray
        kinds.append(type(past))
    # The cache is large from its eighth step, and is seen to come back in the run after that.
    assert kinds == [np.ndarray] * 7 + [roost.Tensor] * 4
    assert_same(past, steps(12))
    assert type(session.run(None, {"past": step(0), "new": step(1)})[0]) is np.ndarray


def test_auto_gives_arrays_to_a_caller_that_works_on_them(ours):
    session, past = ours.load(APPEND, outputs="auto"), steps(9)
    for value in range(9, 14):
        past = session.run(None, {"past": past, "new": step(value)})[0]
        assert type(past) is np.ndarray
        past = past.copy()


def test_an_unknown_kind_of_output_is_refused():
    with pytest.raises(roost.Error, match='"numpy", "device" or "auto"'):
        roost.onnxruntime.InferenceSession(SQUARE, outputs="torch")
