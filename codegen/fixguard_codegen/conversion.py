"""Turns a fitted scikit-learn classifier into the leanest integer model that agrees with it."""

import sys
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard.blocks.base import Floats
from fixguard.errors import FixguardError, require
from fixguard.features import FEATURE_IDS
from fixguard.model import MAX_INPUTS, Model, read_rows

MIN_AGREEMENT = 0.997
# Precision rises until agreement reaches this, which leaves MIN_AGREEMENT a margin for chance.
AIM = 0.999
WORTHWHILE = 0.0005  # Short of the aim, a costlier model must gain this much to be chosen.
SAMPLE_ROWS = 4000
PROBE_ROWS = 8000
PROBE_SPREAD = 0.05  # How far a probe's value strays from its row's, as a share of all rows.


class Disagreement(FixguardError):
    """The best integer model falls short of the agreement asked for."""

    def __init__(self, agreement: float, wanted: float) -> None:
        super().__init__(agreement, wanted)
        self.agreement, self.wanted = agreement, wanted

    def __str__(self) -> str:
        return (
            f"the integer model agrees with the estimator on only {self.agreement:.2%} of the rows,"
            f" short of {self.wanted:.2%}. Tied votes or distances, and inputs that need more than"
            " 16 bits, cause this; a lower min_agreement accepts it"
        )


def _classes(estimator: Any) -> NDArray[Any]:
    from fixguard_codegen.transformers import need_fitted, unsupported

    need_fitted(estimator)
    classes = getattr(estimator, "classes_", None)
    if classes is None:
        raise unsupported(estimator, "(it is no classifier)")
    multilabel = getattr(estimator, "n_outputs_", 1) > 1 or getattr(estimator, "multilabel_", False)
    if isinstance(classes, list) or multilabel:
        raise FixguardError("the estimator has several outputs; convert takes one, of two classes")
    if len(classes) != 2:
        raise FixguardError(f"the estimator has {len(classes)} classes; convert takes two")
    return np.asarray(classes)


def _calibration(estimator: Any, rows: Any) -> tuple[list[str], NDArray[Any]]:
    """The columns' names and values, in the order that the estimator was fitted on."""
    if hasattr(estimator, "feature_names_in_"):
        names = [*map(str, estimator.feature_names_in_)]
        if missing := [name for name in names if name not in getattr(rows, "columns", names)]:
            raise FixguardError(f"the calibration rows lack the column {missing[0]!r}")
    else:
        columns = [*getattr(rows, "columns", ())]
        count = getattr(estimator, "n_features_in_", None) or np.shape(rows)[-1]
        named = len(columns) == count and all(isinstance(name, str) for name in columns)
        names = columns if named else [f"x{index}" for index in range(count)]
    if len(names) > MAX_INPUTS:
        raise FixguardError(f"the estimator has {len(names)} inputs; the limit is {MAX_INPUTS}")
    values = read_rows(rows, names)
    if not len(values):
        raise FixguardError("there are no calibration rows")
    if not (finite := np.isfinite(values).all(axis=0)).all():
        raise FixguardError(
            f"the calibration rows hold NaN or infinity in {names[finite.argmin()]}"
        )
    return names, values


