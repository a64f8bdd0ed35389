"""Each kernel, on every device, against numpy in float64.

Every distinct kernel costs a GPU a compile, so the cases are chosen one by one, and elementwise
functions are stacked into one result.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import references as ref
import roost
from support import make_model, node, normal, run_python

f64, f32, f16, bf16 = np.float64, np.float32, np.float16, ml_dtypes.bfloat16
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
# Against the size of an element plus that of a typical one. Narrow types may round a few times.
TOLERANCE = {f64: 1e-13, f32: 1e-5, f16: 4e-3, bf16: 3e-2}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def cases(names, table):
    """Parametrizes from {id: arguments}."""
    return pytest.mark.parametrize(names, table.values(), ids=table)


def for_dtypes(*dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=lambda dtype: np.dtype(dtype).name)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def load(device, nodes, feed, weights=None, dtype=None, dynamic=None, opset=21, **options):
    """The result is "y". `dynamic` gives the declared shapes that differ from the feed's."""
    dtype = dtype or next(iter(feed.values())).dtype
    inputs = {name: (x.dtype, (dynamic or {}).get(name, x.shape)) for name, x in feed.items()}
    model = make_model(nodes, inputs, {"y": dtype}, weights, opset)
    return roost.Session(model, device=device, **options)


def run(device, nodes, feed, weights=None, **options):
    return np.asarray(load(device, nodes, feed, weights, **options).run(feed)[0])


def run_stacked(device, nodes, feed, weights=None, **options):
    """Returns each value whose name starts with a capital; they share a dtype and a length."""
    names = [name for each in nodes for name in each.output if name[0].isupper()]
    stack = node("Concat", " ".join(names), "y", axis=0)
    result = run(device, [*nodes, stack], feed, weights, **options)
    return dict(zip(names, np.split(result, len(names)), strict=True))


def wide(*arrays):
    return [array.astype(f64) for array in arrays]


def assert_close(result, expected):
    assert result.shape == expected.shape
    tolerance = TOLERANCE[result.dtype.type]
    finite = expected[np.isfinite(expected)]
    typical = math.sqrt(np.mean(finite**2)) if finite.size else 0
    np.testing.assert_allclose(result.astype(f64), expected, tolerance, tolerance * typical)


def assert_same(result, expected, name=""):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), name
    if result.dtype.kind not in "iub":
        result, expected = wide(result, expected)
    np.testing.assert_array_equal(result, expected, err_msg=name)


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


# Elementwise functions.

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
        assert_same(results[op], function(*feed.values()), op)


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
        assert_same(result, wrapped(expected, dtype), name)


def test_logic(device):
    functions = {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor}
    functions |= {"Equal": np.equal}
    nodes = [*(node(op, "a b", op) for op in functions), node("Not", "a", "Not")]
    feed = all_pairs(np.array([False, True] * 3))
    results = run_stacked(device, nodes, feed)
    for op, function in (functions | {"Not": lambda a, _: ~a}).items():
        assert_same(results[op], function(*feed.values()), op)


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
        assert_same(result, x.astype(f64).astype(target).astype(f64), np.dtype(target).name)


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
        assert_same(result, expected.astype(f64), np.dtype(target).name)


@for_dtypes(np.int32, np.int64)
def test_casts_from_floats_saturate(device, dtype):
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, -2.9], f32)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    result = run(device, [node("Cast", "x", "y", to=code(dtype))], {"x": x}, dtype=dtype)
    assert_same(result, np.array([0, high, low, high, low, -2], dtype))


# Moving data.


@cases(
    "dtype, shape, perm",
    {
        "matrix": (f32, (131, 203), (1, 0)),
        "to channels last": (f16, (2, 3, 37, 41), (0, 2, 3, 1)),
        "heads": (bf16, (2, 19, 3, 24), (0, 2, 1, 3)),
        "bytes, reversed": (np.uint8, (5, 7, 3, 11, 2), (4, 3, 2, 1, 0)),
        "wide elements": (np.int64, (3, 70, 50), (2, 0, 1)),
    },
)
def test_transpose(device, dtype, shape, perm):
    x = np.abs(50 * normal(shape)).astype(dtype)
    assert_same(run(device, [node("Transpose", "x", "y", perm=perm)], {"x": x}), x.transpose(perm))


