"""The daemon beside the real autopilots, in their simulators, when their own GNSS jumps.

FIXGUARD_ARDUPILOT names an ArduPilot source tree with SITL built; FIXGUARD_PX4 names a PX4 SITL
build folder.
"""

import json
import struct
from contextlib import ExitStack

import numpy as np
import pytest
from pymavlink.dialects.v20 import all as mavlink

from conftest import fixguard, outside
from fixguard_hil.rig.autopilots import Launch
from fixguard_hil.rig.devices import daemon
from fixguard_hil.rig.flight import Flight
from fixguard_hil.rig.suite import Case, Level
from fixguard_hil.ublox.settings import MODELS
from test_ublox import PLACE, sky

pytestmark = pytest.mark.xdist_group("sitl")  # PX4 has one lock file for the whole machine.
ARM, TAKE_OFF, SET_MODE = 400, 22, 176
HOME = (-35.363261, 149.165230, 584)
NORTH_E7, EAST_E7 = (round(degrees * 1e7) for degrees in HOME[:2])


class Pilot(Flight):
    def hear(self, text):
        """When it was first heard."""
        self.until(lambda: any(text in heard for _, heard in self.texts), f"say {text!r}")
        return next(t_s for t_s, heard in self.texts if text in heard)

    def glitch(self, north_m):
        self.send(
            mavlink.MAVLink_param_set_message(1, 1, b"SIM_GPS_GLITCH_X", north_m / 111_320, 9)
        )

    def px4_integer(self, name):
        self.send(mavlink.MAVLink_param_request_read_message(1, 1, name.encode(), -1))
        self.wait(1)
        assert self.latest("PARAM_VALUE").param_id == name
        return struct.unpack("<i", struct.pack("<f", self.latest("PARAM_VALUE").param_value))[0]

    def go_to(self, north_e7, east_e7, mask=0xFF8):
        target = (0, 1, 1, 6, mask, NORTH_E7 + north_e7, EAST_E7 + east_e7, 15, *[0] * 8)
        self.send(mavlink.MAVLink_set_position_target_global_int_message(*target))

    def clear_alarm(self):
        self.command(mavlink.MAV_CMD_USER_2, component=191)

    def warned_of_jump(self):
        start = self.latest("GPS_RAW_INT").lat
        self.until(lambda: abs(self.latest("GPS_RAW_INT").lat - start) > 5000, "jump")
        jumped_s = self.t_s
        assert -0.2 <= self.hear("GNSS SPOOFED") - jumped_s <= 1

    def moved_m(self, start_s):
        return self.track.moved_m(start_s, self.t_s)

    def moved_until_disarmed_m(self, start_s):
        self.until(lambda: not self.armed, "disarm")
        return self.moved_m(start_s)

    @property
    def mode(self):
        return self.latest("HEARTBEAT").custom_mode


@pytest.fixture
def ardupilot(tmp_path):
    outside("FIXGUARD_ARDUPILOT")
    with ExitStack() as stack:

        def start(vehicle, action="warn", fallback_mode=None, **parameters):
            case = Case(level=Level.MAVLINK, action=action, fallback_mode=fallback_mode)
            device = stack.enter_context(daemon(case, tmp_path))
            launch = Launch(vehicle, HOME, parameters, own_gnss=True)
            station = Pilot(launch, tmp_path, stack, device)
            station.connect()
            station.hear("GNSS trusted")
            station.hear("is using GPS")
            return station

        yield start


def hover(station):
    station.hover(15)
    station.go_to(0, 0)  # With a target, a stock copter flies the whole of a jump.
    station.wait(5)


def jump(station):
    station.glitch(100)
    station.warned_of_jump()


def test_copter_that_is_only_warned_flies_to_the_false_position(ardupilot):
    station = ardupilot("copter")
    hover(station)
    start = station.t_s
    jump(station)
    station.wait(40)
    assert station.moved_m(start) > 90
    assert station.latest("GNSS_INTEGRITY", 191).spoofing_state == 3


def test_copter_lands_where_it_is(ardupilot):
    station = ardupilot("copter", "deny-gnss")
    hover(station)
    station.hear("fixguard checks: motion")
    start = station.t_s
    jump(station)
    station.hear("GNSS cut")
    assert station.moved_until_disarmed_m(start) < 15
    station.hear("GNSS given back")
    station.until(lambda: station.latest("GPS_RAW_INT").fix_type >= 3, "find its fix")


def test_optical_flow_and_second_receiver_agree_in_flight(ardupilot, tmp_path):
    flow = {"SIM_FLOW_ENABLE": 1, "FLOW_TYPE": 10, "RNGFND1_TYPE": 100, "RNGFND1_MAX_CM": 4000}
    station = ardupilot("copter", GPS2_TYPE=1, SIM_GPS2_DISABLE=0, **flow)
    hover(station)
    for north, east in [(9000, 0), (9000, 9000), (0, 0)]:
        station.go_to(north, east)
        station.wait(20)
    live = json.loads((tmp_path / "state/status.json").read_text())
    [logged] = fixguard("scan", *tmp_path.glob("logs/*.BIN"), "--json").json
    assert (live["state"], logged["events"][-1]["state"]) == ("trusted", "trusted")
    for found in (live, logged):
        assert {"optical_flow", "second_gnss", "imu", "barometer"} <= set(found["checks"])


