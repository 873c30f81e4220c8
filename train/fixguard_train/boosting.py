"""Fits scikit-learn's histogram boosting to weighted rows, with the same trees in far less time.

Given weights, it sorts a column anew for each of its 254 edges, which takes nine tenths of a fit.
So it is given columns that are in their bins already, and its thresholds are then put back.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SAMPLED_ROWS = 200_000  # Above this it finds the edges from a sample, which is quick.


def _edges(values: Floats, weight: Floats, bins: int) -> Floats:
    """Between distinct values if there are few, else at weighted quantiles. No bin is empty."""
    order = np.argsort(values)
    values, below = values[order], np.cumsum(weight[order])
    distinct = np.unique(values)
    if len(distinct) <= bins:
        return (distinct[:-1] + distinct[1:]) / 2
    wanted = np.linspace(0, 100, bins + 1)[1:-1] / 100 * below[-1]
    at = np.searchsorted(below, wanted)
    on_a_step = below[at] - wanted <= np.finfo(np.float64).eps
    edges = (values[at] + values.take(at + on_a_step, mode="clip")) / 2
    return np.asarray(edges[np.unique(np.searchsorted(edges, distinct))[:-1]])


def fit_boosting(model: Any, x: Floats, attack: NDArray[np.bool_], weight: Floats) -> None:
    if len(x) > SAMPLED_ROWS:
        model.fit(x, attack, sample_weight=weight)
        return
    edges = [_edges(values, weight, model.max_bins) for values in x.T]
    model.fit(np.column_stack([*map(np.searchsorted, edges, x.T)]), attack, sample_weight=weight)
    for (tree,) in model._predictors:
        for node in tree.nodes:
            if not node["is_leaf"]:
                node["num_threshold"] = edges[node["feature_idx"]][int(node["num_threshold"])]
