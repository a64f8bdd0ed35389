"""Trained scikit-learn estimators, as skl2onnx writes them, against onnxruntime."""

import numpy as np
import pytest

import roost
from estimators import NAMES, WORDS, X, Y, assert_agrees, with_gaps
from support import normal

skl2onnx = pytest.importorskip("skl2onnx")

from skl2onnx.common import data_types  # noqa: E402
from sklearn import (  # noqa: E402
    calibration,
    compose,
    decomposition,
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

FEW = {"n_estimators": 6, "random_state": 0}
OPSETS = {"": 18, "ai.onnx.ml": 3}
CLASSIFIERS = [
    ensemble.RandomForestClassifier(**FEW),
    ensemble.GradientBoostingClassifier(**FEW),
    ensemble.AdaBoostClassifier(**FEW),
    make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
    svm.LinearSVC(),
    svm.SVC(),
    svm.SVC(kernel="poly", probability=True, random_state=0),
    calibration.CalibratedClassifierCV(naive_bayes.GaussianNB(), method="isotonic", cv=2),
    neighbors.KNeighborsClassifier(3),
    neural_network.MLPClassifier([4], max_iter=5, random_state=0),
]
OTHERS = [
    ensemble.ExtraTreesRegressor(**FEW),
    ensemble.GradientBoostingRegressor(**FEW),
    ensemble.IsolationForest(n_estimators=2, max_samples=16, random_state=0),
    make_pipeline(preprocessing.Normalizer(), decomposition.PCA(3), linear_model.Ridge()),
    make_pipeline(preprocessing.KBinsDiscretizer(3, encode="onehot-dense"), svm.SVR()),
    make_pipeline(preprocessing.RobustScaler(), preprocessing.Binarizer()),
    svm.OneClassSVM(),
]


def name_of(estimator):
    return type(estimator[-1] if hasattr(estimator, "steps") else estimator).__name__


def converted(estimator, example=None, **arguments):
    return skl2onnx.to_onnx(estimator, example, target_opset=OPSETS, **arguments)


@pytest.mark.parametrize("labels", [NAMES, (Y > 0).astype(int)], ids=["names", "binary"])
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=name_of)
def test_a_classifier(estimator, labels, device):
    estimator.fit(X[:100], labels[:100])
    label, _ = assert_agrees(converted(estimator, X), {"X": X[100:]}, device)
    assert label.tolist() == estimator.predict(X[100:]).tolist()


@pytest.mark.parametrize("estimator", OTHERS, ids=name_of)
def test_a_regressor_or_a_transformer(estimator, device):
    assert_agrees(converted(estimator.fit(X[:100], Y[:100]), X), {"X": X[100:]}, device)


def test_a_tree_with_two_targets(device):
    estimator = tree.DecisionTreeRegressor(random_state=0).fit(X[:100], np.c_[Y, -Y][:100])
    model = converted(estimator, X, final_types=[("y", data_types.FloatTensorType([None, 2]))])
    (y,) = assert_agrees(model, {"X": X[100:]}, device)
    np.testing.assert_allclose(y, estimator.predict(X[100:]), rtol=1e-6)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_forest_breaks_ties_as_scikit_learn_does(dtype, classes, device):
    """onnxruntime's sums in float32 break some the other way."""
    estimator = ensemble.RandomForestClassifier(20, random_state=0)
    estimator.fit(X, np.arange(len(X)) % classes)
    x = normal((500, X.shape[1]), dtype, seed=1)
    best = np.sort(estimator.predict_proba(x))[:, -2:]
    assert np.sum(best[:, 0] == best[:, 1]) > 20
    label, _ = roost.Session(converted(estimator, x).SerializeToString(), device).run({"X": x})
    assert label.numpy().tolist() == estimator.predict(x).tolist()


def test_a_table_with_missing_values_and_categories(device):
    x = with_gaps(X)
    steps = [
        ("numbers", impute.SimpleImputer(), list(range(x.shape[1]))),
        ("hot", preprocessing.OneHotEncoder(sparse_output=False), [x.shape[1]]),
        ("ordinal", preprocessing.OrdinalEncoder(), [x.shape[1]]),
    ]
    estimator = make_pipeline(compose.ColumnTransformer(steps), CLASSIFIERS[0])
    table = np.c_[x.astype(object), WORDS]
    estimator.fit(table[:100], NAMES[:100])
    types = [
        ("numbers", data_types.FloatTensorType([None, x.shape[1]])),
        ("word", data_types.StringTensorType([None, 1])),
    ]
    feed = {"numbers": x[100:], "word": WORDS[100:, None]}
    label, _ = assert_agrees(converted(estimator, initial_types=types), feed, device)
    assert label.tolist() == estimator.predict(table[100:]).tolist()


def test_texts(device):
    texts = np.array([f"The {a}, and a {b}!" for a, b in zip(NAMES, WORDS, strict=True)], object)
    vectorizer = feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2))
    estimator = make_pipeline(vectorizer, naive_bayes.MultinomialNB()).fit(texts, NAMES)
    types = [("text", data_types.StringTensorType([None, 1]))]
    model = converted(estimator, initial_types=types, options={id(vectorizer): {"locale": "C"}})
    label, _ = assert_agrees(model, {"text": texts[:9, None]}, device)
    assert label.tolist() == NAMES[:9].tolist()


def test_a_dict_of_features(device):
    rows = [{word: float(x[0]), "other": float(x[1])} for word, x in zip(WORDS, X, strict=True)]
    vectorizer = feature_extraction.DictVectorizer(sparse=False)
    estimator = make_pipeline(vectorizer, linear_model.Ridge()).fit(rows, Y)
    kind = data_types.DictionaryType(
        data_types.StringTensorType([]), data_types.FloatTensorType([])
    )
    model = converted(estimator, initial_types=[("row", kind)])
    (y,) = assert_agrees(model, {"row": rows[0] | {"unheard": 3.0}}, device)
    assert y.item() == pytest.approx(estimator.predict(rows[:1]).item(), rel=1e-4)
