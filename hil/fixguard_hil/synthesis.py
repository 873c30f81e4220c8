"""A scenario as I/Q samples.

Between two edges of its code a signal hardly changes. So each edge adds one step to a table that
all signals share, and a single running sum over that table gives the samples: a signal costs the
same at any sample rate. A step is split between two samples by where it falls, which is the
filter of a front end that integrates over each sample.
"""

import math
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from statistics import NormalDist

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fixguard.observations import CHIP_RATE_HZ, L1_WAVELENGTH_M, LIGHT_M_S
from fixguard_hil.arrivals import COUNTERFEIT, STEP_MS, STEP_S, Arrivals
from fixguard_hil.gps import message
from fixguard_hil.gps.codes import CHIPS, ca_codes
from fixguard_hil.gps.orbits import Floats
from fixguard_hil.propagation import signal_power_hz
from fixguard_hil.scenario import Receiver

NOISE_COUNTS = 400.0  # Leaves 30 dB for jammers and gain, and 20 dB under it.
MAX_COUNTS = 8000.0  # RMS. Beyond it the gain is turned down, as any front end's would be.
FRACTION_BITS = 4  # Of the running sum.
NOISE_BITS = 13
NOISE_UNIT = 4096
BLOCK_SAMPLES = 1 << 20
MAX_RUNS = 576  # Of one sign in a period of any C/A code.


@cache
def _quantiles() -> NDArray[np.int16]:
    shares = (np.arange(1 << NOISE_BITS) + 0.5) / (1 << NOISE_BITS)
    values = np.array([*map(NormalDist().inv_cdf, shares.tolist())])
    quantiles: NDArray[np.int16] = np.rint(values / values.std() * NOISE_UNIT).astype(np.int16)
    return quantiles


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _add_period(
    edges: NDArray[np.float32],
    signs: NDArray[np.float32],
    start: float,
    per_chip: float,
    cycles: float,
    cycles_per_chip: float,
    size: float,
    wrong_chips: float,
    scratch: NDArray[np.int32],
    table: NDArray[np.int64],
) -> None:
    """One period of one signal, which begins `start` samples into the table."""
    real, imag, places, shares = scratch[0], scratch[1], scratch[2], scratch[3]
    runs, f32 = len(signs), np.float32
    turn, turn_rate, scale, wrong = (
        f32(cycles % 1),
        f32(cycles_per_chip),
        f32(size),
        f32(wrong_chips),
    )
    for run in range(runs):
        middle = (edges[run] + edges[run + 1]) * f32(0.5)
        x = turn + turn_rate * middle
        x -= np.floor(x + f32(0.5))
        # Half the angle by its series, then doubled: unlike libm's, this is vectorised.
        x *= f32(math.pi)
        square = x * x
        sine = x * (
            f32(1) - square * (f32(0.166657) - square * (f32(0.0083143) - square * f32(0.00018542)))
        )
        cosine = f32(1) - square * (
            f32(0.499935) - square * (f32(0.041507) - square * f32(0.0012758))
        )
        value = signs[run] * (scale if middle >= wrong else -scale)
        real[run + 1] = np.int32(np.rint(value * (cosine * cosine - sine * sine)))
        imag[run + 1] = np.int32(np.rint(value * f32(2) * sine * cosine))
    real[0] = imag[0] = real[runs + 1] = imag[runs + 1] = 0
    whole = math.floor(start)
    part, step = f32(start - whole), f32(per_chip)
    for edge in range(runs + 1):
        at = part + edges[edge] * step
        places[edge] = np.int32(at)
        shares[edge] = np.int32((at - np.floor(at)) * f32(256))
    last = len(table) - 2
    for edge in range(runs + 1):
        # I and Q ride in one word, which halves the additions.
        d_real, d_imag = (
            np.int64(real[edge + 1] - real[edge]),
            np.int64(imag[edge + 1] - imag[edge]),
        )
        later = (d_real * shares[edge] + 128 >> 8) + ((d_imag * shares[edge] + 128 >> 8) << 32)
        place = np.uint64(min(max(whole + places[edge], 0), last))
        table[place] += d_real + (d_imag << 32) - later
        table[place + np.uint64(1)] += later


