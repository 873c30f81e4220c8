"""The replay receiver's own loops, closed around correlations that are computed from the truth."""

import cmath
import math
from collections.abc import Iterator

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fixguard.errors import FixguardError
from fixguard.observations import CHIP_RATE_HZ, L1_WAVELENGTH_M, WEEK_S, Records
from fixguard_hil.arrivals import COUNTERFEIT, RAD_PER_M, STEP_MS, STEP_S
from fixguard_hil.epochs import PROMPT, TAP_SPACING_CHIPS, TAPS, Epochs
from fixguard_hil.gps.codes import CHIP_M, PRNS
from fixguard_hil.gps.orbits import EPHEMERIS, Floats
from fixguard_hil.gps.solver import solve
from fixguard_hil.propagation import crosstalk, propagate, signal_power_hz
from fixguard_hil.receiver import loops
from fixguard_hil.receiver.loops import QUARTER_S, QUARTERS
from fixguard_hil.receiver.sky import APART_CHIPS, APART_HZ
from fixguard_hil.scenario import Scenario

STEPS_PER_FIX = 5
BLOCK_STEPS = 500
# As the replay receiver behaves.
ACQUIRED_HZ = 10 ** (35 / 10)
ACQUISITION_STEPS = 15
SETTLING_BITS = 5
SEARCH_STEPS = 200
URGENT_STEPS, URGENT_DB = 25, 3.0  # A channel whose C/N0 has moved so far is searched sooner.
# Over a whole bit, much of it comes in rare moments when two Dopplers are whole kilohertz apart.
TYPICAL_CROSSTALK = 0.7
SEGMENTS = round(1 / TAP_SPACING_CHIPS)

STATE = np.dtype(
    [
        ("code_m", "f8"),
        ("carrier_m", "f8"),
        ("searched", "i8"),  # The step of the latest search for a second peak.
        ("searched_dbhz", "f8"),
        ("tracking", "?"),
        ("resume", "i8"),  # The step at which to search next.
    ]
)


@njit(cache=True, inline="always")
def _correlation(offset_chips: float, sample_chips: float) -> float:
    """The code's triangle, averaged over the length of a sample."""
    distance, half = abs(offset_chips), sample_chips / 2
    peak, foot = max(half - distance, 0.0), max(half - abs(distance - 1), 0.0)
    return max(1 - distance, 0.0) + (foot * foot / 2 - peak * peak) / sample_chips


@njit(cache=True, inline="always")
def _normal(rng: np.random.Generator, sigma: float) -> complex:
    return complex(rng.standard_normal() * sigma, rng.standard_normal() * sigma)


