"""Sizes that would overflow, or take memory outside any limit, are refused with their cause.

Each stands for a kind of fault that `make fuzz` can find. `make sanitize` runs them too.
"""

import numpy as np
import pytest

import roost
from subgraphs import loop_body
from support import make_model, node

F32 = np.float32
IMAGE = np.ones((1, 1, 4, 4), F32)


def case(*nodes, x=IMAGE, opset=20, **weights):
    """The nodes make "y" from "x", whose axes are dynamic."""
    declared = x.dtype, [None] * x.ndim
    return make_model(nodes, {"x": declared}, {"y": F32}, weights, opset), {"x": x}


def nested_quotients():
    nodes = [node("Size", "x", "n0")]
    for i in range(40):
        nodes += [
            node("Add", f"n{i} one", f"next{i}"),
            node("Div", f"next{i} n{i}", f"quotient{i}"),
            node("Add", f"quotient{i} n{i}", f"n{i + 1}"),
        ]
    return case(*nodes, node("Identity", "n40", "y"), one=1)


REFUSED = {
    "a formula that doubles": (nested_quotients(), "the formula for a size has over"),
    "too many elements": (
        case(
            node("Expand", "x shape", "wide"), node("Neg", "wide", "y"), shape=[2**28, 2**28, 1, 1]
        ),
        "too many elements",
    ),
    "too many elements beside an empty axis": (
        case(node("ConstantOfShape", "shape", "y"), shape=[2**40, 0, 2**40]),
        "too many elements",
    ),
    "a long stride": (
        case(node("MaxPool", "x", "y", kernel_shape=[2, 2], strides=[2**62, 1])),
        "stride, dilation or pad is 4611686018427387904",
    ),
    "a long list of sizes": (
        case(node("Expand", "one n", "sizes"), node("Reshape", "x sizes", "y"), one=1, n=[2**26]),
        "a list of sizes or axes has 67108864 elements",
    ),
    "a long block of codes": (
        case(
            node(
                "MatMulNBits",
                "x codes scales",
                "y",
                domain="com.microsoft",
                K=4,
                N=1,
                block_size=2**62,
            ),
            codes=np.uint8([[[0, 0]]]),
            scales=F32([1]),
        ),
        "overflows",
    ),
    "a GEMM whose tables alone would fill the memory": (
        case(
            node("Expand", "x shape", "rows"),
            node("Transpose", "rows", "columns"),
            node("MatMul", "rows columns", "y"),
            x=F32([[1], [2]]),
            shape=[2, 2**44],
        ),
        "out of memory",
    ),
    "a long list of scales": (
        case(node("Expand", "one n", "s"), node("Resize", "x _ s", "y"), one=F32(1), n=[2**26]),
        "4 axes have 67108864 scales",
    ),
    "an axis too many from the host": (
        case(
            node("Unsqueeze", "x axes", "deep"),
            node("Loop", "trips", "y", body=loop_body([node("Neg", "deep", "z")], {}, {"z": F32})),
            axes=range(28),
            trips=2,
        ),
        "33 axes",
    ),
    "more keys than queries in a linear attention": (
        case(
            node(
                "LinearAttention", "x k k", "y", update_rule="linear", q_num_heads=1, kv_num_heads=1
            ),
            x=IMAGE[0],
            k=np.ones((1, 5, 4), F32),
            opset=27,
        ),
        "does not have the tokens of the query",
    ),
    "many strings": (
        case(
            node("StringConcat", "x row", "y"),
            x=np.full((2**14, 1), "a", object),
            row=np.full(2**14, "b", object),
        ),
        "strings of shape .16384, 16384. would take over",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused(name):
    (model, feed), message = REFUSED[name]
    with pytest.raises(roost.Error, match=message):
        roost.Session(model, "cpu").run(feed)


def test_a_model_may_use_the_name_of_a_hidden_count():
    nodes = [node("NonZero", "x", "places"), node("Neg", "x", "z"), node("Mul", "z z", "y")]
    nodes[1].output[0] = nodes[2].input[0] = nodes[2].input[1] = "the count of places"
    x = F32([3, 0, 5])
    model = make_model(nodes[1:] + nodes[:1], {"x": x}, {"places": np.int64, "y": F32})
    places, y = roost.Session(model, "cpu").run({"x": x})
    np.testing.assert_array_equal(places, np.nonzero(x))
    np.testing.assert_array_equal(y, x * x)


def test_a_long_product_of_repeated_numbers():
    nodes = [node("Expand", "x shape", "rows"), node("MatMul", "rows w", "y")]
    w = np.arange(2**17, dtype=F32).reshape(-1, 1) % 4
    model, feed = case(*nodes, x=F32([[1], [2]]), shape=[2, 2**17], w=w)
    np.testing.assert_array_equal(roost.Session(model, "cpu").run(feed)[0], feed["x"] * w.sum())


def test_countless_heads_are_not_searched_for_groups():
    nodes = [node("Expand", "x shape", "q"), node("Attention", "q q q", "y")]
    model, feed = case(*nodes, opset=23, shape=[1, 2**44 + 1, 4, 4])
    with pytest.raises(roost.Error, match="out of memory"):
        roost.Session(model, "cpu").run(feed)