@for_dtypes(f32, f16)
def test_broadcasts_and_backward_slices_at_changing_shapes(device, dtype):
    nodes = [
        node("Slice", "x starts ends axes steps", "flipped"),
        node("Mul", "flipped column", "scaled"),
        node("Less", "row column", "pick"),
        node("Where", "pick scaled row", "y"),
    ]
    weights = {"starts": [-1, -1], "ends": [-9999, -9999], "axes": [0, 2], "steps": [-1, -2]}
    dynamic = {"x": ("n", "m", "k"), "column": ("m", 1), "row": ("n", 1, "j")}
    session = None
    for n, m, j in [(3, 5, 7), (2, 301, 33), (4, 2, 2500)]:
        shapes = {"x": (n, m, 2 * j), "column": (m, 1), "row": (n, 1, j)}
        feed = {name: normal(shape, dtype, len(name)) for name, shape in shapes.items()}
        session = session or load(device, nodes, feed, weights, dynamic=dynamic)
        x, column, row = wide(*feed.values())
        expected = np.where(row < column, x[::-1, :, ::-2] * column, row)
        assert_close(session.run(feed)[0].numpy(), expected)


@cases(
    "dtype, shape, axis, index_dtype",
    {
        "rows": (f16, (50, 72), 0, np.int64),
        "columns": (f32, (9, 50), 1, np.int32),
        "middle axis": (np.int8, (3, 50, 5), 1, np.int64),
    },
)
def test_gather(device, dtype, shape, axis, index_dtype):
    x = (20 * normal(shape)).astype(dtype)
    indices = np.random.default_rng(0).integers(-50, 50, (3, 47)).astype(index_dtype)
    result = run(device, [node("Gather", "x i", "y", axis=axis)], {"x": x, "i": indices})
    assert_same(result, np.take(x, indices, axis))


def test_an_index_out_of_range_is_an_error(device):
    feed = {"x": normal((4, 8)), "i": np.array([1, 2**40])}
    with pytest.raises(roost.Error, match="range"):
        run(device, [node("Gather", "x i", "y")], feed)


@cases(
    "mode, dtype",
    {"constant": ("constant", f32), "reflect": ("reflect", f16), "edge": ("edge", np.int32)},
)
def test_pad(device, mode, dtype):
    x = (9 * normal((2, 5, 19))).astype(dtype)
    result = run(device, [node("Pad", "x p", "y", mode=mode)], {"x": x}, {"p": [0, 2, 3, 1, 0, 4]})
    assert_same(result, np.pad(x, [(0, 1), (2, 0), (3, 4)], mode))


@cases(
    "dtype, shapes, axis",
    {
        "last axis": (f32, [(700, 3), (700, 40), (700, 1)], 1),
        "an empty part": (f16, [(2, 3, 0, 8), (2, 3, 5, 8), (2, 3, 1, 8)], 2),
        "long parts": (np.int64, [(30001,), (7,), (9000,)], 0),
    },
)
def test_concat_with_fused_input_and_result(device, dtype, shapes, axis):
    a, b, c = ((9 * normal(shape, seed=seed)).astype(dtype) for seed, shape in enumerate(shapes))
    nodes = [node("Neg", "b", "n"), node("Concat", "a n c", "j", axis=axis), node("Relu", "j", "y")]
    result = run(device, nodes, {"a": a, "b": b, "c": c})
    assert_same(result, np.maximum(np.concatenate([a, -b, c], axis), 0))


# Reductions.

REDUCTIONS = {"Sum": np.sum, "Mean": np.mean, "Prod": np.prod, "Max": np.max, "Min": np.min}


