"""`watch --live`: the verdict, each check against its limit, and the sky, in the terminal."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from rich.columns import Columns
from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from fixguard._core import lib
from fixguard.detector import Detector
from fixguard.features import FEATURE_COUNT
from fixguard.report.gauges import GAUGES
from fixguard.report.series import satellite_name
from fixguard.trace import CN0, CN0_COUNT, SATELLITE, SECOND, Trace
from fixguard.verdict import CHECK_IDS
from fixguard_cli.output import STYLES

REDRAWS_S = 2
LISTED_S = 6  # Many receivers list their satellites only every fifth second.
BARS = " ▁▂▃▄▅▆▇█"


class _View:
    """It is drawn in a thread of its own, so that drawing never delays a flag."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        detector.trace = Trace()
        # By check and title: the value, the limit and whether it is a finding.
        self._gauges: dict[tuple[str, str], tuple[float, float, bool]] = {}
        self._heard: dict[float, tuple[float, float]] = {}  # By satellite: when, and its C/N0.

    def _update(self) -> None:
        trace, self._detector.trace = self._detector.trace, Trace()
        assert trace is not None
        for check, pairs in list(trace.measures.items()):
            if pairs and check != "autopilot_fix":
                title, limit = ("Score", 0) if check == "model" else ("Share of the limit", 1)
                self._gauges[check, title] = pairs[-1], limit, pairs[-1] > limit
        if findings := trace.findings[-lib.FG_CHECK_COUNT :]:
            features = np.frombuffer(trace.features[-2 * FEATURE_COUNT :], np.int16)[None]
            for gauge in GAUGES:
                found = findings[CHECK_IDS[gauge.check]] >= gauge.finding
                value, limit = gauge.values(features)[0], gauge.limits(features)[0]
                self._gauges[gauge.check, gauge.title] = value, limit, found
        for rows in list(trace.signals):
            for row in rows[rows[:, CN0_COUNT] > 0].tolist():
                self._heard[row[SATELLITE]] = row[SECOND], row[CN0] / row[CN0_COUNT]

    def __rich__(self) -> Group:
        self._update()
        verdict, now_s = self._detector.verdict, self._detector.now_us / 1e6
        active = {check.name for check in self._detector.active_checks}
        table = Table("Check", "Measures", "Now", "Limit", box=None)
        for (check, title), (value, limit, found) in self._gauges.items():
            if check in active and not np.isnan(value):
                numbers = (f"{number:.3g}".replace("nan", "-") for number in (value, limit))
                table.add_row(check, title, *numbers, style=STYLES["spoofed"] if found else None)
        sky = [
            f"{satellite_name(key)} {BARS[int(np.clip((dbhz - 16) / 4.5, 0, 8))]} {dbhz:2.0f} "
            for key, (t_s, dbhz) in sorted(self._heard.items())
            if now_s - t_s < LISTED_S
        ]
        head = Text(f"\n{now_s:.0f} s  ")
        head.append(f" {verdict.state.upper()} ", f"reverse {STYLES.get(verdict.state, '')}")
        head.append(f"  {'; '.join(verdict.reasons)}\n")
        return Group(head, table, "\nC/N0 (dB-Hz)" if sky else "", Columns(sky))


@contextmanager
def showing(detector: Detector) -> Iterator[None]:
    """Whatever is printed or logged meanwhile scrolls above the view."""
    handlers = [h for h in logging.root.handlers if isinstance(h, logging.StreamHandler)]
    try:
        with Live(_View(detector), refresh_per_second=REDRAWS_S):
            for handler in handlers:
                handler.setStream(sys.stderr)
            yield
    finally:
        for handler in handlers:
            handler.setStream(sys.stderr)
