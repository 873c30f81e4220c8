"""The model card, and the papers' ROC curves."""

from pathlib import Path

import numpy as np
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter
from sklearn.metrics import roc_curve

from fixguard.model_file import checksum
from fixguard.pages import (
    BLUE,
    GREY,
    ORANGE,
    panel,
    paragraphs,
    plotting,
    small_axes,
    table,
    write_page,
)
from fixguard_train.budget import UNITS, Budget
from fixguard_train.findings import (
    FINALIST_HEADINGS,
    cost_line,
    finalist_rows,
    importances,
    search_lines,
    seconds_to_alarm,
)
from fixguard_train.papers import Result
from fixguard_train.search import Rates, Search
from fixguard_train.training import Training, digest

PLAIN = FuncFormatter(lambda value, _: f"{value:g}")
OPEN_SOURCES = 8


def _against_cost(found: Search, budget: Budget, name: str) -> str:
    what, unit = UNITS[name]
    axes = small_axes(f"{what} ({unit})", "attack rows detected")
    measured = sorted((f for f in found.finalists if f.cost), key=lambda f: f.flash_bytes)
    for number, finalist in enumerate(measured, 1):
        point = getattr(finalist.cost, name), finalist.rates.p_detect or 0
        chosen = finalist is found.selected
        colour = ORANGE if chosen else BLUE if finalist.fits_budget else GREY
        axes.plot(
            *point, "o", color=colour, ms=11, label=f"{number} {finalist.name}", zorder=2 + chosen
        )
        axes.text(
            *point,
            str(number),
            color="white",
            size=7,
            ha="center",
            va="center_baseline",
            zorder=2.5 + chosen,
        )
    axes.set_xscale("log")
    if limit := budget.limits.get(name):
        axes.axvline(limit, color=ORANGE, linestyle="--", label=f"budget, {limit:g} {unit}")
    low, high = axes.get_xlim()
    axes.set_xlim(low / 2, high * 2)
    axes.axvspan(limit or high * 2, high * 2, color=GREY, alpha=0.12, linewidth=0)
    axes.margins(y=0.15)
    axes.xaxis.set(major_formatter=PLAIN, minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(
        loc="upper left",
        bbox_to_anchor=(1, 1),
        fontsize=8,
        markerscale=0.5,
        frameon=False,
        handlelength=1.2,
    )
    return panel(f"Detection against {what}", axes)


def _roc(found: Search) -> str:
    data = found.data
    rows = (data.attack | data.harmless) & np.isfinite(found.selected.scores)
    false, true, _ = roc_curve(data.attack[rows], found.scores[rows])
    least = 0.5 / found.selected.rates.harmless_rows
    shares = np.geomspace(least, 1, 300)
    axes = small_axes("harmless rows flagged", "attack rows detected")
    axes.semilogx(shares, true[np.searchsorted(false, shares, side="right") - 1], color=BLUE)
    rates = found.selected.rates
    point = max(rates.p_false_alarm or 0, least), rates.p_detect or 0
    axes.plot(
        *point,
        "o",
        color=ORANGE,
        label="at the threshold" + ("" if rates.false_alarms else ": none flagged"),
    )
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:g}%"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(-0.03, 1.03)
    axes.legend(loc="lower right", frameon=False)
    return panel(f"ROC, area {np.trapezoid(true, false):.3f}", axes)


def _confusion(title: str, rates: Rates) -> str:
    counts = (
        ("Harmless", rates.harmless_rows - rates.false_alarms, rates.false_alarms),
        ("Attacked", rates.attack_rows - rates.detected, rates.detected),
    )
    return table([title, "Passed", "Flagged"], [(n, f"{a:,}", f"{b:,}") for n, a, b in counts])


def _importance(found: Search) -> str:
    ranked = sorted(importances(found).items(), key=lambda item: item[1])[-15:]
    axes = small_axes("detection lost when the feature is shuffled")
    axes.barh([name[:28] for name, _ in ranked], [loss for _, loss in ranked], color=BLUE)
    axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=PercentFormatter(1))
    return panel("Feature importance", axes)


def _delays(found: Search) -> str:
    if not found.data.timed:
        return panel("Seconds to alarm", paragraphs(["The table has no column of seconds."]))
    rows = []
    for kind, delays_s in seconds_to_alarm(found).items():
        seen_s = delays_s[np.isfinite(delays_s)]
        times = [f"{np.median(seen_s):.1f}", f"{seen_s.max():.1f}"] if len(seen_s) else ["", ""]
        rows.append([kind, f"{len(seen_s)} of {len(delays_s)}", *times])
    listing = table(["Attack", "Alarmed", "Median (s)", "Worst (s)"], rows)
    return panel("Seconds to alarm", paragraphs(["From the onset, by the model alone."]) + listing)


def _section(found: Search, budget: Budget) -> str:
    confusion = _confusion("Validation", found.selected.rates)
    if found.confirmed.attack_rows or found.confirmed.harmless_rows:
        confusion += _confusion("Untouched data", found.confirmed)
    costs = (
        dict.fromkeys(["flash_bytes", "latency_us", *budget.limits]) if found.selected.cost else {}
    )
    panels = [
        *(_against_cost(found, budget, name) for name in costs),
        _roc(found),
        _importance(found),
        panel("Confusion matrix", confusion),
        _delays(found),
    ]
    title = f"{found.data.level.capitalize()} level" if found.data.level else "Feature table"
    return (
        f"<h2>{title}</h2>{paragraphs(search_lines(found))}"
        + table(FINALIST_HEADINGS, finalist_rows(found))
        + f'<div class="grid">{"".join(panels)}</div>'
        + f"<details><summary>{len(found.discarded)} candidates were discarded early</summary>"
        + f"{table(['Candidate', 'Why'], found.discarded.items())}</details>"
        + f"<h3>Data</h3>{paragraphs(found.data.audit.lines())}"
        + f"<p>SHA-256 of its values: <code>{digest(found.data)}</code></p>"
    )


def write_card(training: Training, sources: list[str], notes: list[str], path: Path) -> None:
    """`notes` say how the model came about: the seed, injected attacks, fitted limits."""
    with plotting():
        sections = [_section(found, training.budget) for found in training.searches]
    files = paragraphs(sources[:OPEN_SOURCES])
    if more := sources[OPEN_SOURCES:]:
        files += f"<details><summary>and {len(more):,} more</summary>{paragraphs(more)}</details>"
    body = (
        paragraphs([cost_line(training)])
        + "".join(sections)
        + f"<h2>Provenance</h2>{files}{paragraphs(notes)}"
        + f"<p>SHA-256 of the model: <code>{checksum(training.model)}</code></p>"
    )
    write_page(f"Model card: {training.selected}", body, path)


def write_roc_page(results: list[Result], leak_free_by: str, path: Path) -> None:
    panels = []
    with plotting():
        for result in results:
            axes = small_axes("false alarms", "detection")
            for name, figures, colour in (
                ("shuffled", result.shuffled, BLUE),
                (leak_free_by, result.leak_free, ORANGE),
            ):
                axes.plot(*figures.roc, color=colour, label=f"{name}: area {figures.roc_area:.3f}")
            axes.legend(loc="lower right")
            panels.append(panel(result.name, axes))
    write_page("ROC curves", f'<div class="grid">{"".join(panels)}</div>', path)
