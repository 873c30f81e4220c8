"""Reads a fitted scikit-learn classifier into a graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn import discriminant_analysis as discriminant
from sklearn import ensemble, linear_model, model_selection, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier

from fixguard.blocks.base import Floats
from fixguard_codegen.graph import Forest, Nearest, Quadratic, Radial, RealTree, View
from fixguard_codegen.quirks import tie_break
from fixguard_codegen.transformers import need_fitted, passes, transformed, unsupported, unwrapped


class Answer(NamedTuple):
    """The second class wins where `margin` is positive."""

    margin: View
    probability: View  # Of the second class; for an estimator that has none, its vote.
    decision: View | None = None  # The decision function, where that is not the margin.

    @staticmethod
    def of_log_odds(margin: View, factor: float = 1.0) -> "Answer":
        return Answer(margin, margin.scaled(factor).through("logistic"))

    @staticmethod
    def of_probability(probability: View) -> "Answer":
        return Answer(probability.scaled(plus=-0.5), probability)

    @property
    def vote(self) -> View:
        return self.margin.through("step")


def _array(values: Any) -> Floats:
    return np.asarray(values.toarray() if issparse(values) else values, np.float64)


def _mean(views: Sequence[View], weights: Any = None) -> View:
    shares = np.ones(len(views)) if weights is None else np.array(weights, np.float64)
    return View.joined(views).mixed(shares / shares.sum())


def _tree(member: Any, value: Floats, columns: Any = None) -> RealTree:
    tree = member.tree_
    column = tree.feature.clip(min=0)
    column = column if columns is None else np.asarray(columns)[column]
    return RealTree(column, tree.threshold, tree.children_left, tree.children_right, value)


def _leaf_probabilities(member: Any) -> Floats:
    counts = member.tree_.value[:, 0]
    if counts.shape[1] == 1:  # A member of a bag can miss a class.
        return np.full(len(counts), float(member.classes_[0]))
    shares: Floats = counts[:, 1] / counts.sum(axis=1).clip(min=1e-300)
    return shares


def _sum(trees: list[RealTree], view: View, rows: Any, *, probabilities: bool = False) -> View:
    seen = _array(rows).astype(np.float32).astype(np.float64)  # As scikit-learn's trees do.
    return View.of(Forest(view, trees, probabilities, seen))


def _forest(members: Sequence[Any], subsets: Sequence[Any], view: View, rows: Any) -> Answer:
    trees = [
        _tree(member, _leaf_probabilities(member), columns)
        for member, columns in zip(members, subsets, strict=True)
    ]
    return Answer.of_probability(_sum(trees, view, rows, probabilities=True).scaled(1 / len(trees)))


def _boosting(model: Any, view: View, rows: Any) -> Answer:
    if model.init not in (None, "zero"):
        raise unsupported(model, "with its own init estimator")
    trees = [
        _tree(member, member.tree_.value[:, 0, 0] * model.learning_rate)
        for member in model.estimators_[:, 0]
    ]
    factor = 2.0 if model.loss == "exponential" else 1.0
    prior = 0.0 if model.init == "zero" else np.diff(np.log(model.init_.class_prior_)) / factor
    return Answer.of_log_odds(_sum(trees, view, rows).scaled(plus=prior), factor)


def _histogram_boosting(model: Any, view: View, rows: Any) -> Answer:
    if model.is_categorical_ is not None and model.is_categorical_.any():
        raise unsupported(model, "with categorical features")
    trees = []
    for (predictor,) in model._predictors:
        nodes = predictor.nodes
        below = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64))
        above = nodes["right"].astype(np.int64)
        trees.append(
            RealTree(nodes["feature_idx"], nodes["num_threshold"], below, above, nodes["value"])
        )
    total = View.of(Forest(view, trees, False, _array(rows)))
    return Answer.of_log_odds(total.scaled(plus=model._baseline_prediction.item()))


def _ada_boost(model: Any, view: View, rows: Any) -> Answer:
    if getattr(model, "algorithm", None) == "SAMME.R":
        raise unsupported(model, "with SAMME.R")
    members = model.estimators_
    weights = model.estimator_weights_[: len(members)] / model.estimator_weights_.sum()
    if isinstance(members[0], DecisionTreeClassifier):
        trees = [
            _tree(member, np.where(_leaf_probabilities(member) > 0.5, 2 * weight, -2 * weight))
            for member, weight in zip(members, weights, strict=True)
        ]
        return Answer.of_log_odds(_sum(trees, view, rows))
    votes = [read(member, view, _array(rows)).vote for member in members]
    return Answer.of_log_odds(_mean(votes, weights).scaled(4.0, -2.0))


def _bagging(model: Any, view: View, rows: Any) -> Answer:
    members, subsets = model.estimators_, model.estimators_features_
    if isinstance(members[0], DecisionTreeClassifier):
        return _forest(members, subsets, view, rows)
    answers = [
        read(member, view.pick(columns), _array(rows)[:, columns])
        if len(member.classes_) == 2
        else Answer.of_probability(View.constant(member.classes_[0]))
        for member, columns in zip(members, subsets, strict=True)
    ]
    probabilities = [answer.probability for answer in answers]
    mean = _mean(probabilities)
    margin = View.joined([mean, tie_break(probabilities)]).mixed([1, 1], -0.5)
    return Answer(margin, mean, _mean([answer.decision or answer.margin for answer in answers]))


def _output(member: Any, method: str, view: View, rows: Any) -> View:
    """What the member's method of this name returns."""
    answer = read(member, view, rows)
    if method == "decision_function":
        return answer.decision or answer.margin
    return answer.vote if method == "predict" else answer.probability


