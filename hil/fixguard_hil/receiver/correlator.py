"""Eleven complex taps from the running sums, at a cost that the sample rate does not affect.

A code period is about 512 runs of equal chips. A run's sum is the difference of the running sums
at its ends, turned by the carrier at its middle, so a correlation is a weighted total of the
running sums at the edges. The sums around an edge lie side by side in memory: one vector
operation adds all sixteen lags. Edges are binned by where they fall between two points of the
grid, which says what lag each tap is to read.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fixguard.observations import CHIP_RATE_HZ
from fixguard_hil.epochs import PROMPT, TAP_OFFSETS_CHIPS, TAPS
from fixguard_hil.gps.codes import CHIPS, PRNS, ca_codes
from fixguard_hil.receiver.front_end import Block, Singles
from fixguard_hil.receiver.lanes import LANES, aligned_zeros, load, spread, store, times

CENTRE = 7  # The prompt's lag.
BINS = 8
COPIES = 4  # Of each bin, so that an addition seldom waits for the one before.
MAX_EDGES = 560
RETUNE_HZ = 15.0  # Weights for a carrier this far off lose 0.003 dB.

# A code at one Doppler, and what it has gathered so far.
REPLICA = np.dtype(
    [
        ("lags", "f4", (COPIES * BINS, 2, LANES)),  # I and Q.
        ("weights", "f4", (2, MAX_EDGES)),  # For a carrier of phase zero in mid-period.
        ("turned", "f4", (2, MAX_EDGES)),  # Room for one period's weights,
        ("places", "i4", MAX_EDGES),  # and for its edges' places on the grid, in bins.
        ("edges_chips", "f4", MAX_EDGES),  # The two ends of the period included.
        ("edges", "i8"),
        ("first_chip", "f8"),
        ("tuned_hz", "f8"),
        ("padding", "u1", 40),  # To whole cache lines.
    ]
)


class Grid(NamedTuple):
    """A block, as compiled code takes it."""

    sums: Singles
    rate_hz: float
    origin_s: float
    period_samples: float
    tap_lags: NDArray[np.float64]  # By tap and bin; a fraction shares it between two lags.
    dither: Singles  # By edge, in bins.


@cache
def _tap_lags(grid_hz: float) -> NDArray[np.float64]:
    lowest = CENTRE + TAP_OFFSETS_CHIPS[:, None] * grid_hz / CHIP_RATE_HZ + np.arange(BINS) / BINS
    whole = np.floor(lowest)
    return np.asarray(whole + np.maximum((lowest - whole) * BINS - (BINS - 1), 0))


def widest_gap(rate_hz: float) -> float:
    """Between the places within a sample at which chips begin: all of it, at 4.092 Msps."""
    return float(np.diff(np.sort(np.arange(CHIPS) * rate_hz / CHIP_RATE_HZ % 1), append=1).max())


@cache
def _dither(grid_hz: float) -> Singles:
    """Spreads the edges evenly over that gap, or the taps would move only in jumps."""
    golden = np.arange(MAX_EDGES) * (math.sqrt(5) - 1) / 2 % 1
    return np.asarray((golden - 0.5) * widest_gap(grid_hz) * BINS, np.float32)


def grid_of(block: Block) -> Grid:
    tables = _tap_lags(block.grid_hz), _dither(block.grid_hz)
    return Grid(block.sums, block.grid_hz, block.origin_s, block.sample_hz / 1000, *tables)


@cache
def _templates() -> NDArray[np.void]:
    templates = np.zeros(PRNS + 1, REPLICA)
    for template, code in zip(templates[1:], ca_codes()[1:], strict=True):
        edges = np.flatnonzero(np.diff(code, prepend=0, append=0))
        template["edges_chips"][: len(edges)] = edges
        template["edges"], template["first_chip"] = len(edges), code[0]
    templates["tuned_hz"] = math.inf
    return templates


def set_code(replica: NDArray[np.void], prn: int) -> None:
    """`replica` is an array of one."""
    replica.view(np.uint8)[:] = _templates()[prn : prn + 1].view(np.uint8)


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def add_period(
    replica: np.void, grid: Grid, start_s: float, period_s: float, doppler_hz: float, cycles: float
) -> None:
    """Gathers the code period from `start_s`. `cycles` is the carrier's phase in its middle."""
    edges, chips, weights = replica["edges"], replica["edges_chips"], replica["weights"]
    if abs(doppler_hz - replica["tuned_hz"]) > RETUNE_HZ:
        replica["tuned_hz"] = doppler_hz
        sign, before = replica["first_chip"], 0j
        for edge in range(edges):
            after = 0j
            if edge < edges - 1:
                middle_s = (chips[edge] + chips[edge + 1] - CHIPS) / (2 * CHIP_RATE_HZ)
                angle = -math.tau * doppler_hz * middle_s
                after = complex(sign * math.cos(angle), sign * math.sin(angle))
            weights[0, edge], weights[1, edge] = (before - after).real, (before - after).imag
            sign, before = -sign, after

    place = (start_s - grid.origin_s) * grid.rate_hz
    first = int(place) - 1  # So that no dithered place is negative.
    offset = np.float32((place - first) * BINS)
    step = np.float32(period_s * grid.rate_hz * BINS / CHIPS)
    angle = -math.tau * (cycles - math.floor(cycles))
    cosine, sine = np.float32(math.cos(angle)), np.float32(math.sin(angle))
    turned, places, lags, sums = replica["turned"], replica["places"], replica["lags"], grid.sums
    dither = grid.dither
    for edge in range(MAX_EDGES):
        places[edge] = np.int32(offset + step * chips[edge] + dither[edge])
        turned[0, edge] = weights[0, edge] * cosine - weights[1, edge] * sine
        turned[1, edge] = weights[0, edge] * sine + weights[1, edge] * cosine
    if first >= CENTRE and first + period_s * grid.rate_hz + LANES < sums.shape[1]:
        for edge in range(edges):
            at = first - CENTRE + places[edge] // BINS
            real, imag = times(
                load(sums, (0, at)), load(sums, (1, at)), turned[0, edge], turned[1, edge]
            )
            row = places[edge] % BINS + edge % COPIES * BINS
            store(lags, (row, 0, 0), load(lags, (row, 0, 0)) + real)
            store(lags, (row, 1, 0), load(lags, (row, 1, 0)) + imag)


