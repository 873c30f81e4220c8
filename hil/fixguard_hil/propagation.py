"""From a scenario to what reaches the antenna: geometry, the harmless events, and any attack."""

import math

import numpy as np

from fixguard.observations import CHIP_RATE_HZ, LIGHT_M_S
from fixguard_hil.arrivals import (
    DIRECT,
    REFLECTED,
    STEP_MS,
    STEP_S,
    Arrivals,
    cubic,
    pulse,
    smooth_noise,
)
from fixguard_hil.attack import counterfeit
from fixguard_hil.constellation import find_sky
from fixguard_hil.gps.codes import CHIP_M
from fixguard_hil.gps.orbits import Floats, sightings
from fixguard_hil.scenario import (
    Banking,
    GainStep,
    Jamming,
    Multipath,
    Obstruction,
    Scenario,
    Scintillation,
    Shadow,
    Vibration,
    Wander,
)

STEPS_PER_KNOT = 50  # Orbits are computed once a second.
DRIFT_M_S = 100.0  # Of a temperature-compensated crystal: 0.3 ppm.
MAX_TURN_M_S2 = 5.0


def _track_m(rng: np.random.Generator, t_s: Floats, speed_m_s: float) -> Floats:
    # The heading's rate has a deviation of 0.09 a second for each radian of its own.
    swing_rad = min(1.5, MAX_TURN_M_S2 / 0.18 / max(speed_m_s, 1))
    heading_rad = rng.uniform(0, 2 * np.pi) + swing_rad * smooth_noise(rng, t_s.shape, 8.0)
    velocity = np.stack([np.sin(heading_rad), np.cos(heading_rad), 0 * t_s], axis=-1) * speed_m_s
    track_m: Floats = (np.cumsum(velocity, axis=0) - velocity[0]) * STEP_S
    return track_m


def _empty_sky(scenario: Scenario, rng: np.random.Generator) -> Arrivals:
    """Geometry and clocks, with no power on any path yet."""
    count = math.ceil(scenario.duration_s / STEP_S) + 2
    t_s: Floats = np.arange(count, dtype=np.float64) * STEP_S
    sky = find_sky(scenario, rng)
    drift_m_s = rng.normal(0, DRIFT_M_S)
    rate_m_s = drift_m_s + 0.3 * smooth_noise(rng, t_s.shape, 5.0)
    for event in scenario.events:
        if isinstance(event, Wander):
            size_m_s = event.rms_ppb * 1e-9 * LIGHT_M_S * smooth_noise(rng, t_s.shape, 3.0)
            rate_m_s += size_m_s * pulse(t_s, event.start_s, event.duration_s, 3.0)
    clock_m = (np.cumsum(rate_m_s) - rate_m_s[0]) * STEP_S
    track_m = _track_m(rng, t_s, scenario.speed_m_s)

    knots = np.arange(-1, count // STEPS_PER_KNOT + 3) * STEPS_PER_KNOT
    knots_m = track_m[knots.clip(0, count - 1)]
    true_s = sky.tow_s + knots * STEP_S * (1 - drift_m_s / LIGHT_M_S)
    seen = sightings(sky.orbits, true_s, sky.site_m + knots_m @ sky.axes, sky.ionosphere)
    level, azimuth_rad = np.cos(seen["elevation_rad"]), seen["azimuth_rad"]
    towards = np.stack(
        [level * np.sin(azimuth_rad), level * np.cos(azimuth_rad), np.sin(seen["elevation_rad"])]
    )
    direction = np.moveaxis(cubic(towards, STEPS_PER_KNOT, count), 0, -1)
    # With the vehicle's own motion taken out, the knots are smooth enough to interpolate.
    carrier_m = seen["range_m"] + seen["troposphere_m"] - seen["ionosphere_m"]
    carrier_m += np.einsum("kst,tk->st", towards, knots_m)
    range_m = cubic(carrier_m, STEPS_PER_KNOT, count) + clock_m
    range_m -= np.einsum("stk,tk->st", direction, track_m)
    paths = (len(sky.orbits), 3, count)
    return Arrivals(
        sky,
        t_s,
        track_m,
        clock_m,
        direction,
        range_m,
        amplitude=np.zeros(paths),
        delay_m=np.repeat(cubic(2 * seen["ionosphere_m"], STEPS_PER_KNOT, count)[:, None], 3, 1),
        phase_rad=np.zeros(paths),
        wrong_s=np.zeros(range_m.shape),
        false_m=np.zeros((count, 4)),
        noise=np.ones(count),
        gain=np.full(count, 10 ** (scenario.receiver.gain_db / 20)),
        shake=np.ones(count * STEP_MS, np.complex64),
    )


def _cn0_dbhz(rng: np.random.Generator, scenario: Scenario, out: Arrivals) -> Floats:
    receiver, t_s = scenario.receiver, out.t_s
    east, north, up = np.moveaxis(out.direction, -1, 0)
    each = (len(up), 1)
    height = up  # The sine of the elevation over the antenna's own horizon.
    loss_db = np.zeros(up.shape)
    for event in scenario.events:
        if not isinstance(event, Banking | Shadow | Obstruction):
            continue
        share = pulse(t_s, event.start_s, event.duration_s, rng.uniform(0.3, 2.5))
        towards_rad = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.15) * t_s
        sideways = east * np.sin(towards_rad) + north * np.cos(towards_rad)
        if isinstance(event, Banking):
            tilt_rad = np.radians(event.angle_deg) * share
            height = height * np.cos(tilt_rad) + sideways * np.sin(tilt_rad)
        elif isinstance(event, Shadow):
            loss_db += share * event.loss_db * np.clip(4 * sideways - 0.5, 0, 1)
        else:
            depth_db = event.loss_db * rng.uniform(0, 2, each) * (1.2 - up)
            loss_db += share * depth_db * (1 + 0.3 * smooth_noise(rng, up.shape, 1.0))
    loss_db += receiver.horizon_loss_db * (1 - height) + 25 * np.maximum(-height, 0)
    ripple_db = receiver.ripple_db * smooth_noise(rng, up.shape, rng.uniform(1.5, 8))
    return receiver.zenith_cn0_dbhz + rng.normal(0, 0.8, each) + ripple_db - loss_db


