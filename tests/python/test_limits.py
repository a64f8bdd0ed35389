"""Small files that ask for the impossible are refused, within 2 GiB and a second of CPU time."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import roost
from support import assert_same, make_model, node, run_python

X = np.ones(1, np.float32)


def model_of(*nodes, **weights):
    return make_model(nodes, {"x": X}, {"y": np.float32}, weights)


def field(number, payload):
    size = bytes(len(payload) >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21))
    return bytes([number << 3 | 2]) + size + b"\0" + payload


def with_graph(graph):
    return model_of(node("Neg", "x", "y")) + field(7, graph)


def nested():
    graph = b""
    for _ in range(1000):  # GraphProto.node, NodeProto.attribute, AttributeProto.g
        graph = field(1, field(5, field(6, graph + field(10, bytes(100)))))
    return with_graph(graph)


def counted_to(count, *nodes):
    """The nodes make "c" from "numbers"."""
    limits = {"zero": np.float32(0), "count": np.float32(count), "one": np.float32(1)}
    numbers = node("Range", "zero count one", "numbers")
    return model_of(numbers, *nodes, node("Add", "x c", "y"), **limits)


def filled(*nodes, size):
    """The nodes make "c" from "a" and "b", which are square."""
    fills = [node("Expand", "one shape", "a"), node("Expand", "two shape", "b")]
    constants = {"one": X, "two": 2 * X, "shape": [size, size]}
    return model_of(*fills, *nodes, node("Add", "x c", "y"), **constants)


def doubling():
    nodes = [node("Concat", f"c{i} c{i}", f"c{i + 1}", axis=0) for i in range(40)]
    return model_of(*nodes, node("Add", "x c40", "y"), c0=np.float32([1, 2]))


def sparse():
    model = onnx.load_from_string(model_of(node("Neg", "x", "y")))
    for name in "abcd":
        values, indices = numpy_helper.from_array(X, name), numpy_helper.from_array(np.int64([0]))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3 << 26]))
    return model.SerializeToString()


def mapped_twice():
    def body(name, *nodes):
        ports = ([helper.make_tensor_value_info(port, 1, None)] for port in (name, f"{name}'"))
        return helper.make_graph(nodes, name, *ports)

    inner = node("SequenceMap", "parts", "sums", body=body("b", node("Add", "a b", "b'")))
    outer = body("a", inner, node("SequenceAt", "sums zero", "a'"))
    nodes = [
        node("Expand", "x size", "wide"),
        node("SplitToSequence", "wide", "parts"),
        node("SequenceMap", "parts", "all", body=outer),
        node("SequenceAt", "all zero", "y"),
    ]
    return model_of(*nodes, size=[4096], zero=0)


SINE = node("Sin", "numbers", "c")
SUM = node("ReduceSum", "numbers", "c")
BEYOND = {
    "nesting": (nested, "nested more than 64 deep"),
    "nodes": (lambda: with_graph(b"\n\0" * 2_000_001), "more than 2000000 nodes"),
    "unrolled nodes": (mapped_twice, "unrolls to over 16000000 nodes"),
    "stored rank": (lambda: model_of(node("Add", "x w", "y"), w=np.ones([1] * 33)), "33 axes"),
    "computed rank": (
        lambda: model_of(node("Unsqueeze", "x axes", "y"), axes=range(32)),
        "33 axes",
    ),
    "sparse tensors": (sparse, "sparse tensors may take"),
    "a large constant": (lambda: counted_to(2**29, SINE), "bytes to compute"),
    "a constant that doubles": (doubling, "bytes to compute"),
    "a long sum": (lambda: counted_to(2**40, SUM), "to compute"),
    "a long GEMM": (lambda: filled(node("MatMul", "a b", "c"), size=8000), "operations to"),
}

CAPPED = """
import resource, sys, time
import numpy as np, roost
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (2 << 30),) * 2)
for path in sys.argv[1:]:
    start, message = time.process_time(), "no error"
    try:
        roost.Session(path, "cpu", threads=1).run({"x": np.ones(1, np.float32)})
    except roost.Error as error:
        message = str(error)
    print(time.process_time() - start, message)
"""


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (make, _) in BEYOND.items():
        (folder / name).write_bytes(make())
    finished = run_python("-c", CAPPED, *(str(folder / name) for name in BEYOND))
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return dict(zip(BEYOND, finished.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("name", BEYOND)
def test_a_limit_refuses_at_little_cost(name, refusals):
    cpu_seconds, message = refusals[name].split(" ", 1)
    assert BEYOND[name][1] in message
    assert float(cpu_seconds) < 1


def test_a_model_computes_tables_far_larger_than_its_file():
    session = roost.Session(counted_to(2**22, node("Neg", "numbers", "c")), "cpu")
    assert_same(session.run({"x": X})[0], 1 - np.arange(2**22, dtype=np.float32))


def test_thousands_of_values_are_alive_at_once():
    weights = {f"w{i}": np.float32(i) for i in range(3000)}
    nodes = [node("Add", f"x {name}", f"x{name}") for name in weights]
    nodes += [node("CumSum", f"x{name} axis", f"s{name}") for name in weights]
    nodes.append(helper.make_node("Sum", [f"s{name}" for name in weights], ["y"]))
    session = roost.Session(model_of(*nodes, **weights, axis=0), "cpu")
    assert_same(session.run({"x": X})[0], X * sum(range(1, 3001)))


HEAP = """
import resource, sys
import numpy as np, roost
session, words = roost.Session(sys.argv[1], "cpu"), np.full((4000, 1), "a", object)
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (100 << 20),) * 2)
try:
    session.run({"x": words, "z": words.T})
except roost.Error as error:
    print(error)
print(session.run({"x": words[:1], "z": words[:1]})[0].numpy().item())
"""


def test_a_full_heap_is_an_error_like_any_other(tmp_path):
    inputs = {"x": object, "z": object}
    path = tmp_path / "model.onnx"
    path.write_bytes(make_model([node("StringConcat", "x z", "y")], inputs, {"y": object}))
    finished = run_python("-c", HEAP, str(path))
    refusal = 'node "y" (StringConcat): out of host memory: the system refused an allocation'
    assert finished.stdout.splitlines() == [refusal, "aa"], finished.stderr


def test_strings_keep_within_the_memory_limit():
    cast = node("Cast", "x", "y", to=onnx.TensorProto.STRING)
    session = roost.Session(make_model([cast], {"x": np.int8}, {"y": object}), "cpu")
    cpu = roost.device("cpu")
    cpu.memory_limit = limit = 2 * cpu.stats()["bytes_in_use"] + (1 << 20)
    try:
        with pytest.raises(roost.Error, match=f"would take over {limit} bytes"):
            session.run({"x": np.zeros(limit // 16, np.int8)})
    finally:
        cpu.memory_limit = None
