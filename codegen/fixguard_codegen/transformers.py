"""Folds scikit-learn's scalers, selectors and projections into a view."""

from typing import Any

import numpy as np
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

from fixguard.errors import FixguardError
from fixguard_codegen.graph import View


def unsupported(step: Any, detail: str = "") -> FixguardError:
    name = f"{type(step).__name__} {detail}".strip()
    return FixguardError(f"{name} is not supported: docs/codegen.md lists what converts")


def need_fitted(step: Any) -> None:
    try:
        check_is_fitted(step)
    except NotFittedError as error:
        raise FixguardError(f"{type(step).__name__} has not been fitted") from error
    except TypeError as error:
        raise unsupported(step) from error


def unwrapped(step: Any) -> Any:
    """What a finished search or a frozen estimator stands for."""
    if type(step).__name__ == "FrozenEstimator":
        return unwrapped(step.estimator)
    return unwrapped(step.best_estimator_) if hasattr(step, "best_estimator_") else step


def passes(step: Any) -> bool:
    identity = isinstance(step, pre.FunctionTransformer) and step.func is None
    return identity or step is None or step == "passthrough"


def _clipped(view: View, low: float, high: float) -> View:
    return view.scaled(plus=-low).scaled(1 / (high - low)).through("clip").scaled(high - low, low)


def _standardised(view: View, centre: Any, scale: Any) -> View:
    centred = view if centre is None else view.scaled(plus=-centre)
    return centred if scale is None else centred.scaled(1 / scale.astype(np.float64))


def _side_by_side(step: Any, parts: list[tuple[str, Any, View]]) -> View:
    weights = step.transformer_weights or {}
    return View.joined(
        [
            transformed(part, view).scaled(weights.get(name, 1.0))
            for name, part, view in parts
            if part != "drop" and len(view)
        ]
    )


def transformed(step: Any, view: View) -> View:
    step = unwrapped(step)
    if passes(step):
        return view
    if not isinstance(step, Pipeline | FeatureUnion):
        need_fitted(step)
    match step:
        case Pipeline():
            for _, part in step.steps:
                view = transformed(part, view)
            return view
        case pre.StandardScaler():
            return _standardised(view, step.mean_ if step.with_mean else None, step.scale_)
        case pre.RobustScaler():
            return _standardised(view, step.center_, step.scale_)
        case pre.MaxAbsScaler():
            view = _standardised(view, None, step.scale_)
            return _clipped(view, -1, 1) if getattr(step, "clip", False) else view
        case pre.MinMaxScaler():
            view = view.scaled(step.scale_, step.min_)
            return _clipped(view, *step.feature_range) if step.clip else view
        case pre.Binarizer():
            return view.scaled(plus=-step.threshold).through("step")
        case SelectorMixin():
            return view.pick(step.get_support())
        case SimpleImputer() if not step.add_indicator and np.isnan(step.missing_values):
            return view.pick(~np.isnan(step.statistics_))  # No NaN gets past the quantiser.
        case PCA():
            view = view.scaled(plus=-step.mean_).mixed(step.components_)
            spread = np.sqrt(step.explained_variance_).clip(min=np.finfo(np.float64).eps)
            return view.scaled(1 / spread) if step.whiten else view
        case TruncatedSVD():
            return view.mixed(step.components_)
        case ColumnTransformer():
            columns = step._transformer_to_input_indices
            parts = [(name, part, view.pick(columns[name])) for name, part, _ in step.transformers_]
            return _side_by_side(step, parts)
        case FeatureUnion():
            return _side_by_side(step, [(name, part, view) for name, part in step.transformer_list])
    raise unsupported(step)
