"""`fixguard hil`: suites, the daemon in lockstep, a bench, and the closed loop."""

import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from conftest import fixguard, outside
from fixguard.errors import FixguardError
from fixguard.manifest import Label
from fixguard.scan import scan
from fixguard.verdict import State
from fixguard_hil.injection import Injection, Kind
from fixguard_hil.rig.devices import daemon
from fixguard_hil.rig.harness import Flag
from fixguard_hil.rig.lines import Pty
from fixguard_hil.rig.results import Flown, Observed, faults
from fixguard_hil.rig.runner import Rig
from fixguard_hil.rig.sources import scenario_of
from fixguard_hil.rig.suite import Case, Level, built_in_names, load_suite
from flights import Flight
from rig import Watch
from vehicles import Vehicle, as_tlog

EARLY_ATTACK = (
    "duration_s = 30\n[attack]\nstart_s = 20\njump_m = 600\nramp_s = 0\nauthentic_loss_db = 99\n"
)


@pytest.fixture
def suite(tmp_path):
    def write(text):
        (tmp_path / "suite.toml").write_text(text)
        return str(tmp_path / "suite.toml")

    (tmp_path / "early.toml").write_text(EARLY_ATTACK)
    return write


def test_defaults_and_lists(suite, tmp_path):
    cases = load_suite(
        suite("""
        Seed = [1, 2]
        level = "UBX"
        [[case]]
        scenario = ["early.toml", "jamming"]
        [[case]]
        name = "field"
        iq = "a.bin"
        level = "correlator"
        expect = "Clean"
        """)
    )
    assert [case.name for case in cases] == [
        *("early.toml seed=1", "jamming seed=1", "early.toml seed=2", "jamming seed=2"),
        "field",
    ]
    assert (cases[0].scenario, cases[0].level) == (str(tmp_path / "early.toml"), Level.UBX)
    assert (cases[4].iq, cases[4].level, cases[4].seed) == (tmp_path / "a.bin", Level.IQ, None)


@pytest.mark.parametrize("name", built_in_names())
def test_built_in_suites_name_real_scenarios(name):
    assert all(scenario_of(case) for case in load_suite(name))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scenario = 'x'", "no \\[\\[case"),
        ("case = [1]", "no \\[\\[case"),
        ("[[case]]\nscenaro = 'x'", "case 1: .*did you mean 'scenario'"),
        ("[[case]]\nscenario = 'x'\nlog = 'y'", "exactly one of"),
        ("[[case]]\nlog = 'y'", "needs 'expect'"),
        ("[[case]]\nscenario = 'x'\nalarm_by_s = '3'", "must be a number"),
        ("[[case]]\nscenario = 'x'\nalarm_by_s = nan", "must be a number"),
        ("[[case]]\nscenario = 'x'\nduration_s = -1", "out of range"),
        ("[[case]]\nscenario = []", "empty list"),
        ("[[case]]\nscenario = 'x'\nmax_dragged_m = 5", "needs 'autopilot'"),
        ("[[case]]\nscenario = 'x'\nlevel = 'mavlink'", "needs an 'autopilot'"),
        ("[[case]]\nscenario = 'x'\nreceiver = 'm6'", "choose m8, f9, m10"),
        ("[[case]]\nlog = 'y'\nexpect = 'clean'\nalarm_by_s = 5", "also an alarm"),
        (f"[[case]]\nscenario = 'x'\nseed = {[*range(10_001)]}", "10000 cases at most"),
    ],
    ids=lambda value: value[:50],
)
def test_bad_suites(suite, text, message):
    with pytest.raises(FixguardError, match=message):
        load_suite(suite(text))


ATTACK = {"expect": Label.SPOOFED, "clean_until_s": 10}
FLOWN = Flown(moved_at_alarm_m=3, cut_s=13, dragged_m=9, dragged_without_m=200, landed=True)


