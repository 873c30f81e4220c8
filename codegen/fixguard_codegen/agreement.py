"""How often an integer model gives its estimator's label, on real rows and on made-up ones."""

import sys
import warnings
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import require
from fixguard.model import Model

SAMPLE_ROWS = 4000
PROBE_ROWS = 8000
MORE_PROBE_ROWS = 24_000
PROBE_SPREAD = 0.05  # How far a probe's value strays from its row's, as a share of all rows.

Labelled = tuple[NDArray[Any], NDArray[np.bool_]]


class Examiner:
    def __init__(self, estimator: Any, values: NDArray[Any], *, beyond: bool) -> None:
        """Probes go `beyond` the range of `values`, unless the model is meant to saturate there."""
        self._estimator, self._rng = estimator, np.random.default_rng(0)
        self._stray = 3 if beyond else 0
        chosen = self._rng.choice(len(values), min(len(values), SAMPLE_ROWS), replace=False)
        sample = values[np.unique([*chosen, *values.argmin(axis=0), *values.argmax(axis=0)])]
        # A few thousand rows, among them those with each column's extremes.
        self.sample = np.asarray(sample, np.float32 if sample.dtype == np.float32 else np.float64)

    def as_fitted(self, values: NDArray[Any]) -> Any:
        """As a data frame, if the estimator was fitted on one."""
        names = getattr(self._estimator, "feature_names_in_", None)
        if names is None:
            return values
        frames = sys.modules.get("pandas") or require("polars", "train", "Converting an estimator")
        return frames.DataFrame(dict(zip(names, values.T, strict=True)))

    def _probes(self, count: int) -> NDArray[Any]:
        """Rows like the sample's that the estimator has not seen; its own training rows flatter it.

        Values move in rank, so that heavy tails, repeats and whole numbers stay as they are.
        """
        last = len(self.sample) + 1
        rows = self._rng.integers(0, len(self.sample), count)
        probes = np.empty((count, self.sample.shape[1]), self.sample.dtype)
        for column, values in enumerate(self.sample.T):
            order = np.argsort(values)
            ranks = np.empty(len(order))
            ranks[order] = np.arange(1, last)
            moved = ranks[rows] + self._rng.normal(0, PROBE_SPREAD * last, count)
            moved = (last - np.abs(last - np.abs(moved))).clip(0, last)
            # One row in as many as the sample has lies beyond each end; in a heavy tail, far.
            ends, inner = values[order[[0, -1]]], values[order.take([1, last - 3], mode="clip")]
            beyond = ends + self._stray * (ends - inner)
            ordered = np.concatenate([beyond[:1], values[order], beyond[1:]])
            low, high = ordered[moved.astype(np.int64)], ordered[np.ceil(moved).astype(np.int64)]
            between = low + (high - low) * (moved % 1)
            probes[:, column] = np.rint(between) if (values == np.rint(values)).all() else between
        return probes

    def _labelled(self, rows: NDArray[Any]) -> Labelled:
        with warnings.catch_warnings(action="ignore"):  # The estimator's, about rows we made up.
            return rows, self._estimator.predict(self.as_fitted(rows)) == self._estimator.classes_[
                1
            ]

    @cached_property
    def _first(self) -> Labelled:
        return self._labelled(np.vstack([self.sample, self._probes(PROBE_ROWS)]))

    @cached_property
    def _more(self) -> Labelled:
        return self._labelled(self._probes(MORE_PROBE_ROWS))

    def examine(self, model: Model, aim: float, *, careful: bool) -> tuple[float, bool]:
        """The agreement, and whether it reaches `aim`. If `careful`, a near thing is retried."""
        rows, labels = self._first
        real, probed = np.split(model.predict(rows) == labels, [len(self.sample)])
        if careful and abs(probed.mean() - aim) < 0.7 * (1 - aim):
            rows, labels = self._more
            probed = np.append(probed, model.predict(rows) == labels)
        agreement = float(min(np.append(real, probed).mean(), probed.mean()))
        # One row of a small sample is chance; many mean that the probes are too easy.
        convincing = np.count_nonzero(~real) <= 1 + 2.5 * (1 - aim) * len(real)
        return agreement, bool(convincing) and agreement >= aim
