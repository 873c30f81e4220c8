"""The model card: one HTML page that needs no network and runs no script."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter
from sklearn.metrics import roc_curve

from fixguard.files import write_atomically
from fixguard.model_file import checksum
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

BLUE, ORANGE, GREY = "#1f63a8", "#c8550a", "#8a8f98"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem }
h2 { border-top: 1px solid #d0d7de; padding-top: 1rem } h3 { margin-bottom: .3rem }
p { margin: .35rem 0 } code { overflow-wrap: anywhere } img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .6rem 0 }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #e3e7eb; text-align: right }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.grid { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr));
        gap: 0 2rem }
.wide { overflow-x: auto }
"""
PLOTS = {
    "svg.hashsalt": "fixguard",  # The same data gives the same page.
    "text.parse_math": False,  # Names are text.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
PLAIN = FuncFormatter(lambda value, _: f"{value:g}")
MAX_ROWS = 30


def _page(title: str, body: str, path: Path) -> None:
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{STYLE}</style><h1>{escape(title)}</h1>"
    )
    write_atomically(path, f"{head}{body}</html>\n".encode(errors="replace"))


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = row("th", headings) + "".join(row("td", cells) for cells in rows)
    return f'<div class="wide"><table>{body}</table></div>'


def _axes(x_label: str, y_label: str = "") -> Axes:
    axes = Figure((5, 3.3), layout="constrained").add_subplot(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def _panel(title: str, content: Axes | str) -> str:
    if isinstance(content, Axes):
        svg, figure = io.BytesIO(), content.figure
        assert isinstance(figure, Figure)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
        content = f'<img alt="{escape(title)}" src="{source}">'
    return f"<section><h3>{escape(title)}</h3>{content}</section>"


def _against_cost(found: Search, budget: Budget, name: str) -> str:
    what, unit = UNITS[name]
    axes = _axes(f"{what} ({unit})", "attack rows detected")
    measured = sorted((f for f in found.finalists if f.cost), key=lambda f: getattr(f.cost, name))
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
    return _panel(f"Detection against {what}", axes)


def _roc(found: Search) -> str:
    data = found.data
    rows = (data.attack | data.harmless) & np.isfinite(found.selected.scores)
    false, true, _ = roc_curve(data.attack[rows], found.scores[rows])
    least = 0.5 / found.selected.rates.harmless_rows
    shares = np.geomspace(least, 1, 300)
    axes = _axes("harmless rows flagged", "attack rows detected")
    axes.semilogx(shares, true[np.searchsorted(false, shares, side="right") - 1], color=BLUE)
    rates = found.selected.rates
    point = max(rates.p_false_alarm or 0, least), rates.p_detect or 0
    axes.plot(*point, "o", color=ORANGE, label="at the threshold")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:g}%"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(-0.03, 1.03)
    axes.legend(loc="lower right", frameon=False)
    return _panel(f"ROC, area {np.trapezoid(true, false):.3f}", axes)


def _confusion(title: str, rates: Rates) -> str:
    counts = (
        ("Harmless", rates.harmless_rows - rates.false_alarms, rates.false_alarms),
        ("Attacked", rates.attack_rows - rates.detected, rates.detected),
    )
    return _table([title, "Passed", "Flagged"], [(n, f"{a:,}", f"{b:,}") for n, a, b in counts])


def _importance(found: Search) -> str:
    ranked = sorted(importances(found).items(), key=lambda item: item[1])[-15:]
    axes = _axes("detection lost when the feature is shuffled")
    axes.barh([name[:28] for name, _ in ranked], [loss for _, loss in ranked], color=BLUE)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _panel("Feature importance", axes)


def _delays(found: Search) -> str:
    if not found.data.timed:
        return _panel("Seconds to alarm", _lines(["The table has no column of seconds."]))
    rows = []
    for kind, delays_s in seconds_to_alarm(found).items():
        seen_s = delays_s[np.isfinite(delays_s)]
        times = [f"{np.median(seen_s):.1f}", f"{seen_s.max():.1f}"] if len(seen_s) else ["", ""]
        rows.append([kind, f"{len(seen_s)} of {len(delays_s)}", *times])
    table = _table(["Attack", "Alarmed", "Median (s)", "Worst (s)"], rows)
    return _panel("Seconds to alarm", _lines(["From the onset, by the model alone."]) + table)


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
        _panel("Confusion matrix", confusion),
        _delays(found),
    ]
    title = f"{found.data.level.capitalize()} level" if found.data.level else "Feature table"
    return (
        f"<h2>{title}</h2>{_lines(search_lines(found))}"
        + _table(FINALIST_HEADINGS, finalist_rows(found))
        + f'<div class="grid">{"".join(panels)}</div>'
        + f"<details><summary>{len(found.discarded)} candidates were discarded early</summary>"
        + f"{_table(['Candidate', 'Why'], found.discarded.items())}</details>"
        + f"<h3>Data</h3>{_lines(found.data.audit.lines())}"
        + f"<p>SHA-256 of its values: <code>{digest(found.data)}</code></p>"
    )


def write_card(training: Training, sources: list[Path], notes: list[str], path: Path) -> None:
    """`notes` say how the model came about: the seed, injected attacks, fitted limits."""
    with rc_context(PLOTS):  # type: ignore[arg-type]
        sections = [_section(found, training.budget) for found in training.searches]
    files = [(str(source), f"{source.stat().st_size:,}") for source in sources[:MAX_ROWS]]
    files += [(f"and {len(sources) - MAX_ROWS} more", "")] * (len(sources) > MAX_ROWS)
    body = (
        _lines([cost_line(training)])
        + "".join(sections)
        + f"<h2>Provenance</h2>{_table(['Given', 'Bytes'], files)}{_lines(notes)}"
        + f"<p>SHA-256 of the model: <code>{checksum(training.model)}</code></p>"
    )
    _page(f"Model card: {training.selected}", body, path)


def write_roc_page(results: list[Result], leak_free_by: str, path: Path) -> None:
    panels = []
    with rc_context(PLOTS):  # type: ignore[arg-type]
        for result in results:
            axes = _axes("false alarms", "detection")
            for name, figures, colour in (
                ("shuffled", result.shuffled, BLUE),
                (leak_free_by, result.leak_free, ORANGE),
            ):
                axes.plot(*figures.roc, color=colour, label=f"{name}: area {figures.roc_area:.3f}")
            axes.legend(loc="lower right")
            panels.append(_panel(result.name, axes))
    _page("ROC curves", f'<div class="grid">{"".join(panels)}</div>', path)
