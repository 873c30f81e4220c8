"""Samples as running sums at baseband, which all the channels and searches share.

The sum of the samples under any stretch of code is then one subtraction.
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fixguard_hil.epochs import EPOCH_S
from fixguard_hil.receiver.capture import Capture, Sampling

Singles = NDArray[np.float32]

BLOCK_EPOCHS = 5
BLOCK_S = BLOCK_EPOCHS * EPOCH_S
BLOCK_PERIODS = round(BLOCK_S * 1000)  # Of the code.
# Faster samples are summed in groups, so that two chips fit the correlator's sixteen lags.
MAX_GRID_HZ = 7e6
BEFORE_S = 0.007  # Kept from the block before, for a quarter of a bit that began there.
AFTER_S = 0.003  # Silence after a block, so that a code period may reach beyond it.
MIXER_SAMPLES = 4096
MAX_VALUE = 1e12  # Beyond any converter's range, and short of overflowing the sums.
BUFFERS = 2


@dataclass(frozen=True)
class Block:
    sums: Singles  # Of I and of Q, over all before each point of the grid.
    sample_hz: float
    grid_hz: float
    origin_s: float  # An edge this late or up to a grid step later falls at the first point.
    start_s: float
    end_s: float
    first_epoch: int
    power: NDArray[np.float64]  # The mean over each whole epoch.

    def between(self, edges_s: NDArray[np.float64]) -> NDArray[np.complex64]:
        """The sum of the samples between each edge and the next."""
        points = ((edges_s - self.origin_s) * self.grid_hz).astype(np.intp)
        parts = np.diff(self.sums.take(points, axis=1))
        return np.asarray(parts[0] + 1j * parts[1])


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _moments(raw: NDArray[Any], zero: np.float32) -> tuple[float, float, float]:
    """The sums of the even and of the odd values, and of all their squares, about `zero`."""
    even = odd = squares = np.float32(0)
    for at in range(len(raw) // 2):
        a, b = np.float32(raw[2 * at]) - zero, np.float32(raw[2 * at + 1]) - zero
        even, odd, squares = even + a, odd + b, squares + (a * a + b * b)
    return float(even), float(odd), float(squares)


@njit(cache=True, nogil=True, fastmath={"contract"})
def _mix(
    raw: NDArray[Any],
    parts: tuple[int, ...],
    mean: np.complex64,
    tone: Singles,
    phasors: NDArray[np.complex64],
    out: Singles,
) -> None:
    """Multiplies by `tone`, turned by the next of `phasors` each time round."""
    for piece in range(len(phasors)):
        first, turn = piece * MIXER_SAMPLES, phasors[piece]
        source, target = raw[len(parts) * first :], out[2 * first :]
        for at in range(min(MIXER_SAMPLES, len(source) // len(parts))):
            cosine = tone[0, at] * turn.real - tone[1, at] * turn.imag
            sine = tone[0, at] * turn.imag + tone[1, at] * turn.real
            i, q = np.float32(source[len(parts) * at]) - mean.real, np.float32(0)
            if len(parts) == 2:
                q = np.float32(source[2 * at + 1]) - mean.imag
            target[2 * at], target[2 * at + 1] = i * cosine - q * sine, i * sine + q * cosine


@njit(cache=True, nogil=True, fastmath={"contract"})
def _accumulate(
    raw: NDArray[Any], group: tuple[int, ...], mean: np.complex64, i: Singles, q: Singles
) -> None:
    """Continues the sums from their first points. As a tuple's length, the group is a constant."""
    size, total_i, total_q = len(group), i[0], q[0]
    for at in range(len(i) - 1):
        # Unsigned, an index is not checked for counting from the end.
        real, imag = raw[np.uint64(2 * size * at)], raw[np.uint64(2 * size * at + 1)]
        for member in range(1, size):
            real += raw[np.uint64(2 * (size * at + member))]
            imag += raw[np.uint64(2 * (size * at + member) + 1)]
        total_i += np.float32(real) - np.float32(size) * mean.real
        total_q += np.float32(imag) - np.float32(size) * mean.imag
        i[at + 1], q[at + 1] = total_i, total_q


