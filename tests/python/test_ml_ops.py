"""The ops of ai.onnx.ml on tensors, one node at a time, against onnxruntime."""

import functools
import itertools
import re

import numpy as np
import pytest
from onnx import numpy_helper

import roost
from estimators import assert_equivalent
from single_op import integers, ints, one_node, refused
from support import normal, reference_session

ml = functools.partial(one_node, domain="ai.onnx.ml")
classifier = functools.partial(ml, outputs="label scores")

FEATURES = 4
X = normal((9, FEATURES))
# Few values, so that many meet a threshold exactly.
VALUES = [-np.inf, -1.5, -0.0, 0.0, 1e-42, 1, 2, 3, np.inf, np.nan]
GRID = np.random.default_rng(0).choice(VALUES, (60, FEATURES)).astype(np.float32)
WORDS = np.array([["b", "a"], ["?", "é"]], object)
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
NAMES = ["cat", "dog", "eel"]


def numbers(count, seed=1):
    return normal(count, seed=seed).tolist()


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


def trees(prefix, targets_of, count=6, depth=5, modes=MODES, low=-1.0, seed=0):
    """Random trees, as attributes. `targets_of(tree)` lists what each of its leaves votes for."""
    rng = np.random.default_rng(seed)
    nodes, votes = [], []

    def grow(tree, ids, level):
        own, place = next(ids), len(nodes)
        nodes.append((tree, own, "LEAF", 0, 0.0, 0, 0, 0))
        if level == 0 or rng.random() < 0.15:
            votes.extend((tree, own, t, rng.uniform(low, 1) / count) for t in targets_of(tree))
            return own
        test = str(rng.choice(modes)), int(rng.integers(FEATURES)), float(rng.choice(VALUES[1:-2]))
        children = grow(tree, ids, level - 1), grow(tree, ids, level - 1)
        nodes[place] = (tree, own, *test, int(rng.integers(2)), *children)
        return own

    for tree in range(count):
        grow(tree, itertools.count(), depth)
    fields = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    names = [f"nodes_{field}" for field in [*fields.split(), "falsenodeids"]]
    names += [f"{prefix}_{field}" for field in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


def regressor(x=GRID, targets=1, targets_of=lambda tree: [0], shape=None, **attributes):
    forest = trees("target", targets_of, **(shape or {}))
    return ml("TreeEnsembleRegressor", x, version=3, n_targets=targets, **forest | attributes)


def tree_classifier(labels, targets_of, low=0.0, **attributes):
    kind = "strings" if isinstance(labels[0], str) else "int64s"
    attributes |= trees("class", targets_of, low=low) | {f"classlabels_{kind}": labels}
    return classifier("TreeEnsembleClassifier", GRID, version=3, **attributes)


def numbered_trees(dtype, **attributes):
    """Opset 5. Two trees share a subtree, and one node tests membership."""
    forest = {
        "tree_roots": [0, 1, 3],
        "nodes_modes": tensor([0, 6, 3, 4], np.uint8),
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_splits": tensor([1, 0, 0, 2], dtype),
        "nodes_missing_value_tracks_true": [1, 0, 1, 0],
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "membership_values": tensor([3, 0, 1, np.nan], dtype),
        "leaf_targetids": [0, 1, 0, 1, 0, 1],
        "leaf_weights": tensor(numbers(6), dtype),
    }
    return ml("TreeEnsemble", GRID.astype(dtype), version=5, n_targets=2, **forest | attributes)


def svm(classes, kernel="RBF", **attributes):
    pairs, counts = classes * (classes - 1) // 2, [2, 3, 1, 2][:classes]
    if attributes.pop("probabilities", False):
        attributes |= {"prob_a": [-1.5] * pairs, "prob_b": numbers(pairs, 4)}
    machines = {
        "classlabels_ints": list(range(10, 10 + classes)),
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "vectors_per_class": counts,
        "support_vectors": numbers(sum(counts) * FEATURES),
        "coefficients": numbers(sum(counts) * (classes - 1), 2),
        "rho": (normal(pairs, seed=3) / 10).tolist(),
    }
    return classifier("SVMClassifier", X, **machines | attributes)


TREES = [
    *(regressor(shape={"modes": [mode]}) for mode in MODES),
    regressor(shape={"count": 3, "depth": 14, "seed": 2}, base_values=[0.5]),
    regressor(GRID.astype(np.float64)),
    *(
        regressor(targets=3, targets_of=targets_of, aggregate_function=name)
        for name in ("SUM", "AVERAGE", "MIN", "MAX")
        for targets_of in (lambda tree: [tree % 3], lambda tree: [0, 2])
    ),
    regressor(shape={"low": 0.1}, post_transform="PROBIT"),
    *(
        tree_classifier([7, 3, 5], lambda tree: [0, 1, 2], post_transform=name)
        for name in TRANSFORMS
    ),
    tree_classifier(NAMES, lambda tree: [tree % 3], -1, base_values=[0.1, 0.0, -0.1]),
    *(
        tree_classifier(labels, lambda tree: [0], low, post_transform=name, **more)
        for labels in ([0, 1], NAMES[:2])
        for low, name, more in [
            (0, "NONE", {}),
            (-1, "NONE", {}),
            (-1, "LOGISTIC", {}),
            (-1, "LOGISTIC", {"base_values": [0.1]}),
        ]
    ),
    *(numbered_trees(np.float32, aggregate_function=code) for code in range(4)),
    numbered_trees(np.float64, post_transform=3),
]

LINEAR = [
    ml("LinearRegressor", X, coefficients=numbers(8), intercepts=[1.0, 2.0], targets=2),
    ml("LinearRegressor", X[0], coefficients=numbers(4)),
    *(
        classifier(
            "LinearClassifier",
            X,
            coefficients=numbers(rows * FEATURES),
            intercepts=numbers(rows, 2),
            classlabels_strings=NAMES[: max(rows, 2)],
            post_transform=name,
        )
        for rows, name in [*((3, name) for name in TRANSFORMS), (2, "LOGISTIC"), (1, "NONE")]
    ),
    *(svm(3, kernel) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    svm(2),
    svm(2, probabilities=True),
    svm(4, probabilities=True),
    *(
        ml(
            "SVMRegressor",
            X,
            n_supports=3,
            support_vectors=numbers(12),
            coefficients=numbers(3),
            rho=[0.1],
            kernel_type="RBF",
            kernel_params=[0.3, 0.0, 0.0],
            one_class=one_class,
        )
        for one_class in (0, 1)
    ),
]

PREPROCESSING = [
    ml("ArrayFeatureExtractor", X, np.int64([3, 0, 0])),
    ml("ArrayFeatureExtractor", X[0], np.int64([[3], [1]])),
    ml("ArrayFeatureExtractor", WORDS, ints(1)),
    ml("Binarizer", X, threshold=0.2),
    ml("CategoryMapper", WORDS, cats_strings=["a", "é"], cats_int64s=[4, 5], default_int64=9),
    ml("CategoryMapper", np.int64([5, 0]), cats_strings=["a", "é"], cats_int64s=[4, 5]),
    ml("FeatureVectorizer", X, X[:, :1], X, inputdimensions=[4, 2, 3]),
    ml("Imputer", GRID, imputed_value_floats=numbers(4), replaced_value_float=np.nan),
    ml("Imputer", GRID, imputed_value_floats=[9.0], replaced_value_float=2.0),
    ml("Imputer", integers(0, 3, (5, 2)), imputed_value_int64s=[7, 8], replaced_value_int64=1),
    ml("LabelEncoder", WORDS, classes_strings=["a", "b"], default_int64=-2),
    ml("LabelEncoder", np.int64([1, 2, -1]), classes_strings=["a", "b"], default_string="none"),
    ml("LabelEncoder", WORDS, version=2, keys_strings=["a", "é"], values_floats=[0.5, 2.0]),
    ml("LabelEncoder", GRID, version=4, keys_floats=[3.0, np.nan, 0.0], values_strings=NAMES),
    ml("LabelEncoder", GRID, version=4, keys_floats=[3.0, np.nan, 0.0], values_int64s=[1, 2, 3]),
    *(
        ml(
            "LabelEncoder",
            np.arange(-12, 40),
            version=2,
            keys_int64s=[30 - 3 * i for i in range(count)],
            values_floats=numbers(count),
            default_float=7.0,
        )
        for count in (1, 2, 3, 8, 13)
    ),
    *(ml("Normalizer", np.vstack([X, 0 * X[:1]]), norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("OneHotEncoder", WORDS, cats_strings=["a", "b", "c"]),
    ml("OneHotEncoder", integers(0, 5, (3, 2)), cats_int64s=[4, 0, 2]),
    ml("OneHotEncoder", np.float32([2, 4]), cats_int64s=[4, 0, 2], zeros=0),
    ml("Scaler", X, offset=numbers(4), scale=numbers(4, 2)),
    ml("Scaler", integers(0, 9, (3, 2)), offset=[1.5], scale=[2.0]),
]


@pytest.mark.parametrize("case", TREES + LINEAR + PREPROCESSING)
def test_agrees_with_onnxruntime(case, device):
    case.assert_agrees(device)


@pytest.mark.parametrize("case", [TREES[0], TREES[-6], LINEAR[2], LINEAR[-3]])
def test_any_number_of_rows_runs(case, device):
    session, x = roost.Session(case.model, device), case.feed["x0"]
    whole = [result.numpy() for result in session.run(case.feed)]
    for rows in (0, 1, 5):
        for result, expected in zip(session.run({"x0": x[:rows]}), whole, strict=True):
            assert_equivalent(result.numpy(), expected[:rows])


def test_each_of_two_classes_has_its_own_score(device):
    """onnxruntime's classifier mixes them up, so its regressor is the reference."""
    both, bases = lambda tree: [0, 1], [0.1, -0.2]
    (case,) = tree_classifier([4, 6], both, -1, base_values=bases).values
    (plain,) = regressor(targets=2, targets_of=both, base_values=bases).values
    (expected,) = reference_session(plain.model).run(None, plain.feed)
    labels, scores = roost.Session(case.model, device).run(case.feed)
    assert_equivalent(scores.numpy(), expected)
    assert_equivalent(labels.numpy(), np.int64([4, 6])[expected.argmax(1)])


@pytest.mark.parametrize(
    "case",
    [
        regressor(shape={"count": 1, "depth": 14, "modes": MODES[:1]}),
        ml("LabelEncoder", np.arange(9), keys_int64s=range(2**14), values_int64s=range(2**14)),
    ],
)
def test_a_deep_search_is_split_into_kernels_that_compile_quickly(case):
    steps = roost.Session(case.model, "cpu").explain(case.feed)
    assert len(re.findall(r"gather.* -> int(32|64) \[(1, 1, 60|9)\]", steps)) == 3, steps


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
}


def stump(**changes):
    return ml("TreeEnsembleRegressor", X, n_targets=1, **STUMP | changes)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        refused("has a cycle", stump(nodes_truenodeids=[0, 0, 0])),
        refused("has a cycle", stump(nodes_falsenodeids=[0, 0, 0], nodes_modes=MODES[4:5] * 3)),
        refused("tree 0 has no node 7", stump(nodes_truenodeids=[7, 0, 0])),
        refused("has node 1 twice", stump(nodes_nodeids=[0, 1, 1])),
        refused("read feature 4", stump(nodes_featureids=[4, 0, 0])),
        refused("read feature -1", stump(nodes_featureids=[-1, 0, 0])),
        refused("for target 1", stump(target_ids=[0, 1])),
        refused('"nodes_values" has 1 elements', stump(nodes_values=[0.0])),
        refused('mode "BRANCH"', stump(nodes_modes=["BRANCH", "LEAF", "LEAF"])),
        refused("no leaf 9", numbered_trees(np.float32, nodes_truenodeids=[1, 9, 2, 4])),
        refused("do not suit input", ml("LinearRegressor", X, coefficients=numbers(5))),
        refused("cannot have -1 vectors", svm(2, vectors_per_class=[-1, 6])),
        refused('"rho" has 1 numbers', svm(3, rho=[0.0])),
        refused("out of range", ml("ArrayFeatureExtractor", X, np.int64([4]))),
        refused("out of range", ml("OneHotEncoder", np.int64([1]), cats_int64s=[0, 2], zeros=0)),
        refused("none of its", ml("OneHotEncoder", WORDS, cats_strings=["a"], zeros=0)),
        refused("2 keys, but 1", ml("LabelEncoder", X, keys_floats=[1.0, 2.0], values_int64s=[1])),
    ],
)
def test_a_bad_model_is_refused(case, message):
    case.assert_raises(message)
