"""A search's findings as the terminal and the model card both give them."""

import numpy as np

from fixguard_train.budget import HOST
from fixguard_train.search import Rates, Search, unit_scores
from fixguard_train.thresholds import Scores, alarm_levels, per_second
from fixguard_train.training import Training

FINALIST_HEADINGS = (
    "Candidate",
    "Detected (%)",
    "False alarms (%)",
    "Flash (B)",
    "RAM (B)",
    "Latency (us)",
    "Energy (uJ)",
    "",
)
IMPORTANCE_ROWS = 5000


def finalist_rows(found: Search) -> list[list[str]]:
    return [
        [
            f.name,
            f"{(f.rates.p_detect or 0) * 100:.1f}",
            f"{(f.rates.p_false_alarm or 0) * 100:.3f}",
            *(
                [f"{c.flash_bytes}", f"{c.ram_bytes}", f"{c.latency_us:.1f}", f"{c.energy_uj:.2f}"]
                if (c := f.cost)
                else [""] * 4
            ),
            "selected" if f is found.selected else "" if f.fits_budget else "over budget",
        ]
        for f in sorted(found.finalists, key=lambda f: f.flash_bytes)
    ]


def _flags(rates: Rates, rows: str) -> str:
    parts = (
        [f"{rates.p_detect:.1%} of {rates.attack_rows:,} attacked {rows}"]
        if rates.attack_rows
        else []
    )
    if rates.harmless_rows:
        parts.append(f"{rates.false_alarms:,} of {rates.harmless_rows:,} harmless {rows}")
    return " and ".join(parts)


def search_lines(found: Search) -> list[str]:
    data, rates = found.data, found.selected.rates
    rows = "windows" if data.level else "rows"
    reads = ", ".join(item.name for item in found.selected.model.inputs)
    lines = [
        f"Selected {found.selected.name}, the smallest that fits and is as good as the best."
        f" It reads {reads}.",
        f"Split by {found.split.by}, it flags {_flags(rates, rows)}.",
        f"On untouched data it flags {confirmed}."
        if (confirmed := _flags(found.confirmed, rows))
        else "There were too few recordings to keep any untouched, so it is not confirmed.",
        f"Its threshold is set for false alarms of {found.false_alarms}.",
    ]
    if found.false_alarms.per_hour:
        hours = len(per_second(data.recording[data.harmless], data.t_s[data.harmless])) / 3600
        if hours * found.false_alarms.rate < 1:
            lines[-1] += f" That is an extrapolation from {hours:.2f} harmless hours."
    if found.raised:
        lines.append(
            "The untouched data raised a false alarm, so the threshold was then raised above it,"
            " and is not confirmed. More harmless recordings are needed."
        )
    if found.split.by != "recording":
        lines.append("One recording cannot show how it will do on another day, receiver or attack.")
    if (rates.p_detect or 0) <= 2 * (rates.p_false_alarm or 0):
        lines.append("It is little better than chance: this data does not show the attack.")
    return lines


def cost_line(training: Training) -> str:
    cost, budget = training.cost, training.budget
    if not cost:
        return f"Its cost on {budget.target} was not measured: the cross-compiler is not installed."
    if budget.target == HOST:
        measured = (
            f"On this host: a file of {cost.flash_bytes} B, {cost.ram_bytes} B of memory,"
            f" {cost.latency_us:.1f} us at the slowest."
        )
    else:
        measured = (
            f"Compiled for {budget.target}, tuned for speed: {cost.flash_bytes} B of flash,"
            f" {cost.ram_bytes} B of RAM, at most {cost.max_instructions} instructions,"
            f" an estimated {cost.latency_us:.1f} us."
        )
    return (
        f"{measured} Energy is an estimate: {cost.energy_uj:.2f} uJ a decision,"
        f" if it draws {budget.assumed_w * 1000:g} mW."
    )


def seconds_to_alarm(found: Search) -> dict[str, Scores]:
    """By kind, for each attack; infinite if it never alarms. All rows are unseen ones."""
    data, delays = found.data, {}
    for kind in np.unique(data.kind[data.kind > 0]):
        rows = np.flatnonzero(data.kind == kind)
        seconds = per_second(data.recording[rows], data.t_s[rows])
        recording = data.recording[rows[seconds]]
        alarmed = alarm_levels(np.maximum.reduceat(found.scores[rows], seconds), recording) > 0
        since_s = np.where(alarmed, np.maximum.reduceat(data.since_s[rows], seconds), np.inf)
        delays[data.kinds[kind]] = np.minimum.reduceat(
            since_s, np.unique(recording, return_index=True)[1]
        )
    return delays


def importances(found: Search) -> dict[str, float]:
    """How much less of the attacks the model tells from harmless rows, with one input shuffled."""
    data, selected, rng = found.data, found.selected, np.random.default_rng(0)
    sides = [
        rng.permutation(np.flatnonzero(s))[:IMPORTANCE_ROWS] for s in (data.attack, data.harmless)
    ]
    x = data.x[np.concatenate(sides)][:, selected.columns]

    def told_apart(column: int | None) -> float:
        shuffled = x.copy()
        if column is not None:
            shuffled[:, column] = rng.permutation(x[:, column])
        attack, harmless = np.split(unit_scores(selected.model, shuffled) > 0, [len(sides[0])])
        return float(attack.mean() - harmless.mean())

    whole = told_apart(None)
    return {item.name: whole - told_apart(at) for at, item in enumerate(selected.model.inputs)}
