"""The receiver as a whole."""

import math
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError
from fixguard.observations import L1_WAVELENGTH_M
from fixguard_hil.epochs import EPOCH_S, Epochs
from fixguard_hil.gps.codes import CHIP_M, PRNS
from fixguard_hil.receiver import continuity
from fixguard_hil.receiver.capture import Capture
from fixguard_hil.receiver.channels import Channels
from fixguard_hil.receiver.front_end import BLOCK_EPOCHS, BLOCK_S, Block, FrontEnd
from fixguard_hil.receiver.loops import LOST_BITS, SMOOTHING_BITS
from fixguard_hil.receiver.navigation import Navigator
from fixguard_hil.receiver.oscillator import Drift, Oscillator
from fixguard_hil.receiver.peaks import Peak, lag_chips, lag_sigma_chips, measure
from fixguard_hil.receiver.sky import Map, Request, Sky

CHANNELS = 12
DOPPLER_HZ, MAX_DOPPLER_HZ = 14_000, 100_000
GLANCE_S = 0.04  # Over which the code cannot drift far, whatever the front end does.
# Blocks after the first signal at which its drift is checked. The detector learns what is left.
CALIBRATIONS = (3, 8, 20)
COLLAPSE = 3.0  # A prompt that shrinks by this much may be left on a sidelobe.
PATIENCE = 10  # Blocks after which a collapsed channel that still tracks is taken as sound.
INQUIRY_BLOCKS = 3  # Drops come in bursts, and only a clean block shows what they did.
# A weaker peak is listed only once tracking has borne it out.
LISTED_DBHZ, BORNE_OUT_S = 36.0, 1.0


class Satellite(NamedTuple):
    prn: int
    doppler_hz: float  # The front end's frequency error included.
    cn0_dbhz: float


@dataclass
class _Inquiry:
    """Into an upset. Its epochs are held back until it is known whether samples were lost."""

    before: list[Peak]
    held: list[Epochs] = field(default_factory=list)


