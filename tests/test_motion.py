"""The motion checks and the readers of flight logs."""

import gzip
import math
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymavlink import mavutil
from pymavlink.dialects.v10 import all as mavlink1
from pymavlink.dialects.v20 import all as mavlink

from fixguard.detector import Detector
from fixguard.errors import FixguardError
from fixguard.motion.samples import Fix, Imu
from fixguard.readers import open_recording
from fixguard.readers.mavlink import VehicleReader
from fixguard.readers.mavlink_frames import Framer
from fixguard.scan import scan
from fixguard_hil.injection import Injection, Kind
from injected_attacks import detection_rates, flights
from vehicles import ARDUPILOT, PX4, Vehicle, as_tlog

ONSET_S = 40  # On the boot clock, which is at 10 s when the data begins.


def judge(data):
    detector = Detector(None)
    batches = VehicleReader().read(Framer().feed(data, last=True))
    return [event for batch in batches for event in detector.observe(batch)]


def states(data):
    return [event.state for event in judge(data)]


@pytest.mark.parametrize("autopilot", [ARDUPILOT, PX4])
@pytest.mark.parametrize(
    ("kind", "size", "check", "within_s"),
    [
        (Kind.JUMP, 100, "position", 0.6),
        (Kind.JUMP, 5, "position", 0.6),
        (Kind.POSITION_DRIFT, 0.7, "position", 8),
        (Kind.VELOCITY_STEP, 3, "imu", 1),
        (Kind.VELOCITY_RAMP, 1.5, "imu", 3),
        (Kind.HEIGHT_DRIFT, 1.5, "barometer", 8),
    ],
)
def test_attack(autopilot, kind, size, check, within_s):
    vehicle = Vehicle(autopilot)
    vehicle.attack = Injection(kind, ONSET_S, size, 40)
    trusted, alarm, *_ = judge(vehicle.fly(45))
    assert (trusted.state, alarm.state, alarm.causes[0].name) == ("trusted", "spoofed", check)
    assert 0 <= alarm.t_s + 10 - ONSET_S <= within_s


@pytest.mark.parametrize(
    ("step_s", "alarm"), [(0.1, False), (-1, False), (0.6, True), (3600, True)]
)
def test_gnss_time_against_the_boot_clock(step_s, alarm):
    vehicle = Vehicle(PX4)
    vehicle.attack = Injection(Kind.TIME_JUMP, ONSET_S, step_s)
    last = judge(vehicle.fly(45))[-1]
    assert [check.name for check in last.causes] == ["gnss_time"] * alarm


@pytest.mark.parametrize(
    ("extra", "check"),
    [
        (None, None),
        ("gps2", "second_gnss"),
        ("flow", "optical_flow"),
        ("flow_rad", "optical_flow"),
        ("vision", "visual_odometry"),
    ],
)
def test_slow_coherent_drift_takes_an_independent_sensor(extra, check):
    vehicle = Vehicle()
    vehicle.cruise_m_s, vehicle.extras = 0.5, {extra} - {None}
    vehicle.attack = Injection(Kind.VELOCITY_RAMP, 70, 0.1, 0, receivers=(0,))
    events = judge(vehicle.fly(90))
    assert [cause.name for cause in events[-1].causes] == ([check] if check else [])
    assert all(event.t_s > 65 for event in events[1:])


def test_airspeed_only_raises_suspicion():
    vehicle = Vehicle()
    vehicle.cruise_m_s, vehicle.extras = 20, {"pitot"}
    vehicle.attack = Injection(Kind.VELOCITY_RAMP, ONSET_S, 0.5, 90)
    assert [event.reasons for event in judge(vehicle.fly(70))][:2] == [
        [],
        ["velocity contradicts airspeed"],
    ]


@pytest.mark.parametrize(
    "trouble",
    [{"vibration_m_s2": 12}, {"compass_error_rad": math.pi}, {"cruise_m_s": 40}, {"satellites": 6}],
    ids=str,
)
def test_harmless_trouble(trouble):
    vehicle = Vehicle()
    vars(vehicle).update(trouble)
    assert states(vehicle.fly(120)) == ["trusted"]


def test_barometer_that_jumps_is_its_own_fault():
    vehicle = Vehicle()
    data = vehicle.fly(30)
    vehicle.pressure_hpa -= 4
    assert states(data + vehicle.fly(30)) == ["trusted"]


