"""What each vehicle can do without GNSS. Numbers are from each autopilot's own list of modes."""

from dataclasses import dataclass

from pymavlink.dialects.v20 import all as mavlink


@dataclass(frozen=True)
class Mode:
    name: str
    number: int  # HEARTBEAT's custom_mode.
    without_pilot: str | None = None  # For a stick mode: what to take instead if nobody is flying.


@dataclass(frozen=True)
class Airframe:
    name: str
    fallbacks: tuple[Mode, ...]
    free_modes: frozenset[int]  # They need no GNSS, so the vehicle is left in them.
    # Only here does an ArduPlane have a failsafe of its own. None: in every mode.
    failsafe_modes: frozenset[int] | None = None

    def fallback(self, name: str | None, *, piloted: bool) -> Mode | None:
        mode = next((mode for mode in self.fallbacks if mode.name == name), None)
        if mode and mode.without_pilot and not piloted:
            return self.fallback(mode.without_pilot, piloted=False)
        return mode


def _px4(main: int, sub: int = 0) -> int:
    return main << 16 | sub << 24


COPTER = Airframe(
    "ArduCopter",
    (Mode("land", 9), Mode("althold", 2, "land")),
    frozenset({0, 1, 2, 9, 13, 14, 15, 20, 22, 25, 26, 28}),
)
PLANE = Airframe(
    "ArduPlane",
    (Mode("circle", 1), Mode("fbwa", 5, "circle"), Mode("qland", 20), Mode("qhover", 18, "qland")),
    frozenset({0, 1, 2, 3, 4, 5, 6, 8, 17, 18, 20, 23}),
    failsafe_modes=frozenset({17, 18, 19, 20, 22, 23}),  # A QuadPlane's hovering modes.
)
ROVER = Airframe("Rover", (Mode("hold", 4), Mode("manual", 0, "hold")), frozenset({0, 4}))
PX4 = Airframe(
    "PX4",
    (Mode("land", _px4(4, 6)), Mode("altitude", _px4(2), "land")),
    # Manual, Altitude, Acro, Stabilized, Land and Descend.
    frozenset({_px4(1), _px4(2), _px4(5), _px4(7), _px4(4, 6), _px4(4, 20)}),
)
FALLBACK_NAMES = sorted({mode.name for a in (COPTER, PLANE, ROVER, PX4) for mode in a.fallbacks})
# By MAV_TYPE, whose names differ between releases of pymavlink.
_ARDUPILOT_TYPES = (
    dict.fromkeys((2, 3, 4, 13, 14, 15, 29, 35), COPTER)
    | dict.fromkeys((1, 19, 20, 21, 22, 23, 24), PLANE)
    | dict.fromkeys((10, 11), ROVER)
)


def airframe_of(autopilot: int, vehicle_type: int) -> Airframe | None:
    if autopilot == mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA:
        return _ARDUPILOT_TYPES.get(vehicle_type)
    return PX4 if autopilot == mavlink.MAV_AUTOPILOT_PX4 else None