@njit(cache=True, nogil=True, fastmath={"contract", "arcp"}, error_model="numpy")
def _track(
    state: np.void,
    loop: np.void,
    first: int,
    prn: int,
    range_m: Floats,
    amplitude: Floats,
    delay_m: Floats,
    phase_rad: Floats,
    wrong_s: Floats,
    noise: Floats,
    gain: Floats,
    shake: NDArray[np.complex128],
    sample_chips: float,
    rng: np.random.Generator,
    out: Records,
    column: int,
) -> None:
    """Runs one channel on from the step `first`, a data bit a step."""
    taps = np.zeros(TAPS, np.complex64)
    segments = np.zeros(TAPS + SEGMENTS - 1, np.complex128)
    paths = len(amplitude)
    sums, turns = np.zeros(paths, np.complex128), np.zeros(paths)
    offsets_chips, sizes = np.zeros(paths), np.zeros(paths)
    for step in range(first, first + len(out)):
        speed_m_s = (range_m[step + 1] - range_m[step]) / STEP_S
        for path in range(paths):
            turns[path] = (phase_rad[path, step + 1] - phase_rad[path, step]) / STEP_S
        if not state["tracking"]:
            best = int(np.argmax(amplitude[:, step]))
            if amplitude[best, step] ** 2 < ACQUIRED_HZ * noise[step]:
                state["resume"] = step + ACQUISITION_STEPS
            if step < state["resume"]:
                continue
            state["tracking"], state["searched"], state["searched_dbhz"] = True, step, 0.0
            state["code_m"] = range_m[step] + delay_m[best, step] + rng.normal(0.0, 20.0)
            state["carrier_m"] = range_m[step] + phase_rad[best, step] / RAD_PER_M
            loops.start(loop, -(speed_m_s + turns[best] / RAD_PER_M) / L1_WAVELENGTH_M)

        code_error_m = range_m[step] - state["code_m"]
        for path in range(paths):
            late_m = code_error_m + (delay_m[path, step] + delay_m[path, step + 1]) / 2
            offsets_chips[path], sums[path] = late_m / CHIP_M, 0
            sizes[path] = amplitude[path, step] if abs(late_m) < 2.5 * CHIP_M else 0.0
        sizes[COUNTERFEIT] *= 1 - 2 * wrong_s[step] / STEP_S
        sigma = math.sqrt(noise[step] / (2 * STEP_S))
        prompt_noise = 0j
        for quarter in range(QUARTERS):
            rate_m_s = -loop["carrier_hz"] * L1_WAVELENGTH_M
            since_s = (quarter + 0.5) * QUARTER_S
            replica_m = state["carrier_m"] + rate_m_s * QUARTER_S / 2
            error_rad = (replica_m - range_m[step] - speed_m_s * since_s) * RAD_PER_M
            prompt = _normal(rng, sigma * math.sqrt(QUARTERS))
            prompt_noise += prompt / QUARTERS
            for path in range(paths):
                if sizes[path] > 0:
                    half_rad = ((rate_m_s - speed_m_s) * RAD_PER_M - turns[path]) * QUARTER_S / 2
                    kept = math.sin(half_rad) / half_rad if abs(half_rad) > 0.05 else 1.0
                    angle_rad = error_rad - phase_rad[path, step] - turns[path] * since_s
                    phasor = cmath.rect(sizes[path] * kept, angle_rad) * shake[step, quarter]
                    sums[path] += phasor / QUARTERS
                    prompt += phasor * _correlation(offsets_chips[path], sample_chips)
            loops.follow_carrier(loop, quarter, prompt * gain[step])
            state["carrier_m"] += rate_m_s * QUARTER_S
            state["code_m"] += rate_m_s * QUARTER_S

        # Taps share noise as far as their replicas overlap: each is the sum of a chip's segments.
        for segment in range(len(segments)):
            segments[segment] = _normal(rng, sigma / math.sqrt(SEGMENTS))
        shortfall = (prompt_noise - segments[PROMPT : PROMPT + SEGMENTS].sum()) / SEGMENTS
        for segment in range(PROMPT, PROMPT + SEGMENTS):
            segments[segment] += shortfall
        for tap in range(TAPS):
            value = 0j
            for segment in range(tap, tap + SEGMENTS):
                value += segments[segment]
            for path in range(paths):
                if sizes[path] > 0:
                    offset_chips = offsets_chips[path] - (tap - PROMPT) * TAP_SPACING_CHIPS
                    value += sums[path] * _correlation(offset_chips, sample_chips)
            taps[tap] = value * gain[step]
        state["code_m"] += loops.follow_code(loop, taps) * CHIP_M

        if loops.is_lost(loop):
            state["tracking"], state["resume"] = False, step + ACQUISITION_STEPS
        elif loop["bits"] >= SETTLING_BITS and loop["faint_bits"] <= 2:
            channel = out[step - first, column]
            channel["prn"], channel["cn0_dbhz"] = prn, loop["cn0_dbhz"]
            channel["lock_s"], channel["range_m"] = loop["lock_s"], state["code_m"]
            channel["carrier_m"] = state["carrier_m"]
            channel["range_rate_m_s"] = -loop["doppler_hz"] * L1_WAVELENGTH_M
            for tap in range(TAPS):
                channel["taps"][tap] = taps[tap]
            urgent = abs(loop["cn0_dbhz"] - state["searched_dbhz"]) > URGENT_DB
            if step - state["searched"] >= (URGENT_STEPS if urgent else SEARCH_STEPS):
                state["searched"], state["searched_dbhz"] = step, loop["cn0_dbhz"]
                other_hz = 0.0
                for path in range(paths):
                    off_hz = (speed_m_s + turns[path] / RAD_PER_M) / L1_WAVELENGTH_M
                    off_hz += loop["doppler_hz"]
                    if abs(offsets_chips[path]) > APART_CHIPS or abs(off_hz) > APART_HZ:
                        other_hz = max(other_hz, amplitude[path, step] ** 2 / noise[step])
                found_db = 10 * math.log10(other_hz) if other_hz > ACQUIRED_HZ else -math.inf
                channel["second_peak_db"] = found_db - loop["cn0_dbhz"]


