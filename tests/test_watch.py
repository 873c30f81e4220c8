"""The daemon's flags, links, latch and recorder, against a scripted autopilot."""

import hashlib
import json
import os
import resource
import socket
import time

import numpy as np
import pytest
from pymavlink.dialects.v20 import all as mavlink

from conftest import ROOT, fixguard
from fixguard.scan import scan
from fixguard_companion.streams import ARDUPILOT_STREAMS, FRAME_BYTES, plan
from fixguard_hil.injection import Injection, Kind
from flights import Flight
from rig import Line, wait_for
from vehicles import PX4, Vehicle


def spoofing_states(autopilot):
    return [message.spoofing_state for message in autopilot.of_type("GNSS_INTEGRITY")]


def from_the_ground(autopilot, command):
    message = mavlink.MAVLink_command_long_message(autopilot.vehicle.system, 191, command, *[0] * 8)
    autopilot.line.write(message.pack(mavlink.MAVLink(None, 255, 190)))


def test_by_default_it_only_warns(rig, tmp_path):
    (tmp_path / "c.toml").write_text('gpio_file = "led"\nstatus_file = "status.json"')
    vehicle = Vehicle()
    vehicle.armed = False
    autopilot, watch = rig(vehicle, "--config", tmp_path / "c.toml", receiver="serial")
    vehicle.armed = True
    autopilot.hear("fixguard checks: signal, motion")
    assert (tmp_path / "led").read_text() == "0\n"
    autopilot.jump()
    autopilot.hear("GNSS SPOOFED: position jumped or drifted")
    wait_for(lambda: 4 in [message.value for message in autopilot.of_type("NAMED_VALUE_FLOAT")])
    assert spoofing_states(autopilot)[-1] == 3
    last = autopilot.of_type("HEARTBEAT")[-1]
    assert (last.get_srcSystem(), last.get_srcComponent()) == (7, 191)
    assert (tmp_path / "led").read_text() == "1\n"
    wait_for(lambda: json.loads((tmp_path / "status.json").read_text())["state"] == "spoofed")
    assert watch.order("status").status == 1
    assert autopilot.commands == []
    assert autopilot.receiver.read() == b""
    watch.stop()
    assert watch.status == 1


@pytest.mark.parametrize("link", ["udp", "tcp", "tcpin", "serial"])
def test_autopilot_unplugged_and_replugged(rig, link):
    autopilot, watch = rig(Vehicle(), link=link)
    autopilot.line.unplug()
    wait_for(lambda: watch.order("status").json[0]["state"] == "unknown")
    autopilot.line.plug()
    autopilot.hear("GNSS trusted", 2)
    autopilot.jump()
    autopilot.hear("SPOOFED")


@pytest.mark.parametrize("receiver", ["serial", "tcp", "gpsd"])
def test_receiver_unplugged_and_replugged(rig, receiver):
    autopilot, _ = rig(Vehicle(), receiver=receiver)
    assert (b"?WATCH=" in autopilot.receiver.read()) is (receiver == "gpsd")
    autopilot.receiver.unplug()
    autopilot.hear("GNSS unknown: no data from the receiver")
    assert spoofing_states(autopilot)[-1] == 0
    autopilot.receiver.plug()
    autopilot.hear("GNSS trusted", 2)
    autopilot.flight.cn0_dbhz[:] = 50
    autopilot.hear("GNSS SPOOFED: all satellites equally strong")


def test_receiver_through_a_fifo_outlives_its_writers(rig, tmp_path):
    os.mkfifo(fifo := tmp_path / "receiver")
    autopilot, watch = rig(Vehicle(), "--receiver", fifo, run=False)
    watch.start()
    autopilot.hear("GNSS unknown: no data from the receiver")
    flight = Flight(5)
    for text in ("GNSS trusted", "all satellites equally strong"):
        with fifo.open("wb", buffering=0) as writer:
            wait_for(
                lambda text=text: (
                    writer.write(flight.cruise(0.2).epochs.pop())
                    and any(text in heard for heard in autopilot.texts)
                )
            )
        autopilot.hear("no data from the receiver", 2)
        flight.cn0_dbhz[:] = 50


def test_doctor_takes_no_bytes_from_the_daemons_port(rig, tmp_path):
    autopilot, _ = rig(Vehicle(), link="serial")
    options = ["--state-dir", tmp_path / "other", "--duration", 0.5, "--json"]
    [found] = fixguard("doctor", "--mavlink", autopilot.line.spec, *options).json
    assert found["autopilot"] is None
    assert "in use" in found["problems"][0]


