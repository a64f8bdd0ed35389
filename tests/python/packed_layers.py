"""Layers whose weights are blocks of codes, in each format."""

from functools import partial
from statistics import NormalDist

import numpy as np

from kernel_support import bf16, f16, f32
from support import make_model, node

# Of a layer's relative error. bfloat16 has three bits fewer than float16.
TOLERANCES = {f32: 2e-6, f16: 1e-3, bf16: 8e-3}


def pack(codes, bits):
    """Along the last axis, from the low bits."""
    fields = 8 // bits
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % fields)]).reshape(len(codes), -1, fields)
    return (codes << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


class Layer:
    """One op on packed `weights`, and the `matrix` that they stand for."""

    def model(self, fed=False):
        inputs = " ".join(["x", *self.weights])
        nodes = [node(self.op, inputs, "y", domain="com.microsoft", **self.sizes)]
        result = {"y": self.input["x"][0]}
        if fed:
            return make_model(nodes, self.input | self.weights, result)
        return make_model(nodes, self.input, result, self.weights)

    @property
    def bytes(self):
        return sum(part.nbytes for part in self.weights.values())


class NBits(Layer):
    op = "MatMulNBits"

    def __init__(self, bits, zeros, depth=600, columns=150, block=32, dtype=np.float32, level=0):
        rng = np.random.default_rng(bits)
        shape = (columns, -(-depth // block))
        codes = rng.integers(0, 2**bits, (columns, shape[1] * block))
        scales = rng.uniform(-0.05, 0.05, shape).astype(dtype)
        self.weights = {"codes": pack(codes, bits).reshape(*shape, -1), "scales": scales}
        points = np.full(shape, 2 ** (bits - 1))
        if zeros == "packed":
            points = rng.integers(0, 2**bits, shape)
            self.weights["zeros"] = pack(points, bits)
        elif zeros == "floats":
            self.weights["zeros"] = points = rng.uniform(0, 2**bits, shape).astype(dtype)
        steps = codes - points.astype(np.float64).repeat(block, 1)
        self.matrix = (steps * scales.repeat(block, 1))[:, :depth].T
        self.input = {"x": (dtype, ["rows", depth])}
        self.sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        self.sizes["accuracy_level"] = level


def float4():
    sizes = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
    return np.concatenate([sizes, -sizes])


def normal_float4():
    """Evenly spaced quantiles of the normal distribution, with one more above zero than below."""
    above, below = (
        np.array([NormalDist().inv_cdf(p) for p in np.linspace(0.5, 0.9677083, count)])
        for count in (9, 8)
    )
    return np.concatenate([-below[:0:-1], above]) / above[-1]


class Bnb4(Layer):
    op = "MatMulBnb4"

    def __init__(self, kind, depth, columns, block, dtype, transposed=True):
        rng, count = np.random.default_rng(kind), depth * columns
        codes = rng.integers(0, 16, count + count % 2).astype(np.uint8)
        scales = rng.uniform(0.1, 0.5, -(-count // block)).astype(dtype)
        self.weights = {"codes": codes[::2] << 4 | codes[1::2], "scales": scales}
        numbers = (float4, normal_float4)[kind]()[codes[:count]] * scales.repeat(block)[:count]
        lines = numbers.reshape(columns, depth)
        self.matrix = lines.T if transposed else lines
        self.input = {"x": (dtype, ["rows", len(self.matrix)])}
        self.sizes = {"K": depth, "N": columns, "block_size": block, "quant_type": kind}
        self.sizes["transB"] = int(transposed)


# Each takes `depth`, `columns` and `dtype`. Kernels read 16 bytes of codes at once, which here have
# one, two or four scales.
FORMATS = {
    "int2_by16_zeros": partial(NBits, 2, "packed", block=16),
    "int2_by32": partial(NBits, 2, None, block=32),
    "int2_by128_zeros": partial(NBits, 2, "floats", block=128),
    "int4_by16_zeros": partial(NBits, 4, "packed", block=16),
    "int4_by32": partial(NBits, 4, None, block=32),
    "int4_by128_zeros": partial(NBits, 4, "packed", block=128),
    "int8_by32_zeros": partial(NBits, 8, "floats", block=32),
    "fp4_by16": partial(Bnb4, 0, block=16),
    "nf4_by64": partial(Bnb4, 1, block=64),
}
