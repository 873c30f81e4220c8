"""What a spoofer transmits."""

import numpy as np

from fixguard_hil.arrivals import COUNTERFEIT, DIRECT, RAD_PER_M, STEP_S, Arrivals, ramp
from fixguard_hil.scenario import Attack


def counterfeit(
    rng: np.random.Generator, attack: Attack, zenith_dbhz: float, out: Arrivals
) -> None:
    t_s = out.t_s
    onset = int(np.searchsorted(t_s, attack.start_s))
    rows = rng.permutation(len(out.range_m))[: attack.satellites]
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
    out.noise[:] += rise**2 * (10 ** (attack.noise_rise_db / 10) - 1)

    turns, error_hz, over_db, error_m = np.zeros((4, len(rows)))
    if not attack.carrier_aligned:
        error_hz = rng.normal(0, attack.frequency_error_hz, len(rows))
        turns = rng.uniform(size=len(rows))
        over_db = attack.advantage_db + rng.normal(0, 0.3, len(rows))
        error_m = rng.normal(0, attack.alignment_m, len(rows))
    gains = 10 ** (over_db / 20)
    left = 1 - rise * (1 - 10 ** (-attack.authentic_loss_db / 20))
    # The spoofer's running sum is a random walk with drift, which last crosses zero at chi-squared
    # over twice the C/N0 and is wrong for an evenly distributed share of that time.
    for row in rows if attack.estimates_bits else ():
        out.wrong_s[row] = rng.standard_normal(len(t_s)) ** 2

    # One satellite at a time: an hour of all at once would take 100 MB more.
    for at, row in enumerate(rows):
        authentic = out.amplitude[row, DIRECT]
        if attack.carrier_aligned:
            # Adding -2A cos(theta) at phase theta turns the sum half round at constant magnitude.
            turn_rad = np.pi / 2 * (1 + rise)
            amplitude = -2 * authentic * np.cos(turn_rad) * (rise > 0)
            phase_rad = out.phase_rad[row, DIRECT] + turn_rad
        else:
            phase_rad = 2 * np.pi * (turns[at] + error_hz[at] * (t_s - attack.start_s))
            # It copies the power of each signal as it was when it began.
            level = 10 ** (zenith_dbhz / 20) if attack.flat_power else authentic[onset]
            amplitude = level * gains[at] * rise
        late_m = false_m[:, 3] - np.einsum("tk,tk->t", out.direction[row], false_m[:, :3])
        if not attack.code_only:
            phase_rad += late_m * RAD_PER_M
        if attack.estimates_bits:
            wrong_s = out.wrong_s[row] * rng.uniform(size=len(t_s)) / (2 * authentic**2)
            out.wrong_s[row] = np.minimum(wrong_s, STEP_S / 2)
        out.amplitude[row, COUNTERFEIT] = amplitude
        out.delay_m[row, COUNTERFEIT] += error_m[at] + late_m
        out.phase_rad[row, COUNTERFEIT] = phase_rad
        out.amplitude[row, :COUNTERFEIT] *= left
