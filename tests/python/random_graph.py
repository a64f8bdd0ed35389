"""Builds random graphs whose axes are dynamic, together with feeds of several shapes.

A dim is a tuple that has its size in each of the feeds.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

from support import make_model, node

FEEDS = 4
MAX_RANK, MAX_ELEMENTS = 5, 4000


def fixed(size):
    return (size,) * FEEDS


def each(function, *dims):
    return tuple(map(function, *dims))


ONE = fixed(1)


@dataclass
class Value:
    name: str
    shape: list


class RandomGraph:
    def __init__(self, seed, size=12):
        self.random = random.Random(seed)
        self.arrays = np.random.default_rng(seed)
        self.nodes, self.weights = [], {}
        dims = [tuple(self.random.choices([1, 2, 3, 4, 5, 7], k=FEEDS)) for _ in range(3)]
        dims += [ONE, fixed(4), fixed(6)]
        shapes = [self.random.choices(dims, k=self.random.randint(1, 4)) for _ in range(2)]
        self.inputs = [Value(f"x{i}", shape) for i, shape in enumerate(shapes)]
        self.values = list(self.inputs)
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        while len(self.values) < size:
            x = self.random.choice(self.values[-3:] if self.chance(0.7) else self.values)
            y = self.random.choice(steps)(x, self.random.randrange(len(x.shape)))
            if y and 0 < len(y.shape) <= MAX_RANK and max(self.counts(y)) <= MAX_ELEMENTS:
                self.values.append(y)
        self.outputs = [self.values[-1], *self.random.sample(self.values[2:-1], 2)]

    def model(self):
        def declared(x):
            return np.float32, [dim[0] if dim == fixed(dim[0]) else None for dim in x.shape]

        inputs = {x.name: declared(x) for x in self.inputs}
        outputs = {y.name: np.float32 for y in self.outputs}
        return make_model(self.nodes, inputs, outputs, self.weights)

    def feeds(self):
        return [
            {x.name: self.normal([dim[i] for dim in x.shape]) for x in self.inputs}
            for i in range(FEEDS)
        ]

    def chance(self, probability):
        return self.random.random() < probability

    def counts(self, x):
        return [math.prod(sizes) for sizes in zip(*x.shape, strict=True)]

    def normal(self, shape):
        return self.arrays.standard_normal(shape).astype(np.float32)

    def emit(self, op, inputs, shape=None, **attributes):
        """Inputs are Values, or what makes a constant."""
        names = []
        for x in inputs:
            names.append(x.name if isinstance(x, Value) else f"w{len(self.weights)}")
            if not isinstance(x, Value):
                self.weights[names[-1]] = x
        result = Value(f"v{len(self.nodes)}", shape)
        self.nodes.append(node(op, " ".join(names), result.name, **attributes))
        return result

    def replaced(self, x, axis, *dims, count=1):
        return [*x.shape[:axis], *dims, *x.shape[axis + count :]]

    def partner(self, x):
        """Another value that broadcasts with x, and the shape of the two together."""
        for y in self.random.sample(self.values, len(self.values)):
            rank = max(len(x.shape), len(y.shape))
            pairs = list(
                zip(*([ONE] * (rank - len(v.shape)) + v.shape for v in (x, y)), strict=True)
            )
            if y is not x and all(a == b or ONE in (a, b) for a, b in pairs):
                return y, [each(max, a, b) for a, b in pairs]
        return self.normal([dim[0] if dim == fixed(dim[0]) else 1 for dim in x.shape]), x.shape

    # Each of these takes a value and one of its axes, and gives a new value or None.

    def add_unary(self, x, axis):
        return self.emit(
            self.random.choice(["Neg", "Tanh", "Sigmoid", "Relu", "Gelu"]), [x], x.shape
        )

    def add_binary(self, x, axis):
        y, shape = self.partner(x)
        return self.emit(self.random.choice(["Add", "Sub", "Mul", "Max"]), [x, y], shape)

    def add_scaling(self, x, axis):
        return self.emit(self.random.choice(["Add", "Mul"]), [x, self.normal([])], x.shape)

    def add_transpose(self, x, axis):
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        return self.emit("Transpose", [x], [x.shape[i] for i in order], perm=order)

    def add_regrouping(self, x, axis):
        """Merges two axes, or reads them with their sizes exchanged."""
        if axis + 1 == len(x.shape):
            return self.emit("Unsqueeze", [x, [axis]], self.replaced(x, axis, ONE, x.shape[axis]))
        a, b = x.shape[axis : axis + 2]
        parts = [self.emit("Shape", [x], end=axis), [-1], self.emit("Shape", [x], start=axis + 2)]
        dims = [each(int.__mul__, a, b)]
        if self.chance(0.5):
            parts.insert(2, self.emit("Shape", [x], start=axis, end=axis + 1))
            dims = [b, a]
        target = self.emit("Concat", parts, axis=0)
        return self.emit("Reshape", [x, target], self.replaced(x, axis, *dims, count=2))

    def add_slice(self, x, axis):
        start, end, step = self.random.choice(
            [
                (1, 99, 1),
                (0, -1, 1),
                (0, 2**63 - 1, 2),
                (-1, -99, -1),
                (-2, 99, 1),
                (0, 3, 1),
                (4, 0, -2),
            ]
        )
        size = each(lambda n: len(range(n)[start:end:step]), x.shape[axis])
        if min(size) == 0:
            return None
        return self.emit("Slice", [x, [start], [end], [axis], [step]], self.replaced(x, axis, size))

    def add_expand(self, x, axis):
        other = self.random.choice(self.inputs)
        rest = [1] * (len(x.shape) - axis)
        target = self.emit("Concat", [self.emit("Shape", [other], end=1), rest], axis=0)
        shape = self.replaced(x, axis, other.shape[0], count=0)
        return self.emit("Expand", [self.emit("Unsqueeze", [x, [axis]]), target], shape)

    def add_concat(self, x, axis):
        others = self.replaced(x, axis)
        fitting = [
            y
            for y in self.values
            if len(y.shape) == len(x.shape) and self.replaced(y, axis) == others
        ]
        y = self.random.choice(fitting)
        size = each(int.__add__, x.shape[axis], y.shape[axis])
        return self.emit("Concat", [x, y], self.replaced(x, axis, size), axis=axis)

    def add_gather(self, x, axis):
        least = min(x.shape[axis])
        indices = self.arrays.integers(-least, least, self.random.choice([(), (3,), (2, 2)]))
        shape = self.replaced(x, axis, *map(fixed, indices.shape))
        return self.emit("Gather", [x, indices], shape, axis=axis)

    def add_pad(self, x, axis):
        pads = [self.random.randint(0, 2) for _ in range(2)]
        shape = self.replaced(x, axis, each(lambda n: n + sum(pads), x.shape[axis]))
        mode = self.random.choice(["constant", "edge"])
        return self.emit("Pad", [x, pads, np.float32(self.chance(0.5)), [axis]], shape, mode=mode)

    def add_reduction(self, x, axis):
        axes, keep = sorted({axis, self.random.randrange(len(x.shape))}), self.chance(0.6)
        shape = [ONE if i in axes else d for i, d in enumerate(x.shape) if keep or i not in axes]
        op = self.random.choice(["ReduceSum", "ReduceMean", "ReduceMax"])
        return self.emit(op, [x, axes], shape, keepdims=int(keep))

    def add_softmax(self, x, axis):
        return self.emit("Softmax", [x], x.shape, axis=axis)

    def add_norm(self, x, axis):
        gain = self.emit("Expand", [self.normal([1]), self.emit("Shape", [x], start=axis)])
        return self.emit("LayerNormalization", [x, gain], x.shape, axis=axis, epsilon=0.1)

    def add_matmul(self, x, axis):
        *batch, depth = x.shape
        if depth == fixed(depth[0]) and self.chance(0.7):
            return self.emit("MatMul", [x, self.normal([depth[0], 4]) / 2], [*batch, fixed(4)])
        if not batch:
            return None
        order = [*range(len(batch) - 1), len(batch), len(batch) - 1]
        scores = self.emit(
            "MatMul", [x, self.emit("Transpose", [x], perm=order)], [*batch, batch[-1]]
        )
        if self.chance(0.5):
            return self.emit("Tanh", [scores], scores.shape)
        return self.emit("MatMul", [self.emit("Softmax", [scores]), x], x.shape)

    def add_window(self, x, axis):
        if len(x.shape) < 3:
            return None
        batch, channels, *cells = x.shape
        stride, taps = self.random.randint(1, 2), [self.random.choice([1, 3]) for _ in cells]
        window = {
            "kernel_shape": taps,
            "strides": [stride] * len(taps),
            "pads": [t // 2 for t in taps] * 2,
        }
        cells = [each(lambda n: (n - 1) // stride + 1, dim) for dim in cells]
        if channels != fixed(channels[0]):
            op = self.random.choice(["MaxPool", "AveragePool"])
            return self.emit(op, [x], [batch, channels, *cells], **window)
        groups = self.random.choice([1, channels[0]])
        filters = 4 if groups == 1 else groups
        parameters = [
            self.normal([filters, channels[0] // groups, *taps]) / 4,
            self.normal([filters]),
        ]
        return self.emit(
            "Conv", [x, *parameters], [batch, fixed(filters), *cells], group=groups, **window
        )
