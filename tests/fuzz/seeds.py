"""A pytest plugin that keeps the small models which the tests run, as seeds for the fuzzer.

pytest -p seeds --seeds FOLDER
"""

import collections
import hashlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import roost

MOST_BYTES = 8192
MOST_ALIKE = 3
MOST_PARAMETERS = 16


def pytest_addoption(parser):
    parser.addoption("--seeds", type=Path, metavar="FOLDER", required=True)


def with_feed(model, feed):
    """A model that says what it was fed, since the fuzzer makes a feed from the declarations.

    Small inputs may be shapes, axes or scales, so they become constants. A dynamic axis is named
    after its size.
    """
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    for declared in list(graph.input):
        value = feed.get(declared.name)
        if declared.name in stored or not isinstance(value, np.ndarray | np.generic):
            continue
        is_parameter = value.ndim <= 1 or value.dtype.kind in "iO"
        if declared != graph.input[0] and is_parameter and value.size <= MOST_PARAMETERS:
            graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
            graph.input.remove(declared)
        elif declared.type.HasField("tensor_type"):
            tensor = declared.type.tensor_type
            fixed = {axis for axis, dim in enumerate(tensor.shape.dim) if dim.HasField("dim_value")}
            shape = [size if axis in fixed else str(size) for axis, size in enumerate(value.shape)]
            declared.type.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, shape))
    del graph.value_info[:]
    return model.SerializeToString()


def likeness(model):
    nodes = model.graph.node
    return frozenset((node.op_type, *(each.name for each in node.attribute)) for node in nodes)


@pytest.fixture(scope="session", autouse=True)
def keep_seeds(pytestconfig):
    folder = pytestconfig.getoption("--seeds")
    folder.mkdir(parents=True, exist_ok=True)
    counts = collections.Counter()
    load, run = roost.Session.__init__, roost.Session.run

    def load_and_remember(self, path_or_bytes, *args, **kwargs):
        load(self, path_or_bytes, *args, **kwargs)
        source = path_or_bytes
        if isinstance(source, Path) and source.stat().st_size <= MOST_BYTES:
            source = source.read_bytes()
        if isinstance(source, bytes) and len(source) <= MOST_BYTES:
            self.seed = source

    def run_and_keep(self, feed, *args, **kwargs):
        outputs = run(self, feed, *args, **kwargs)
        if source := vars(self).pop("seed", None):
            model = onnx.load_from_string(source)
            counts[likeness(model)] += 1
            if counts[likeness(model)] <= MOST_ALIKE:
                seed = with_feed(model, feed)
                (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
        return outputs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(roost.Session, "__init__", load_and_remember)
        patch.setattr(roost.Session, "run", run_and_keep)
        yield