def test_plane_circles(ardupilot):
    station = ardupilot("plane", "deny-gnss", "circle")
    station.command(SET_MODE, 1, 13)
    station.command(ARM, 1)
    station.climb_to(45)
    station.command(SET_MODE, 1, 12)
    station.wait(60)
    assert not any("suspect" in text or "SPOOFED" in text for _, text in station.texts)
    start = station.t_s
    jump(station)
    station.hear("GNSS cut")
    station.wait(90)
    assert (station.mode, station.latest("GPS_RAW_INT").fix_type) == (1, 1)
    assert station.latest("GLOBAL_POSITION_INT").relative_alt > 30_000
    assert station.moved_m(start) < 700


@pytest.mark.parametrize("on_the_wing", [True, False])
def test_quadplane_makes_no_transition(ardupilot, on_the_wing):
    station = ardupilot("quadplane", "deny-gnss", "qland")
    station.command(SET_MODE, 1, 15)
    station.command(ARM, 1)
    station.command(TAKE_OFF, 0, 0, 0, 0, 0, 0, 40)
    station.climb_to(25)
    if on_the_wing:
        station.climb_to(38)
        station.command(SET_MODE, 1, 12)
        station.wait(40)
    start = station.t_s
    jump(station)
    station.hear("Fallback mode: " + ("circle" if on_the_wing else "qland"))
    station.hear("GNSS cut")
    if on_the_wing:
        station.wait(60)
        assert station.latest("GLOBAL_POSITION_INT").relative_alt > 25_000
    else:
        station.hear("Hit ground")  # Without GNSS it may take minutes more to notice, and disarm.
        assert station.moved_m(start) < 50
        impacts_m_s = [float(text.split()[4]) for _, text in station.texts if "Hit ground" in text]
        assert max(impacts_m_s) < 1


def test_rover_holds(ardupilot):
    station = ardupilot("rover", "deny-gnss", "hold")
    station.command(SET_MODE, 1, 15)
    station.command(ARM, 1)
    station.go_to(30_000, 0, 0xFFC)
    station.wait(20)
    start = station.t_s
    jump(station)
    station.hear("Fallback mode: hold")
    station.wait(15)
    assert station.moved_m(start) < 25


def test_lua_script_vetoes_arming(ardupilot, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/fixguard.lua").write_text(fixguard("template", "lua").out)
    station = ardupilot("copter", SCR_ENABLE=1)
    station.hear("fixguard: heartbeat heard")
    jump(station)
    station.glitch(0)
    station.wait(25)
    station.command(ARM, 1, result=mavlink.MAV_RESULT_FAILED)
    station.hear("fixguard: GNSS spoofed")
    station.clear_alarm()
    station.command(ARM, 1)
    station.harness.device = None
    station.hear("fixguard: heartbeat lost")


@pytest.mark.parametrize("model", MODELS)
def test_ardupilots_driver_finds_and_configures_the_virtual_ublox(tmp_path, model):
    outside("FIXGUARD_ARDUPILOT")

    def receive(_):
        return sky(0.1, station.t_s + 0.02)

    with ExitStack() as stack:
        station = Pilot(Launch("copter", HOME), tmp_path, stack, None, receive, MODELS[model])
        station.connect()
        station.hear(f"u-blox {MODELS[model].module[:7]}")
        station.hear("u-blox saving config")  # Only when it has everything as it wants.
        assert station.latest("GPS_RAW_INT").lat == round(PLACE[0] * 1e7)


def test_px4_lands_and_gets_its_parameters_back(tmp_path):
    outside("FIXGUARD_PX4")
    launch, false_m = Launch("px4", HOME), np.zeros(3)

    def receive(ecef_m):
        """An ideal receiver."""
        epochs = sky(0.1, station.t_s + 0.02)
        epochs.heads["velocity_m_s"] = (ecef_m[1] - ecef_m[0]) / 0.02
        epochs.heads["ecef_m"], epochs.heads["satellites"] = ecef_m + false_m, 14
        return epochs

    with ExitStack() as stack:
        case = Case(level=Level.MAVLINK, action="deny-gnss")
        device = stack.enter_context(daemon(case, tmp_path, ["--arming-veto"]))
        station = Pilot(launch, tmp_path, stack, device, receive, MODELS["m10"])
        station.connect()
        station.hear("GNSS trusted")
        station.hover(15)
        station.wait(10)
        start, false_m[:] = station.t_s, 100 * launch.frame[1][0]
        station.warned_of_jump()
        station.hear("GNSS cut")
        assert station.px4_integer("EKF2_GPS_CTRL") == 0
        assert station.moved_until_disarmed_m(start) < 15
        station.hear("Arming vetoed")
        assert (station.px4_integer("EKF2_GPS_CTRL"), station.px4_integer("COM_ARMABLE")) == (7, 0)
        station.clear_alarm()
        station.until(lambda: station.px4_integer("COM_ARMABLE") == 1, "become armable")
    assert not any("NOT CUT" in text or "unconfirmed" in text for _, text in station.texts)
    assert fixguard("scan", *tmp_path.rglob("*.ulg")).status == 1
