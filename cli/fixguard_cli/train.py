"""`fixguard train`."""

import os
from argparse import Namespace
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from fixguard.errors import FixguardError
from fixguard.manifest import Label, Row, load_manifest
from fixguard.model_file import load_model, save_model
from fixguard.parallel import workers
from fixguard_cli.output import OK, counting, print_json, print_table, say
from fixguard_train import findings
from fixguard_train.budget import Budget
from fixguard_train.candidates import choose
from fixguard_train.dataset import Take, distinct, from_table, read_takes
from fixguard_train.limits import calibrate
from fixguard_train.search import DEFAULT_FALSE_ALARMS, Plan
from fixguard_train.sheets import is_manifest
from fixguard_train.tables import load_tables
from fixguard_train.thresholds import FalseAlarms
from fixguard_train.training import TooLittleData, Training, adopt, datasets, fit

LIST_THEM = "list the recordings in a table with the columns 'file' and 'label', and give that"


@dataclass(frozen=True)
class Outcome:
    training: Training
    notes: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)  # For the JSON.
    recordings: list[Row] = field(default_factory=list)


def guard_inputs(inputs: list[Path], *outputs: Path | None) -> None:
    """Before the work, so that a slip of the hand costs neither the data nor the wait."""
    taken = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise FixguardError(f"{path} would overwrite the data or another output")
        if path.is_dir():
            raise FixguardError(f"{path} is a folder")
        home = next(folder for folder in path.resolve().parents if folder.exists())
        if not path.exists() and not (home.is_dir() and os.access(home, os.W_OK)):
            raise FixguardError(f"{path} cannot be written in {home}")
        taken.add(path.resolve())


def _own_vehicle(takes: list[Take], args: Namespace, plan: Plan) -> Outcome:
    from fixguard_cli import own_vehicle

    attacked, flights = own_vehicle.add_attacks(takes, args.inject, plan)
    notes = [f"Added {len(attacked)} simulated takeovers to the clean recordings' signals."]
    try:
        training = fit(datasets(takes + attacked, args.level), plan)
    except TooLittleData as error:
        if args.level or not flights:
            raise
        training = adopt(load_model(), plan.budget)
        notes = [f"The shipped classifier is kept: {error}."]
    hourly = plan.false_alarms if plan.false_alarms and plan.false_alarms.per_hour else None
    limits = calibrate([*flights.values()], (hourly or DEFAULT_FALSE_ALARMS[True]).rate)
    factors = {limit.check: limit.factor for limit in limits if limit.factor != 1}
    model = replace(training.model, limits=factors)
    gains = own_vehicle.try_limits([*flights], model, args.inject, plan) if flights else []
    notes += [
        f"Check {limit.check}: {limit.flown_s:.0f} s in {limit.flights} flights reached"
        f" {limit.worst:g} of the stock limit, which "
        + ("stays." if limit.factor == 1 else f"is now multiplied by {limit.factor:g}.")
        for limit in limits
    ] + [
        f"A {gain.attack}, injected {gain.injected} times: the stock limits found"
        f" {gain.found_stock}, and the fitted ones {gain.found_fitted}."
        for gain in gains
    ]
    extra = {"limits": [*map(asdict, limits)], "injected": [*map(asdict, gains)]}
    return Outcome(replace(training, model=model), notes, extra)


def _from_recordings(rows: list[Row], args: Namespace, plan: Plan) -> Outcome:
    guard_inputs([row.path for row in rows], args.out, args.card)
    rows = distinct(rows)
    if not args.inject and all(row.label is not Label.SPOOFED for row in rows):
        raise FixguardError(
            "one class only: no recording is labelled spoofed (--inject adds attacks to clean ones)"
        )
    with counting("Reading recordings", len(rows)) as done:
        takes = list(read_takes(rows, plan.pool, done))
    if args.inject:
        return replace(_own_vehicle(takes, args, plan), recordings=rows)
    training = fit(datasets(takes, args.level), plan)
    used = np.unique(np.concatenate([found.data.recording for found in training.searches]))
    notes = []
    if len(used) < len(rows):
        notes.append(
            f"{len(rows) - len(used)} of the {len(rows)} recordings lack its inputs and were left"
            " out. On such receivers the model is inactive; --level, repeated, adds poorer levels."
        )
    return Outcome(training, notes, recordings=[rows[number] for number in used])


def _train(args: Namespace, plan: Plan) -> Outcome:
    paths: list[Path] = args.data
    if folder := next(filter(Path.is_dir, paths), None):
        raise FixguardError(f"{folder} is a folder: {LIST_THEM}")
    manifests = [path for path in paths if is_manifest(path)]
    if manifests == paths:
        if args.keep or args.ignore or args.label:
            raise FixguardError("--keep, --ignore and --label are for tables, not manifests")
        return _from_recordings([row for p in paths for row in load_manifest(p)], args, plan)
    if manifests:
        raise FixguardError(f"{manifests[0]} is a manifest, and cannot be mixed with tables")
    if args.inject or args.level:
        raise FixguardError(f"--inject and --level are for manifests: {LIST_THEM}")
    data = from_table(load_tables(paths, args.label, tuple(args.ignore)), tuple(args.keep))
    note = (
        "A table's model converts to C for your own tracking loops; scan and watch cannot run it."
    )
    return Outcome(fit([data], plan), [note])


def show_outcome(outcome: Outcome) -> None:
    for found in outcome.training.searches:
        say(f"At the {found.data.level} level:" if found.data.level else "The table:")
        say("\n".join([*found.data.audit.lines(), ""]))
        print_table(findings.FINALIST_HEADINGS, findings.finalist_rows(found))
        say("\n".join(["", *findings.search_lines(found), ""]))
    say("\n".join([findings.cost_line(outcome.training), *outcome.notes]))


def run(args: Namespace) -> int:
    guard_inputs(args.data, args.out, args.card)
    budget = Budget(args.target, args.flash, args.ram, args.latency, args.energy, args.power)
    false_alarms = FalseAlarms(*args.false_alarms) if args.false_alarms else None
    candidates = tuple(choose(tuple(args.family)))
    with workers(args.cluster, args.jobs) as pool:
        outcome = _train(args, Plan(budget, false_alarms, candidates, args.seed, pool, counting))
    if args.card:
        from fixguard_train.card import write_card

        made = f"Made by fixguard {version('fixguard')} with seed {args.seed}."
        sources = [*map(str, args.data), *(f"{r.path} ({r.label})" for r in outcome.recordings)]
        write_card(outcome.training, sources, [*outcome.notes, made], args.card)
    save_model(outcome.training.model, args.out)
    if args.json:
        print_json(outcome.training.to_json() | outcome.extra)
    else:
        show_outcome(outcome)
        say(f"Wrote {args.out}" + (f" and {args.card}" if args.card else ""))
    return OK
