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
    # A fallback's counterpart here, for a QuadPlane whose config names that of its other phase.
    aliases: tuple[tuple[str, str], ...] = ()

    def fallback(self, name: str | None, *, piloted: bool) -> Mode | None:
        name = dict(self.aliases).get(name or "", name)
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
# A QuadPlane stays in the phase that it is in. Without GNSS its attitude estimate does not survive
# a transition to hovering: in simulation, QLAND from the wing hit the ground at 6 m/s.
PLANE = Airframe(
    "ArduPlane",
    (Mode("circle", 1), Mode("fbwa", 5, "circle")),
    frozenset({0, 1, 2, 3, 4, 5, 6, 8}),
    aliases=(("qland", "circle"), ("qhover", "fbwa")),
)
HOVERING_PLANE = Airframe(
    "ArduPlane",
    (Mode("qland", 20), Mode("qhover", 18, "qland")),
    frozenset({17, 18, 20, 23}),
    aliases=(("circle", "qland"), ("fbwa", "qhover")),
)
HOVERING_MODES = frozenset({17, 18, 19, 20, 22, 23})  # Not QRTL, which flies most of its way.
ROVER = Airframe("Rover", (Mode("hold", 4), Mode("manual", 0, "hold")), frozenset({0, 4}))
PX4 = Airframe(
    "PX4",
    (Mode("land", _px4(4, 6)), Mode("altitude", _px4(2), "land")),
    # Manual, Altitude, Acro, Stabilized, Land and Descend.
    frozenset({_px4(1), _px4(2), _px4(5), _px4(7), _px4(4, 6), _px4(4, 20)}),
)
FALLBACK_NAMES = sorted(
    {mode.name for a in (COPTER, PLANE, HOVERING_PLANE, ROVER, PX4) for mode in a.fallbacks}
)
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
