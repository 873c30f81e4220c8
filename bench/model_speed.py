"""CPU time to convert a model and to run it in Python, beside scikit-learn's own `predict`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

from fixguard.features import FEATURE_COUNT, FEATURE_IDS
from fixguard_codegen import convert
from harness import cpu_s, print_table
from model_cost import fitted, synthetic

ROWS = 500_000
SLOW_ROWS = 25_000  # For those that measure distances; the time is scaled up.


def timings() -> Iterator[list[str]]:
    rows, labels = synthetic()
    seen, seen_labels = rows[:15000], labels[:15000]
    estimators = dict(fitted(seen, seen_labels)) | {
        "Histogram boosting": HistGradientBoostingClassifier(random_state=0).fit(seen, seen_labels),
        "Forest, fully grown": RandomForestClassifier(20, random_state=0).fit(seen, seen_labels),
        "Naive Bayes": GaussianNB().fit(seen, seen_labels),
        "KNN": KNeighborsClassifier().fit(seen[:2000], seen_labels[:2000]),
    }
    many = np.random.default_rng(0).normal(rows[np.arange(ROWS) % len(rows)], 0.2)
    features = [*FEATURE_IDS][: rows.shape[1]]
    for name, estimator in estimators.items():
        model = convert(estimator, seen)
        converting = cpu_s(partial(convert, estimator, seen))
        score = convert(estimator, seen, features=features, min_agreement=0).window_scorer()
        window = cpu_s(partial(score, [1] * FEATURE_COUNT), 300)
        some = many[: SLOW_ROWS if name in ("KNN", "RBF SVM") else ROWS]
        one = [cpu_s(partial(each.predict, many[:1]), 100) for each in (model, estimator)]
        bulk = [
            cpu_s(partial(each.predict, some)) * ROWS / len(some) for each in (model, estimator)
        ]
        yield [
            name,
            f"{converting:.2f}",
            f"{window * 1e6:.0f}",
            f"{one[0] * 1e6:.0f} ({one[1] * 1e6:.0f})",
            f"{bulk[0]:.3f} ({bulk[1]:.3f})",
        ]


if __name__ == "__main__":
    with threadpool_limits(1):
        headings = ["Model", "Convert (s)", "One window (µs)", "One row (µs)", f"{ROWS:,} rows (s)"]
        print_table(headings, timings())
