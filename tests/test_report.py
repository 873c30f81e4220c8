"""The flight report in a real browser, and the live view on a real terminal."""

import functools
import http.server
import os
import pty
import re
import shutil
import socket
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from pymavlink.dialects.v20 import all as mavlink

from conftest import fixguard
from fixguard.features import ABSENT, FEATURE_COUNT, FEATURE_IDS
from fixguard.report import words
from fixguard.report.gauges import GAUGES
from fixguard.report.series import worst_in_each_column
from fixguard.scan import scan
from fixguard.trace import Trace
from fixguard_hil.scenario_file import load_scenario
from fixguard_hil.simulate import Form, simulate
from flights import Flight

HOSTILE = "<img src=x onerror=alert(1)>$\\frac$&"


@pytest.fixture(scope="module")
def attack(tmp_path_factory):
    scenario = replace(load_scenario("drag-off"), duration_s=60)
    return simulate(scenario, 0, tmp_path_factory.mktemp("report") / "attack.fgo").path


def in_browser(page, tmp_path):
    """The page's DOM, what it asked its server for, and what reached the console."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=page.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
        flags += " disable-component-update disable-sync enable-logging=stderr dump-dom"
        flags += " no-sandbox" * (os.geteuid() == 0)
        command = ["chromium", *(f"--{flag}" for flag in flags.split())]
        command += [f"--user-data-dir={tmp_path / 'browser'}"]
        # Any other host fails to resolve, and the failure is logged to the console.
        command += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        address = f"http://127.0.0.1:{server.server_port}/{page.name}"
        done = subprocess.run([*command, address], capture_output=True, text=True, timeout=120)
        server.shutdown()
    return done.stdout, asked, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]


def test_report_opens_offline_and_names_stay_text(attack, tmp_path):
    (recording := tmp_path / HOSTILE).write_bytes(attack.read_bytes())
    assert fixguard("scan", recording, "--report", tmp_path / "r.html").status == 1
    dom, asked, console = in_browser(tmp_path / "r.html", tmp_path)
    assert (asked, console) == (["/r.html"], [])
    assert re.search(r"GNSS was spoofed\. The alarm came at 4\d\.0 s", dom)
    assert "&lt;img src=x" in dom
    sources = re.findall(r'<[^<>]* (?:src|href)="([^"]*)"', dom)
    assert [source[:14] for source in sources] == ["data:,", *["data:image/svg"] * 4]
    assert "<script" not in dom


def test_demo_ends_in_a_report_even_with_no_cross_compiler(tmp_path, monkeypatch):
    for tool in ("cat", "lscpu"):  # With which joblib counts the cores.
        (tmp_path / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path))
    done = fixguard("demo", "--out", tmp_path)
    assert done.status == 0, done.err
    assert "not measured" in done.out
    assert "GNSS was spoofed" in (tmp_path / "report.html").read_text()


def test_the_browser_check_can_fail(tmp_path):
    (tmp_path / "bad.html").write_text('<img src="a.png"><script>nothing()</script>')
    _, asked, console = in_browser(tmp_path / "bad.html", tmp_path)
    assert "/a.png" in asked
    assert any("nothing is not defined" in line for line in console)


def test_fleet_summary_links_to_each_and_lists_the_unreadable(attack, tmp_path):
    clean = []
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        clean.append(tmp_path / folder / "same name #1.ubx")
        clean[-1].write_bytes(Flight().cruise(30).data)
    done = fixguard("scan", *clean, attack, HOSTILE, "--report", tmp_path / "r.html", "--json")
    assert (done.status, len(done.json)) == (2, 3)
    summary = (tmp_path / "r.html").read_text()
    assert "spoofed in 1 of 3 recordings" in summary
    assert "<img" not in summary
    pages = [(tmp_path / link).read_text() for link in re.findall(r'<a href="(.*?)"', summary)]
    assert ["GNSS was spoofed" in page for page in pages] == [True, False, False]
    assert "no correlator outputs" in pages[1]


def test_report_never_replaces_a_recording(attack, tmp_path):
    (first := tmp_path / "a.ubx").write_bytes(b"real")
    done = fixguard("scan", "--report", first, attack)
    assert (done.status, first.read_bytes()) == (2, b"real")


def test_three_hours_make_a_small_report(tmp_path):
    (tmp_path / "long.ubx").write_bytes(Flight(per_system=12).cruise(3 * 3600).data)
    assert fixguard("scan", tmp_path / "long.ubx", "--report", tmp_path / "r.html").status == 0
    assert 100_000 < (tmp_path / "r.html").stat().st_size < 10_000_000


def test_one_bad_second_survives_thinning():
    badness = np.random.default_rng(0).random(100_000)
    badness[54_321] = 2
    shown = worst_in_each_column(np.arange(100_000.0), badness, 100_000)
    assert 54_321 in shown
    assert len(shown) == 900


def test_every_gauge_finds_its_limit_in_the_core():
    features = np.full((1, FEATURE_COUNT), ABSENT, np.int16)
    for name, value in {"peer_count": 13, "peer_level_db": 45 * 256}.items():
        features[0, FEATURE_IDS[name]] = value
    limits = {gauge.feature: gauge.limits(features)[0] for gauge in GAUGES}
    assert np.isfinite(list(limits.values())).all()
    expected = {"position_jump_m": 50, "code_carrier_common_cm": 2.8, "cn0_change_db": -6}
    assert {name: limits[name] for name in expected} == expected


def test_sky_plot_has_the_satellites_where_they_were(tmp_path):
    from fixguard_hil.propagation import propagate

    scenario = replace(load_scenario("clean-static"), duration_s=5)
    truth = propagate(scenario, np.random.default_rng(0))
    east, north, _ = truth.direction[0, 0]
    for form, name in [(Form.UBX, "a.ubx"), (Form.TAPS, "a.fgo")]:
        scan(simulate(scenario, 0, tmp_path / name, form).path, None, trace=(trace := Trace()))
        rows = np.concatenate(trace.directions)
        azimuth_deg = rows[rows[:, 1] == truth.sky.orbits["prn"][0]][0, 3]
        assert azimuth_deg == pytest.approx(np.degrees(np.arctan2(east, north)) % 360, abs=2)
        place_deg = np.concatenate(trace.receiver_fixes)[-1, 1:]
        assert place_deg == pytest.approx([47.397742, 8.545594], abs=2e-4)


@pytest.mark.parametrize(
    ("name", "modes", "said"),
    [
        ("flight/dronekit/log171.bin", ["LOITER", "ACRO"], "APM:Copter"),
        ("sitl/arducopter_act_gpsoff.tlog.xz", ["GUIDED", "LAND"], "EKF"),
        ("flight/flugdrohne/1x_wo_Last_5m.ulg", [], "[commander]"),
    ],
)
def test_modes_and_messages_of_real_logs(corpus, name, modes, said):
    scan(corpus / name, None, trace=(trace := Trace()))
    names = [words.mode_name(mode) for mode in trace.modes]
    assert set(modes) <= set(names)
    assert names
    assert not any(name.startswith("mode ") for name in names)
    assert any(said in text.text for text in trace.texts)


def test_the_daemons_words_in_a_tlog_stay_text(tmp_path):
    autopilot, daemon = mavlink.MAVLink(None, 1, 1), mavlink.MAVLink(None, 1, 191)
    frames = [autopilot.heartbeat_encode(2, 3, 129, 5, 4).pack(autopilot)]
    for t_s in range(1, 9):
        fix = autopilot.gps_raw_int_encode(t_s * 10**6, 3, 47 * 10**7, 0, 0, 90, 90, 0, 0, 12)
        frames.append(fix.pack(autopilot))
    frames.append(daemon.statustext_encode(2, f"GNSS {HOSTILE}".encode()).pack(daemon))
    (tmp_path / "a.tlog").write_bytes(b"".join(bytes(8) + frame for frame in frames))
    assert fixguard("scan", tmp_path / "a.tlog", "--report", tmp_path / "r.html").status == 0
    assert "<td>GNSS &lt;img src=x" in (tmp_path / "r.html").read_text()


def test_live_view_shows_checks_satellites_and_the_alarm(attack, tmp_path):
    ours, theirs = pty.openpty()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as station:
        station.bind(("127.0.0.1", 0))
        options = f"watch --live --speed 30 --mavlink udpout:127.0.0.1:{station.getsockname()[1]}"
        command = [sys.executable, "-m", "fixguard_cli", *options.split()]
        command += ["--receiver", str(attack), "--state-dir", str(tmp_path)]
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "50"}
        watch = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment)
        os.close(theirs)
        screen = b""
        with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                screen += os.read(ours, 65536)
    os.close(ours)
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", screen.decode())
    assert watch.wait() == 1
    assert "Traceback" not in text
    assert re.search(r"60 s +SPOOFED ", text)
    assert re.search(r"peak_power +Mean rise of the correlation peaks \(dB\) +[\d.]+ +2\b", text)
    assert re.search(r"G\d\d . 4\d", text)
