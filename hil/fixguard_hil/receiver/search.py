"""Searching every code phase at once, by FFT."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fixguard_hil.gps.codes import CHIPS, ca_codes
from fixguard_hil.receiver.front_end import Block
from fixguard_hil.receiver.peaks import Peak

CELLS = 2048  # In a millisecond: half a chip each.
STEP_HZ = 500
PERIODS = 10  # Their powers are added, which finds signals down to about 36 dB-Hz.
MIN_RATIO = 3.3  # Noise passes in one search in six, and a closer look then rejects it.
BRIEF_CANDIDATES = 12  # With fewer periods to add, a signal need not be the highest peak.
OWN_CHIPS = 1.5  # Nearer than this, another peak shows in the taps.


@cache
def _code_spectrum(prn: int) -> NDArray[np.complex64]:
    """Conjugated, and twice over so that any rotation of it is a slice."""
    code = ca_codes()[prn][(2 * np.arange(CELLS) + 1) * CHIPS // (2 * CELLS)]
    return np.tile(np.fft.fft(code).conj().astype(np.complex64), 2)


@cache
def _half_step() -> NDArray[np.complex64]:
    return np.exp(-2j * np.pi * STEP_HZ * 1e-3 * np.arange(CELLS) / CELLS).astype(np.complex64)


class Search:
    """The start of a block, ready to be searched for any satellite."""

    def __init__(self, block: Block) -> None:
        self._start_s = block.start_s
        self._periods = min(PERIODS, int((block.end_s - block.start_s) * 1000 + 0.01))
        edges_s = block.start_s + np.arange(self._periods * CELLS + 1) * (1e-3 / CELLS)
        cells = block.between(edges_s).reshape(self._periods, CELLS)
        size = float(np.abs(cells).max(initial=0))
        self._silent = size < 1e-30
        self._unit = (size * 1000 / block.sample_hz) ** 2
        cells /= max(size, 1e-30)
        self._spectra = np.fft.fft(np.stack([cells, cells * _half_step()]))

    def _powers(self, prn: int, steps: range) -> NDArray[np.float32]:
        """By Doppler step and code phase."""
        powers = np.empty((len(steps), 2 * CELLS), np.float32)
        product, code = np.empty_like(self._spectra[0]), _code_spectrum(prn)
        parts = product.view(np.float32)
        for row, step in zip(powers, steps, strict=True):
            # Rotating the code's spectrum by a bin is as good as moving the samples by a kilohertz.
            rotation = -(step // 2) % CELLS
            np.multiply(self._spectra[step % 2], code[rotation : rotation + CELLS], product)
            np.fft.ifft(product, out=product)
            np.einsum("pc,pc->c", parts, parts, out=row)
        return powers[:, ::2] + powers[:, 1::2]

    def candidates(
        self, prn: int, low_hz: float, high_hz: float, beside: Peak | None = None
    ) -> list[Peak]:
        """Those worth a closer look, roughly."""
        if self._silent:
            return []
        steps = range(round(low_hz / STEP_HZ), round(high_hz / STEP_HZ) + 1)
        powers = self._powers(prn, steps)
        # Each Doppler against its own mean, which a jammer's tone raises at every code phase.
        means = powers.mean(axis=1) + np.float32(1e-30)
        if beside:
            cell = (beside.start_s - self._start_s) * 1000 * CELLS
            apart = np.abs((np.arange(CELLS) - cell + CELLS / 2) % CELLS - CELLS / 2)
            # As far as the sidelobes of a millisecond's sum stand out of the noise.
            reach_hz = 1000 + 1000 * beside.amplitude / math.sqrt(beside.noise) / 2
            rows = np.abs(np.array(steps) * STEP_HZ - beside.doppler_hz) < reach_hz
            powers[np.ix_(rows, apart < OWN_CHIPS * CELLS / CHIPS)] = 0
        ratios = powers.max(axis=1) / means
        rows = np.argsort(-ratios, kind="stable")
        if self._periods < PERIODS:
            rows = rows[:BRIEF_CANDIDATES]
        else:
            rows = rows[: int(ratios[rows[0]] > MIN_RATIO)]
        return [
            Peak(
                prn,
                float(steps[row] * STEP_HZ),
                self._start_s + int(np.argmax(powers[row])) * 1e-3 / CELLS,
                float(means[row]) / self._periods * self._unit,
            )
            for row in rows
        ]