def _scintillate(rng: np.random.Generator, event: Scintillation, out: Arrivals) -> None:
    """A steady wave and a scattered one, in the Rician proportion that gives the S4."""
    rows = rng.permutation(len(out.range_m))[: event.satellites]
    share = pulse(out.t_s, event.start_s, event.duration_s, 3.0)
    scattered = (1 - math.sqrt(1 - event.s4**2)) * share
    parts = smooth_noise(rng, (2, len(rows), len(out.t_s)), event.decorrelation_s / 2)
    wave = np.sqrt(1 - scattered) + np.sqrt(scattered / 2) * (parts[0] + 1j * parts[1])
    out.amplitude[rows, DIRECT] *= np.abs(wave)
    out.phase_rad[rows, DIRECT] += np.unwrap(np.angle(wave))


def _reflect(rng: np.random.Generator, event: Multipath, out: Arrivals) -> None:
    for row in rng.permutation(len(out.range_m))[: event.satellites]:
        share = pulse(out.t_s, event.start_s, event.duration_s, rng.uniform(0.2, 3))
        heard = np.convolve(share, [1, 1, 1], "same") > 0  # It takes an earlier one's place.
        fading_hz = event.fading_hz * 0.01 ** rng.uniform() * rng.choice([-1, 1])
        level = 10 ** (event.level_db / 20) * share[heard]
        out.amplitude[row, REFLECTED, heard] = out.amplitude[row, DIRECT, heard] * level
        out.delay_m[row, REFLECTED, heard] = out.delay_m[row, DIRECT, heard] + rng.uniform(10, 180)
        turns = rng.uniform() + fading_hz * out.t_s[heard]
        out.phase_rad[row, REFLECTED, heard] = out.phase_rad[row, DIRECT, heard] + 2 * np.pi * turns


def _vibrate(rng: np.random.Generator, event: Vibration, out: Arrivals) -> None:
    t_s: Floats = np.arange(len(out.shake), dtype=np.float64) / 1000
    share = pulse(t_s, event.start_s, event.duration_s, 1.0)
    # The rotors' speed follows the controller.
    speed = np.repeat(1 + 0.03 * smooth_noise(rng, out.t_s.shape, 0.5), STEP_MS)
    swing = np.sin(2 * np.pi * event.frequency_hz * np.cumsum(speed) / 1000) * share
    out.shake[:] *= (1 + event.depth * swing) * np.exp(1j * np.radians(event.phase_deg) * swing)


def propagate(scenario: Scenario, rng: np.random.Generator) -> Arrivals:
    out = _empty_sky(scenario, rng)
    out.amplitude[:, DIRECT] = np.exp(_cn0_dbhz(rng, scenario, out) * (math.log(10) / 20))
    for event in scenario.events:
        if isinstance(event, Scintillation):
            _scintillate(rng, event, out)
        elif isinstance(event, Multipath):
            _reflect(rng, event, out)
        elif isinstance(event, Vibration):
            _vibrate(rng, event, out)
        elif isinstance(event, GainStep):
            out.gain[out.t_s >= event.start_s] *= 10 ** (event.step_db / 20)
        elif isinstance(event, Jamming):
            share = pulse(out.t_s, event.start_s, event.duration_s, rng.uniform(0, 2))
            out.noise[:] += share * (10 ** (event.noise_rise_db / 10) - 1)
    if scenario.attack:
        counterfeit(rng, scenario.attack, scenario.receiver.zenith_cn0_dbhz, out)
    return out


def signal_power_hz(arrivals: Arrivals) -> Floats:
    """Of all signals together, over the density of thermal noise."""
    amplitude, delay_m, phase_rad = arrivals.amplitude, arrivals.delay_m, arrivals.phase_rad
    power_hz: Floats = np.einsum("spt,spt->t", amplitude, amplitude)
    for row, other in zip(*np.nonzero(amplitude[:, 1:].any(axis=-1)), strict=True):
        # Under one peak, signals add as phasors.
        path = other + 1
        overlap = (1 - np.abs(delay_m[row, path] - delay_m[row, DIRECT]) / CHIP_M).clip(0)
        along = np.cos(phase_rad[row, path] - phase_rad[row, DIRECT])
        power_hz += 2 * overlap * along * amplitude[row, path] * amplitude[row, DIRECT]
    return power_hz


def crosstalk(power_hz: Floats) -> Floats:
    """To each channel, the other satellites' codes are noise: two thirds of their power a chip."""
    return power_hz * (2 / 3 / CHIP_RATE_HZ)
