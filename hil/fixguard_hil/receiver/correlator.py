"""Eleven complex taps from the running sums, at a cost that the sample rate does not affect.

A code period is about 512 runs of equal chips. A run's sum is the difference of the running sums
at its ends, turned by the carrier at its middle, so a correlation is a weighted total of the
running sums at the edges. The sums around an edge lie side by side in memory: one vector
operation adds all sixteen lags. Edges are binned by where they fall between two points of the
grid, which says what lag each tap is to read.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from fixguard_hil.epochs import TAP_OFFSETS_CHIPS, TAPS
from fixguard_hil.gps.codes import CHIP_RATE_HZ, CHIPS, PRNS, ca_codes
from fixguard_hil.receiver.front_end import Block, Singles

LAGS = 16
CENTRE = 7  # The prompt's lag.
BINS = 8
MAX_EDGES = 560
RETUNE_HZ = 15.0  # Weights for a carrier this far off lose 0.003 dB.

# A code at one Doppler, and what it has gathered so far.
REPLICA = np.dtype(
    [
        ("lags", "f4", (BINS, 2, LAGS)),  # I and Q.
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


@cache
def _tap_lags(grid_hz: float) -> NDArray[np.float64]:
    lowest = CENTRE + TAP_OFFSETS_CHIPS[:, None] * grid_hz / CHIP_RATE_HZ + np.arange(BINS) / BINS
    whole = np.floor(lowest)
    return np.asarray(whole + np.maximum((lowest - whole) * BINS - (BINS - 1), 0))


def grid_of(block: Block) -> Grid:
    lags = _tap_lags(block.grid_hz)
    return Grid(block.sums, block.grid_hz, block.origin_s, block.sample_hz / 1000, lags)


@cache
def _templates() -> NDArray[np.void]:
    templates = np.zeros(PRNS + 1, REPLICA)
    for template, code in zip(templates[1:], ca_codes()[1:], strict=True):
        edges = np.flatnonzero(np.diff(code, prepend=0, append=0))
        template["edges_chips"][: len(edges)] = edges
        template["edges"], template["first_chip"] = len(edges), code[0]
    templates["tuned_hz"] = math.inf
    return templates


def replicas(count: int) -> NDArray[np.void]:
    """Aligned to cache lines, across which the vector operations would take twice as long."""
    room = np.zeros(count * REPLICA.itemsize + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][: count * REPLICA.itemsize].view(REPLICA)


def load(replica: NDArray[np.void], prn: int) -> None:
    """`replica` is an array of one."""
    replica.view(np.uint8)[:] = _templates()[prn : prn + 1].view(np.uint8)


def _add_lags_typed(_: Any, lags: Any, bin: Any, sums: Any, at: Any, real: Any, imag: Any) -> Any:
    """lags[bin] += (real + j imag) * sums[:, at : at + LAGS], which LLVM would not vectorise."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector, zero = ir.VectorType(ir.FloatType(), LAGS), context.get_constant(types.intp, 0)

        def address(argument: int, *index: Any) -> Any:
            kind = signature.args[argument]
            array = context.make_array(kind)(context, builder, values[argument])
            pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
            return builder.bitcast(pointer, vector.as_pointer())

        def spread(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LAGS)(None))

        parts = [zero, context.get_constant(types.intp, 1)]
        i, q = (builder.load(address(2, part, values[3]), align=4) for part in parts)
        real, imag, fused = spread(values[4]), spread(values[5]), ("contract",)
        for part, own, other, join in [(0, i, q, builder.fsub), (1, q, i, builder.fadd)]:
            target = address(0, values[1], parts[part], zero)
            total = builder.load(target, align=4)
            total = builder.fadd(total, builder.fmul(real, own, flags=fused), flags=fused)
            total = join(total, builder.fmul(imag, other, flags=fused), flags=fused)
            builder.store(total, target, align=4)

    return types.void(lags, types.intp, sums, types.intp, types.float32, types.float32), generate


_add_lags: Any = intrinsic(_add_lags_typed)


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
    first = int(place)
    offset = np.float32((place - first) * BINS)
    step = np.float32(period_s * grid.rate_hz * BINS / CHIPS)
    angle = -math.tau * (cycles - math.floor(cycles))
    cosine, sine = np.float32(math.cos(angle)), np.float32(math.sin(angle))
    turned, places, lags, sums = replica["turned"], replica["places"], replica["lags"], grid.sums
    for edge in range(MAX_EDGES):
        places[edge] = np.int32(offset + step * chips[edge])
        turned[0, edge] = weights[0, edge] * cosine - weights[1, edge] * sine
        turned[1, edge] = weights[0, edge] * sine + weights[1, edge] * cosine
    if first >= CENTRE and first + period_s * grid.rate_hz + LAGS < sums.shape[1]:
        for edge in range(edges):
            at = first - CENTRE + (places[edge] >> 3)
            _add_lags(lags, places[edge] & BINS - 1, sums, at, turned[0, edge], turned[1, edge])


@njit(cache=True, error_model="numpy", inline="always")
def read_tap(replica: np.void, grid: Grid, tap: int) -> complex:
    """The total of the periods' means so far, but for the carrier's turn over the tap's offset."""
    lags, real, imag = replica["lags"], 0.0, 0.0
    for bin in range(BINS):
        lag = int(grid.tap_lags[tap, bin])
        share = grid.tap_lags[tap, bin] - lag
        real += (1 - share) * lags[bin, 0, lag] + share * lags[bin, 0, lag + 1]
        imag += (1 - share) * lags[bin, 1, lag] + share * lags[bin, 1, lag + 1]
    return complex(real / grid.period_samples, imag / grid.period_samples)


@njit(cache=True, error_model="numpy")
def take_taps(replica: np.void, grid: Grid, scale: float, taps: NDArray[np.complex64]) -> None:
    """Reads all the taps, and starts afresh."""
    for tap in range(TAPS):
        angle = -math.tau * replica["tuned_hz"] * TAP_OFFSETS_CHIPS[tap] / CHIP_RATE_HZ
        turn = complex(scale * math.cos(angle), scale * math.sin(angle))
        taps[tap] = read_tap(replica, grid, tap) * turn
    lags = replica["lags"]
    for bin in range(BINS):
        for lag in range(LAGS):
            lags[bin, 0, lag] = lags[bin, 1, lag] = 0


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
    replica, taps = replicas(1), np.empty((periods, TAPS), np.complex64)
    load(replica, prn)
    _correlate(replica, grid_of(block), start_s, period_s, doppler_hz, taps)
    return taps
