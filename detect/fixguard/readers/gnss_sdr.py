"""GNSS-SDR tracking dumps: a folder with one `.dat` or `.mat` file for each channel."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError, require
from fixguard.observations import (
    CHIP_RATE_HZ,
    L1_WAVELENGTH_M,
    LIGHT_M_S,
    LOCK_HELD_MS,
    MAX_MAGNITUDE,
    SIGNAL,
    Band,
    Batch,
    Records,
    SignalHas,
    System,
    group_epochs,
    join,
    put,
)
from fixguard.readers.recording import Damage, Recording

Timed = tuple[NDArray[np.int64], Records]  # One channel's times in microseconds, and its signals.

# Names as in the .mat files; offsets as dll_pll_veml_tracking::log_data() writes them.
FIELDS = {
    "abs_VE": ("<f4", 0),
    "abs_E": ("<f4", 4),
    "abs_P": ("<f4", 8),
    "abs_L": ("<f4", 12),
    "Prompt_I": ("<f4", 20),
    "Prompt_Q": ("<f4", 24),
    "PRN_start_sample_count": ("<u8", 28),
    "acc_carrier_phase_rad": ("<f4", 36),
    "carrier_doppler_hz": ("<f4", 40),
    "code_freq_chips": ("<f4", 48),
    "CN0_SNV_dB_Hz": ("<f4", 72),
    "aux1": ("<f4", 80),
    "aux2": ("<f8", 84),
    "PRN": ("<u4", 92),
}
RECORD_SIZES = (96, 108)  # Up to 0.0.20, and from 0.0.21.
SAMPLES = "PRN_start_sample_count"
EPOCH_US = 20_000
BLOCK_RECORDS = 4096
MAX_CHANNELS = 512
# Where the first prompts are put on the core's integer scale: 48 dB of room each way.
NOMINAL_MAGNITUDE = 1 << 16
HELD_DBHZ = 30  # GNSS-SDR's estimate for noise alone is about 28 dB-Hz.
RANGING_DBHZ = 35  # As the core asks of a range that it compares.
PULL_IN_MS = 500  # Acquisition can be a sample off, which is 75 m at 4 Msps.
HDF5_MAT = b"MATLAB 7.3"


def record_dtype(size: int) -> np.dtype[np.void]:
    formats, offsets = zip(*FIELDS.values(), strict=True)
    return np.dtype({"names": [*FIELDS], "formats": formats, "offsets": offsets, "itemsize": size})


RECORD = record_dtype(RECORD_SIZES[0])


def _intact(records: Records) -> NDArray[np.bool_]:
    """Records have no checksum, but each holds its sample count twice."""
    with np.errstate(all="ignore"):
        good: NDArray[np.bool_] = (
            (records[SAMPLES] == records["aux2"])
            & (records[SAMPLES] > 0)
            & (records[SAMPLES] < 2**53)
            & (records["PRN"] - 1 < 255)
            & (records["abs_P"] > 0)
            & np.isfinite(records["abs_E"] + records["abs_P"] + records["abs_L"])
        )
    return good


def _next_record(data: bytes, start: int) -> int | None:
    """The first offset from `start` at which an intact record lies whole."""
    for first in range(start, len(data) - RECORD.itemsize + 1, BLOCK_RECORDS):
        count = min(BLOCK_RECORDS, len(data) - RECORD.itemsize + 1 - first)
        hits = np.flatnonzero(_intact(np.ndarray(count, RECORD, data, first, (1,))))
        if len(hits):
            return first + int(hits[0])
    return None


def find_record_size(head: bytes) -> int | None:
    start = _next_record(head, 0)
    if start is None:
        return None
    counts = {
        size: _intact(np.frombuffer(head, record_dtype(size), (len(head) - start) // size, start))
        for size in RECORD_SIZES
    }
    return max(RECORD_SIZES, key=lambda size: int(counts[size].sum()))


class DumpStream:
    """One channel's bytes, in pieces of any size, as records. Resynchronises after damage."""

    def __init__(self, record_bytes: int) -> None:
        self._dtype = record_dtype(record_bytes)
        self._pending = b""
        self.damage = Damage()

    def feed(self, piece: bytes, *, last: bool = False) -> Records:
        data = self._pending + piece
        size = self._dtype.itemsize
        parts = [np.zeros(0, RECORD)]
        at = 0
        while len(data) - at >= size:
            records = np.frombuffer(data, self._dtype, (len(data) - at) // size, at)
            good = _intact(records)
            run = len(good) if good.all() else int(good.argmin())
            if run:
                parts.append(records[:run].astype(RECORD))
                at += run * size
                self.damage.end_skip()
            else:
                found = _next_record(data, at + 1)
                resume = len(data) - size + 1 if found is None else found
                self.damage.skip(resume - at)
                at = resume
        if last and at < len(data):
            self.damage.skip(len(data) - at)
            at = len(data)
        self._pending = data[at:]
        return join(parts, RECORD)


def _steps(records: Records) -> NDArray[np.float64]:
    """Samples from each code period's start to the next record's."""
    steps: NDArray[np.float64] = np.diff(records[SAMPLES].astype(np.float64) + records["aux1"])
    return steps


def infer_sample_rate_hz(channels: list[Records]) -> float:
    """Dumps do not state their sample rate, but the carrier and code loops imply it."""
    rough, per_period = [], []
    with np.errstate(all="ignore"):
        for records in channels:
            steps = _steps(records)
            cycles = -np.diff(records["acc_carrier_phase_rad"].astype(np.float64)) / math.tau
            rough.append(steps * records["carrier_doppler_hz"][1:] / cycles)
            chips_hz = records["code_freq_chips"][1:].astype(np.float64)
            # Every civil code runs at a multiple of 511 or 511.5 kHz; Doppler shifts it by 5 ppm.
            nominal_hz = np.round(chips_hz / 511_500) * 511_500
            nominal_hz[np.abs(chips_hz - 511_000) < 100] = 511_000
            per_period.append(steps * chips_hz / nominal_hz)
        rough_hz, samples = np.concatenate(rough), np.concatenate(per_period)
        usable = np.isfinite(rough_hz + samples) & (rough_hz > 1e5) & (samples > 0)
    if usable.sum() < 10:
        raise FixguardError("the tracking dumps are too short to show their sample rate")
    samples = samples[usable]
    # The carrier gives the rate to a percent; each step being whole milliseconds does the rest.
    periods_ms = np.maximum(np.round(samples / np.median(rough_hz[usable]) * 1000), 1)
    rates_hz = samples / periods_ms * 1000
    near = np.abs(rates_hz / np.quantile(rates_hz, 0.5, method="lower") - 1) < 1e-5
    near &= periods_ms <= 2 * np.median(periods_ms) + 20  # A long gap is nearly whole by chance.
    rate_hz = float(samples[near].sum() / periods_ms[near].sum() * 1000)
    # A rate one hertz off would part code from carrier by tens of metres a second.
    return round(rate_hz, -2) if abs(round(rate_hz, -2) - rate_hz) < 2e-6 * rate_hz else rate_hz


class ChannelDecoder:
    """One channel's records as signals, at most one in each 20 ms epoch."""

    def __init__(self, rate_hz: float, scale: float) -> None:
        self._rate_hz = rate_hz
        self._scale = scale
        self._last_samples = 0
        self._last_step_ms = 0.0
        self._last_epoch = -1
        self._last_differed = False
        self._last_unlocked = 0
        self._last_sizes = np.full(2, np.inf)

    def decode(self, records: Records) -> Timed:
        samples = records[SAMPLES].astype(np.int64)
        step_ms = np.diff(samples, prepend=self._last_samples) * (1000 / self._rate_hz)
        # A dropped record must not pass for a longer integration.
        period_ms = np.minimum(step_ms, np.append(self._last_step_ms, step_ms[:-1]))
        epoch = np.ceil(samples * (1e6 / EPOCH_US / self._rate_hz)).astype(np.int64)
        latest = np.maximum.accumulate(np.append(self._last_epoch, epoch))
        # Before bit sync a record comes every millisecond, and after it every twentieth holds one
        # millisecond. Thinning the first kind gives both the same statistics.
        keep = (epoch > latest[:-1]) & (period_ms > 0.5) & ~self._spikes(records)
        self._last_samples, self._last_step_ms = int(samples[-1]), float(step_ms[-1])
        self._last_epoch = int(latest[-1])
        with np.errstate(all="ignore"):
            # With extended integration the magnitudes are sums, while I and Q stay one period's.
            # In noise the two can agree by chance, but not twice running.
            single = np.hypot(records["Prompt_I"], records["Prompt_Q"])
            differs = np.append(self._last_differed, np.abs(records["abs_P"] / single - 1) > 1e-4)
            self._last_differed = bool(differs[-1])
            integration_ms = np.where(differs[1:] | differs[:-1], period_ms.clip(max=20), 1)
            held = (step_ms <= 2 * period_ms + 100) & (records["CN0_SNV_dB_Hz"] >= HELD_DBHZ)
            unlocked = np.maximum.accumulate(np.where(held, self._last_unlocked, samples))
            self._last_unlocked = int(unlocked[-1])
            lock_ms = (samples - unlocked) * (1000 / self._rate_hz)
            signals = self._signals(records[keep], integration_ms[keep], lock_ms[keep])
        return epoch[keep] * EPOCH_US, signals

    def _spikes(self, records: Records) -> NDArray[np.bool_]:
        """One spoilt exponent would outweigh a whole second. A real step loses one record."""
        taps = np.stack([records["abs_E"], records["abs_P"], records["abs_L"]])
        sizes = np.append(self._last_sizes, np.abs(taps).max(axis=0))
        self._last_sizes = sizes[-2:]
        spikes: NDArray[np.bool_] = sizes[2:] > 4 * np.maximum(sizes[1:-1], sizes[:-2])
        return spikes

    def _signals(
        self, records: Records, integration_ms: NDArray[np.float64], lock_ms: NDArray[np.float64]
    ) -> Records:
        signals = np.zeros(len(records), SIGNAL)
        on_l1 = np.abs(records["code_freq_chips"] - CHIP_RATE_HZ) < 1000
        galileo = records["abs_VE"] > 0  # Only its BOC code is tracked with five taps.
        signals["satellite"] = records["PRN"]
        signals["system"] = np.where(galileo, System.GALILEO, System.GPS)
        signals["band"] = np.where(on_l1, Band.L1, Band.L5)

        integration_ms = np.rint(integration_ms).clip(1, 255)
        signals["integration_ms"] = integration_ms
        for field, name in [("early", "abs_E"), ("prompt", "abs_P"), ("late", "abs_L")]:
            signals[field] = np.clip(records[name] * self._scale / integration_ms, 0, MAX_MAGNITUDE)
        signals["present"] = SignalHas.CORRELATORS
        cn0_dbhz = records["CN0_SNV_dB_Hz"]
        put(signals, "cn0_dbhz_q8", SignalHas.CN0, cn0_dbhz * 256, cn0_dbhz > 0)

        # A code period starts at a whole millisecond of satellite time, so the rest is the range.
        samples = records[SAMPLES] % np.float64(self._rate_hz) + records["aux1"]
        range_mm = samples / self._rate_hz % 1e-3 * (LIGHT_M_S * 1000)
        carrier_mm = records["acc_carrier_phase_rad"] * np.float64(
            L1_WAVELENGTH_M * 1000 / math.tau
        )
        rate_mm_s = records["carrier_doppler_hz"] * (-L1_WAVELENGTH_M * 1000)
        # A channel goes on dumping for seconds after its signal has gone. Left out, that lets the
        # core compare the last sound range with the first one after reacquisition.
        sound = on_l1 & (cn0_dbhz >= RANGING_DBHZ) & (lock_ms >= PULL_IN_MS)
        put(signals, "range_mm", SignalHas.RANGE, range_mm, sound)
        put(signals, "carrier_mm", SignalHas.CARRIER, carrier_mm, sound)
        put(signals, "range_rate_mm_s", SignalHas.RANGE_RATE, rate_mm_s, sound)
        signals["lock_ms"] = lock_ms.clip(0, LOCK_HELD_MS)
        return signals


def magnitude_scale(channels: list[Records]) -> float:
    first = np.concatenate([records[:50]["abs_P"] for records in channels])
    return NOMINAL_MAGNITUDE / float(np.median(first))


class TrackingDumps(Recording):
    def __init__(self, folder: Path) -> None:
        super().__init__("gnss-sdr")
        self.channels: list[Iterator[Records]] = []
        files = sorted(path for path in folder.iterdir() if path.is_file())
        raw_stems = set()
        for path in files:
            if path.suffix.lower() != ".mat" and (size := self._dump_record_size(path)):
                raw_stems.add(path.name.split(".")[0])
                self.channels.append(self._read_dump(path, size))
        for path in files:
            if path.suffix.lower() == ".mat" and path.name.split(".")[0] not in raw_stems:
                self.channels.append(self._read_mat(path))
        if len(self.channels) > MAX_CHANNELS:
            raise FixguardError(f"the folder holds more than {MAX_CHANNELS} tracking dumps")

    def _dump_record_size(self, path: Path) -> int | None:
        return find_record_size(next(self._chunks(path, BLOCK_RECORDS * 16), b""))

    def _read_dump(self, path: Path, record_bytes: int) -> Iterator[Records]:
        stream = DumpStream(record_bytes)
        for chunk in self._chunks(path, BLOCK_RECORDS * record_bytes):
            yield stream.feed(chunk)
        stream.feed(b"", last=True)
        self.damage.bytes += stream.damage.bytes
        self.damage.places += stream.damage.places

    def _read_mat(self, path: Path) -> Iterator[Records]:
        with path.open("rb") as stream:
            if stream.read(len(HDF5_MAT)) != HDF5_MAT:
                return
        h5py = require("h5py", "hil", "Reading .mat dumps")
        try:
            with h5py.File(path) as file:
                if not FIELDS.keys() <= file.keys():
                    return  # Acquisition and observables are dumped as .mat too.
                total = min(len(file[name]) for name in FIELDS)
                for start in range(0, total, BLOCK_RECORDS):
                    records = np.zeros(min(BLOCK_RECORDS, total - start), RECORD)
                    for name in FIELDS:
                        records[name] = file[name][start : start + len(records)].ravel()
                    self.progress = start / total
                    good = _intact(records)
                    self.damage.places += int((~good).sum())
                    self.damage.bytes += int((~good).sum()) * RECORD.itemsize
                    yield records[good]
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise FixguardError(f"{path.name} is damaged: {error}") from error

    def __iter__(self) -> Iterator[Batch]:
        blocks = [(block for block in channel if len(block)) for channel in self.channels]
        opened = [(channel, first) for channel in blocks for first in islice(channel, 1)]
        if not opened:
            raise FixguardError(
                "the folder holds neither GNSS-SDR tracking dumps nor TEXBAT's channel.mat;"
                " to judge each recording in it, give FOLDER/*"
            )
        firsts = [first for _, first in opened]
        rate_hz, scale = infer_sample_rate_hz(firsts), magnitude_scale(firsts)
        yield from _merge(
            [
                map(ChannelDecoder(rate_hz, scale).decode, chain([first], channel))
                for channel, first in opened
            ]
        )


def split_at(block: Timed, horizon_us: int) -> tuple[Timed, Timed]:
    """What lies up to the horizon, and what lies beyond."""
    t_us, signals = block
    cut = np.searchsorted(t_us, horizon_us, side="right")
    return (t_us[:cut], signals[:cut]), (t_us[cut:], signals[cut:])


def interleave(blocks: list[Timed]) -> Batch:
    t_us = np.concatenate([t_us for t_us, _ in blocks])
    order = np.argsort(t_us, kind="stable")
    return group_epochs(t_us[order], join([part for _, part in blocks], SIGNAL).take(order))


def _merge(channels: list[Iterator[Timed]]) -> Iterator[Batch]:
    """Interleaves the channels by time, holding one block of each."""
    held = dict.fromkeys(channels, (np.zeros(0, np.int64), np.zeros(0, SIGNAL)))
    while True:
        for channel in channels:
            while channel in held and not len(held[channel][0]):
                if block := next(channel, None):
                    held[channel] = block
                else:
                    del held[channel]
        if not held:
            return
        horizon_us = min(t_us[-1] for t_us, _ in held.values())
        due = []
        for channel, block in held.items():
            before, held[channel] = split_at(block, horizon_us)
            due.append(before)
        yield interleave(due)