def _stacking(model: Any, view: View, rows: Any) -> Answer:
    pairs = zip(model.estimators_, model.stack_method_, strict=True)
    columns = [_output(member, method, view, rows) for member, method in pairs]
    joined = View.joined([*columns, view] if model.passthrough else columns)
    return read(model.final_estimator_, joined, model.transform(rows))


def _voting(model: Any, view: View, rows: Any) -> Answer:
    method = "predict" if model.voting == "hard" else "predict_proba"
    votes = [_output(member, method, view, rows) for member in model.estimators_]
    return Answer.of_probability(_mean(votes, model._weights_not_none))


def _best_output(member: Any, methods: Sequence[str], view: View, rows: Any) -> tuple[str, View]:
    method = next(name for name in methods if hasattr(member, name))
    return method, _output(member, method, view, rows)


def _calibrated(model: Any, view: View, rows: Any) -> Answer:
    if model.method != "sigmoid":
        raise unsupported(model, f"with method {model.method!r}")
    parts = []
    for fold in model.calibrated_classifiers_:
        _, output = _best_output(fold.estimator, ("decision_function", "predict_proba"), view, rows)
        (line,) = fold.calibrators
        parts.append(output.scaled(-line.a_, -line.b_).through("logistic"))
    return Answer.of_probability(_mean(parts))


def _thresholded(model: Any, view: View, rows: Any) -> Answer:
    inner = getattr(model, "estimator_", model.estimator)
    methods = ["predict_proba", "decision_function"]
    asked = methods if model.response_method == "auto" else [model.response_method]
    method, output = _best_output(inner, asked, view, rows)
    middle = 0.5 if method == "predict_proba" else 0.0
    threshold = getattr(model, "best_threshold_", None)
    threshold = model.threshold if threshold is None else threshold
    # A score at the threshold counts, and a margin of zero would not.
    threshold = (middle if threshold == "auto" else threshold) - 1e-9
    if getattr(model, "pos_label", None) == inner.classes_[0]:
        threshold = 2 * middle - threshold
    plain = read(inner, view, rows)
    return Answer(output.scaled(plus=-threshold), plain.probability, plain.decision or plain.margin)


def _linear(model: Any, view: View) -> Answer:
    answer = Answer.of_log_odds(view.mixed(_array(model.coef_), model.intercept_))
    if getattr(model, "loss", None) == "modified_huber":
        return Answer(answer.margin, answer.margin.scaled(0.5, 0.5).through("clip"))
    return answer if hasattr(model, "predict_proba") else Answer(answer.margin, answer.vote)


def _tanh(view: View) -> View:
    return view.scaled(2.0).through("logistic").scaled(2.0, -1.0)


def _support_vectors(model: Any, view: View) -> Answer:
    points, weights = _array(model.support_vectors_), _array(model.dual_coef_)[0]
    if model.kernel == "linear":
        total = view.mixed(weights @ points)
    elif model.kernel == "rbf":
        root = np.sqrt(model._gamma)
        total = View.of(Radial(view.scaled(root), points * root, weights))
    elif model.kernel == "sigmoid":
        total = _tanh(view.mixed(points * model._gamma, model.coef0)).mixed(weights)
    else:
        raise unsupported(model, f"with kernel {model.kernel!r}")
    margin = total.scaled(plus=model.intercept_)
    if not model._probA.size:
        return Answer(margin, margin.through("step"))
    return Answer(margin, margin.scaled(-model._probA, model._probB).through("libsvm"))


