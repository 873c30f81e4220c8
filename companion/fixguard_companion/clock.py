"""The daemon's time: the host's, or a test rig's."""

import os
import select
import struct
import time

STEP = struct.Struct("<d")  # From the rig: the time is now this many seconds.
IDLE = b"."  # To the rig: there is nothing more to do until time moves.


class ClockStopped(Exception):
    pass


class Clock:
    def now_s(self) -> float:
        return time.monotonic()

    def wait(self, descriptors: list[int], until_s: float) -> list[int]:
        """Those that are readable; none if the time has come first."""
        return select.select(descriptors, [], [], max(until_s - time.monotonic(), 0))[0]


class SteppedClock(Clock):
    """Every time-out keeps its meaning, however fast or slowly the rig runs."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._now_s = 0.0

    def now_s(self) -> float:
        return self._now_s

    def wait(self, descriptors: list[int], until_s: float) -> list[int]:
        while not (ready := select.select(descriptors, [], [], 0)[0]) and self._now_s < until_s:
            try:
                os.write(self._descriptor, IDLE)
                [self._now_s] = STEP.unpack(os.read(self._descriptor, STEP.size))
            except (ConnectionError, struct.error):
                raise ClockStopped from None
        return ready
