"""Fits the motion checks' limits to one vehicle's clean flights."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fixguard.motion.monitor import MotionMonitor
from fixguard.motion.samples import Reboot, Sample
from fixguard_train.thresholds import EPISODE_S, Scores, episode_peaks, rare_level

Peaks = dict[str, Scores]  # By check: the worst residual over its limit, in each episode.

CHECKS = ("position", "imu", "barometer", "second_gnss", "optical_flow", "visual_odometry")
# The limits also allow for skies and weather that a few flights have not met.
TIGHTEST, WIDEST = 0.5, 4.0
MIN_FLIGHTS = 3
MIN_FLOWN_S = 600.0
# Limits at 1.2 times the worst seen have been found to alarm on a quarter of new flights.
TIGHT_MARGIN, WIDE_MARGIN = 2.0, 1.25


@dataclass(frozen=True)
class Limit:
    check: str
    factor: float  # On the stock limit.
    worst: float  # In the clean flights, as a share of the stock limit.
    flights: int
    flown_s: float


def motion_peaks(samples: Iterable[Sample]) -> Peaks:
    monitor, series = MotionMonitor(), defaultdict(list)
    for sample in samples:
        if isinstance(sample, Reboot):
            monitor = MotionMonitor(armed=False)
        for check, ratio in (monitor.add(sample) or {}).items():
            # Time on the ground shows nothing of how tight a limit can be in the air.
            if check in CHECKS and (monitor.armed or ratio > TIGHTEST):
                series[check].append((ratio, sample.t_s))
    return {
        check: episode_peaks(ratios, np.zeros(len(t_s), np.int64), t_s)
        for check, points in series.items()
        for ratios, t_s in [np.array(points).T]
    }


def _tight(flights: list[Scores], per_hour: float) -> float:
    peaks = np.concatenate(flights)
    allowed = per_hour / len(CHECKS) * len(peaks) * EPISODE_S / 3600
    return max(rare_level(peaks, allowed), TIGHT_MARGIN * float(peaks.max()), TIGHTEST)


def calibrate(everything: list[Peaks], per_hour: float) -> list[Limit]:
    """A limit tightens only if each flight passes the one that the other flights give. It widens
    if the flights come close to the stock one."""
    limits = []
    for check in CHECKS:
        if not (flights := [peaks[check] for peaks in everything if check in peaks]):
            continue
        worst, flown_s = max(float(f.max()) for f in flights), sum(map(len, flights)) * EPISODE_S
        factor = min(max(WIDE_MARGIN * worst, 1.0), WIDEST)
        if (
            len(flights) >= MIN_FLIGHTS
            and flown_s >= MIN_FLOWN_S
            and all(
                flight.max() < _tight(flights[:at] + flights[at + 1 :], per_hour)
                for at, flight in enumerate(flights)
            )
        ):
            factor = min(factor, _tight(flights, per_hour))
        limits.append(Limit(check, round(factor, 2), round(worst, 2), len(flights), flown_s))
    return limits
