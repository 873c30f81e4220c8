"""`--action deny-gnss`, against a scripted autopilot."""

import time

import pytest

from fixguard_companion.store import Change, Store
from rig import wait_for
from vehicles import ARDUPILOT, FIXED_WING, PX4, QUADROTOR, ROVER, Vehicle

DENY = ("--action", "deny-gnss")
CUT, RESTORE = (218, 65, 2), (218, 65, 0)
HOLD = 0x03040000


def set_mode(number):
    return (176, 1, number)


@pytest.mark.parametrize(
    ("kind", "mode", "fallback", "throttle_us", "commands", "text"),
    [
        (QUADROTOR, 5, None, None, [CUT], "GNSS cut"),
        (QUADROTOR, 3, "land", None, [CUT, set_mode(9)], "Fallback mode: land"),
        (QUADROTOR, 5, "althold", 1500, [CUT, set_mode(2)], "Fallback mode: althold"),
        (QUADROTOR, 5, "althold", None, [CUT, set_mode(9)], "Fallback mode: land"),
        (QUADROTOR, 5, "althold", 1000, [CUT, set_mode(9)], "Fallback mode: land"),
        (QUADROTOR, 0, "land", 1500, [CUT], "GNSS cut"),
        (ROVER, 10, "hold", None, [CUT, set_mode(4)], "Fallback mode: hold"),
        (FIXED_WING, 10, None, None, [], "GNSS NOT CUT: plane has no fallback"),
        (FIXED_WING, 10, "land", None, [], "GNSS NOT CUT: plane has no fallback"),
        (FIXED_WING, 10, "fbwa", None, [set_mode(1), CUT], "GNSS cut"),
        (FIXED_WING, 10, "qland", None, [set_mode(1), CUT], "GNSS cut"),
        (FIXED_WING, 19, "circle", None, [CUT, set_mode(20)], "Fallback mode: qland"),
        (FIXED_WING, 19, None, None, [CUT], "GNSS cut"),
        (12, 0, None, None, [], "GNSS NOT CUT: unsupported"),
    ],
)
def test_ardupilot(rig, kind, mode, fallback, throttle_us, commands, text):
    vehicle = Vehicle(ARDUPILOT, kind, mode)
    vehicle.throttle_us = throttle_us
    autopilot, _ = rig(vehicle, *DENY, *(("--fallback-mode", fallback) if fallback else ()))
    autopilot.jump()
    autopilot.hear(text)
    autopilot.pass_time(2)
    assert autopilot.commands == commands


def test_lost_commands_are_retried_and_gnss_comes_back_on_the_ground(rig):
    autopilot, _ = rig(Vehicle(), *DENY)
    autopilot.ignores[218] = 2
    autopilot.jump()
    autopilot.hear("GNSS cut")
    autopilot.vehicle.armed = False
    autopilot.hear("GNSS given back")
    assert autopilot.commands == [CUT, CUT, CUT, RESTORE]


def test_refusal_is_told_and_no_mode_follows(rig):
    autopilot, _ = rig(Vehicle(), *DENY, "--fallback-mode", "land")
    autopilot.refuses.add(218)
    autopilot.jump()
    autopilot.hear("GNSS NOT CUT: autopilot refused")
    assert set(autopilot.commands) == {CUT}


def test_acknowledgement_without_effect_is_told(rig):
    autopilot, _ = rig(Vehicle(), *DENY)
    fly = autopilot.vehicle.fly
    autopilot.vehicle.fly = lambda span_s: setattr(autopilot.vehicle, "fix_type", 3) or fly(span_s)
    autopilot.jump()
    autopilot.hear("GNSS NOT CUT: no sign of the fix going")


def test_plane_that_refuses_its_fallback_keeps_gnss(rig):
    autopilot, _ = rig(Vehicle(ARDUPILOT, FIXED_WING, 10), *DENY, "--fallback-mode", "circle")
    autopilot.refuses.add(176)
    autopilot.jump()
    autopilot.hear("GNSS NOT CUT")
    assert CUT not in autopilot.commands


