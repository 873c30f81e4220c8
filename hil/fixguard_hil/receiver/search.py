"""Searching every code phase and Doppler at once, by FFT.

Rotating a code's spectrum by one bin is as good as moving the samples by a kilohertz. So one
inverse transform, of sixteen lanes, tries sixteen Dopplers, far sooner than numpy's would.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from fixguard_hil.gps.codes import CHIPS, ca_codes
from fixguard_hil.receiver.front_end import Block, Singles
from fixguard_hil.receiver.lanes import LANES, aligned_zeros, load, store, times
from fixguard_hil.receiver.peaks import Peak

CELL_BITS = 11
CELLS = 1 << CELL_BITS  # In a millisecond: half a chip each.
BETWEEN_HZ = (0, 500)  # Tried above each whole kilohertz.
PERIODS = 16  # Their powers are added, which finds signals down to about 35 dB-Hz.
MIN_RATIO = 2.7  # Noise passes in one search in ten, and a closer look then rejects it.
BRIEF_CANDIDATES = 12  # With fewer periods to add, a signal need not be the highest peak.
OWN_CHIPS = 1.5  # Nearer than this, another peak shows in the taps.

_CELL = np.arange(CELLS)
_REVERSED = _CELL.reshape((2,) * CELL_BITS).T.ravel()  # Each index with its bits reversed.
_TWIDDLES = np.exp(2j * np.pi * _CELL / CELLS).astype(np.complex64)
_SHIFTS = np.exp(-2j * np.pi * np.outer(BETWEEN_HZ, _CELL) / CELLS / 1000).astype(np.complex64)


@cache
def _code_spectrum(prn: int) -> Singles:
    """Conjugated, in two parts, and repeated so that any sixteen rotations lie side by side."""
    code = ca_codes()[prn][(2 * _CELL + 1) * CHIPS // (2 * CELLS)]
    spectrum = np.resize(np.fft.fft(code).conj() / CELLS, CELLS + LANES)
    return np.array([spectrum.real, spectrum.imag], np.float32)


@register_jitable
def _put(work: Singles, cell: int, real: Any, imag: Any) -> None:
    store(work, (cell, 0, 0), real)
    store(work, (cell, 1, 0), imag)


@register_jitable
def _turned(work: Singles, cell: int, by: complex) -> tuple[Any, Any]:
    return times(load(work, (cell, 0, 0)), load(work, (cell, 1, 0)), by.real, by.imag)


@njit(cache=True, nogil=True)
def _add_powers(
    spectra: NDArray[np.complex64],
    code: Singles,
    top_khz: int,
    tables: tuple[NDArray[np.int64], NDArray[np.complex64]],
    work: Singles,
    powers: Singles,
) -> None:
    """By cell, for `top_khz` and each kilohertz below. Decimation in time: radix 2, then 4."""
    reversed_bits, twiddles = tables
    for period in range(len(spectra)):
        for cell in range(0, CELLS, 2):
            bin = reversed_bits[cell]
            at, by = (bin - top_khz) % CELLS, spectra[period, bin]
            ar, ai = times(load(code, (0, at)), load(code, (1, at)), by.real, by.imag)
            at, by = at ^ CELLS // 2, spectra[period, bin + CELLS // 2]
            br, bi = times(load(code, (0, at)), load(code, (1, at)), by.real, by.imag)
            _put(work, cell, ar + br, ai + bi)
            _put(work, cell + 1, ar - br, ai - bi)
        for stage in range(1, CELL_BITS, 2):
            size, stride = 1 << stage, CELLS >> stage + 2
            for first in range(0, CELLS, 4 * size):
                for step in range(size):
                    cell = first + step
                    ar, ai = load(work, (cell, 0, 0)), load(work, (cell, 1, 0))
                    br, bi = _turned(work, cell + size, twiddles[2 * step * stride])
                    cr, ci = _turned(work, cell + 2 * size, twiddles[step * stride])
                    dr, di = _turned(work, cell + 3 * size, twiddles[3 * step * stride])
                    ar, ai, br, bi = ar + br, ai + bi, ar - br, ai - bi
                    cr, ci, dr, di = cr + dr, ci + di, cr - dr, ci - di
                    _put(work, cell, ar + cr, ai + ci)
                    _put(work, cell + size, br - di, bi + dr)
                    _put(work, cell + 2 * size, ar - cr, ai - ci)
                    _put(work, cell + 3 * size, br + di, bi - dr)
        for cell in range(CELLS):
            ar, ai = load(work, (cell, 0, 0)), load(work, (cell, 1, 0))
            store(powers, (cell, 0), load(powers, (cell, 0)) + ar * ar + ai * ai)


class Search:
    """The start of a block, ready to be searched for any satellite."""

    def __init__(self, block: Block, doppler_hz: float) -> None:
        self._start_s = block.start_s
        self._periods = min(PERIODS, int((block.end_s - block.start_s) * 1000 + 0.01))
        edges_s = block.start_s + np.arange(self._periods * CELLS + 1) * (1e-3 / CELLS)
        cells = block.between(edges_s).reshape(self._periods, CELLS)
        size = float(np.abs(cells).max(initial=0))
        self._silent = size < 1e-30
        self._unit = (size * 1000 / block.sample_hz) ** 2
        self._spectra = np.fft.fft(cells * (_SHIFTS[:, None] / np.float32(max(size, 1e-30))))
        reach_khz = math.ceil(doppler_hz / 1000)
        self._tops_khz = range(reach_khz, -reach_khz - 1, -LANES)
        khz = np.array(self._tops_khz)[:, None, None] - np.arange(LANES)
        self._dopplers_hz = (1000.0 * khz + np.array(BETWEEN_HZ)[:, None]).ravel()
        self._outside = np.abs(self._dopplers_hz) > doppler_hz + BETWEEN_HZ[1] / 2

    def _powers(self, prn: int) -> Singles:
        """By Doppler and code phase."""
        work = aligned_zeros((CELLS, 2, LANES), np.dtype(np.float32))
        powers = aligned_zeros((len(self._tops_khz), len(BETWEEN_HZ), CELLS, LANES), work.dtype)
        for top_khz, parts in zip(self._tops_khz, powers, strict=True):
            for spectra, part in zip(self._spectra, parts, strict=True):
                tables = (_REVERSED, _TWIDDLES)
                _add_powers(spectra, _code_spectrum(prn), top_khz, tables, work, part)
        return powers.swapaxes(2, 3).reshape(-1, CELLS)

    def candidates(self, prn: int, beside: Peak | None = None) -> list[Peak]:
        """Those worth a closer look, roughly. The peak `beside` is disregarded."""
        if self._silent:
            return []
        powers = self._powers(prn)
        # Each Doppler against its own mean, which a jammer's tone raises at every code phase.
        means = powers.mean(axis=1) + np.float32(1e-30)
        if beside:
            cell = (beside.start_s - self._start_s) * 1000 * CELLS
            apart = np.abs((_CELL - cell + CELLS / 2) % CELLS - CELLS / 2)
            # As far as the sidelobes of a millisecond's sum stand out of the noise.
            reach_hz = 1000 + 500 * math.sqrt(beside.period_snr)
            rows = np.abs(self._dopplers_hz - beside.doppler_hz) < reach_hz
            powers[np.ix_(rows, apart < OWN_CHIPS * CELLS / CHIPS)] = 0
        ratios = np.where(self._outside, 0, powers.max(axis=1) / means)
        order = np.argsort(-ratios, kind="stable")
        wanted = BRIEF_CANDIDATES if self._periods < PERIODS else int(ratios.max() > MIN_RATIO)
        return [
            Peak(
                prn,
                float(self._dopplers_hz[row]),
                self._start_s + int(np.argmax(powers[row])) * 1e-3 / CELLS,
                float(means[row]) / self._periods * self._unit,
            )
            for row in order[:wanted]
        ]
