"""The experimental ops that ONNX dropped in opset 10, and that onnxruntime still runs."""

import functools

import numpy as np
import pytest

from single_op import ints, one_node, refused
from support import normal

old = functools.partial(one_node, opset=8)
IMAGE = normal((2, 3, 6, 7))


@pytest.mark.parametrize(
    "case",
    [
        old("Affine", IMAGE, alpha=1.5, beta=-0.25),
        old("Crop", IMAGE, border=[1, 2, 3, 0]),
        old("Crop", IMAGE, border=[1, 2, 0, 0], scale=[3, 5]),
        old("DynamicSlice", IMAGE, np.int64([1, -2]), np.int64([100, -1])),
        old("DynamicSlice", IMAGE, ints(1, 2), ints(5, 4), ints(3, 2)),
        old("ImageScaler", IMAGE, scale=0.5, bias=[1.0, -2.0, 3.0]),
        old("MeanVarianceNormalization", IMAGE + 3),
        old("MeanVarianceNormalization", IMAGE + 3, across_channels=1),
        old("MeanVarianceNormalization", IMAGE + 3, normalize_variance=0),
        old("ParametricSoftplus", IMAGE * 50, alpha=0.7, beta=1.3),
        old("Scale", IMAGE, scale=2.5),
        old("ScaledTanh", IMAGE, alpha=0.7, beta=1.3),
        old("ThresholdedRelu", IMAGE, alpha=0.5),
    ],
)
def test_agrees_with_onnxruntime(case, device):
    case.assert_agrees(device)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        refused("border must have 4 numbers", old("Crop", IMAGE, border=[1, 2])),
        refused("within axis 3", old("Crop", IMAGE, border=[4, 0, 4, 0])),
        refused("within axis 3", old("Crop", IMAGE, border=[0, 0, -1, 0])),
        refused("within axis 2", old("Crop", IMAGE, border=[0, -1, 0, 0], scale=[2, 2])),
        refused("within axis 2", old("Crop", IMAGE, border=[0, 4, 0, 0], scale=[3, 2])),
        refused('"beta" is missing', old("ScaledTanh", IMAGE, alpha=1.0)),
    ],
)
def test_bad_attributes_are_refused(case, message):
    case.assert_raises(message)
