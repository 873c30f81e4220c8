"""What a case plays, a step at a time: a scenario, I/Q samples or a log."""

import math
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.readers.mavlink import TLOG_STAMP_BYTES, VehicleReader, is_tlog, lead_in_s
from fixguard.readers.mavlink_frames import Framer
from fixguard.readers.receiver import ReceiverStream
from fixguard.readers.recording import Source, read_head
from fixguard_hil.correlators import Simulator
from fixguard_hil.epochs import Epochs
from fixguard_hil.receiver.capture import Capture, open_capture
from fixguard_hil.receiver.receiver import Receiver
from fixguard_hil.rig.harness import STEP_EPOCHS, STEP_S
from fixguard_hil.rig.suite import Case, Level
from fixguard_hil.scenario import Scenario
from fixguard_hil.scenario_file import load_scenario, overridden
from fixguard_hil.simulate import as_capture

# Each with the time at which it is complete.
Steps = Generator[tuple[float, Epochs | bytes], None, None]
# Before each message that can tell the time: UBX's NAV, raw and correlators, SBF, and NMEA's.
STAMPED = re.compile(
    rb"(?=\xb5\x62(?:[\x01\x66]|\x02[\x10\x15])|\$(?:@|..(?:RMC|GGA|GNS|GLL|ZDA)))"
)


def scenario_of(case: Case) -> Scenario | None:
    if case.scenario is None:
        return None
    scenario = overridden(load_scenario(case.scenario), case.duration_s, case.seed, case.rate_hz)
    return scenario.for_ublox() if case.autopilot or case.level is Level.UBX else scenario


def level_of(log: Path) -> Level:
    head, receiver = (b"" if log.is_dir() else read_head(log)), ReceiverStream()
    if is_tlog(head):
        return Level.MAVLINK
    for _ in receiver.feed(head):
        pass
    if receiver.format is None or receiver.damage.bytes * 2 > len(head):
        raise FixguardError(
            f"{log}: only UBX, NMEA, SBF, .fgo and tlog can be played down a line;"
            " 'fixguard evaluate' judges other logs, and the key for samples is 'iq'"
        )
    return Level.CORRELATOR if receiver.format == "fgo" else Level.UBX


def steps(case: Case, scenario: Scenario | None) -> Steps:
    if case.log:
        return _Log(case.log).steps(case.level)
    if case.iq:
        return _received(open_capture(case.iq, case.format, case.rate_hz, case.if_hz))
    assert scenario
    if case.level is not Level.IQ:
        return _cut(Simulator(scenario, scenario.seed))
    return _received(as_capture(scenario, scenario.seed))


def _cut(blocks: Iterable[Epochs]) -> Steps:
    for block in blocks:
        for first in range(0, len(block.heads), STEP_EPOCHS):
            rows = slice(first, first + STEP_EPOCHS)
            yield (
                float(block.heads["t_s"][rows][-1]),
                Epochs(block.heads[rows], block.channels[rows]),
            )


def _received(capture: Capture) -> Steps:
    receiver = Receiver(capture)
    yield from _cut(receiver)
    if not receiver.satellites:
        raise FixguardError(
            f"no satellite was found, read as {capture.sampling}: check format, rate_hz and if_hz"
        )


class _Log(Source):
    """The bytes as they were logged, damage included, each at the time that its content tells."""

    def __init__(self, path: Path) -> None:
        super().__init__("")
        self._path = path

    def steps(self, level: Level) -> Steps:
        pieces = self._telemetry() if level is Level.MAVLINK else self._receiver()
        numbered = ((math.ceil(round(t_s / STEP_S, 1)), piece) for t_s, piece in pieces)
        for number, group in groupby(numbered, itemgetter(0)):
            yield number * STEP_S, b"".join(piece for _, piece in group)

    def _receiver(self) -> Iterator[tuple[float, bytes]]:
        reader, t_us = ReceiverStream(), 0
        for chunk in self._chunks(self._path):
            for piece in STAMPED.split(chunk):
                for batch in reader.feed(piece):
                    t_us = max(t_us, *batch.reports["t_us"].tolist())
                yield t_us / 1e6, piece

    def _telemetry(self) -> Iterator[tuple[float, bytes]]:
        framer, reader, t_s = Framer(TLOG_STAMP_BYTES), VehicleReader(), 0.0
        for number, chunk in enumerate(self._chunks(self._path)):
            if number == 0:
                reader.out.now_s = lead_in_s(chunk)
            for frame in framer.feed(chunk):
                for _ in reader.read([frame]):
                    pass
                yield (t_s := max(t_s, reader.out.now_s)), frame.raw
