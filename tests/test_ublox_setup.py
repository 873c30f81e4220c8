"""Setting up a scripted u-blox, which reads what it is sent with pyubx2."""

import os
import select
import struct
import tty

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyubx2 import GET, POLL, SET, UBX_CONFIG_DATABASE, UBX_MSGIDS, UBXMessage, UBXReader

from fixguard_companion.links import SerialLink
from fixguard_companion.ublox_setup import UbloxSetup
from flights import nmea, ubx

PORTS = ["I2C", "UART1", "UART2", "USB", "SPI"]
COMMON = ["NAV-PVT", "NAV-SAT", "NAV-STATUS", "NAV-CLOCK"]
KNOWN = {
    "M8": [*COMMON, "MON-HW"],
    "F9": [*COMMON, "MON-RF", "MON-HW", "SEC-SIG", "RXM-RAWX"],
    "M10": [*COMMON, "MON-RF", "SEC-SIG"],
}
KEY_NAMES = {key: name for name, (key, _) in UBX_CONFIG_DATABASE.items()}
TEXT = nmea("GPTXT," + "x" * 38)  # 50 bytes.


class Receiver:
    def __init__(self, model, port="UART1", epoch_ms=200, names_port="CFG-PRT"):
        self.model, self.port, self.epoch_ms, self.names_port = model, port, epoch_ms, names_port
        ports = ["I2C", "UART1", "SPI"] if model == "M10" else PORTS
        self.rates = {(name, port): 0 for name in KNOWN[model] for port in ports}
        self.locked = False
        self.requests = 0

    @property
    def on(self):
        assert not any(rate for (_, port), rate in self.rates.items() if port != self.port)
        return {name: rate for (name, _), rate in self.rates.items() if rate}

    def answer(self, data):
        if not data:
            return b""
        self.requests += 1
        setting = data[2:4] == b"\x06\x8a" or data[2:6] == b"\x06\x01\x03\x00"
        message = UBXReader.parse(data, msgmode=SET if setting else POLL)
        if message.identity == "MON-COMMS":
            port = PORTS.index(self.port) + 1 if self.names_port == "MON-COMMS" else 0
            return UBXMessage("MON", "MON-COMMS", GET, outputPort=port).serialize()
        reply = self._set(message) if setting else self._get(message)
        return (reply or b"") + ubx(0x0500 if reply is None else 0x0501, data[2:4])

    def _slot(self, key_name):
        name, _, port = key_name.removeprefix("CFG_MSGOUT_UBX_").rpartition("_")
        return name.replace("_", "-"), port

    def _set(self, message):
        if message.identity == "CFG-MSG":
            assert self.model == "M8"
            slot, rate = (UBX_MSGIDS[message.payload[:2]], self.port), message.payload[2]
        else:
            assert (message.ram, message.bbr, message.flash) == (1, 0, 0)
            [(key, rate)] = [pair for pair in vars(message).items() if pair[0][:4] == "CFG_"]
            slot = self._slot(key)
        assert slot in self.rates
        if self.locked:
            return None
        self.rates[slot] = rate
        return b""

    def _get(self, message):
        if message.identity == "CFG-PRT" and self.names_port == "CFG-PRT":
            return UBXMessage("CFG", "CFG-PRT", GET, portID=PORTS.index(self.port)).serialize()
        if message.identity == "CFG-VALGET" and self.model != "M8":
            assert message.layer == 0
            name = KEY_NAMES[message.keys_01]
            timing = {"CFG_RATE_MEAS": self.epoch_ms // 2, "CFG_RATE_NAV": 2}
            if name in timing:
                value = struct.pack("<H", timing[name])
            elif self._slot(name) in self.rates:
                value = bytes([self.rates[self._slot(name)]])
            else:
                return None
            return ubx(0x068B, b"\x01" + message.payload[1:] + value)
        if message.identity == "CFG-RATE":
            return UBXMessage("CFG", "CFG-RATE", GET, measRate=self.epoch_ms, navRate=1).serialize()
        if message.identity == "CFG-MSG" and (name := UBX_MSGIDS[message.payload]) in KNOWN["M8"]:
            return ubx(0x0601, message.payload + bytes([*(self.rates[name, p] for p in PORTS), 0]))
        return None


def run(setup, receiver, traffic_bytes_s=0, line=lambda data: data):
    heard = b""
    for tick in range(3000):
        heard = line(receiver.answer(setup.poll(tick / 10, heard)))
        heard += TEXT * (traffic_bytes_s // len(TEXT)) * (tick % 10 == 0)
        if setup.done:
            return setup.status
    raise AssertionError(setup.status)


@pytest.mark.parametrize(
    ("model", "port", "names_port"),
    [
        ("M8", "UART1", "CFG-PRT"),
        ("M8", "USB", "CFG-PRT"),
        ("F9", "UART2", "CFG-PRT"),
        ("F9", "USB", "MON-COMMS"),
        ("M10", "UART1", None),
    ],
)
@pytest.mark.parametrize(("epoch_ms", "rate"), [(100, 10), (300, 3), (1000, 1), (2000, 1)])
def test_everything_that_it_knows_at_one_hertz(model, port, names_port, epoch_ms, rate):
    receiver = Receiver(model, port, epoch_ms, names_port)
    status = run(UbloxSetup(None), receiver)
    expected = [name for name in KNOWN[model] if (model, name) != ("F9", "MON-HW")]
    assert receiver.on == dict.fromkeys(expected, rate)
    assert status.startswith(f"{port} on: NAV-PVT NAV-SAT")
    assert ("not supported" in status) == (model != "F9")


@pytest.mark.parametrize("model", KNOWN)
def test_rates_are_raised_but_never_lowered(model):
    receiver = Receiver(model)
    receiver.rates |= {("NAV-PVT", "UART1"): 1, ("NAV-SAT", "UART1"): 50}
    run(UbloxSetup(115_200), receiver)
    assert (receiver.on["NAV-PVT"], receiver.on["NAV-SAT"]) == (1, 5)


@pytest.mark.parametrize(
    ("baud", "traffic_bytes_s", "left_out"),
    [
        (115_200, 2000, []),
        (115_200, 7000, ["RXM-RAWX"]),
        (9600, 400, ["NAV-SAT", "RXM-RAWX"]),
        (9600, 900, [*COMMON, "MON-RF", "SEC-SIG", "RXM-RAWX"]),
    ],
)
def test_only_what_the_line_can_carry(baud, traffic_bytes_s, left_out):
    receiver = Receiver("F9")
    status = run(UbloxSetup(baud), receiver, traffic_bytes_s)
    assert status.partition("no room for: ")[2].split() == left_out
    assert len(receiver.on) == 7 - len(left_out)


def test_unknown_port_is_not_guessed():
    receiver = Receiver("F9", names_port=None)
    assert "which of its ports" in run(UbloxSetup(None), receiver)
    assert not receiver.on


def test_refusal_is_not_success():
    receiver = Receiver("M8")
    receiver.locked = True
    assert "on:" not in run(UbloxSetup(None), receiver)


def test_silence_is_given_up_on_until_a_reset():
    setup, receiver = UbloxSetup(None), Receiver("F9")
    assert "no answer" in run(setup, receiver, line=lambda data: b"")
    assert (receiver.requests, setup.poll(1e6, b"")) == (6, b"")
    setup.reset()
    run(setup, receiver)
    assert len(receiver.on) == 7


@settings(max_examples=30)
@given(st.sampled_from(list(KNOWN)), st.integers(2, 5), st.binary(max_size=20))
def test_lost_answers_and_junk(model, lost_every, junk):
    receiver = Receiver(model)

    def line(data):
        return junk + data if data and receiver.requests % lost_every else b""

    run(UbloxSetup(None), receiver, 1000, line)
    assert set(COMMON) <= receiver.on.keys()


def test_over_a_serial_port():
    master, slave = os.openpty()
    tty.setraw(slave)
    link = SerialLink("receiver", os.ttyname(slave), 115_200)
    setup, receiver = UbloxSetup(link.baud), Receiver("M10")
    for tick in range(1000):
        if request := setup.poll(tick / 10, link.poll(tick / 10)):
            link.send(request)
            os.write(master, receiver.answer(os.read(master, 100)))
            select.select(link.waits_on, [], [], 5)
    link.close()
    os.close(master)
    os.close(slave)
    assert list(receiver.on) == KNOWN["M10"]