@njit(cache=True, error_model="numpy")
def _merge(replica: np.void) -> None:
    lags = replica["lags"]
    for row in range(BINS, COPIES * BINS):
        for part in range(2):
            total = load(lags, (row % BINS, part, 0)) + load(lags, (row, part, 0))
            store(lags, (row % BINS, part, 0), total)
            store(lags, (row, part, 0), spread(0.0))


@njit(cache=True, error_model="numpy", inline="always")
def _read_tap(replica: np.void, grid: Grid, tap: int) -> complex:
    """The total of the periods' means so far, but for the carrier's turn over the tap's offset."""
    lags, real, imag = replica["lags"], 0.0, 0.0
    for bin in range(BINS):
        lag = int(grid.tap_lags[tap, bin])
        share = grid.tap_lags[tap, bin] - lag
        real += (1 - share) * lags[bin, 0, lag] + share * lags[bin, 0, lag + 1]
        imag += (1 - share) * lags[bin, 1, lag] + share * lags[bin, 1, lag + 1]
    return complex(real / grid.period_samples, imag / grid.period_samples)


@njit(cache=True, error_model="numpy")
def read_prompt(replica: np.void, grid: Grid) -> complex:
    _merge(replica)
    return _read_tap(replica, grid, PROMPT)


@njit(cache=True, error_model="numpy")
def take_taps(replica: np.void, grid: Grid, scale: float, taps: NDArray[np.complex64]) -> None:
    """Reads all the taps, and starts afresh."""
    prompt = read_prompt(replica, grid)
    rad_per_chip = math.tau * replica["tuned_hz"] / CHIP_RATE_HZ
    for tap in range(TAPS):
        lag = TAP_OFFSETS_CHIPS[tap]
        turn = complex(math.cos(rad_per_chip * lag), -math.sin(rad_per_chip * lag))
        # Turning a run as a whole is exact only if the signal keeps its sign throughout. For this
        # tap it changes `lag` from one end, in runs that are two chips long on average.
        skew = prompt * complex(0.0, rad_per_chip * lag * (1 - abs(lag) / 2))
        taps[tap] = (_read_tap(replica, grid, tap) * turn + skew) * scale
    for bin in range(BINS):
        for part in range(2):
            store(replica["lags"], (bin, part, 0), spread(0.0))


@njit(cache=True, nogil=True, error_model="numpy")
def _correlate(
    replica: NDArray[np.void],
    grid: Grid,
    start_s: float,
    period_s: float,
    doppler_hz: float,
    taps: NDArray[np.complex64],
) -> None:
    for period in range(len(taps)):
        cycles = doppler_hz * (period + 0.5) * period_s
        add_period(replica[0], grid, start_s + period * period_s, period_s, doppler_hz, cycles)
        take_taps(replica[0], grid, 1.0, taps[period])


def correlate(
    block: Block, prn: int, start_s: float, period_s: float, doppler_hz: float, periods: int
) -> NDArray[np.complex64]:
    """By period and tap, with no loop closed and a carrier of phase zero at `start_s`."""
    replica, taps = aligned_zeros((1,), REPLICA), np.empty((periods, TAPS), np.complex64)
    set_code(replica, prn)
    _correlate(replica, grid_of(block), start_s, period_s, doppler_hz, taps)
    return taps
