"""The virtual u-blox and its messages, read and commanded with pyubx2."""

import io
import math
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyubx2 import ERR_RAISE, POLL, SET, UBXMessage, UBXReader, llh2ecef

from fixguard.observations import L1_WAVELENGTH_M, LIGHT_M_S
from fixguard_companion.ubx import ubx_frame
from fixguard_hil.epochs import Epochs
from fixguard_hil.ublox.device import VirtualUblox
from fixguard_hil.ublox.messages import MESSAGES, render_ubx
from fixguard_hil.ublox.settings import MODELS

EVERYTHING = dict.fromkeys(MESSAGES, 1)
PLACE = (-33.9, -70.6, 520.0)


def sky(duration_s, start_s=0.0, tow_s=400_000.0):
    """Climbing at 2 m/s under five satellites, with one channel idle."""
    epochs = Epochs.blank(round(duration_s * 50), 6)
    heads, channels = epochs.heads, epochs.channels
    heads["t_s"] = start_s + 0.02 * np.arange(len(heads))
    heads["week"], heads["tow_s"] = 2300, (tow_s + heads["t_s"]) % 604_800
    heads["solved"], heads["satellites"] = np.arange(len(heads)) % 5 == 0, 5
    heads["velocity_m_s"] = np.subtract(llh2ecef(*PLACE[:2], PLACE[2] + 2), llh2ecef(*PLACE))
    heads["ecef_m"] = llh2ecef(*PLACE) + heads["velocity_m_s"] * heads["t_s"][:, None]
    heads["clock_bias_m"], heads["clock_drift_m_s"] = 1e-4 * LIGHT_M_S, 2e-7 * LIGHT_M_S
    heads["accuracy_m"], heads["power_db"] = 1.5, -20
    channels["prn"] = [3, 0, 8, 14, 22, 31]
    channels["cn0_dbhz"] = [44.6, np.nan, 38.2, 47, 41, 35]
    channels["elevation_deg"] = [90, np.nan, 0, 0, 0, 0]
    channels["azimuth_deg"] = [0, np.nan, 0, 90, 180, 270]
    channels["range_m"], channels["carrier_m"] = 21e6, 1000 * L1_WAVELENGTH_M
    channels["range_rate_m_s"], channels["lock_s"] = 500 * L1_WAVELENGTH_M, 100
    return epochs


def decode(data):
    found = list(UBXReader(io.BytesIO(data), quitonerror=ERR_RAISE, parsebitfield=True))
    assert b"".join(raw for raw, _ in found) == data
    return [message for _, message in found]


def rendered(epochs, name):
    return decode(b"".join(render_ubx([epochs], {name: 1})))


def cut(epochs, edges):
    parts = zip(np.split(epochs.heads, edges), np.split(epochs.channels, edges), strict=True)
    return [Epochs(*part) for part in parts]


def test_messages_say_what_was_measured():
    m = {m.identity: m for m in decode(b"".join(render_ubx([sky(0.4)], EVERYTHING)))}
    assert list(m) == list(MESSAGES)
    pvt, raw, sat = m["NAV-PVT"], m["RXM-RAWX"], m["NAV-SAT"]
    assert (pvt.lat, pvt.lon, pvt.height / 1e3 - 0.4) == pytest.approx(PLACE, abs=1e-7)
    assert (pvt.fixType, pvt.gnssFixOk, pvt.numSV, pvt.hAcc) == (3, 1, 5, 500)
    assert (pvt.velN, pvt.velE, pvt.velD) == (0, 0, -2000)
    utc = datetime(1980, 1, 6) + timedelta(weeks=2300, seconds=400_000 - 18)
    assert datetime(pvt.year, pvt.month, pvt.day, pvt.hour, pvt.min, pvt.second) == utc
    assert (pvt.iTOW, pvt.nano, m["NAV-TIMEGPS"].fTOW) == (400_000_200, 199_900_000, -100_000)
    assert (m["NAV-CLOCK"].clkB, m["NAV-CLOCK"].clkD) == (100_000, 200)
    # One satellite overhead and four on the horizon.
    assert (m["NAV-DOP"].hDOP, m["NAV-DOP"].vDOP) == (1, round(math.sqrt(1.25), 2))
    assert (raw.rcvTow, raw.week, raw.numMeas) == (400_000.2, 2300, 5)
    assert (raw.svId_02, raw.cno_02, raw.locktime_02, raw.cpValid_02) == (8, 38, 64_500, 1)
    assert (raw.prMes_02, raw.cpMes_02, raw.doMes_02) == pytest.approx((21e6, 1000, -500))
    assert (sat.numSvs, sat.cno_01, sat.elev_01, sat.azim_05, sat.svUsed_05) == (5, 45, 90, 270, 1)
    assert (m["NAV-SIG"].svId_05, m["NAV-SIG"].cno_05, m["NAV-SIG"].prUsed_05) == (31, 35, 1)
    assert m["MON-RF"].agcCnt_01 == m["MON-HW"].agcCnt == 5616
    assert m["NAV-STATUS"].spoofDetState == m["SEC-SIG"].spoofingState == 1


