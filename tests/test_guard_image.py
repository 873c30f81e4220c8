"""The real image in QEMU, over its UARTs."""

import pytest
from elftools.elf.elffile import ELFFile

from fixguard_codegen.toolchain import read_image
from fixguard_hil.rig.emulated import boot
from flights import ubx
from guard_in_qemu import (
    CLEAR,
    Station,
    ask,
    command,
    host_changes,
    judge,
    play,
    replayed,
    ubx_frames,
)
from guards import PVT, image, takeover

DENIED = ubx(0x0107, bytes(92))
TAPS = ubx(0x6601, bytes([0, 0, 0, 0, 1, 1]) + bytes(50) + bytes([0, 1, 0x20]) + bytes(73))
UNDEFINED, SPIN, RETURN_ZERO = b"\x00\xde", b"\xfe\xe7", b"\x00\x20\x70\x47"  # Thumb.


def broken(function, code, folder):
    """The image, with this code at the start of a function."""
    content = bytearray(image().read_bytes())
    with image().open("rb") as stream:
        [at] = ELFFile(stream).address_offsets(read_image(image()).symbols[function] & ~1)
    content[at : at + len(code)] = code
    (folder / "broken.elf").write_bytes(content)
    return folder / "broken.elf"


def passed_on(guard, station, data):
    ask(guard, station)
    guard.autopilot.read()
    play(guard, guard.receiver, data)
    ask(guard, station)
    return guard.autopilot.read()


def test_simulated_takeover(tmp_path):
    data = takeover().data
    changes, passed = judge(image(action="warn"), data, tmp_path)
    assert changes == host_changes(data)
    assert changes[-1][1] == "spoofed"
    assert passed == data


def test_jammertest_takeover(corpus, tmp_path):
    frames = ubx_frames(corpus / "receiver/jammertest-vaara/ublox_2024-09-12T101914.ubx.xz")
    data = b"".join([frame for frame in frames if frame[2:4] == b"\x02\x15"][625:675])
    changes, passed = judge(image(action="warn"), data, tmp_path)
    assert changes == host_changes(data)
    assert changes[-1][1] == "spoofed"
    assert passed == data


def test_correlators_from_replayed_samples(tmp_path):
    scenario = tmp_path / "short.toml"
    scenario.write_text("[attack]\nstart_s = 9\nadvantage_db = 10\n")
    data = replayed(tmp_path, str(scenario), "--rate", "2.048e6", "--duration", "13", channels=6)
    changes, _ = judge(image(), data, tmp_path)
    assert changes == host_changes(data)
    assert {"trusted", "spoofed"} <= {state for _, state, _ in changes}


@pytest.mark.parametrize(("code", "fault"), [(UNDEFINED, "crash"), (SPIN, "watchdog")])
def test_denial_goes_on_through_a_fault_until_it_is_cleared(tmp_path, code, fault):
    station, flight = Station(), takeover()
    with boot(broken("fg_signal_set_taps", code, tmp_path), tmp_path) as guard:
        assert passed_on(guard, station, flight.data).startswith(b"".join(flight.epochs[:20]))
        assert passed_on(guard, station, PVT) == DENIED
        guard.mavlink.write(TAPS)
        guard.process.wait_until(lambda: b"FAULT" in guard.mavlink.peek())
        assert passed_on(guard, station, PVT) == DENIED
        assert f"fixguard FAULT: {fault}; GNSS unwatched" in station.texts
        guard.mavlink.write(TAPS + command(CLEAR))
        assert passed_on(guard, station, PVT) == PVT


def test_a_model_that_fails_its_self_test_leaves_a_plain_wire(tmp_path):
    station, data = Station(), takeover().data
    with boot(broken("fg_model_score", RETURN_ZERO, tmp_path), tmp_path) as guard:
        assert passed_on(guard, station, data) == data
        play(guard, guard.autopilot, PVT)
        assert ask(guard, station)["FG_FAULT"] == 1
        assert guard.receiver.read() == PVT
    assert "fixguard FAULT: self-test failed; GNSS unwatched" in station.texts
    assert not station.changes
