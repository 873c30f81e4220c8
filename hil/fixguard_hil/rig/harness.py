"""The wires between the receiver, the device under test and the autopilot."""

from dataclasses import dataclass

from pymavlink.dialects.v20 import all as mavlink

from fixguard.readers.mavlink_frames import Frame, Framer
from fixguard.verdict import State
from fixguard_hil.epochs import Epochs
from fixguard_hil.frames import encode
from fixguard_hil.rig.autopilots import Autopilot
from fixguard_hil.rig.devices import RECEIVER_BAUD, Device
from fixguard_hil.rig.lines import Line
from fixguard_hil.rig.station import status_text
from fixguard_hil.ublox.device import VirtualUblox
from fixguard_hil.ublox.settings import Model

STEP_EPOCHS = 5
STEP_S = 0.1
FLIGHT_INTERVAL_MS = 200
HEADLINES = {f"gnss {state}": state for state in State}


@dataclass(frozen=True)
class Flag:
    t_s: float  # When it reached the rig.
    state: State
    reason: str = ""


class Harness:
    """A step is `feed`, or a write to one of the device's lines, and then `settle`."""

    def __init__(
        self, device: Device | None, autopilot: Autopilot | None, model: Model | None
    ) -> None:
        self.flags = [Flag(0.0, State.UNKNOWN)]
        self.silent_s = 0.0  # Since the device last gave its state.
        self._heard_s = 0.0
        self.device, self._autopilot = device, autopilot
        self._framer = Framer()
        self._ports: list[tuple[VirtualUblox, Line]] = []
        in_line = bool(device and device.autopilot)
        if model and device and device.receiver:
            self._ports.append((ublox := VirtualUblox(model), device.receiver))
            if not (in_line and autopilot):  # Otherwise the autopilot's own driver sets it up.
                baud = device.receiver.baud or RECEIVER_BAUD
                ublox.set_up({"NAV-PVT": 1}, FLIGHT_INTERVAL_MS, baud)
        if model and autopilot and autopilot.gnss and not in_line:
            self._ports.append((VirtualUblox(model), autopilot.gnss))

    def feed(self, epochs: Epochs) -> None:
        for ublox, line in self._ports:
            ublox.write(line.read(), line.baud)
            ublox.advance(epochs)
            line.follow(ublox.baud)
            line.write(ublox.read(line.baud))
        if self.device and self.device.correlators:
            self.device.correlators.write(encode(epochs))

    def settle(self, t_s: float) -> None:
        device, autopilot = self.device, self._autopilot
        telemetry = autopilot.companion.read() if autopilot else b""
        if not device:
            return
        gnss = autopilot.gnss if autopilot else None
        if device.hears_autopilot:
            device.mavlink.write(telemetry)
        if device.autopilot and gnss:
            device.autopilot.follow(gnss.baud)
            device.autopilot.write(gnss.read())
        device.run_until(t_s)
        if device.receiver and not self._ports:
            device.receiver.read()  # A log takes no orders.
        passed = device.autopilot.read() if device.autopilot else b""
        if gnss:
            gnss.write(passed)
        for frame in self._framer.feed(device.mavlink.read()):
            self._note(t_s, frame)
            if autopilot:
                autopilot.companion.write(frame.raw)
        self.silent_s = t_s - self._heard_s

    def _note(self, t_s: float, frame: Frame) -> None:
        """As a ground station would learn the state: from whichever message comes first."""
        state, reason = None, ""
        match frame.message_id:
            case mavlink.MAVLINK_MSG_ID_STATUSTEXT:
                headline, _, reason = status_text(frame).partition(": ")
                state = HEADLINES.get(headline.lower())
            case mavlink.MAVLINK_MSG_ID_NAMED_VALUE_FLOAT if frame.fields[2] == b"GNSS_STATE":
                state = dict(enumerate(State)).get(frame.fields[1])
            case mavlink.MAVLINK_MSG_ID_GNSS_INTEGRITY:
                if frame.fields[6] == mavlink.GPS_SPOOFING_STATE_DETECTED:
                    state = State.SPOOFED
        if state:
            self._heard_s = t_s
        last = self.flags[-1]
        if state and state is not last.state:
            self.flags.append(Flag(round(t_s, 3), state, reason))
        elif state and not last.reason:
            self.flags[-1] = Flag(last.t_s, state, reason)
