"""The guard's logic on the host, under sanitizers, with a simulated clock."""

import io
import struct
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymavlink.dialects.v20 import all as mavlink
from pyrtcm import calc_crc24q
from pyubx2 import ERR_RAISE, POLL, SET, UBXMessage, UBXReader

from fixguard.model_file import checksum, load_model
from fixguard_companion.ublox_setup import WANTED
from fixguard_companion.ubx import split
from fixguard_hil.correlators import Simulator
from fixguard_hil.frames import encode
from fixguard_hil.scenario_file import load_scenario
from fixguard_hil.ublox.device import VirtualUblox
from fixguard_hil.ublox.settings import MODELS
from flights import Flight, nmea, ubx
from guard_in_qemu import CLEAR, RESTORE, command, host_changes
from guards import (
    AUTOPILOT,
    CRASH,
    MAVLINK,
    PLAIN_RESET,
    POWER_CYCLE,
    PVT,
    RECEIVER,
    WATCHDOG,
    HostGuard,
    as_bytes,
    heartbeat,
    takeover,
)
from test_ublox import sky

STEP_S = 0.04
ARDUPILOT = {"NAV-PVT": 1, "NAV-DOP": 1}
EXTRAS = {
    "f9": {"NAV-SAT", "NAV-STATUS", "NAV-CLOCK", "MON-RF", "SEC-SIG", "RXM-RAWX"},
    "m10": {"NAV-SAT", "NAV-STATUS", "NAV-CLOCK", "MON-RF", "SEC-SIG"},
    "m8": {"NAV-SAT", "NAV-STATUS", "NAV-CLOCK", "MON-HW"},
}


@pytest.fixture(scope="module")
def board():
    with closing(HostGuard()) as guard:
        yield guard


def parsed(data):
    return [message for _, message in UBXReader(io.BytesIO(data), quitonerror=ERR_RAISE)]


def names(data):
    return {UBXReader.parse(frame).identity for frame in split(data)[0] if frame[0] == 0xB5}


def rtcm(payload):
    frame = b"\xd3" + struct.pack(">H", len(payload)) + payload
    return frame + calc_crc24q(frame).to_bytes(3)


def set_rate(kind, rate):
    return ubx(0x0601, struct.pack(">HB", kind, rate))


def set_keys(**values):
    return UBXMessage.config_set(1, 0, list(values.items())).serialize()


def set_port(*ports_and_bauds):
    blocks = [struct.pack("<B3xIIHH4x", port, 0x8C0, baud, 3, 1) for port, baud in ports_and_bauds]
    return ubx(0x0600, b"".join(blocks))


class Wired:
    """The guard with a virtual u-blox. The test plays the autopilot."""

    def __init__(self, board, model="f9", baud=230_400, rates=ARDUPILOT, port="UART1", ms=200):
        self.guard, self.ublox, self.t_s = board.power_on(), VirtualUblox(MODELS[model], port), 0
        self.guard.run(0)
        if baud:
            self.ublox.set_up(rates, ms, baud)

    def run(self, duration_s):
        """Returns what the autopilot has heard."""
        for _ in range(round(duration_s / STEP_S)):
            baud = self.ublox.baud
            self.ublox.advance(sky(STEP_S, self.t_s))
            self.t_s += STEP_S
            self.guard.send(RECEIVER, self.ublox.read(), baud)
            rows = self.guard.run(STEP_S)[RECEIVER]
            for baud in dict.fromkeys(rows[:, 1].tolist()):
                self.ublox.write(as_bytes(rows[rows[:, 1] == baud]), baud)
        return self.guard.take(AUTOPILOT)

    def say(self, data, duration_s=0.4):
        self.guard.send(AUTOPILOT, data, self.ublox.baud)
        return self.run(duration_s)

    def settle(self, duration_s=9):
        self.run(duration_s)
        return self

    @property
    def extras(self):
        return set(self.ublox.rates) - set(ARDUPILOT)


