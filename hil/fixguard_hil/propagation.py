"""A scenario as the signals that reach the antenna: the truth, which no detector ever sees."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from fixguard.observations import L1_WAVELENGTH_M
from fixguard.readers.gnss_sdr import CHIP_RATE_HZ
from fixguard_hil.constellation import Floats, Sky, random_sky
from fixguard_hil.scenario import (
    Attack,
    Banking,
    GainStep,
    Jamming,
    Multipath,
    Obstruction,
    Scenario,
)

STEP_MS = 20
STEP_S = STEP_MS / 1000
DIRECT, REFLECTED, COUNTERFEIT = range(3)
RAD_PER_M = 2 * np.pi / L1_WAVELENGTH_M
PULL_ACCELERATION_S = 4.0  # The pull-off reaches its rate gently, so that the loops follow.


@dataclass(frozen=True)
class Arrivals:
    """Sampled every STEP_MS. The three path arrays are by satellite, path and time."""

    sky: Sky
    range_m: Floats  # Of the direct path, with the receiver's clock error.
    amplitude: Floats  # Squared, it is C/N0 in hertz against the thermal noise.
    delay_m: Floats  # Of the code, behind the direct path's.
    phase_rad: Floats
    noise: Floats  # Over time: noise density, with thermal noise as one.
    gain: Floats


def _wander(rng: np.random.Generator, shape: tuple[int, ...], scale_s: float) -> Floats:
    """Smooth noise of unit variance along the last axis."""
    per_knot = round(scale_s / STEP_S / 4)
    knots = rng.standard_normal((*shape[:-1], shape[-1] // per_knot + 34))
    smooth = gaussian_filter1d(knots, 4.0)[..., 16:] * np.sqrt(8 * np.sqrt(np.pi))
    knot, part = np.divmod(np.arange(shape[-1]), per_knot)
    values: Floats = smooth[..., knot] + np.diff(smooth)[..., knot] * (part / per_knot)
    return values


def _ramp(t_s: Floats, start_s: float, length_s: float) -> Floats:
    return np.clip((t_s - start_s) / max(length_s, STEP_S), 0, 1)


def _pulse(t_s: Floats, start_s: float, duration_s: float, edge_s: float) -> Floats:
    return _ramp(t_s, start_s, edge_s) - _ramp(t_s, start_s + duration_s, edge_s)


def _track_m(rng: np.random.Generator, t_s: Floats, speed_m_s: float) -> Floats:
    heading_rad = rng.uniform(0, 2 * np.pi) + 1.5 * _wander(rng, t_s.shape, 8.0)
    velocity = np.stack([np.sin(heading_rad), np.cos(heading_rad), 0 * t_s], axis=-1) * speed_m_s
    return np.cumsum(velocity * STEP_S, axis=0, dtype=np.float64)


def _cn0_dbhz(rng: np.random.Generator, scenario: Scenario, sky: Sky, t_s: Floats) -> Floats:
    receiver = scenario.receiver
    count = len(sky.prns)
    height = sky.direction[..., 2]  # The sine of the elevation over the antenna's own horizon.
    loss_db = np.zeros(height.shape)
    for event in scenario.events:
        if isinstance(event, Banking):
            pulse = _pulse(t_s, event.start_s, event.duration_s, rng.uniform(0.3, 2))
            tilt_rad = np.radians(event.angle_deg) * pulse
            towards_rad = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.15) * t_s
            east, north = sky.direction[..., 0], sky.direction[..., 1]
            sideways = east * np.sin(towards_rad) + north * np.cos(towards_rad)
            height = height * np.cos(tilt_rad) + sideways * np.sin(tilt_rad)
        elif isinstance(event, Obstruction):
            depth_db = event.loss_db * rng.uniform(0, 2, (count, 1)) * (1.2 - sky.direction[..., 2])
            pulse = _pulse(t_s, event.start_s, event.duration_s, rng.uniform(0.3, 3))
            loss_db += pulse * depth_db * (1 + 0.3 * _wander(rng, height.shape, 1.0))
    loss_db += receiver.horizon_loss_db * (1 - height) + 25 * np.maximum(-height, 0)
    ripple_db = receiver.ripple_db * _wander(rng, height.shape, rng.uniform(1.5, 8))
    return receiver.zenith_cn0_dbhz + rng.normal(0, 0.8, (count, 1)) + ripple_db - loss_db


def _reflect(rng: np.random.Generator, event: Multipath, t_s: Floats, out: Arrivals) -> None:
    for row in rng.permutation(len(out.sky.prns))[: event.satellites]:
        level = 10 ** (event.level_db / 20) * _ramp(t_s, event.start_s, rng.uniform(0.2, 3))
        fading_hz = np.exp(rng.uniform(np.log(0.02), np.log(2)))
        out.amplitude[row, REFLECTED] = out.amplitude[row, DIRECT] * level
        out.delay_m[row, REFLECTED] = rng.uniform(10, 180)
        out.phase_rad[row, REFLECTED] = 2 * np.pi * (rng.uniform() + fading_hz * t_s)


def _counterfeit(rng: np.random.Generator, attack: Attack, t_s: Floats, out: Arrivals) -> None:
    count = len(out.sky.prns)
    authentic = out.amplitude[:, DIRECT]
    rise = _ramp(t_s, attack.start_s, attack.ramp_s)
    speed_m_s = _ramp(t_s, attack.start_s + attack.pull_off_after_s, PULL_ACCELERATION_S)
    pull_m = np.cumsum(speed_m_s * attack.pull_rate_m_s) * STEP_S * rng.choice([-1, 1])
    if attack.pushes_position:
        bearing_rad = rng.uniform(0, 2 * np.pi)
        pull_m = (
            out.sky.direction @ np.array([np.sin(bearing_rad), np.cos(bearing_rad), 0]) * pull_m
        )

    if attack.carrier_aligned:
        # Adding -2A cos(theta) at phase theta keeps the sum's magnitude while it turns half round.
        phase_rad = np.pi / 2 * (1 + rise) * np.ones((count, 1))
        amplitude = -2 * authentic * np.cos(phase_rad) * (rise > 0)
        error_m = np.zeros((count, 1))
    else:
        error_hz = rng.normal(0, attack.frequency_error_hz, (count, 1))
        phase_rad = 2 * np.pi * (rng.uniform(size=(count, 1)) + error_hz * (t_s - attack.start_s))
        # It copies the power of each signal as it was when it began.
        copied = authentic[:, np.searchsorted(t_s, attack.start_s), None]
        amplitude = (
            copied * 10 ** ((attack.advantage_db + rng.normal(0, 0.3, (count, 1))) / 20) * rise
        )
        error_m = rng.normal(0, 3, (count, 1))
    out.amplitude[:, COUNTERFEIT] = amplitude
    out.delay_m[:, COUNTERFEIT] = error_m + pull_m
    out.phase_rad[:, COUNTERFEIT] = phase_rad + (0 if attack.code_only else pull_m * RAD_PER_M)


def propagate(scenario: Scenario, rng: np.random.Generator) -> Arrivals:
    t_s: Floats = np.arange(round(scenario.duration_s / STEP_S) + 2, dtype=np.float64) * STEP_S
    receiver = scenario.receiver
    sky = random_sky(rng, t_s, _track_m(rng, t_s, scenario.speed_m_s), receiver.channels)
    clock_m = np.cumsum(rng.normal(0, 100) + 0.3 * _wander(rng, t_s.shape, 5.0)) * STEP_S
    paths = (len(sky.prns), 3, len(t_s))
    out = Arrivals(
        sky,
        sky.range_m + clock_m,
        np.zeros(paths),
        np.zeros(paths),
        np.zeros(paths),
        np.ones(len(t_s)),
        np.full(len(t_s), 10 ** (receiver.gain_db / 20)),
    )
    out.amplitude[:, DIRECT] = 10 ** (_cn0_dbhz(rng, scenario, sky, t_s) / 20)
    for event in scenario.events:
        if isinstance(event, Multipath):
            _reflect(rng, event, t_s, out)
        elif isinstance(event, GainStep):
            out.gain[t_s >= event.start_s] *= 10 ** (event.step_db / 20)
        elif isinstance(event, Jamming):
            pulse = _pulse(t_s, event.start_s, event.duration_s, rng.uniform(0, 2))
            out.noise[:] += pulse * (10 ** (event.noise_rise_db / 10) - 1)
    if scenario.attack:
        _counterfeit(rng, scenario.attack, t_s, out)

    # To each channel, the other satellites' codes are noise: two thirds of their power over a chip.
    at_antenna = (out.amplitude * np.exp(1j * out.phase_rad)).sum(axis=1)
    overlap = np.clip(1 - np.abs(out.delay_m[:, COUNTERFEIT]) / 293, 0, 1)
    power = overlap * np.abs(at_antenna) ** 2 + (1 - overlap) * (out.amplitude**2).sum(axis=1)
    out.noise[:] += power.sum(axis=0) * (2 / 3) / CHIP_RATE_HZ
    if receiver.agc:
        out.gain[:] /= np.sqrt(out.noise)
    return out
