"""The first paper's standardised logistic regression, with a threshold set on unseen recordings."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fixguard.errors import FixguardError
from fixguard.model import Model
from fixguard_codegen import convert
from fixguard_train.dataset import LEVEL_FEATURES, Windows

NAME = "logistic-regression"
FOLDS = 6  # As in the paper, but of whole recordings.
# Beyond the worst harmless pair of windows, in log-odds: flight has more hours than any data set.
MARGIN = 0.5
# The line is drawn where false alarms are rare, not midway between the two classes.
HARMLESS_WEIGHT = 50


@dataclass(frozen=True)
class Fit:
    model: Model
    level: str
    p_detect: float  # Per window, on recordings that were left out of the fit.
    p_false_alarm: float


def _fit(windows: Windows, rows: NDArray[np.bool_]) -> Any:
    attack, weight = windows.attack[rows], windows.weight[rows].copy()
    weight[attack] *= weight[~attack].sum() / weight[attack].sum() / HARMLESS_WEIGHT
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    return pipeline.fit(windows.features[rows], attack, logisticregression__sample_weight=weight)


def _folds(windows: Windows) -> NDArray[np.int64]:
    """Deals attacked and harmless recordings round in turn, so that each fit has both."""
    attacked = np.unique(windows.recording[windows.attack])
    order = np.concatenate([attacked, np.setdiff1d(windows.recording, attacked)])
    fold = np.zeros(order.max() + 1, np.int64)
    fold[order] = np.arange(len(order)) % FOLDS
    return fold[windows.recording]


def _shortfall(windows: Windows) -> str | None:
    for name, side in (("an attack", windows.attack), ("harmless time", ~windows.attack)):
        recordings = len(np.unique(windows.recording[side]))
        if recordings < 2:
            return f"{recordings} of the recordings show {name}, and validation needs at least two"
    return None


def fit(everything: Windows, level: str | None = None) -> Fit:
    """With no `level`, uses the richest evidence that the recordings can be validated on."""
    shortfalls = []
    for candidate in [level] if level else LEVEL_FEATURES:
        windows = everything.at_level(candidate)
        if not (shortfall := _shortfall(windows)):
            return _fit_level(windows, candidate)
        shortfalls.append(f"at the {candidate} level, {shortfall}")
    raise FixguardError("too little to train on: " + "; ".join(shortfalls))


def _fit_level(windows: Windows, level: str) -> Fit:
    fold = _folds(windows)
    scores = np.full(len(fold), np.nan)
    for number in np.unique(fold):
        rest = fold != number
        if len(np.unique(windows.attack[rest])) < 2:
            raise FixguardError("too little to train on: one fold holds all the harmless time")
        scores[~rest] = _fit(windows, rest).decision_function(windows.features[~rest])

    harmless = np.where(windows.attack, -np.inf, scores)
    running = np.minimum(harmless[1:], harmless[:-1])[np.diff(windows.recording) == 0]
    threshold = max(float(running.max(initial=-np.inf)) + MARGIN, 0.0)
    pipeline = _fit(windows, np.ones(len(fold), np.bool_))
    pipeline[-1].intercept_ -= threshold

    model = convert(pipeline, windows.features, features=[*LEVEL_FEATURES[level]])
    p_detect = float(np.mean(scores[windows.attack] > threshold))
    p_false_alarm = float(np.mean(scores[~windows.attack] > threshold))
    provenance = model.provenance | {
        "estimator": NAME,
        "level": level,
        "recordings": len(np.unique(windows.recording)),
        "attack_windows": int(windows.attack.sum()),
        "harmless_windows": int((~windows.attack).sum()),
        "p_detect": round(p_detect, 6),
        "p_false_alarm": round(p_false_alarm, 6),
    }
    return Fit(replace(model, provenance=provenance), level, p_detect, p_false_alarm)
