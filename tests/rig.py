"""A scripted autopilot on a real socket or pty, and the real daemon as a process."""

import json
import os
import pty
import socket
import struct
import subprocess
import sys
import threading
import time
import tty
from contextlib import suppress

import pytest
from pymavlink.dialects.v20 import all as mavlink

from conftest import fixguard
from fixguard_hil.injection import Injection, Kind
from vehicles import STEP_S

SPEED = 5
PATIENCE_S = 30
HARMLESS = {"HEARTBEAT", "GNSS_INTEGRITY", "NAMED_VALUE_FLOAT", "STATUSTEXT", "PARAM_REQUEST_READ"}


def wait_for(condition, what="it"):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        if time.monotonic() > deadline_s:
            pytest.fail(f"gave up waiting for {what}")
        time.sleep(0.01)
    return result


def free_port(kind=socket.SOCK_DGRAM):
    with socket.socket(socket.AF_INET, kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Line:
    """The far end of one of the daemon's links. It can be unplugged."""

    def __init__(self, kind, folder):
        self.kind = kind
        self.port = free_port(socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM)
        self.device = folder / f"tty{self.port}"
        self.spec = {
            "udp": f"udpin:{self.port}",
            "tcp": f"tcp:127.0.0.1:{self.port}",
            "tcpin": f"tcpin:127.0.0.1:{self.port}",
            "gpsd": f"gpsd:127.0.0.1:{self.port}",
            "serial": f"{self.device},921600",
        }[kind]
        self.plugged = False
        self._lock = threading.RLock()
        self._fd = self._slave = self._listener = None
        self.plug()

    def plug(self):
        with self._lock:
            if self.kind == "serial":
                self._fd, self._slave = pty.openpty()
                tty.setraw(self._slave)
                os.set_blocking(self._fd, False)
                self.device.symlink_to(os.ttyname(self._slave))
            elif self.kind in ("tcp", "gpsd"):
                self._listener = socket.create_server(("127.0.0.1", self.port))
                self._listener.setblocking(False)
            self.plugged = True

    def unplug(self):
        with self._lock:
            for fd in filter(None, (self._fd, self._slave)):
                os.close(fd)
            if self._listener:
                self._listener.close()
            self.device.unlink(missing_ok=True)
            self._fd = self._slave = self._listener = None
            self.plugged = False

    def _use(self, operation):
        with self._lock, suppress(BlockingIOError, ConnectionRefusedError):
            if self.plugged and self._fd is None:
                if self._listener:
                    connection = self._listener.accept()[0]
                else:
                    kind = socket.SOCK_DGRAM if self.kind == "udp" else socket.SOCK_STREAM
                    with socket.socket(socket.AF_INET, kind) as attempt:
                        attempt.connect(("127.0.0.1", self.port))
                        connection = attempt.dup()
                connection.setblocking(False)
                self._fd = connection.detach()
            try:
                return operation(self._fd) if self.plugged else None
            except (BrokenPipeError, ConnectionResetError):
                os.close(self._fd)
                self._fd = None
        return None

    def write(self, data):
        self._use(lambda fd: os.write(fd, data))

    def read(self):
        return b"".join(iter(lambda: self._use(lambda fd: os.read(fd, 65536)) or b"", b""))


class Autopilot:
    """Obeys as ArduPilot and PX4 do. `ignores` counts messages, by type, that are to be lost."""

    def __init__(self, vehicle, line):
        self.vehicle, self.line = vehicle, line
        self.parameters = {
            "EKF2_GPS_CTRL": 7,
            "COM_ARMABLE": 1,
            "MAV_1_CONFIG": 102,
            "MAV_1_FORWARD": 0,
        }
        self.heard = []
        self.ignores = {}
        self.refuses = set()
        self.on_message = lambda _: None
        self.receiver = self.flight = None
        self._parser = mavlink.MAVLink(None)
        self._parser.robust_parsing = True
        self._running = True
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def stop(self):
        self._running = False
        self._thread.join()

    def jump(self):
        self.vehicle.attack = Injection(Kind.JUMP, 0, 100)

    def pass_time(self, duration_s):
        """By the vehicle's clock."""
        end_s = self.vehicle.boot_s + duration_s
        wait_for(lambda: self.vehicle.boot_s >= end_s)

    def of_type(self, kind):
        return [message for message in self.heard if message.get_type() == kind]

    @property
    def texts(self):
        return [message.text for message in self.of_type("STATUSTEXT")]

    def hear(self, text, times=1):
        wait_for(lambda: sum(text in heard for heard in self.texts) >= times, f"{text!r}")

    @property
    def commands(self):
        """All that could change the vehicle."""
        found = []
        for m in self.heard:
            if m.get_type() == "COMMAND_LONG" and m.command != mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
                found.append((m.command, m.param1, m.param2))
            elif m.get_type() not in {*HARMLESS, "COMMAND_LONG", "COMMAND_ACK", "BAD_DATA"}:
                found.append((m.param_id, struct.unpack("<i", struct.pack("<f", m.param_value))[0]))
        return found

    def _run(self):
        due_s = time.monotonic()
        while self._running:
            self.line.write(self.vehicle.fly(5 * STEP_S))
            if self.receiver and self.vehicle.steps % 10 == 0:
                self.receiver.write(self.flight.cruise(0.2).epochs.pop())
            for message in self._parser.parse_buffer(self.line.read()) or []:
                self.heard.append(message)
                self.on_message(message)
                self._obey(message)
            due_s = max(due_s + 5 * STEP_S / SPEED, time.monotonic() - 0.1)
            time.sleep(max(due_s - time.monotonic(), 0))

    def _obey(self, message):
        kind, vehicle = message.get_type(), self.vehicle
        if kind not in ("COMMAND_LONG", "PARAM_SET", "PARAM_REQUEST_READ"):
            return
        key = getattr(message, "command", kind)
        if self.ignores.get(key) or (message.target_system, message.target_component) != (
            vehicle.system,
            1,
        ):
            self.ignores[key] = self.ignores.get(key, 1) - 1
        elif kind == "COMMAND_LONG":
            accepted = message.command not in self.refuses
            if accepted and message.command == mavlink.MAV_CMD_DO_AUX_FUNCTION:
                vehicle.fix_type = 1 if message.param2 == 2 else 3
            elif accepted and message.command == mavlink.MAV_CMD_DO_SET_MODE:
                px4_mode = int(message.param2) << 16 | int(message.param3) << 24
                vehicle.mode = px4_mode if vehicle.autopilot == 12 else int(message.param2)
            ack = mavlink.MAVLink_command_ack_message(
                key, 0 if accepted else 4, 0, 0, vehicle.system, 191
            )
            self.line.write(vehicle.pack(ack))
        elif (name := message.param_id) in self.parameters:
            if kind == "PARAM_SET" and message.param_type == mavlink.MAV_PARAM_TYPE_INT32:
                [self.parameters[name]] = struct.unpack(
                    "<i", struct.pack("<f", message.param_value)
                )
                vehicle.fuses_gnss = self.parameters["EKF2_GPS_CTRL"] != 0
            [value] = struct.unpack("<f", struct.pack("<i", self.parameters[name]))
            self.line.write(
                vehicle.pack(mavlink.MAVLink_param_value_message(name.encode(), value, 6, 1, 0))
            )


class Watch:
    """`fixguard watch`, which can be killed and started again with the same state."""

    def __init__(self, folder, *options):
        self.state = folder / "state"
        self.options = [*map(str, options), "--state-dir", str(self.state), "--json"]
        self.process = None

    def start(self, **popen):
        command = [sys.executable, "-m", "fixguard_cli", "watch", *self.options]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen
        )
        return self

    def stop(self, *, kill=False):
        """The changes of verdict that it printed."""
        if self.process is None:
            return []
        process, self.process = self.process, None
        assert process.poll() is None, process.stderr.read()
        process.kill() if kill else process.terminate()
        out, err = process.communicate(timeout=PATIENCE_S)
        assert "Traceback" not in err, err
        self.status = process.returncode
        return [json.loads(line) for line in out.splitlines()]

    def order(self, word):
        return fixguard(word, "--state-dir", self.state, "--json")
