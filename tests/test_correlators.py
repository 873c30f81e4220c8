"""The simulator, the GNSS-SDR reader and the correlator checks."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from fixguard.errors import FixguardError
from fixguard.evaluation import Outcome
from fixguard.model_file import load_model
from fixguard.observations import L1_WAVELENGTH_M, SIGNAL, join
from fixguard.readers import open_recording
from fixguard.readers.gnss_sdr import RECORD, DumpStream, infer_sample_rate_hz
from fixguard.scan import scan
from fixguard_hil.dumps import render
from fixguard_hil.scenario import Attack, Jamming, Obstruction, Receiver, Scenario
from fixguard_hil.scenario_file import load_scenario
from fixguard_hil.simulate import Form, simulate

NAMES = "clean-static clean-moving multipath gain-steps jamming overpowered matched carrier-aligned"
BUILT_IN = {name: load_scenario(name) for name in NAMES.split()}
SWITCH = Attack(30, ramp_s=0, advantage_db=0, authentic_loss_db=100, pull_rate_m_s=0)


def judge_row(row, model):
    return Outcome(row, scan(row.path, model))


def write(folder, channels):
    for number, records in enumerate(channels):
        (folder / f"trk_ch{number}.dat").write_bytes(records.tobytes())
    return folder


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("receiver", [Receiver(), Receiver(integration_ms=20, pll_hz=10, dll_hz=1)])
def test_built_in_scenarios(name, receiver, tmp_path):
    row = simulate(replace(BUILT_IN[name], receiver=receiver), 0, tmp_path, Form.DUMPS)
    outcome = judge_row(row, load_model())
    assert outcome.failure is None
    assert row.label == "spoofed" or "suspect" not in [e.state for e in outcome.scan.events]


@pytest.mark.parametrize("record_hz", [1, 5, 10, 50])
@pytest.mark.parametrize("name", ["overpowered", "carrier-aligned", "gain-steps", "multipath"])
def test_any_rate(name, record_hz, tmp_path):
    scenario = replace(BUILT_IN[name], receiver=Receiver(record_hz=record_hz))
    assert judge_row(simulate(scenario, 1, tmp_path, Form.DUMPS), load_model()).failure is None


def test_same_seed_same_recording():
    first, again, other = (render(Scenario(10), seed)[0].tobytes() for seed in (1, 1, 2))
    assert first == again != other


def test_loops_have_the_noise_that_theory_gives():
    receiver = Receiver(zenith_cn0_dbhz=44, horizon_loss_db=0, ripple_db=0, channels=1)
    records = render(Scenario(200, receiver=receiver), 3)[0][500:]
    cn0_hz = 10 ** (records["CN0_SNV_dB_Hz"].mean() / 10)
    code_m = (records["aux2"] + records["aux1"]) / 4e6 % 0.02 * 299_792_458
    carrier_m = records["acc_carrier_phase_rad"] * L1_WAVELENGTH_M / (2 * np.pi)
    # Kaplan and Hegarty's jitter of a non-coherent code loop with one chip from Early to Late.
    jitter_m = 293.05 * np.sqrt(receiver.dll_hz / (2 * cn0_hz) * (1 + 2 / (1e-3 * cn0_hz)))
    assert np.std(code_m - carrier_m) == pytest.approx(jitter_m, rel=0.2)
    assert 10 * np.log10(cn0_hz) == pytest.approx(44, abs=2)


@pytest.mark.parametrize("gain", [1e-6, 1e5])
def test_gain_changes_nothing(gain, tmp_path):
    channels = render(BUILT_IN["matched"], 0)
    expected = scan(write(tmp_path, channels), load_model()).events
    for records in channels:
        for name in ("abs_E", "abs_P", "abs_L", "Prompt_I", "Prompt_Q"):
            records[name] *= gain
    assert scan(write(tmp_path, channels), load_model()).events == expected


@pytest.mark.parametrize(("name", "alarm"), [("clean-static", False), ("carrier-aligned", True)])
def test_front_end_with_two_oscillators(name, alarm, tmp_path):
    channels = render(BUILT_IN[name], 0)
    for records in channels:
        records["acc_carrier_phase_rad"] -= 2 * np.pi * 40 * records["aux2"] / 4e6
        records["carrier_doppler_hz"] += 40
    found = scan(write(tmp_path, channels), load_model()).alarm
    assert (found is not None) is alarm
    assert not alarm or found.t_s > 64


def test_spoilt_magnitudes_are_no_attack(tmp_path):
    channels = render(BUILT_IN["clean-static"], 0)
    for records in channels:
        records["abs_P"][1500:3000:50] *= 256
    assert [e.state for e in scan(write(tmp_path, channels), load_model()).events][-1] == "trusted"


@pytest.mark.parametrize("seed", range(6))
def test_switched_on_beside_a_jammer_that_then_stops(seed, tmp_path):
    row = simulate(Scenario(70, events=(Jamming(-5, 45, 6),)), seed, tmp_path, Form.DUMPS)
    assert scan(row.path, load_model()).alarm is None


def test_peaks_that_sharpen_as_a_strong_jammer_stops_are_not_misshapen(tmp_path):
    scenario = Scenario(60, events=(Jamming(-5, 45, 16),))
    rows = (simulate(scenario, seed, tmp_path / str(seed), Form.DUMPS) for seed in range(8))
    alarms = [scan(row.path, None).alarm for row in rows]
    assert not any(c.name == "peak_shape" for alarm in alarms if alarm for c in alarm.causes)


@pytest.mark.parametrize("form", [Form.DUMPS, Form.TAPS])
def test_carried_out_from_under_cover_is_seldom_an_alarm(form, tmp_path):
    scenario = Scenario(50, events=(Obstruction(-10, 45, 20),))
    rows = (simulate(scenario, seed, tmp_path / str(seed), form) for seed in range(8))
    assert sum(scan(row.path, load_model()).alarm is not None for row in rows) <= 2


@pytest.mark.parametrize("offset_hz", [0, 900])
@pytest.mark.parametrize(
    ("event", "alarm"),
    [
        (replace(SWITCH, jump_m=2000), True),
        (replace(SWITCH, delay_m=2000, alignment_m=0), False),  # As when samples are dropped.
        (Jamming(30, 3, 40), False),
    ],
)
def test_ranges_are_compared_across_reacquisition(event, alarm, offset_hz, tmp_path):
    channels = render(Scenario(42, events=(event,)), 0)
    for records in channels:
        records["acc_carrier_phase_rad"] -= 2 * np.pi * offset_hz * records["aux2"] / 4e6
        records["carrier_doppler_hz"] += offset_hz
    found = scan(write(tmp_path, channels), None).alarm
    assert (found and found.reasons) == (["ranges or clock jumped"] if alarm else None)


def test_simulate_spares_real_dumps(tmp_path):
    (tmp_path / "trk_ch0.dat").write_bytes(b"real")
    with pytest.raises(FixguardError, match="did not simulate"):
        simulate(Scenario(10), 0, tmp_path, Form.DUMPS)
    assert (tmp_path / "trk_ch0.dat").read_bytes() == b"real"


@pytest.fixture(scope="module")
def dump():
    return render(Scenario(10), 0)[0]


@given(st.integers(96, 20_000), st.integers(1, 300), st.integers(1, 5000))
def test_lost_bytes_cost_only_their_records(dump, at, lost, piece):
    data = dump.tobytes()
    data = data[:at] + data[at + lost :]
    stream = DumpStream(96)
    parts = [stream.feed(data[start : start + piece]) for start in range(0, len(data), piece)]
    records = join([*parts, stream.feed(b"", last=True)], RECORD)
    assert len(records) >= len(dump) - lost // 96 - 3
    assert records[-1] == dump[-1]
    assert stream.damage.bytes == len(data) - 96 * len(records)


@pytest.mark.parametrize(("name", "size", "rate_hz"), [("rec02", 108, 2.6e6), ("rec05", 96, 4e6)])
def test_sample_rate_of_real_dumps(corpus, name, size, rate_hz):
    records = DumpStream(size).feed((corpus / "correlator" / name / "trk_ch0.dat").read_bytes())
    assert infer_sample_rate_hz([records]) == infer_sample_rate_hz([records[-500:]]) == rate_hz


@pytest.mark.parametrize("version", ["0.0.17", "0.0.21"])
def test_mat_and_dat_are_the_same(corpus, version, tmp_path):
    signals = []
    for suffix in ("dat", "mat"):
        (tmp_path / suffix).mkdir()
        shutil.copy(corpus / "gnss-sdr-formats" / version / f"trk_ch0.{suffix}", tmp_path / suffix)
        signals.append(join([b.signals for b in open_recording(tmp_path / suffix)], SIGNAL))
    assert np.array_equal(*signals)
    assert len(signals[0]) > 1000


def write_observables(folder, drift_m_s):
    """A static receiver in the layout of TEXBAT's files, with the code pushed from 30 s."""
    t_s, prn = (
        a.ravel() for a in np.meshgrid(np.arange(1, 300) / 5, np.arange(1, 9), indexing="ij")
    )
    carrier_m = 100 * prn * t_s
    range_m = 2e7 + carrier_m + drift_m_s * (t_s - 30).clip(0)
    doppler_hz, cycles = -100 * prn / L1_WAVELENGTH_M, carrier_m / L1_WAVELENGTH_M
    columns = [
        0,
        t_s,
        1705,
        t_s // 1,
        t_s % 1,
        doppler_hz,
        cycles,
        range_m,
        38 + prn * 1.5,
        1,
        0,
        6,
        0,
        prn,
    ]
    scipy.io.savemat(folder / "channel.mat", {"channel": np.array(np.broadcast_arrays(*columns))})
    return folder


@pytest.mark.parametrize(("drift_m_s", "state"), [(0, "trusted"), (1.2, "spoofed")])
def test_texbat_observables(drift_m_s, state, tmp_path):
    result = scan(write_observables(tmp_path, drift_m_s), None)
    assert (result.format, result.events[-1].state) == ("grid", state)


def test_damaged_texbat_file_is_named(tmp_path):
    (write_observables(tmp_path, 0) / "navsol.mat").write_bytes(b"MATLAB 5.0")
    with pytest.raises(FixguardError, match=r"navsol\.mat is not a readable"):
        scan(tmp_path, None)
