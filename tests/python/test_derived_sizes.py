"""Sizes that the host computes for each feed: through floats, or from fed numbers."""

import numpy as np
import pytest

import roost
from subgraphs import body
from support import counting, make_model, node, normal, reference_session

F32, I64 = np.float32, np.int64
PICTURE = (F32, [1, 3, "h", "w"])
VECTOR = (F32, ["n"])


def plans_for(model, device, feeds):
    """How many plans it takes to agree with onnxruntime on all the feeds, twice over."""
    session, reference = roost.Session(model, device), reference_session(model)
    with counting(device) as change:
        for feed in 2 * list(feeds):
            for result, answer in zip(session.run(feed), reference.run(None, feed), strict=True):
                np.testing.assert_allclose(result.numpy(), answer, 1e-4, 1e-4, strict=True)
    return change["plans_compiled"]


def pictures(count=12):
    return [{"x": normal((1, 3, 20 + 7 * n, 90 - 3 * n))} for n in range(count)]


def scaled_size(x, axis, factor, result):
    """As PyTorch exports floor(x.shape[axis] * factor)."""
    return [
        node("Shape", x, f"{result}_size", start=axis, end=axis + 1),
        node("Cast", f"{result}_size", f"{result}_real", to=1),
        node("Mul", f"{result}_real {factor}", f"{result}_scaled"),
        node("Floor", f"{result}_scaled", f"{result}_whole"),
        node("Cast", f"{result}_whole", result, to=7),
    ]


def test_a_picture_is_halved_and_scaled_back_by_one_plan(device):
    nodes = [
        *scaled_size("x", 2, "half", "h"),
        *scaled_size("x", 3, "half", "w"),
        node("Shape", "x", "leading", end=2),
        node("Concat", "leading h w", "small_shape", axis=0),
        node("Resize", "x _ _ small_shape", "small", mode="linear"),
        node("Conv", "small filters", "matte", strides=[2, 2], pads=[1, 1, 1, 1]),
        node("Shape", "matte", "channels", end=2),
        node("Shape", "x", "sizes", start=2),
        node("Concat", "channels sizes", "shape", axis=0),
        node("Resize", "matte _ _ shape", "y", mode="linear"),
    ]
    weights = {"half": F32(0.5), "filters": normal((1, 3, 3, 3)) / 5}
    assert (
        plans_for(make_model(nodes, {"x": PICTURE}, {"y": F32}, weights), device, pictures()) == 1
    )


@pytest.mark.parametrize(
    ("inputs", "given", "attributes"),
    [
        ("x _ given", F32([0.3, 1.7]), {"mode": "linear"}),
        ("x _ given", F32([0.3, 0.7]), {"mode": "linear", "antialias": 1}),
        ("x _ _ given", I64([9, 11]), {"mode": "cubic", "antialias": 1}),
        (
            "x _ _ given",
            I64([17, 17]),
            {"mode": "linear", "keep_aspect_ratio_policy": "not_larger"},
        ),
    ],
)
def test_resize_serves_all_sizes(device, inputs, given, attributes):
    nodes = [node("Resize", inputs, "y", axes=[2, 3], **attributes)]
    model = make_model(nodes, {"x": PICTURE}, {"y": F32}, {"given": given})
    assert plans_for(model, device, pictures()) == 1


@pytest.mark.parametrize(("opset", "inputs"), [(10, "x scales"), (20, "x _ scales")])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_fed_scales_share_a_plan(device, opset, inputs, mode):
    nodes = [node("Resize", inputs, "y", mode=mode)]
    model = make_model(nodes, {"x": PICTURE, "scales": (F32, [4])}, {"y": F32}, opset=opset)
    x = normal((1, 3, 20, 30))
    feeds = [{"x": x, "scales": F32([1, 1, s, 2 * s])} for s in (0.37, 0.371, 0.83, 1.27, 2, 1.01)]
    assert plans_for(model, device, feeds) == 1
    session = roost.Session(model, device)
    session.run(feeds[0])
    for bad in (-1, np.nan, np.inf):
        with pytest.raises(roost.Error, match=f"{bad} is not a usable scale"):
            session.run({"x": x, "scales": F32([1, 1, bad, 2])})