def test_silent_autopilot_is_told_and_then_named(rig):
    autopilot, watch = rig(Vehicle(), run=False)
    autopilot.line.unplug()
    watch.start()
    assert "no autopilot's heartbeat" in watch.process.stderr.readline()
    autopilot.line.plug()
    assert "watching ArduCopter, system 7" in watch.process.stderr.readline()


def test_log_given_as_the_link_is_refused(tmp_path):
    (tmp_path / "a.tlog").touch()
    done = fixguard("watch", "--mavlink", tmp_path / "a.tlog", "--state-dir", tmp_path)
    assert (done.status, "fixguard scan" in done.err) == (2, True)


def test_receiver_that_never_speaks_is_told(rig, tmp_path):
    autopilot, watch = rig(Vehicle(), "--receiver", tmp_path / "tty0", run=False)
    watch.start()
    autopilot.hear("GNSS unknown: no data from the receiver")
    assert set(spoofing_states(autopilot)) == {0}


def test_alarm_survives_reboot_and_kill_until_cleared(rig):
    autopilot, watch = rig(Vehicle())
    autopilot.jump()
    autopilot.hear("SPOOFED")
    autopilot.vehicle.steps = 50
    autopilot.pass_time(8)
    watch.stop(kill=True)
    assert set(spoofing_states(autopilot)[spoofing_states(autopilot).index(3) :]) == {3}
    autopilot.heard.clear()
    watch.start()
    autopilot.hear("GNSS SPOOFED: position jumped")
    assert set(wait_for(lambda: spoofing_states(autopilot))) == {3}
    from_the_ground(autopilot, mavlink.MAV_CMD_USER_2)
    autopilot.hear("GNSS trusted")
    assert autopilot.of_type("COMMAND_ACK")[0].result == mavlink.MAV_RESULT_ACCEPTED


def test_clearing_while_the_daemon_is_stopped(rig):
    autopilot, watch = rig(Vehicle())
    autopilot.jump()
    autopilot.hear("SPOOFED")
    watch.stop()
    assert watch.order("status").status == 2
    for words in ("The alarm is cleared.", "There was no alarm to clear."):
        done = fixguard("clear", "--state-dir", watch.state)
        assert (done.status, done.out.splitlines()[0]) == (0, words)
        assert f"no daemon is running with its state in {watch.state}" in done.err
    watch.start()
    autopilot.hear("GNSS trusted", 2)


def test_garbage_and_floods(rig):
    autopilot, watch = rig(Vehicle(), receiver="tcp")
    rng = np.random.default_rng(0)
    for _ in range(100):
        for junk in (rng.bytes(1000), b"\xfd" * 500, b"\xb5\x62\x02\x15\xff\x1f" * 50, b"$" * 300):
            autopilot.line.write(junk)
            autopilot.receiver.write(junk)
        time.sleep(0.01)
    autopilot.pass_time(3)
    wait_for(lambda: watch.order("status").json[0]["state"] == "trusted")
    assert not any("SPOOFED" in text for text in autopilot.texts)
    autopilot.jump()
    autopilot.hear("SPOOFED")


def test_garbage_is_not_evidence(rig):
    autopilot, _ = rig(Vehicle())
    rng = np.random.default_rng(0)
    autopilot.vehicle.fly = lambda _: rng.bytes(500)
    autopilot.hear("GNSS unknown: no fixes from the autopilot")


def test_second_vehicle_is_neither_evidence_nor_commanded(rig):
    autopilot, _ = rig(Vehicle(), "--action", "deny-gnss")
    other = Vehicle(system=8)
    other.attack = Injection(Kind.JUMP, 20, 100)
    for _ in range(200):
        autopilot.line.write(other.fly(0.1))
        time.sleep(0.005)
    autopilot.hear("2 vehicles, watching system 7")
    assert spoofing_states(autopilot)[-1] == 1
    assert autopilot.commands == []


def test_full_disk_stops_neither_detection_nor_the_latch(rig):
    autopilot, watch = rig(Vehicle(PX4, mode=0x03040000), "--action", "deny-gnss", run=False)
    # No file may grow past the state's own 8 KiB.
    watch.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)))
    autopilot.hear("cannot record, still watching")
    autopilot.hear("GNSS trusted")
    autopilot.jump()
    autopilot.hear("GNSS cut")
    watch.stop(kill=True)
    autopilot.heard.clear()
    watch.start()
    autopilot.hear("SPOOFED")


