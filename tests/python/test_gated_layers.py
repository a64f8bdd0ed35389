"""On a GPU, a gated layer is one GEMM, which applies the gate to pairs of its sums."""

import numpy as np
import pytest

import roost
from kernel_support import cases, f16, f32, for_dtypes
from roost import _testing
from support import counting, make_model, node, normal, reference_session, relative_error

SWISH = [node("Sigmoid", "gate", "open"), node("Mul", "gate open", "swish")]
APART = [node("MatMul", "x first", "gate"), node("MatMul", "x second", "value")]
JOINED = [
    node("MatMul", "x both", "sums"),
    node("Add", "sums bias", "biased"),
    node("Split", "biased", "value gate", axis=-1, num_outputs=2),
]
SWIGLU = [*APART, *SWISH, node("Mul", "swish value", "y")]
GEGLU = [*JOINED, node("Gelu", "gate", "open"), node("Mul", "value open", "y")]


def layer(nodes, shape, half, dtype=f32, outputs="y"):
    """The model, its feed, and onnxruntime's answers in float32."""
    depth = shape[-1]
    shapes = {"first": (depth, half), "second": (depth, half), "both": (depth, 2 * half)}
    shapes |= {"bias": 2 * half, "other": (depth, half), "down": (half, 16)}
    read = {name for each in nodes for name in each.input}
    weights = {
        name: (normal(size, seed=seed + 1) / depth**0.5).astype(dtype)
        for seed, (name, size) in enumerate(shapes.items())
        if name in read
    }
    x = normal(shape, dtype)

    def model(dtype):
        converted = {name: values.astype(dtype) for name, values in weights.items()}
        results = dict.fromkeys(outputs.split(), dtype)
        return make_model(nodes, {"x": x.astype(dtype)}, results, converted)

    return model(dtype), {"x": x}, reference_session(model(f32)).run(None, {"x": x.astype(f32)})


def operations(session, feed):
    (segment,) = session.profile(feed, timed=False).segments
    return [kernel.operation for kernel in segment.kernels]


@for_dtypes(f16, f32)
@cases(
    "nodes, shape, half",
    {
        "SwiGLU": (SWIGLU, (2, 35, 72), 88),
        "SwiGLU of one row": (SWIGLU, (1, 1, 2056), 44),
        "GEGLU": (GEGLU, (70, 64), 96),
        "GEGLU of two rows, with an odd half": (GEGLU, (2, 64), 37),
        "GEGLU with an odd half": (GEGLU, (19, 40), 21),
    },
)
def test_a_gated_layer_is_one_kernel(device, nodes, shape, half, dtype):
    model, feed, (expected,) = layer(nodes, shape, half, dtype)
    session = roost.Session(model, device)
    assert relative_error(session.run(feed)[0], expected) < (2e-3 if dtype is f16 else 2e-6)
    assert device == "cpu" or len(operations(session, feed)) == 1


PRODUCT = [*APART, node("Mul", "gate value", "gated")]
ANOTHER = [node("Neg", "x", "z"), node("MatMul", "z other", "more")]


@cases(
    "nodes, outputs, kernels",
    {
        "a half is an output": ([*APART, node("Mul", "gate value", "y")], "y gate", 3),
        "a half meets a softmax": (
            [*APART, node("Softmax", "gate", "open"), node("Mul", "open value", "y")],
            "y",
            2,
        ),
        "it is added to a GEMM": ([*PRODUCT, *ANOTHER, node("Add", "more gated", "y")], "y", 3),
        "a GEMM is added to it": ([*PRODUCT, *ANOTHER, node("Add", "gated more", "y")], "y", 3),
        "it is transposed": ([*PRODUCT, node("Transpose", "gated", "y")], "y", 2),
        "it is read twice": (
            [*PRODUCT, node("MatMul", "gated down", "y"), node("Relu", "gated", "z")],
            "y z",
            3,
        ),
    },
)
def test_what_lies_around_a_gate(device, nodes, outputs, kernels):
    model, feed, answers = layer(nodes, (24, 32), 40, outputs=outputs)
    session = roost.Session(model, device)
    for result, expected in zip(session.run(feed), answers, strict=True):
        assert relative_error(result, expected) < 2e-6
    assert device == "cpu" or len(operations(session, feed)) <= kernels


