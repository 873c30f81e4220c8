"""The score above which a model keeps to a budget of false alarms."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float64]

# As fg_verdict.c weighs the model: a flag raises the alarm if one of the last three had one.
RUN_WINDOWS = 3
EPISODE_S = 20.0  # About how long a turn, a reflection or an obstruction lasts.
TAIL_EPISODES = 20
# One flag alone makes the verdict `suspect`, which costs attention but not the aircraft.
SUSPECTS_PER_ALARM = 30


@dataclass(frozen=True)
class FalseAlarms:
    rate: float
    per_hour: bool  # Otherwise a share of the harmless rows.

    def __str__(self) -> str:
        return f"{self.rate:g} per hour" if self.per_hour else f"{self.rate * 100:g}% of rows"


def alarm_levels(scores: Scores, recording: NDArray[np.int64]) -> Scores:
    """For each window, the threshold below which the model alone would raise the alarm there."""
    earlier = np.full(len(scores), -np.inf)
    for back in range(1, RUN_WINDOWS + 1):
        same = recording[back:] == recording[:-back]
        earlier[back:] = np.maximum(earlier[back:], np.where(same, scores[:-back], -np.inf))
    levels: Scores = np.minimum(scores, earlier)
    return levels


def _starts(recording: NDArray[np.int64], period: Scores) -> NDArray[np.int64]:
    return np.flatnonzero(np.append(True, (np.diff(recording) != 0) | (np.diff(period) != 0)))


def per_second(recording: NDArray[np.int64], t_s: Scores) -> NDArray[np.int64]:
    """The first row of each second: a table has many in one. Windows end near whole seconds."""
    return _starts(recording, np.floor(t_s + 0.25))


def episode_peaks(values: Scores, recording: NDArray[np.int64], t_s: Scores) -> Scores:
    return np.maximum.reduceat(values, _starts(recording, t_s // EPISODE_S))


def rare_level(peaks: Scores, allowed: float) -> float:
    """The level that `allowed` of such peaks would pass, where that may be far fewer than one.

    Flight has more hours than any data set, so the highest peaks are continued as an exponential
    tail. The result is never below what the peaks themselves show.
    """
    highest = np.sort(peaks[np.isfinite(peaks)])[::-1]
    if allowed >= len(highest):
        return -math.inf
    seen = float(highest[int(allowed)])
    count = min(TAIL_EPISODES, len(highest) // 2)
    if allowed >= count:
        return seen
    spread = float(np.mean(highest[:count] - highest[count]))
    return max(seen, float(highest[count]) + spread * math.log(count / allowed))


def threshold(
    scores: Scores, recording: NDArray[np.int64], t_s: Scores, budget: FalseAlarms
) -> float:
    """From harmless rows' scores. Never below zero, where the model itself leans to harmless."""
    if not budget.per_hour:
        return max(float(np.quantile(scores, 1 - budget.rate, method="higher")), 0.0)
    seconds = per_second(recording, t_s)
    scores, recording, t_s = np.maximum.reduceat(scores, seconds), recording[seconds], t_s[seconds]
    allowed = budget.rate * len(seconds) / 3600
    return max(
        rare_level(episode_peaks(alarm_levels(scores, recording), recording, t_s), allowed),
        rare_level(episode_peaks(scores, recording, t_s), allowed * SUSPECTS_PER_ALARM),
        0.0,
    )