def alarmed(board, action="deny-gnss"):
    guard = board.power_on(action)
    guard.play(takeover().epochs, 0.3)
    assert guard.alarm
    guard.take(AUTOPILOT)
    return guard


def passes_fix(guard):
    guard.take(AUTOPILOT)
    guard.play([PVT], 0.05)
    [fix] = parsed(guard.take(AUTOPILOT))
    return fix.fixType == 3


@pytest.mark.parametrize("interval_s", [1.0, 0.3, 2.0])
def test_verdicts_are_the_hosts_at_any_pace_and_nothing_is_changed(board, interval_s):
    flight = Flight(1, per_system=5).cruise(15).cruise(30, logged=False).cruise(15)
    flight.code_drift_m_s = 1.0
    flight.cruise(12)
    guard = board.power_on()
    guard.play(flight.epochs[:15], interval_s)
    guard.run(30 * (interval_s == 1))
    guard.play(flight.epochs[15:], interval_s)
    assert guard.station.changes == host_changes(flight.data)
    assert guard.station.states == ["trusted", "unknown", "trusted", "suspect", "spoofed"]
    assert guard.take(AUTOPILOT) == flight.data
    assert guard.alarm
    assert guard.station.texts[-1] == "GNSS SPOOFED: code drifts away from carrier"
    assert guard.station.last["GNSS_INTEGRITY"].spoofing_state == 3
    assert guard.station.last["HEARTBEAT"].custom_mode == 0x4647_0004
    assert guard.station.last["NAMED_VALUE_FLOAT"].value == 4


@pytest.mark.parametrize("attacked", [False, True])
def test_taps_beside_a_receiver(board, attacked):
    """The taps come first, and alone see this takeover before its code moves."""
    scenario = load_scenario("matched")
    events = (replace(scenario.attack, start_s=24),) * attacked
    taps = Simulator(replace(scenario, events=events), 1)
    guard, flight = board.power_on(), Flight(5, per_system=5).cruise(24)
    for epoch in [b""] * 40 + flight.epochs:
        guard.send(MAVLINK, encode(taps.run(10)))
        guard.play([epoch], 0.2)
    assert guard.station.states[:3] == ["trusted", *["suspect", "spoofed"] * attacked]
    assert all(24_000 < t_ms < 32_000 for t_ms, _, _ in guard.station.changes[1:])
    assert guard.report()["FG_MISSED"] == 0


def test_trust_lapses_in_silence_and_a_live_jump_of_time_is_suspect(board):
    guard, flight = board.power_on(), Flight(1, per_system=5).cruise(12)
    guard.play(flight.cruise(600, logged=False).cruise(1).epochs, 1)
    assert guard.station.texts[1:] == ["GNSS trusted", "GNSS suspect: GNSS time jumped"]
    guard.run(2)
    assert guard.station.states[-1] == "suspect"
    guard.run(1)
    assert guard.station.states[-1] == "unknown"


def test_it_gives_its_version_and_model(board):
    guard = board.power_on("deny-gnss")
    guard.tell(heartbeat(False, system=7))
    sha = checksum(load_model())
    assert guard.station.texts == [f"fixguard 0.2.2 deny-gnss model {sha}"[:50]] * 2
    version = guard.station.last["AUTOPILOT_VERSION"]
    assert (version.get_srcSystem(), version.get_srcComponent()) == (7, 191)
    assert version.flight_sw_version == 0x000202FF
    assert bytes(version.flight_custom_version) == sha[:8].encode()


@pytest.mark.parametrize(
    ("model", "port"), [("f9", "UART1"), ("f9", "UART2"), ("m10", "UART1"), ("m8", "UART1")]
)
def test_it_turns_its_messages_on_and_hides_them(board, model, port):
    wired = Wired(board, model, port=port)
    heard = wired.run(12)
    assert wired.ublox.rates == ARDUPILOT | dict.fromkeys(EXTRAS[model], 5)
    assert names(heard) == set(ARDUPILOT)
    assert len(parsed(wired.run(2))) == 20
    assert wired.guard.station.states[-1] == "trusted"


