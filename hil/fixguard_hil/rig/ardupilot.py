"""ArduPilot's SITL, with its serial ports on pseudo-terminals."""

import json
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fixguard_hil.rig.autopilots import LOOPBACK, Autopilot, Launch, installed
from fixguard_hil.rig.lines import Pty
from fixguard_hil.rig.processes import simulator

# Program, physical model and default parameters.
VEHICLES = {
    "copter": ("arducopter", "+", "default_params/copter.parm"),
    "plane": ("arduplane", "plane", "models/plane.parm"),
    "quadplane": ("arduplane", "quadplane", "default_params/quadplane.parm"),
    "rover": ("ardurover", "rover", "default_params/rover.parm"),
}
RIDE_ALONG = (LOOPBACK, 9012)
SERVOS = struct.pack("<H38x", 18458)  # Its magic number; the outputs are not used.
FRAMES_HZ = 1200


class ArduPilot(Autopilot):
    """The rig poses as a ride-along flight controller.

    The physics waits for one at every frame, and answers with the true state.
    """

    def __init__(self, launch: Launch, folder: Path, stack: ExitStack) -> None:
        program, model, defaults = VEHICLES[launch.vehicle]
        tree = installed("FIXGUARD_ARDUPILOT", f"build/sitl/bin/{program}")
        numbers = (0, 1) if launch.own_gnss else (0, 1, 3)
        ptys = {number: stack.enter_context(closing(Pty("ArduPilot"))) for number in numbers}
        self.ground, self.companion, self.gnss = ptys[0], ptys[1], ptys.get(3)
        ports = dict.fromkeys((2, 5, 6, 7, 8), "none")
        ports |= {number: f"uart:{pty.path}" for number, pty in ptys.items()}
        parameters = {"SERIAL1_BAUD": 921, "SIM_WIND_SPD": launch.wind_m_s, **launch.parameters}
        parameters["SIM_RATE_HZ"] = FRAMES_HZ
        (folder / "rig.parm").write_text("".join(f"{k} {v}\n" for k, v in parameters.items()))
        command = [tree / "build/sitl/bin" / program, "--model", model, "--wipe", "--slave", 1]
        command += ["--speedup", 1000, "--defaults", f"{tree}/Tools/autotest/{defaults},rig.parm"]
        command += ["--home={},{},{},0".format(*launch.home)]
        command += [f"--serial{number}={port}" for number, port in ports.items()]
        self._process, [self._socket, probe, _] = stack.enter_context(
            simulator("ArduPilot", command, folder, {}, isolated=launch.isolated)
        )
        probe.connect(RIDE_ALONG)
        self._process.wait_until(lambda: _is_heard(probe))
        self._run(1)

    def advance(self, times_s: Sequence[float]) -> NDArray[np.float64]:
        places_m = []
        for t_s in times_s:
            if (frames := round((t_s - self._state["timestamp"]) * FRAMES_HZ)) > 0:
                self._run(frames)
            short_s = t_s - self._state["timestamp"]
            motion = zip(self._state["position"], self._state["velocity"], strict=True)
            places_m.append([place_m + speed_m_s * short_s for place_m, speed_m_s in motion])
        return np.array(places_m)

    def _run(self, frames: int) -> None:
        for _ in range(frames):
            self._socket.sendto(SERVOS, RIDE_ALONG)
        states = [self._process.receive(self._socket) for _ in range(frames)]
        self._state = json.loads(states[-1])


def _is_heard(probe: socket.socket) -> bool:
    """On a loopback, a closed port refuses at once. ArduPilot ignores what is not SERVOS."""
    probe.send(b"\0")
    return probe.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == 0
