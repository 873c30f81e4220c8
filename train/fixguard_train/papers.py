"""The two papers' experiments as they describe them, each beside a test that does not leak."""

import math
import pickle
import resource
import sys
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import classification_report, confusion_matrix, roc_auc_score, roc_curve
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from fixguard.errors import FixguardError
from fixguard.parallel import Workers
from fixguard_train.audit import (
    CLOCKS,
    MAGNITUDES,
    accumulates,
    accuracy_alone,
    first_of,
    in_streams,
    require_both_classes,
)
from fixguard_train.dataset import Mask, Rows
from fixguard_train.progress import Progress, unseen
from fixguard_train.splits import split
from fixguard_train.tables import PUBLISHED, Column, Table

TEST_SHARE = 0.2
MAX_CORRELATION = 0.9  # The paper's text gives 0.88 too; its result rests on 0.9.
GAIN_DB = 3.0
ROC_POINTS = 100
MIN_CLASS_ROWS = 30


class PearsonFilter(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Of two correlated columns, drops the less telling. It takes the raw columns and then the
    differenced ones, judges by the first and passes on the second."""

    def fit(self, x: Column, attack: Mask) -> "PearsonFilter":
        raw = x[:, : len(PUBLISHED)]
        with np.errstate(all="ignore"):
            close = np.abs(np.corrcoef(raw.T)) > MAX_CORRELATION
        worth = [round(accuracy_alone(column, attack), 1) for column in raw.T]
        self.kept_: list[int] = []
        # Between equals, the paper's own choice stands.
        for at in sorted(
            range(len(worth)), key=lambda i: (-worth[i], PUBLISHED[i] in ("rx", "tcd"))
        ):
            if not close[at, self.kept_].any():
                self.kept_.append(at)
        self.kept_.sort()
        return self

    def transform(self, x: Column) -> Column:
        return x[:, len(PUBLISHED) :][:, self.kept_]


@dataclass(frozen=True)
class Method:
    name: str
    estimator: Any
    published_accuracy: float
    grid: dict[str, list[Any]]


@dataclass(frozen=True)
class Paper:
    columns: tuple[str, ...]
    folds: int
    rows: int  # How many to draw, unless the user says.
    attack_share: float | None  # Of those; None leaves it as in the data.
    channel: int | None
    differences: bool
    methods: tuple[Method, ...]


def papers(seed: int) -> dict[str, Paper]:
    def classifier(name: str, estimator: Any, accuracy: float) -> Method:
        pipeline = Pipeline([("scale", StandardScaler()), ("model", estimator)])
        return Method(name, pipeline, accuracy, {})

    def ensemble(name: str, estimator: Any, accuracy: float, **grid: list[Any]) -> Method:
        steps = [("filter", PearsonFilter()), ("scale", MinMaxScaler()), ("model", estimator)]
        return Method(name, Pipeline(steps), accuracy, {f"model__{k}": v for k, v in grid.items()})

    tree = DecisionTreeClassifier(random_state=seed)
    members = [
        ("knn", KNeighborsClassifier()),
        ("bayes", GaussianNB()),
        ("tree", tree),
        ("forest", RandomForestClassifier(20, random_state=seed)),
        ("logistic", LogisticRegression(max_iter=1000)),
    ]
    classifiers = (
        classifier("logistic regression", LogisticRegression(), 0.94),
        classifier("SVM", SVC(), 0.94),
        classifier("KNN", KNeighborsClassifier(), 0.92),
        classifier("decision tree", tree, 0.90),
    )
    bagging = BaggingClassifier(tree, random_state=seed)
    boosting = GradientBoostingClassifier(n_estimators=40, learning_rate=0.25, random_state=seed)
    ensembles = (
        ensemble("bagging", bagging, 0.9528, n_estimators=[10, 20]),
        ensemble("boosting", boosting, 0.9461, max_depth=[3, 5]),
        ensemble("stacking", StackingClassifier(members, cv=3), 0.9543, knn__n_neighbors=[3, 9]),
    )
    return {
        "classifiers": Paper(("ec", "pc", "lc"), 6, 20_000, None, 0, False, classifiers),
        "ensembles": Paper(PUBLISHED, 10, 10_056, 4_764 / 10_056, None, True, ensembles),
    }


@dataclass(frozen=True)
class Figures:
    accuracy: float
    balanced_accuracy: float
    p_detect: float
    p_misdetect: float
    p_false_alarm: float
    roc_area: float
    confusion: list[list[int]]  # Truth by row and prediction by column; harmless first.
    classes: dict[str, Any]  # Precision, recall and F1.
    roc: list[list[float]]


def _figures(attack: Mask, scores: Column) -> Figures:
    flagged = scores > 0
    confusion = confusion_matrix(attack, flagged, labels=[False, True])
    p_false_alarm, p_detect = (confusion[:, 1] / confusion.sum(axis=1)).tolist()
    classes = classification_report(
        attack, flagged, target_names=["real", "spoof"], output_dict=True, zero_division=0
    )
    curve = np.array(roc_curve(attack, scores)[:2])
    return Figures(
        classes.pop("accuracy"),
        (p_detect + 1 - p_false_alarm) / 2,
        p_detect,
        1 - p_detect,
        p_false_alarm,
        float(roc_auc_score(attack, scores)),
        confusion.tolist(),
        classes,
        curve[:, np.linspace(0, curve.shape[1] - 1, ROC_POINTS).astype(int)].round(4).tolist(),
    )


@dataclass(frozen=True)
class Result:
    name: str
    published_accuracy: float
    shuffled: Figures
    leak_free: Figures
    more_gain: Figures  # The shuffled test's rows, with GAIN_DB more from the front end.
    fold_accuracies: list[float]
    parameters: dict[str, Any]
    dropped: list[str]
    process_bytes: int
    model_bytes: int
    processing_s: float  # To fit and test once.
    inference_s: float  # For the whole test set.
    sample_s: float  # For one row alone.
    efficiency_db: float | None = None  # Against the SVM, by the paper's formula.
    efficiency_as_printed: float | None = None  # Its table takes the natural logarithm.


@dataclass(frozen=True)
class Experiment:
    x: Column
    louder: Column
    attack: Mask
    shuffled: Rows
    leak_free: list[tuple[Rows, Rows]]
    leak_free_by: str
    differenced: list[str]
    folds: int
    seed: int


def _scores(fitted: Any, x: Column) -> Column:
    if hasattr(fitted, "decision_function"):
        return np.asarray(fitted.decision_function(x))
    return np.asarray(fitted.predict_proba(x)[:, 1] - 0.5)


def _least_s(fitted: Any, x: Column) -> float:
    spans_s = []
    for _ in range(3):
        began_s = time.perf_counter()
        fitted.predict(x)
        spans_s.append(time.perf_counter() - began_s)
    return min(spans_s)


def _run(method: Method, on: Experiment) -> Result:
    x, attack = on.x, on.attack
    train, test = train_test_split(
        on.shuffled, test_size=TEST_SHARE, stratify=attack[on.shuffled], random_state=on.seed
    )
    folds = StratifiedKFold(on.folds, shuffle=True, random_state=on.seed)
    grid = GridSearchCV(method.estimator, method.grid, cv=folds, refit=False)
    grid.fit(x[train], attack[train])
    chosen = clone(method.estimator).set_params(**grid.best_params_)
    began_s = time.process_time()
    fitted = clone(chosen).fit(x[train], attack[train])
    scores = _scores(fitted, x[test])
    processing_s = time.process_time() - began_s
    held_out = [_scores(clone(chosen).fit(x[a], attack[a]), x[b]) for a, b in on.leak_free]
    kept = getattr(fitted[0], "kept_", range(len(PUBLISHED)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Result(
        method.name,
        method.published_accuracy,
        _figures(attack[test], scores),
        _figures(np.concatenate([attack[b] for _, b in on.leak_free]), np.concatenate(held_out)),
        _figures(attack[test], _scores(fitted, on.louder[test])),
        [
            float(grid.cv_results_[f"split{k}_test_score"][grid.best_index_])
            for k in range(on.folds)
        ],
        {name.removeprefix("model__"): value for name, value in grid.best_params_.items()},
        [name for at, name in enumerate(PUBLISHED) if at not in kept],
        peak * (1 if sys.platform == "darwin" else 1024),
        len(pickle.dumps(fitted)),
        processing_s,
        _least_s(fitted, x[test]),
        _least_s(fitted, x[test[:1]]),
    )


def _difference(table: Table, x: Column) -> tuple[Column, list[str]]:
    """Columns that only ever accumulate are not stationary, and become their steps."""
    order, continues = in_streams(table)
    result, names = x.copy(), []
    for at, name in enumerate(PUBLISHED):
        steps = np.diff(x[order, at], prepend=0.0)
        if accumulates(steps[continues]):
            result[order, at] = np.where(continues, steps, np.median(steps[continues]))
            names.append(name)
    return result, names


def prepare(paper: Paper, table: Table, only: int | None, rows: int, seed: int) -> Experiment:
    """With `only`, that recording is the paper's, and the leak-free test is on all the others."""
    x, attack = table.need(paper.columns), table.label > 0
    rng = np.random.default_rng(seed)

    def draw(among: Mask) -> Rows:
        require_both_classes(attack[among])
        share = paper.attack_share or attack[among].mean()
        sides = [np.flatnonzero(among & side) for side in (attack, ~attack)]
        counts = (
            (math.ceil(rows * share), int(rows * (1 - share)))
            if among.sum() > rows
            else (rows, rows)
        )
        if min(*counts, *map(len, sides)) < MIN_CLASS_ROWS:
            raise FixguardError(f"too few rows: the folds need {MIN_CLASS_ROWS} of each class")
        return np.sort(
            np.concatenate([rng.permutation(s)[:n] for s, n in zip(sides, counts, strict=True)])
        )

    own = np.full(len(x), True) if only is None else table.recording == only
    shuffled = draw(own)
    if own.all():
        clock_s = first_of(table, CLOCKS)
        t_s = (np.arange(len(x), dtype=np.float64) if clock_s is None else clock_s)[shuffled]
        source, label = table.recording[shuffled], table.label[shuffled]
        if min(len(np.unique(source[side])) for side in (label > 0, label == 0)) < 2:
            source = np.zeros_like(source)  # Such as the paper's own pair of recordings.
        parts = split(source, t_s, label, label == 0, seed, confirm=False)
        pairs = [
            (shuffled[parts.fold != k], shuffled[parts.fold == k]) for k in np.unique(parts.fold)
        ]
        by = f"split by {parts.by}"
    else:
        pairs, by = [(shuffled, draw(~own))], "tested on the other recordings"

    used = np.unique(np.concatenate([shuffled, *(b for _, b in pairs)]))
    gain = np.array([10 ** (GAIN_DB / 20) if name in MAGNITUDES else 1 for name in paper.columns])
    differenced: list[str] = []
    if paper.differences:
        stationary, differenced = _difference(table, x)
        x, gain = np.hstack([x[used], stationary[used]]), np.tile(gain, 2)
    else:
        x = x[used]
    pairs = [(used.searchsorted(a), used.searchsorted(b)) for a, b in pairs]
    return Experiment(
        x,
        x * gain,
        attack[used],
        used.searchsorted(shuffled),
        pairs,
        by,
        differenced,
        paper.folds,
        seed,
    )


def reproduce(
    paper: Paper, on: Experiment, pool: Workers, progress: Progress = unseen
) -> list[Result]:
    results = []
    with progress("Fitting", len(paper.methods)) as done:
        for result in pool.map(partial(_run, on=on), paper.methods):
            results.append(result)
            done()
    for svm in (result for result in results if result.name == "SVM"):
        return [
            replace(
                result,
                efficiency_db=20 * math.log10(svm.inference_s / result.inference_s),
                efficiency_as_printed=20 * math.log(svm.inference_s / result.inference_s),
            )
            for result in results
        ]
    return results