def test_pilots_own_mode_is_not_fought(rig):
    autopilot, _ = rig(Vehicle(), *DENY, "--fallback-mode", "land")
    autopilot.ignores[218] = 3
    autopilot.jump()
    autopilot.hear("SPOOFED")
    autopilot.vehicle.mode = 16
    autopilot.hear("GNSS cut")
    autopilot.pass_time(5)
    assert set(autopilot.commands) == {CUT}


def test_clearing_and_restoring_are_separate(rig):
    autopilot, watch = rig(Vehicle(), *DENY)
    autopilot.jump()
    autopilot.hear("GNSS cut")
    assert watch.order("clear").json[0]["gnss_cut"]
    autopilot.pass_time(3)
    assert autopilot.commands == [CUT]
    watch.order("restore")
    autopilot.hear("GNSS trusted", 2)
    assert autopilot.commands == [CUT, RESTORE]


def test_restored_gnss_is_not_cut_again_by_the_same_alarm(rig):
    autopilot, watch = rig(Vehicle(), *DENY, receiver="serial")
    autopilot.flight.cn0_dbhz[:] = 50
    autopilot.hear("GNSS cut")
    watch.order("restore")
    autopilot.hear("GNSS given back")
    autopilot.pass_time(5)
    assert autopilot.commands == [CUT, RESTORE]


def test_stored_alarm_never_cuts_in_a_new_flight(rig):
    autopilot, watch = rig(Vehicle(), *DENY)
    autopilot.ignores[218] = 1000
    autopilot.jump()
    wait_for(lambda: autopilot.commands)
    watch.stop(kill=True)
    autopilot.vehicle.steps, autopilot.ignores = 0, {}
    autopilot.pass_time(1)
    autopilot.heard.clear()
    watch.start()
    autopilot.hear("SPOOFED")
    autopilot.pass_time(8)
    assert autopilot.commands == []


def test_px4_cut_lands_and_is_undone_after_a_power_cut(rig):
    autopilot, watch = rig(Vehicle(PX4, mode=HOLD), *DENY, "--fallback-mode", "land")
    autopilot.parameters["EKF2_GPS_CTRL"] = 15
    autopilot.jump()
    autopilot.hear("Fallback mode: land")
    assert autopilot.commands == [("EKF2_GPS_CTRL", 0), set_mode(4)]
    watch.stop(kill=True)
    autopilot.vehicle.armed, autopilot.vehicle.steps = False, 0
    watch.options = [option for option in watch.options if option not in DENY][:2] + watch.options[
        -3:
    ]
    watch.start()
    autopilot.hear("GNSS given back")
    assert autopilot.parameters["EKF2_GPS_CTRL"] == 15


def test_kill_in_the_middle_of_the_cut(rig):
    autopilot, watch = rig(Vehicle(PX4, mode=HOLD), *DENY)
    autopilot.ignores["PARAM_SET"] = 1000
    autopilot.jump()
    wait_for(lambda: autopilot.commands)
    watch.stop(kill=True)
    store = Store(watch.state)
    store.close()
    assert store.state.changes == [Change(7, "EKF2_GPS_CTRL", 7)]
    autopilot.ignores.clear()
    autopilot.parameters["EKF2_GPS_CTRL"] = 0  # It arrived after all.
    watch.start()
    autopilot.hear("GNSS cut")
    autopilot.vehicle.armed = False
    wait_for(lambda: autopilot.parameters["EKF2_GPS_CTRL"] == 7)


def test_px4_arming_veto(rig):
    vehicle = Vehicle(PX4, mode=HOLD)
    vehicle.armed = False
    autopilot, watch = rig(vehicle, *DENY, "--arming-veto")
    autopilot.jump()
    autopilot.hear("Arming vetoed")
    time.sleep(0.2)
    assert autopilot.commands == [("COM_ARMABLE", 0)]
    watch.order("clear")
    wait_for(lambda: autopilot.parameters["COM_ARMABLE"] == 1)