def _neighbours(model: Any, view: View) -> Answer:
    powers = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1}
    if model.effective_metric_ not in powers or callable(model.weights):
        raise unsupported(model, "with a metric other than Euclidean or Manhattan, or own weights,")
    # Of points equally near, scikit-learn tends to keep those that its search meets first.
    order = slice(None) if model._tree is None else model._tree.get_arrays()[1]
    points, votes = _array(model._fit_X)[order], model._y[order] * 1.0
    power, weighted = powers[model.effective_metric_], model.weights == "distance"
    node = Nearest(view, points, votes, model.n_neighbors, power, weighted)
    return Answer.of_probability(View.of(node))


def _gaussians(whitened: list[View], variances: Any, priors: Floats) -> Answer:
    """`whitened` is the distance from each class's mean, in its standard deviations."""
    constants = np.log(priors) - np.array([np.log(part).sum() / 2 for part in variances])
    if len(whitened[0]) != len(whitened[1]):
        raise ValueError("its classes have covariances of different rank")
    squares = View.of(Quadratic(View.joined(whitened)))
    return Answer.of_log_odds(squares.scaled(0.5, np.diff(constants)))


def _perceptron(model: Any, view: View) -> Answer:
    *hidden, (last_weights, last_bias) = zip(model.coefs_, model.intercepts_, strict=True)
    for weights, bias in hidden:
        view = view.mixed(weights.T, bias)
        if model.activation == "tanh":
            view = _tanh(view)
        elif model.activation != "identity":
            view = view.through(model.activation)
    return Answer.of_log_odds(view.mixed(last_weights.T, last_bias))


def read(model: Any, view: View, rows: Any) -> Answer:
    """`view` is what the model receives, and `rows` is the sample rows as it receives them."""
    model = unwrapped(model)
    if not isinstance(model, Pipeline):
        need_fitted(model)
    match model:
        case Pipeline():
            for _, step in model.steps[:-1]:
                # A resampler, as in imbalanced-learn's pipelines, acts only while fitting.
                if not passes(step) and not hasattr(step, "fit_resample"):
                    view, rows = transformed(step, view), step.transform(rows)
            return read(model.steps[-1][1], view, rows)
        case (
            linear_model.LogisticRegression()
            | linear_model.RidgeClassifier()
            | linear_model.RidgeClassifierCV()
            | linear_model.SGDClassifier()
            | linear_model.Perceptron()
            | discriminant.LinearDiscriminantAnalysis()
            | svm.LinearSVC()
        ):
            return _linear(model, view)
        case svm.SVC() | svm.NuSVC():
            return _support_vectors(model, view)
        case KNeighborsClassifier():
            return _neighbours(model, view)
        case GaussianNB():
            pairs = zip(model.theta_, np.sqrt(_array(model.var_)), strict=True)
            whitened = [view.scaled(plus=-mean).scaled(1 / spread) for mean, spread in pairs]
            return _gaussians(whitened, _array(model.var_), model.class_prior_)
        case discriminant.QuadraticDiscriminantAnalysis():
            triples = zip(model.means_, model.rotations_, model.scalings_, strict=True)
            whitened = [view.scaled(plus=-m).mixed((r / np.sqrt(s)).T) for m, r, s in triples]
            return _gaussians(whitened, model.scalings_, model.priors_)
        case MLPClassifier():
            return _perceptron(model, view)
        case DecisionTreeClassifier():
            return _forest([model], [None], view, rows)
        case ensemble.RandomForestClassifier() | ensemble.ExtraTreesClassifier():
            return _forest(model.estimators_, [None] * len(model.estimators_), view, rows)
        case ensemble.GradientBoostingClassifier():
            return _boosting(model, view, rows)
        case ensemble.HistGradientBoostingClassifier():
            return _histogram_boosting(model, view, rows)
        case ensemble.AdaBoostClassifier():
            return _ada_boost(model, view, rows)
        case ensemble.BaggingClassifier():
            return _bagging(model, view, rows)
        case ensemble.StackingClassifier():
            return _stacking(model, view, rows)
        case ensemble.VotingClassifier():
            return _voting(model, view, rows)
        case CalibratedClassifierCV():
            return _calibrated(model, view, rows)
        case (
            model_selection.FixedThresholdClassifier()
            | model_selection.TunedThresholdClassifierCV()
        ):
            return _thresholded(model, view, rows)
        case OneVsRestClassifier():
            return read(model.estimators_[0], view, rows)
        case DummyClassifier() if model.strategy in ("prior", "most_frequent", "constant"):
            return Answer.of_probability(View.constant(model.predict_proba(rows)[0, 1]))
    raise unsupported(model)
