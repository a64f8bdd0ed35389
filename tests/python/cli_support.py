"""Runs the `roost` command in this process, on a small model in a folder of its own."""

import json

import numpy as np

from roost._cli import main
from support import make_model, node, normal

WEIGHT = normal((4, 3), seed=1)
X = normal((2, 4))
Y = np.maximum(X @ WEIGHT, 0)


def small_model(name="bend"):
    nodes = [node("MatMul", "x w", "product"), node("Relu", "product", "y", name=name)]
    inputs, outputs = {"x": (np.float32, ["rows", 4])}, {"y": (np.float32, ["rows", 3])}
    return make_model(nodes, inputs, outputs, {"w": WEIGHT})


class Shell:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line, status=0):
        """What the command printed, as `out` and `err`."""
        code = main(line.split())
        printed = self.capsys.readouterr()
        assert code == status, printed
        return printed

    def json(self, line, status=0):
        return json.loads(self(f"{line} --json", status).out)
