"""The daemon beside the real autopilots, in their simulators.

FIXGUARD_ARDUPILOT names an ArduPilot source tree with SITL built; FIXGUARD_PX4 names a PX4 SITL
build folder. Both listen on every interface, so each test takes a network namespace of its own,
which needs root or `unshare -r`.
"""

import ctypes
import math
import os
import select
import struct
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from pymavlink.dialects.v20 import all as mavlink

from conftest import fixguard, outside
from fixguard_companion.links import make_link
from rig import Watch

pytestmark = pytest.mark.xdist_group("sitl")  # PX4 has one lock file for the whole machine.
CLONE_NEWNET = 0x40000000
NAN = math.nan
ARM, TAKE_OFF, SET_MODE, INTERVAL = 400, 22, 176, 511
SPEED = 5
ARDUPILOTS = {
    "copter": ("arducopter", "+", "default_params/copter.parm"),
    "plane": ("arduplane", "plane", "models/plane.parm"),
    "quadplane": ("arduplane", "quadplane", "default_params/quadplane.parm"),
    "rover": ("ardurover", "rover", "default_params/rover.parm"),
}


@contextmanager
def only_loopback():
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as home:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            libc.setns(home.fileno(), CLONE_NEWNET)


def metres(a, b):
    """Between two (latitude, longitude) in 1e-7 degrees."""
    return math.hypot(a[0] - b[0], (a[1] - b[1]) * math.cos(math.radians(a[0] / 1e7))) * 0.011132