def reduce(device, op, x, axes):
    nodes = [node(f"Reduce{op}", "x axes", "y", keepdims=0)]
    return run(device, nodes, {"x": x}, {"axes": np.array(axes)})


@cases(
    "op, dtype, shape, axes",
    {
        "short rows": ("Sum", f32, (1001, 3), (1,)),
        "odd rows": ("Mean", f16, (37, 1001), (1,)),
        "columns": ("Sum", bf16, (515, 301), (0,)),
        "few long columns": ("Max", f32, (40001, 5), (0,)),
        "few long rows": ("Min", f16, (3, 70001), (1,)),
        "axes apart": ("Mean", f32, (5, 7, 9, 11), (0, 2)),
        "all but channels": ("Sum", f64, (4, 6, 15, 15), (0, 2, 3)),
        "product": ("Prod", f32, (33, 7), (1,)),
        "everything": ("Max", bf16, (13, 17, 19), (0, 1, 2)),
    },
)
def test_reduce(device, op, dtype, shape, axes):
    x = normal(shape, dtype)
    assert_close(reduce(device, op, x, axes), np.asarray(REDUCTIONS[op](*wide(x), axes)))


@cases(
    "op, dtype",
    {
        "sum wraps": ("Sum", np.int32),
        "product wraps": ("Prod", np.int64),
        "signed max": ("Max", np.int8),
        "unsigned min": ("Min", np.uint64),
        "any": ("Max", bool),
    },
)
def test_reduce_integers(device, op, dtype):
    x = np.random.default_rng(0).integers(-(2**62), 2**62, (40, 67)) | 1
    x = x % 90 == 1 if dtype is bool else x.astype(dtype)
    assert_same(reduce(device, op, x, [1]), REDUCTIONS[op](x, 1).astype(dtype))


@cases("shape, axis", {"row": ((3_000_001,), 0), "columns": ((300_001, 8), 0)})
def test_a_long_sum_stays_accurate(device, shape, axis):
    x = 1000 + normal(shape)
    np.testing.assert_allclose(reduce(device, "Sum", x, [axis]), x.sum(axis, dtype=f64), 2e-6)


@cases("op, identity", {"sum": ("Sum", 0), "product": ("Prod", 1), "max": ("Max", -np.inf)})
def test_reducing_nothing_gives_the_identity(device, op, identity):
    assert_same(reduce(device, op, normal((5, 0)), [1]), np.full(5, identity, f32))


def test_nan_wins_a_max(device):
    x = normal((4, 100))
    x[[0, 1, 2], [0, 57, 99]] = np.nan
    assert_same(reduce(device, "Max", x, [1]), x.max(1))


def test_reduce_with_fused_input_and_result(device):
    feed = {"a": normal((3, 21, 130)), "b": normal((130,), seed=1), "c": normal((3, 21), seed=2)}
    nodes = [
        node("Sub", "a b", "d"),
        node("ReduceL2", "d axes", "length", keepdims=0),
        node("Mul", "length c", "y"),
    ]
    a, b, c = wide(*feed.values())
    assert_close(run(device, nodes, feed, {"axes": [2]}), np.linalg.norm(a - b, axis=2) * c)


@cases(
    "op, dtype, shape, axis",
    {
        "long rows": ("ArgMax", f32, (3, 50021), 1),
        "columns": ("ArgMin", f16, (301, 45), 0),
        "integers": ("ArgMax", np.int32, (7, 33, 5), 1),
    },
)
def test_arg_reduce_finds_the_first_tie_or_nan(device, op, dtype, shape, axis):
    x = np.rint(normal(shape)).astype(dtype)
    if dtype not in INTEGERS:
        x[1, 20:22] = x[2, 20] = np.nan
    result = run(device, [node(op, "x", "y", axis=axis, keepdims=0)], {"x": x}, dtype=np.int64)
    assert_same(result, getattr(np, op.lower())(x, axis))


