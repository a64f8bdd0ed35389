"""Models that take decisions on the host: branches, sizes and loops that depend on data."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper

import roost
from roost import _testing
from subgraphs import body, loop_body
from support import counting, crossing, make_model, node, normal, reference_session

F32, I64 = np.float32, np.int64
ROWS = (F32, ["n", 300])


def branch(*nodes):
    return body(nodes, {}, {nodes[-1].output[0]: F32})


def if_positive(x, y, yes, no):
    return [
        node("ReduceSum", x, f"{y}_sum", keepdims=0),
        node("Greater", f"{y}_sum zero", f"{y}_is"),
        node("If", f"{y}_is", y, then_branch=yes, else_branch=no),
    ]


def assert_agrees(session, model, feed):
    references = reference_session(model).run(None, feed)
    for result, reference in zip(session.run(feed), references, strict=True):
        assert (result.dtype, result.shape) == (reference.dtype, reference.shape)
        np.testing.assert_allclose(result.numpy(), reference, rtol=1e-4, atol=1e-4)


def assert_serves(model, device, first_feeds, later_feeds):
    """Every feed agrees with onnxruntime, and the later ones need no plan."""
    session = roost.Session(model, device)
    for feed in first_feeds:
        assert_agrees(session, model, feed)
    with counting(device) as change:
        for feed in later_feeds:
            assert_agrees(session, model, feed)
    assert change["plans_compiled"] == 0
    return session


def branching_model():
    nodes = if_positive("x", "y", branch(node("MatMul", "x w", "a")), branch(node("Neg", "x", "b")))
    return make_model(nodes, {"x": ROWS}, {"y": F32}, {"zero": F32(0), "w": normal((300, 5))})


def rows(count, shift=0):
    return {"x": normal((count, 300), seed=count) + F32(shift)}


def test_a_branch_on_data_moves_only_its_condition(device):
    session = assert_serves(
        branching_model(), device, [rows(2, 1), rows(3, -1)], [rows(5, -1), rows(7, 1)]
    )
    feed = {"x": roost.tensor(rows(4, 1)["x"], device)}
    session.run(feed)
    with counting(device) as change:
        session.run(feed)
    assert (change["bytes_to_host"], change["bytes_to_device"]) == (crossing(device, 1), 0)


def test_explain_shows_segments_and_reads(device):
    text = roost.Session(branching_model(), device).explain(rows(2, 1))
    read = "Read" if device == "cpu" else "ToHost"
    before, after = text.split(f'{read} "y_is": 1 bytes, because node "y" (If) needs its elements')
    assert "Segment 1" in before and "Segment 2" in after and "matmul" in after.lower()


def test_threads_find_the_cuts_together(device):
    session = roost.Session(branching_model(), device)
    feeds = [rows(count, -1) for count in range(2, 10)]
    with ThreadPoolExecutor(4) as pool:
        for feed, (y,) in zip(feeds, pool.map(session.run, feeds), strict=True):
            np.testing.assert_array_equal(y, -feed["x"])


def test_hundreds_of_cuts():
    nodes = []
    for i in range(200):
        nodes += [
            node("Greater", f"x{i} low{i}", f"m{i}"),
            node("Compress", f"x{i} m{i}", f"x{i + 1}"),
        ]
    nodes.append(node("Concat", "x200 x100 x1", "y", axis=0))
    lows = {f"low{i}": F32(i) for i in range(200)}
    session = roost.Session(make_model(nodes, {"x0": (F32, ["n"])}, {"y": F32}, lows), "cpu")
    for x in (np.arange(0, 300, 7, dtype=F32), np.arange(250, dtype=F32)):
        expected = np.concatenate([x[x > 199], x[x > 99], x[x > 0]])
        np.testing.assert_array_equal(session.run({"x0": x})[0], expected)


def test_a_fed_flag_leaves_the_model_in_one_piece(device):
    yes, no = branch(node("Abs", "x", "a")), branch(node("Neg", "x", "b"))
    nodes = [
        node("Equal", "rate usual", "is"),
        node("If", "is", "y", then_branch=yes, else_branch=no),
    ]
    model = make_model(nodes, {"x": ROWS, "rate": I64(0)}, {"y": F32}, {"usual": I64(16000)})
    assert "Segment" not in roost.Session(model, device).explain({**rows(2), "rate": I64(8000)})


def test_small_data_gets_no_plan_for_each_value(device):
    nodes = if_positive("x", "y", branch(node("Abs", "x", "a")), branch(node("Neg", "x", "b")))
    model = make_model(nodes, {"x": (F32, [2])}, {"y": F32}, {"zero": F32(0)})
    feeds = [{"x": F32([value, 0.5])} for value in (1, -1, 2, -2, 3)]
    assert_serves(model, device, feeds[:2], feeds[2:])


def test_nested_branches_see_outer_values(device):
    inner = if_positive(
        "shifted", "inner", branch(node("Mul", "shifted e", "a")), branch(node("Add", "x w", "b"))
    )
    yes = branch(node("Sub", "x two", "shifted"), *inner)
    nodes = [node("Tanh", "x", "e"), *if_positive("x", "y", yes, branch(node("Neg", "e", "c")))]
    weights = {"zero": F32(0), "two": F32(2), "w": normal(300)}
    model = make_model(nodes, {"x": ROWS}, {"y": F32}, weights)
    first, later = ([rows(count, shift) for shift in (-1, 1, 3, -1)] for count in (2, 5))
    assert_serves(model, device, first, later)


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Range", "zero size one", "r"), node("Cast", "r", "y", to=1)],
        [node("Range", "half total half", "y")],
        [node("Concat", "sizes first", "to", axis=0), node("Expand", "total to", "y")],
        [node("Slice", "x first sizes first", "y")],
        [node("Neg", "sizes", "back"), node("Slice", "x back end first", "y")],
        [
            node("Shape", "x", "s", end=1),
            node("Mul", "s sizes", "to"),
            node("Expand", "half to", "y"),
        ],
        [node("TopK", "x sizes", "y where")],
    ],
    ids=["range", "float range", "expand", "slice", "slice from the end", "with a shape", "top k"],
)
def test_a_size_from_data(nodes, device):
    is_fraction = nodes[0].input[0] == "half"
    size = [
        node("ReduceMax", "x", "total", keepdims=0),
        node("Cast", "total", "size", to=7),
        node("Reshape", "size first", "sizes"),
    ]
    weights = {"zero": I64(0), "one": I64(1), "half": F32(0.5)}
    weights |= {"first": I64([1]), "end": I64([2**63 - 1])}
    model = make_model(size + nodes, {"x": ROWS}, {"y": F32}, weights)
    feeds = [{"x": np.minimum(rows(2 + top % 3, top)["x"], F32(top))} for top in (9, 14, 40, 200)]
    session = assert_serves(model, device, feeds if is_fraction else feeds[:1], feeds[1:])
    assert_agrees(session, model, {"x": np.zeros((2, 300), F32)})


def test_a_cut_inside_a_function_keeps_its_attributes(device):
    leak = helper.make_node("LeakyRelu", ["kept"], ["out"])
    leak.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    nodes = [node("Neg", "in", "minus"), node("Less", "in minus", "mask")]
    nodes += [node("Compress", "in mask", "kept"), leak]
    opsets = [helper.make_opsetid("", 20)]
    function = helper.make_function("own", "Negatives", ["in"], ["out"], nodes, opsets, ["alpha"])
    call = node("Negatives", "x", "y", domain="own", alpha=0.5)
    model = onnx.load_from_string(make_model([call], {"x": (F32, ["n"])}, {"y": F32}))
    model.functions.append(function)
    (y,) = roost.Session(model.SerializeToString(), device).run({"x": F32([1, -2, 3, -4])})
    assert y.numpy().tolist() == [-1, -2]


def test_the_host_takes_a_parameter_that_a_call_leaves_out_as_absent(device):
    inputs = ["boxes", "scores", "most", "overlap", "least"]
    nodes = [helper.make_node("NonMaxSuppression", inputs, ["out"])]
    opsets = [helper.make_opsetid("", 20)]
    call = node("Best", "b s most", "y", domain="own")
    feed = {"b": F32([[[0, 0, 1, 1], [2, 2, 3, 3]]]), "s": F32([[[1, 2]]])}
    model = onnx.load_from_string(make_model([call], feed, {"y": I64}, {"most": [2]}))
    model.functions.append(helper.make_function("own", "Best", inputs, ["out"], nodes, opsets))
    (y,) = roost.Session(model.SerializeToString(), device).run(feed)
    assert y.numpy().tolist() == [[0, 0, 1], [0, 0, 0]]


def recurrence(on_host=True):
    """The host runs it if a condition, which always holds, depends on data."""
    nodes = [
        node("Gather", "x trip", "row"),
        node("MatMul", "h w", "mixed"),
        node("Add", "mixed row", "sum"),
        node("Tanh", "sum", "next"),
        node("Neg", "next", "seen"),
    ]
    state = (F32, [300])
    condition = [node("ReduceMax", "next", "most", keepdims=0), node("Less", "most two", "again")]
    outputs = {"next": state, "seen": state}
    inner = loop_body(nodes, {"h": state}, outputs, condition if on_host else None)
    nodes = [node("Shape", "x", "n", end=1), node("Loop", "n _ h0", "last all", body=inner)]
    weights = {"w": normal((300, 300)) / F32(30), "h0": normal(300), "two": F32(2)}
    return make_model(nodes, {"x": ROWS}, {"last": F32, "all": F32}, weights)


def test_a_counted_loop_is_planned_once_and_never_waits(device):
    model = recurrence(on_host=False)
    session = assert_serves(model, device, [rows(3)], [rows(2), rows(40)])
    feed = rows(10)
    with counting(device) as change:
        session.run(feed)
    assert change["bytes_to_host"] == 0
    assert change["bytes_to_device"] == crossing(device, feed["x"].nbytes)
    assert "in each of 10 trips" in session.explain(feed)
    session.warmup(feed)
    assert_agrees(session, model, feed)
    assert_agrees(session, model, rows(0))


def test_a_loop_grows_its_state_until_the_data_stops_it(device):
    nodes = [
        node("ReduceSum", "grown", "total"),
        node("Sqrt", "total", "root"),
        node("Concat", "grown root", "next", axis=0),
    ]
    condition = [node("ReduceSum", "next", "sum", keepdims=0), node("Less", "sum limit", "again")]
    inner = loop_body(nodes, {"grown": F32}, {"next": F32}, condition)
    nodes = [node("Loop", "_ yes x", "y", body=inner)]
    model = make_model(nodes, {"x": (F32, [2]), "limit": F32(0)}, {"y": F32}, {"yes": np.True_})
    feeds = [{"x": F32([1, 2]), "limit": np.array(limit, F32)} for limit in (30, 4, 500)]
    assert_serves(model, device, feeds[:1], feeds[1:])


def test_nested_loops_with_a_size_from_the_counter(device):
    inputs = {"step": (I64, []), "on": (bool, []), "partial": F32}
    nodes = [node("Add", "partial part", "more"), node("Identity", "on", "still")]
    add = body(nodes, inputs, {"still": (bool, []), "more": F32})
    nodes = [
        node("Add", "trip first", "end"),
        node("Slice", "x start end", "head"),
        node("ReduceSum", "head start", "part", keepdims=0),
        node("Loop", "trip _ total", "next", body=add),
    ]
    outer = loop_body(nodes, {"total": F32}, {"next": F32})
    weights = {"first": I64([1]), "start": I64([0]), "zeros": np.zeros(300, F32)}
    nodes = [node("Shape", "x", "n", end=1), node("Loop", "n _ zeros", "y", body=outer)]
    model = make_model(nodes, {"x": ROWS}, {"y": F32}, weights)
    assert_serves(model, device, [rows(4)], [rows(9)])


def test_a_loop_fills_a_sequence(device):
    listed = [helper.make_tensor_sequence_value_info(name, 1, None) for name in ("list", "longer")]
    nodes = [node("Gather", "x trip", "row"), node("SequenceInsert", "list row", "longer")]
    inner = loop_body(nodes, {}, {})
    inner.input.append(listed[0])
    inner.output.append(listed[1])
    nodes = [
        node("Shape", "x", "n", end=1),
        node("SequenceEmpty", "", "empty"),
        node("Loop", "n _ empty", "all", body=inner),
        node("ConcatFromSequence", "all", "y", axis=1, new_axis=1),
    ]
    assert_serves(make_model(nodes, {"x": ROWS}, {"y": F32}), device, [rows(3)], [rows(20)])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("backward", [0, 1])
def test_scan(axis, backward, device):
    nodes = [node("Add", "state part", "next"), node("Mul", "next part", "seen")]
    inner = body(nodes, {"state": F32, "part": F32}, {"next": F32, "seen": F32})
    scan = node(
        "Scan",
        "start x",
        "last all",
        body=inner,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_output_axes=[1],
        scan_input_directions=[backward],
        scan_output_directions=[1 - backward],
    )
    inputs = {"start": (F32, [3, 3]), "x": (F32, [None] * 3)}
    model = make_model([scan], inputs, {"last": F32, "all": F32})
    feeds = [
        {"start": normal((3, 3)), "x": np.moveaxis(normal((n, 3, 3)), 0, axis).copy()}
        for n in (2, 7)
    ]
    assert_serves(model, device, feeds[:1], feeds[1:])


def untyped(graph):
    for output in graph.output:
        output.ClearField("type")
    return graph


@pytest.mark.parametrize("shape", [[], [1]])
def test_the_counter_and_the_condition_have_the_axis_that_the_body_declares(shape, device):
    nodes = [node("Identity", "go", "again"), node("Neg", "trip", "i"), node("Not", "go", "no")]
    inner = body(
        nodes, {"trip": (I64, shape), "go": (bool, shape)}, {"again": bool, "i": I64, "no": bool}
    )
    nodes = [node("Loop", "n _", "y z", body=inner)]
    model = make_model(nodes, {"n": I64(0)}, {"y": I64, "z": bool})
    assert_serves(model, device, [{"n": np.array(n)} for n in (3, 0)], [])


def test_with_no_trip_a_body_that_indexes_nothing_gives_its_type(device):
    inner = untyped(loop_body([node("Gather", "x trip", "row")], {}, {"row": I64}))
    nodes = [node("Shape", "x", "n", end=1), node("Loop", "n _", "y", body=inner)]
    model = make_model(nodes, {"x": (I64, ["n", 3])}, {"y": I64})
    assert_serves(model, device, [{"x": np.ones((n, 3), I64)} for n in (0, 2, 0)], [])


def test_a_scan_of_nothing_gives_the_type_of_its_body(device):
    nodes = [node("Cast", "part", "whole", to=7)]
    inner = untyped(body(nodes, {"part": F32}, {"whole": I64}))
    nodes = [node("Scan", "x", "y", body=inner, num_scan_inputs=1, scan_output_axes=[1])]
    (y,) = roost.Session(make_model(nodes, {"x": ROWS}, {"y": I64}), device).run(rows(0))
    assert (y.dtype, y.shape) == (I64, (300, 0))


def test_with_no_trip_an_endless_loop_inside_does_not_run():
    inputs = {"step": (I64, []), "on": (bool, []), "h": I64}
    nodes = [node("Identity", "on", "still"), node("Neg", "h", "next")]
    endless = body(nodes, inputs, {"still": bool, "next": I64})
    inner = untyped(loop_body([node("Loop", "_ go trip", "last", body=endless)], {}, {"last": I64}))
    model = make_model([node("Loop", "n _", "y", body=inner)], {"n": I64(0)}, {"y": I64})
    (y,) = roost.Session(model, "cpu").run({"n": np.array(0)})
    assert (y.dtype, y.shape) == (I64, (0,))


def test_a_fault_in_a_loop_reaches_its_outputs(device):
    inner = loop_body([node("Gather", "x trip", "row")], {}, {"row": F32})
    model = make_model(
        [node("Loop", "n _", "y", body=inner)], {"x": ROWS}, {"y": F32}, {"n": I64(3)}
    )
    session = roost.Session(model, device)
    with pytest.raises(roost.Error, match="out of range"):
        session.run(rows(2))[0].numpy()
    assert_agrees(session, model, rows(3))


def test_an_error_names_the_loop_and_its_cause(device):
    inner = loop_body([node("Range", "zero trip one", "r")], {}, {"r": I64})
    weights = {"n": I64(3), "zero": I64(0), "one": I64(1)}
    model = make_model([node("Loop", "n _", "y", body=inner)], {}, {"y": I64}, weights)
    with pytest.raises(roost.Error, match=r'"y" \(Loop\): cannot join int64 \[0\] and int64 \[1\]'):
        roost.Session(model, device).run({})


def test_an_input_that_passes_through_is_copied(device):
    inner = loop_body([node("Identity", "h", "next")], {"h": F32}, {"next": F32})
    model = make_model(
        [node("Loop", "n _ x", "y", body=inner)], {"x": ROWS}, {"y": F32}, {"n": I64(2)}
    )
    feed = rows(2)
    (y,) = roost.Session(model, device).run(feed)
    feed["x"][:] = 0
    assert y.device == roost.device(device)
    np.testing.assert_array_equal(y, rows(2)["x"])


def test_segments_compile_for_cuda():
    nodes = [
        node("RandomNormalLike", "x", "noise"),
        node("Unique", "noise", "y first inverse counts", sorted=0),
        node("NonZero", "x", "where"),
        node("NonMaxSuppression", "boxes scores most", "picked"),
    ]
    feed = {**rows(2), "boxes": normal((2, 30, 4)), "scores": normal((2, 3, 30))}
    outputs = {"y": F32} | dict.fromkeys(["inverse", "counts", "where", "picked"], I64)
    session = roost.Session(make_model(nodes, feed, outputs, {"most": I64([9])}), "cpu")
    kernels = " ".join(_testing.compile_for_cuda(session, feed, "sm_90a"))
    assert all(kind in kernels for kind in ("scan", "sort", "scatter"))
