"""The core's two steps, with the model between them. Files and live links both run this."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fixguard._core import ffi, lib
from fixguard.model import Model
from fixguard.observations import REPORT, SIGNAL, Batch
from fixguard.verdict import STATES, Check, State, Verdict, checks_in

FeatureSink = Callable[[float, NDArray[np.int16]], None]

# More than an epoch and its delivery: a source that is further behind has been paused.
MAX_LAG_US = 1_500_000


class Detector:
    """Judges one receiver. Methods that take observations or time return the changes of verdict.

    `on_features` is given each window's time and features; the array is reused.
    """

    def __init__(self, model: Model | None, on_features: FeatureSink | None = None) -> None:
        self._score = model.window_scorer() if model else None
        self._on_features = on_features
        self._monitor = ffi.new("fg_monitor_t *")
        self._judge = ffi.new("fg_judge_t *")
        self._features = ffi.new("fg_features_t *")
        self._evidence = ffi.new("fg_evidence_t *")
        lib.fg_monitor_init(self._monitor)
        lib.fg_judge_init(self._judge)
        self._values = np.frombuffer(ffi.buffer(self._features.values), np.int16)
        self._core_verdict = self._judge.verdict
        self._told = (lib.FG_STATE_UNKNOWN, 0)
        self._ever_active = 0
        self._receiver_offset_us = 0
        self.verdict = Verdict(0.0, State.UNKNOWN)
        self.window_count = 0

    @property
    def now_us(self) -> int:
        """The time of the latest observation."""
        return int(self._monitor.now_us) + self._receiver_offset_us

    @property
    def active_checks(self) -> tuple[Check, ...]:
        return checks_in(self._core_verdict.active)

    @property
    def used_checks(self) -> tuple[Check, ...]:
        """Those that have been active at any time."""
        return checks_in(self._ever_active)

    @property
    def dropped_signals(self) -> int:
        """Observations of signals for which the core had no room."""
        return int(self._monitor.dropped.no_room)

    def observe(self, batch: Batch) -> list[Verdict]:
        if batch.reports.dtype != REPORT or batch.signals.dtype != SIGNAL:
            raise TypeError("a batch holds REPORT and SIGNAL records")
        ends = batch.reports["first_signal"].astype(np.int64) + batch.reports["signal_count"]
        if ends.max(initial=0) > len(batch.signals):
            raise ValueError("a report points past the end of the batch's signals")
        reports = ffi.from_buffer("fg_report_t[]", batch.reports)
        signals = ffi.from_buffer("fg_signal_t[]", batch.signals)
        changes: list[Verdict] = []
        done, count = 0, len(batch.reports)
        while done < count:
            done += lib.fg_monitor_observe(self._monitor, reports + done, count - done, signals)
            self._close_window(changes)
        return changes

    def end_epoch(self) -> list[Verdict]:
        """A live link has fallen quiet: judge now instead of when the next epoch arrives."""
        lib.fg_monitor_end_epoch(self._monitor)
        return self._close_window([])

    def end_stream(self) -> list[Verdict]:
        lib.fg_monitor_end_stream(self._monitor)
        return self._close_window([])

    def wait(self, t_us: int) -> list[Verdict]:
        """Time has passed with no evidence."""
        lib.fg_judge_wait(self._judge, t_us)
        return self._note([])

    def _close_window(self, changes: list[Verdict]) -> list[Verdict]:
        if not self._monitor.due:
            return changes
        features, evidence, judge = self._features, self._evidence, self._judge
        lib.fg_monitor_close(self._monitor, self._core_verdict.baselines, features)
        self.window_count += 1
        if self._on_features:
            self._on_features(features.t_us / 1e6, self._values)
        lib.fg_check(features, evidence)
        if self._score and (score := self._score(features.values)) is not None:
            lib.fg_evidence_add_score(evidence, score)
        # While a live source is paused, waiting carries the verdict's time on without it.
        lag_us = self._core_verdict.t_us - features.t_us - self._receiver_offset_us
        self._receiver_offset_us += lag_us if lag_us > MAX_LAG_US else 0
        evidence.t_us += self._receiver_offset_us
        # A file shows a gap only at its far end, but trust lapsed near its start.
        stale_us = judge.evidence_us + lib.FG_STALE_US
        if stale_us <= evidence.t_us:
            changes += self.wait(stale_us)
        lib.fg_judge_weigh(judge, evidence)
        self._ever_active |= self._core_verdict.active
        return self._note(changes)

    def _note(self, changes: list[Verdict]) -> list[Verdict]:
        core = self._core_verdict
        # Within one state, only a reason that has not been given yet is news.
        state, given = self._told
        if core.state != state or core.reasons & ~given:
            self._told = (core.state, core.reasons | (given if core.state == state else 0))
            stale = core.state == lib.FG_STATE_UNKNOWN and not core.active
            self.verdict = Verdict(
                core.t_us / 1e6, STATES[core.state], checks_in(core.reasons), stale
            )
            changes.append(self.verdict)
        return changes