class Station:
    """A ground station. For PX4 it is also the GNSS receiver, fed from the simulator's truth."""

    def __init__(self, spec, truth_spec=None):
        self.links = [make_link(s) for s in (spec, truth_spec) if s]
        self.codecs = [mavlink.MAVLink(None, 255, 190), mavlink.MAVLink(None, 1, 220)]
        for codec in self.codecs:
            codec.robust_parsing = True
        self.last, self.results, self.parameters, self.texts = {}, {}, {}, []
        self.t_s = self._beat_s = self._fed_us = 0
        self.truth = None
        self.false_north_m = 0
        self.jumped_s = None

    def send(self, message, link=0):
        self.links[link].send(message.pack(self.codecs[link]))

    def pump(self):
        select.select([fd for link in self.links for fd in link.waits_on], [], [], 0.01)
        if (now_s := time.monotonic()) > self._beat_s:
            self._beat_s = now_s + 0.1
            self.send(mavlink.MAVLink_heartbeat_message(6, 8, 0, 0, 4, 3))
        for number, link in enumerate(self.links):
            for message in self.codecs[number].parse_buffer(link.poll(now_s)) or []:
                (self._feed if number else self._take)(message)

    def _take(self, message):
        kind = message.get_type()
        if kind == "STATUSTEXT":
            print(f"{self.t_s:7.1f} {message.get_srcComponent():3} {message.text}")
            self.texts.append((self.t_s, message.text))
        elif kind == "GNSS_INTEGRITY" and message.get_srcComponent() == 191:
            self.last[kind] = message
        elif message.get_srcComponent() == 1:
            before, self.last[kind] = self.last.get(kind), message
            if kind == "ATTITUDE":
                self.t_s = message.time_boot_ms / 1e3
            elif kind == "COMMAND_ACK":
                self.results[message.command] = message.result
            elif kind == "PARAM_VALUE":
                self.parameters[message.param_id] = message.param_value
            elif kind == "SIMSTATE":
                self.truth = (message.lat, message.lng)
            elif (
                kind == "GPS_RAW_INT"
                and before
                and before.lat
                and abs(message.lat - before.lat) > 5000
            ):
                self.jumped_s = self.jumped_s or self.t_s

    def _feed(self, m):
        if m.get_type() == "HIL_STATE_QUATERNION" and abs(m.time_usec - self._fed_us) >= 190_000:
            self._fed_us, self.truth = m.time_usec, (m.lat, m.lon)
            place = (m.lat + round(self.false_north_m / 0.011132), m.lon, m.alt)
            speeds = (round(math.hypot(m.vx, m.vy)), m.vx, m.vy, m.vz)
            course = round(math.degrees(math.atan2(m.vy, m.vx)) * 100) % 36000
            self.send(
                mavlink.MAVLink_hil_gps_message(0, 3, *place, 90, 150, *speeds, course, 14), 1
            )

    def until(self, condition, limit_s=90, every=None):
        deadline_s, again_s = time.monotonic() + limit_s, 0
        while not condition():
            assert time.monotonic() < deadline_s, "gave up waiting"
            if every and time.monotonic() > again_s:
                again_s = time.monotonic() + 0.5
                every()
            self.pump()

    def wait(self, duration_s):
        end_s = self.t_s + duration_s
        self.until(lambda: self.t_s >= end_s)

    def hear(self, text):
        """When it was first heard, by the autopilot's clock."""
        self.until(lambda: any(text in heard for _, heard in self.texts))
        return next(t_s for t_s, heard in self.texts if text in heard)

    def command(self, number, *values, result=0):
        self.results.pop(number, None)
        message = mavlink.MAVLink_command_long_message(1, 1, number, 0, *(*values, *[0] * 7)[:7])
        self.until(lambda: self.results.get(number) == result, every=lambda: self.send(message))

    def parameter(self, name, value=None):
        self.parameters.pop(name, None)
        message = mavlink.MAVLink_param_request_read_message(1, 1, name.encode(), -1)
        if value is not None:
            message = mavlink.MAVLink_param_set_message(1, 1, name.encode(), value, 9)
        self.until(lambda: name in self.parameters, every=lambda: self.send(message))
        return self.parameters[name]

    def px4_integer(self, name):
        return struct.unpack("<i", struct.pack("<f", self.parameter(name)))[0]

    def connect(self):
        self.until(lambda: "HEARTBEAT" in self.last)
        streams = {"ATTITUDE": 25, "GPS_RAW_INT": 10, "GLOBAL_POSITION_INT": 5}
        for name, hz in (streams | ({} if self.links[1:] else {"SIMSTATE": 5})).items():
            self.command(INTERVAL, getattr(mavlink, f"MAVLINK_MSG_ID_{name}"), 1e6 / hz)

    def climb_to(self, height_m):
        self.until(lambda: self.last["GLOBAL_POSITION_INT"].relative_alt > height_m * 1000)

    def warned_of_jump(self):
        delay_s = self.hear("GNSS SPOOFED") - self.jumped_s
        print(f"warned {delay_s:.2f} s after the first false fix")
        assert 0 <= delay_s <= 1

    def furthest_until_disarmed(self, start):
        distances_m = [0]
        self.until(lambda: distances_m.append(metres(start, self.truth)) or not self.armed, 150)
        print(f"moved at most {max(distances_m):.1f} m")
        return max(distances_m)

    @property
    def armed(self):
        return bool(self.last["HEARTBEAT"].base_mode & 128)

    @property
    def mode(self):
        return self.last["HEARTBEAT"].custom_mode


@pytest.fixture
def launch(tmp_path):
    with ExitStack() as stack:

        def start(command, links, watch_options, environment=None):
            stack.enter_context(only_loopback())
            log = stack.enter_context((tmp_path / "simulator.log").open("w"))
            simulator = subprocess.Popen(
                command, cwd=tmp_path, env=os.environ | (environment or {}), stdout=log, stderr=log
            )
            stack.callback(simulator.wait)
            stack.callback(simulator.kill)
            station = Station(*links)
            for link in station.links:
                stack.callback(link.close)
            station.connect()
            watch = Watch(tmp_path, *watch_options).start()
            stack.callback(watch.stop)
            return station, watch

        yield start