class FrontEnd:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._sampling: Sampling = capture.sampling
        self._group = math.ceil(self._sampling.rate_hz / MAX_GRID_HZ)
        self.grid_hz = self._sampling.rate_hz / self._group
        self._read_bytes = 0
        dtype, most = self._sampling.dtype, (self._point(1) + 1) * self._group
        self._raw = np.empty(most * self._sampling.parts, dtype)
        self._zero = np.float32(2 ** (8 * dtype.itemsize - 1) if dtype.kind == "u" else 0)
        self._mixed = np.empty(2 * most, np.float32)
        self._step_cycles = -self._sampling.if_hz / self._sampling.rate_hz
        tone = np.exp(2j * np.pi * self._step_cycles * np.arange(MIXER_SAMPLES))
        self._tone = np.array([tone.real, tone.imag], np.float32)

    def _point(self, epochs: int) -> int:
        return round(epochs * EPOCH_S * self.grid_hz)

    def _read(self, stream: Any, points: int) -> NDArray[Any]:
        """As many whole points as are left, up to `points`."""
        values = self._group * self._sampling.parts
        room = self._raw[: points * values].view(np.uint8).data
        if self._capture.size_bytes is not None:
            room = room[: self._capture.size_bytes - self._read_bytes]
        filled = 0
        while filled < len(room) and (got := stream.readinto(room[filled:])):
            filled += got
        self._read_bytes += filled
        raw = self._raw[: filled // (values * self._raw.itemsize) * values]
        return raw.astype(raw.dtype.newbyteorder("="), copy=False)

    def _extend(self, raw: NDArray[Any], first_point: int, i: Singles, q: Singles) -> float:
        """Adds an epoch's samples to the sums, less their DC offset, and returns their power."""
        parts = self._sampling.parts
        samples = len(raw) // parts
        even, odd, squares = _moments(raw, self._zero)
        if raw.dtype.kind == "f" and not squares < MAX_VALUE**2:
            raw[~(np.abs(raw) < MAX_VALUE)] = 0
            even, odd, squares = _moments(raw, self._zero)
        offset = (complex(even, odd) if parts == 2 else even + odd) / samples
        mean = np.complex64(offset + self._zero * (1 + 1j))
        if self._step_cycles:
            starts = first_point * self._group + np.arange(0, samples, MIXER_SAMPLES)
            phasors = np.exp(2j * np.pi * (starts * self._step_cycles % 1)).astype(np.complex64)
            _mix(raw, (0,) * parts, mean, self._tone, phasors, self._mixed)
            raw, mean = self._mixed, np.complex64(0)
        _accumulate(raw, (0,) * self._group, mean, i, q)
        return max(squares / samples - abs(offset) ** 2, 0.0)

    def _blocks(self, stream: BinaryIO) -> Iterator[Block]:
        before, after = (math.ceil(span_s * self.grid_hz) for span_s in (BEFORE_S, AFTER_S))
        buffers = np.zeros((BUFFERS, 2, before + self._point(BLOCK_EPOCHS) + after + 2), np.float32)
        tail = buffers[1, :, : before + 1]
        for index in count():
            sums, first_epoch = buffers[index % BUFFERS], index * BLOCK_EPOCHS
            sums[:, : before + 1] = tail - tail[:, -1:]
            first, at, power = self._point(first_epoch), before, []
            for epoch in range(first_epoch, first_epoch + BLOCK_EPOCHS):
                wanted = self._point(epoch + 1) - self._point(epoch)
                raw = self._read(stream, wanted)
                points = len(raw) // (self._group * self._sampling.parts)
                if points:
                    level = self._extend(raw, self._point(epoch), *sums[:, at : at + points + 1])
                    power += [level] * (points == wanted)
                    at += points
                if points < wanted:
                    break
            if at == before:
                return
            sums[:, at + 1 :] = sums[:, at, None]
            tail = sums[:, at - before : at + 1]
            # A group's time is that of its middle, and an edge precedes the first group after it.
            origin_s = (first - before - 1 + (1 - 1 / self._group) / 2) / self.grid_hz
            start_s, end_s = first / self.grid_hz, (first + at - before) / self.grid_hz
            rates_hz = self._sampling.rate_hz, self.grid_hz
            yield Block(sums, *rates_hz, origin_s, start_s, end_s, first_epoch, np.array(power))
            if len(power) < BLOCK_EPOCHS:
                return

    def __iter__(self) -> Iterator[Block]:
        """A block's sums last until the next but one is asked for."""
        source = self._capture.source
        with source.open("rb", 0) if isinstance(source, Path) else nullcontext(source) as stream:
            if self._capture.start_bytes:
                stream.seek(self._capture.start_bytes)
            yield from self._blocks(stream)
