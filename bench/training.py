"""`fixguard train` on a small and a full-size table, and beside a plain GridSearchCV."""

import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import Pipeline

from fixguard.model import Model
from fixguard.model_file import load_model
from fixguard_train.candidates import CANDIDATES
from fixguard_train.dataset import from_table
from fixguard_train.search import DEFAULT_FALSE_ALARMS, detection
from fixguard_train.splits import CONFIRM, split
from fixguard_train.tables import load_tables
from harness import MANIFEST, fixguard, print_table, print_text, run
from workbook import workbook

SUBSET_ROWS = 40_000
FALSE_ALARMS = DEFAULT_FALSE_ALARMS[False].rate
# A kernel SVM or KNN on all the rows would be far slower and fit no MCU, so the peer is spared.
PLAIN = [c for c in CANDIDATES if c.family not in ("svm", "knn") and c.name[:9] != "logistic-"]


def merit(attack: Any, scores: Any) -> float:
    return detection(scores, attack, np.ones(len(scores)), [FALSE_ALARMS])


def grid_search(table: Path) -> None:
    """The same candidates, inputs, folds and measure; no conversion and no costs."""
    warnings.simplefilter("ignore")
    data = from_table(load_tables([table]))
    fold = split(data.source, data.t_s, data.kind, data.harmless, 0).fold
    seen = fold != CONFIRM
    grid = GridSearchCV(
        Pipeline([("model", PLAIN[0].estimator(0, len(fold)))]),
        {"model": [candidate.estimator(0, len(fold)) for candidate in PLAIN]},
        scoring=make_scorer(merit, response_method=("decision_function", "predict_proba")),
        cv=PredefinedSplit(fold[seen]),
        n_jobs=-1,
    ).fit(data.x[seen], data.attack[seen])
    found = grid.score(data.x[~seen], data.attack[~seen])
    print(json.dumps({"selected": PLAIN[grid.best_index_].name, "found": found}))


def found_by(model: Model, table: Path) -> float:
    data = from_table(load_tables([table]))
    rows = split(data.source, data.t_s, data.kind, data.harmless, 0).fold == CONFIRM
    x = data.x[rows][:, [data.names.index(item.name) for item in model.inputs]]
    return merit(data.attack[rows], model.scores(x))


def main(folder: Path) -> None:
    full, out = workbook(), folder / "model.json"
    full.write_csv(csv := folder / "full.csv")
    full.write_excel(excel := folder / "full.xlsx")
    workbook(SUBSET_ROWS, seed=1).write_parquet(subset := folder / "subset")
    tables = {"The corpus": MANIFEST} if MANIFEST.is_file() else {}
    tables |= {
        f"{len(full):,} rows of CSV": csv,
        "The same in Excel": excel,
        f"{SUBSET_ROWS:,} rows, with conversion and costs": subset,
    }
    runs = {title: fixguard("train --json --out", out, table) for title, table in tables.items()}
    theirs = run([sys.executable, __file__, subset])
    runs["The same by GridSearchCV, without SVM and KNN"] = theirs
    print_table(
        ["Data", "Wall (s)", "CPU (s)", "Peak (MB)", "Selects"],
        [(title, *done.cells, f"`{done.json[0]['selected']}`") for title, done in runs.items()],
    )
    print_text(
        f"At {FALSE_ALARMS:.1%} false alarms on untouched rows of the small table, ours finds"
        f" {found_by(load_model(out), subset):.1%} and GridSearchCV's"
        f" {theirs.json[0]['found']:.1%}."
    )


if __name__ == "__main__":
    if sys.argv[1:]:  # In a process of its own, to be timed as ours is.
        grid_search(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as name:
            main(Path(name))
