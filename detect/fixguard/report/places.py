"""The plots that have no time axis: the ground track, the sky and the correlation peak."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fixguard.pages import BLUE, GREY, panel, small_axes
from fixguard.report.series import COLOURS, MAX_SATELLITES, satellite_name, states_at
from fixguard.scan import Scan
from fixguard.trace import EARLY, LATE, PEAK_COUNT, PROMPT, SATELLITE, SECOND, Trace
from fixguard.verdict import State

METRES_A_DEGREE = 111_195.0
MAX_POINTS = 4000
MAX_SKY_POINTS = 1500
PEAK_SPAN_S = 5


def _ground_track(result: Scan, trace: Trace) -> Axes | None:
    fixes = np.reshape(trace.autopilot_fixes, (-1, 3))
    if not len(fixes):
        fixes = np.concatenate([fixes, *trace.receiver_fixes])
    if not len(fixes):
        return None
    t_s, latitude_deg, longitude_deg = fixes[:: len(fixes) // MAX_POINTS + 1].T
    north_m = (latitude_deg - latitude_deg[0]) * METRES_A_DEGREE
    east_m = ((longitude_deg - longitude_deg[0] + 180) % 360 - 180) * METRES_A_DEGREE
    east_m *= np.cos(np.radians(latitude_deg[0]))
    unit, scale = ("km", 1000) if max(np.ptp(east_m), np.ptp(north_m)) > 5000 else ("m", 1)
    axes = small_axes(f"east of the first fix ({unit})", f"north ({unit})")
    places = np.stack([east_m, north_m]) / scale
    axes.plot(*places, color=GREY, lw=0.4)
    states = states_at(result, t_s)
    for state, colour in COLOURS.items():
        if (states == state).any():
            axes.plot(*places[:, states == state], ".", color=colour, ms=3, label=state)
    axes.plot(0, 0, "o", color="black", mfc="none", label="first fix")
    axes.set_aspect("equal", "datalim")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handletextpad=0)
    return axes


def _sky(result: Scan, trace: Trace) -> Axes | None:
    rows = np.concatenate([np.zeros((0, 4)), *trace.directions])
    rows = rows[rows[:, 2] >= 0]
    if not len(rows):
        return None
    # The last of each satellite's rows in every span of time.
    span_s = max(result.end_s * len(np.unique(rows[:, 1])) / MAX_SKY_POINTS, 1)
    rows = rows[::-1][np.unique((rows[:, 0] // span_s + rows[:, 1] * 1e6)[::-1], True)[1]]
    t_s, keys, elevation_deg, azimuth_deg = rows.T
    axes = Figure((5, 3.9), layout="constrained").add_subplot(projection="polar")
    axes.set(theta_zero_location="N", theta_direction=-1, ylim=(0, 90))
    axes.set_xticks(np.radians([0, 90, 180, 270]), "NESW")
    axes.set_yticks([30, 60], ["60°", "30°"], color=GREY)
    axes.grid(alpha=0.4)
    places, states = np.stack([np.radians(azimuth_deg), 90 - elevation_deg]), states_at(result, t_s)
    for state, colour in COLOURS.items():
        axes.plot(*places[:, states == state], ".", color=colour, ms=5)
    for last in np.flatnonzero(np.diff(keys, append=-1))[:MAX_SATELLITES]:
        name, at = satellite_name(keys[last]), tuple(places[:, last])
        axes.annotate(name, at, (3, 3), textcoords="offset points", size=6)
    return axes


def _peak(result: Scan, trace: Trace) -> Axes | None:
    rows = np.concatenate([np.zeros((0, 8)), *trace.signals])
    rows = rows[rows[:, PEAK_COUNT] > 0]
    if not len(rows):
        return None
    trusted_s = [event.t_s for event in result.events if event.state is State.TRUSTED]
    first_s = trusted_s[0] if trusted_s else rows[0, SECOND]
    later_s = result.alarm.t_s if result.alarm else rows[-1, SECOND] - PEAK_SPAN_S
    spans = [
        (first_s, BLUE, "--"),
        (later_s, COLOURS[State.SPOOFED] if result.alarm else GREY, "-"),
    ]
    axes = small_axes("", "magnitude, against the earlier Prompt")
    names: list[str] = []
    for key in np.unique(rows[:, SATELLITE])[:MAX_SATELLITES]:
        own = rows[rows[:, SATELLITE] == key]
        sums = [own[(own[:, SECOND] - t_s) // PEAK_SPAN_S == 0].sum(axis=0) for t_s, _, _ in spans]
        if all(total[PROMPT] for total in sums):
            usual = sums[0][PROMPT] / sums[0][PEAK_COUNT]
            for total, (t_s, colour, style) in zip(sums, spans, strict=True):
                heights = total[[EARLY, PROMPT, LATE]] / total[PEAK_COUNT] / usual
                label = None if names else f"from {t_s:.0f} s"
                axes.plot(
                    len(names) + np.array([-0.35, 0, 0.35]),
                    heights,
                    style,
                    color=colour,
                    marker=".",
                    label=label,
                )
            names.append(satellite_name(key))
    if not names:
        return None
    axes.set_xticks(range(len(names)), names, size=7)
    axes.set_ylim(bottom=0)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return axes


def panels(result: Scan, trace: Trace) -> Iterator[str]:
    for title, draw in [
        ("Ground track, as the receiver reported it", _ground_track),
        ("The sky, coloured by verdict", _sky),
        ("Correlation peaks: Early, Prompt and Late", _peak),
    ]:
        if axes := draw(result, trace):
            yield panel(title, axes)