def test_recording_gives_the_same_verdicts(rig):
    autopilot, watch = rig(Vehicle(), receiver="serial")
    autopilot.receiver.unplug()
    autopilot.hear("GNSS unknown: no data")
    autopilot.receiver.plug()
    autopilot.hear("GNSS trusted", 2)
    autopilot.jump()
    autopilot.hear("SPOOFED")
    assert watch.order("restore").json[0]["changed"] is False
    assert watch.order("clear").json[0]["changed"] is True
    autopilot.hear("GNSS trusted", 3)
    live = watch.stop()
    [run] = (watch.state / "recordings").iterdir()
    [replayed] = fixguard("scan", run, "--json").json
    assert replayed["events"][1:] == live

    [file] = run.iterdir()
    data = file.read_bytes()
    file.write_bytes(data[:3000] + data[3007:-3])
    result = scan(file, None)
    assert (result.damage.places, bool(result.alarm)) == (2, True)


def test_version_1_recording_opens():
    result = scan(ROOT / "tests/stored/record_v1.fgr.xz", None)
    assert [event.state for event in result.events] == ["unknown", "trusted", "spoofed"]


def test_signing(rig, tmp_path):
    (tmp_path / "key").write_text("a passphrase\n")
    (tmp_path / "c.toml").write_text('signing_key_file = "key"')
    key = hashlib.sha256(b"a passphrase").digest()
    vehicle = Vehicle()
    vehicle.codec.signing.secret_key, vehicle.codec.signing.sign_outgoing = key, True
    vehicle.codec.signing.timestamp = int((time.time() - 1_420_070_400) * 1e5)
    autopilot, _ = rig(vehicle, "--config", tmp_path / "c.toml")
    checker = mavlink.MAVLink(None)
    checker.signing.secret_key = key
    assert all(checker.decode(m.get_msgbuf()).get_signed() for m in list(autopilot.heard))
    autopilot.jump()
    autopilot.hear("SPOOFED")
    from_the_ground(autopilot, mavlink.MAV_CMD_USER_2)
    autopilot.pass_time(5)
    assert spoofing_states(autopilot)[-1] == 3
    assert autopilot.of_type("COMMAND_ACK") == []


def test_systemd_watchdog(rig, tmp_path):
    _, watch = rig(Vehicle(), run=False)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")
        manager.settimeout(30)
        watch.start(env=os.environ | {"NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode()})
        assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    assert "another fixguard is running" in fixguard("watch", *watch.options).err


def test_only_slow_streams_are_asked_for(rig):
    autopilot, _ = rig(Vehicle())
    asked = lambda: {int(m.param1) for m in autopilot.of_type("COMMAND_LONG")}  # noqa: E731
    wait_for(lambda: mavlink.MAVLINK_MSG_ID_SYSTEM_TIME in asked())
    assert mavlink.MAVLINK_MSG_ID_RAW_IMU not in asked()


@pytest.mark.parametrize("baud", [9600, 57600, 115200, 921600])
def test_requests_fit_the_line(baud):
    rates_hz = plan(ARDUPILOT_STREAMS, baud).items()
    load = sum(hz * (mavlink.mavlink_map[i].unpacker.size + FRAME_BYTES) for i, hz in rates_hz)
    assert min(baud / 25, 5000) < load <= baud / 20 + 1e-6


def test_replayed_file(tmp_path):
    (tmp_path / "a.ubx").write_bytes(Flight().cruise(20).data)
    options = ["--receiver", tmp_path / "a.ubx", "--speed", 50, "--state-dir", tmp_path, "--json"]
    done = fixguard("watch", "--mavlink", Line("udp", tmp_path).spec, *options)
    assert (done.status, [event["state"] for event in done.json]) == (0, ["trusted"])


def test_doctor(rig):
    autopilot, watch = rig(Vehicle(PX4), "--duration", 3, run=False)
    done = fixguard("doctor", *watch.options)
    [found] = done.json
    assert (done.status, found["autopilot"], found["levels"]) == (0, "PX4, system 7", ["motion"])
    assert "SCALED_IMU" in found["rates_hz"]
    assert "a slow, coherent drift" in found["blind_to"]
    assert "a jump of position" not in found["blind_to"]
    assert "Set MAV_1_FORWARD to 1" in found["advice"][0]
    assert autopilot.commands == []


def test_doctor_with_nothing_connected(tmp_path):
    options = ["--mavlink", tmp_path / "tty", "--state-dir", tmp_path, "--duration", 0.3]
    done = fixguard("doctor", *options)
    assert done.status == 1
    assert "tty: No such file or directory" in done.out