@pytest.mark.parametrize(
    ("wanted", "states", "fault"),
    [
        ({"expect": Label.CLEAN}, {}, "the device never gave a verdict"),
        ({"expect": Label.UNKNOWN}, {}, "the device never gave a verdict"),
        ({"expect": Label.CLEAN}, {1: "degraded"}, "never trusted"),
        ({"expect": Label.CLEAN}, {1: "trusted", 5: "suspect"}, None),
        ({"expect": Label.JAMMED}, {1: "trusted"}, "never degraded"),
        ({"expect": Label.JAMMED}, {1: "degraded", 2: "spoofed"}, "false alarm at 2.0 s"),
        (ATTACK, {9.9: "spoofed"}, "false alarm at 9.9 s"),
        (ATTACK | {"clean_until_s": 0}, {-5: "spoofed"}, "false alarm at -5.0 s"),
        ({"expect": Label.SPOOFED}, {1: "trusted"}, "no alarm"),
        (ATTACK | {"alarm_by_s": float("inf")}, {1: "trusted"}, None),
        (ATTACK | {"alarm_by_s": 12}, {12: "spoofed"}, None),
        (ATTACK | {"alarm_by_s": 12}, {12.1: "spoofed"}, "no alarm by 12.0 s, but at 12.1 s"),
        (ATTACK | {"alarm_within_m": 3, "cut_by_s": 13, "max_dragged_m": 9}, {12: "spoofed"}, None),
        (ATTACK | {"alarm_within_m": 2}, {12: "spoofed"}, "moved 3.0 m before the alarm"),
        (ATTACK | {"cut_by_s": 12}, {12: "spoofed"}, "no cut by 12.0 s"),
        (ATTACK | {"max_dragged_m": 8}, {12: "spoofed"}, "dragged 9.0 m"),
    ],
)
def test_what_passes(wanted, states, fault):
    flags = [Flag(0, State.UNKNOWN), *(Flag(t_s, State(state)) for t_s, state in states.items())]
    found = faults(Case(**wanted), Observed(20, flags, FLOWN))
    assert [text[: len(fault or "")] for text in found] == ([fault] if fault else [])


def test_each_outcome_is_told_apart(suite, tmp_path, monkeypatch):
    monkeypatch.delenv("FIXGUARD_PX4", raising=False)
    path = suite("""
        scenario = "early.toml"
        [[case]]
        level = ["correlator", "ubx"]
        [[case]]
        name = "<too & soon>"
        alarm_by_s = 20.1
        [[case]]
        autopilot = "px4"
        [[case]]
        scenario = "missing"
        """)
    done = fixguard("hil", path, "--json", "--junit", tmp_path / "j.xml", "--out", tmp_path / "o")
    statuses = [result["status"] for result in done.json]
    assert (done.status, statuses) == (2, ["passed", "passed", "failure", "skipped", "error"])
    report = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert [report.get(key) for key in ("tests", "failures", "skipped", "errors")] == [*"5111"]
    assert report.find("testcase[failure]").get("name") == "<too & soon>"
    assert "FIXGUARD_PX4" in report.find("testcase/skipped").get("message")

    # The daemon's own recording of each run tells the same story.
    for result in done.json[:2]:
        [kept] = tmp_path.glob(f"o/*{result['level']}*/state/recordings/*")
        assert scan(kept, None).alarm.t_s == pytest.approx(result["alarm_s"], abs=0.5)

    table = fixguard("hil", path, "--only", "soon")
    assert table.status == 1
    assert "no alarm by 20.1 s, but at" in table.out
    assert fixguard("hil", path, "--only", "early.toml (", "--junit", path).status == 2


@pytest.mark.parametrize(
    ("keys", "status", "message"),
    [
        ("scenario = 'early.toml'", "error", "before its attack or jamming begins"),
        ("scenario = 'jamming'", "error", "before its attack or jamming begins"),
        ("scenario = 'early.toml'\nexpect = 'clean'", "passed", ""),
        ("scenario = 'clean-static'\nalarm_by_s = 5", "failure", "no alarm by 5.0 s"),
    ],
)
def test_an_attack_that_never_came_is_no_pass(suite, keys, status, message):
    [case] = load_suite(suite(f"[case]\nduration_s = 6\n{keys}"))
    result = Rig(daemon).run(case)
    assert (result.status, message in result.message) == (status, True)


def test_a_device_that_falls_silent_is_no_pass():
    @contextmanager
    def hanging(case, folder):
        with daemon(case, folder) as device:

            def run_until(t_s):
                device.run_until(t_s)
                if t_s > 6:
                    device.mavlink.read()

            yield replace(device, run_until=run_until)

    result = Rig(hanging).run(Case(scenario="clean-static", duration_s=13))
    assert result.seen.flags[-1].state is State.TRUSTED
    assert (result.status, "gave no state in the last" in result.message) == ("failure", True)


def test_a_run_is_the_same_every_time(suite):
    [case] = load_suite(suite("[case]\nscenario = 'early.toml'\nlevel = 'ubx'\nreceiver = 'm8'"))
    first, second = (Rig(daemon).run(case).seen for _ in range(2))
    assert first == second
    assert first.alarm.reason


