"""Epochs through our own UBX-framed message and back."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyubx2 import UBXReader

from fixguard.errors import FixguardError
from fixguard.observations import REPORT, SIGNAL, ReportHas, SignalHas, join
from fixguard.readers.receiver import ReceiverStream
from fixguard.scan import scan, scan_bytes
from fixguard_hil.epochs import EPOCH_S, TAP_OFFSETS_CHIPS, Epochs
from fixguard_hil.frames import RMS_COUNTS, encode

TRIANGLE = 0.1 * (1 - abs(TAP_OFFSETS_CHIPS))


def one_satellite(count=3, taps=TRIANGLE):
    epochs = Epochs.blank(count, 2)
    epochs.heads["t_s"] = (1 + np.arange(count)) * EPOCH_S
    epochs.heads["power_db"] = 0
    channel = epochs.channels[:, 1]
    channel["prn"], channel["cn0_dbhz"], channel["taps"] = 7, 44.5, taps
    return epochs


def decode(data):
    batches = list(ReceiverStream().feed(data, last=True))
    return join([b.reports for b in batches], REPORT), join([b.signals for b in batches], SIGNAL)


def test_measurements_come_back_and_absent_ones_stay_absent():
    epochs = one_satellite()
    epochs.channels["range_m"][1], epochs.channels["carrier_m"][1] = 21e6 + 0.125, -5e9
    epochs.heads[2] = (0.06, 0, 1, 0, 2000, 5, 1, 6, (1e6, -2e6, 6e6), (1, -2, 3), 300, -30, 4)
    reports, signals = decode(encode(epochs))
    assert reports["t_us"].tolist() == [0, 20_000, 40_000, 60_000]
    assert reports["present"][1] == ReportHas.POWER
    assert reports["present"][3] & ReportHas.TIME_BREAK
    assert reports["position"][3].tolist() == [1e8, -2e8, 6e8]
    assert (reports["clock_bias_ns"][3], reports["velocity_mm_s"][3][1]) == (1001, -2000)
    assert (signals["range_mm"][1], signals["carrier_mm"][1]) == (21_000_000_125, -5e12)
    assert [bool(bits & SignalHas.RANGE) for bits in signals["present"]] == [False, True, False]
    assert (signals["satellite"][0], signals["cn0_dbhz_q8"][0]) == (7, 44.5 * 256)


def test_frames_are_ubx_to_another_parser():
    frame = encode(one_satellite(1))[64:]
    assert UBXReader.parse(frame).length == len(frame) - 8


@settings(deadline=None)
@given(st.floats(0, 6.3), st.floats(0.02, 1.9), st.floats(-0.1, 0.1))
def test_one_signal_has_one_shape_whatever_its_phase_size_and_tracking_error(phase, size, error):
    taps = size * np.exp(1j * phase) * (1 - abs(TAP_OFFSETS_CHIPS - error)).clip(0)
    signal = decode(encode(one_satellite(1, taps)))[1][0]
    assert signal["prompt"] == pytest.approx(size * (1 - abs(error)) * RMS_COUNTS, abs=2)
    assert signal["shape_q12"] / 4096 == pytest.approx([0, 0, 0.5 / (1 - abs(error))], abs=0.01)


def test_newer_version_is_named():
    frame = bytearray(encode(one_satellite(1))[:64])
    frame[10] += 1
    frame[-2:] = (frame[-2] + 1) % 256, (frame[-1] + 52) % 256
    with pytest.raises(FixguardError, match="newer fixguard"):
        scan_bytes(Path("x"), [bytes(frame)], None)


def test_stored_version_1_still_opens():
    path = Path(__file__).parent / "stored" / "observations_v1.fgo"
    result = scan(path, None)
    assert (result.format, result.duration_s, result.events[-1].state) == ("fgo", 4.1, "trusted")
    assert not result.damage
    reports, signals = decode(path.read_bytes())
    assert np.linalg.norm(reports["position"][-1] / 100) == pytest.approx(6_367_100, abs=300)
    assert np.median(signals["early"] / signals["prompt"]) == pytest.approx(0.64, abs=0.01)
