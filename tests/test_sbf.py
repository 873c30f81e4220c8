"""Septentrio's blocks, alone and among NMEA and RTCM."""

import io
import math
import struct
from binascii import crc_hqx

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pysbf2 import SBFReader

from fixguard.model_file import load_model
from fixguard.observations import LIGHT_M_S, Band, FixType, ReportHas, SignalHas, System
from fixguard.readers.receiver import ReceiverStream
from fixguard.readers.recording import Damage
from fixguard.readers.sbf import LEAST_BYTES
from fixguard.scan import scan
from flights import Flight, nmea

RECORDED = "receiver/sbfparser/log_0000.sbf"
RTCM = bytes.fromhex("d3000047ea4b")


def block(number, body, week_ms=1000):
    body += bytes(-(len(body) + 14) % 4)
    rest = struct.pack("<HHIH", number, len(body) + 14, week_ms, 2300) + body
    return b"$@" + struct.pack("<H", crc_hqx(rest, 0)) + rest


def satellite(svid=5, kind=0, info=0, others=(), code=(5, 1000), carrier=(500, 0), cn0=140, lock=9):
    fields = (0, kind, svid, *code, 10_000_000, *carrier, cn0, lock, info, len(others))
    return struct.pack("<4BIiHbBHBB", *fields) + b"".join(others)


def measurements(*satellites, week_ms=1000):
    return block(4027, bytes([len(satellites), 20, 12, 0, 0, 0]) + b"".join(satellites), week_ms)


def solution(number=4007, mode=1, position=(0.5, -1.0, 30.0), week_ms=1000):
    body = struct.pack("<BB3d5fdf", mode, 0, *position, 0, 1, -2, 3, 0, 0.25, 0.5)
    return block(
        number, body + bytes([0, 0, 9]) + bytes(15) + struct.pack("<2H", 200, 600), week_ms
    )


def status(uptime_s, *front_ends):
    states = b"".join(struct.pack("<BbBB", *state, 0) for state in front_ends)
    return block(4014, struct.pack("<2x3I2B2x", uptime_s, 0, 0, len(front_ends), 4) + states)


def read(data, piece=1 << 20, stream=None):
    """Each report with its signals, however they were batched."""
    stream = stream or ReceiverStream()
    batches = [b for at in range(0, len(data), piece) for b in stream.feed(data[at : at + piece])]
    rows = []
    for batch in [*batches, *stream.feed(b"", last=True)]:
        for report in batch.reports.copy():
            first, report["first_signal"] = report["first_signal"], 0
            rows.append((report, batch.signals[first : first + report["signal_count"]]))
    return rows, stream


def plain(rows):
    return [(str(report.tolist()), str(signals.tolist())) for report, signals in rows]


def mixture():
    return b"".join(
        measurements(satellite(), satellite(6), week_ms=1000 * n)
        + solution(week_ms=1000 * n)
        + nmea(f"GPGGA,00000{n}.00,5000.0,N,01000.0,E,1,08,1.0,10,M,40,M,,")
        + RTCM
        + block(5922, b"$GP\xb5\x62$@", 1000 * n)
        for n in range(5)
    )


def test_recorded_log_is_trusted(corpus):
    result = scan(corpus / RECORDED, load_model())
    assert (result.format, result.duration_s, result.damage) == ("sbf", 11, Damage())
    assert [event.state for event in result.events] == ["unknown", "trusted"]


def test_recorded_log_agrees_with_pysbf2(corpus):
    data = (corpus / RECORDED).read_bytes()
    messages = [message for _, message in SBFReader(io.BytesIO(data), quitonerror=0)]
    rows, _ = read(data)
    epochs = [m for m in messages if m.identity == "MeasEpoch"]
    for message, ours in zip(epochs, [s for _, s in rows if len(s)], strict=True):
        gps = ours[(ours["system"] == System.GPS) & (ours["band"] == Band.L1)]
        theirs = [
            {name[:-3]: value for name, value in vars(message).items() if name[-3:] == f"_{n:02}"}
            for n in range(1, message.N1 + 1)
        ]
        theirs = [t for t in theirs if t["SigIdxLo"] == t["AntennaID"] == 0]
        for signal, t in zip(gps, theirs, strict=True):
            assert signal["satellite"] == t["SVID"]
            assert signal["cn0_dbhz_q8"] / 256 == t["CN0"] + 10
            assert signal["range_mm"] == round((t["CodeMSB"] + t["CodeLSB"]) * 1000)
            assert signal["range_rate_mm_s"] == pytest.approx(-t["Doppler"] * 190.29367, abs=1)
    fixes = [report for report, _ in rows if report["present"] & ReportHas.GEODETIC]
    for fix, m in zip(fixes, [m for m in messages if m.identity == "PVTGeodetic"], strict=True):
        assert fix["position"][0] == round(math.degrees(m.Latitude) * 1e7)
        assert (fix["satellites"], fix["clock_bias_ns"]) == (m.NrSV, round(m.RxClkBias * 1e6))


def test_recorded_carriers_follow_doppler_on_every_band(corpus):
    rows, _ = read((corpus / RECORDED).read_bytes())
    before, after = (
        {(s["system"], s["band"], s["satellite"]): s for s in signals if s["lock_ms"] > 2000}
        for signals in [signals for _, signals in rows if len(signals)][-2:]
    )
    assert {key[:2] for key in after} >= {(System.GLONASS, Band.L2), (System.GALILEO, Band.L2)}
    for key in before.keys() & after.keys():
        rate_mm_s = (before[key]["range_rate_mm_s"] + after[key]["range_rate_mm_s"]) / 2
        assert abs(after[key]["carrier_mm"] - before[key]["carrier_mm"] - rate_mm_s) < 200


