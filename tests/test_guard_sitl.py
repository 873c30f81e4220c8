"""ArduCopter's own u-blox driver, wired through the guard to the virtual receiver."""

from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from conftest import outside
from fixguard_hil.correlators import Simulator
from fixguard_hil.rig.autopilots import Launch
from fixguard_hil.rig.devices import Device
from fixguard_hil.rig.emulated import emulated
from fixguard_hil.rig.flight import Flight
from fixguard_hil.rig.suite import Case, Level
from fixguard_hil.scenario_file import load_scenario
from fixguard_hil.ublox.settings import MODELS
from guards import HostGuard, as_bytes, image

ATTACK_S = 70
pytestmark = pytest.mark.xdist_group("sitl")


def launch_at(scenario):
    outside("FIXGUARD_ARDUPILOT")
    return Launch("copter", (scenario.latitude_deg, scenario.longitude_deg, scenario.height_m))


def test_copter_gets_a_fix_and_under_attack_lands(tmp_path):
    """The real image, in QEMU."""
    scenario = load_scenario("texbat-ds3")
    attack = replace(scenario.attack, start_s=ATTACK_S, pull_off_after_s=3)
    scenario = replace(scenario, events=(attack,), speed_m_s=0, duration_s=300)
    launch = launch_at(scenario)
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
    assert flight.track.moved_m(ATTACK_S, flight.t_s) < 25


class Wire:
    """To a port of the guard on the host. Bytes get through only if both ends have one rate."""

    baud = None

    def __init__(self, guard, port):
        self._guard, self._port, self._far_baud, self.rows = guard, port, 0, None

    def follow(self, baud):
        self._far_baud = baud

    def write(self, data):
        self._guard.send(self._port, data, self._far_baud)

    def read(self):
        rows, self.rows = self.rows, None
        if rows is None:
            return b""
        return as_bytes(rows[rows[:, 1] == self._far_baud] if self._far_baud else rows)


@pytest.mark.parametrize("model", MODELS)
def test_copter_finds_and_changes_the_baud_rate_through_it(tmp_path, model):
    """On the simulated board, because QEMU's lines have no baud rate."""
    scenario = replace(load_scenario("clean-static"), duration_s=300)
    launch = launch_at(scenario)

    def run_until(_):
        for wire, rows in zip(wires, guard.run(0.1), strict=True):
            wire.rows = rows

    with ExitStack() as stack:
        guard = stack.enter_context(closing(HostGuard())).power_on()
        receiver, autopilot, flags = wires = [Wire(guard, port) for port in range(3)]
        device = Device(run_until, flags, receiver, None, autopilot, hears_autopilot=False)
        receive = Simulator(scenario, scenario.seed).advance
        flight = Flight(launch, tmp_path, stack, device, receive, MODELS[model])
        flight.connect()
        flight.until(lambda: any("saving config" in text for _, text in flight.texts), "set it up")
        print(*flight.texts, sep="\n")
        flight.wait(8)
        assert flight.latest("GPS_RAW_INT").fix_type == 3
        assert guard.station.states[-1] == "trusted"
        numbers = guard.report()
    assert numbers["FG_BAUD"] == 230_400
    assert numbers["FG_EXTRAS"] == {"f9": 0b11011110, "m10": 0b1011110, "m8": 0b1110}[model]
