"""GEMMs, with what fuses into them."""

import numpy as np
import pytest

import references as ref
from kernel_support import (
    assert_close,
    assert_equal_values,
    bf16,
    cases,
    code,
    f16,
    f32,
    f64,
    for_dtypes,
    load,
    run,
    wide,
)
from support import node, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def split(operands, constant):
    """The feed, and the weights."""
    feed = {name: x for name, x in operands.items() if name not in constant.split()}
    return feed, {name: x for name, x in operands.items() if name not in feed}


@cases(
    "dtype, left, right, constant",
    {
        "odd sizes": (f32, (67, 129), (129, 83), "b"),
        "odd sizes, float16": (f16, (67, 129), (129, 83), "b"),
        "odd sizes, fed, bfloat16": (bf16, (67, 129), (129, 83), ""),
        "several tiles": (f32, (300, 1100), (1100, 270), "b"),
        "several tiles, float16": (f16, (300, 1096), (1096, 264), "b"),
        "aligned, bfloat16": (bf16, (256, 512), (512, 384), "b"),
        "aligned, fed, float16": (f16, (130, 64), (64, 200), ""),
        "deep": (f16, (16, 8200), (8200, 24), "b"),
        "one row": (f32, (1, 1031), (1031, 517), "b"),
        "one row, aligned": (f32, (1, 1032), (1032, 516), "b"),
        "two rows, odd columns": (f32, (2, 24), (24, 37), "b"),
        "one row, float16": (f16, (1, 1024), (1024, 1000), "b"),
        "three rows, fed": (bf16, (3, 520), (520, 72), ""),
        "one column": (f32, (77, 45), (45,), ""),
        "depth of one": (f16, (19, 1), (1, 23), ""),
        "shared weight": (f16, (2, 3, 17, 40), (40, 56), "b"),
        "batched": (f32, (2, 3, 17, 21), (2, 3, 21, 35), ""),
        "batched weight, broadcast": (f16, (2, 1, 33, 24), (3, 24, 40), "b"),
        "constant on the left": (f32, (13, 29), (4, 29, 31), "a"),
        "float64": (f64, (19, 600), (600, 70), "b"),
        "no depth": (f32, (5, 0), (0, 7), ""),
    },
)
def test_matmul(device, dtype, left, right, constant):
    a, b = normal(left, dtype), normal(right, dtype, 1)
    result = run(device, [node("MatMul", "a b", "y")], *split({"a": a, "b": b}, constant))
    assert_close(result, np.matmul(*wide(a, b)))


@pytest.mark.parametrize("columns", [130, 517, 1300])
def test_one_row_on_the_cpu_has_the_bits_that_it_has_in_a_batch(columns):
    x, skip = normal((3, 1031)), normal((3, columns), seed=1)
    weights = {"w": normal((1031, columns), seed=2), "b": normal(columns, seed=3)}
    nodes = [node("Gemm", "x w b", "p"), node("Add", "p skip", "q"), node("Relu", "q", "y")]
    batch = run("cpu", nodes, {"x": x, "skip": skip}, weights)
    assert_equal_values(run("cpu", nodes, {"x": x[:1], "skip": skip[:1]}, weights), batch[:1])


@for_dtypes(np.int32, np.int64)
def test_integer_matmul_wraps(device, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = (rng.integers(limits.min, limits.max, shape, dtype) for shape in [(9, 31), (31, 70)])
    assert_equal_values(run(device, [node("MatMul", "a b", "y")], {"a": a, "b": b}), a @ b)


@cases(
    "dtype, trans_a, trans_b, constant",
    {
        "weight transposed": (f16, 0, 1, "b c"),
        "both transposed, fed": (f32, 1, 1, ""),
        "left transposed, fed": (f16, 1, 0, ""),
    },
)
def test_gemm_with_transposes(device, dtype, trans_a, trans_b, constant):
    a, b, c = normal((40, 72), dtype), normal((72, 88), dtype, 1), normal((40, 1), dtype, 2)
    operands = {"a": a.T.copy() if trans_a else a, "b": b.T.copy() if trans_b else b, "c": c}
    nodes = [node("Gemm", "a b c", "y", transA=trans_a, transB=trans_b, alpha=0.5, beta=2.0)]
    a, b, c = wide(a, b, c)
    assert_close(run(device, nodes, *split(operands, constant)), 0.5 * a @ b + 2 * c)


@cases(
    "dtype, activation, function",
    {
        "relu": (f32, "Relu", lambda x: np.maximum(x, 0)),
        "hard sigmoid": (f32, "HardSigmoid", lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
        "gelu, float16": (f16, "Gelu", ref.gelu),
        "tanh, bfloat16": (bf16, "Tanh", np.tanh),
    },
)
def test_linear_layer_at_changing_shapes(device, dtype, activation, function):
    weights = {"w": (normal((600, 136)) / 25).astype(dtype), "b": normal(136, dtype, 1)}
    nodes = [
        node("MatMul", "x w", "product"),
        node("Add", "product b", "biased"),
        node("Add", "residual biased", "sum"),
        node(activation, "sum", "y"),
    ]
    dynamic = {"x": ("n", "s", 600), "residual": ("n", "s", 136)}
    session = None
    for rows in [(2, 37), (3, 50), (2, 2)]:
        feed = {"x": normal((*rows, 600), dtype, 2), "residual": normal((*rows, 136), dtype, 3)}
        feed["residual"][0, 0, 0] = np.nan
        session = session or load(device, nodes, feed, weights, dynamic=dynamic)
        x, residual, w, b = wide(*feed.values(), *weights.values())
        assert_close(session.run(feed)[0].numpy(), function(x @ w + b + residual))


def test_matmul_with_a_computed_right_operand(device):
    q = np.random.default_rng(0).integers(-128, 128, (70, 90), np.int8)
    feed = {"x": normal((5, 70)), "q": q, "scale": normal(90, seed=1)}
    nodes = [
        node("Cast", "q", "levels", to=code(f32)),
        node("Mul", "levels scale", "w"),
        node("MatMul", "x w", "y"),
    ]
    x, q, scale = wide(*feed.values())
    assert_close(run(device, nodes, feed), x @ (q * scale))
