"""Judging live inputs. It has no clock and does no I/O, so a recording of its calls replays it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from fixguard._core import lib
from fixguard.detector import AUTOPILOT, RECEIVER, Detector, FeatureSink
from fixguard.model import Model
from fixguard.observations import Batch
from fixguard.readers.mavlink import VehicleReader
from fixguard.readers.mavlink_frames import Frame
from fixguard.readers.receiver import ReceiverStream
from fixguard.readers.recording import Stream
from fixguard.trace import Trace
from fixguard.verdict import Verdict

# A receiver sends each epoch as one burst; this much silence ends it.
QUIET_US = 50_000
LACKS = {RECEIVER: "no data from the receiver", AUTOPILOT: "no fixes from the autopilot"}


class ReceiverKind(StrEnum):
    BYTES = "bytes"  # UBX, NMEA or SBF.
    DUMPS = "gnss-sdr"
    MONITOR = "gnss-sdr-udp"


def _stream(kind: ReceiverKind | None) -> Stream:
    if kind is ReceiverKind.DUMPS:
        from fixguard.readers.gnss_sdr_live import LiveDumps

        return LiveDumps()
    if kind is ReceiverKind.MONITOR:
        from fixguard.readers.gnss_sdr_monitor import MonitorStream

        return MonitorStream()
    return ReceiverStream()


@dataclass(frozen=True)
class Setup:
    receiver: ReceiverKind | None
    system: int | None  # Of the vehicle; None takes the first that is heard.
    alarm: tuple[str, ...] = ()  # The checks behind an alarm that is already latched.


class Session:
    """`host_us` is a monotonic clock from zero. Each method returns the changes of verdict."""

    def __init__(
        self,
        setup: Setup,
        model: Model | None,
        on_features: FeatureSink | None = None,
        trace: Trace | None = None,
    ) -> None:
        self.detector = Detector(model, on_features, trace)
        self.vehicle = VehicleReader(setup.system, satellites=setup.receiver is None)
        self.receiver = _stream(setup.receiver)
        self._opening = self.detector.restore_alarm(setup.alarm)
        self._merges = setup.receiver is ReceiverKind.DUMPS
        self._received_us = 0
        self._judgements = [0, 0]
        # For each input that is expected, by the host's clock.
        self._judged_us: dict[int, int] = {}
        self._evidence = (0, 0)  # The latest, by the verdict's clock and by the host's.
        if setup.receiver:
            self._judged_us[RECEIVER] = -lib.FG_STALE_US
            self.detector.set_lack("")

    def take_frames(self, frames: Iterable[Frame], host_us: int) -> list[Verdict]:
        return self._observe(self.vehicle.read(frames), host_us)

    def take_receiver_bytes(self, data: bytes, host_us: int) -> list[Verdict]:
        self._received_us = host_us
        return self._observe(self.receiver.feed(data, host_us=host_us), host_us)

    def take_batches(self, batches: Iterable[Batch], host_us: int) -> list[Verdict]:
        self._received_us = host_us
        return self._observe(batches, host_us)

    def tick(self, host_us: int) -> list[Verdict]:
        """Call it about ten times a second, with or without data."""
        detector = self.detector
        changes, self._opening = self._opening, []
        if self._merges:  # It holds channels back for one another, but only for so long.
            changes += self._observe(self.receiver.feed(b"", host_us=host_us), host_us)
        if host_us - self._received_us > QUIET_US:
            changes += detector.end_epoch()
        self._account(host_us)
        verdict_us, then_us = self._evidence
        return changes + detector.wait(verdict_us + host_us - then_us)

    def clear_alarm(self) -> list[Verdict]:
        return self.detector.clear_alarm()

    def _observe(self, batches: Iterable[Batch], host_us: int) -> list[Verdict]:
        changes = [change for batch in batches for change in self.detector.observe(batch)]
        self._account(host_us)
        return changes

    def _account(self, host_us: int) -> None:
        detector = self.detector
        if detector.judgements != self._judgements:
            self._evidence = (detector.evidence_us, host_us)
            for source, count in enumerate(detector.judgements):
                # Satellites that come through the autopilot are not an input of their own.
                if count != self._judgements[source] and (
                    source in self._judged_us or source == AUTOPILOT
                ):
                    self._judged_us[source] = host_us
            self._judgements = list(detector.judgements)
        silent = (s for s, t_us in self._judged_us.items() if host_us - t_us >= lib.FG_STALE_US)
        starting = host_us < lib.FG_STALE_US
        detector.set_lack(next(("" if starting else LACKS[source] for source in silent), None))