def test_logs_are_played_at_their_own_times(suite, tmp_path):
    flight = Flight().cruise(20).cruise(3000, logged=False).cruise(20)
    flight.cn0_dbhz[:] = 50
    (tmp_path / "a.ubx").write_bytes(flight.cruise(20).data)
    vehicle = Vehicle()
    vehicle.attack = Injection(Kind.JUMP, 25, 100)
    (tmp_path / "a.tlog").write_bytes(as_tlog(vehicle.fly(20)))
    (tmp_path / "a.txt").write_text("nothing")
    *logs, text = load_suite(
        suite("[case]\nlog = ['a.ubx', 'a.tlog', 'a.txt']\nexpect = 'spoofed'")
    )
    for case in logs:
        late_s = Rig(daemon).run(case).seen.alarm.t_s - scan(case.log, None).alarm.t_s
        assert -0.1 <= late_s <= 0.4
    assert "can be played down a line" in Rig(daemon).run(text).message


def test_from_samples(suite, tmp_path):
    (tmp_path / "noise.bin").write_bytes(bytes(range(251)) * 20_000)
    simulated, noise = load_suite(
        suite("""
        rate_hz = 2.6e6
        [[case]]
        scenario = "clean-static"
        level = "iq"
        duration_s = 6
        [[case]]
        iq = "noise.bin"
        format = "ci8"
        expect = "clean"
        """)
    )
    assert Rig(daemon).run(simulated).status == "passed"
    assert "no satellite was found" in Rig(daemon).run(noise).message


def test_a_daemon_that_stops_is_an_error_with_its_last_words():
    rig = Rig(lambda case, folder: daemon(case, folder, ["--system", 999]))
    result = rig.run(Case(scenario="clean-static", duration_s=2))
    assert (result.status, "'system' must be" in result.message) == ("error", True)


@contextmanager
def null_modem():
    """Two serial ports, wired to each other."""
    with closing(Pty()) as one, closing(Pty()) as other:
        stop = threading.Event()

        def carry():
            while not stop.wait(0.01):
                one.write(other.read())
                other.write(one.read())

        thread = threading.Thread(target=carry)
        thread.start()
        try:
            yield one.path, other.path
        finally:
            stop.set()
            thread.join()


def test_on_a_bench(suite, tmp_path):
    path = suite("[case]\nscenario = 'clean-static'\nduration_s = 8\nlevel = ['iq', 'ubx']")
    with null_modem() as mavlink, null_modem() as receiver:
        options = ["--mavlink", mavlink[1], "--receiver", receiver[1], "--set-up-ublox"]
        watch = Watch(tmp_path, *options).start()
        try:
            ports = ["--port", f"mavlink={mavlink[0]}", "--port", f"receiver={receiver[0]}"]
            done = fixguard("hil", path, *ports, "--reset", f"touch {tmp_path}/reset", "--json")
        finally:
            watch.stop()
    assert (done.status, [result["status"] for result in done.json]) == (0, ["skipped", "passed"])
    assert done.json[1]["wall_s"] >= 8
    assert (tmp_path / "reset").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["nowhere"], "nor one of drag-off"),
        (["smoke", "--only", "zzz"], "no case has"),
        (["smoke", "--port", "receiver=/dev/null"], "name the 'mavlink' port"),
        (["smoke", "--port", "/dev/null"], "expected NAME=DEVICE"),
        (["smoke", "--port", "mavlink=/dev/null", "--reset", "echo 'a"], "invalid command"),
    ],
)
def test_bad_options(options, message):
    done = fixguard("hil", *options)
    assert (done.status, message in done.err) == (2, True)


@pytest.mark.xdist_group("sitl")
@pytest.mark.parametrize(("autopilot", "variable"), [("copter", "ARDUPILOT"), ("px4", "PX4")])
def test_a_drag_off_is_flagged_before_the_vehicle_has_moved(suite, autopilot, variable):
    outside(f"FIXGUARD_{variable}")
    path = suite(f"""
        [case]
        scenario = "drag-off"
        autopilot = "{autopilot}"
        action = "deny-gnss"
        fallback_mode = "land"
        alarm_within_m = 5
        """)
    [result] = fixguard("hil", path, "--json").json
    assert (result["status"], result["landed"]) == ("passed", True)
    assert result["alarm_s"] < result["cut_s"] < result["alarm_s"] + 6
    assert result["dragged_without_m"] > 40 > 2 * result["dragged_m"]
