"""`fixguard reproduce`."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.manifest import Label, Row, load_manifest
from fixguard.parallel import workers
from fixguard_cli.output import OK, counting, print_json, print_table, say
from fixguard_cli.train import guard_inputs
from fixguard_train.audit import audit
from fixguard_train.dataset import distinct
from fixguard_train.dump_table import dump_table
from fixguard_train.papers import GAIN_DB, Experiment, Figures, Result, papers, prepare, reproduce
from fixguard_train.sheets import is_manifest
from fixguard_train.tables import Table, join_tables, load_tables

SCORES = ("precision", "recall", "f1-score")


def _rows(path: Path, onset_s: float | None) -> list[Row]:
    if not path.is_dir():
        # Only tracking dumps hold the papers' columns.
        return [row for row in load_manifest(path) if row.path.is_dir() or not row.path.exists()]
    if onset_s is None:
        raise FixguardError(f"{path}: give the attack's --onset in seconds, or a manifest")
    return [Row(path, Label.SPOOFED, clean_until_s=onset_s)]


def _load(args: Namespace, channel: int | None) -> tuple[Table, int | None]:
    """The data, and the number of the recording that --only names."""
    paths: list[Path] = args.data
    if all(path.is_dir() or is_manifest(path) for path in paths):
        if not (rows := [row for path in paths for row in _rows(path, args.onset)]):
            raise FixguardError(f"{paths[0]} lists no folder of GNSS-SDR tracking dumps")
        rows = distinct(rows)
        paths = [row.path for row in rows]
        table = join_tables([dump_table(row, n, channel) for n, row in enumerate(rows)])
    else:
        table = load_tables(paths, args.label, tuple(args.ignore))
    if args.only is None:
        return table, None
    found = [n for n, path in enumerate(paths) if path.match(args.only)]
    if len(found) != 1 or table.recording.max() >= len(paths):
        raise FixguardError(f"--only {args.only} must name exactly one of the files")
    return table, found[0]


def show(results: list[Result], on: Experiment) -> None:
    def beside(pick: Callable[[Figures], float]) -> list[str]:
        return [f"{pick(r.shuffled):.1%} | {pick(r.leak_free):.1%}" for r in results]

    def of_class(name: str, score: str) -> Callable[[Figures], float]:
        return lambda figures: figures.classes[name][score]

    def confusion(truth: int) -> list[str]:
        sides = ((r.shuffled.confusion[truth], r.leak_free.confusion[truth]) for r in results)
        return [f"{a[0]}, {a[1]} | {b[0]}, {b[1]}" for a, b in sides]

    lines = {
        "Published accuracy": [f"{r.published_accuracy:.1%}" for r in results],
        "Accuracy": beside(lambda f: f.accuracy),
        "Balanced accuracy": beside(lambda f: f.balanced_accuracy),
        "Detection": beside(lambda f: f.p_detect),
        "Misdetection": beside(lambda f: f.p_misdetect),
        "False alarms": beside(lambda f: f.p_false_alarm),
        **{
            f"{s.capitalize()}, {c}": beside(of_class(c, s))
            for s in SCORES
            for c in ("real", "spoof")
        },
        "F1-score, macro": beside(of_class("macro avg", "f1-score")),
        "Area under the ROC": beside(lambda f: f.roc_area),
        "Real rows passed, flagged": confusion(0),
        "Spoofed rows passed, flagged": confusion(1),
        f"Accuracy over {on.folds} shuffled folds": [
            f"{min(r.fold_accuracies):.1%} to {max(r.fold_accuracies):.1%}" for r in results
        ],
        f"Shuffled, then {GAIN_DB:g} dB more gain": [
            f"{r.more_gain.accuracy:.1%}" for r in results
        ],
        "Memory of the process": [f"{r.process_bytes / 1e6:.0f} MB" for r in results],
        "Memory of the model": [f"{r.model_bytes / 1e3:.0f} kB" for r in results],
        "Processing time": [f"{r.processing_s:.3f} s" for r in results],
        "Time for the test set": [f"{r.inference_s * 1e3:.2f} ms" for r in results],
        "Time for one sample": [f"{r.sample_s * 1e3:.2f} ms" for r in results],
    }
    if results[0].efficiency_db is None:
        lines["Grid search chose"] = [
            ", ".join(f"{name}={value}" for name, value in r.parameters.items()) for r in results
        ]
        say(f"The Pearson filter dropped {', '.join(results[0].dropped).upper() or 'nothing'}.")
        say(f"Differenced {', '.join(on.differenced).upper() or 'nothing'}.")
    else:
        lines["Time efficiency"] = [f"{r.efficiency_db:.1f} dB" for r in results]
        lines["The same as the paper has it, 20 ln"] = [
            f"{r.efficiency_as_printed:.1f}" for r in results
        ]
    say(
        f"On {len(on.shuffled):,} rows. Each pair is: shuffled, as published | {on.leak_free_by}.\n"
    )
    print_table(["", *(r.name for r in results)], [(name, *cells) for name, cells in lines.items()])


def run(args: Namespace) -> int:
    guard_inputs(args.data, args.card)
    paper = papers(args.seed)[args.paper]
    table, only = _load(args, paper.channel if args.channel is None else args.channel)
    table.need(paper.columns)
    found, _ = audit(table)
    on = prepare(paper, table, only, args.rows or paper.rows, args.seed)
    with workers(args.cluster, args.jobs) as pool:
        results = reproduce(paper, on, pool, counting)
    if args.card:
        from fixguard_train.card import write_roc_page

        write_roc_page(results, on.leak_free_by, args.card)
    if args.json:
        print_json(
            {
                "paper": args.paper,
                "data": asdict(found),
                "rows": len(on.shuffled),
                "leak_free": on.leak_free_by,
                "differenced": on.differenced,
                "models": [asdict(result) for result in results],
            }
        )
    else:
        say("\n".join(found.lines()))
        show(results, on)
    return OK
