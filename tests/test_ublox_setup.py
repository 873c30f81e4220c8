"""Setting up the virtual u-blox."""

import os
import select
import tty
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixguard_companion.links import SerialLink
from fixguard_companion.ublox_setup import UbloxSetup
from fixguard_hil.ublox.device import VirtualUblox
from fixguard_hil.ublox.settings import MODELS, Refused, rate_key
from flights import nmea

COMMON = ["NAV-PVT", "NAV-SAT", "NAV-STATUS", "NAV-CLOCK"]
KNOWN = {
    "m8": [*COMMON, "MON-HW"],
    "f9": [*COMMON, "MON-RF", "SEC-SIG", "RXM-RAWX"],
    "m10": [*COMMON, "MON-RF", "SEC-SIG"],
}
TEXT = nmea("GPTXT," + "x" * 38)  # 50 bytes.


class Receiver(VirtualUblox):
    def __init__(self, model, port="UART1", epoch_ms=200, names_port="CFG-PRT"):
        lacks = MODELS[model].lacks | ({"CFG-PRT"} - {names_port})
        model = replace(MODELS[model], lacks=lacks, names_port=names_port == "MON-COMMS")
        super().__init__(model, port)
        self.set_up({}, 1000, 115_200)
        self.settings.change({"CFG_RATE_MEAS": epoch_ms // 2, "CFG_RATE_NAV": 2})
        self.requests = 0

    def answer(self, data):
        self.requests += bool(data)
        self.write(data)
        self.wait(0.1)
        return self.read()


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
        ("m8", "UART1", "CFG-PRT"),
        ("m8", "USB", "CFG-PRT"),
        ("f9", "UART2", "CFG-PRT"),
        ("f9", "USB", "MON-COMMS"),
        ("m10", "UART1", None),
    ],
)
@pytest.mark.parametrize(("epoch_ms", "rate"), [(100, 10), (300, 3), (1000, 1), (2000, 1)])
def test_everything_that_it_knows_at_one_hertz(model, port, names_port, epoch_ms, rate):
    receiver = Receiver(model, port, epoch_ms, names_port)
    before = dict(receiver.settings.ram)
    status = run(UbloxSetup(None), receiver)
    changes = dict(receiver.settings.ram.items() - before.items())
    assert changes == {rate_key(name, port): rate for name in KNOWN[model]}
    assert status.startswith(f"{port} on: NAV-PVT NAV-SAT")
    assert ("not supported" in status) == (model != "f9")
    receiver.power_cycle()
    assert not receiver.rates


@pytest.mark.parametrize("model", KNOWN)
def test_rates_are_raised_but_never_lowered(model):
    receiver = Receiver(model)
    receiver.set_up({"NAV-PVT": 1, "NAV-SAT": 50}, 200, 115_200)
    run(UbloxSetup(115_200), receiver)
    assert (receiver.rates["NAV-PVT"], receiver.rates["NAV-SAT"]) == (1, 5)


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
    receiver = Receiver("f9")
    status = run(UbloxSetup(baud), receiver, traffic_bytes_s)
    assert status.partition("no room for: ")[2].split() == left_out
    assert len(receiver.rates) == 7 - len(left_out)


def test_unknown_port_is_not_guessed():
    receiver = Receiver("f9", names_port=None)
    assert "which of its ports" in run(UbloxSetup(None), receiver)
    assert not receiver.rates


def test_refusal_is_not_success():
    def refuse(*_):
        raise Refused

    receiver = Receiver("m8")
    receiver.settings.change = refuse
    assert "on:" not in run(UbloxSetup(None), receiver)


def test_silence_is_given_up_on_until_a_reset():
    setup, receiver = UbloxSetup(None), Receiver("f9")
    assert "no answer" in run(setup, receiver, line=lambda data: b"")
    assert (receiver.requests, setup.poll(1e6, b"")) == (6, b"")
    setup.reset()
    run(setup, receiver)
    assert len(receiver.rates) == 7


@settings(max_examples=30)
@given(st.sampled_from(list(KNOWN)), st.integers(2, 5), st.binary(max_size=20))
def test_lost_answers_and_junk(model, lost_every, junk):
    receiver = Receiver(model)

    def line(data):
        return junk + data if data and receiver.requests % lost_every else b""

    run(UbloxSetup(None), receiver, 1000, line)
    assert set(COMMON) <= receiver.rates.keys()


def test_over_a_serial_port():
    master, slave = os.openpty()
    tty.setraw(slave)
    link = SerialLink("receiver", os.ttyname(slave), 115_200)
    setup, receiver = UbloxSetup(link.baud), Receiver("m10")
    for tick in range(1000):
        if request := setup.poll(tick / 10, link.poll(tick / 10)):
            link.send(request)
            os.write(master, receiver.answer(os.read(master, 100)))
            select.select(link.waits_on, [], [], 5)
    link.close()
    os.close(master)
    os.close(slave)
    assert list(receiver.rates) == KNOWN["m10"]
