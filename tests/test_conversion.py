"""`convert` against scikit-learn, on rows that neither has seen."""

import numpy as np
import polars as pl
import pytest
from sklearn import discriminant_analysis as discriminant
from sklearn import ensemble, linear_model, svm
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier

from fixguard.errors import FixguardError
from fixguard_codegen import Disagreement, convert

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
X, Y = make_classification(3600, 7, n_informative=5, flip_y=0.03, random_state=1)
X /= X.std(axis=0)
FITTED = 600
DATA = {
    "nine-orders": (X + 3) * np.logspace(-4, 5, 7),
    "heavy-tails": np.exp(2 * X),
    "whole-numbers": np.rint(X * [1, 2, 4, 30, 300, 3000, 30000]),
    "float32-with-a-constant": np.column_stack([np.full(len(X), 7), X[:, 1:]]).astype(np.float32),
}


def scaled(*steps):
    return make_pipeline(pre.StandardScaler(), *steps)


def mlp(activation):
    return scaled(MLPClassifier((8, 4), activation, max_iter=15, learning_rate_init=0.03))


TREE = DecisionTreeClassifier(max_depth=5)
FOREST = ensemble.RandomForestClassifier(4)
PAPER = [
    ("knn", scaled(KNeighborsClassifier())),
    ("bayes", GaussianNB()),
    ("tree", TREE),
    ("forest", FOREST),
    ("line", scaled(LogisticRegression())),
]
MARGINS = [("svm", svm.SVC()), ("boost", ensemble.GradientBoostingClassifier(n_estimators=5))]
FAMILIES = {
    "logistic": scaled(LogisticRegression()),
    "linear-svm": make_pipeline(pre.MinMaxScaler(), svm.LinearSVC()),
    "rbf-svm": scaled(svm.SVC()),
    "knn": scaled(KNeighborsClassifier()),
    "tree": DecisionTreeClassifier(),
    "bayes": GaussianNB(),
    "forest": FOREST,
    "extra-trees": scaled(ensemble.ExtraTreesClassifier(4)),
    "bagging": ensemble.BaggingClassifier(n_estimators=4, max_features=0.6),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=10),
    "histogram": scaled(ensemble.HistGradientBoostingClassifier(max_iter=10)),
    "mlp": mlp("relu"),
    "stacking": ensemble.StackingClassifier(PAPER, cv=2),
}
NEIGHBOURS = {
    "tanh": mlp("tanh"),
    "sigmoid": mlp("logistic"),
    "identity": mlp("identity"),
    "unscaled-svm": svm.NuSVC(),
    "linear-kernel": scaled(svm.SVC(kernel="linear")),
    "sigmoid-kernel": scaled(svm.SVC(kernel="sigmoid")),
    "weighted-knn": scaled(KNeighborsClassifier(6, weights="distance")),
    "manhattan-knn": make_pipeline(pre.RobustScaler(), KNeighborsClassifier(4, p=1)),
    "lda": scaled(discriminant.LinearDiscriminantAnalysis()),
    "qda": scaled(discriminant.QuadraticDiscriminantAnalysis(reg_param=0.1)),
    "ridge": scaled(linear_model.RidgeClassifier()),
    "exponential": ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=5),
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=8),
    "adaboost-of-lines": scaled(ensemble.AdaBoostClassifier(LogisticRegression(), n_estimators=3)),
    "bag-of-lines": scaled(ensemble.BaggingClassifier(LogisticRegression(), 4, max_features=3)),
    "bag-of-votes": scaled(ensemble.BaggingClassifier(svm.SVC(), 4, bootstrap_features=True)),
    "bag-of-knn": scaled(ensemble.BaggingClassifier(KNeighborsClassifier(), 6, max_features=0.5)),
    "hard-vote": ensemble.VotingClassifier(PAPER[1:]),
    "soft-vote": ensemble.VotingClassifier(PAPER[1:], voting="soft", weights=[1, 2.5, 1, 3]),
    "passthrough": scaled(ensemble.StackingClassifier(PAPER[1:], FOREST, cv=2, passthrough=True)),
    "stacked-labels": ensemble.StackingClassifier(PAPER[1:], cv=2, stack_method="predict"),
    "stacked-margins": scaled(
        ensemble.StackingClassifier(MARGINS, mlp("relu"), cv=2, stack_method="decision_function")
    ),
    "stacked-probabilities": scaled(
        ensemble.StackingClassifier(
            [
                ("svm", CalibratedClassifierCV(svm.SVC(), cv=2)),
                ("huber", linear_model.SGDClassifier("modified_huber", alpha=0.1)),
                ("gone", "drop"),
                ("ada", ensemble.AdaBoostClassifier(n_estimators=4)),
            ],
            cv=2,
        )
    ),
    "selected": make_pipeline(scaled(VarianceThreshold()), SelectKBest(k=3), "passthrough", TREE),
    "columns": make_pipeline(
        ColumnTransformer(
            [("a", pre.MinMaxScaler((-1, 2), clip=True), [4, 0]), ("b", "drop", [1])],
            remainder=make_pipeline(SimpleImputer(), pre.MaxAbsScaler()),
            transformer_weights={"a": 2},
        ),
        svm.SVC(),
    ),
    "projected": scaled(make_union(PCA(3, whiten=True), pre.Binarizer()), FOREST),
    "searched": GridSearchCV(TREE, {"max_depth": [2, 4]}, cv=2),
    "thresholded": FixedThresholdClassifier(scaled(LogisticRegression()), threshold=0.8),
}


