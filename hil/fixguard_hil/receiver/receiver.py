"""The receiver as a whole."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError
from fixguard_hil.epochs import EPOCH_S, Epochs
from fixguard_hil.gps.codes import PRNS
from fixguard_hil.receiver.calibration import Calibration
from fixguard_hil.receiver.capture import Capture
from fixguard_hil.receiver.channels import Channels
from fixguard_hil.receiver.continuity import Continuity, edge_moved
from fixguard_hil.receiver.front_end import BLOCK_EPOCHS, BLOCK_S, Block, FrontEnd
from fixguard_hil.receiver.loops import LOST_BITS, SMOOTHING_BITS
from fixguard_hil.receiver.navigation import Navigator
from fixguard_hil.receiver.oscillator import Oscillator
from fixguard_hil.receiver.peaks import BIT_PERIODS, Peak, measure
from fixguard_hil.receiver.sky import Map, Sky

CHANNELS = 12
DOPPLER_HZ, MAX_DOPPLER_HZ = 14_000, 100_000
GLANCE_S = 0.04  # Over which the code cannot drift far, whatever the front end does.
COLLAPSE = 3.0  # A prompt that shrinks by this much may have been left on a sidelobe.
PATIENCE = 10  # Blocks after which a collapsed channel that still tracks is taken as sound.
# A weaker peak is listed only once it has been tracked for so many code periods.
LISTED_DBHZ, BORNE_OUT_PERIODS = 36.0, 1000


class Satellite(NamedTuple):
    prn: int
    doppler_hz: float  # The front end's frequency error included.
    cn0_dbhz: float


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
        self.capture = capture
        self.navigator = Navigator(channels)
        self.duration_s = 0.0
        self._jobs: int = jobs or numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        self._pool = ThreadPoolExecutor(self._jobs)
        self._map: Map = self._pool.map if self._jobs > 1 else map
        self._channels = Channels(channels)
        self._sky = Sky(doppler_hz, self._map)
        self._calibration = Calibration(capture.sampling.inverted)
        self._continuity = Continuity(capture.sampling.rate_hz)
        self._seen: dict[int, Peak] = {}
        self._waiting: list[Peak] = []  # To be measured again, until a bit's edge shows.
        self._recalibrated = False
        self._power = 0.0  # Of the latest epoch.

    @property
    def oscillator(self) -> Oscillator:
        return self._calibration.oscillator

    @property
    def drops_s(self) -> list[float]:
        return self._continuity.drops_s

    @property
    def satellites(self) -> list[Satellite]:
        """All that have been found so far, each as it was last seen."""
        return [
            Satellite(prn, self.oscillator.sense * peak.doppler_hz, peak.cn0_dbhz)
            for prn, peak in sorted(self._seen.items())
        ]

    def _list(self, peak: Peak) -> None:
        if peak.cn0_dbhz >= LISTED_DBHZ or peak.periods >= BORNE_OUT_PERIODS:
            self._seen[peak.prn] = peak

    def _follow(self, slots: NDArray[np.int64], block: Block, epochs: Epochs) -> None:
        def follow(share: NDArray[np.int64]) -> None:
            self._channels.follow(share, block, self.oscillator, epochs)

        shares = min(self._jobs - 1, len(slots) // 2)  # One core has the next block's samples.
        if shares > 1:
            list(self._map(follow, np.array_split(slots, shares)))
        elif len(slots):
            follow(slots)

    def _sound(self, index: int) -> dict[int, Peak]:
        """Frees the lost channels, and returns the peaks of those that have not collapsed."""
        channels, missed, sound = self._channels, self._sky.missed, {}
        earlier = {peak.prn: peak for peak in self._continuity.earlier.values()}
        prompts, states = channels.prompt_sizes(), channels.loops[["faint_bits", "lock_s"]].tolist()
        for slot, peak in channels.peaks(self.oscillator).items():
            since, usual = missed.pop(peak.prn, (index, earlier.get(peak.prn, peak)))
            faint_bits, lock_s = states[slot]
            if faint_bits >= LOST_BITS:
                channels.stop([slot])
                missed[peak.prn] = since, usual
            elif prompts[slot] * COLLAPSE < usual.amplitude and index - since < PATIENCE:
                missed[peak.prn] = since, usual
            else:
                sound[slot] = peak
                if lock_s and peak.periods >= SMOOTHING_BITS * BIT_PERIODS:
                    self._list(peak)
        return sound

    def _measure(self, block: Block, peaks: list[Peak]) -> list[Peak]:
        measured = self._map(lambda peak: measure(block, peak, self.oscillator), peaks)
        return [peak for peak in measured if peak]

    def _assign(self, peaks: list[Peak], block: Block, epochs: Epochs) -> None:
        """Strongest first. Tracking starts back at the first bit of this block."""
        prns, prompts = self._channels.tracks["prn"].tolist(), self._channels.prompt_sizes()
        started = []
        for peak in sorted(peaks, key=lambda peak: -peak.amplitude):
            if peak.prn in prns:
                slot = prns.index(peak.prn)
                if peak.amplitude < COLLAPSE * prompts[slot]:
                    continue
            elif 0 in prns:
                slot = prns.index(0)
                prns[slot] = peak.prn
            else:
                continue
            self._list(peak)
            if not peak.synced:
                self._waiting.append(peak)
                continue
            self._channels.start(slot, peak)
            self.navigator.start(slot, peak.prn, peak.start_s)
            self._calibration.forget(peak.prn)
            self._sky.note_start(peak.prn)
            epochs.channels[:, slot] = Epochs.blank(1, 1).channels[0]
            started.append(slot)
        self._follow(np.array(started, np.int64), block, epochs)

    def _acquire(self, index: int, block: Block, sound: dict[int, Peak], epochs: Epochs) -> None:
        waiting = {peak.prn: peak for peak in self._measure(block, self._waiting)}
        self._waiting = []
        prns = self._channels.tracks["prn"].tolist()
        taken = (set(prns) - {0}) | waiting.keys()
        requests = self._sky.plan(index, sound, taken, len(prns) - len(taken))
        first = self._calibration.blocks is None
        span_s = GLANCE_S if first else BLOCK_S
        known = [*sound.values(), *waiting.values()]
        found = self._sky.look(block, requests, known, self.oscillator, span_s)
        for slot, peak in sound.items():
            if requests.get(peak.prn):
                second = found.pop(peak.prn, None)
                ratio = second.amplitude / (peak.amplitude + 1e-30) if second else 0
                level_db = 20 * math.log10(ratio) if ratio else -math.inf
                epochs.channels["second_peak_db"][-1:, slot] = level_db
                again = measure(block, peak, self.oscillator)
                if again and edge_moved(peak, again, self.oscillator):
                    self._continuity.suspect([*sound.values()])
                    self._channels.stop([slot])
                    waiting[peak.prn] = again
        if found:
            self._sky.note_find(index)
        if peaks := [*(waiting | found).values()]:
            if first:
                peaks = self._calibration.begin(peaks, lambda peaks: self._measure(block, peaks))
            self._assign(peaks, block, epochs)

    def _inquire(self, index: int, block: Block) -> list[Epochs]:
        requests = dict.fromkeys(self._continuity.wanted)
        found = self._sky.look(block, requests, [], self.oscillator, BLOCK_S)
        dropped, released = self._continuity.settle(found, self.oscillator)
        if dropped:
            held = self._channels.peaks(self.oscillator)
            self._sky.missed |= {peak.prn: (index, peak) for peak in held.values()}
            self._channels.stop(held)
            self.navigator.forget_time()
            self._waiting = [*found.values()]
        return released

    def _allow_for_falls(self, block: Block, epochs: Epochs) -> None:
        """A bit begins in the epoch before. If the gain has just fallen, its taps would stand
        high against this epoch's power, like a second signal."""
        before = np.append(self._power, block.power[:-1])
        share = block.power / np.maximum(np.maximum(before, block.power), 1e-30)
        epochs.channels["taps"] *= np.sqrt(share)[:, None, None]
        self._power = float(block.power[-1])

    def _process(self, block: Block) -> Iterator[Epochs]:
        self.duration_s, index = block.end_s, block.first_epoch // BLOCK_EPOCHS
        epochs = Epochs.blank(len(block.power), len(self._channels.tracks))
        epochs.heads["t_s"] = (block.first_epoch + 1 + np.arange(len(block.power))) * EPOCH_S
        epochs.heads["power_db"] = 10 * np.log10(np.where(block.power > 0, block.power, np.nan))
        epochs.heads["clock_reset"][:1] = self._recalibrated
        whole = len(block.power) == BLOCK_EPOCHS
        if self._continuity.wanted and whole:
            yield from self._inquire(index, block)
        self._follow(self._channels.busy, block, epochs)
        if whole or index == 0:  # The end of a longer capture is too little to judge a peak by.
            sound = self._sound(index)
            self._continuity.watch(self._channels.tracks, sound)
            self._acquire(index, block, sound, epochs)
            self._recalibrated = whole and self._calibration.check(
                sound, self._channels.tracks, epochs
            )
        if len(block.power):
            self.navigator.complete(epochs, self._channels.tracks)
            self._allow_for_falls(block, epochs)
            yield from self._continuity.release(epochs)

    def _blocks(self) -> Iterator[Block]:
        """With a core to spare, a file's next block is read and summed meanwhile."""
        blocks = iter(FrontEnd(self.capture))
        if self._jobs == 1 or self.capture.size_bytes is None:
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
        yield from self._continuity.give_up()
