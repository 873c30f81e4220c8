"""The families that are searched, each in several sizes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import ThreadpoolController

from fixguard.errors import FixguardError
from fixguard_train.boosting import fit_boosting
from fixguard_train.monotone import fit_monotone

MIN_LEAF_ROWS = 5
LINEAR = ("logistic", "linear-svm")
_threads = cache(ThreadpoolController)  # Finding the libraries takes longer than a small fit.


@contextmanager
def one_thread() -> Iterator[None]:
    """The result is then the same on any number of cores, and threads do not fight the workers."""
    with _threads().limit(limits=1):
        yield


@dataclass(frozen=True)
class Candidate:
    family: str
    size: tuple[int, ...]  # Trees and leaves, layers' widths, stored rows, or inputs.
    max_rows: int  # Beyond this it would grow, or take longer, and gain next to nothing.

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.family, "x".join(map(str, self.size))]))

    def estimator(self, seed: int, rows: int, senses: list[int] | None = None) -> Any:
        """Unfitted, with its scaler, so that both are fitted inside the fold."""
        first, last = (self.size[0], self.size[-1]) if self.size else (0, 0)
        trees = {
            "max_leaf_nodes": last,
            "min_samples_leaf": MIN_LEAF_ROWS,
            "monotonic_cst": senses,
            "random_state": seed,
        }
        match self.family:
            case "tree":
                return DecisionTreeClassifier(**trees)
            case "forest":
                return RandomForestClassifier(first, **trees)
            case "bagging":
                return BaggingClassifier(DecisionTreeClassifier(**trees), first, random_state=seed)
            case "boosting":
                return HistGradientBoostingClassifier(
                    max_iter=first,
                    learning_rate=min(8 / first, 0.6),
                    l2_regularization=1.0,
                    early_stopping=False,
                    **trees,
                )
            case "bayes":
                return GaussianNB(var_smoothing=1e-6)
            case "stacking":
                members = [Candidate("logistic", (), 0), Candidate("bayes", (), 0)]
                members.append(Candidate("forest", self.size, 0))
                return StackingClassifier(
                    [(m.family, m.estimator(seed, rows, senses)) for m in members], cv=2
                )
        scaled = {
            "logistic": LogisticRegression(max_iter=300),
            "linear-svm": LinearSVC(C=0.1, dual=False),
            "svm": SVC(C=3.0),
            "knn": KNeighborsClassifier(7),
            "mlp": MLPClassifier(
                self.size,
                alpha=0.001,
                batch_size=min(512, max(rows // 16, 1)),
                learning_rate_init=0.02,
                max_iter=40,
                random_state=seed,
            ),
        }
        return make_pipeline(StandardScaler(), scaled[self.family])

    def fit(
        self,
        x: NDArray[np.float32],
        attack: NDArray[np.bool_],
        weight: NDArray[np.float64],
        seed: int,
        senses: list[int] | None,
    ) -> tuple[Any, list[int]]:
        """The fitted estimator, and the columns that it reads."""
        columns = list(range(x.shape[1]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # It is judged as it stands.
            while True:
                estimator = self.estimator(seed, len(x), senses)
                _fit(estimator, x[:, columns].astype(np.float64), attack, weight, senses)
                if len(columns) == 1 or self.family not in LINEAR:
                    return estimator, columns
                slopes = estimator[-1].coef_[0]
                against = slopes * np.take(senses, columns) if senses else np.zeros(1)
                if against.min() < 0:
                    del columns[against.argmin()]
                elif self.size and len(columns) > self.size[0]:
                    strongest = np.argsort(-np.abs(slopes))[: self.size[0]]
                    columns = [columns[at] for at in sorted(strongest)]
                else:
                    return estimator, columns


def _fit(
    estimator: Any,
    x: NDArray[np.float64],
    attack: NDArray[np.bool_],
    weight: NDArray[np.float64],
    senses: list[int] | None,
) -> None:
    if isinstance(estimator, Pipeline):
        x, estimator = estimator[0].fit_transform(x), estimator[-1]
    if isinstance(estimator, MLPClassifier):
        fit_monotone(estimator, x, attack, weight, senses)
    elif isinstance(estimator, HistGradientBoostingClassifier):
        fit_boosting(estimator, x, attack, weight)
    elif has_fit_parameter(estimator, "sample_weight"):
        estimator.fit(x, attack, sample_weight=weight)
    else:
        estimator.fit(x, attack)


def _sizes(family: str, max_rows: int, *sizes: tuple[int, ...]) -> list[Candidate]:
    return [Candidate(family, size, max_rows) for size in sizes]


CANDIDATES = (
    *_sizes("logistic", 200_000, (2,), (5,), ()),
    *_sizes("linear-svm", 50_000, ()),
    *_sizes("bayes", 200_000, ()),
    *_sizes("tree", 200_000, (2,), (6,), (24,), (96,), (400,)),
    *_sizes("forest", 50_000, (8, 12), (16, 48), (32, 160)),
    *_sizes("bagging", 50_000, (8, 48)),
    *_sizes("boosting", 300_000, (8, 4), (24, 4), (40, 6), (64, 12), (128, 24)),
    *_sizes("mlp", 150_000, (4,), (12,), (24,), (24, 12)),
    Candidate("svm", (300,), 300),
    Candidate("svm", (1500,), 1500),
    Candidate("knn", (400,), 400),
    *_sizes("stacking", 30_000, (8, 24)),
)


def choose(families: tuple[str, ...] = ()) -> list[Candidate]:
    """By family or by name; with none, all."""
    known = list(dict.fromkeys(c.family for c in CANDIDATES))
    if odd := set(families) - {*known, *(c.name for c in CANDIDATES)}:
        raise FixguardError(f"no family is called {min(odd)!r}: there are {', '.join(known)}")
    return [c for c in CANDIDATES if not families or {c.family, c.name} & set(families)]