def test_other_signals_are_offsets_from_the_main_one():
    # Code 1 m short and Doppler 1 Hz low, on a signal numbered beyond 31.
    b2b = struct.pack("<BBBBbBHHH", 31, 3, 100, 0xFF, 0, 2 << 3, 64_536, 0, 55_536)
    [(_, (b1, b2))], _ = read(measurements(satellite(160, 28, others=[b2b])))
    assert (b2["system"], b2["satellite"], b2["band"]) == (System.BEIDOU, 20, Band.L2)
    assert (b2["range_mm"] - b1["range_mm"], b2["lock_ms"]) == (-1000, 3000)
    assert b2["range_rate_mm_s"] - b1["range_rate_mm_s"] == round(LIGHT_M_S / 1207.14e3)


def test_do_not_use_values_and_other_antennas_are_absent():
    blank = satellite(code=(0, 0), carrier=(0, -128), cn0=255, lock=0xFFFF)
    [(_, signals)], _ = read(measurements(blank, satellite(6, 1 << 5), satellite(62, 8)))
    assert signals["present"].tolist() == [SignalHas.RANGE_RATE]
    [(report, _)], _ = read(solution(mode=0, position=[-2e10] * 3))
    assert report["fix_type"] == FixType.NONE
    assert report["present"] == ReportHas.FIX_TYPE | ReportHas.SATELLITES


def test_cartesian_solution():
    [(report, _)], _ = read(solution(4006, 3, (4e6, -3e6, 2e6)))
    assert report["present"] & ReportHas.ECEF
    assert report["position"].tolist() == [4e8, -3e8, 2e8]
    assert report["velocity_mm_s"].tolist() == [1000, -2000, 3000]
    assert (report["fix_type"], report["accuracy_mm"]) == (FixType.HELD, 1000)


def test_elevations_go_with_the_next_measurements():
    visible = block(4012, bytes([1, 8]) + struct.pack("<BBHh2x", 5, 0, 0, 4210))
    channels = block(4013, bytes([1, 12, 8, 0, 0, 0]) + struct.pack("<B7xb3x", 5, -3))
    epoch = measurements(satellite())
    rows, _ = read(epoch + visible + epoch + channels + epoch)
    heard = [signals[0] for _, signals in rows if len(signals)]
    assert [bool(s["present"] & SignalHas.ELEVATION) for s in heard] == [False, True, True]
    assert [s["elevation_deg"] for s in heard[1:]] == [42, -3]


def test_less_gain_is_more_power_and_less_uptime_a_restart():
    rows, _ = read(status(9, (32, 50, 100), (0, 40, 100)) + status(2, (8, 30, 100)) + status(3))
    assert [report["power_db_q8"] / 256 for report, _ in rows[:2]] == [-40, -30]
    restart = ReportHas.CLOCK_RESET | ReportHas.TIME_BREAK
    assert [r["present"] for r, _ in rows] == [ReportHas.POWER, ReportHas.POWER | restart, 0]


@pytest.mark.parametrize(
    ("centre_mhz", "info", "jamming"),
    [(1575, 8, 2), (1575, 2, 1), (1575, 1, 0), (1227, 8, 0), (1575, 8 + 64, 0)],
)
def test_rf_flags(centre_mhz, info, jamming):
    band = struct.pack("<IHBx", centre_mhz * 10**6, 100, info)
    [(report, _)], _ = read(block(4092, bytes([1, 8, 1, 0, 0, 0]) + band))
    assert (report["jamming"], report["spoofing"]) == (jamming, 1)


@given(st.integers(1, 400))
def test_mixture_in_pieces_of_any_size(piece):
    rows, stream = read(mixture(), piece)
    assert (stream.format, stream.damage) == ("sbf", Damage())
    assert [report["t_us"] for report, _ in rows] == [n // 3 * 10**6 for n in range(15)]
    assert plain(rows) == plain(read(mixture())[0])


@given(st.integers(0, 59), st.integers(1, 255), st.integers(1, 400))
def test_a_wrong_byte_costs_one_block(at, flip, piece):
    epoch = measurements(satellite(), satellite(6))
    broken = bytearray(epoch)
    broken[at] ^= flip
    rows, stream = read(epoch + broken + epoch + epoch, piece)
    assert (len(rows), stream.damage.places) == (3, 1)
    assert 0 < stream.damage.bytes <= len(epoch)


@given(st.lists(st.tuples(st.sampled_from(sorted(LEAST_BYTES)), st.binary(max_size=200))))
def test_junk_with_a_good_checksum(blocks):
    rows, _ = read(b"".join(block(*junk) for junk in blocks))
    assert len(rows) == len(blocks)


def test_counts_that_overrun_the_block_are_damage():
    broken = block(4027, bytes([2, 20, 12, 0, 0, 0]) + satellite())
    [(report, _)], stream = read(broken)
    assert (report["listed_systems"], stream.damage) == (0, Damage(len(broken), 1))


def test_ubx_is_never_held_up_by_what_looks_like_a_block():
    stream = ReceiverStream()
    epoch = Flight().cruise(1).data
    list(stream.feed(epoch))
    assert list(stream.feed(b"$@\0\0\0\0\0\x10" + epoch))