def test_it_asks_for_what_the_daemon_does(board):
    wired = Wired(board, rates={}).settle(16)  # A silent receiver is found by asking.
    assert set(wired.ublox.rates) == {group[0].name for group in WANTED}
    assert wired.run(2) == b""


def test_the_autopilot_gets_what_it_asks_for(board):
    wired = Wired(board).settle()
    assert names(wired.say(set_rate(0x0135, 1))) == {*ARDUPILOT, "ACK-ACK", "NAV-SAT"}
    assert "RXM-RAWX" in names(wired.say(set_keys(CFG_MSGOUT_UBX_RXM_RAWX_UART1=10), 6))
    assert (wired.ublox.rates["NAV-SAT"], wired.ublox.rates["RXM-RAWX"]) == (1, 10)
    polled = parsed(wired.say(ubx(0x0122, b""), 3))
    assert [message.identity for message in polled].count("NAV-CLOCK") == 1
    asked = UBXMessage.config_poll(0, 0, ["CFG_MSGOUT_UBX_MON_RF_UART1"]).serialize()
    assert "MON-RF" in names(wired.say(asked, 2))


def test_what_the_autopilot_turns_off_comes_back_unseen(board):
    wired = Wired(board, rates=ARDUPILOT | {"NAV-STATUS": 1}).settle()
    wired.say(set_rate(0x0103, 0) + set_keys(CFG_MSGOUT_UBX_NAV_SAT_UART1=0))
    assert names(wired.run(5)) == set(ARDUPILOT)
    assert wired.extras == EXTRAS["f9"]
    answers = parsed(wired.say(ubx(0x0601, b"\x01\x03") + ubx(0x0601, b"\x01\x07")))
    assert [m.rateUART1 for m in answers if m.identity == "CFG-MSG"] == [0, 1]


@pytest.mark.parametrize("model", ["f9", "m8"])
def test_each_of_the_autopilots_requests_gets_its_own_answer(board, model):
    wired = Wired(board, model)
    while wired.guard.baud != wired.ublox.baud:
        wired.run(STEP_S)
    requests = [ubx(0x0601, b"\x01\x07"), ubx(0x0601, b"\x77\x77"), ubx(0x0608, b"")] * 15
    heard = parsed(b"".join(wired.say(request, 0.2) for request in requests))
    answers = [m.identity for m in heard if m.identity[:3] in ("ACK", "CFG")]
    assert answers == ["CFG-MSG", "ACK-ACK", "ACK-NAK", "CFG-RATE", "ACK-ACK"] * 15
    assert wired.extras == EXTRAS[model]


def test_its_messages_are_not_left_in_what_the_autopilot_saves(board):
    wired = Wired(board).settle()
    heard = wired.say(ubx(0x0609, struct.pack("<3I", 0, 0x1F, 0)), 9)
    assert [m.identity for m in parsed(heard) if m.identity not in ARDUPILOT] == ["ACK-ACK"]
    assert wired.extras == EXTRAS["f9"]
    wired.ublox.power_cycle()
    assert wired.ublox.rates == ARDUPILOT
    assert wired.settle(22).extras == EXTRAS["f9"]


@pytest.mark.parametrize(
    ("baud", "interval_ms", "left_out"),
    [
        (115_200, 1000, set()),
        (115_200, 200, {"RXM-RAWX"}),
        (115_200, 100, {"RXM-RAWX"}),
        (38_400, 200, {"RXM-RAWX", "NAV-SAT"}),
        (9600, 200, EXTRAS["f9"] - {"NAV-STATUS"}),
    ],
)
def test_only_what_the_line_can_carry(board, baud, interval_ms, left_out):
    wired = Wired(board, baud=baud, ms=interval_ms).settle(12)
    assert wired.extras == EXTRAS["f9"] - left_out


def test_a_slower_line_loses_the_guards_messages_first(board):
    wired = Wired(board).settle()
    wired.say(set_keys(CFG_UART1_BAUDRATE=38_400), 6)
    assert wired.extras == EXTRAS["f9"] - {"RXM-RAWX", "NAV-SAT"}


