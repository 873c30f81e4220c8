"""Adds attacks to real recordings. Only GNSS changes: the vehicle flies on as it did."""

import cmath
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from fixguard.detector import Detector
from fixguard.model import Model
from fixguard.motion.samples import Armed, Fix, GnssTime, Sample
from fixguard.motion.track import offset_m
from fixguard.observations import (
    MAX_MAGNITUDE,
    REPORT,
    SIGNAL,
    Band,
    Batch,
    Records,
    ReportHas,
    SignalHas,
    System,
    join,
)
from fixguard.readers.autopilot import NO_REPORTS, NO_SIGNALS
from fixguard.verdict import State
from fixguard_hil.gps.codes import CHIP_M
from fixguard_hil.gps.orbits import Floats

WITHIN_S = 10.0
PAST_S = 30.0  # All that the motion checks remember.
EARLIEST_S = 5.0
BAND_DB_HZ = 63.0  # The C/A code's main lobe.
REFERENCE_S = 10.0


class Kind(StrEnum):
    JUMP = "jump"  # Metres.
    POSITION_DRIFT = "position drift"  # Metres a second that the velocity does not show.
    VELOCITY_STEP = "velocity step"  # Metres a second, with the position to match.
    VELOCITY_RAMP = "velocity ramp"  # Metres a second, each second, with the position to match.
    HEIGHT_DRIFT = "height drift"  # Metres a second.
    TIME_JUMP = "time jump"  # Seconds.


@dataclass(frozen=True)
class Injection:
    kind: Kind
    start_s: float
    size: float
    bearing_deg: float = 0.0
    receivers: tuple[int, ...] = (0, 1)

    def apply(self, sample: Sample) -> Sample:
        elapsed_s = sample.t_s - self.start_s
        if elapsed_s < 0:
            return sample
        if isinstance(sample, GnssTime) and self.kind is Kind.TIME_JUMP:
            return sample._replace(gnss_s=sample.gnss_s + self.size)
        if isinstance(sample, Fix) and sample.receiver in self.receivers:
            return self._move(sample, elapsed_s)
        return sample

    def _move(self, fix: Fix, elapsed_s: float) -> Fix:
        if self.kind is Kind.HEIGHT_DRIFT:
            return fix._replace(height_m=fix.height_m + self.size * elapsed_s)
        distance, speed = {
            Kind.JUMP: (1, 0),
            Kind.POSITION_DRIFT: (elapsed_s, 0),
            Kind.VELOCITY_STEP: (elapsed_s, 1),
            Kind.VELOCITY_RAMP: (elapsed_s**2 / 2, elapsed_s),
        }.get(self.kind, (0, 0))
        push = cmath.rect(self.size, math.radians(self.bearing_deg))
        near = fix._replace(
            latitude_deg=fix.latitude_deg + 1e-4, longitude_deg=fix.longitude_deg + 1e-4
        )
        degree_m = offset_m(fix, near) * 1e4
        return fix._replace(
            latitude_deg=fix.latitude_deg + push.real * distance / degree_m.real,
            longitude_deg=fix.longitude_deg + push.imag * distance / degree_m.imag,
            north_m_s=None if fix.north_m_s is None else fix.north_m_s + push.real * speed,
            east_m_s=None if fix.east_m_s is None else fix.east_m_s + push.imag * speed,
        )


def inject(batches: Iterable[Batch], injection: Injection) -> Iterator[Batch]:
    for batch in batches:
        yield replace(batch, motion=[injection.apply(sample) for sample in batch.motion])