def test_gain_falls_in_coarse_steps_as_power_rises():
    epochs = sky(1)
    epochs.heads["power_db"] += np.repeat([0, 0.7, 2, 10, 60], 10)
    assert [m.agcCnt_01 / 351 for m in rendered(epochs, "MON-RF")] == [16, 16, 15, 11, 1]


def test_fixes_are_smoothed_without_lag_but_a_jump_is_taken_at_once():
    epochs = sky(60)
    heads = epochs.heads
    error_m = np.random.default_rng(0).normal(0, 2, len(heads)) + 100 * (heads["t_s"] >= 50)
    heads["ecef_m"] += heads["velocity_m_s"] / 2 * error_m[:, None]
    heights_m = np.array([m.height / 1e3 for m in rendered(epochs, "NAV-PVT")])
    errors_m = heights_m - PLACE[2] - 0.4 * np.arange(300)
    assert abs(errors_m[50:250]).max() < 0.7
    assert errors_m[250] == pytest.approx(error_m[2500], abs=0.01)


def test_before_the_first_fix_and_after_losing_it():
    epochs = sky(1)
    epochs.heads["tow_s"][:10] = np.nan
    for blind in (slice(0, 20), slice(40, 50)):
        epochs.heads["solved"][blind] = False
        epochs.heads["ecef_m"][blind] = epochs.heads["clock_bias_m"][blind] = np.nan
    fixes = [(m.validTime, m.fixType, m.lat) for m in rendered(epochs, "NAV-PVT")]
    assert fixes == [(0, 0, 0), (1, 0, 0), (1, 3, -33.9), (1, 3, -33.9), (1, 0, -33.9)]
    assert [m.numMeas for m in rendered(epochs, "RXM-RAWX")] == [0, 5, 5, 5, 5]
    assert [m.clkB for m in rendered(epochs, "NAV-CLOCK")][-2:] == [100_000, 100_076]


def test_the_week_turns_later_than_a_fast_clock_says():
    epochs = sky(0.4, tow_s=0)
    epochs.heads["clock_bias_m"] = 2e-3 * LIGHT_M_S
    times = [(m.week, m.iTOW) for m in rendered(epochs, "NAV-TIMEGPS")]
    assert times == [(2299, 604_799_998), (2300, 198)]