def test_a_float_range_has_one_plan_for_the_empty_and_one_for_the_rest(device):
    limits = dict.fromkeys(["start", "limit", "delta"], (F32, []))
    model = make_model([node("Range", "start limit delta", "y")], limits, {"y": F32})
    rows = [(0, 5, 0.5), (1, 1, 1), (1.5, 9, 0.25), (3, -2, -0.75), (3, 2, 1), (0, 0.1, 1)]
    feeds = [{name: np.array(v, F32) for name, v in zip(limits, row, strict=True)} for row in rows]
    assert plans_for(model, device, feeds) == 2
    session = roost.Session(model, device)
    session.run(feeds[0])
    with pytest.raises(roost.Error, match="the range has no end"):
        session.run(feeds[0] | {"delta": np.array(0, F32)})


def test_a_fed_bound_may_have_any_sign_or_be_endless(device):
    inputs = {"x": VECTOR, "end": (I64, [1])}
    model = make_model([node("Slice", "x zero end", "y")], inputs, {"y": F32}, {"zero": [0]})
    ends = [3, -3, 0, 2**63 - 1, 7, -1, -(2**63), 1, -9]
    assert plans_for(model, device, [{"x": normal(20), "end": I64([end])} for end in ends]) == 5


def test_a_derived_size_may_fall_to_zero(device):
    nodes = [*scaled_size("x", 0, "factor", "end"), node("Slice", "x zero end", "y")]
    model = make_model(nodes, {"x": VECTOR}, {"y": F32}, {"zero": [0], "factor": F32(0.3)})
    assert plans_for(model, device, [{"x": normal(n)} for n in (10, 3, 4, 1, 50, 0, 20)]) == 3


def test_a_threshold_has_a_plan_for_each_branch(device):
    yes, no = (body([node(op, "x", op)], {}, {op: F32}) for op in ("Neg", "Abs"))
    nodes = [
        node("Size", "x", "count"),
        node("Cast", "count", "real", to=1),
        node("Greater", "real threshold", "long"),
        node("If", "long", "y", then_branch=yes, else_branch=no),
    ]
    model = make_model(nodes, {"x": VECTOR, "threshold": (F32, [])}, {"y": F32})
    feeds = [{"x": normal(n), "threshold": np.array(t, F32)} for n in (3, 8) for t in (2.5, 5, 9.5)]
    assert plans_for(model, device, feeds) == 2


def test_equal_computations_share_a_symbol_once_their_sizes_merge():
    nodes = [
        *scaled_size("a", 0, "factor", "a_end"),
        node("Slice", "a zero a_end", "head"),
        node("Add", "a b", "sum"),
        *scaled_size("b", 0, "factor", "b_end"),
        node("Slice", "sum zero b_end", "other"),
        node("Mul", "head other", "y"),
    ]
    weights = {"zero": [0], "factor": F32(0.3)}
    model = make_model(nodes, {"a": VECTOR, "b": VECTOR}, {"y": F32}, weights)
    feeds = [{"a": normal(n), "b": normal(n, seed=1)} for n in range(10, 30)]
    assert plans_for(model, "cpu", feeds) == 1
    assert roost.Session(model, "cpu").explain(feeds[0]).count("what the host computes") == 1


def test_an_input_size_may_merge_with_a_size_derived_from_it(device):
    nodes = [
        *scaled_size("x", 0, "half", "rows"),
        node("Concat", "rows two", "shape", axis=0),
        node("Reshape", "x shape", "y"),
    ]
    model = make_model(nodes, {"x": VECTOR}, {"y": F32}, {"half": F32(0.5), "two": [2]})
    assert plans_for(model, device, [{"x": normal(n)} for n in (8, 2, 30, 14)]) == 1
    session = roost.Session(model, device)
    session.run({"x": normal(8)})
    with pytest.raises(roost.Error, match="cannot reshape"):
        session.run({"x": normal(9)})


