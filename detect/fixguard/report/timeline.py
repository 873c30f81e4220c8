"""Everything that has a time, in strips on one axis."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fixguard._core import lib
from fixguard.features import FEATURE_COUNT
from fixguard.pages import BLUE, GREY
from fixguard.report import words
from fixguard.report.gauges import GAUGES
from fixguard.report.series import COLOURS, COLUMNS, Grid, grid, worst_in_each_column
from fixguard.scan import Scan
from fixguard.trace import CN0, CN0_COUNT, PEAK_COUNT, PROMPT, Floats, Trace
from fixguard.verdict import CHECK_IDS, CHECKS, State

# In inches. Margins are fixed, as fitting them takes longer than all the drawing.
WIDTH, LEFT, RIGHT, TITLE, AXIS = 10.0, 0.6, 0.7, 0.3, 0.45
RED = COLOURS[State.SPOOFED]
MAX_MARKS = 300
MAX_MOTION_SHARE = 3.0
BREAK_S = 6.0  # A line is not drawn across a longer silence.
REFERENCE_COLUMNS = 10


@dataclass(frozen=True)
class Strip:
    title: str
    height: float
    draw: Callable[[Axes], None]


def _spans(starts_s: list[float], end_s: float) -> list[tuple[float, float]]:
    return list(zip(starts_s, np.diff([*starts_s, end_s]).tolist(), strict=True))


def _verdict(result: Scan, end_s: float, axes: Axes) -> None:
    changes = [next(run) for _, run in groupby(result.events, lambda event: event.state)]
    spans = _spans([event.t_s for event in changes], end_s)
    for state, colour in COLOURS.items():  # The worst last, and never too thin to see.
        least_s = end_s / COLUMNS * (state in (State.SUSPECT, State.SPOOFED))
        chosen = (span for span, e in zip(spans, changes, strict=True) if e.state is state)
        bars = [(start_s, max(length_s, least_s)) for start_s, length_s in chosen]
        axes.broken_barh(bars, (0, 1), facecolor=colour, rasterized=len(bars) > COLUMNS)
    axes.set(ylim=(0, 1), yticks=[])
    patches = [Patch(color=colour, label=state) for state, colour in COLOURS.items()]
    axes.legend(
        handles=patches,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=5,
        frameon=False,
        borderaxespad=0,
    )


def _modes(trace: Trace, end_s: float, axes: Axes) -> None:
    modes = trace.modes[:COLUMNS]
    spans = _spans([mode.t_s for mode in modes], end_s)
    axes.broken_barh(spans, (0.2, 0.8), facecolors=["#dbe7f5", "#b9d0ea"])
    for mode, (start_s, length_s) in zip(modes, spans, strict=True):
        name = words.mode_name(mode)
        if length_s / end_s > len(name) / 115:
            axes.text(start_s + length_s / 2, 0.6, name, size=8, ha="center", va="center")
    spans = _spans([arming.t_s for arming in trace.armings], end_s)
    armed = [span for span, arming in zip(spans, trace.armings, strict=True) if arming.armed]
    axes.broken_barh(armed, (0, 0.14), facecolor=BLUE)
    marks_s = [text.t_s for text in words.actions(trace)[:MAX_MARKS]]
    axes.plot(marks_s, np.full(len(marks_s), 0.95), "v", color="black", ms=5, clip_on=False)
    axes.set(ylim=(0, 1), yticks=[])


def _gauge(
    t_s: Floats, values: Floats, limits: Floats, found: Floats, end_s: float, axes: Axes
) -> None:
    breaks = np.flatnonzero(np.diff(t_s) > max(BREAK_S, 3 * end_s / COLUMNS)) + 1
    times_s, line, limit = (np.insert(column, breaks, np.nan) for column in (t_s, values, limits))
    axes.plot(times_s, limit, color=RED, lw=0.8, ls="--")
    axes.plot(times_s, line, color=BLUE, lw=0.9, marker="." if len(t_s) < 30 else "")
    axes.plot(t_s[found > 0], values[found > 0], ".", color=RED, ms=3.5)
    axes.yaxis.set_major_locator(MaxNLocator(3))
    axes.margins(y=0.12)
    known = limits[~np.isnan(limits)]
    if len(known) and max(values.max(), known.max()) > 8 * np.median(known) > 0:
        # A jump of kilometres would flatten the limit into the axis.
        axes.set_yscale("asinh", linear_width=np.median(known))
        ticks = [
            0,
            float(f"{np.median(known):.2g}"),
            float(f"{max(values.max(), known.max()):.2g}"),
        ]
        axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()


def _checks(trace: Trace, end_s: float) -> Iterator[Strip]:
    for check in CHECKS:
        if check.name in trace.measures and check.name != "autopilot_fix":
            t_s, values = np.reshape(trace.measures[check.name], (-1, 2)).T
            if check.name == "model":
                title, limit, values = "Score", 0, values / max(np.abs(values).max(), 1)
            else:
                title, limit = "Disagreement as a share of the limit", 1
                values = values.clip(0, MAX_MOTION_SHARE)
            shown = worst_in_each_column(t_s, values, end_s)
            limits = np.full(len(shown), float(limit))
            draw = partial(_gauge, t_s[shown], values[shown], limits, values[shown] - limit, end_s)
            yield Strip(f"{check.name}: {title}", 0.55, draw)
    t_s = np.array(trace.windows_s)
    features = np.frombuffer(trace.features, np.int16).reshape(-1, FEATURE_COUNT)
    findings = np.frombuffer(trace.findings, np.uint8).reshape(-1, lib.FG_CHECK_COUNT)
    for gauge in GAUGES:
        findings_of = findings[:, CHECK_IDS[gauge.check]]
        values, found = gauge.values(features), (findings_of >= gauge.finding).astype(np.float64)
        badness = (-values if gauge.falls else values) + found * 1e6
        shown = worst_in_each_column(t_s, badness, end_s)
        if len(shown) and findings_of.any():
            limits = gauge.limits(features[shown])
            draw = partial(_gauge, t_s[shown], values[shown], limits, found[shown], end_s)
            yield Strip(f"{gauge.check}: {gauge.title}", 0.55, draw)


def _satellites(
    cells: Grid, colours: str, span: tuple[float, float], end_s: float, axes: Axes
) -> None:
    rows = len(cells.names)
    image = axes.imshow(
        cells.values, colours, aspect="auto", interpolation="none", extent=(0, end_s, rows, 0)
    )
    image.set_clim(span)
    axes.set_yticks(np.arange(rows) + 0.5, cells.names, size=6)
    axes.tick_params(axis="y", length=0)
    axes.figure.colorbar(image, axes.inset_axes((1.012, 0, 0.014, 1)))


def _signals(trace: Trace, end_s: float) -> Iterator[Strip]:
    if cn0 := grid(trace, CN0, CN0_COUNT, end_s):
        draw = partial(_satellites, cn0, "viridis", (20, 56), end_s)
        yield Strip("C/N0 of each satellite (dB-Hz)", 0.4 + 0.085 * len(cn0.names), draw)
    if peaks := grid(trace, PROMPT, PEAK_COUNT, end_s):
        levels_db = 20 * np.log10(peaks.values.clip(1))
        first_db = [np.median(row[~np.isnan(row)][:REFERENCE_COLUMNS]) for row in levels_db]
        rises = Grid(peaks.names, levels_db - np.array(first_db)[:, None])
        title = "Height of each correlation peak, against its first (dB); gain moves it too"
        yield Strip(
            title,
            0.4 + 0.085 * len(peaks.names),
            partial(_satellites, rises, "RdBu_r", (-10, 10), end_s),
        )


def timeline(result: Scan, trace: Trace) -> Axes:
    end_s = max(result.end_s, 1.0)
    strips = [Strip("Verdict", 0.3, partial(_verdict, result, end_s))]
    if trace.modes or trace.armings:
        title = "Flight mode; armed where underlined; ▼ messages about GNSS and failsafes"
        strips.append(Strip(title, 0.4, partial(_modes, trace, end_s)))
    strips += [*_signals(trace, end_s), *_checks(trace, end_s)]
    height = 2 * AXIS + sum(strip.height + TITLE for strip in strips)
    figure, top = Figure((WIDTH, height)), height
    for strip in strips:
        # Times stand under the verdict too, as the last strip is far down the page.
        ends = strip in (strips[0], strips[-1])
        top -= TITLE + strip.height
        box = (LEFT / WIDTH, top / height, 1 - (LEFT + RIGHT) / WIDTH, strip.height / height)
        axes = figure.add_axes(box)
        axes.set_title(strip.title, loc="left", size=9, pad=3, y=1)
        strip.draw(axes)
        if result.alarm:
            axes.axvline(result.alarm.t_s, color="black", lw=0.7)
        axes.set_xlim(0, end_s)
        axes.tick_params(color=GREY, labelbottom=ends)
        if ends:
            axes.set_xlabel("seconds since the recording began", labelpad=1)
            top -= AXIS
        else:
            axes.set_xticks([])
    return axes