def test_a_message_too_long_to_hold_is_turned_off(board):
    wired = Wired(board).settle()
    long = ubx(0x0215, bytes(16 + 32 * 120))
    wired.guard.send(RECEIVER, long * 2)
    assert long in wired.run(0.4)
    assert "RXM-RAWX" not in wired.settle(5).extras


@pytest.mark.parametrize(
    ("model", "order", "baud"),
    [
        ("m8", set_rate(0x0106, 1) + nmea("PUBX,41,1,0023,0001,230400,0"), 230_400),
        ("m8", set_port((3, 57_600), (1, 115_200)), 115_200),
        ("f9", set_keys(CFG_RATE_MEAS=200, CFG_UART1_BAUDRATE=921_600), 921_600),
        ("f9", set_keys(CFG_UART2_BAUDRATE=460_800), 38_400),
        ("f9", UBXMessage.config_set(4, 0, [("CFG_UART1_BAUDRATE", 9600)]).serialize(), 38_400),
        ("m10", nmea("PUBX,41,2,0023,0001,230400,0"), 9600),
    ],
)
def test_it_follows_the_autopilots_change_of_baud(board, model, order, baud):
    wired = Wired(board, model, baud=None).settle(3)
    assert wired.guard.baud == MODELS[model].baud
    wired.say(order, 0.2)
    assert wired.guard.baud == wired.ublox.baud == baud
    poll = UBXMessage("MON", "MON-VER", POLL).serialize()
    assert "MON-VER" in names(wired.say(poll, 1.2))


@pytest.mark.parametrize("baud", [4800, 9600, 19_200, 57_600, 115_200, 460_800, 921_600])
def test_it_finds_the_receivers_baud(board, baud):
    assert Wired(board, baud=baud, rates={"NAV-PVT": 1}, ms=1000).settle(11).guard.baud == baud


def test_a_refused_change_of_baud_and_a_receiver_that_restarts(board):
    wired = Wired(board, "m8", baud=115_200).settle(5)
    wired.say(set_keys(CFG_UART1_BAUDRATE=460_800), 3)
    assert wired.guard.baud == wired.ublox.baud == 115_200
    wired.ublox = VirtualUblox(MODELS["m8"])
    assert wired.settle(6).guard.baud == 9600


def test_a_false_start_does_not_shake_the_baud(board):
    guard = board.power_on()
    guard.play([PVT, b"\xb5\x62\x01\x01\x00\x0e", *[PVT] * 6], 1)
    assert guard.baud == 38_400
    assert guard.take(AUTOPILOT).count(PVT) == 7


def test_corrections_go_up_whole_between_the_guards_requests(board):
    guard, rng = board.power_on(), np.random.default_rng(0)
    frames = [rtcm(rng.bytes(size)) for size in [*rng.integers(20, 300, 30), 1023]]
    for frame in frames:
        guard.play([PVT], 0.03)
        guard.play([frame[:9], frame[9:]], 0.3, AUTOPILOT)
    sent = guard.take(RECEIVER)
    assert all(frame in sent for frame in frames)
    assert len(sent) > sum(map(len, frames))


def test_an_unanswering_receiver_keeps_its_acknowledgements_for_the_autopilot(board):
    guard = board.power_on()
    guard.play([PVT] * 9, 0.2)
    assert guard.take(RECEIVER).endswith(ubx(0x0608, b""))
    order = UBXMessage("CFG", "CFG-RATE", SET, measRate=200, navRate=1).serialize()
    guard.play([order], 0.01, AUTOPILOT)
    guard.play([ubx(0x0501, b"\x06\x08")], 0.01)
    assert parsed(guard.take(AUTOPILOT))[-1].identity == "ACK-ACK"