def fitted(estimator, rows, labels=Y):
    estimator = clone(estimator)
    seeds = {name: 0 for name in estimator.get_params() if name.endswith("random_state")}
    return estimator.set_params(**seeds).fit(rows[:FITTED], labels[:FITTED])


def agreement(estimator, rows, labels=Y):
    estimator = fitted(estimator, rows, labels)
    model = convert(estimator, rows[:FITTED])
    theirs = estimator.predict(rows[FITTED:])
    assert 0.02 < np.mean(theirs == estimator.classes_[1]) < 0.98
    return np.mean(estimator.classes_[model.predict(rows[FITTED:])] == theirs)


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_agrees(family, data):
    assert agreement(FAMILIES[family], DATA[data]) >= 0.997


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_their_neighbours_agree(name):
    assert agreement(NEIGHBOURS[name], DATA["nine-orders"]) >= 0.997


@pytest.mark.parametrize("classes", [["spoofed", "clean"], [-1, 1], [True, False], [7.0, 2.0]])
@pytest.mark.parametrize("family", ["rbf-svm", "bagging", "stacking"])
def test_any_two_labels(family, classes):
    assert agreement(FAMILIES[family], X, np.array(classes)[Y]) >= 0.997


def test_data_frames_go_by_name():
    frame = pl.DataFrame(DATA["nine-orders"], schema=[*"abcdefg"])
    columns = ColumnTransformer([("some", pre.StandardScaler(), ["f", "b", "c"])])
    estimator = fitted(make_pipeline(columns, LogisticRegression()), frame)
    model = convert(estimator, frame[[*"gfedcba"]])
    assert [item.name for item in model.inputs] == frame.columns
    assert np.mean(model.predict(frame[[*"cbadefg"]]) == estimator.predict(frame)) >= 0.997
    with pytest.raises(FixguardError, match="lack the column 'b'"):
        convert(estimator, frame.drop("b"))


@pytest.mark.parametrize("family", ["logistic", "rbf-svm", "bayes", "boosting", "mlp"])
def test_score_is_the_estimators_own_in_other_units(family):
    estimator = fitted(FAMILIES[family], X)
    model = convert(estimator, X)
    if hasattr(estimator, "decision_function"):
        theirs = estimator.decision_function(X)
    else:
        theirs = np.diff(np.log(estimator.predict_proba(X).clip(1e-300))).ravel()
    assert np.median(np.abs(model.scores(X) * model.unit - theirs)) < 0.005
    threshold = int(np.quantile(model.scores(X), 0.9))
    assert (model.with_threshold(threshold).scores(X) == model.scores(X) - threshold).all()
    assert model.with_threshold(-(2**40)).predict(X).all()