def test_clock_that_never_kept_step_is_not_judged():
    vehicle, data = Vehicle(), b""
    for second in range(60):
        clock = mavlink.MAVLink_system_time_message(
            18 * 10**14 + second * 10**5, (10 + second) * 1000
        )
        data += vehicle.pack(clock) + vehicle.fly(1)
    assert states(data) == ["trusted"]


@pytest.mark.parametrize("kind", [Kind.JUMP, Kind.VELOCITY_STEP])
def test_one_wild_fix_is_no_attack(kind):
    vehicle = Vehicle()
    data = vehicle.fly(30)
    vehicle.attack = Injection(kind, vehicle.boot_s + 0.199, 3e6 if kind is Kind.JUMP else 500, 45)
    data += vehicle.fly(0.2)
    vehicle.attack = None
    assert states(data + vehicle.fly(30)) == ["trusted"]


def test_a_drift_just_under_the_limit_does_not_raise_it():
    vehicle = Vehicle()
    vehicle.attack = Injection(Kind.POSITION_DRIFT, 10, 0.4)
    data = vehicle.fly(300)
    assert states(data) == ["trusted"]
    # As much again, with no jump.
    vehicle.attack = Injection(Kind.POSITION_DRIFT, (10 + vehicle.boot_s) / 2, 0.8)
    assert states(data + vehicle.fly(10)) == ["trusted", "spoofed"]


def test_lost_fix_and_reboot():
    vehicle = Vehicle()
    data = vehicle.fly(30)
    vehicle.fix_type = 1
    data += vehicle.fly(10)
    vehicle.fix_type, vehicle.steps, vehicle.position_m = 3, 100, 900j
    events = judge(data + vehicle.fly(20))
    assert [event.state for event in events if event.state != "unknown"] == [
        "trusted",
        "degraded",
        "trusted",
    ]
    assert 40 < events[-1].t_s < 46


@pytest.mark.parametrize(
    ("blind_s", "moved_m", "alarm"), [(4, 100, True), (20, 300, False), (20, 5000, True)]
)
def test_fix_returning_after_jamming(blind_s, moved_m, alarm):
    vehicle = Vehicle()
    data = vehicle.fly(20)
    vehicle.fix_type = 1
    data += vehicle.fly(blind_s)
    vehicle.fix_type = 3
    vehicle.position_m += moved_m
    assert ("spoofed" in states(data + vehicle.fly(10))) is alarm


def test_only_the_own_vehicle_counts():
    own, other = Vehicle(), Vehicle(system=8)
    other.attack = Injection(Kind.JUMP, 20, 100)
    assert states(b"".join(own.step() + other.step() for _ in range(1500))) == ["trusted"]


@pytest.mark.parametrize(("levels", "alarm"), [(range(34, 50, 2), False), ([48] * 8, True)])
def test_px4_satellites_reach_the_signal_checks(levels, alarm):
    vehicle = Vehicle(PX4)
    columns = [
        [*column, *[0] * 12]
        for column in (range(1, 9), [1] * 8, range(10, 90, 10), [0] * 8, levels)
    ]
    status = mavlink.MAVLink_gps_status_message(8, *columns)
    data = b"".join(vehicle.fly(1) + vehicle.pack(status) for _ in range(15))
    assert [check.name for check in judge(data)[-1].causes] == ["cn0_spread"] * alarm


SHORT = Vehicle().fly(1.2)
OLD_FRAME = mavlink1.MAVLink_attitude_message(1, 0, 0, 0, 0, 0, 0).pack(
    mavlink1.MAVLink(None, 7, 1)
)