@pytest.mark.parametrize("denying", [False, True])
@pytest.mark.parametrize("baud", [9600, 115_200, 230_400, 921_600])
def test_no_frame_is_delayed_by_more_than_its_length_and_a_millisecond(board, baud, denying):
    """With a main loop so slow that the detector misses bytes."""
    if denying:
        guard = alarmed(board)
        guard.play([set_keys(CFG_UART1_BAUDRATE=baud)], 0.1, AUTOPILOT)
    else:
        guard = Wired(board, baud=baud, ms=1000).settle(14).guard
    guard.run(0.5)
    assert guard.baud == baud
    guard.set_turn(0.3)
    rawx, clock = ubx(0x0215, bytes(16 + 32 * 96)), ubx(0x0122, bytes(20))
    short, long = ubx(0x0161, bytes(4)), ubx(0x0A04, bytes(900))
    frames = [clock, PVT, short, long, ubx(0x0A04, b""), rawx, short, rtcm(bytes(500)), short, PVT]
    hidden = [] if denying else [clock] if baud == 9600 else [clock, rawx]
    guard.send(RECEIVER, b"".join(frames))
    start_us, byte_us = guard.now_us, 1e7 / baud
    left_us = guard.run(6000 * byte_us / 1e6)[AUTOPILOT][:, 0].astype(np.int64)
    sizes = np.array([len(frame) for frame in frames])
    passed = np.array([frame not in hidden for frame in frames])
    assert len(left_us) == sizes[passed].sum()
    came_us = start_us + np.cumsum(sizes)[passed] * byte_us
    delays_us = (left_us[np.cumsum(sizes[passed]) - 1] - came_us + 1) % 2**32 - 1
    print(f"worst delay: {delays_us.max() / byte_us:.2f} byte times")
    assert (delays_us <= sizes[passed] * byte_us + 1000).all()
    assert delays_us.max() <= 6 * byte_us + 1


@pytest.fixture(scope="module")
def hiding():
    with closing(HostGuard()) as guard:
        Wired(guard).settle()
        yield guard


HIDDEN = [0x0135, 0x0103, 0x0215]
NEAR_FRAMES = [b"\xb5", b"\xb5\x62", b"\xd3\x00", b"$GP", b"\x01\x35", b"\x06\x01\x08\x00", b"\0"]
noise = st.lists(st.sampled_from(NEAR_FRAMES) | st.binary(max_size=9), max_size=9).map(b"".join)
payloads = noise | st.binary(max_size=300)
good = st.one_of(
    st.builds(ubx, st.sampled_from([0x0107, 0x0104, 0x0A04]), payloads),
    st.builds(rtcm, payloads),
    st.just(nmea("GNGGA,1,2,3")),
)
hidden = st.builds(ubx, st.sampled_from(HIDDEN), payloads)
cut_short = st.builds(lambda frame, at: frame[: at % len(frame)], good | hidden, st.integers(0))


def tagged(tag, strategy):
    return st.tuples(st.just(tag), strategy)


@settings(max_examples=150)
@given(
    st.lists(tagged("hidden", hidden) | tagged("kept", good | noise | cut_short), max_size=12),
    st.lists(st.tuples(st.integers(1, 400), st.sampled_from([0.0, 0.02, 0.06])), max_size=6),
)
def test_noise_and_split_frames_never_corrupt_a_good_frame(hiding, parts, pauses):
    """All that the guard ever takes out is whole frames of its own, and nothing is put in."""
    hiding.reset(PLAIN_RESET)
    data = rest = b"".join(part for _, part in parts)
    for size, pause_s in pauses:
        hiding.send(RECEIVER, rest[:size])
        hiding.run(pause_s)
        rest = rest[size:]
    hiding.play([rest], 0.4)
    heard, ways = hiding.take(AUTOPILOT), {0}
    for tag, part in parts:
        kept = {at + len(part) for at in ways if heard.startswith(part, at)}
        ways = kept | ways if tag == "hidden" else kept
    assert len(heard) in ways, (data.hex(), heard.hex())


