"""`fixguard watch` on real ptys and sockets."""

import os
import pty
import socket
import subprocess
import sys
import time
import tty

import pytest
from pymavlink.dialects.v20 import all as mavlink

from conftest import fixguard
from flights import Flight


@pytest.fixture
def station():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as connection:
        connection.bind(("127.0.0.1", 0))
        connection.settimeout(30)
        yield connection


def until(station, wanted):
    parser, deadline_s = mavlink.MAVLink(None), time.monotonic() + 30
    while time.monotonic() < deadline_s:
        for message in parser.parse_buffer(station.recv(4096)) or []:
            if wanted in str(message):
                return message
    pytest.fail(f"never heard {wanted}")


def test_serial_receiver_to_ground_station(station):
    receiver, port = pty.openpty()
    tty.setraw(port)
    link = f"udpout:127.0.0.1:{station.getsockname()[1]}"
    command = ["watch", "--mavlink", link, "--receiver", f"{os.ttyname(port)},115200"]
    daemon = subprocess.Popen([sys.executable, "-m", "fixguard_cli", *command])
    try:
        assert until(station, "GNSS_INTEGRITY").spoofing_state == 0
        flight = Flight().cruise(20)
        with open(receiver, "wb", closefd=False) as line:
            line.write(flight.data)
            line.flush()
            assert until(station, "GNSS trusted").get_srcComponent() == 191
            until(station, "GNSS unknown: no recent data")
            flight.epochs.clear()
            flight.cruise(20).north_m += 100
            line.write(flight.cruise(1).data)
        assert until(station, "GNSS SPOOFED").severity == mavlink.MAV_SEVERITY_CRITICAL
        assert until(station, "GNSS_INTEGRITY").spoofing_state == 3
    finally:
        daemon.terminate()
    assert daemon.wait(10) == 1


def test_replayed_file(station, tmp_path):
    (tmp_path / "a.ubx").write_bytes(Flight().cruise(20).data)
    link = f"udpout:127.0.0.1:{station.getsockname()[1]}"
    done = fixguard("watch", "--mavlink", link, "--receiver", tmp_path / "a.ubx", "--speed", 50)
    assert done.status == 0
    until(station, "GNSS trusted")
