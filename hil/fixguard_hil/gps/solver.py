"""Position, velocity and time from ranges, by weighted least squares."""

import math

import numpy as np
from numba import njit

from fixguard.observations import LIGHT_M_S, Records
from fixguard_hil.epochs import Epochs
from fixguard_hil.gps.atmosphere import Ionosphere, ionosphere_m, troposphere_m
from fixguard_hil.gps.earth import dot, enu_axes, look_angles, to_geodetic
from fixguard_hil.gps.orbits import Floats, line_of_sight, satellite_state

MASK_RAD = math.radians(5)
# Orbit, atmosphere and multipath. Towards the horizon the path through the air lengthens, and the
# antenna favours the direct signal less over its reflection: each as one over the elevation's sine.
ZENITH_SIGMA_M = 0.8
THERMAL_M2_HZ = 10_000.0  # Over C/N0, the variance of the code loop.
OUTLIER_SIGMAS = 6.0
MIN_TO_EXCLUDE = 6  # Five ranges show that one is wrong, but not which.
NEAR_M = 1000.0  # Until a step is this short, the site is too rough for elevations.
SETTLED_M = 10.0  # A step this short leaves an error of millimetres.
WORST_ACCURACY_M = 10_000.0  # Ranges that disagree so much are wrong by whole code periods.
MAX_STEPS = 24
# The columns of a fit's rows, after the four of its geometry.
MISFIT, RATE_MISFIT, WEIGHT = 4, 5, 6


@njit(cache=True, error_model="numpy")
def _fit(rows: Floats, system: Floats) -> None:
    """Leaves the covariance in `system`'s first four columns, and the two answers after it."""
    for i in range(4):
        for j in range(6):
            system[i, j] = 0.0
            for row in range(len(rows)):
                if rows[row, WEIGHT] > 0:
                    system[i, j] += rows[row, WEIGHT] * rows[row, i] * rows[row, j]
    for pivot in range(4):  # Gauss-Jordan, in place.
        scale = 1 / system[pivot, pivot]
        system[pivot, pivot] = 1.0
        for j in range(6):
            system[pivot, j] *= scale
        for i in range(4):
            if i != pivot:
                factor = system[i, pivot]
                system[i, pivot] = 0.0
                for j in range(6):
                    system[i, j] -= factor * system[pivot, j]


@njit(cache=True, error_model="numpy")
def _misfits(rows: Floats, system: Floats) -> tuple[float, int]:
    """The weighted sum of squared residuals, and the row of the worst outlier or -1."""
    total, worst, worst_row = 0.0, OUTLIER_SIGMAS * OUTLIER_SIGMAS, -1
    for row in range(len(rows)):
        if rows[row, WEIGHT] > 0:
            residual_m, variance_m2 = rows[row, MISFIT], 1 / rows[row, WEIGHT]
            for i in range(4):
                residual_m -= rows[row, i] * system[i, 4]
                for j in range(4):
                    variance_m2 -= rows[row, i] * system[i, j] * rows[row, j]
            total += residual_m * residual_m * rows[row, WEIGHT]
            if residual_m * residual_m > worst * variance_m2 > 0:
                worst, worst_row = residual_m * residual_m / variance_m2, row
    return total, worst_row


