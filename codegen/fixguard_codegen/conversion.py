"""Turns a fitted scikit-learn classifier into the leanest integer model that agrees with it."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError, require
from fixguard.features import FEATURE_IDS
from fixguard.model import MAX_INPUTS, Model, read_rows
from fixguard_codegen.agreement import Examiner
from fixguard_codegen.graph import View
from fixguard_codegen.inputs import survey

MIN_AGREEMENT = 0.997
# Precision rises until agreement reaches this, which leaves MIN_AGREEMENT a margin for chance.
AIM = 0.9992
WORTHWHILE = 0.0003  # Short of the aim, a costlier model must gain this much to be chosen.
MAX_PARAMETERS = 4_000_000  # Several times the flash of the largest MCU.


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


def _check_names(
    count: int, given: Sequence[str], features: Sequence[str], optional: Collection[str]
) -> None:
    if len(given) != count:
        raise FixguardError(f"the estimator has {count} inputs, but {len(given)} are named")
    if unknown := [name for name in features if name not in FEATURE_IDS]:
        raise FixguardError(f"{unknown[0]!r} is not one of the detector's features")
    if stray := [name for name in optional if name not in features]:
        raise FixguardError(f"{stray[0]!r} is optional, but not among the features")


def _check_graph(margin: View) -> None:
    nodes = [*margin.nodes()]
    views = [margin, *(node.view for node in nodes)]
    if not all(np.isfinite(view.matrix).all() and np.isfinite(view.offset).all() for view in views):
        raise ValueError("its parameters hold NaN or infinity")
    if (size := sum(node.size for node in nodes)) > MAX_PARAMETERS:
        raise ValueError(f"it has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}")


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
    from fixguard_codegen.lowering import PRECISIONS, Lowering

    if not 0 <= min_agreement <= 1:
        raise FixguardError(f"min_agreement is a share, from 0 to 1, not {min_agreement}")
    classes = _classes(estimator)
    found, values = _calibration(estimator, rows)
    given = next([*map(str, each)] for each in (features, names, found) if each is not None)
    _check_names(len(found), given, [] if features is None else given, optional)
    examiner = Examiner(estimator, values, beyond=features is None)
    sample = examiner.sample.astype(np.float64)

    tried: list[tuple[float, Model]] = []
    try:
        with warnings.catch_warnings(action="ignore"):
            seen = examiner.as_fitted(examiner.sample)
            margin = read(estimator, View.of(None, len(given)), seen).margin
        _check_graph(margin)
        columns = survey(margin, sample, given, features is not None, optional)
        for precision in PRECISIONS:
            inputs = [column.to_input(knots=precision.knots) for column in columns]
            model = Lowering(inputs, sample, precision).model(margin)
            aim = max(AIM, min_agreement)
            agreement, enough = examiner.examine(model, aim, careful=min_agreement > 0)
            provenance = {
                "estimator": type(estimator).__name__,
                "classes": [*map(str, classes)],
                "precision": precision.name,
                "agreement": round(agreement, 6),
            }
            tried.append((agreement, replace(model, provenance=provenance)))
            if enough:
                return tried[-1][1]
    except ValueError as error:
        raise FixguardError(f"{type(estimator).__name__} cannot be converted: {error}") from error
    best = max(agreement for agreement, _ in tried)
    if best < min_agreement:
        raise Disagreement(best, min_agreement)
    return next(m for agreement, m in tried if agreement >= max(best - WORTHWHILE, min_agreement))
