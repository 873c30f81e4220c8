"""UBX and NMEA: against the field's own parsers, and through damage."""

import gzip
import io
import lzma
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pynmeagps import NMEAReader
from pyubx2 import GET, UBXMessage, UBXReader

from fixguard.observations import Band, FixType, ReportHas, SignalHas, System
from fixguard.readers.receiver import ReceiverStream
from fixguard.scan import scan
from flights import Flight, nmea, ubx


def read(data, cuts=()):
    """Each report that holds anything, with its signals."""
    stream, found = ReceiverStream(), []
    edges = [0, *sorted(cuts), len(data)]
    for number in range(len(edges) - 1):
        piece = data[edges[number] : edges[number + 1]]
        for batch in stream.feed(piece, last=number == len(edges) - 2):
            for report in batch.reports:
                found.append(
                    (report, batch.signals[report["first_signal"] :][: report["signal_count"]])
                )
    return found, stream


def plain(found):
    names = [name for name in found[0][0].dtype.names if name != "first_signal"] if found else []
    return [
        ([report[n].tolist() for n in names], str(signals.tolist())) for report, signals in found
    ]


def repeated(message, name, count):
    return [getattr(message, f"{name}_{index + 1:02}") for index in range(count)]


def check_against_pyubx2(message, report, signals):
    kind = message.identity
    if kind == "NAV-PVT" and report["present"] & ReportHas.GEODETIC:
        assert report["position"][:2] / 1e7 == pytest.approx([message.lat, message.lon], abs=1e-8)
        assert report["velocity_mm_s"][:2].tolist() == [message.velN, message.velE]
        assert (report["accuracy_mm"], report["satellites"]) == (message.hAcc, message.numSV)
    elif kind == "NAV-SOL" and report["present"] & ReportHas.ECEF:
        assert report["position"].tolist() == [message.ecefX, message.ecefY, message.ecefZ]
        assert report["velocity_mm_s"][2] == message.ecefVZ * 10
    elif kind == "NAV-CLOCK":
        assert (report["clock_bias_ns"], report["clock_drift_ns_s"]) == (message.clkB, message.clkD)
    elif kind == "NAV-STATUS":
        assert report["spoofing"] == max(message.spoofDetState - 1, 0)
    elif kind == "MON-HW":
        assert (report["agc"], report["noise"]) == (message.agcCnt, message.noisePerMS)
    elif kind == "MON-RF":
        assert (report["agc"], report["noise"]) == (message.agcCnt_01, message.noisePerMS_01)
    elif kind in ("NAV-SAT", "NAV-SIG", "NAV-SVINFO"):
        count = getattr(message, {"SAT": "numSvs", "SIG": "numSigs", "SVINFO": "numCh"}[kind[4:]])
        numbers = repeated(message, "svid" if kind == "NAV-SVINFO" else "svId", count)
        levels = repeated(message, "cno", count)
        expected = [cn0 for cn0, number in zip(levels, numbers, strict=True) if number != 255]
        assert (signals["cn0_dbhz_q8"] // 256).tolist() == expected
    elif kind in ("RXM-RAWX", "RXM-RAW"):
        count = message.numMeas if kind == "RXM-RAWX" else message.numSV
        named = np.array(repeated(message, "svId" if kind == "RXM-RAWX" else "sv", count)) != 255
        range_m, cycles, doppler_hz = (
            np.array(repeated(message, name, count))[named] for name in ("prMes", "cpMes", "doMes")
        )
        ranged = signals["present"] & SignalHas.RANGE > 0
        assert signals["range_mm"][ranged] == pytest.approx(range_m[ranged] * 1000, abs=2)
        # Carrier and Doppler must give the same wavelength, and one of a GNSS band.
        both = (signals["present"] & SignalHas.CARRIER > 0) & (np.abs(doppler_hz) > 100)
        wavelength_mm = signals["carrier_mm"][both] / cycles[both]
        assert ((wavelength_mm > 186) & (wavelength_mm < 255)).all()
        rate_mm_s = -doppler_hz[both] * wavelength_mm
        assert signals["range_rate_mm_s"][both] == pytest.approx(rate_mm_s, abs=3, rel=1e-4)
    else:
        return None
    return kind


def test_recorded_ubx_agrees_with_pyubx2(corpus):
    seen = set()
    for name in [
        "antispooflib/COM3___9600_240828_032120.ubx",
        "gps-sdr-sim-rx/base.ubx",
        "gpsd/ublox-zed-f9p_hpg1.11.log",
        "gpsd/ublox-zed-f9t-ubx_nmea_l5.log",
        "pyubx2/pygpsdata-MIXED.log",
    ]:
        data = (corpus / "receiver" / name).read_bytes()[:80_000]
        for raw, message in UBXReader(io.BytesIO(data), protfilter=2, quitonerror=0):
            for report, signals in read(raw)[0]:
                seen.add(check_against_pyubx2(message, report, signals))
    assert len(seen - {None}) == 11


def test_recorded_code_and_carrier_agree_on_every_band(corpus):
    """A wrong wavelength would part them by metres each second."""
    data = (corpus / "receiver/gpsd/ublox-zed-f9p_hpg1.11.log").read_bytes()[:60_000]
    tracks = {}
    for _, signals in read(data)[0]:
        for s in signals[(signals["present"] & SignalHas.CARRIER > 0) & (signals["lock_ms"] > 6e4)]:
            key = (s["system"], s["band"], s["satellite"])
            tracks.setdefault(key, []).append(s["range_mm"] - s["carrier_mm"])
    assert len({key[:2] for key in tracks}) >= 6
    assert max(np.ptp(values) for values in tracks.values()) < 5000


@pytest.mark.parametrize("version", [1, 2])
def test_sec_sig(version):
    fields = {"jamDetEnabled": 1, "jammingState": 2, "spfDetEnabled": 1, "spoofingState": 3}
    [(report, _)], _ = read(
        UBXMessage("SEC", "SEC-SIG", GET, version=version, **fields).serialize()
    )
    assert (report["jamming"], report["spoofing"]) == (1, 2)


def test_unknown_flag_is_absent_not_clear():
    [(report, _)], _ = read(UBXMessage("MON", "MON-HW", GET, jammingState=0).serialize())
    assert not report["present"] & ReportHas.JAMMING


def test_recorded_nmea_agrees_with_pynmeagps(corpus):
    checked = 0
    for name in ["ublox-zed-f9p-nmea.log", "bundg_zeus_9.log", "unicore-um621.log"]:
        with (corpus / "receiver/gpsd" / name).open("rb") as stream:
            lines = [line for line in stream if line[3:6] in (b"RMC", b"GSV")][:150]
        for line, (report, signals) in zip(lines, read(b"".join(lines))[0], strict=True):
            message = NMEAReader.parse(line)
            if message.msgID == "GSV":
                levels = [getattr(message, f"cno_{index:02}", "") for index in range(1, 5)]
                heard = signals["cn0_dbhz_q8"][signals["cn0_dbhz_q8"] > 0] // 256
                assert heard.tolist() == [level for level in levels if level]
            elif message.status == "A":
                assert report["position"][:2] / 1e7 == pytest.approx([message.lat, message.lon])
            checked += 1
    assert checked == 450


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("GPGSV,1,1,01,07,40,100,41", (System.GPS, 7, Band.L1)),
        ("GPGSV,1,1,01,07,40,100,41.0,8", (System.GPS, 7, Band.L5)),
        ("GPGSV,1,1,01,46,40,100,41", (System.SBAS, 133, Band.L1)),
        ("GPGSV,1,1,01,70,40,100,41", (System.GLONASS, 6, Band.L1)),
        ("GLGSV,1,1,01,70,40,100,41,3", (System.GLONASS, 6, Band.L2)),
        ("GAGSV,1,1,01,36,40,100,41,7", (System.GALILEO, 36, Band.L1)),
        ("GAGSV,1,1,01,305,40,100,41,1", (System.GALILEO, 5, Band.L5)),
        ("GBGSV,1,1,01,44,40,100,41,B", (System.BEIDOU, 44, Band.L2)),
        ("BDGSV,1,1,01,209,40,100,41", (System.BEIDOU, 9, Band.L1)),
        ("PQGSV,1,1,01,09,40,100,41,0,4", (System.BEIDOU, 9, Band.L1)),
        ("GQGSV,1,1,01,02,40,100,41,1", (System.QZSS, 2, Band.L1)),
        ("GIGSV,1,1,01,02,40,100,41,1", (System.NAVIC, 2, Band.L5)),
    ],
)
def test_every_constellation(body, expected):
    [(_, [signal])], _ = read(nmea(body))
    assert (signal["system"], signal["satellite"], signal["band"]) == expected
    assert (signal["cn0_dbhz_q8"], signal["elevation_deg"]) == (41 * 256, 40)


