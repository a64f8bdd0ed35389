"""The models of tests/cases. Each stands for a kind of fault that other engines have had."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import roost
from roost import _testing

CASES = sorted(path.parent for path in (Path(__file__).parents[1] / "cases").glob("*/model.onnx"))
TOLERANCES = {"float32": {"rtol": 1e-3, "atol": 1e-5}, "float16": {"rtol": 1e-2, "atol": 1e-2}}


def numbered(folder, prefix):
    return sorted(folder.glob(f"{prefix}_*"), key=lambda path: int(path.stem.split("_")[-1]))


def read_tensors(data_set, prefix):
    tensors = map(onnx.load_tensor, numbered(data_set, prefix))
    return [(tensor.name, numpy_helper.to_array(tensor)) for tensor in tensors]


@pytest.mark.parametrize("optimize", [True, False], ids=["optimized", "plain"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, optimize, device):
    session = roost.Session(case / "model.onnx", device)
    if not optimize:
        session = _testing.with_diagnostics(session, optimize=False)
    data_sets = numbered(case, "test_data_set")
    assert data_sets
    for data_set in data_sets:
        results = session.run(dict(read_tensors(data_set, "input")))
        for result, (name, expected) in zip(results, read_tensors(data_set, "output"), strict=True):
            where = f"{data_set.name}, output {name}"
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), where
            if tolerance := TOLERANCES.get(expected.dtype.name):
                np.testing.assert_allclose(result.numpy(), expected, **tolerance, err_msg=where)
            else:
                np.testing.assert_array_equal(result.numpy(), expected, err_msg=where)