def test_inputs_saturate_instead_of_wrapping():
    model = convert(fitted(FAMILIES["logistic"], X), X)
    q = model.quantize(np.outer([-np.inf, -1e30, -1e3, 0, 1e3, 1e30, np.inf], np.ones(7)))
    assert (q.dtype, q.shape) == (np.int16, (7, 7))
    assert (q[:3] == -32767).all()
    assert (q[4:] == 32767).all()


@pytest.mark.parametrize("family", ["logistic", "rbf-svm", "bayes", "forest", "mlp"])
def test_far_out_rows_get_the_estimators_label_for_the_saturated_row(family):
    estimator = fitted(FAMILIES[family], X)
    model = convert(estimator, X)
    held = (X * 1000).clip(*np.array([(item.low, item.high) for item in model.inputs]).T)
    assert np.mean(model.predict(X * 1000) == estimator.predict(held)) >= 0.997


def test_many_rows_score_as_one_does():
    estimator = ensemble.ExtraTreesClassifier(3, random_state=0).fit(X, Y)
    model, rows = convert(estimator, X), np.tile(X[:300] * 1.1, (70, 1))
    one_by_one = [model.scores([row])[0] for row in rows[:300]]
    assert model.scores(rows).tolist() == one_by_one * 70
    assert model.scores(rows[:300]).tolist() == one_by_one
    assert model.scores(rows[:0]).shape == (0,)


def test_a_model_that_falls_short_is_refused_unless_asked_for():
    rows = np.rint(X)  # So coarse that scikit-learn's order of search decides most neighbours.
    estimator = KNeighborsClassifier(1).fit(rows[:FITTED], Y[:FITTED])
    with pytest.raises(Disagreement, match="agrees with the estimator on only 9") as refusal:
        convert(estimator, rows)
    model = convert(estimator, rows, min_agreement=0.9)
    assert model.provenance["agreement"] == pytest.approx(refusal.value.agreement, abs=0.001)
    assert np.mean(model.predict(rows) == estimator.predict(rows)) < 0.997


LINE = LogisticRegression().fit(X[:50], Y[:50])


@pytest.mark.parametrize(
    ("estimator", "rows", "options", "cause"),
    [
        (LogisticRegression(), X, {}, "LogisticRegression has not been fitted"),
        (make_pipeline(pre.StandardScaler(), LINE), X, {}, "StandardScaler has not been fitted"),
        (LogisticRegression().fit(X[:3], [0, 1, 2]), X, {}, "3 classes"),
        (clone(TREE).fit(X[:2], [[0, 1], [1, 0]]), X, {}, "several outputs"),
        (MLPClassifier(tol=1).fit(X[:2], [[0, 1], [1, 0]]), X, {}, "several outputs"),
        (linear_model.Ridge().fit(X, Y), X, {}, "no classifier"),
        ("model.pkl", X, {}, "str is not supported"),
        (GaussianProcessClassifier().fit(X[:9], Y[:9]), X, {}, "GaussianProcessClassifier is not"),
        (svm.SVC(kernel="poly").fit(X[:9], Y[:9]), X, {}, "kernel 'poly' is not supported"),
        (make_pipeline(pre.Normalizer(), LINE), X, {}, "Normalizer is not supported"),
        (LINE, np.where(X > 3, np.nan, X), {}, "NaN or infinity in x"),
        (LINE, X[:, :3], {}, "expected rows of 7 values"),
        (LINE, X[:0], {}, "no calibration rows"),
        (LINE, [[*"abcdefg"]], {}, "only numbers"),
        (LINE, X, {"names": ["a"]}, "7 inputs, but 1 are named"),
        (LINE, X, {"features": [*"abcdefg"]}, "'a' is not one of the detector's features"),
        (LINE, X, {"min_agreement": 99.7}, "from 0 to 1"),
    ],
)
def test_conversion_names_what_it_refuses(estimator, rows, options, cause):
    with pytest.raises(FixguardError, match=cause):
        convert(estimator, rows, **options)


def test_scoring_refuses_nan():
    with pytest.raises(FixguardError, match="NaN in x2"):
        convert(LINE, X).predict([[0, 0, np.nan, 0, 0, 0, 0]])