def test_empty_nmea_fields_are_absent():
    [(fix, _), (_, [signal])], _ = read(nmea("GPRMC,,V,,,,,,,,,,N") + nmea("GPGSV,1,1,01,07,,,"))
    assert (fix["present"], fix["fix_type"]) == (ReportHas.FIX_TYPE, FixType.NONE)
    assert signal["present"] == 0


def test_only_a_whole_list_shows_that_a_system_has_gone():
    first, last = nmea("GLGSV,2,1,05,70,40,100,41"), nmea("GLGSV,2,2,05,71,40,100,")
    lists = [int(report["listed_systems"]) for report, _ in read(last + first + last)[0]]
    assert lists == [0, 0, 1 << System.GLONASS]


def rmc(hhmmss):
    return nmea(f"GNRMC,{hhmmss},A,3352.1234,S,15112.5000,W,10.0,90.0,010127,,,A")


def test_midnight_and_hemispheres():
    found, _ = read(rmc("235959.50") + rmc("000000.50"))
    assert [report["t_us"] for report, _ in found] == [0, 1_000_000]
    assert found[0][0]["position"][:2].tolist() == [-338687233, -1512083333]
    assert found[0][0]["velocity_mm_s"][:2].tolist() == [0, 5144]


def test_wrapping_and_comments_are_not_damage():
    sentence = rmc("120000").strip()
    log = "# Tromsø, as in ".encode() + rmc("090000") + b"NMEA," + sentence + b",1725970341994\n"
    found, stream = read(log)
    assert plain(found) == plain(read(sentence)[0])
    assert not stream.damage


