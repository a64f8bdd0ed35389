"""Strings go through the ops that only move elements."""

import numpy as np
import pytest

from single_op import Fixed, ints, one_node, refused

WORDS = np.array([["one", "", "thrée"], ["four", "one", "six"]], object)
FLAGS = np.array([True, False, True])


@pytest.mark.parametrize(
    "case",
    [
        one_node("Compress", WORDS, FLAGS, axis=1),
        one_node("Concat", WORDS, Fixed(WORDS[:, :1]), WORDS, axis=1),
        one_node("Expand", WORDS[:1], np.int64([2, 2, 1])),
        one_node("Flatten", WORDS, axis=0),
        one_node("Gather", Fixed(WORDS), np.int64([[2, -3]]), axis=1),
        one_node("GatherElements", WORDS, np.int64([[1, 0, 1]])),
        one_node("GatherND", WORDS, np.int64([[1, 2]])),
        one_node("OneHot", np.int64([2, 0]), ints(3), WORDS[1, :2]),
        one_node("Reshape", WORDS, np.int64([3, -1])),
        one_node("ReverseSequence", WORDS, np.int64([2, 3]), batch_axis=0, time_axis=1),
        one_node("ScatterElements", WORDS, np.int64([[1, 0]]), WORDS[1:, 1:]),
        one_node("ScatterND", WORDS, np.int64([[0]]), WORDS[1:]),
        one_node("Slice", WORDS, np.int64([-1]), ints(0), ints(1), ints(-1)),
        one_node("Split", WORDS, ints(1, 2), axis=1, outputs="y z"),
        one_node("Squeeze", WORDS[:1], ints(0)),
        one_node("Tile", WORDS, ints(2, 2)),
        one_node("Transpose", WORDS),
        one_node("Unique", WORDS, outputs="y firsts inverse counts"),
        one_node("Unique", WORDS, sorted=0),
        one_node("Unsqueeze", WORDS[:0], ints(1)),
        one_node("Where", FLAGS, WORDS, Fixed(np.array("else", object))),
    ],
)
def test_agrees_with_onnxruntime(case, device):
    case.assert_agrees(device)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        refused("index 2 .*out of range", one_node("Gather", WORDS, np.int64([2]))),
        refused("must be numbers", one_node("Gather", WORDS, WORDS)),
        refused("must be strings", one_node("Concat", WORDS, np.zeros((2, 3), np.int64), axis=0)),
        refused("cannot compute", one_node("ScatterND", WORDS, ints(0), WORDS[0], reduction="add")),
        refused("would take over", one_node("Expand", WORDS, ints(10**7, 2, 3))),
    ],
)
def test_what_makes_no_sense_is_refused(case, message):
    case.assert_raises(message)