@pytest.fixture
def ardupilot(launch, tmp_path):
    tree = outside("FIXGUARD_ARDUPILOT")

    def start(vehicle, *options, parameters=""):
        program, model, defaults = ARDUPILOTS[vehicle]
        (tmp_path / "extra.parm").write_text(parameters + "\n")
        command = [tree / "build/sitl/bin" / program, "--model", model, "--speedup", str(SPEED)]
        command += [
            "--home",
            "-35.363261,149.165230,584,353",
            "--serial0",
            "tcp:0",
            "--serial1",
            "tcp:2",
        ]
        command += ["--defaults", f"{tree}/Tools/autotest/{defaults},extra.parm"]
        station, watch = launch(
            command, ["tcp:5760"], ["--mavlink", "tcp:127.0.0.1:5762", *options]
        )
        station.hear("GNSS trusted")
        station.hear("is using GPS")
        return station, watch

    return start


def hover(station):
    station.command(SET_MODE, 1, 4)
    station.command(ARM, 1)
    station.command(TAKE_OFF, 0, 0, 0, 0, 0, 0, 15)
    station.climb_to(14)
    # With a target, a stock copter flies the whole of a jump.
    here = station.last["GLOBAL_POSITION_INT"]
    target = (0, 1, 1, 6, 0xFF8, here.lat, here.lon, 15, *[0] * 8)
    station.send(mavlink.MAVLink_set_position_target_global_int_message(*target))
    station.wait(5)


def jump(station):
    station.jumped_s = None
    station.parameter("SIM_GPS_GLITCH_X", 100 / 111_320)
    station.warned_of_jump()


def test_copter_that_is_only_warned_flies_to_the_false_position(ardupilot):
    station, _ = ardupilot("copter")
    hover(station)
    start = station.truth
    jump(station)
    station.wait(40)
    assert metres(start, station.truth) > 90
    assert station.last["GNSS_INTEGRITY"].spoofing_state == 3


def test_copter_lands_where_it_is(ardupilot):
    station, _ = ardupilot("copter", "--action", "deny-gnss")
    hover(station)
    station.hear("fixguard checks: motion")
    start = station.truth
    jump(station)
    station.hear("GNSS cut")
    assert station.furthest_until_disarmed(start) < 15
    station.hear("GNSS given back")
    station.until(lambda: station.last["GPS_RAW_INT"].fix_type >= 3)


def test_optical_flow_and_second_receiver_agree_in_flight(ardupilot, tmp_path):
    flow = "SIM_FLOW_ENABLE 1\nFLOW_TYPE 10\nRNGFND1_TYPE 100\nRNGFND1_MAX_CM 4000"
    station, watch = ardupilot("copter", parameters=flow + "\nGPS2_TYPE 1\nSIM_GPS2_DISABLE 0")
    hover(station)
    for north, east in [(9000, 0), (9000, 9000), (0, 0)]:
        target = (0, 1, 1, 6, 0xFF8, -353632610 + north, 1491652300 + east, 15, *[0] * 8)
        station.send(mavlink.MAVLink_set_position_target_global_int_message(*target))
        station.wait(20)
    [live] = watch.order("status").json
    [logged] = fixguard("scan", *tmp_path.glob("logs/*.BIN"), "--json").json
    assert (live["state"], logged["events"][-1]["state"]) == ("trusted", "trusted")
    for found in (live, logged):
        assert {"optical_flow", "second_gnss", "imu", "barometer"} <= set(found["checks"])


def test_plane_circles(ardupilot):
    station, _ = ardupilot("plane", "--action", "deny-gnss", "--fallback-mode", "circle")
    station.command(SET_MODE, 1, 13)
    station.command(ARM, 1)
    station.climb_to(45)
    station.command(SET_MODE, 1, 12)
    station.wait(60)
    assert not any("suspect" in text or "SPOOFED" in text for _, text in station.texts)
    start = station.truth
    jump(station)
    station.hear("GNSS cut")
    station.wait(90)
    assert (station.mode, station.last["GPS_RAW_INT"].fix_type) == (1, 1)
    assert station.last["GLOBAL_POSITION_INT"].relative_alt > 30_000
    print(f"{metres(start, station.truth):.0f} m from the jump")
    assert metres(start, station.truth) < 700