RTCM = bytes.fromhex(
    "d300133ed7d30202980edeef34b4bd62ac0941986f33360b98"
)  # The standard's example.
FRAMES = [
    frame
    for second, epoch in enumerate(Flight(per_system=2).cruise(4).epochs)
    for frame in (epoch, rmc(f"12000{second}"), RTCM, nmea("GPGSV,2,1,05,07,40,100,41"))
]
FRAMES += [nmea("GPGSV,2,2,05,08,40,100,41")]
MIXED = b"".join(FRAMES)


@given(st.lists(st.integers(0, len(MIXED)), max_size=30))
def test_pieces_of_any_size(cuts):
    found, stream = read(MIXED, cuts)
    assert plain(found) == plain(read(MIXED)[0])
    assert not stream.damage


@given(st.lists(st.tuples(st.integers(0, len(FRAMES) - 1), st.binary(max_size=40)), max_size=5))
def test_junk_between_frames_loses_no_frame(insertions):
    frames = list(FRAMES)
    for at, junk in insertions:
        frames[at] = b"\xb5\x62\x02\x15" + junk + frames[at]
    found, stream = read(b"".join(frames))
    assert plain(found) == plain(read(MIXED)[0])
    assert stream.damage.bytes == sum(map(len, frames)) - len(MIXED)


@given(st.sampled_from(["RMC", "GGA", "GSV", "GNS", "GLL", "ZDA"]), st.data())
def test_any_fields_behind_a_good_checksum(kind, data):
    field = st.text("0123456789.-+ANEe", max_size=24)
    fields = data.draw(st.lists(field, max_size=24))
    [(_, signals)], _ = read(nmea(",".join([f"GP{kind}", *fields])))
    assert (signals["system"] < 8).all()


def test_corrupt_frame_costs_only_itself():
    frames = [ubx(0x0122, struct.pack("<5I", 1000 * second, 0, 0, 0, 0)) for second in range(3)]
    for at in range(len(frames[1])):
        spoilt = bytearray(frames[1])
        spoilt[at] ^= 0x81
        found, stream = read(frames[0] + spoilt + frames[2])
        assert [report["t_us"] for report, _ in found] == [0, 2_000_000]
        assert len(spoilt) - 2 <= stream.damage.bytes <= len(spoilt)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
def test_truncated_file_keeps_what_came_before(compress, tmp_path):
    flight = Flight().cruise(40)
    flight.north_m += 100
    packed = compress(flight.cruise(160).data)
    (tmp_path / "log").write_bytes(packed[: len(packed) * 3 // 4 + 1])
    result = scan(tmp_path / "log", None)
    assert result.alarm.t_s == 40
    assert result.duration_s > 140
    assert result.damage