@given(st.sampled_from([0, 8]), st.integers(1, 400), st.binary(max_size=60), st.integers(0, 100))
def test_frames_survive_junk_and_pieces_of_any_size(gap, piece, junk, at):
    frames = [bytes(m.get_msgbuf()) for m in mavlink.MAVLink(None).parse_buffer(SHORT)] + [
        OLD_FRAME
    ]
    records = [b"\x00\x05\xfd\xfe\xfd\x01\x02\x03"[:gap] + frame for frame in frames]
    data = b"".join([*records[:at], junk, *records[at:]])
    framer = Framer(gap)
    found = [
        f.raw
        for start in range(0, len(data), piece)
        for f in framer.feed(data[start : start + piece])
    ]
    assert found + [frame.raw for frame in framer.feed(b"", last=True)] == frames
    assert framer.damage.bytes == len(junk)


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_any_payload_behind_a_good_checksum(seed):
    rng = np.random.default_rng(seed)
    vehicle = Vehicle(rng.choice([ARDUPILOT, PX4]))
    vehicle.extras = {"gps2", "flow", "flow_rad", "vision", "pitot"}
    data = bytearray()
    for frame in Framer().feed(vehicle.fly(8)):
        raw = bytearray(frame.raw)
        if rng.random() < 0.1:
            at = 10 + int(rng.integers(len(frame.payload)))
            spoilt = [rng.bytes(8), b"\xff" * 8, bytes(8), b"\x7f" * 8][rng.integers(4)][
                : len(raw) - 2 - at
            ]
            raw[at : at + len(spoilt)] = spoilt
            extra = bytes([mavlink.mavlink_map[frame.message_id].crc_extra])
            raw[-2:] = struct.pack("<H", mavlink.x25crc(raw[1:-2] + extra).crc)
        data += raw
    times_s = [event.t_s for event in judge(bytes(data))]
    assert times_s == sorted(times_s)


def test_tlog_cut_short(tmp_path):
    vehicle = Vehicle()
    vehicle.attack = Injection(Kind.JUMP, ONSET_S, 100)
    (tmp_path / "a.bin").write_bytes(as_tlog(vehicle.fly(40))[:-5])
    result = scan(tmp_path / "a.bin", None)
    assert (result.format, round(result.alarm.t_s), result.damage.places) == ("tlog", 30, 1)


@pytest.mark.parametrize("name", ["dronekit/log171.bin", "olivieri/2021-12-08_15-42-00.bin"])
def test_dataflash_agrees_with_pymavlink(corpus, name):
    path = corpus / "flight" / name
    samples = [sample for batch in open_recording(path) for sample in batch.motion]
    log, latitudes, forces = mavutil.mavlink_connection(str(path)), [], []
    while message := log.recv_match(type=["GPS", "IMU"]):
        if not getattr(message, "I", 0):
            (latitudes if message.get_type() == "GPS" else forces).append(
                message.Lat if message.get_type() == "GPS" else message.AccY
            )
    assert [s.latitude_deg for s in samples if type(s) is Fix] == pytest.approx(latitudes, abs=1e-9)
    # The first record after a pause in the log is not believed until the next confirms its stamp.
    ours = [sample.y_m_s2 for sample in samples if type(sample) is Imu]
    assert (ours[:1000], ours[-1000:]) == (forces[:1000], forces[-1000:])
    assert len(ours) >= len(forces) - 1


@pytest.mark.parametrize(
    "name",
    [
        "ap-forum/sample.bin",
        "flugdrohne/log_17_2023-6-7-10-46-40.ulg",
        "olivieri/20211208-151342.tlog",
    ],
)
@pytest.mark.parametrize("seed", range(6))
def test_damaged_flight_log_is_no_attack(corpus, name, seed, tmp_path):
    rng = np.random.default_rng(seed)
    data = bytearray((corpus / "flight" / name).read_bytes())
    for at in rng.integers(len(data) // 4, len(data), 20):
        data[at : at + rng.integers(1, 60)] = rng.bytes(rng.integers(0, 60))
    (tmp_path / "log").write_bytes(data[: -rng.integers(1, 5000)])
    result = scan(tmp_path / "log", None)
    assert result.damage
    assert result.alarm is None
    assert "trusted" in [event.state for event in result.events]


def test_ulog_cut_short_is_counted(corpus, tmp_path):
    path = corpus / "flight/flugdrohne/log_17_2023-6-7-10-46-40.ulg"
    (tmp_path / "log").write_bytes(path.read_bytes()[:-2])
    assert not scan(path, None).damage
    assert scan(tmp_path / "log", None).damage.bytes > 0


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "rest",
    [b"", bytes(8) + b"\x07\x00I\x05x[1] ." * 40 + b"\x65\x00\x00"],
    ids=["short", "a stated size that leads pyulog back"],
)
def test_ulog_with_a_broken_header(rest, pack, tmp_path):
    (tmp_path / "a.ulg").write_bytes(pack(b"ULog\x01\x12\x35\x01" + rest))
    with pytest.raises(FixguardError, match="header is damaged"):
        scan(tmp_path / "a.ulg", None)


def test_injected_attacks_on_recorded_flights(corpus):
    for kind, results in detection_rates(flights(corpus), 20).items():
        assert np.mean([hit for flight in results.values() for hit in flight]) >= 0.9, kind
