"""Quantises a fitted scikit-learn classifier."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fixguard.errors import FixguardError
from fixguard.features import FEATURE_IDS
from fixguard.model import INT16_MAX, INT32_MAX, MAX_SHIFT, Input, Linear, Model

MIN_AGREEMENT = 0.997


def _input(name: str, column: NDArray[np.float64], feature: int | None) -> Input:
    """Stretches the calibrated range over int16, so that whatever lies beyond it saturates."""
    low, high = float(column.min()), float(column.max())
    centre = (low + high) / 2
    if feature is not None:
        low, high, centre = int(low), int(high), int(centre)
    reach = max(high - centre, centre - low)
    shift = math.floor(math.log2(INT16_MAX / reach)) if reach else 0
    return Input(name, low, high, centre, max(-MAX_SHIFT, min(shift, MAX_SHIFT)), feature)


def _decision_line(estimator: Any) -> tuple[NDArray[np.float64], float]:
    """Weights and bias on the raw inputs, with any scaling folded in."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    steps = (
        [step for _, step in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]
    )
    *scalers, last = steps
    for step, kind in [
        *((scaler, StandardScaler) for scaler in scalers),
        (last, LogisticRegression),
    ]:
        if not isinstance(step, kind):
            raise FixguardError(
                f"{type(step).__name__} is not supported: convert takes a LogisticRegression,"
                " alone or in a Pipeline behind a StandardScaler"
            )
        if not hasattr(step, "n_features_in_"):
            raise FixguardError(f"{type(step).__name__} has not been fitted")
    if len(last.classes_) != 2:
        raise FixguardError(f"the estimator has {len(last.classes_)} classes; convert takes two")
    weights, bias = last.coef_[0].astype(np.float64), float(last.intercept_[0])
    for scaler in reversed(scalers):
        weights = weights / scaler.scale_ if scaler.with_std else weights
        bias -= float(weights @ scaler.mean_) if scaler.with_mean else 0.0
    return weights, bias


def convert(estimator: Any, rows: ArrayLike, *, features: Sequence[str] | None = None) -> Model:
    """Label 1 is the estimator's second class. `rows` sets the range of each input.

    `features` names the core's feature in each column, for a model that the detector is to run.
    """
    weights, bias = _decision_line(estimator)
    values = np.asarray(rows, np.float64)
    if values.ndim != 2 or len(values) == 0 or values.shape[1] != len(weights):
        raise FixguardError(
            f"expected calibration rows of {len(weights)} values, not {values.shape}"
        )
    if not np.isfinite(values).all():
        raise FixguardError("the calibration rows hold NaN or infinity")
    inputs = tuple(
        _input(features[i], column, FEATURE_IDS[features[i]])
        if features
        else _input(f"x{i}", column, None)
        for i, column in enumerate(values.T)
    )
    per_step = weights * [2.0**-item.shift * (item.low < item.high) for item in inputs]
    at_centre = bias + float(weights @ [item.centre for item in inputs])
    # The largest scale at which no int16 input overflows, with room for rounding every weight up.
    worst = np.abs(per_step).sum() * 2**15 + abs(at_centre)
    scale = (INT32_MAX - (len(inputs) + 1) * 2**14) / (worst or 1.0)
    scale = min(scale, INT16_MAX / (np.abs(per_step).max() or 1e-300))
    linear = Linear(tuple(round(w) for w in per_step * scale), round(at_centre * scale))

    agreement = float(
        np.mean(Model(inputs, linear).predict(values) == (values @ weights + bias > 0))
    )
    if agreement < MIN_AGREEMENT:
        raise FixguardError(
            f"the integer model agrees with the estimator on only {agreement:.2%} of the rows;"
            " remove outliers from the calibration rows"
        )
    return Model(inputs, linear, {"agreement": round(agreement, 6)})