@settings(max_examples=40)
@given(st.lists(tagged("hidden", hidden) | tagged("kept", good), max_size=12))
def test_on_a_clean_line_every_frame_of_its_own_is_hidden(hiding, parts):
    hiding.reset(PLAIN_RESET)
    hiding.play([b"".join(part for _, part in parts)], 0.4)
    assert hiding.take(AUTOPILOT) == b"".join(part for tag, part in parts if tag == "kept")


@settings(max_examples=12)
@given(st.integers(0, 2**32))
def test_noise_and_split_frames_change_no_verdict(board, seed):
    rng, flight, guard = np.random.default_rng(seed), takeover(), board.power_on()
    for frame in split(flight.data)[0]:
        junk = rng.bytes(rng.integers(9)) + frame[: rng.integers(30)]
        at = rng.integers(len(frame))
        guard.send(RECEIVER, junk * (rng.random() < 0.2))
        guard.play([frame[:at], frame[at:]], len(frame) / 7000 + 0.01)
    guard.run(3)
    assert guard.station.changes == host_changes(flight.data)


def test_denial_takes_the_fix_out_of_every_message_that_has_one(board):
    guard = alarmed(board)
    ublox = VirtualUblox(MODELS["m8"], "USB")
    ublox.write(b"".join(set_rate(kind, 1) for kind in (0x0107, 0x0103, 0x0104)))
    ublox.wait(1)
    ublox.read()
    ublox.advance(sky(1))
    data = ublox.read() + ubx(0x013C, b"\x01" + bytes(59) + b"\x37\x01\0\0")
    data += ubx(0x0106, bytes(10) + b"\x03\x0d" + bytes(40))
    data += nmea("GNGLL,4717.11,N,00833.91,E,092321.00,A,D") + nmea("GNVTG,,T,,M,0.1,N,0.2,K,A")
    data += nmea("GNGNS,103600.01,5114.51,N,00012.29,W,ADNN,07,1.18,111.5,45.6,,,V")
    data += nmea("GNGSA,A,3,23,29,07,08,,,,,,,,,1.94,1.18,1.54,1")
    guard.play([data], 1)
    before, after = ({m.identity: m for m in parsed(d)} for d in (data, guard.take(AUTOPILOT)))
    changed = {
        name: {key: value for key, value in vars(m).items() if value != vars(before[name])[key]}
        for name, m in after.items()
    }
    changed = {name: {k: v for k, v in c.items() if k[0] != "_"} for name, c in changed.items()}
    assert list(after) == list(before)
    assert (before["NAV-PVT"].fixType, before["GNGGA"].quality) == (3, 1)
    assert changed.pop("NAV-PVT") == {"fixType": 0, "gnssFixOk": 0}
    assert changed.pop("NAV-STATUS").items() >= {"gpsFix": 0, "spoofDetState": 3}.items()
    assert changed.pop("NAV-SOL")["gpsFix"] == changed.pop("NAV-RELPOSNED")["relPosValid"] == 0
    assert {name: fields for name, fields in changed.items() if fields} == {
        "GNGGA": {"quality": 0},
        "GNRMC": {"status": "V", "posMode": "N"},
        "GNGLL": {"status": "V", "posMode": "N"},
        "GNVTG": {"posMode": "N"},
        "GNGNS": {"posMode": "NNNN"},
        "GNGSA": {"navMode": 1},
    }


@pytest.fixture(scope="module")
def denying():
    with closing(HostGuard()) as guard:
        yield alarmed(guard)


@settings(max_examples=100)
@given(st.lists(noise | cut_short | st.sampled_from([PVT, PVT[:-1] + b"\0"]), max_size=8))
def test_no_noise_carries_a_fix_past_denial_or_mends_a_bad_one(denying, parts):
    denying.reset(PLAIN_RESET)
    data = b"".join(parts) + bytes(300)
    denying.play([data], 0.8)
    heard = denying.take(AUTOPILOT)
    assert len(heard) == len(data) + 1
    assert PVT not in heard
    assert heard.count(ubx(0x0107, bytes(92))) <= data.count(PVT)


