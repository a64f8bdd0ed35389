"""Elementwise functions and casts, stacked into one result to save compiles."""

import ml_dtypes
import numpy as np
import pytest

import references as ref
from kernel_support import (
    INTEGERS,
    assert_equal_values,
    bf16,
    code,
    f16,
    f32,
    f64,
    for_dtypes,
    run,
    wide,
)
from support import node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run_stacked(device, nodes, feed, weights=None, **options):
    """Returns each value whose name starts with a capital; they share a dtype and a length."""
    names = [name for each in nodes for name in each.output if name[0].isupper()]
    stack = node("Concat", " ".join(names), "y", axis=0)
    result = run(device, [*nodes, stack], feed, weights, **options)
    return dict(zip(names, np.split(result, len(names)), strict=True))


def assert_within_ulps(result, expected, ulps, name):
    limits = ml_dtypes.finfo(result.dtype)
    expected = np.where(np.isinf(expected.astype(result.dtype)), expected * np.inf, expected)
    relative, least = ulps * float(limits.eps), ulps * float(limits.smallest_subnormal)
    np.testing.assert_allclose(result.astype(f64), expected, relative, least, err_msg=name)


def float_edges(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, limits.smallest_normal, 1e-4, 0.5, 1, 1.5, 2.5, 3, 20, 88, 100, limits.max, np.inf]
    sizes = np.array([float(size) for size in sizes])
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)


def integer_edges(dtype):
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, limits.bits - 1, limits.bits, 100, limits.max - 1, limits.max]
    return np.array(values + ([-1, -2, -7, limits.min] if limits.min else []), dtype)


def all_pairs(values):
    return {"a": np.repeat(values, len(values)), "b": np.tile(values, len(values))}


def wrapped(numbers, dtype):
    return np.array([int(number) % 2**64 for number in numbers], np.uint64).astype(dtype)


UNARY = {
    "Neg": np.negative,
    "Abs": np.abs,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Erf": ref.erf,
    "Sigmoid": ref.sigmoid,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Softplus": lambda x: np.logaddexp(x, 0),
}


@for_dtypes(f32, f16, bf16, f64)
def test_unary_functions(device, dtype):
    x = np.concatenate([float_edges(dtype), np.linspace(-9, 9, 1002).astype(dtype)])
    results = run_stacked(device, [node(op, "x", op) for op in UNARY], {"x": x}, opset=22)
    for op, function in UNARY.items():
        assert_within_ulps(results[op], function(*wide(x)), 6 if x.itemsize > 2 else 1, op)


@for_dtypes(f32, f16, f64)
def test_gelu(device, dtype):
    edges = float_edges(dtype)
    x = np.concatenate([edges[edges != -np.inf], np.linspace(-6, 6, 2001).astype(dtype)])
    result = run(device, [node("Gelu", "x", "y")], {"x": x})
    eps = float(np.finfo(dtype).eps)
    np.testing.assert_allclose(result.astype(f64), ref.gelu(*wide(x)), 4 * eps, 2 * eps)


def test_vectorised_functions_keep_their_digits_in_the_tails():
    x = np.concatenate([np.linspace(-105, 90, 20001), np.linspace(-15, 15, 20001)]).astype(f32)
    functions = {op: UNARY[op] for op in ("Exp", "Tanh", "Erf", "Sigmoid")} | {"Gelu": ref.gelu}
    results = run_stacked("cpu", [node(op, "x", op) for op in functions], {"x": x})
    for op, function in functions.items():
        assert_within_ulps(results[op], function(*wide(x)), 4, op)


def test_vectorised_waves_keep_their_digits_near_zeros_and_far_out():
    zeros = np.arange(-70000, 70000) * np.pi / 2
    sizes = np.geomspace(1e-40, 3e38, 20001)
    x = np.random.default_rng(0).permutation(f32([*zeros, *sizes, *-sizes, -0.0]))
    results = run_stacked("cpu", [node(op, "x", op) for op in ("Sin", "Cos")], {"x": x})
    for op, result in results.items():
        assert_within_ulps(result, UNARY[op](*wide(x)), 2, op)
    np.testing.assert_array_equal(np.signbit(results["Sin"]), np.signbit(np.sin(*wide(x))))


@for_dtypes(f32, f16, bf16, f64)
def test_binary_functions(device, dtype):
    functions = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
    functions |= {"Pow": np.power, "Min": np.minimum, "Max": np.maximum}
    nodes = [*(node(op, "a b", op) for op in functions), node("Mod", "a b", "Mod", fmod=1)]
    feed = all_pairs(float_edges(dtype))
    results = run_stacked(device, nodes, feed)
    for op, function in (functions | {"Mod": np.fmod}).items():
        ulps = 4 if op == "Pow" else 1
        assert_within_ulps(results[op], function(*wide(*feed.values())), ulps, op)


