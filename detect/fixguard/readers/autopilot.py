"""What the readers of MAVLink, DataFlash and ULog share: the boot clock, and making batches."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fixguard.motion.samples import Reboot, Sample, Text
from fixguard.observations import REPORT, SIGNAL, Batch, Records, Stamp

# One stream's stamps never run back, but a slow sensor's may be repeated.
REBOOT_STEP_S = 1.0
NO_REPORTS = np.zeros(0, REPORT)
NO_SIGNALS = np.zeros(0, SIGNAL)
MAX_VALUE = 1e13  # Beyond any sensor, and beyond UTC in seconds.


def ground_velocity(speed_m_s: float, course_deg: float) -> tuple[float, float]:
    course_rad = math.radians(course_deg) if math.isfinite(course_deg) else math.nan
    return speed_m_s * math.cos(course_rad), speed_m_s * math.sin(course_rad)


class Collector:
    """Gathers one autopilot's observations in order, on its boot clock carried across reboots."""

    def __init__(self) -> None:
        self.now_s = 0.0
        self.boot_s: float | None = None
        self.reboots = 0
        self._offset_s = 0.0
        self._stamps_s: dict[object, float] = {}
        self._samples: list[Sample] = []
        self._batches: list[Batch] = []

    def place(self, boot_s: float) -> float:
        """For a stamp that may be old or frozen, and so says nothing of the present."""
        return boot_s + self._offset_s

    def tick(self, stream: object, boot_s: float) -> float:
        """For a stamp that was the present when it was written."""
        if self.boot_s is None or boot_s < self._stamps_s.get(stream, 0.0) - REBOOT_STEP_S:
            if self.boot_s is not None:
                self.reboots += 1
                self._samples.append(Reboot(self.now_s))
            self._stamps_s.clear()
            self._offset_s = self.now_s - boot_s
            self.boot_s = boot_s
        self._stamps_s[stream] = boot_s
        if boot_s > self.boot_s:
            self.boot_s = boot_s
            self.now_s = boot_s + self._offset_s
        return boot_s + self._offset_s

    def add(self, sample: Sample) -> None:
        """A sample that holds NaN or nonsense is absent."""
        numbers: tuple[Any, ...] = sample
        if sum(map(abs, filter(None, numbers))) < MAX_VALUE:
            self._samples.append(sample)

    def say(self, text: bytes) -> None:
        self._samples.append(Text(self.now_s, text.split(b"\0")[0].decode(errors="replace")))

    def report(self, signals: Records = NO_SIGNALS) -> Records:
        """A new report for the core, to be filled in."""
        reports = np.zeros(1, REPORT)
        reports["stamp"] = Stamp.PLACED
        reports["t_us"] = round(self.now_s * 1e6)
        reports["signal_count"] = len(signals)
        self._batches.append(Batch(reports, signals, self._samples))
        self._samples = []
        return reports

    def take(self) -> Iterator[Batch]:
        if self._samples:
            self._batches.append(Batch(NO_REPORTS, NO_SIGNALS, self._samples))
        batches, self._batches, self._samples = self._batches, [], []
        return iter(batches)
