"""Listens for a while, and says what is wired, what is active, and how to gain the rest."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from pymavlink.dialects.v20 import all as mavlink

from fixguard.model import Model
from fixguard.verdict import Check
from fixguard_companion.config import Config
from fixguard_companion.failsafe import failsafe_problem
from fixguard_companion.flags import active_levels
from fixguard_companion.modes import COPTER, PX4, Airframe
from fixguard_companion.store import State
from fixguard_companion.streams import ARDUPILOT_STREAMS, PX4_STREAMS
from fixguard_companion.vehicle import Procedure, Vehicle
from fixguard_companion.wiring import Wiring

RATE_S = 3.0  # Rates are those of the last seconds, once the autopilot has answered our requests.
SHOWN = sorted({*ARDUPILOT_STREAMS, *PX4_STREAMS, "HEARTBEAT", "HIGHRES_IMU"})
PX4_PARAMETERS = [f"MAV_{n}_{name}" for n in range(3) for name in ("CONFIG", "FORWARD")]
PX4_PARAMETERS += ["GPS_SAT_INFO", "EKF2_GPS_CTRL", "COM_ARMABLE"]
ARDUPILOT_PARAMETERS = ["SCR_ENABLE", "FS_DR_ENABLE", "FS_EKF_ACTION"]
DEAD_RECKONING_RETURNS = (2, 3, 4, 6)  # FS_DR_ENABLE: the kinds of RTL.
# Each attack, the checks of which any one can see it, and how to gain one.
ATTACKS = {
    "a jump of position": ("position position_velocity", "stream GPS_RAW_INT from the autopilot"),
    "a sudden false velocity": ("imu", "stream an IMU at 25 Hz and ATTITUDE at 10 Hz or more"),
    "a false height": ("barometer", "stream SCALED_PRESSURE"),
    "a slow, coherent drift": (
        "optical_flow visual_odometry second_gnss peak_power",
        "add optical flow, visual odometry or a second receiver (they count only while they work)",
    ),
    "a crude or overpowered transmitter": (
        "cn0_spread cn0_rise",
        "connect a receiver with --receiver",
    ),
    "a push of the code, or one forged band": (
        "code_carrier band_split",
        "use a receiver that gives raw ranges (RXM-RAWX or MeasEpoch); see set_up_ublox",
    ),
    "a takeover at matched power": ("peak_power", "use correlators: --receiver gnss-sdr:FOLDER"),
}


@dataclass(frozen=True)
class Diagnosis:
    autopilot: str | None
    rates_hz: dict[str, float]
    receiver: str | None
    state: str
    levels: list[str]
    checks: list[str]
    blind_to: dict[str, str]  # The attack, and what would show it.
    advice: list[str]
    problems: list[str]  # Faults, as opposed to things that could be better.


def _parameter_advice(
    airframe: Airframe | None, values: dict[str, float], config: Config
) -> list[str]:
    advice = []
    if airframe is PX4:
        for n in range(3):
            if values.get(f"MAV_{n}_CONFIG", 0) > 0 and values.get(f"MAV_{n}_FORWARD") == 0:
                advice.append(
                    f"Set MAV_{n}_FORWARD to 1: warnings reach the ground only if PX4 forwards on"
                    " both our link and the ground station's."
                )
        if values.get("GPS_SAT_INFO") == 0 and not config.receiver:
            advice.append("Set GPS_SAT_INFO to 1, which adds the C/N0 checks.")
        advice += [
            f"{name} is 0. If fixguard set it, `fixguard watch` puts it back on the ground."
            for name in ("EKF2_GPS_CTRL", "COM_ARMABLE")
            if values.get(name) == 0
        ]
    elif airframe:
        if values.get("SCR_ENABLE") == 0 or config.arming_veto:
            advice.append("For an arming veto, set SCR_ENABLE to 1 and install fixguard.lua.")
        if airframe is COPTER and values.get("FS_DR_ENABLE") in DEAD_RECKONING_RETURNS:
            advice.append(
                "Set FS_DR_ENABLE to 1 (Land): its RTL would start from the false position."
            )
        if airframe is COPTER and values.get("FS_EKF_ACTION") not in (1, 3, None):
            advice.append("Set FS_EKF_ACTION to 1, so that a copter without GNSS lands.")
    return advice


def _link_problems(wiring: Wiring, config: Config) -> list[str]:
    problems = []
    reader, link = wiring.session.vehicle, wiring.link
    if wiring.signatures and wiring.signatures.rejected and not wiring.vehicle.present:
        problems.append("MAVLink is unsigned, or signed with another key: check signing_key_file.")
    elif not wiring.vehicle.present:
        garbled = "only garbage came; check the baud rate" if wiring.framer.damage else None
        why = link.problem or garbled or "no autopilot's heartbeat came"
        problems.append(f"{link.name}: {why}.")
    elif problem := failsafe_problem(config, wiring.vehicle.airframe):
        problems.append(f"Failsafe: {problem}.")
    if reader.other_systems and config.system is None:
        problems.append(
            f"Systems {sorted(reader.other_systems)} are on the link too: set 'system'."
        )
    if wiring.receiver and wiring.session.receiver.format is None:
        garbled = "no known message; check the baud rate" if wiring.receiver_bytes else None
        why = wiring.receiver.problem or garbled or "nothing came"
        problems.append(f"{wiring.receiver.name}: {why}.")
    return problems


def _blind_spots(active: tuple[Check, ...]) -> dict[str, str]:
    names = {check.name for check in active}
    return {
        attack: cure for attack, (checks, cure) in ATTACKS.items() if not names & {*checks.split()}
    }


def _read_parameters(vehicle: Vehicle) -> list[Procedure]:
    names = PX4_PARAMETERS if vehicle.airframe is PX4 else ARDUPILOT_PARAMETERS
    return [vehicle.read_parameter(name) for name in names]


def diagnose(
    config: Config, model: Model | None, duration_s: float, on_progress: Callable[[float], None]
) -> Diagnosis:
    """It asks for streams and reads parameters, but changes nothing else."""
    wiring = Wiring(config, model, State())
    vehicle, reader = wiring.vehicle, wiring.session.vehicle
    end_s = time.monotonic() + duration_s
    rate_s = min(RATE_S, duration_s / 2)
    counts, counted_s, greet_at_s = reader.counts.copy(), time.monotonic(), 0.0
    reads: list[Procedure] = []
    try:
        while vehicle.now_s < end_s:
            if not wiring.step():
                continue
            if vehicle.now_s >= greet_at_s:  # Some links carry nothing until we have spoken.
                greet_at_s = vehicle.now_s + 1
                on_progress(1 - (end_s - vehicle.now_s) / duration_s)
                kind, autopilot = mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_INVALID
                wiring.send(mavlink.MAVLink_heartbeat_message(kind, autopilot, 0, 0, 0, 3))
            if vehicle.now_s < end_s - rate_s:
                counts, counted_s = reader.counts.copy(), vehicle.now_s
            reads = reads or (_read_parameters(vehicle) if vehicle.present else [])
            for read in reads:
                next(read, None)
    finally:
        wiring.close()

    ids = {name: getattr(mavlink, f"MAVLINK_MSG_ID_{name}") for name in SHOWN}
    span_s = vehicle.now_s - counted_s
    rates_hz = {name: round((reader.counts[i] - counts[i]) / span_s, 1) for name, i in ids.items()}
    values = {name: value for name, value in vehicle.parameters.items() if math.isfinite(value)}
    active = wiring.session.detector.used_checks
    receiver = wiring.session.receiver.format
    problems = _link_problems(wiring, config)
    if not (problems or active_levels(active)):
        problems.append("No check for spoofing could run: is there a fix?")
    return Diagnosis(
        autopilot=vehicle.name if vehicle.present else None,
        rates_hz={name: hz for name, hz in rates_hz.items() if hz},
        receiver=receiver
        and f"{receiver}, {wiring.receiver_bytes / duration_s:.0f} bytes a second",
        state=wiring.session.detector.verdict.state.value,
        levels=active_levels(active),
        checks=[check.name for check in active],
        blind_to=_blind_spots(active),
        advice=_parameter_advice(vehicle.airframe, values, config)
        + ([f"u-blox set-up: {wiring.ublox.status}"] if wiring.ublox else []),
        problems=problems,
    )