@pytest.mark.parametrize("cause", [PLAIN_RESET, CRASH, WATCHDOG])
def test_denial_outlasts_a_reset_until_it_is_cleared(board, cause):
    guard = alarmed(board)
    guard.play([PVT[:10]], 0.1)
    guard.reset(cause)
    guard.play([PVT[10:]], 0.1)
    assert PVT[20:] in (heard := guard.take(AUTOPILOT))
    assert not split(heard)[0]
    assert guard.alarm
    assert "GNSS SPOOFED: code drifts away from carrier" in guard.station.texts
    guard.play(Flight(1, per_system=5).cruise(10).epochs, 0.3)
    assert not passes_fix(guard)
    guard.tell(command(CLEAR))
    assert guard.station.last["COMMAND_ACK"].result == 0
    assert passes_fix(guard)
    guard.reset(cause)
    assert passes_fix(guard)
    assert not guard.alarm


def test_a_power_cycle_ends_denial_and_faults(board):
    guard = alarmed(board)
    guard.reset(CRASH)
    guard.reset(POWER_CYCLE)
    assert passes_fix(guard)
    assert (guard.alarm, guard.report()["FG_FAULT"]) == (False, 0)


def old_restore():
    """As COMMAND_INT in MAVLink 1."""
    codec = mavlink.MAVLink(None, 255, 190)
    order = codec.command_int_encode(1, 191, 0, RESTORE, *[0] * 9)
    return order.pack(codec, force_mavlink1=True)


@pytest.mark.parametrize("ending", [old_restore(), heartbeat(False)])
def test_in_flight_clearing_does_not_give_gnss_back(board, ending):
    guard = alarmed(board)
    guard.tell(heartbeat(True) + heartbeat(False, system=2) + command(CLEAR))
    assert not guard.alarm
    assert not passes_fix(guard)
    guard.tell(b"\xfd\x09\xfe" + ending)
    assert passes_fix(guard)
    assert guard.station.texts.count("fixguard: GNSS given back") == 1


def test_only_its_own_undamaged_orders_are_obeyed(board):
    guard = alarmed(board)
    guard.tell(command(CLEAR, system=2) + command(RESTORE, component=1) + heartbeat(False))
    guard.tell(command(CLEAR)[:-1] + b"\0" + command(400, component=0))
    assert "COMMAND_ACK" not in guard.station.last
    guard.tell(command(400))
    assert guard.station.last["COMMAND_ACK"].result == 3
    assert not passes_fix(guard)
    guard.tell(command(RESTORE, system=0, component=0))
    guard.play(takeover().epochs, 0.3)
    assert guard.alarm
    assert passes_fix(guard)


def test_a_hung_detector_holds_nothing_up_and_is_left_off(board):
    wired = Wired(board).settle()
    resets = wired.guard.resets
    wired.guard.set_turn(1000)
    assert [m.identity for m in parsed(wired.run(2))].count("NAV-PVT") == 10
    assert wired.guard.resets == resets + 1
    assert "fixguard FAULT: watchdog; GNSS unwatched" in wired.guard.station.texts
    assert wired.guard.station.last["NAMED_VALUE_FLOAT"].value == 0
    assert names(wired.run(2)) == {*ARDUPILOT, *EXTRAS["f9"]}
    wired.guard.take(RECEIVER)
    wired.say(order := set_keys(CFG_UART1_BAUDRATE=115_200), 25)
    assert (wired.guard.baud, wired.guard.take(RECEIVER)) == (115_200, order)


def test_what_is_lost_is_counted(board):
    guard = board.power_on()
    guard.set_turn(0.4)
    guard.send(MAVLINK, bytes(3000))
    guard.send(AUTOPILOT, bytes(100), 9600)
    guard.run(0.3)
    guard.set_turn(0)
    guard.run(0.2)
    numbers = guard.report()
    assert 2480 < numbers["FG_MISSED"] < 2500
    assert 30 < numbers["FG_ERRORS"] < 70
    assert numbers["FG_OVERRUN"] == 0
