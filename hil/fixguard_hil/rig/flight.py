"""The closed loop: true motion, the receiver, the autopilot and the device, and motion again."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fixguard_hil.epochs import EPOCH_S, Epochs
from fixguard_hil.rig.ardupilot import ArduPilot
from fixguard_hil.rig.autopilots import Launch
from fixguard_hil.rig.devices import Device
from fixguard_hil.rig.harness import STEP_EPOCHS, STEP_S, Harness
from fixguard_hil.rig.px4 import Px4
from fixguard_hil.rig.station import Station
from fixguard_hil.ublox.settings import Model

# Given the antenna's true place at each further epoch, in ECEF.
Receive = Callable[[NDArray[np.float64]], Epochs]


class Track:
    """Where the vehicle really was after each step: metres north, east and down."""

    def __init__(self) -> None:
        self.places_m: list[NDArray[np.float64]] = [np.zeros(3)]

    def moved_m(self, from_s: float, to_s: float) -> float:
        """The furthest that it got from where it was, horizontally."""
        last = round(to_s / STEP_S)
        first = min(round(from_s / STEP_S), last)
        north_m, east_m, _ = np.transpose(self.places_m[first : last + 1] - self.places_m[first])
        return round(float(np.hypot(north_m, east_m).max()), 2)


class Flight(Station):
    """Starts the simulator, which ends with `stack`."""

    def __init__(
        self,
        launch: Launch,
        folder: Path,
        stack: ExitStack,
        device: Device | None,
        receive: Receive | None = None,
        model: Model | None = None,
    ) -> None:
        self._autopilot = (Px4 if launch.vehicle == "px4" else ArduPilot)(launch, folder, stack)
        super().__init__(self._autopilot.ground)
        self.harness = Harness(device, self._autopilot, model)
        self.track = Track()
        self._home_m, self._axes = launch.frame
        self._receive = receive
        self._epochs = 0

    def _pass_time(self) -> float:
        times_s = [(self._epochs + number + 1) * EPOCH_S for number in range(STEP_EPOCHS)]
        self._epochs += STEP_EPOCHS
        places_m = self._autopilot.advance(times_s)
        self.track.places_m.append(places_m[-1])
        if self._receive:
            self.harness.feed(self._receive(self._home_m + places_m @ self._axes))
        self.harness.settle(times_s[-1])
        return round(times_s[-1], 6)