def test_a_derived_size_follows_a_growing_cache(device):
    nodes = [
        node("Concat", "past new", "present", axis=1),
        *scaled_size("present", 1, "factor", "end"),
        node("Slice", "present zero end one", "window"),
        node("Softmax", "window", "weights", axis=1),
        node("ReduceMax", "weights one", "y"),
    ]
    inputs = {"past": (F32, [1, "n", 4]), "new": (F32, [1, 1, 4])}
    weights = {"zero": [0], "one": [1], "factor": F32(0.7)}
    model = make_model(nodes, inputs, {"y": F32, "present": F32}, weights)
    session, reference = roost.Session(model, device), reference_session(model)
    past = normal((1, 3, 4))
    with counting(device) as change:
        for step in range(70):
            new = normal((1, 1, 4), seed=step)
            answer, _ = reference.run(None, {"past": np.asarray(past), "new": new})
            result, past = session.run({"past": past, "new": new})
            np.testing.assert_allclose(result.numpy(), answer, 1e-4)
    assert change["plans_compiled"] == 1


def test_a_scale_that_follows_from_data_compiles_nothing_new(device):
    nodes = [
        node("ReduceMax", "x", "largest", keepdims=0),
        node("Div", "numerator largest", "scales"),
        node("Resize", "x _ scales", "y", mode="linear", axes=[3]),
    ]
    model = make_model(nodes, {"x": PICTURE}, {"y": F32}, {"numerator": F32([1.1])})
    assert plans_for(model, device, pictures()) == 2


@pytest.mark.parametrize("sign", [1, -1])
def test_slice_takes_any_fed_steps(sign, device):
    nodes = [
        node("Transpose", "x", "turned"),
        node("Slice", "turned starts ends _ steps", "part"),
        node("Reshape", "part flat", "y"),
    ]
    inputs = {"x": (F32, ["h", "w"]), "steps": (I64, [2])}
    weights = {"starts": I64([sign, 2 * sign]), "ends": I64([sign * 2**62] * 2), "flat": I64([-1])}
    model = make_model(nodes, inputs, {"y": F32}, weights)
    steps = [(1, 1), (2, 3), (3, 1), (7, 5), (1, 4), (100, 2), (2, 2**29)]
    feeds = [{"x": normal((20 + n, 31)), "steps": sign * I64(two)} for n, two in enumerate(steps)]
    assert plans_for(model, device, feeds) == 1
    assert plans_for(model, device, feeds[::-1]) == 1
    session = roost.Session(model, device)
    session.run(feeds[0])
    with pytest.raises(roost.Error, match="a step is 0"):
        session.run(feeds[0] | {"steps": I64([sign, 0])})


def test_stft_takes_any_fed_step(device):
    inputs = {"x": (F32, [1, "n", 1]), "step": (I64, [])}
    model = make_model([node("STFT", "x step _ frame", "y")], inputs, {"y": F32}, {"frame": 16})
    feeds = [{"x": normal((1, 90, 1)), "step": np.array(step)} for step in (3, 4, 8, 11)]
    assert plans_for(model, device, feeds) == 1


@pytest.mark.parametrize("split", [None, lambda n: np.array(4), lambda n: I64([0, *[1] * n])])
def test_a_split_into_any_number_of_parts_compiles_little(device, split):
    names = "minus split" if split else "minus"
    nodes = [
        node("Neg", "x", "minus"),
        node("SplitToSequence", names, "parts", axis=1, keepdims=int(bool(split))),
        node("SequenceAt", "parts last", "part"),
        node("Abs", "part", "y"),
        node("ConcatFromSequence", "parts", "all", axis=-1),
    ]
    inputs = {"x": (F32, [2, "n"])} | ({"split": I64} if split else {})
    model = make_model(nodes, inputs, {"y": F32, "all": F32}, {"last": -1})
    feeds = [{"x": normal((2, n))} | ({"split": split(n)} if split else {}) for n in range(5, 35)]
    # Beside the two segments, a few plans copy the strided parts.
    assert plans_for(model, device, feeds) <= 6
