"""The links, and the session that judges what comes over them. `watch` and `doctor` both run it."""

import re
from collections.abc import Callable

from pymavlink.dialects.v20 import all as mavlink

from fixguard.errors import FixguardError
from fixguard.flight_record import Kind
from fixguard.model import Model
from fixguard.readers.mavlink_frames import Frame, Framer
from fixguard.session import ReceiverKind, Session, Setup
from fixguard.verdict import State, Verdict
from fixguard_companion.clock import Clock
from fixguard_companion.config import Config
from fixguard_companion.links import FifoLink, Link, make_link
from fixguard_companion.signing import Signatures, load_key
from fixguard_companion.sources import Replay, make_source
from fixguard_companion.store import State as Stored
from fixguard_companion.streams import StreamRequests
from fixguard_companion.vehicle import Vehicle

COMPONENT = mavlink.MAV_COMP_ID_ONBOARD_COMPUTER
TICK_S = 0.12
EARLY_S = 0.05  # A tick this near is taken along with other work, to save a waking.
MAX_HELD_BYTES = 4096
# The header of a SYSTEM_TIME, GPS_RAW_INT, GPS_STATUS or GPS2_RAW, in MAVLink 2 or 1.
DECIDING = re.compile(rb"\xfd.{6}[\x02\x18\x19\x7c]\0\0|\xfe.{4}[\x02\x18\x19\x7c]", re.DOTALL)
COMMANDS = (mavlink.MAVLINK_MSG_ID_COMMAND_LONG, mavlink.MAVLINK_MSG_ID_COMMAND_INT)


class Wiring:
    """The three `on_` attributes are for the owner to replace."""

    def __init__(
        self,
        config: Config,
        model: Model | None,
        stored: Stored,
        speed: float = 1.0,
        clock: Clock | None = None,
    ) -> None:
        if not config.mavlink:
            raise FixguardError("give --mavlink, or set 'mavlink' in the configuration")
        self.link = make_link(config.mavlink)
        self._kind: ReceiverKind | None = None
        source = None
        if config.receiver:
            self._kind, source = make_source(config.receiver, speed)
        self.replay = source if isinstance(source, Replay) else None
        self.receiver = source if isinstance(source, Link) else None
        self.session = Session(Setup(self._kind, config.system, tuple(stored.alarm)), model)
        self.vehicle = Vehicle(self.send)
        self.framer = Framer()
        self.signatures = None
        self.receiver_bytes = 0
        self.on_verdict: Callable[[Verdict], None] = lambda _: None
        self.on_input: Callable[[Kind, int, bytes], None] = lambda *_: None
        self.on_command: Callable[[Frame], None] = lambda _: None
        self._mavlink = mavlink.MAVLink(None, srcSystem=config.system or 1, srcComponent=COMPONENT)
        if config.signing_key_file:
            self.signatures = Signatures(
                load_key(config.signing_key_file), stored.signing_timestamp
            )
            self._mavlink.signing.secret_key = self.signatures.key
            self._mavlink.signing.sign_outgoing = True
        self._streams = (
            StreamRequests(self.vehicle, self.link.baud) if config.request_streams else None
        )
        self.ublox = None
        if config.set_up_ublox:
            from fixguard_companion.ublox_setup import UbloxSetup

            one_way = self._kind is not ReceiverKind.BYTES or isinstance(self.receiver, FifoLink)
            if not self.receiver or self.receiver.greeting or one_way:
                raise FixguardError("'set_up_ublox' needs a receiver on a serial port or TCP")
            self.ublox = UbloxSetup(self.receiver.baud)
        self._clock = clock or Clock()
        self._start_s = self._clock.now_s()
        self._tick_at_s = 0.0
        self._held = b""

    @property
    def setup(self) -> Setup:
        verdict = self.session.detector.verdict
        alarm = tuple(check.name for check in verdict.causes if verdict.state is State.SPOOFED)
        return Setup(self._kind, self.session.vehicle.system, alarm)

    @property
    def host_us(self) -> int:
        return max(round((self.vehicle.now_s - self._start_s) * 1e6), 0)

    def send(self, message: mavlink.MAVLink_message) -> None:
        self._mavlink.srcSystem = self.session.vehicle.system or 1
        if self.signatures:
            self._mavlink.signing.timestamp = self.signatures.next_timestamp()
        self.link.send(message.pack(self._mavlink))
        self._mavlink.seq = (self._mavlink.seq + 1) % 256

    def _wait(self) -> list[int]:
        """Until the next tick, or input that could change the verdict. Returns what is readable.

        Most of a message's cost is waking up with cold caches, so all others wait in `_held`.
        """
        link = self.link
        others = self.receiver.waits_on if self.receiver else []
        while True:
            own = link.waits_on
            ready = self._clock.wait(own + others, self._tick_at_s)
            now_s = self._clock.now_s()
            if ready != own or now_s >= self._tick_at_s:
                return ready
            self._held += link.poll(now_s)
            if len(self._held) > MAX_HELD_BYTES or DECIDING.search(
                self.framer.pending + self._held
            ):
                return []

    def step(self) -> bool:
        """Waits for input or the next tick, and judges it. True if it ticked."""
        ready = self._wait()
        now_s = self.vehicle.now_s = self._clock.now_s()
        ticks, host_us = now_s >= self._tick_at_s - EARLY_S, self.host_us
        data, self._held = self._held, b""
        if ticks or any(fd in ready for fd in self.link.waits_on):
            data += self.link.poll(now_s)
        self._take_mavlink(data, host_us)
        if self.receiver and (ticks or any(fd in ready for fd in self.receiver.waits_on)):
            self._take_receiver(self.receiver.poll(now_s), host_us)
        if ticks:
            self._tick_at_s = now_s + TICK_S
            if self.replay and (batches := self.replay.poll(now_s)):
                self.announce(self.session.take_batches(batches, host_us))
            self.on_input(Kind.TICK, host_us, b"")
            self.announce(self.session.tick(host_us))
            if self._streams:
                self._streams.step(self.session.vehicle.counts, self.session.vehicle.out.reboots)
        return ticks

    def announce(self, changes: list[Verdict]) -> None:
        for verdict in changes:
            self.on_verdict(verdict)

    def close(self) -> None:
        self.link.close()
        if self.receiver:
            self.receiver.close()

    def _take_mavlink(self, data: bytes, host_us: int) -> None:
        frames = list(self.framer.feed(data)) if data else []
        if self.signatures:
            frames = list(filter(self.signatures.accept, frames))
        if not frames:
            return
        self.on_input(Kind.MAVLINK, host_us, b"".join([frame.raw for frame in frames]))
        changes = self.session.take_frames(frames, host_us)
        own = (self.session.vehicle.system, self.session.vehicle.component)
        commands = []
        for frame in frames:
            if frame[:2] == own:
                self.vehicle.take(frame)
            elif frame.message_id in COMMANDS:
                commands.append(frame)
        self.announce(changes)
        for frame in commands:
            self.on_command(frame)

    def _take_receiver(self, data: bytes, host_us: int) -> None:
        if data:
            self.receiver_bytes += len(data)
            self.on_input(Kind.RECEIVER, host_us, data)
            self.announce(self.session.take_receiver_bytes(data, host_us))
        if self.ublox and self.receiver:
            if not self.receiver.up:
                self.ublox.reset()
            elif request := self.ublox.poll(self.vehicle.now_s, data):
                self.receiver.send(request)