class Simulator:
    """A receiver that knows the orbits and the time from the start. The seed fixes everything."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.arrivals = arrivals = propagate(scenario, rng)
        self.steps = int(scenario.duration_s / STEP_S + 1e-6)
        self.step = 0
        receiver, attack = scenario.receiver, scenario.attack
        self._left_behind = attack if attack and not attack.follows_vehicle else None
        self._prns = arrivals.sky.orbits["prn"][: receiver.channels].tolist()
        self.channels = len(self._prns)
        self._rngs = rng.spawn(self.channels)
        self._states = np.zeros(self.channels, STATE)
        self._states["resume"] = ACQUISITION_STEPS
        self._loops = np.zeros(self.channels, loops.LOOP)
        self._orbits = np.zeros(PRNS + 1, EPHEMERIS)
        self._orbits[arrivals.sky.orbits["prn"]] = arrivals.sky.orbits
        self._guess = np.zeros(4)

        self._sample_chips = CHIP_RATE_HZ / receiver.sample_rate_hz
        signal_hz = signal_power_hz(arrivals)
        self._noise = arrivals.noise + crosstalk(signal_hz) * TYPICAL_CROSSTALK
        power = arrivals.noise * receiver.sample_rate_hz + signal_hz * (1 - self._sample_chips / 3)
        self._gain = arrivals.gain / (np.sqrt(power / power[0]) if receiver.agc else 1)
        power *= 1 + rng.standard_normal(len(power)) / math.sqrt(receiver.sample_rate_hz * STEP_S)
        self._power_db = 10 * np.log10(power * self._gain**2)
        quarters = arrivals.shake.reshape(-1, QUARTERS, STEP_MS // QUARTERS)
        self._shake = np.einsum("sqm->sq", quarters, dtype=np.complex128) / quarters.shape[-1]

    def advance(self, ecef_m: Floats) -> Epochs:
        """One more epoch for each true place of the antenna, which replaces the scenario's track.

        Ranges are linear in the departure from that track: within 10 cm up to 2 km from it.
        """
        arrivals, attack = self.arrivals, self._left_behind
        if self.step + len(ecef_m) > self.steps:
            raise FixguardError(f"the scenario ends at {self.steps * STEP_S:g} s")
        track_m = (ecef_m - arrivals.sky.site_m) @ arrivals.sky.axes.T
        span = slice(self.step + bool(self.step), self.step + len(ecef_m) + 1)
        if not self.step:  # The antenna starts where it is at the first epoch.
            track_m = np.vstack([track_m[:1], track_m])
        moved_m = track_m - arrivals.track_m[span]
        nearer_m = np.einsum("stk,tk->st", arrivals.direction[:, span], moved_m)
        arrivals.range_m[:, span] -= nearer_m
        arrivals.track_m[span] += moved_m
        if attack:
            arrivals.delay_m[:, COUNTERFEIT, span] += nearer_m
            arrivals.phase_rad[:, COUNTERFEIT, span] += nearer_m * RAD_PER_M
            arrivals.false_m[span, :3] -= moved_m * (arrivals.t_s[span, None] > attack.start_s)
        return self.run(len(ecef_m))

    def run(self, count: int) -> Epochs:
        """So many more epochs along the scenario's own track."""
        arrivals, first = self.arrivals, self.step
        self.step += count
        epochs = Epochs.blank(count, self.channels)
        for row, prn in enumerate(self._prns):
            _track(
                self._states[row],
                self._loops[row],
                first,
                prn,
                arrivals.range_m[row],
                arrivals.amplitude[row],
                arrivals.delay_m[row],
                arrivals.phase_rad[row],
                arrivals.wrong_s[row],
                self._noise,
                self._gain,
                self._shake,
                self._sample_chips,
                self._rngs[row],
                epochs.channels,
                row,
            )
        heads, ends = epochs.heads, np.arange(first + 1, self.step + 1)
        heads["t_s"], heads["power_db"] = ends * STEP_S, self._power_db[first : self.step]
        weeks, heads["tow_s"] = np.divmod(arrivals.sky.tow_s + heads["t_s"], WEEK_S)
        heads["week"], heads["solved"] = arrivals.sky.week + weeks, ends % STEPS_PER_FIX == 0
        solve(epochs, self._orbits, arrivals.sky.ionosphere, self._guess)
        return epochs

    def __iter__(self) -> Iterator[Epochs]:
        while self.step < self.steps:
            yield self.run(min(BLOCK_STEPS, self.steps - self.step))