@njit(cache=True, nogil=True, error_model="numpy")
def _add_path(
    edges: NDArray[np.float32],
    signs: NDArray[np.float32],
    bits: NDArray[np.uint8],
    origin_chips: float,
    range_m: Floats,
    delay_m: Floats,
    phase_rad: Floats,
    amplitude: Floats,
    wrong_s: Floats,
    scale: Floats,
    shake: NDArray[np.complex64],
    rate_hz: float,
    first: int,
    table: NDArray[np.int64],
) -> None:
    """Every period of one path that touches the table, whose third place is the sample `first`.

    `origin_chips` had been sent, counting from `bits[0]`, at sample 0.
    """
    scratch = np.zeros((4, MAX_RUNS + 2), np.int32)
    t_s, end_s = (first - 2) / rate_hz, (first + len(table)) / rate_hz
    step = min(max(int(t_s / STEP_S), 0), len(range_m) - 2)
    sent_chips = origin_chips + (t_s - (range_m[step] + delay_m[step]) / LIGHT_M_S) * CHIP_RATE_HZ
    period = int(sent_chips // CHIPS) - 1
    while True:
        sent_s = (period * CHIPS - origin_chips) / CHIP_RATE_HZ
        nominal_s = sent_s + (range_m[step] + delay_m[step]) / LIGHT_M_S
        for _ in range(2):  # The step must not depend on where the block began.
            step = min(max(int(nominal_s / STEP_S), 0), len(range_m) - 2)
            nominal_s = sent_s + (range_m[step] + delay_m[step]) / LIGHT_M_S
        if nominal_s > end_s + 1e-5:
            return
        if amplitude[step] > 0:
            speed_m_s = (range_m[step + 1] - range_m[step]) / STEP_S
            stretch = 1 / (
                1 - (speed_m_s + (delay_m[step + 1] - delay_m[step]) / STEP_S) / LIGHT_M_S
            )
            since_s = (nominal_s - step * STEP_S) * stretch
            doppler_hz = -speed_m_s / L1_WAVELENGTH_M
            doppler_hz -= (phase_rad[step + 1] - phase_rad[step]) / (math.tau * STEP_S)
            cycles = doppler_hz * since_s - range_m[step] / L1_WAVELENGTH_M
            shaken = shake[max(step * STEP_MS + int(since_s * 1000), 0)]
            cycles += (math.atan2(shaken.imag, shaken.real) - phase_rad[step]) / math.tau
            size = amplitude[step] * scale[step] * abs(shaken) * (1 - 2.0 * bits[period // STEP_MS])
            _add_period(
                edges,
                signs,
                (step * STEP_S + since_s) * rate_hz - first + 2.5,
                stretch * rate_hz / CHIP_RATE_HZ,
                cycles,
                doppler_hz / CHIP_RATE_HZ,
                size,
                wrong_s[step] * CHIP_RATE_HZ if period % STEP_MS == 0 else 0.0,
                scratch,
                table,
            )
        period += 1


@njit(cache=True, nogil=True)
def _sum_with_noise(
    table: NDArray[np.int64],
    quantiles: NDArray[np.int16],
    sigma: int,
    key: int,
    out: NDArray[np.int16],
) -> None:
    """Noise is a hash of `key` plus the sample's place, so any block can be made by itself."""
    u64, half = np.uint64, 1 << FRACTION_BITS - 1
    total = table[0] + table[1] + half + (half << 32)
    mask = u64((1 << NOISE_BITS) - 1)
    for sample in range(len(out)):
        word = u64(key + sample) * u64(0x9E3779B97F4A7C15)  # SplitMix64.
        word = (word ^ word >> u64(30)) * u64(0xBF58476D1CE4E5B9)
        word = (word ^ word >> u64(27)) * u64(0x94D049BB133111EB)
        total += table[sample + 2]
        real = np.int64(np.int32(total))
        imag = total - real >> 32
        real += quantiles[word >> u64(64 - NOISE_BITS)] * sigma >> 12
        imag += quantiles[word >> u64(32) & mask] * sigma >> 12
        out[sample, 0] = min(max(real >> FRACTION_BITS, -32767), 32767)
        out[sample, 1] = min(max(imag >> FRACTION_BITS, -32767), 32767)


class Synthesiser:
    """Yields blocks of interleaved int16 I and Q, which are the same on any number of cores."""

    def __init__(self, arrivals: Arrivals, receiver: Receiver, count: int, key: int) -> None:
        self._arrivals, self._count, self._key = arrivals, count, key
        self._rate_hz = rate_hz = float(receiver.sample_rate_hz)
        rms = np.sqrt(arrivals.noise + signal_power_hz(arrivals) / rate_hz)
        gain = arrivals.gain / (rms / rms[0] if receiver.agc else 1)
        counts = np.minimum(NOISE_COUNTS * gain, MAX_COUNTS / rms) * (1 << FRACTION_BITS)
        self._sigma = np.rint(counts * np.sqrt(arrivals.noise)).astype(np.int64)
        self._scale = counts * math.sqrt(2 / rate_hz)
        self._certain = np.zeros(len(rms))

        sky = arrivals.sky
        subframe = int(sky.tow_s // message.SUBFRAME_S) - 1
        self._origin_chips = (sky.tow_s - subframe * message.SUBFRAME_S) * CHIP_RATE_HZ
        subframes = int(count / rate_hz // message.SUBFRAME_S) + 4
        self._codes = []
        for orbit in sky.orbits:
            code = ca_codes()[orbit["prn"]]
            starts = np.flatnonzero(np.diff(code, prepend=0))
            bits = message.encode(orbit, sky.ionosphere, sky.week, subframe, subframes)
            edges = np.append(starts, CHIPS).astype(np.float32)
            self._codes.append((edges, code[starts].astype(np.float32), bits))

    def _step(self, step: int, out: NDArray[np.int16], first: int) -> None:
        arrivals = self._arrivals
        table = np.zeros(len(out) + 5, np.int64)
        for row, path in zip(
            *np.nonzero(arrivals.amplitude[..., max(step - 1, 0) : step + 1].any(-1)), strict=True
        ):
            edges, signs, bits = self._codes[row]
            _add_path(
                edges,
                signs,
                bits,
                self._origin_chips,
                arrivals.range_m[row],
                arrivals.delay_m[row, path],
                arrivals.phase_rad[row, path],
                arrivals.amplitude[row, path],
                arrivals.wrong_s[row] if path == COUNTERFEIT else self._certain,
                self._scale,
                arrivals.shake,
                self._rate_hz,
                first,
                table,
            )
        _sum_with_noise(table, _quantiles(), self._sigma[step], self._key + first, out)

    def _block(self, steps: range) -> NDArray[np.int16]:
        ends = [min(round(s * STEP_S * self._rate_hz), self._count) for s in (*steps, steps.stop)]
        out = np.empty((ends[-1] - ends[0], 2), np.int16)
        for step, first, end in zip(steps, ends, ends[1:], strict=False):
            self._step(step, out[first - ends[0] : end - ends[0]], first)
        return out

    def __iter__(self) -> Iterator[NDArray[np.int16]]:
        steps = math.ceil(self._count / self._rate_hz / STEP_S)
        per_block = math.ceil(BLOCK_SAMPLES / self._rate_hz / STEP_S)
        cores = min(os.cpu_count() or 1, 8)  # More would only wait for the disk.
        waiting: deque[Future[NDArray[np.int16]]] = deque()
        with ThreadPoolExecutor(cores) as pool:
            for first in range(0, steps, per_block):
                waiting.append(
                    pool.submit(self._block, range(first, min(first + per_block, steps)))
                )
                if len(waiting) > cores:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
