"""Bodies for If, Loop and Scan."""

import numpy as np
from onnx import helper

from support import declare, make_model, node


def body(nodes, inputs, outputs):
    ports = ([declare(*item) for item in side.items()] for side in (inputs, outputs))
    return helper.make_graph(nodes, "body", *ports)


def loop_body(nodes, carried, outputs, condition=None):
    condition = condition or [node("Identity", "go", "again")]
    inputs = {"trip": (np.int64, []), "go": (bool, []), **carried}
    return body([*nodes, *condition], inputs, {"again": (bool, []), **outputs})


def counting_loop():
    """y = x + trips, one at a time. With FOREVER it never ends."""
    vector = (np.float32, [4])
    adding = loop_body([node("Add", "sum one", "more")], {"sum": vector}, {"more": vector})
    nodes = [node("Loop", "trips yes x", "y", body=adding)]
    constants = {"yes": True, "one": np.float32(1)}
    return make_model(nodes, {"trips": (np.int64, []), "x": vector}, {"y": vector}, constants)


THRICE = {"trips": np.array(3), "x": np.zeros(4, np.float32)}
FOREVER = THRICE | {"trips": np.array(2**63 - 1)}
