"""ArduCopter's own u-blox driver, wired through the image in QEMU to the virtual receiver."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from conftest import outside
from fixguard_hil.correlators import Simulator
from fixguard_hil.rig.autopilots import Launch
from fixguard_hil.rig.emulated import emulated
from fixguard_hil.rig.flight import Flight
from fixguard_hil.rig.suite import Case, Level
from fixguard_hil.scenario_file import load_scenario
from fixguard_hil.ublox.settings import MODELS
from guards import image

ATTACK_S = 75
pytestmark = pytest.mark.xdist_group("sitl")


def test_copter_gets_a_fix_and_under_attack_lands(tmp_path):
    outside("FIXGUARD_ARDUPILOT")
    scenario = load_scenario("texbat-ds1")
    attack = replace(scenario.attack, start_s=ATTACK_S)
    scenario = replace(scenario, events=(attack,), speed_m_s=0, duration_s=300)
    launch = Launch("copter", (scenario.latitude_deg, scenario.longitude_deg, scenario.height_m))
    case = Case(level=Level.UBX, autopilot="copter", action="deny-gnss")

    def said(text):
        return [t_s for t_s, each in flight.texts if text in each]

    with ExitStack() as stack:
        device = stack.enter_context(emulated(case, tmp_path, image()))
        receive = Simulator(scenario, scenario.seed).advance
        flight = Flight(launch, tmp_path, stack, device, receive, MODELS["f9"])
        try:
            flight.connect()
            flight.hover(10)
            flight.until(lambda: flight.t_s >= ATTACK_S, "wait for the attack")
            assert said("ZED-F9P")
            assert said("u-blox saving config")
            assert flight.latest("GPS_RAW_INT").fix_type == 3
            assert flight.harness.flags[-1].state == "trusted"
            flight.until(lambda: flight.latest("GPS_RAW_INT").fix_type == 1, "lose its fix")
            print(f"No fix at {flight.t_s} s")
            flight.until(lambda: not flight.armed, "land")
        finally:
            print(*flight.texts, *flight.harness.flags, sep="\n")
    assert said("EKF Failsafe")[0] > said("GNSS SPOOFED")[0] > ATTACK_S
    assert flight.latest("GPS_RAW_INT").fix_type == 1
    print(f"Landed {flight.track.moved_m(ATTACK_S, flight.t_s)} m away")
    assert flight.track.moved_m(ATTACK_S, flight.t_s) < 15
