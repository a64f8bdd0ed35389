"""Every node test of the installed onnx package, through roost.backend."""

import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import roost
from roost import _core, backend
from support import make_model, node

ONNX_VERSION = tuple(int(part) for part in onnx.__version__.split(".")[:2])
with np.errstate(invalid="ignore"):
    OUT_OF_RANGE_WRAPS = int(np.float32([9]).astype(ml_dtypes.int4)[0]) != 0

# The tests that fail, as regular expressions for the start of their names after "test_".
REFUSED = {
    "the op is not implemented": "image_decoder",
}
DIFFERENT = {
    "ONNX's runner cannot compare a scalar in a sequence": "loop16_seq_none",
    "the answer holds numpy's random numbers": "bernoulli|training_dropout(_default)?(_mask)?$",
    "the answer holds the rounding errors of numpy's arithmetic": (
        "dft_inverse|attention_4d_causal_fp16_expanded"
    ),
    "the expanded formula is too coarse": "logsoftmax_small_.*float(32|64).*expanded(_ver18)?$",
}
if ONNX_VERSION >= (1, 24):
    DIFFERENT["the answer counts cells beyond the padding, and onnxruntime does not"] = (
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    )
else:
    DIFFERENT["onnx 1.24 corrects the answer"] = (
        "resize_downsample_scales_.*_align_corners|maxunpool_export_with_output_shape"
    )
if OUT_OF_RANGE_WRAPS:
    DIFFERENT["the answer is undefined, and comes from ml_dtypes"] = (
        "cast(like)?_FLOAT(16)?_to_U?INT[24]"
    )


@pytest.fixture(scope="module")
def cases(pytestconfig):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The casts that make the answers overflow on purpose.
        every = load_model_tests(kind="node")
    return [case for case in every if re.search(pytestconfig.getoption("--nodes"), case.name)]


def as_arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def outcome(case, device):
    """One of "passes", "is refused" and "differs", and what there is to say about it."""
    try:
        model = backend.prepare(case.model, device.upper(), threads=1)
        for inputs, outputs in case.data_sets:
            results = model.run(as_arrays(inputs))
            Runner.assert_similar_outputs(as_arrays(outputs), results, case.rtol, case.atol)
    except roost.Error as error:
        return "is refused", str(error)
    except (AssertionError, TypeError) as error:
        return "differs", " ".join(str(error).split())
    return "passes", ""


def expected_outcome(case):
    for verdict, patterns in (("is refused", REFUSED), ("differs", DIFFERENT)):
        for reason, pattern in patterns.items():
            if re.match(pattern, case.name.removeprefix("test_")):
                return verdict, reason
    return "passes", ""


def test_node_tests(cases, device):
    """They are one test so that threads can share them out: on a GPU, each waits for a compiler."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(lambda case: outcome(case, device), cases))
    surprises = []
    for case, (verdict, details) in zip(cases, outcomes, strict=True):
        expected, reason = expected_outcome(case)
        if verdict != expected:
            listed = f' (listed because "{reason}")' if reason else ""
            surprises.append(f"{case.name}{listed} {verdict}: {details[:300]}")
    print(f"{sum(verdict == 'passes' for verdict, _ in outcomes)} of {len(cases)} pass on {device}")
    assert cases
    if surprises:
        pytest.fail("\n".join(surprises), pytrace=False)


def test_backend_runs_a_node(device):
    split = node("Split", "x", "first second", num_outputs=2)
    results = backend.run_node(split, [np.arange(4)], device.upper(), opset_version=18)
    assert (results[0].tolist(), results["second"].tolist()) == ([0, 1], [2, 3])


def test_backend_says_what_it_supports():
    x = np.zeros(1, np.float32)
    known, unknown = (
        onnx.load_from_string(make_model([node(op, "x", "y")], {"x": x}, {"y": x}))
        for op in ("Neg", "Unheard")
    )
    assert backend.is_compatible(known) and not backend.is_compatible(unknown)
    assert backend.supports_device("CPU") and not backend.supports_device("ABACUS")
    with pytest.raises(roost.Error, match="takes 1 inputs, not 2"):
        backend.run_model(known, [x, x])


def test_the_page_of_operators_is_current():
    page = Path(__file__).parents[2] / "docs" / "operators.md"
    if not page.parent.exists():
        pytest.skip("this copy of the tests came without docs/")
    assert page.read_text().endswith(_core.operator_tables()), (
        "run scripts/update_operators_page.py"
    )
