"""A small Llama with seeded random weights, spelled as PyTorch exports it or with fused ops."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from support import make_model, node

VOCABULARY = 200


@dataclass
class Decoder:
    dtype: type = np.float32
    layers: int = 2
    heads: int = 4
    key_heads: int = 2
    head_size: int = 32
    bits: int = 0  # 0 for plain weights
    zero_points: bool = False
    dynamic: str = ""  # "MatMulInteger" or a com.microsoft op, to quantize activations as it runs
    op: str = ""  # "Attention" or "GroupQueryAttention", in place of the spelled-out form
    # Of GroupQueryAttention.
    window: int = 0
    sinks: bool = False
    # Each token is first mixed with the one before, which a state carries from run to run.
    state: bool = False
    vocabulary: int = VOCABULARY
    tied: bool = True  # With random weights, a head that is the embedding only repeats its token.

    @property
    def width(self):
        return self.heads * self.head_size

    def past_names(self):
        return [f"past{layer}{kind}" for layer in range(self.layers) for kind in "kv"]

    def empty_past(self, batch=1):
        shape = (batch, self.key_heads, 0, self.head_size)
        state = {"past_state": np.zeros((batch, 1, self.width), self.dtype)} if self.state else {}
        return {name: np.zeros(shape, self.dtype) for name in self.past_names()} | state

    def model(self, dtype=None):
        """With `dtype`, the same rounded weights in a model of another type."""
        return _Builder(self, dtype or self.dtype).model()


class _Builder:
    def __init__(self, sizes, dtype):
        self.sizes, self.dtype = sizes, dtype
        self.code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.rng = np.random.default_rng(0)
        self.nodes, self.weights = [], {}
        self.rates = 1e4 ** -np.linspace(0, 1, sizes.head_size // 2)

    def op(self, kind, *inputs, name=None, **attributes):
        name = name or f"v{len(self.nodes)}"
        self.nodes.append(node(kind, " ".join(inputs), name, **attributes))
        return name

    def constant(self, values, dtype=np.int64):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(values).astype(dtype)
        return name

    def real(self, values):
        return self.constant(np.asarray(values).astype(self.sizes.dtype), self.dtype)

    def linear(self, x, depth, columns):
        bits, block = self.sizes.bits, 32
        if self.sizes.dynamic:
            return self.dynamic_linear(x, depth, columns)
        if not bits:
            return self.op(
                "MatMul", x, self.real(self.rng.normal(0, depth**-0.5, (depth, columns)))
            )
        blocks = depth // block
        codes = self.rng.integers(0, 256, (columns, blocks, block * bits // 8))
        scales = self.rng.uniform(2, 4, columns * blocks) * depth**-0.5 / 2**bits
        inputs = [x, self.constant(codes, np.uint8), self.real(scales)]
        if self.sizes.zero_points:
            middles = [0x77, 0x78, 0x87, 0x88]
            zeros = self.rng.choice(middles, columns * -(-blocks * bits // 8))
            inputs.append(self.constant(zeros, np.uint8))
        settings = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        return self.op("MatMulNBits", *inputs, domain="com.microsoft", **settings)

    def dynamic_linear(self, x, depth, columns):
        kind, name = self.sizes.dynamic, f"q{len(self.nodes)}"
        weights = self.constant(self.rng.integers(-64, 64, (depth, columns)), np.int8)
        step = self.real(depth**-0.5 / 37)
        if kind == "DynamicQuantizeMatMul":
            return self.op(kind, x, weights, step, domain="com.microsoft")
        codes, scale, zero = (f"{name}{part}" for part in ("codes", "scale", "zero"))
        self.nodes.append(node("DynamicQuantizeLinear", x, f"{codes} {scale} {zero}"))
        if kind == "MatMulIntegerToFloat":
            return self.op(kind, codes, weights, scale, step, zero, domain="com.microsoft")
        sums = self.op("Cast", self.op(kind, codes, weights, zero), to=self.code)
        return self.op("Mul", sums, self.op("Mul", scale, step))

    def norm(self, x):
        wide = self.op("Cast", x, to=TensorProto.FLOAT)
        squares = self.op("Pow", wide, self.constant(2, np.float32))
        mean = self.op("ReduceMean", squares, self.constant([-1]))
        root = self.op("Sqrt", self.op("Add", mean, self.constant(1e-6, np.float32)))
        unit = self.op("Cast", self.op("Mul", wide, self.op("Reciprocal", root)), to=self.code)
        return self.op("Mul", self.real(self.rng.normal(1, 0.1, self.sizes.width)), unit)

    def split_heads(self, flat):
        split = self.op("Reshape", flat, self.constant([0, 0, -1, self.sizes.head_size]))
        return self.op("Transpose", split, perm=[0, 2, 1, 3])

    def rotate(self, x, cos, sin):
        low, high = (
            self.op("Slice", x, *(self.constant([value]) for value in (start, end, 3)))
            for start, end in ((0, self.sizes.head_size // 2), (self.sizes.head_size // 2, 2**62))
        )
        turned = self.op("Concat", self.op("Neg", high), low, axis=-1)
        return self.op("Add", self.op("Mul", x, cos), self.op("Mul", turned, sin))

    def remember(self, name, new):
        sizes = self.sizes
        present = self.op("Concat", f"past{name}", new, axis=-2, name=f"present{name}")
        copies = self.constant([1, 1, sizes.heads // sizes.key_heads, 1, 1])
        repeated = self.op("Expand", self.op("Unsqueeze", present, self.constant([2])), copies)
        return self.op("Reshape", repeated, self.constant([0, sizes.heads, -1, sizes.head_size]))

    def bias(self):
        one, axes = self.constant(1), self.constant([0])
        total = self.op("Squeeze", self.op("Shape", "mask", start=1), axes)
        count = self.op("Squeeze", self.op("Shape", "ids", start=1), axes)
        queries = self.op("Range", self.op("Sub", total, count), total, one)
        keys = self.op("Range", self.constant(0), total, one)
        causal = self.op("LessOrEqual", keys, self.op("Unsqueeze", queries, self.constant([1])))
        kept = self.op("Cast", "mask", to=TensorProto.BOOL)
        allowed = self.op("And", causal, self.op("Unsqueeze", kept, self.constant([1, 2])))
        return self.op("Where", allowed, self.real(0), self.real(-np.inf))

    def fused_attention(self, q, k, v, layer, tables, bias):
        sizes, mixed = self.sizes, f"mixed{layer}"
        pasts, results = f"past{layer}k past{layer}v", f"{mixed} present{layer}k present{layer}v"
        if sizes.op == "Attention":
            q, k = (
                self.op("RotaryEmbedding", x, *tables, "positions", num_heads=heads)
                for x, heads in ((q, sizes.heads), (k, sizes.key_heads))
            )
            settings = {"q_num_heads": sizes.heads}
            rest = f"{bias} {pasts}"
        else:
            counts = self.op("ReduceSum", "mask", self.constant([1]))
            last = self.op("Cast", self.op("Sub", counts, self.constant(1)), to=TensorProto.INT32)
            total = self.op("Gather", self.op("Shape", "mask"), self.constant(1))
            settings = {"num_heads": sizes.heads, "do_rotary": 1, "domain": "com.microsoft"}
            rest = " ".join([pasts, last, self.op("Cast", total, to=TensorProto.INT32), *tables])
            if sizes.window:
                settings["local_window_size"] = sizes.window
            if sizes.sinks:
                rest += f" _ _ {self.real(self.rng.normal(2, 1, sizes.heads))}"
        self.nodes.append(
            node(sizes.op, f"{q} {k} {v} {rest}", results, kv_num_heads=sizes.key_heads, **settings)
        )
        return mixed

    def attention(self, x, layer, turns, bias):
        sizes = self.sizes
        q, k, v = (
            self.linear(x, sizes.width, heads * sizes.head_size)
            for heads in (sizes.heads, sizes.key_heads, sizes.key_heads)
        )
        if sizes.op:
            mixed = self.fused_attention(q, k, v, layer, turns, bias)
            return self.linear(mixed, sizes.width, sizes.width)
        q = self.rotate(self.split_heads(q), *turns)
        k = self.remember(f"{layer}k", self.rotate(self.split_heads(k), *turns))
        v = self.remember(f"{layer}v", self.split_heads(v))
        scale = self.real(sizes.head_size**-0.25)
        k = self.op("Mul", self.op("Transpose", k, perm=[0, 1, 3, 2]), scale)
        scores = self.op("Add", self.op("MatMul", self.op("Mul", q, scale), k), bias)
        weights = self.op("Softmax", scores)
        weights = self.op("Where", self.op("IsNaN", weights), self.real(0), weights)
        mixed = self.op("Transpose", self.op("MatMul", weights, v), perm=[0, 2, 1, 3])
        merged = self.op("Reshape", mixed, self.constant([0, 0, -1]))
        return self.linear(merged, sizes.width, sizes.width)

    def feed_forward(self, x):
        width, inner = self.sizes.width, 2 * self.sizes.width + 32
        gate, up = self.linear(x, width, inner), self.linear(x, width, inner)
        gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
        return self.linear(gated, inner, width)

    def with_token_before(self, x):
        joined = self.op("Concat", "past_state", x, axis=1)
        one, last = self.constant([1]), self.constant([-1])
        self.op("Slice", joined, last, self.constant([2**62]), one, name="present_state")
        return self.op("Sub", x, self.op("Slice", joined, self.constant([0]), last, one))

    def model(self):
        sizes = self.sizes
        table = self.real(self.rng.normal(0, 1, (sizes.vocabulary, sizes.width)))
        rates = np.tile(self.rates, 2)
        positions = self.op("Unsqueeze", "positions", self.constant([1, 3]))
        positions = self.op("Cast", positions, to=TensorProto.FLOAT)
        angles = self.op("Mul", positions, self.constant(rates, np.float32))
        turns = [self.op("Cast", self.op(kind, angles), to=self.code) for kind in ("Cos", "Sin")]
        if sizes.op:
            turns = [self.real(f(np.arange(4096)[:, None] * self.rates)) for f in (np.cos, np.sin)]
        x, bias = self.op("Gather", table, "ids"), self.bias()
        if sizes.state:
            x = self.with_token_before(x)
        for layer in range(sizes.layers):
            x = self.op("Add", x, self.attention(self.norm(x), layer, turns, bias))
            x = self.op("Add", x, self.feed_forward(self.norm(x)))
        head = (
            table
            if sizes.tied
            else self.real(self.rng.normal(0, sizes.width**-0.5, (sizes.vocabulary, sizes.width)))
        )
        self.op("MatMul", self.norm(x), self.op("Transpose", head), name="logits")

        inputs = {name: (np.int64, ["batch", name]) for name in ("ids", "mask", "positions")}
        outputs = {"logits": self.dtype}
        for name in sizes.past_names():
            inputs[name] = (self.dtype, ["batch", sizes.key_heads, "past", sizes.head_size])
            outputs[name.replace("past", "present")] = self.dtype
        if sizes.state:
            inputs["past_state"] = (self.dtype, ["batch", 1, sizes.width])
            outputs["present_state"] = self.dtype
        return make_model(self.nodes, inputs, outputs, self.weights, 23 if sizes.op else 20)