def spread(
    samples: list[Sample], kind: Kind, size: float, count: int, *, armed_only: bool = True
) -> list[Injection]:
    """Attacks from every bearing, at times spread over all that the flight has with a 3D fix."""
    armed, times_s = True, []
    for sample in samples:
        armed = sample.armed if isinstance(sample, Armed) else armed
        if isinstance(sample, Fix) and sample.fix_type >= 3 and (armed or not armed_only):
            times_s.append(sample.t_s)
    t_s = np.array(times_s)
    stretches = np.split(t_s, np.flatnonzero(np.diff(t_s) > 3) + 1)
    room = np.concatenate(
        [t[(t >= t[0] + EARLIEST_S) & (t <= t[-1] - WITHIN_S)] for t in stretches if len(t)]
        or [t_s]
    )
    picks = np.linspace(0, len(room) - 1, count if len(room) else 0).astype(int)
    return [
        Injection(kind, float(t) - 0.05, size * (-1) ** number, number * 360 / math.pi)
        for number, t in enumerate(room[picks])
    ]


def found(samples: list[Sample], injection: Injection, model: Model | None = None) -> bool:
    """Whether it raises the alarm within WITHIN_S."""
    start_s = injection.start_s
    near = [
        sample
        for sample in samples
        if (start_s - PAST_S <= sample.t_s or isinstance(sample, Armed))
        and sample.t_s <= start_s + WITHIN_S
    ]
    detector = Detector(model)
    [batch] = inject([Batch(NO_REPORTS, NO_SIGNALS, near)], injection)
    alarms = [event for event in detector.observe(batch) if event.state is State.SPOOFED]
    return bool(alarms) and alarms[0].t_s >= start_s


def excerpt(batches: Iterable[Batch], from_s: float, to_s: float) -> Batch:
    """A copy of the receiver's observations in that time, its signals in the reports' order."""
    reports, signals = [NO_REPORTS], [NO_SIGNALS]
    for batch in (batch for batch in batches if len(batch.reports)):
        t_s = batch.reports["t_us"] / 1e6
        part = batch.reports.take(np.flatnonzero((t_s >= from_s) & (t_s < to_s)))
        counts = part["signal_count"].astype(np.int64)
        starts = np.repeat(part["first_signal"] - (counts.cumsum() - counts), counts)
        reports.append(part)
        signals.append(batch.signals.take(starts + np.arange(len(starts))))
    joined = join(reports, REPORT)
    joined["first_signal"] = joined["signal_count"].cumsum() - joined["signal_count"]
    return Batch(joined, join(signals, SIGNAL))


def _peak(chips: Floats) -> Floats:
    return (1 - np.abs(chips)).clip(0)


def _has(records: Records, flag: int) -> NDArray[np.bool_]:
    has: NDArray[np.bool_] = records["present"] & int(flag) != 0
    return has