class Receiver:
    """Iterate over it once, for a tenth of a second of epochs at a time."""

    def __init__(
        self,
        capture: Capture,
        channels: int = CHANNELS,
        doppler_hz: float = DOPPLER_HZ,
        jobs: int | None = None,
    ) -> None:
        if not 1 <= channels <= PRNS or not 0 <= doppler_hz <= MAX_DOPPLER_HZ:
            raise FixguardError(
                f"the receiver has 1 to {PRNS} channels, and searches up to {MAX_DOPPLER_HZ} Hz"
                " each way: give a larger offset as --if"
            )
        self.sampling = capture.sampling
        self._front_end = FrontEnd(capture)
        self._is_live = capture.size_bytes is None
        self.navigator = Navigator(channels)
        self.oscillator = Oscillator(-1.0 if capture.sampling.inverted else 1.0)
        self.duration_s = 0.0
        self.drops_s: list[float] = []
        self._may_mirror = capture.sampling.inverted is None
        self._jobs = jobs or len(os.sched_getaffinity(0))
        self._pool = ThreadPoolExecutor(self._jobs)
        self._map: Map = self._pool.map if self._jobs > 1 else map
        self._channels = Channels(channels)
        self._sky = Sky(doppler_hz, self._map)
        self._seen: dict[int, Peak] = {}
        self._unsynced: list[Peak] = []
        self._past: deque[tuple[dict[int, Peak], float]] = deque([({}, 0.0)] * 2, 2)
        self._first_index: int | None = None
        self._first_lags: dict[int, tuple[float, float, float, float]] = {}
        self._inquiry: _Inquiry | None = None
        self._was_upset = self._recalibrated = False

    @property
    def satellites(self) -> list[Satellite]:
        """All that have been found so far, each as it was last seen."""
        return [
            Satellite(prn, self.oscillator.sense * peak.doppler_hz, peak.cn0_dbhz)
            for prn, peak in sorted(self._seen.items())
        ]

    def _follow(self, slots: NDArray[np.int64], block: Block, epochs: Epochs) -> None:
        def follow(share: NDArray[np.int64]) -> None:
            self._channels.follow(share, block, self.oscillator, epochs)

        # One core is busy with the next block's samples.
        shares = max(min(self._jobs - 1, len(slots) // 2), 1)
        if shares > 1:
            list(self._map(follow, np.array_split(slots, shares)))
        elif len(slots):
            follow(slots)

    def _sound(self, index: int) -> dict[int, Peak]:
        """Frees the lost channels, and returns the peaks of those that have not collapsed."""
        channels, missed, sound = self._channels, self._sky.missed, {}
        prompts = channels.prompt_sizes()
        for slot, peak in channels.peaks(self.oscillator).items():
            earlier = self._past[0][0].get(slot, peak)
            earlier = earlier if earlier.prn == peak.prn else peak
            since, usual = missed.get(peak.prn, (index, earlier))
            if channels.loops["faint_bits"][slot] >= LOST_BITS:
                channels.stop([slot])
                missed[peak.prn] = since, usual
            elif prompts[slot] * COLLAPSE < usual.amplitude and index - since < PATIENCE:
                missed[peak.prn] = since, usual
            else:
                missed.pop(peak.prn, None)
                sound[slot] = peak
                settled = peak.periods >= SMOOTHING_BITS * EPOCH_S * 1000
                if settled and channels.loops["lock_s"][slot]:
                    self._list(peak)
        return sound

    def _list(self, peak: Peak) -> None:
        if peak.cn0_dbhz >= LISTED_DBHZ or peak.periods >= BORNE_OUT_S * 1000:
            self._seen[peak.prn] = peak

    def _remeasure(self, block: Block, peaks: list[Peak]) -> list[Peak]:
        measured = self._map(lambda peak: measure(block, peak, self.oscillator), peaks)
        return [peak for peak in measured if peak]

    def _revise(self, drifts: list[Drift]) -> bool:
        before, self.oscillator = self.oscillator, self.oscillator.revised(drifts, self._may_mirror)
        return self.oscillator != before

    def _first_look(self, block: Block, peaks: list[Peak]) -> list[Peak]:
        """Measures the first signals and the front end's oscillator, each by the other."""
        self._revise([peak.drift for peak in peaks if peak.drift])
        measured = self._remeasure(block, peaks)
        if self._revise([peak.drift for peak in measured if peak.drift]):
            return self._remeasure(block, peaks)
        return measured

    def _calibrate(self, index: int, sound: dict[int, Peak], epochs: Epochs) -> None:
        """Compares each code's progress with its carrier's since the first signals were found."""
        if self._first_index is None or index - self._first_index > CALIBRATIONS[-1]:
            return
        sense, offset_hz = self.oscillator
        t_s, drifts = float(epochs.heads["t_s"][-1]), []
        for slot, peak in sound.items():
            channel = epochs.channels[-1, slot]
            lag_m = lag_chips(self._channels.tracks["sizes"][slot]) * CHIP_M
            code_cycles = float(channel["range_m"] + lag_m) / -L1_WAVELENGTH_M
            cycles = sense * (offset_hz * t_s - float(channel["carrier_m"]) / L1_WAVELENGTH_M)
            if math.isnan(cycles):
                continue
            now = (peak.prn, t_s, cycles, code_cycles)
            first = self._first_lags.setdefault(slot, now)
            _, span_s, cycles, code_cycles = np.subtract(now, first).tolist()
            if span_s:
                snr = peak.amplitude**2 / peak.noise * BLOCK_S * 1000 / 2
                sigma_hz = lag_sigma_chips(snr) * CHIP_M / L1_WAVELENGTH_M / span_s
                drifts.append(Drift(cycles / span_s, code_cycles / span_s, sigma_hz))
        if index - self._first_index in CALIBRATIONS and self._revise(drifts):
            self._recalibrated = True

    def _start(self, peak: Peak, slot: int, epochs: Epochs) -> None:
        self._channels.start(slot, peak)
        self.navigator.start(slot, peak.prn, peak.start_s)
        self._sky.missed.pop(peak.prn, None)
        self._first_lags.pop(slot, None)
        epochs.channels[:, slot] = Epochs.blank(1, 1).channels[0]

    def _assign(self, peaks: list[Peak], block: Block, epochs: Epochs) -> None:
        """Strongest first. A peak waits, holding a channel, until a bit's edge has shown."""
        prns, prompts = self._channels.tracks["prn"].tolist(), self._channels.prompt_sizes()
        self._unsynced, started = [], []
        for peak in sorted(peaks, key=lambda peak: -peak.amplitude):
            if peak.prn in prns:
                slot = prns.index(peak.prn)
                if peak.amplitude < COLLAPSE * prompts[slot]:
                    continue
            elif 0 in prns:
                prns[slot := prns.index(0)] = peak.prn
            else:
                continue
            self._list(peak)
            if peak.synced:
                self._start(peak, slot, epochs)
                started.append(slot)
            else:
                self._unsynced.append(peak)
        self._follow(np.array(started, np.int64), block, epochs)

    def _acquire(self, index: int, block: Block, sound: dict[int, Peak], epochs: Epochs) -> None:
        prns = self._channels.tracks["prn"]
        waiting = {peak.prn: peak for peak in self._remeasure(block, self._unsynced)}
        taken = set(prns.tolist()) - {0} | waiting.keys()
        requests = self._sky.plan(index, sound, taken, len(prns) - len(taken))
        first = self._first_index is None
        found = self._sky.look(
            block, requests, [*sound.values()], self.oscillator, GLANCE_S if first else BLOCK_S
        )
        for slot, peak in sound.items():
            if Request(peak.prn, beside=peak) in requests and len(epochs.heads):
                second = found.pop(peak.prn, None)
                ratio = second.amplitude / (peak.amplitude + 1e-30) if second else 0
                level_db = 20 * math.log10(ratio) if ratio else -math.inf
                epochs.channels["second_peak_db"][-1, slot] = level_db
        if found:
            self._sky.note_find(index)
        peaks = list((waiting | found).values())
        if first and peaks:
            self._first_index, peaks = index, self._first_look(block, peaks)
        if peaks or self._unsynced:
            self._assign(peaks, block, epochs)

    def _watch(self, sound: dict[int, Peak]) -> None:
        """Opens an inquiry when the channels that were sound are upset together."""
        before, lag_before_m = self._past[0]
        tracks = self._channels.tracks[[slot for slot in before if slot in self._past[1][0]]]
        lag_m = continuity.common_lag_m(tracks)
        upset = continuity.is_upset(tracks, lag_m - lag_before_m, [*before.values()])
        if upset and not self._was_upset and not self._inquiry:
            self._inquiry = _Inquiry([*before.values()])
        self._was_upset = upset
        self._past.append((sound, lag_m))

    def _inquire(self, inquiry: _Inquiry, block: Block) -> tuple[bool | None, list[Peak]]:
        requests = [Request(peak.prn, peak.doppler_hz) for peak in inquiry.before]
        found = self._sky.look(block, requests, [], self.oscillator, BLOCK_S)
        pairs = [(old, found[old.prn]) for old in inquiry.before if old.prn in found]
        if 2 * len(pairs) <= len(requests):
            return None, []
        return continuity.was_drop(pairs, self.oscillator, block.sample_hz), [*found.values()]

    def _restart(self, inquiry: _Inquiry, peaks: list[Peak]) -> None:
        """After a drop. What was measured across it is of no use."""
        for epochs in inquiry.held:
            blank = Epochs.blank(*epochs.channels.shape)
            blank.heads[["t_s", "power_db"]] = epochs.heads[["t_s", "power_db"]]
            epochs.heads[:], epochs.channels[:] = blank.heads, blank.channels
        heads = inquiry.held[0].heads
        heads["time_break"][0] = heads["clock_reset"][0] = True
        self.drops_s.append(float(heads["t_s"][0]) - EPOCH_S)
        index = round(self.duration_s / BLOCK_S) - 1
        self._sky.missed |= {peak.prn: (index, peak) for peak in inquiry.before}
        self._channels.stop(self._channels.busy)
        self.navigator.forget_time()
        self._past.extend([({}, 0.0)] * 2)
        self._unsynced = peaks

    def _process(self, block: Block) -> list[Epochs]:
        self.duration_s, index = block.end_s, block.first_epoch // BLOCK_EPOCHS
        epochs = Epochs.blank(len(block.power), len(self._channels.tracks))
        epochs.heads["t_s"] = (block.first_epoch + 1 + np.arange(len(block.power))) * EPOCH_S
        epochs.heads["power_db"] = 10 * np.log10(np.where(block.power > 0, block.power, np.nan))
        released = []
        if inquiry := self._inquiry:
            dropped, peaks = self._inquire(inquiry, block)
            if dropped:
                self._restart(inquiry, peaks)
            if dropped is not None or len(inquiry.held) >= INQUIRY_BLOCKS:
                released, self._inquiry = inquiry.held, None

        self._follow(self._channels.busy, block, epochs)
        sound = self._sound(index)
        if len(block.power) == BLOCK_EPOCHS:
            epochs.heads["clock_reset"][0], self._recalibrated = self._recalibrated, False
            self._watch(sound)
        self._acquire(index, block, sound, epochs)
        if not len(block.power):
            return released
        self._calibrate(index, sound, epochs)
        self.navigator.complete(epochs, self._channels.tracks)
        (self._inquiry.held if self._inquiry else released).append(epochs)
        return released

    def _blocks(self) -> Iterator[Block]:
        """With a core to spare, the next is read and summed meanwhile."""
        blocks = iter(self._front_end)
        if self._jobs == 1 or self._is_live:
            yield from blocks
            return
        coming = self._pool.submit(next, blocks, None)
        while block := coming.result():
            coming = self._pool.submit(next, blocks, None)
            yield block

    def __iter__(self) -> Iterator[Epochs]:
        with self._pool:
            for block in self._blocks():
                yield from self._process(block)
        yield from self._inquiry.held if self._inquiry else ()