@for_dtypes(f32, f16, f64, np.int8, np.uint32, np.int64, np.uint64)
def test_comparisons(device, dtype):
    functions = {"Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal}
    functions |= {"Greater": np.greater, "GreaterOrEqual": np.greater_equal}
    nodes = [node(op, "a b", op) for op in functions]
    if dtype not in INTEGERS:
        functions |= {"IsNaN": lambda a, _: np.isnan(a), "IsInf": lambda a, _: np.isinf(a)}
        nodes += [node(op, "a", op) for op in ("IsNaN", "IsInf")]
    feed = all_pairs(integer_edges(dtype) if dtype in INTEGERS else float_edges(dtype))
    results = run_stacked(device, nodes, feed, dtype=bool)
    for op, function in functions.items():
        assert_equal_values(results[op], function(*feed.values()), op)


def truncated_quotient(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_power(a, b):
    return pow(a, abs(b), 2**64) if b >= 0 or abs(a) == 1 else 0


@for_dtypes(*INTEGERS)
def test_integer_functions_wrap(device, dtype):
    bits = np.iinfo(dtype).bits
    table = [
        (node("Abs", "a", "Abs"), lambda a, _: abs(a)),
        (node("BitwiseNot", "a", "Not"), lambda a, _: ~a),
        (node("Add", "a b", "Add"), lambda a, b: a + b),
        (node("Sub", "a b", "Sub"), lambda a, b: a - b),
        (node("Mul", "a b", "Mul"), lambda a, b: a * b),
        (node("Div", "a b", "Div"), truncated_quotient),
        (node("Mod", "a b", "Rem", fmod=1), lambda a, b: b and a - b * truncated_quotient(a, b)),
        (node("Mod", "a b", "Mod"), lambda a, b: b and a % b),
        (node("Min", "a b", "Min"), min),
        (node("Max", "a b", "Max"), max),
        (node("BitwiseAnd", "a b", "And"), lambda a, b: a & b),
        (node("BitwiseOr", "a b", "Or"), lambda a, b: a | b),
        (node("BitwiseXor", "a b", "Xor"), lambda a, b: a ^ b),
        # The sum must wrap before it is compared.
        (node("Max", "Add b", "Later"), lambda a, b: max(wrapped([a + b], dtype).item(), b)),
    ]
    if np.iinfo(dtype).min == 0:
        table += [
            (node("BitShift", "a b", "Left", direction="LEFT"), lambda a, b: a << min(b, bits)),
            (node("BitShift", "a b", "Right", direction="RIGHT"), lambda a, b: a >> min(b, bits)),
        ]
    else:
        table += [(node("Neg", "a", "Neg"), lambda a, _: -a)]
    if dtype in (np.int32, np.int64):
        table += [(node("Pow", "a b", "Pow"), integer_power)]
    feed = all_pairs(integer_edges(dtype))
    results = run_stacked(device, [each for each, _ in table], feed)
    for (name, result), (_, function) in zip(results.items(), table, strict=True):
        expected = map(function, feed["a"].tolist(), feed["b"].tolist())
        assert_equal_values(result, wrapped(expected, dtype), name)


def test_widened_integers_compare_with_a_constant(device):
    """Mesa 22.3 compiles the plain spelling of this to "false"."""
    x = np.arange(-40, 40, dtype=np.int32)
    nodes = [node("Cast", "x", "wide", to=code(np.int64)), node("Less", "wide limit", "y")]
    assert_equal_values(run(device, nodes, {"x": x}, {"limit": np.int64(-30)}, dtype=bool), x < -30)


def test_logic(device):
    functions = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}
    functions |= {"Equal": np.equal}
    nodes = [*(node(op, "a b", op) for op in functions), node("Not", "a", "Not")]
    feed = all_pairs(np.array([False, True] * 3))
    results = run_stacked(device, nodes, feed)
    for op, function in (functions | {"Not": lambda a, _: ~a}).items():
        assert_equal_values(results[op], function(*feed.values()), op)


@for_dtypes(f32, f64, f16, bf16)
def test_casts_between_floats_round_to_even(device, dtype):
    ties = [1 + k * 2.0**-bits for bits in (3, 4, 8, 11, 24) for k in (1, 3)]
    limits = [65519, 65520, 2.0**-25, 3 * 2.0**-25, 2.0**-10, 448, 57344]
    x = np.concatenate([float_edges(dtype), np.array(ties + limits).astype(dtype)])
    targets = [f16, bf16, f32, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
    nodes = []
    for index, target in enumerate(targets):
        nodes += [node("Cast", "x", f"cast{index}", to=code(target), saturate=0)]
        nodes += [node("Cast", f"cast{index}", f"Wide{index}", to=code(f64))]
    results = run_stacked(device, nodes, {"x": x}, dtype=f64)
    for result, target in zip(results.values(), targets, strict=True):
        assert_equal_values(result, x.astype(f64).astype(target).astype(f64), np.dtype(target).name)


@for_dtypes(f32, f64, np.int8, np.int32, np.uint32, np.int64)
def test_casts_to_integers_truncate_and_wrap(device, dtype):
    floats = [0, 0.99, 1.5, 2.5, 127.9, 200, 70000, 2e9]
    x = integer_edges(dtype) if dtype in INTEGERS else np.array(floats, dtype)
    targets = [*INTEGERS, bool]
    nodes = []
    for index, target in enumerate(targets):
        nodes += [node("Cast", "x", f"cast{index}", to=code(target))]
        nodes += [node("Cast", f"cast{index}", f"Wide{index}", to=code(f64))]
    results = run_stacked(device, nodes, {"x": x}, dtype=f64)
    for result, target in zip(results.values(), targets, strict=True):
        expected = x != 0 if target is bool else wrapped(x.tolist(), target)
        assert_equal_values(result, expected.astype(f64), np.dtype(target).name)


@for_dtypes(np.int32, np.int64)
def test_casts_from_floats_saturate(device, dtype):
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, -2.9], f32)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    result = run(device, [node("Cast", "x", "y", to=code(dtype))], {"x": x}, dtype=dtype)
    assert_equal_values(result, np.array([0, high, low, high, low, -2], dtype))
