"""The core's two steps, with the model and the motion checks between them.

Files and live links both run this.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fixguard._core import ffi, lib
from fixguard.model import Model
from fixguard.motion.monitor import MotionMonitor, Ratios
from fixguard.motion.samples import Reboot, Sample
from fixguard.observations import REPORT, SIGNAL, Batch
from fixguard.trace import Trace
from fixguard.verdict import CHECK_IDS, STALE_REASON, STATES, Check, State, Verdict, checks_in

FeatureSink = Callable[[float, NDArray[np.int16]], None]
RECEIVER, AUTOPILOT = range(2)
# More than an epoch and its delivery: a source that is further behind has been paused.
MAX_LAG_US = 1_500_000
# A poor fix is no attack, and a pitot tube fails too often to raise an alarm on its word.
ONLY_DOUBT = {"autopilot_fix", "airspeed"}


class Detector:
    """Judges one vehicle. Methods that take observations or time return the changes of verdict.

    `on_features` is given each window's time and features; the array is reused.
    """

    def __init__(
        self,
        model: Model | None,
        on_features: FeatureSink | None = None,
        trace: Trace | None = None,
    ) -> None:
        self.trace = trace
        self._score = model.window_scorer() if model else None
        self._limits = model.limits if model else {}
        self._on_features = on_features
        self._monitor = ffi.new("fg_monitor_t *")
        self._judge = ffi.new("fg_judge_t *")
        self._features = ffi.new("fg_features_t *")
        self._evidence = ffi.new("fg_evidence_t *")
        lib.fg_monitor_init(self._monitor)
        lib.fg_judge_init(self._judge)
        self._motion = MotionMonitor()
        self._values = np.frombuffer(ffi.buffer(self._features.values), np.int16)
        self._core_verdict = self._judge.verdict
        self._told = (lib.FG_STATE_UNKNOWN, 0)
        self._ever_active = 0
        self._offsets_us = [0, 0]
        self._lack: str | None = None
        self.verdict = Verdict(0.0, State.UNKNOWN)
        self.judgements = [0, 0]  # How often the receiver and the autopilot have given evidence.

    @property
    def now_us(self) -> int:
        return int(self._core_verdict.t_us)

    @property
    def evidence_us(self) -> int:
        return int(self._judge.evidence_us)

    @property
    def alarmed_us(self) -> int:
        """When an attack was last seen, as opposed to remembered. Zero if never."""
        return int(self._judge.alarmed_us)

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
        changes: list[Verdict] = []
        if batch.motion:
            self._observe_motion(batch.motion, changes)
            if self.trace:
                self.trace.add_motion(batch.motion, self._offsets_us[AUTOPILOT])
        if not len(batch.reports):
            return changes
        if batch.reports.dtype != REPORT or batch.signals.dtype != SIGNAL:
            raise TypeError("a batch holds REPORT and SIGNAL records")
        ends = batch.reports["first_signal"].astype(np.int64) + batch.reports["signal_count"]
        if ends.max() > len(batch.signals):
            raise ValueError("a report points past the end of the batch's signals")
        reports = ffi.from_buffer("fg_report_t[]", batch.reports)
        signals = ffi.from_buffer("fg_signal_t[]", batch.signals)
        done, count = 0, len(batch.reports)
        while done < count:
            done += lib.fg_monitor_observe(self._monitor, reports + done, count - done, signals)
            self._close_window(changes)
        if self.trace:
            self.trace.add_receiver(batch, self._offsets_us[RECEIVER])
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

    def set_lack(self, reason: str | None) -> None:
        """While an input is missing, nothing is trusted. An empty reason is not announced."""
        self._lack = reason
        lib.fg_judge_set_blind(self._judge, reason is not None)

    def restore_alarm(self, names: Iterable[str]) -> list[Verdict]:
        ids = {CHECK_IDS.get(name, lib.FG_CHECK_STORED_ALARM) for name in names}
        lib.fg_judge_restore(self._judge, sum(1 << number for number in ids))
        return self._note([])

    def clear_alarm(self) -> list[Verdict]:
        # The jump that the operator has just dismissed is still in the motion checks' memory.
        self._motion = MotionMonitor(armed=self._motion.armed)
        lib.fg_judge_clear(self._judge)
        return self._note([])

    def _observe_motion(self, samples: Iterable[Sample], changes: list[Verdict]) -> None:
        add = self._motion.add
        for sample in samples:
            if ratios := add(sample):
                self._weigh_motion(sample.t_s, ratios, changes)
            elif type(sample) is Reboot:
                self._motion = MotionMonitor(armed=False)
                add = self._motion.add

    def _weigh_motion(self, t_s: float, ratios: Ratios, changes: list[Verdict]) -> None:
        evidence = ffi.new("fg_evidence_t *", {"t_us": round(t_s * 1e6)})
        for name, ratio in ratios.items():
            over = lib.FG_FINDING_DOUBT if name in ONLY_DOUBT else lib.FG_FINDING_ATTACK
            failed = ratio > self._limits.get(name, 1)
            evidence.findings[CHECK_IDS[name]] = over if failed else lib.FG_FINDING_PASS
        lib.fg_judge_set_on_ground(self._judge, not self._motion.armed)
        self._weigh(AUTOPILOT, evidence, changes)
        if self.trace:
            for name, ratio in ratios.items():
                self.trace.add_measure(name, evidence.t_us, ratio / self._limits.get(name, 1))

    def _close_window(self, changes: list[Verdict]) -> list[Verdict]:
        if self._monitor.due:
            features, evidence = self._features, self._evidence
            lib.fg_monitor_close(self._monitor, self._core_verdict.baselines, features)
            if self._on_features:
                self._on_features(features.t_us / 1e6, self._values)
            lib.fg_check(features, evidence)
            score = self._score(features.values) if self._score else None
            if score is not None:
                lib.fg_evidence_add_score(evidence, score)
            self._weigh(RECEIVER, evidence, changes)
            if self.trace:
                self.trace.add_window(features, evidence, score)
        return changes

    def _weigh(self, source: int, evidence: Any, changes: list[Verdict]) -> None:
        # While a live source is paused, the verdict's time goes on without it.
        lag_us = self._core_verdict.t_us - evidence.t_us - self._offsets_us[source]
        self._offsets_us[source] += lag_us if lag_us > MAX_LAG_US else 0
        evidence.t_us += self._offsets_us[source]
        # A file shows a gap only at its far end, but trust lapsed near its start.
        stale_us = self._judge.evidence_us + lib.FG_STALE_US
        if stale_us <= evidence.t_us:
            changes += self.wait(stale_us)
        lib.fg_judge_weigh(self._judge, evidence)
        self.judgements[source] += 1
        self._ever_active |= self._core_verdict.active
        self._note(changes)

    def _note(self, changes: list[Verdict]) -> list[Verdict]:
        core = self._core_verdict
        # Within one state, only a reason that has not been given yet is news.
        state, given = self._told
        lacking = self._lack and self._lack != self.verdict.lack
        if (
            core.state != state
            or core.reasons & ~given
            or (lacking and state == lib.FG_STATE_UNKNOWN)
        ):
            self._told = (core.state, core.reasons | (given if core.state == state else 0))
            lack = None
            if core.state == lib.FG_STATE_UNKNOWN:
                lack = self._lack or (None if core.active else STALE_REASON)
            self.verdict = Verdict(
                core.t_us / 1e6, STATES[core.state], checks_in(core.reasons), lack
            )
            changes.append(self.verdict)
        return changes
