"""What a spoofer transmits."""

import numpy as np

from fixguard_hil.arrivals import COUNTERFEIT, RAD_PER_M, STEP_S, Arrivals, ramp
from fixguard_hil.scenario import Attack


def counterfeit(
    rng: np.random.Generator, attack: Attack, zenith_dbhz: float, out: Arrivals
) -> None:
    t_s = out.t_s
    onset = int(np.searchsorted(t_s, attack.start_s))
    rows = rng.permutation(len(out.range_m))[: attack.satellites]
    each = (len(rows), 1)
    rise = ramp(t_s, attack.start_s, attack.ramp_s)

    pulling_s = (t_s - attack.start_s - attack.pull_off_after_s).clip(0)
    speed_m_s = np.minimum(pulling_s * attack.pull_acceleration_m_s2, attack.pull_rate_m_s)
    pull_m = (np.cumsum(speed_m_s) - speed_m_s / 2) * STEP_S
    bearing_rad = np.radians(
        rng.uniform(0, 360) if attack.bearing_deg is None else attack.bearing_deg
    )
    heading = np.array([np.sin(bearing_rad), np.cos(bearing_rad), 0, 0])
    clock = np.array([0, 0, 0, 1])
    pushed = heading if attack.pushes_position else clock * rng.choice([-1, 1])
    false_m = pull_m[:, None] * pushed + attack.jump_m * heading + attack.delay_m * clock
    if not attack.follows_vehicle:
        false_m[:, :3] -= out.track_m - out.track_m[onset]
    out.false_m[:] = false_m * (rise > 0)[:, None]
    late_m = false_m[:, 3] - np.einsum("stk,tk->st", out.direction[rows], false_m[:, :3])

    authentic = out.amplitude[rows, 0]
    if attack.carrier_aligned:
        # Adding -2A cos(theta) at phase theta keeps the sum's magnitude while it turns half round.
        turn_rad = np.pi / 2 * (1 + rise)
        amplitude = -2 * authentic * np.cos(turn_rad) * (rise > 0)
        phase_rad = out.phase_rad[rows, 0] + turn_rad
        error_m = np.zeros(each)
    else:
        error_hz = rng.normal(0, attack.frequency_error_hz, each)
        phase_rad = 2 * np.pi * (rng.uniform(size=each) + error_hz * (t_s - attack.start_s))
        # It copies the power of each signal as it was when it began.
        level = 10 ** (zenith_dbhz / 20) if attack.flat_power else authentic[:, onset, None]
        amplitude = level * 10 ** ((attack.advantage_db + rng.normal(0, 0.3, each)) / 20) * rise
        error_m = rng.normal(0, attack.alignment_m, each)
    out.amplitude[rows, COUNTERFEIT] = amplitude
    out.delay_m[rows, COUNTERFEIT] += error_m + late_m
    out.phase_rad[rows, COUNTERFEIT] = phase_rad + (0 if attack.code_only else late_m * RAD_PER_M)
    out.amplitude[rows, :COUNTERFEIT] *= 1 - rise * (1 - 10 ** (-attack.authentic_loss_db / 20))
    out.noise[:] += rise**2 * (10 ** (attack.noise_rise_db / 10) - 1)
    if attack.estimates_bits:
        # Its running sum is a random walk with drift, which last crosses zero at chi-squared over
        # twice the C/N0 and is wrong for an evenly distributed share of that time.
        shape = authentic.shape
        wrong_s = rng.standard_normal(shape) ** 2 * rng.uniform(size=shape) / (2 * authentic**2)
        out.wrong_s[rows] = np.minimum(wrong_s, STEP_S / 2)