@pytest.mark.parametrize("on_the_wing", [True, False])
def test_quadplane_makes_no_transition(ardupilot, on_the_wing):
    station, _ = ardupilot("quadplane", "--action", "deny-gnss", "--fallback-mode", "qland")
    station.command(SET_MODE, 1, 15)
    station.command(ARM, 1)
    station.command(TAKE_OFF, 0, 0, 0, 0, 0, 0, 40)
    station.climb_to(25)
    if on_the_wing:
        station.climb_to(38)
        station.command(SET_MODE, 1, 12)
        station.wait(40)
    start = station.truth
    jump(station)
    station.hear("Fallback mode: " + ("circle" if on_the_wing else "qland"))
    station.hear("GNSS cut")
    if on_the_wing:
        station.wait(60)
        assert station.last["GLOBAL_POSITION_INT"].relative_alt > 25_000
    else:
        assert station.furthest_until_disarmed(start) < 50
        impacts_m_s = [float(text.split()[4]) for _, text in station.texts if "Hit ground" in text]
        assert max(impacts_m_s) < 1


def test_rover_holds(ardupilot):
    station, _ = ardupilot("rover", "--action", "deny-gnss", "--fallback-mode", "hold")
    station.command(SET_MODE, 1, 15)
    station.command(ARM, 1)
    target = (0, 1, 1, 6, 0xFFC, station.truth[0] + 30_000, station.truth[1], *[0] * 9)
    station.send(mavlink.MAVLink_set_position_target_global_int_message(*target))
    station.wait(20)
    start = station.truth
    jump(station)
    station.hear("Fallback mode: hold")
    station.wait(15)
    assert metres(start, station.truth) < 25


def test_lua_script_vetoes_arming(ardupilot, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/fixguard.lua").write_text(fixguard("template", "lua").out)
    station, watch = ardupilot("copter", parameters="SCR_ENABLE 1")
    station.hear("fixguard: heartbeat heard")
    jump(station)
    station.parameter("SIM_GPS_GLITCH_X", 0)
    station.wait(25)
    station.command(ARM, 1, result=mavlink.MAV_RESULT_FAILED)
    station.hear("fixguard: GNSS spoofed")
    watch.order("clear")
    station.command(ARM, 1)
    watch.stop()
    station.hear("fixguard: heartbeat lost")


def test_px4_lands_and_gets_its_parameters_back(launch, tmp_path):
    build = outside("FIXGUARD_PX4")
    environment = {"PX4_SIM_MODEL": "sihsim_quadx", "PX4_SIMULATOR": "sihsim"}
    environment |= {"PX4_PARAM_MAV_USEHILGPS": "1", "PX4_PARAM_SENS_EN_GPSSIM": "0"}
    station, watch = launch(
        [build / "bin/px4", "-d", build / "etc"],
        ["udpin:14550", "udpin:19410"],
        ["--mavlink", "udpin:127.0.0.1:14540", "--action", "deny-gnss", "--arming-veto"],
        environment | {"PX4_SIM_SPEED_FACTOR": "3"},
    )
    station.until(lambda: "HOME_POSITION" in station.last)
    station.hear("GNSS trusted")
    station.command(
        TAKE_OFF, NAN, 0, 0, NAN, NAN, NAN, station.last["GLOBAL_POSITION_INT"].alt / 1e3 + 15
    )
    station.command(ARM, 1)
    station.climb_to(14)
    station.wait(10)
    start, station.false_north_m = station.truth, 100
    station.warned_of_jump()
    station.hear("GNSS cut")
    assert station.px4_integer("EKF2_GPS_CTRL") == 0
    station.until(
        lambda: not station.last["ESTIMATOR_STATUS"].flags & mavlink.ESTIMATOR_POS_HORIZ_ABS
    )
    assert station.furthest_until_disarmed(start) < 15
    station.hear("Arming vetoed")
    assert (station.px4_integer("EKF2_GPS_CTRL"), station.px4_integer("COM_ARMABLE")) == (7, 0)
    watch.order("clear")
    station.until(lambda: station.px4_integer("COM_ARMABLE") == 1)
    assert not any("NOT CUT" in text or "unconfirmed" in text for _, text in station.texts)
    assert fixguard("scan", *tmp_path.rglob("*.ulg")).status == 1