@dataclass(frozen=True)
class Takeover:
    """A counterfeit of each L1 signal, which starts on the authentic peak and then leaves it.

    The two add as phasors under the receiver's own recorded noise, and its code loop follows the
    sum. The solution is left as it was, and complex taps are dropped.
    """

    start_s: float
    ramp_s: float
    advantage_db: float
    frequency_error_hz: float
    pull_off_after_s: float
    pull_rate_m_s: float
    code_only: bool = False
    level: bool = False  # All at one power, above the best satellite's, as a simulator sends them.
    gps_only: bool = False
    seed: int = 0

    @classmethod
    def draw(cls, start_s: float, rng: np.random.Generator) -> "Takeover":
        locked, ramp_s = rng.random() < 0.5, rng.uniform(0.5, 5)
        return cls(
            start_s,
            ramp_s,
            advantage_db=rng.uniform(0.4, 3) if rng.random() < 0.5 else rng.uniform(3, 10),
            frequency_error_hz=rng.uniform(0.005, 0.06) if locked else rng.uniform(0.5, 10),
            pull_off_after_s=ramp_s + rng.uniform(1, 10),
            pull_rate_m_s=rng.uniform(1, 15),
            code_only=locked and rng.random() < 0.5,
            level=rng.random() < 0.3,
            gps_only=rng.random() < 0.5,
            seed=int(rng.integers(2**32)),
        )

    @property
    def name(self) -> str:
        return (
            "level power" if self.level else "matched" if self.advantage_db < 3 else "overpowered"
        )

    def apply(self, batch: Batch) -> None:
        """Changes an `excerpt` in place."""
        reports, signals = batch.reports, batch.signals
        report_s = reports["t_us"] / 1e6 - self.start_s
        elapsed_s = np.repeat(report_s, reports["signal_count"])
        forged = (signals["band"] == Band.L1) & _has(signals, SignalHas.CN0)
        forged &= (signals["system"] == System.GPS) | (not self.gps_only)
        before = forged & (elapsed_s < 0) & (elapsed_s >= -REFERENCE_S)
        key = signals["system"].astype(np.int64) * 256 + signals["satellite"]
        pasts = {k: signals[before & (key == k)] for k in np.unique(key[before])}
        levels_db = {k: float(np.median(past["cn0_dbhz_q8"])) / 256 for k, past in pasts.items()}
        rng = np.random.default_rng(self.seed)
        added = 0.0
        for k, past in pasts.items():
            over_db = self.advantage_db + self.level * (max(levels_db.values()) - levels_db[k])
            rows = np.flatnonzero(forged & (key == k) & (elapsed_s >= 0))
            signals[rows] = self._forge(signals.take(rows), past, elapsed_s[rows], over_db, rng)
            added += 10 ** ((levels_db[k] + over_db - BAND_DB_HZ) / 10)
        rise_db = 10 * np.log10(1 + added * (report_s / self.ramp_s).clip(0, 1) ** 2)
        reports["power_db_q8"] += (rise_db * 256 * _has(reports, ReportHas.POWER)).astype(np.int16)

    def _forge(
        self,
        now: Records,
        past: Records,
        elapsed_s: Floats,
        over_db: float,
        rng: np.random.Generator,
    ) -> Records:
        amplitude = 10 ** (over_db / 20) * (elapsed_s / self.ramp_s).clip(max=1)
        beat_hz = rng.normal(0, self.frequency_error_hz)
        phase = rng.uniform(0, math.tau) + math.tau * beat_hz * elapsed_s
        apart = self.pull_rate_m_s * (elapsed_s - self.pull_off_after_s).clip(0) / CHIP_M
        prompt = float(np.median(past["prompt"]))
        sides = float(np.median(past["early"]) + np.median(past["late"])) / 2
        spacing = min(max(1 - sides / prompt, 0.05), 0.5) if prompt else 0.1

        def magnitude(chips: Floats, coherence: float = 1.0) -> Floats:
            real, false = _peak(chips), amplitude * _peak(chips - apart)
            power = real**2 + false**2 + 2 * real * false * np.cos(phase) * coherence
            size: Floats = np.sqrt(power.clip(1e-2))
            return size

        # Over a second, which the code loop and C/N0 take to respond, a quick beat averages out.
        slow = float(np.sinc(beat_hz))
        tracked = apart.copy()
        for _ in range(12):
            early, late = (magnitude(tracked + side * spacing, slow) for side in (-1, 1))
            tracked += 0.5 * (1 - spacing) * (late - early) / (late + early)

        for field, chips in (("early", -spacing), ("prompt", 0), ("late", spacing)):
            change = prompt * (magnitude(tracked + chips) - (1 - abs(chips)))
            now[field] = (now[field] + change).clip(0, MAX_MAGNITUDE)
        cn0_q8 = now["cn0_dbhz_q8"] + 20 * 256 * np.log10(magnitude(tracked, slow))
        step_q8 = 1 if (past["cn0_dbhz_q8"] % 256).any() else 256  # Most report whole decibels.
        now["cn0_dbhz_q8"] = (np.rint(cn0_q8 / step_q8) * step_q8).clip(256, 80 * 256)
        now["range_mm"] += (tracked * CHIP_M * 1000).astype(np.int64)
        if not self.code_only:
            now["carrier_mm"] += (apart * CHIP_M * 1000).astype(np.int64)
            now["range_rate_mm_s"] += (apart > 0) * np.int32(self.pull_rate_m_s * 1000)
        now["present"] &= np.uint8(0xFF ^ SignalHas.TAPS)
        return now
