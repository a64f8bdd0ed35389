"""LightGBM, XGBoost and scikit-learn's larger ensembles, against onnxruntime and themselves."""

import numpy as np
import pytest

from estimators import assert_agrees, with_gaps
from support import normal

lightgbm = pytest.importorskip("lightgbm")
onnxmltools = pytest.importorskip("onnxmltools")
xgboost = pytest.importorskip("xgboost")

import skl2onnx  # noqa: E402
from onnxmltools.convert.common.data_types import FloatTensorType  # noqa: E402
from sklearn import ensemble  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

TRAINED = 2000
WHOLE = normal((TRAINED + 1000, 12))
CATEGORY = 11
WHOLE[:, CATEGORY] = np.random.default_rng(2).integers(0, 40, len(WHOLE))
X = with_gaps(WHOLE)
Y = WHOLE[:, 0] * WHOLE[:, 1] + np.sin(3 * WHOLE[:, 2]) + np.sin(WHOLE[:, CATEGORY] ** 2)
CLASSES = np.digitize(Y, [-1, 0, 1])
TARGETS = {
    "regression": Y,
    "binary": (Y > 0).astype(int),
    "classes": CLASSES,
    "names": np.array(["ant", "bee", "cat", "dog"])[CLASSES],
}
TYPES = [("X", FloatTensorType([None, X.shape[1]]))]


def check(estimator, model, device, x=X):
    results = assert_agrees(model, {"X": x[TRAINED:]}, device)
    own = estimator.predict(x[TRAINED:])
    # A converter rounds thresholds to float32, which sends a few rows another way.
    same = (
        np.isclose(results[0].ravel(), own, 0, 1e-4) if own.dtype.kind == "f" else results[0] == own
    )
    assert same.mean() > 0.99


@pytest.mark.parametrize("categories", [[], [CATEGORY]], ids=["numbers", "categories"])
@pytest.mark.parametrize("target", TARGETS)
def test_lightgbm(target, categories, device):
    kind = lightgbm.LGBMRegressor if target == "regression" else lightgbm.LGBMClassifier
    estimator = kind(n_estimators=40, n_jobs=1, verbose=-1, min_data_per_group=5)
    estimator.fit(X[:TRAINED], TARGETS[target][:TRAINED], categorical_feature=categories)
    check(estimator, onnxmltools.convert_lightgbm(estimator, initial_types=TYPES), device)


@pytest.mark.parametrize("target", ["regression", "binary", "classes"])
def test_xgboost(target, device):
    kind = xgboost.XGBRegressor if target == "regression" else xgboost.XGBClassifier
    estimator = kind(n_estimators=40, n_jobs=1).fit(X[:TRAINED], TARGETS[target][:TRAINED])
    check(estimator, onnxmltools.convert_xgboost(estimator, initial_types=TYPES), device)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("family", "x", "size"),
    [
        ("HistGradientBoosting", X, {"max_iter": 20}),
        # skl2onnx does not write down where a forest sends missing values.
        ("RandomForest", WHOLE, {"n_estimators": 20, "min_samples_leaf": 3}),
    ],
    ids=["boosting", "forest"],
)
def test_scikit_learn(family, x, size, target, device):
    kind = getattr(ensemble, family + ("Regressor" if target == "regression" else "Classifier"))
    estimator = kind(random_state=0, **size).fit(x[:TRAINED], TARGETS[target][:TRAINED])
    check(estimator, skl2onnx.to_onnx(estimator, x), device, x)
