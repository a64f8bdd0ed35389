"""Builds random graphs that compute sizes through floats, from shapes and from fed numbers."""

import random

import numpy as np

from support import make_model, node, normal

F32, I64 = np.float32, np.int64
TO_F32, TO_I64, TO_F64 = 1, 7, 11


class RandomSizes:
    """A chain of steps on a picture. No step shrinks an axis to less than a third."""

    def __init__(self, seed, steps=3):
        self.seed, self.random = seed, random.Random(seed)
        self.nodes, self.weights = [], {}
        choices = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        self.output = "x"
        for step in self.random.sample(choices, steps):
            self.output = step(self.output, self.random.choice([2, 3]))

    def model(self):
        inputs = {"x": (F32, [None, 2, None, None]), "speed": (F32, [1]), "extra": (I64, [1])}
        return make_model(self.nodes, inputs, {self.output: F32}, self.weights)

    def feeds(self, count):
        draw = random.Random(self.seed)
        for _ in range(count):
            yield {
                "x": normal((draw.randint(1, 2), 2, draw.randint(60, 99), draw.randint(60, 99))),
                "speed": F32([draw.uniform(1.2, 1.9)]),
                "extra": I64([draw.randint(1, 9)]),
            }

    def emit(self, op, *inputs, **attributes):
        """Inputs are names, or what makes a constant."""
        names = []
        for x in inputs:
            names.append(x if isinstance(x, str) else f"w{len(self.weights)}")
            if not isinstance(x, str):
                self.weights[names[-1]] = x
        self.nodes.append(node(op, " ".join(names), f"v{len(self.nodes)}", **attributes))
        return f"v{len(self.nodes) - 1}"

    def size(self, x, axis, to=TO_F32):
        return self.emit("Cast", self.emit("Gather", self.emit("Shape", x), [axis]), to=to)

    def smaller(self, x, axis):
        """Between a third of the axis and nine tenths of it."""
        size, emit = self.size(x, axis), self.emit
        real = self.random.choice(
            [
                lambda: emit("Mul", size, F32([self.random.choice([0.35, 0.5, 0.7])])),
                lambda: emit("Div", size, "speed"),
                lambda: emit("Sub", size, emit("Sqrt", size)),
                lambda: emit("Div", self.size(x, axis, TO_F64), [1.7]),
            ]
        )()
        rounded = emit(self.random.choice(["Floor", "Ceil", "Round", "Identity"]), real)
        return emit("Cast", rounded, to=TO_I64)

    def with_axis(self, x, axis, size):
        shape = self.emit("Shape", x)
        before, after = (self.emit("Slice", shape, [a], [b]) for a, b in [(0, axis), (axis + 1, 4)])
        return self.emit("Concat", before, size, after, axis=0)

    def pad_end(self, x, axis, count):
        return self.emit("Pad", x, self.emit("Concat", [0], count, axis=0), "_", [axis])

    # Each of these takes a value and one of its axes, and gives a new value.

    def add_resize_to_size(self, x, axis):
        sizes = self.with_axis(x, axis, self.smaller(x, axis))
        return self.emit("Resize", x, "_", "_", sizes, mode="linear")

    def add_resize_by_float_shape(self, x, axis):
        shape = self.emit("Cast", self.emit("Shape", x), to=TO_F32)
        sizes = self.emit("Floor", self.emit("Mul", shape, F32([1, 1, 0.6, 0.8])))
        return self.emit("Resize", x, "_", "_", self.emit("Cast", sizes, to=TO_I64), mode="linear")

    def add_resize_by_constant(self, x, axis):
        scales = F32([1, 1, *self.random.choices([0.5, 0.7, 1.3], k=2)])
        return self.emit("Resize", x, "_", scales, mode="linear")

    def add_resize_by_speed(self, x, axis):
        scales = self.emit("Concat", F32([1, 1]), "speed", self.emit("Reciprocal", "speed"), axis=0)
        return self.emit("Resize", x, "_", scales, mode="linear")

    def add_crop(self, x, axis):
        return self.emit("Slice", x, [0], self.smaller(x, axis), [axis])

    def add_fed_padding(self, x, axis):
        return self.pad_end(x, axis, self.emit("Mul", "extra", [2]))

    def add_windows(self, x, axis):
        """Pads the rows to whole windows, and takes the mean of each."""
        count = self.emit("Ceil", self.emit("Div", self.size(x, 3), F32([3])))
        count = self.emit("Add", self.emit("Cast", count, to=TO_I64), [1])
        missing = self.emit("Sub", self.emit("Mul", count, [3]), self.size(x, 3, TO_I64))
        shape = self.emit("Concat", [0, 0, 0], count, [3], axis=0)
        windows = self.emit("Reshape", self.pad_end(x, 3, missing), shape)
        return self.emit("ReduceMean", windows, [4], keepdims=0)

    def add_sampling(self, x, axis):
        """Gathers at a float Range, whose step is exact in binary."""
        step = self.emit("Div", self.emit("Ceil", self.emit("Mul", "speed", F32(8))), F32(8))
        limit, step = (self.emit("Squeeze", v) for v in (self.size(x, axis), step))
        cells = self.emit("Cast", self.emit("Range", F32(0), limit, step), to=TO_I64)
        return self.emit("Gather", x, cells, axis=axis)

    def add_conv(self, x, axis):
        return self.emit("Conv", x, normal((2, 2, 3, 3)) / 4, pads=[1, 1, 1, 1])
