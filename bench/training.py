"""`fixguard train` on the corpus and on a full-size table, and beside a plain GridSearchCV."""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import psutil  # type: ignore[import-untyped]
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import Pipeline

from corpus import CORPUS
from fixguard.model_file import load_model
from fixguard_train.candidates import CANDIDATES
from fixguard_train.dataset import from_table
from fixguard_train.search import DEFAULT_FALSE_ALARMS, detection
from fixguard_train.splits import CONFIRM, split
from fixguard_train.tables import load_tables
from workbook import workbook

SUBSET_ROWS = 40_000
FALSE_ALARMS = DEFAULT_FALSE_ALARMS[False].rate
# A kernel SVM or KNN on all the rows would be far slower and fit no MCU, so the peer is spared.
PLAIN = [c for c in CANDIDATES if c.family not in ("svm", "knn") and c.name[:9] != "logistic-"]


def timed(title: str, *arguments: str | Path) -> Any:
    """Memory is the peak of all its processes together."""
    began_s, peak_bytes = time.monotonic(), 0
    cpu_s: dict[int, float] = {}
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(one.memory_info().rss for one in family))
                cpu_s |= {one.pid: sum(one.cpu_times()[:2]) for one in family}
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.1)
        result = json.loads(process.stdout.read())
    print(
        f"{title}: {time.monotonic() - began_s:.1f} s, {sum(cpu_s.values()):.1f} s of CPU,"
        f" {peak_bytes / 1e6:.0f} MB; {result['selected']}"
    )
    return result


def train(title: str, data: Path, out: Path) -> Any:
    return timed(title, "-m", "fixguard_cli", "train", data, "--out", out, "--json")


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


def compare(table: Path, out: Path) -> None:
    workbook(SUBSET_ROWS, seed=1).write_parquet(table)
    train(f"{SUBSET_ROWS:,} rows", table, out)
    theirs = timed("The same by GridSearchCV", __file__, table)["found"]
    data, model = from_table(load_tables([table])), load_model(out)
    rows = split(data.source, data.t_s, data.kind, data.harmless, 0).fold == CONFIRM
    x = data.x[rows][:, [data.names.index(item.name) for item in model.inputs]]
    print(
        f"Found in the untouched rows at {FALSE_ALARMS:.1%} false alarms:"
        f" ours {merit(data.attack[rows], model.scores(x)):.2%}, GridSearchCV's {theirs:.2%}"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, full = Path(name), workbook()
        out = folder / "model.json"
        if CORPUS.is_dir():
            train("The corpus", CORPUS / "MANIFEST.tsv", out)
        full.write_csv(folder / "full.csv")
        train(f"{len(full):,} rows of CSV", folder / "full.csv", out)
        full.write_excel(folder / "full.xlsx")
        train("The same in Excel", folder / "full.xlsx", out)
        compare(folder / "subset", out)


if __name__ == "__main__":
    grid_search(Path(sys.argv[1])) if sys.argv[1:] else main()
