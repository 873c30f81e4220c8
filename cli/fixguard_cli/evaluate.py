"""`fixguard evaluate`."""

import os
from argparse import Namespace
from collections import defaultdict
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.evaluation import Outcome, Summary, WindowCounts, count_windows, judge_rows, summarise
from fixguard.manifest import load_manifest
from fixguard.model import Model
from fixguard.parallel import Workers, workers
from fixguard_cli.output import ALARM, ERROR, OK, complain, counting, print_json, print_table, say
from fixguard_cli.scan import chosen_model


def _seconds(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"


def show(outcomes: list[Outcome], summary: Summary, folder: Path) -> None:
    print_table(
        ["Recording", "Label", "Alarm (s)", "After onset (s)", "Result", ""],
        [
            (
                os.path.relpath(o.row.path, folder),
                o.row.label.value,
                _seconds(o.alarm_s),
                _seconds(o.delay_s),
                "FAIL" if o.failure else "pass",
                "unreadable" if o.error else o.failure or "",
            )
            for o in outcomes
        ],
    )
    say()
    if summary.clean_groups:
        print_table(
            ["Clean group", "Length (h)", "Trusted (%)", "Suspect episodes (of allowed)", "Result"],
            [
                (
                    group.name,
                    f"{group.hours:.2f}",
                    f"{group.trusted_share * 100:.0f}",
                    f"{group.suspect_episodes} of {group.allowed_episodes}",
                    "pass" if group.passed else "FAIL",
                )
                for group in summary.clean_groups
            ],
        )
        say()
    say(f"Detections: {summary.detections} of {summary.attacks} attacks")
    if summary.detections:
        say(
            f"Seconds to alarm: median {summary.median_seconds_to_alarm:.1f},"
            f" worst {summary.max_seconds_to_alarm:.1f}"
        )
    if summary.harmless_hours:
        say(
            f"False alarms: {summary.false_alarms} in {summary.harmless_hours:.2f} h, which is"
            f" {summary.false_alarms_per_hour:.2f} per hour and, with 95% confidence, at most"
            f" {summary.false_alarms_per_hour_upper_95:.2f}"
        )
    say(f"{summary.recordings - summary.failed} of {summary.recordings} recordings passed")


def _count_windows(outcomes: list[Outcome], model: Model, pool: Workers) -> dict[str, WindowCounts]:
    rows = [replace(o.row, path=o.row.path.absolute()) for o in outcomes if o.scan]
    groups: dict[str, WindowCounts] = defaultdict(WindowCounts)
    for counts, row in zip(pool.map(partial(count_windows, model=model), rows), rows, strict=True):
        groups[row.group] += counts
    return groups


def _show_windows(groups: dict[str, WindowCounts]) -> None:
    def share(count: int, total: int) -> str:
        return f"{count} of {total}" + (f", {count / total:.2%}" if total else "")

    say()
    print_table(
        ["The model alone", "Missed (windows)", "False alarms (windows)"],
        [
            (
                name,
                share(counts.missed, counts.attacked),
                share(counts.false_alarms, counts.harmless),
            )
            for name, counts in groups.items()
        ],
    )


def run(args: Namespace) -> int:
    model = chosen_model(args)
    if args.windows and not model:
        raise FixguardError("--windows scores a model, so it cannot go with --no-model")
    rows = load_manifest(args.manifest)
    if args.format:
        rows = [row for row in rows if row.format in map(str.lower, args.format)]
        if not rows:
            raise FixguardError(
                f"{args.manifest}: no row has the format {' or '.join(args.format)}"
            )
    outcomes = []
    with workers(args.cluster, args.jobs) as pool, counting(args.manifest.name, len(rows)) as done:
        for outcome in judge_rows(rows, model, pool):
            outcomes.append(outcome)
            done()
        windows = _count_windows(outcomes, model, pool) if model and args.windows else {}
    summary = summarise(outcomes)
    for outcome in outcomes:
        if outcome.error:
            complain(outcome.error)
        if args.json:
            print_json(outcome.to_json())
    if args.json:
        for group, counts in windows.items():
            print_json({"type": "windows", "group": group, **asdict(counts)})
        print_json({"type": "summary", **asdict(summary)})
    else:
        show(outcomes, summary, args.manifest.parent)
        if windows:
            _show_windows(windows)
    return ERROR if summary.unreadable else OK if summary.passed else ALARM