# Matrix products.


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


@for_dtypes(np.int32, np.int64)
def test_integer_matmul_wraps(device, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = (rng.integers(limits.min, limits.max, shape, dtype) for shape in [(9, 31), (31, 70)])
    assert_same(run(device, [node("MatMul", "a b", "y")], {"a": a, "b": b}), a @ b)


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


# Convolutions and pools.

SAME = {"pads": [1, 1, 1, 1]}
HALVED = {"strides": [2, 2]}


@cases(
    "dtype, image, filters, attributes",
    {
        "first layer": (f32, (2, 3, 37, 41), (24, 3, 7, 7), {"pads": [3] * 4, **HALVED}),
        "first layer, float16": (f16, (2, 3, 37, 41), (16, 3, 3, 3), SAME | HALVED),
        "3x3": (f32, (1, 70, 13, 15), (75, 70, 3, 3), SAME),
        "3x3, aligned": (f16, (2, 64, 14, 14), (128, 64, 3, 3), SAME),
        "3x3, uneven pads": (f32, (3, 33, 12, 21), (150, 33, 3, 3), {"pads": [0, 2, 3, 0]}),
        "3x3, odd channels": (bf16, (3, 13, 9, 11), (21, 13, 3, 3), SAME),
        "1x1": (f16, (2, 72, 9, 7), (40, 72, 1, 1), {}),
        "1x1, strided": (f32, (2, 24, 9, 8), (40, 24, 1, 1), HALVED),
        "1x1, padded": (f16, (1, 8, 5, 5), (8, 8, 1, 1), {"pads": [2, 0, 0, 1]}),
        "patches": (f16, (2, 3, 32, 48), (40, 3, 16, 16), {"strides": [16, 16]}),
        "dilated, uneven pads": (
            f32,
            (1, 8, 17, 16),
            (10, 8, 3, 2),
            {"dilations": [2, 3], "pads": [0, 3, 2, 1], "strides": [1, 2]},
        ),
        "groups": (f32, (2, 12, 9, 9), (18, 4, 3, 3), {"group": 3, **SAME}),
        "groups, aligned": (f16, (2, 32, 9, 9), (48, 16, 3, 3), {"group": 2, **SAME}),
        "two filters a channel": (f32, (1, 5, 8, 9), (10, 1, 3, 3), {"group": 5}),
        "1d": (f16, (2, 16, 301), (24, 16, 5), {"pads": [4, 0], "dilations": [2]}),
        "3d": (f32, (2, 4, 5, 6, 7), (6, 4, 2, 3, 3), {"pads": [1, 0, 1, 0, 1, 1]}),
        "float64": (f64, (1, 6, 7, 8), (6, 1, 3, 3), {"group": 6, **SAME}),
        "depthwise": (f32, (2, 75, 13, 17), (75, 1, 3, 3), {"group": 75, **SAME}),
        "depthwise, strided": (
            f16,
            (2, 72, 15, 14),
            (72, 1, 5, 5),
            {"group": 72, "pads": [2] * 4, **HALVED},
        ),
        "depthwise, larger than the image": (
            bf16,
            (1, 19, 3, 4),
            (19, 1, 7, 7),
            {"group": 19, "pads": [3] * 4},
        ),
        "depthwise, 1d, dilated": (
            f32,
            (1, 20, 999),
            (20, 1, 4),
            {"group": 20, "pads": [11, 2], "dilations": [3]},
        ),
    },
)
def test_conv(device, dtype, image, filters, attributes):
    x, w, b = normal(image, dtype), normal(filters, dtype, 1), normal(filters[0], dtype, 2)
    result = run(device, [node("Conv", "x w b", "y", **attributes)], {"x": x}, {"w": w, "b": b})
    x, w, b = wide(x, w, b)
    assert_close(result, ref.conv(x, w, **attributes) + ref.per_channel(b, x))


@cases("dtype, group", {"dense": (f16, 1), "depthwise": (f32, 8)})
def test_conv_with_fed_weights(device, dtype, group):
    feed = {"x": normal((2, 8, 7, 9), dtype), "w": normal((8, 8 // group, 3, 3), dtype, 1)}
    result = run(device, [node("Conv", "x w", "y", group=group, **SAME)], feed)
    assert_close(result, ref.conv(*wide(*feed.values()), group, **SAME))


def inverted_residual(dtype):
    """The nodes and weights of a MobileNet block, whose inner tensors are channels last."""
    shapes = {"w0": (16, 3, 3, 3), "w1": (40, 16, 1, 1), "w2": (40, 1, 3, 3), "w3": (16, 40, 1, 1)}
    weights = {
        name: (normal(shape, seed=seed) / math.sqrt(math.prod(shape[1:]))).astype(dtype)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    weights |= {"b": normal(40, dtype), "low": dtype(0), "high": dtype(1.5)}
    nodes = [
        node("Conv", "x w0", "stem", **SAME),
        node("Conv", "stem w1 b", "expanded"),
        node("HardSwish", "expanded", "active"),
        node("Conv", "active w2 b", "filtered", group=40, **SAME),
        node("Clip", "filtered low high", "clipped"),
        node("GlobalAveragePool", "clipped", "gate"),
        node("Mul", "clipped gate", "gated"),
        node("Conv", "gated w3", "projected"),
        node("Add", "projected stem", "sum"),
        node("MaxPool", "sum", "y", kernel_shape=[3, 3], **SAME, **HALVED),
    ]
    return nodes, weights


@for_dtypes(f32, f16)
def test_a_block_of_convolutions_at_changing_shapes(device, dtype):
    nodes, weights = inverted_residual(dtype)
    w0, w1, w2, w3, b, low, high = wide(*weights.values())
    b, session = b[:, None, None], None
    for shape in [(2, 3, 12, 14), (3, 3, 21, 9)]:
        feed = {"x": normal(shape, dtype)}
        session = session or load(device, nodes, feed, weights, dynamic={"x": ("n", 3, "h", "w")})
        stem = ref.conv(feed["x"].astype(f64), w0, **SAME)
        x = ref.conv(stem, w1) + b
        x = np.clip(ref.conv(x * np.clip(x / 6 + 0.5, 0, 1), w2, 40, **SAME) + b, low, high)
        x = ref.conv(x * x.mean((2, 3), keepdims=True), w3) + stem
        expected = ref.windows(x, -np.inf, [3, 3], **SAME, **HALVED).max(0)
        assert_close(session.run(feed)[0].numpy(), expected)


@cases(
    "dtype, shape, window",
    {
        "3x3": (f16, (2, 24, 15, 17), {"kernel_shape": [3, 3], **SAME, **HALVED}),
        "ceil mode": (f32, (1, 5, 10, 9), {"kernel_shape": [3, 2], "ceil_mode": 1, **HALVED}),
        "dilated, 1d": (bf16, (2, 3, 41), {"kernel_shape": [4], "dilations": [3], "pads": [2, 3]}),
        "3d, bytes": (np.int8, (1, 3, 5, 6, 7), {"kernel_shape": [2, 3, 2], "pads": [1] * 6}),
    },
)
def test_max_pool(device, dtype, shape, window):
    x = (20 * normal(shape) - 30).astype(dtype)
    result = run(device, [node("MaxPool", "x", "y", **window)], {"x": x}, opset=22)
    assert_same(result, ref.windows(*wide(x), -np.inf, **window).max(0).astype(dtype))


def test_max_pool_indices_name_the_first_tie(device):
    x, window = np.rint(normal((2, 3, 9, 8))), {"kernel_shape": [3, 3], **SAME, **HALVED}
    result = run(device, [node("MaxPool", "x", "max y", **window)], {"x": x}, dtype=np.int64)
    positions = ref.windows(np.arange(x.size).reshape(x.shape), -1, **window)
    winners = ref.windows(x, -np.inf, **window).argmax(0)
    assert_same(result, np.take_along_axis(positions, winners[None], 0)[0])


@cases(
    "dtype, shape, window, count_padding",
    {
        "padding left out": (f32, (2, 7, 11, 12), {"kernel_shape": [3, 3], **SAME}, 0),
        "padding counted": (f16, (1, 16, 11, 12), {"kernel_shape": [3, 3], **SAME, **HALVED}, 1),
        "large window": (f32, (1, 3, 30, 31), {"kernel_shape": [20, 25], "strides": [5, 3]}, 0),
    },
)
def test_average_pool(device, dtype, shape, window, count_padding):
    x = normal(shape, dtype)
    nodes = [node("AveragePool", "x", "y", count_include_pad=count_padding, **window)]
    cells = ref.windows(*wide(x), 0 if count_padding else np.nan, **window)
    assert_close(run(device, nodes, {"x": x}), np.nanmean(cells, 0))


# Softmax, norms and attention.


@cases(
    "dtype, shape, axis",
    {
        "short rows": (f32, (301, 5), 1),
        "odd rows": (f16, (2, 9, 197), 2),
        "aligned rows": (bf16, (17, 1024), 1),
        "long rows": (f32, (3, 50021), 1),
        "a middle axis": (f32, (3, 21, 45), 1),
        "float64": (f64, (7, 33), 1),
    },
)
def test_softmax_of_large_and_masked_scores(device, dtype, shape, axis):
    x = (3 * normal(shape) + 100).astype(dtype)
    x[normal(shape, seed=1) > 1] = -np.inf
    np.moveaxis(x, axis, -1)[0] = -np.inf
    result = run(device, [node("Softmax", "x", "y", axis=axis)], {"x": x})
    assert_close(result, ref.softmax(*wide(x), axis))


@cases(
    "dtype, shape, axis, mean",
    {
        "odd rows": (f32, (37, 131), -1, 0),
        "aligned rows": (f16, (2, 19, 768), -1, 0),
        "short rows": (bf16, (301, 6), -1, 0),
        "long rows over two axes": (f32, (2, 101, 203), 1, 0),
        "squares that overflow float16": (f16, (5, 256), -1, 300),
    },
)
def test_layer_norm_of_a_sum(device, dtype, shape, axis, mean):
    # Quarters add up exactly, so it does not matter whether the sum is rounded.
    a, b = (np.rint(8 * normal(shape, seed=seed)) / 4 for seed in (0, 1))
    feed = {"a": (a + mean).astype(dtype), "b": b.astype(dtype)}
    weights = {"gain": normal(shape[axis:], dtype, 2), "bias": normal(shape[axis:], dtype, 3)}
    nodes = [node("Add", "a b", "x"), node("LayerNormalization", "x gain bias", "y", axis=axis)]
    a, b, gain, bias = wide(*feed.values(), *weights.values())
    expected = ref.norm(a + b, tuple(range(axis % a.ndim, a.ndim))) * gain + bias
    assert_close(run(device, nodes, feed, weights), expected)


def test_layer_norm_of_a_mean_far_from_zero(device):
    x = 1000 + normal((9, 1000))
    nodes = [node("LayerNormalization", "x gain", "y")]
    result = run(device, nodes, {"x": x}, {"gain": np.ones(1000, f32)})
    np.testing.assert_allclose(result, ref.norm(*wide(x)), atol=5e-4)


@for_dtypes(f32, f16)
def test_rms_norm(device, dtype):
    x, gain = normal((3, 7, 577), dtype), normal(577, dtype, 1)
    nodes = [node("RMSNormalization", "x gain", "y")]
    result = run(device, nodes, {"x": x}, {"gain": gain}, opset=23)
    assert_close(result, ref.norm(*wide(x), centered=False) * gain.astype(f64))


def attention(scale, masked):
    """As exporters spell it, on [batch, position, head, feature]."""
    return [
        node("Transpose", "q", "queries", perm=[0, 2, 1, 3]),
        node("Transpose", "k", "keys", perm=[0, 2, 3, 1]),
        node("Transpose", "v", "values", perm=[0, 2, 1, 3]),
        node("MatMul", "queries keys", "scores"),
        node("Constant", "", "scale", value=numpy_helper.from_array(scale)),
        node("Mul", "scores scale", "scaled"),
        node("Add", "scaled mask", "masked") if masked else node("Identity", "scaled", "masked"),
        node("Softmax", "masked", "weights", axis=-1),
        node("MatMul", "weights values", "mixed"),
        node("Transpose", "mixed", "y", perm=[0, 2, 1, 3]),
    ]


def attention_mask(kind, batch, queries, keys):
    if kind == "causal":
        return np.triu(np.full((queries, keys), -np.inf), keys - queries + 1)
    if kind == "left padding":
        # Whole blocks of keys are masked before the first one that counts.
        starts = np.linspace(keys - 2, 0, batch).reshape(batch, 1, 1, 1)
        return np.where(np.arange(keys) < starts, -np.inf, 0)
    return normal((1, 3, queries, keys), seed=4)


@cases(
    "dtype, queries, keys, depth, width, mask",
    {
        "odd length": (f32, 197, 197, 64, 64, None),
        "odd length, float16": (f16, 197, 197, 64, 64, None),
        "causal": (f16, 70, 300, 128, 128, "causal"),
        "causal, odd features": (f32, 33, 33, 21, 75, "causal"),
        "left padding": (f32, 19, 601, 32, 32, "left padding"),
        "left padding, bfloat16": (bf16, 128, 128, 32, 32, "left padding"),
        "a bias for each head": (f16, 45, 51, 40, 24, "bias"),
        "one query": (f16, 1, 333, 64, 64, "left padding"),
        "one query, float32": (f32, 1, 333, 72, 64, None),
    },
)
def test_attention(device, dtype, queries, keys, depth, width, mask):
    shapes = {"q": (queries, 3, depth), "k": (keys, 3, depth), "v": (keys, 3, width)}
    feed = {name: normal((2, *shape), dtype, ord(name)) for name, shape in shapes.items()}
    q, k, v = wide(*feed.values())
    scores = np.einsum("bshd,bthd->bhst", q, k, optimize=True) / 8
    if mask:
        feed["mask"] = attention_mask(mask, 2, queries, keys).astype(dtype)
        scores += feed["mask"].astype(f64)
    result = run(device, attention(np.array(1 / 8, dtype), mask), feed)
    assert_close(result, np.einsum("bhst,bthe->bshe", ref.softmax(scores), v, optimize=True))


# Threads on the CPU.


def test_results_do_not_depend_on_threads_or_on_other_runs():
    nodes, weights = inverted_residual(f32)
    feed = {"x": normal((2, 3, 60, 60))}
    expected = run("cpu", nodes, feed, weights, threads=1)
    session = load("cpu", nodes, feed, weights, threads=5)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: session.run(feed)[0].numpy(), range(12)):
            assert_same(result, expected)


FORK = """
import os, sys, numpy as np, roost
session = roost.Session(sys.argv[1], device="cpu", threads=3)
feed = {"x": np.ones((300, 300), np.float32)}
is_right = lambda: bool((session.run(feed)[0].numpy() == 300).all())
assert is_right()
if os.fork() == 0:
    os._exit(0 if is_right() and len(os.listdir("/proc/self/task")) > 1 else 1)
assert os.wait()[1] == 0 and is_right()
"""


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
def test_the_child_of_a_fork_gets_its_own_threads(tmp_path):
    path = tmp_path / "square.onnx"
    path.write_bytes(make_model([node("MatMul", "x x", "y")], {"x": (f32, (300, 300))}, {"y": f32}))
    finished = run_python("-c", FORK, str(path))
    assert finished.returncode == 0, finished.stderr