def _sample(values: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """A few thousand rows, among them those with each column's extremes."""
    chosen = rng.choice(len(values), min(len(values), SAMPLE_ROWS), replace=False)
    sample = values[np.unique([*chosen, *values.argmin(axis=0), *values.argmax(axis=0)])]
    return np.asarray(sample, np.float32 if sample.dtype == np.float32 else np.float64)


def _probes(sample: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Rows like the sample's that the estimator has not seen; its own training rows flatter it.

    Values move in rank, so that heavy tails, repeated values and whole numbers stay as they are.
    """
    last = len(sample) - 1
    rows = rng.integers(0, len(sample), PROBE_ROWS)
    probes = np.empty((PROBE_ROWS, sample.shape[1]), sample.dtype)
    for column, values in enumerate(sample.T):
        order = np.argsort(values)
        ranks = np.empty(len(order))
        ranks[order] = np.arange(len(order))
        moved = ranks[rows] + rng.normal(0, PROBE_SPREAD * last, PROBE_ROWS)
        moved = (last - np.abs(last - np.abs(moved))).clip(0, last)
        ordered = values[order]
        low, high = ordered[moved.astype(np.int64)], ordered[np.ceil(moved).astype(np.int64)]
        between = low + (high - low) * (moved % 1)
        probes[:, column] = np.rint(between) if (values == np.rint(values)).all() else between
    return probes


def _as_fitted(estimator: Any, values: NDArray[Any]) -> Any:
    """As a data frame, if the estimator was fitted on one."""
    if not hasattr(estimator, "feature_names_in_"):
        return values
    frames = sys.modules.get("pandas") or require("polars", "train", "Converting this estimator")
    return frames.DataFrame(dict(zip(estimator.feature_names_in_, values.T, strict=True)))


def _check_names(
    count: int, given: Sequence[str], features: Sequence[str], optional: Collection[str]
) -> None:
    if len(given) != count:
        raise FixguardError(f"the estimator has {count} inputs, but {len(given)} are named")
    if unknown := [name for name in features if name not in FEATURE_IDS]:
        raise FixguardError(f"{unknown[0]!r} is not one of the detector's features")
    if stray := [name for name in optional if name not in features]:
        raise FixguardError(f"{stray[0]!r} is optional, but not among the features")


def convert(
    estimator: Any,
    rows: Any,
    *,
    features: Sequence[str] | None = None,
    optional: Collection[str] = (),
    names: Sequence[str] | None = None,
    min_agreement: float = MIN_AGREEMENT,
) -> Model:
    """Label 1 is the estimator's second class. `rows` sets the range of each input.

    `features` names the core's feature in each column, for a model that the detector is to run;
    the `optional` ones may be absent there. `names` names the columns of any other model.
    The result's `provenance` reports agreement; below `min_agreement`, Disagreement is raised.
    """
    require("sklearn", "train", "Converting an estimator")
    from fixguard_codegen.estimators import read
    from fixguard_codegen.graph import View
    from fixguard_codegen.inputs import survey
    from fixguard_codegen.lowering import PRECISIONS, Lowering

    if not 0 <= min_agreement <= 1:
        raise FixguardError(f"min_agreement is a share, from 0 to 1, not {min_agreement}")
    classes = _classes(estimator)
    found, values = _calibration(estimator, rows)
    given = next([*map(str, each)] for each in (features, names, found) if each is not None)
    _check_names(len(found), given, [] if features is None else given, optional)
    rng = np.random.default_rng(0)
    sample = _sample(values, rng)
    checked = np.vstack([sample, _probes(sample, rng)])
    reals: Floats = sample.astype(np.float64)

    tried: list[tuple[float, Model]] = []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The estimator's own, about rows that we made up.
            answer = read(estimator, View.of(None, len(given)), _as_fitted(estimator, sample))
            labels = estimator.predict(_as_fitted(estimator, checked)) == classes[1]
        views = [answer.margin, *(node.view for node in answer.margin.nodes())]
        if not all(np.isfinite(v.matrix).all() and np.isfinite(v.offset).all() for v in views):
            raise ValueError("its parameters hold NaN or infinity")
        columns = survey(answer.margin, reals, given, features is not None, optional)
        for precision in PRECISIONS:
            inputs = [column.to_input(knots=precision.knots) for column in columns]
            model = Lowering(inputs, reals, precision).model(answer.margin)
            same = model.predict(checked) == labels
            agreement = float(min(same.mean(), same[len(sample) :].mean()))
            # One row of a small sample is chance; more mean that the probes are too easy.
            real_misses = len(sample) - same[: len(sample)].sum()
            convincing = real_misses <= 1 + 2 * (1 - AIM) * len(sample)
            provenance = {
                "estimator": type(estimator).__name__,
                "classes": [*map(str, classes)],
                "precision": precision.name,
                "agreement": round(agreement, 6),
            }
            tried.append((agreement, replace(model, provenance=provenance)))
            if convincing and agreement >= max(AIM, min_agreement):
                return tried[-1][1]
    except ValueError as error:
        raise FixguardError(f"{type(estimator).__name__} cannot be converted: {error}") from error
    best = max(agreement for agreement, _ in tried)
    if best < min_agreement:
        raise Disagreement(best, min_agreement)
    return next(m for agreement, m in tried if agreement >= max(best - WORTHWHILE, min_agreement))
