"""Tracking: the correlator, steered by the loops."""

import math
from collections.abc import Iterable

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fixguard.observations import CHIP_RATE_HZ, L1_HZ, L1_WAVELENGTH_M, LIGHT_M_S, Records
from fixguard_hil.epochs import EPOCH_S, PROMPT, TAPS, Epochs
from fixguard_hil.receiver import loops
from fixguard_hil.receiver.correlator import (
    REPLICA,
    Grid,
    add_period,
    grid_of,
    read_prompt,
    set_code,
    take_taps,
)
from fixguard_hil.receiver.front_end import BLOCK_EPOCHS, Block
from fixguard_hil.receiver.lanes import aligned_zeros
from fixguard_hil.receiver.oscillator import Oscillator
from fixguard_hil.receiver.peaks import BIT_PERIODS, Peak

QUARTER_PERIODS = BIT_PERIODS // loops.QUARTERS
SETTLING_BITS = 4  # Until then, C/N0 is a guess.
REACH_S = 2e-5  # Beyond a quarter's nominal end, for the latest tap.

TRACK = np.dtype(
    [
        ("prn", "i8"),  # Zero for an idle channel.
        ("start_s", "f8"),  # Of the next quarter of a bit.
        ("cycles", "f8"),  # The carrier's phase then.
        ("quarters", "i8"),  # Since the first bit began.
        ("gathered", "c16"),  # The prompt's total over this bit so far.
        ("taps", "c8", TAPS),
        # Of the latest block:
        ("bit_count", "i8"),
        ("bits", "u1", 2 * BLOCK_EPOCHS),
        ("sizes", "f8", TAPS),  # The total of the bits' taps' magnitudes.
        ("jolted", "?"),  # A prompt was far from where the loop had it.
    ],
    align=True,
)


@njit(cache=True, error_model="numpy")
def _follow_quarter(
    track: np.void, loop: np.void, replica: np.void, grid: Grid, period_s: float
) -> None:
    for _ in range(QUARTER_PERIODS):
        turn = loop["carrier_hz"] * period_s
        middle = track["cycles"] + turn / 2
        add_period(replica, grid, track["start_s"], period_s, loop["doppler_hz"], middle)
        track["start_s"] += period_s
        track["cycles"] += turn
    gathered = read_prompt(replica, grid)
    prompt = (gathered - track["gathered"]) / QUARTER_PERIODS
    track["gathered"] = gathered
    # Twenty degrees, and five sigmas of a quarter's noise.
    miss = (abs(prompt.real) - math.sqrt(loop["power"])) ** 2 + prompt.imag**2
    track["jolted"] |= miss > 0.12 * loop["power"] + 12 * loops.QUARTERS * loop["scatter"]
    loops.follow_carrier(loop, track["quarters"] % loops.QUARTERS, prompt)
    track["quarters"] += 1
    if track["quarters"] % loops.QUARTERS == 0:
        take_taps(replica, grid, 1 / BIT_PERIODS, track["taps"])
        delay_s = loops.follow_code(loop, track["taps"]) / CHIP_RATE_HZ
        track["start_s"] += delay_s
        track["cycles"] += delay_s * loop["carrier_hz"]
        track["bits"][track["bit_count"]] = gathered.real < 0
        track["bit_count"] += 1
        track["gathered"] = 0
        for tap in range(TAPS):
            track["sizes"][tap] += abs(track["taps"][tap])


@njit(cache=True, nogil=True, error_model="numpy")
def _follow(
    slots: NDArray[np.int64],
    state: tuple[Records, Records, Records],
    grid: Grid,
    oscillator: Oscillator,
    heads: Records,
    channels: Records,
) -> None:
    """Ranges count from the arrival of each channel's first bit."""
    sense, offset_hz = oscillator
    for epoch in range(len(heads)):
        t_s = heads[epoch]["t_s"]
        for slot in slots:
            track, loop = state[0][slot], state[1][slot]
            while True:
                code_rate = 1 + (sense * loop["carrier_hz"] - offset_hz) / L1_HZ
                since_s = t_s - track["start_s"]
                if not since_s > loops.QUARTER_S + REACH_S or loops.is_lost(loop):
                    break
                _follow_quarter(track, loop, state[2][slot], grid, 1e-3 / code_rate)
            if loop["bits"] < SETTLING_BITS or loop["faint_bits"] > 2:
                continue
            channel = channels[epoch, slot]
            sent_s = track["quarters"] * loops.QUARTER_S + since_s * code_rate
            cycles = track["cycles"] + since_s * loop["carrier_hz"]
            channel["prn"], channel["range_m"] = track["prn"], (t_s - sent_s) * LIGHT_M_S
            channel["carrier_m"] = (offset_hz * t_s - sense * cycles) * L1_WAVELENGTH_M
            channel["range_rate_m_s"] = (offset_hz - sense * loop["doppler_hz"]) * L1_WAVELENGTH_M
            channel["cn0_dbhz"], channel["lock_s"] = loop["cn0_dbhz"], loop["lock_s"]
            for tap in range(TAPS):
                value = track["taps"][tap]
                channel["taps"][tap] = complex(value.real, sense * value.imag)


class Channels:
    def __init__(self, count: int) -> None:
        self.tracks = np.zeros(count, TRACK)
        self.loops = np.zeros(count, loops.LOOP)
        self._replicas = aligned_zeros((count,), REPLICA)

    @property
    def busy(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.tracks["prn"])

    def start(self, slot: int, peak: Peak) -> None:
        self.tracks[slot] = np.zeros((), TRACK)
        track, loop = self.tracks[slot], self.loops[slot]
        track["prn"], track["start_s"], track["cycles"] = peak.prn, peak.start_s, peak.cycles % 1
        loops.start.py_func(loop, peak.doppler_hz)  # Not worth loading compiled code for.
        set_code(self._replicas[slot : slot + 1], peak.prn)

    def stop(self, slots: Iterable[int]) -> None:
        self.tracks["prn"][list(slots)] = 0

    def follow(
        self, slots: NDArray[np.int64], block: Block, oscillator: Oscillator, epochs: Epochs
    ) -> None:
        """Threads may do this at once for different slots."""
        for name in ("bit_count", "sizes", "jolted"):
            self.tracks[name][slots] = 0
        state = (self.tracks, self.loops, self._replicas)
        _follow(slots, state, grid_of(block), oscillator, epochs.heads, epochs.channels)

    def prompt_sizes(self) -> list[float]:
        """By slot, the prompt's mean magnitude over the latest block."""
        return list(self.tracks["sizes"][:, PROMPT] / np.maximum(self.tracks["bit_count"], 1))

    def peaks(self, oscillator: Oscillator) -> dict[int, Peak]:
        """By slot, what each busy channel holds, with the start of its present bit."""
        peaks = {}
        tracks = self.tracks[["prn", "start_s", "quarters"]].tolist()
        states = self.loops[["doppler_hz", "power", "noise", "bits"]].tolist()
        for slot in self.busy.tolist():
            (prn, start_s, quarters), (doppler_hz, power, noise, bits) = tracks[slot], states[slot]
            start_s -= quarters % loops.QUARTERS * QUARTER_PERIODS * oscillator.period_s(doppler_hz)
            amplitude, periods = math.sqrt(max(power - noise, 0)), bits * EPOCH_S * 1000
            noise = noise * BIT_PERIODS + 1e-60
            peaks[slot] = Peak(prn, doppler_hz, start_s, noise, amplitude, periods, synced=True)
        return peaks