@njit(cache=True, error_model="numpy")
def _linearise(
    tow_s: float,
    channels: Records,
    orbits: Records,
    model: Ionosphere,
    guess: Floats,
    near: bool,
    rows: Floats,
) -> int:
    """Fills a row for each channel, with no weight if it is unusable, and counts the usable."""
    receiver_m = (guess[0], guess[1], guess[2])
    site = to_geodetic(*receiver_m)
    axes = enu_axes(site[0], site[1])
    used = 0
    for row in range(len(channels)):
        channel = channels[row]
        orbit = orbits[channel["prn"]]
        rows[row, WEIGHT] = 0.0
        if orbit["prn"] == 0 or math.isnan(channel["range_m"] + channel["range_rate_m_s"]):
            continue
        sent_s = tow_s - channel["range_m"] / LIGHT_M_S - orbit["af0"]
        position_m, velocity_m_s, clock_m, drift_m_s = satellite_state(orbit, sent_s)
        path_m, direction = line_of_sight(position_m, receiver_m)
        variance_m2 = THERMAL_M2_HZ * 10.0 ** (-channel["cn0_dbhz"] / 10)
        if near:
            elevation, azimuth = look_angles(axes, direction)
            channel["elevation_deg"] = math.degrees(elevation)
            channel["azimuth_deg"] = math.degrees(azimuth)
            if elevation < MASK_RAD:
                continue
            path_m += ionosphere_m(model, site, elevation, azimuth, tow_s)
            path_m += troposphere_m(site[2], elevation)
            sigma_m = ZENITH_SIGMA_M / math.sin(elevation) ** 2
            variance_m2 += sigma_m * sigma_m
        if orbit["health"] == 0 and variance_m2 > 0:
            for axis in range(3):
                rows[row, axis] = -direction[axis]
            rows[row, 3] = 1.0
            rows[row, MISFIT] = channel["range_m"] + clock_m - path_m - guess[3]
            rate_m_s = dot(velocity_m_s, direction) - drift_m_s
            rows[row, RATE_MISFIT] = channel["range_rate_m_s"] - rate_m_s
            rows[row, WEIGHT] = 1 / variance_m2
            used += 1
    return used


@njit(cache=True, nogil=True, error_model="numpy")
def _solve(
    heads: Records,
    channels: Records,
    orbits: Records,
    model: Ionosphere,
    guess: Floats,
    rows: Floats,
    system: Floats,
) -> None:
    for epoch in range(len(heads)):
        head = heads[epoch]
        if not head["solved"]:
            continue
        head["satellites"] = 0
        near = guess[0] != 0
        for _ in range(MAX_STEPS):
            used = _linearise(head["tow_s"], channels[epoch], orbits, model, guess, near, rows)
            if used < 4:
                if not near:
                    break
                near = False  # The mask may be that of a place which the signals have left.
                continue
            while True:
                _fit(rows, system)
                step = (system[0, 4], system[1, 4], system[2, 4])
                step_m = math.sqrt(dot(step, step))
                misfit, outlier = _misfits(rows, system)
                if outlier < 0 or used < MIN_TO_EXCLUDE or not near:
                    break
                rows[outlier, WEIGHT] = 0.0
                used -= 1
            for axis in range(4):
                guess[axis] += system[axis, 4]
            if near and step_m < SETTLED_M:
                variance_m2 = system[0, 0] + system[1, 1] + system[2, 2]
                accuracy_m = math.sqrt(variance_m2 * max(misfit / max(used - 4, 1), 1.0))
                if not accuracy_m < WORST_ACCURACY_M:
                    break
                head["accuracy_m"], head["satellites"] = accuracy_m, used
                for axis in range(3):
                    head["ecef_m"][axis], head["velocity_m_s"][axis] = guess[axis], system[axis, 5]
                head["clock_bias_m"], head["clock_drift_m_s"] = guess[3], system[3, 5]
                break
            near = near or step_m < NEAR_M
        if head["satellites"] == 0:
            for axis in range(4):
                guess[axis] = 0.0


def solve(epochs: Epochs, orbits: Records, model: Ionosphere, guess: Floats) -> None:
    """Fills in the fix, elevations and azimuths of each epoch that is marked `solved`.

    `orbits` has a record for every PRN, zero included. `guess` carries position and clock bias
    from one fix to the next; it starts as four zeros.
    """
    rows = np.zeros((epochs.channels.shape[1], WEIGHT + 1))
    _solve(epochs.heads, epochs.channels, orbits, model, guess, rows, np.zeros((4, 6)))
