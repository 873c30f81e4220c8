"""The loop of `fixguard watch`."""

import select
import time
from collections.abc import Callable

from pymavlink.dialects.v20 import all as mavlink

from fixguard.detector import Detector
from fixguard.model import Model
from fixguard.verdict import Verdict
from fixguard_companion.flags import COMPONENT, Flags
from fixguard_companion.links import Link
from fixguard_companion.sources import LiveReceiver, Replay

TICK_S = 0.02
# A receiver sends each epoch as one burst; this much silence ends it.
QUIET_S = 0.05


class Daemon:
    def __init__(
        self,
        link: Link,
        source: LiveReceiver | Replay,
        model: Model | None,
        on_change: Callable[[Verdict], None],
    ) -> None:
        self.detector = Detector(model)
        self.stopping = False
        self._link = link
        self._source = source
        self._on_change = on_change
        self._mavlink = mavlink.MAVLink(None, srcSystem=1, srcComponent=COMPONENT)
        self._mavlink.robust_parsing = True
        self._found_vehicle = False
        self._flags = Flags(self._send)
        self._heard_s = self._data_s = time.monotonic()
        self._heard_us = 0

    def run(self) -> None:
        """Until `stopping` is set or a replay ends."""
        links = [link for link in (self._link, self._source.link) if link]
        try:
            while not (self.stopping or self._source.ended):
                self._step(time.monotonic())
                select.select([fd for link in links for fd in link.waits_on], [], [], TICK_S)
            self._announce(self.detector.end_stream())
        finally:
            for link in links:
                link.close()

    def _step(self, now_s: float) -> None:
        detector = self.detector
        for message in self._mavlink.parse_buffer(self._link.poll(now_s)) or []:
            if (
                isinstance(message, mavlink.MAVLink_heartbeat_message)
                and message.autopilot != mavlink.MAV_AUTOPILOT_INVALID
                and not self._found_vehicle
            ):
                self._found_vehicle = True
                self._mavlink.srcSystem = message.get_srcSystem()
        for batch in self._source.poll(now_s):
            self._announce(detector.observe(batch))
            self._data_s = now_s
        # Only time that advances is news: a receiver may repeat one epoch for ever.
        if detector.now_us > self._heard_us:
            self._heard_s, self._heard_us = now_s, detector.now_us
        if now_s - self._data_s > QUIET_S:
            self._announce(detector.end_epoch())
        self._announce(detector.wait(self._heard_us + round((now_s - self._heard_s) * 1e6)))
        self._flags.tick(now_s, detector.verdict, detector.active_checks)

    def _announce(self, changes: list[Verdict]) -> None:
        for verdict in changes:
            self._flags.change(verdict, self.detector.active_checks)
            self._on_change(verdict)

    def _send(self, message: mavlink.MAVLink_message) -> None:
        self._link.send(message.pack(self._mavlink))
        self._mavlink.seq = (self._mavlink.seq + 1) % 256