def test_the_halves_may_pass_the_range_of_float16(device):
    nodes = [*APART, node("Div", "value gate", "y")]
    feed = {"x": np.abs(normal((40, 64))) * 100}
    weights = {"first": 50 + normal((64, 24)), "second": 70 + normal((64, 24), seed=1)}
    session = roost.Session(make_model(nodes, feed, {"y": f32}, weights), device, "float16")
    expected = feed["x"] @ weights["second"] / (feed["x"] @ weights["first"])
    assert relative_error(session.run(feed)[0], expected) < 1e-3


def of_codes(depth, half, dtype):
    """A SwiGLU of 4-bit weights with zero points, for any rows, and a function for its answer."""
    rng, weights, matrices = np.random.default_rng(0), {}, []
    nodes = [*SWISH, node("Mul", "swish value", "y")]
    for name in "gate", "value":
        codes = rng.integers(0, 16, (half, depth // 32, 32), np.uint8)
        scales = (rng.uniform(0.1, 0.3, (half, depth // 32, 1)) / depth**0.5).astype(dtype)
        zeros = rng.integers(6, 10, scales.shape).astype(dtype)
        parts = codes[..., ::2] | codes[..., 1::2] << 4, scales.ravel(), zeros.ravel()
        names = [f"{name}_{part}" for part in ("codes", "scales", "zeros")]
        weights |= dict(zip(names, parts, strict=True))
        sizes = {"K": depth, "N": half, "bits": 4, "block_size": 32, "domain": "com.microsoft"}
        nodes.insert(0, node("MatMulNBits", " ".join(["x", *names]), name, **sizes))
        matrices.append(((codes - zeros.astype(float)) * scales).reshape(half, depth).T)

    def answer(x):
        gate, value = (x @ matrix for matrix in matrices)
        return gate / (1 + np.exp(-gate)) * value

    return make_model(nodes, {"x": (dtype, ["rows", depth])}, {"y": dtype}, weights), answer


@for_dtypes(f16, f32)
def test_a_step_and_a_prompt_share_the_interleaved_codes(device, dtype):
    model, answer = of_codes(256, 72, dtype)
    session, uploaded = roost.Session(model, device), []
    for rows in 1, 5, 37:
        feed = {"x": roost.tensor(normal((rows, 256), dtype), device=device)}
        with counting(device) as change:
            (y,) = session.run(feed)
        uploaded.append(change["bytes_to_device"])
        assert relative_error(y, answer(feed["x"].numpy())) < (2e-3 if dtype is f16 else 2e-6)
        assert device == "cpu" or len(operations(session, feed)) == 1
    assert uploaded[1:] == [0, 0]


@cases(
    "shape, half, dtype",
    {
        "large": ((2001, 520), 1160, f16),
        "large, float32": ((2001, 520), 580, f32),
        "split": ((37, 8200), 68, f16),
        "one row": ((1, 1096), 501, f16),
    },
)
def test_every_candidate_is_right(cuda, shape, half, dtype):
    model, feed, (expected,) = layer(GEGLU, shape, half, dtype)
    session = roost.Session(model, cuda)
    for choice in range(6):
        variant = _testing.with_diagnostics(session, kernel_choice=choice)
        error = relative_error(variant.run(feed)[0], expected)
        assert error < (1e-3 if dtype is f16 else 2e-6), variant.explain(feed)


@pytest.mark.parametrize("rows", [32, 700])
def test_every_candidate_for_codes_is_right(cuda, rows):
    model, answer = of_codes(2048, 580, f16)
    session, feed = roost.Session(model, cuda), {"x": normal((rows, 2048), f16)}
    for choice in range(4):
        variant = _testing.with_diagnostics(session, kernel_choice=choice)
        assert relative_error(variant.run(feed)[0], answer(feed["x"])) < 2e-3, variant.explain(feed)