@settings(max_examples=25)
@given(st.lists(st.integers(0, 100), max_size=8).map(sorted), st.sampled_from([100, 125, 1000]))
def test_blocks_may_be_cut_anywhere(edges, interval_ms):
    epochs = sky(2)
    epochs.heads["clock_reset"][23] = True
    epochs.heads["solved"][60:80] = False
    whole, pieces = (
        b"".join(render_ubx(blocks, interval_ms=interval_ms))
        for blocks in ([epochs], cut(epochs, edges))
    )
    assert pieces == whole
    raw = [m for m in decode(whole) if m.identity == "RXM-RAWX"]
    assert (len(raw), sum(m.clkReset for m in raw)) == (2000 // interval_ms, 1)


def ask(ublox, message, baud=None):
    ublox.write(message if isinstance(message, bytes) else message.serialize(), baud)
    ublox.wait(1)
    return decode(ublox.read(baud))


def answers(ublox, message):
    return [answer.identity for answer in ask(ublox, message)]


def second_of(ublox, start_s):
    ublox.advance(sky(1, start_s))
    return decode(ublox.read())


def test_from_the_factory_it_speaks_nmea_once_a_second():
    rmc, gga, *gsv = second_of(VirtualUblox(), 0)
    assert (rmc.status, rmc.lat, rmc.lon, gga.alt, gga.numSV) == ("A", *PLACE, 5)
    assert [(m.svid_01, m.cno_01) for m in gsv] == [(3, 45), (31, 35)]


@pytest.mark.parametrize("model", MODELS)
def test_older_configuration_messages(model):
    ublox = VirtualUblox(MODELS[model])
    port = UBXMessage("CFG", "CFG-PRT", SET, portID=1, baudRate=115_200, inUBX=1, outUBX=1)
    for change in (
        port,
        UBXMessage("CFG", "CFG-RATE", SET, measRate=200, navRate=1),
        UBXMessage("CFG", "CFG-MSG", SET, msgClass=1, msgID=7, rateUART1=1, rateUSB=3),
        ubx_frame(b"\x06\x01", b"\x01\x35\x05"),
        UBXMessage("CFG", "CFG-NAV5", SET, dyn=1, dynModel=8, minElev=40),
    ):
        assert answers(ublox, change) == ["ACK-ACK"]
    told = {
        name: ask(ublox, UBXMessage("CFG", name, POLL))[0]
        for name in ("CFG-NAV5", "CFG-RATE", "CFG-GNSS", "CFG-SBAS")
    }
    assert (told["CFG-NAV5"].dynModel, told["CFG-NAV5"].minElev) == (8, 5)
    assert (told["CFG-RATE"].measRate, told["CFG-GNSS"].enable_01) == (200, 1)
    [port, _] = ask(ublox, ubx_frame(b"\x06\x00", b""))
    assert (port.portID, port.baudRate, port.outUBX, port.outNMEA) == (1, 115_200, 1, 0)
    names = [m.identity for m in second_of(ublox, 20)]
    assert names == ["NAV-PVT", "NAV-SAT", *["NAV-PVT"] * 4]


def test_keys_and_their_layers():
    ublox = VirtualUblox()

    def get(layer=0):
        answer = ask(ublox, UBXMessage.config_poll(layer, 0, ["CFG_RATE_MEAS"]))[0]
        return getattr(answer, "CFG_RATE_MEAS", None)

    assert (get(), get(layer=2)) == (1000, None)
    ask(ublox, UBXMessage.config_set(1, 0, [("CFG_RATE_MEAS", 100)]))
    ask(ublox, UBXMessage.config_set(4, 0, [("CFG_RATE_MEAS", 250)]))
    assert (get(), get(layer=2), get(layer=7)) == (100, 250, 1000)
    assert ask(ublox, UBXMessage("CFG", "CFG-RST", SET, resetMode=0)) == []
    assert get() == 250
    ask(ublox, UBXMessage.config_del(4, 0, ["CFG_RATE_MEAS"]))
    ublox.power_cycle()
    [group, _] = ask(ublox, UBXMessage.config_poll(0, 0, [0x0021FFFF]))
    assert (group.CFG_RATE_MEAS, group.CFG_RATE_NAV) == (1000, 1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("m8", UBXMessage.config_set(1, 0, [("CFG_RATE_MEAS", 100)])),
        ("m8", ubx_frame(b"\x06\x01", b"\x02\x15\x01")),
        ("f9", ubx_frame(b"\x06\x01", b"\x01\x06\x01")),
        ("f9", UBXMessage.config_set(1, 0, [("CFG_RATE_NAV", 2), ("CFG_RATE_MEAS", 0)])),
        ("f9", ubx_frame(b"\x06\x8a", bytes.fromhex("00010000 ee0fee20 01"))),
        ("f9", ubx_frame(b"\x06\x08", b"\x01")),
        ("m10", UBXMessage.config_set(1, 0, [("CFG_USBOUTPROT_UBX", 1)])),
    ],
)
def test_a_refusal_changes_nothing(model, message):
    ublox = VirtualUblox(MODELS[model])
    before = dict(ublox.settings.ram)
    assert answers(ublox, message) == ["ACK-NAK"]
    assert ublox.settings.ram == before


def test_polls():
    ublox = VirtualUblox(replace(MODELS["f9"], names_port=True), "USB")
    [version] = ask(ublox, UBXMessage("MON", "MON-VER", POLL))
    assert version.extension_02.startswith(b"MOD=ZED-F9P")
    assert ask(ublox, UBXMessage("MON", "MON-COMMS", POLL))[0].outputPort == 4
    ublox.write(UBXMessage("NAV", "NAV-CLOCK", POLL).serialize())
    assert [second_of(ublox, t_s)[0].identity for t_s in (5, 6)] == ["NAV-CLOCK", "GNRMC"]


def test_only_the_right_baud_rate_is_understood():
    ublox, poll = VirtualUblox(), UBXMessage("CFG", "CFG-RATE", POLL)
    command = b"$PUBX,41,1,0023,0001,230400,0*1E\r\n"
    ublox.write(command, 9600)
    assert ublox.baud == 38_400
    ublox.write(command, 38_400)
    assert (ask(ublox, poll, 38_400), len(ask(ublox, poll, 230_400))) == ([], 2)
    ublox.write(poll.serialize(), 230_400)
    ublox.wait(1)
    assert set(ublox.read(38_400)) == {0}


def test_a_full_line_drops_whole_messages():
    ublox = VirtualUblox()
    ublox.set_up(EVERYTHING, 100, 9600)
    ublox.advance(sky(10))
    data = ublox.read()
    assert len(data) == pytest.approx(9600, abs=25)
    ublox.wait(60)
    assert len(decode(data + ublox.read())) + ublox.dropped_messages == 100 * len(EVERYTHING)


@settings(max_examples=300)
@given(
    st.sampled_from([0x00, 0x01, 0x08, 0x09, 0x24, 0x3E, 0x8A, 0x8B, 0x8C, 0x77]),
    st.sampled_from([0, 1, 2, 3, 6, 8, 9, 12, 20, 36]).flatmap(
        lambda size: st.binary(min_size=size, max_size=size)
    ),
)
def test_any_configuration_message_is_survived(number, payload):
    ublox = VirtualUblox()
    ublox.write(ubx_frame(bytes([6, number]), payload))
    ublox.wait(1)
    answer = ublox.read()
    assert answer[-8:-2] in [bytes([5, ack, 2, 0, 6, number]) for ack in (0, 1)] or number == 0
