"""Autopilot simulators whose time moves only when the rig says so."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError
from fixguard_hil.gps.earth import enu_axes, to_ecef
from fixguard_hil.rig.lines import Line
from fixguard_hil.rig.suite import Skip

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Launch:
    vehicle: str  # One of ArduPilot's, or "px4".
    home: tuple[float, float, float]  # Degrees north and east, and metres up.
    parameters: Mapping[str, float] = field(default_factory=dict)
    own_gnss: bool = False  # ArduPilot keeps its simulator's ideal receiver.
    wind_m_s: float = 0.0
    isolated: bool = True

    @property
    def frame(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Home, and its axes north, east and down, in ECEF."""
        latitude_rad, longitude_rad = map(math.radians, self.home[:2])
        east, north, up = np.array(enu_axes(latitude_rad, longitude_rad))
        home_m = np.array(to_ecef(latitude_rad, longitude_rad, self.home[2]), np.float64)
        return home_m, np.array([north, east, -up])


class Autopilot(ABC):
    ground: Line
    companion: Line
    gnss: Line | None

    @abstractmethod
    def advance(self, times_s: Sequence[float]) -> NDArray[np.float64]:
        """Runs to the last of these times since boot. At each: metres north, east and down."""


def installed(variable: str, program: str) -> Path:
    """The folder that an environment variable names, which must hold `program`."""
    if not os.environ.get(variable):
        raise Skip(f"{variable} names no autopilot simulator")
    root = Path(os.environ[variable]).resolve()
    if not (root / program).is_file():
        raise FixguardError(f"{variable}: {root} has no {program}")
    return root
