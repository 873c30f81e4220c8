"""The replay receiver, on real captures and on signals whose truth is known."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conftest import fixguard
from fixguard.errors import FixguardError
from fixguard.model_file import load_model
from fixguard.observations import CHIP_RATE_HZ, L1_HZ, L1_WAVELENGTH_M, LIGHT_M_S
from fixguard_hil import frames
from fixguard_hil.epochs import PROMPT, TAP_OFFSETS_CHIPS
from fixguard_hil.gps.codes import ca_codes
from fixguard_hil.gps.earth import to_ecef
from fixguard_hil.receiver import replay
from fixguard_hil.receiver.capture import open_capture
from fixguard_hil.receiver.continuity import edge_moved
from fixguard_hil.receiver.correlator import correlate
from fixguard_hil.receiver.front_end import FrontEnd
from fixguard_hil.receiver.oscillator import Oscillator
from fixguard_hil.receiver.peaks import measure
from fixguard_hil.receiver.receiver import Receiver
from fixguard_hil.receiver.search import Search
from fixguard_hil.scenario import Attack, Scenario
from fixguard_hil.simulate import Form, simulate, stream

RATE_HZ = 2_500_137  # No whole number of samples in a code period, or in an epoch.
STATIC = Scenario(duration_s=36, receiver=replace(Scenario().receiver, sample_rate_hz=RATE_HZ))
SITE = (STATIC.latitude_deg, STATIC.longitude_deg, STATIC.height_m)


def simulated(duration_s, *events, rate_hz=RATE_HZ):
    receiver = replace(STATIC.receiver, sample_rate_hz=rate_hz)
    scenario = replace(STATIC, duration_s=duration_s, events=events, receiver=receiver)
    return b"".join(map(bytes, stream(scenario, 0, Form.IQ).chunks))


def as_complex(data):
    return np.frombuffer(data, np.int16).astype(np.float32).view(np.complex64)


def tone(hz, count, rate_hz=RATE_HZ):
    return np.exp(2j * np.pi * hz / rate_hz * np.arange(count)).astype(np.complex64)


def noise(count, seed=0):
    return np.random.default_rng(seed).standard_normal(2 * count, np.float32).view(np.complex64)


def replica(prn, start_s, count, rate_hz):
    chips = np.floor((np.arange(count) / rate_hz - start_s) * CHIP_RATE_HZ).astype(int)
    return ca_codes()[prn][chips % 1023]


class Recorder(Receiver):
    """Keeps the epochs that it yields."""

    def __iter__(self):
        blocks = list(super().__iter__())
        if blocks:
            self.heads = np.concatenate([epochs.heads for epochs in blocks])
            self.channels = np.concatenate([epochs.channels for epochs in blocks])
        return iter(blocks)


def replayed(data, format="ci16_le", rate_hz=RATE_HZ, **sampling):
    receiver = Recorder(open_capture(io.BytesIO(data), format, rate_hz, **sampling), jobs=1)
    return replay.judge(Path("samples"), receiver, load_model()), receiver


def dopplers(result):
    return {prn: doppler_hz for prn, doppler_hz, _ in result.satellites}


def distance_m(a, b):
    a_m, b_m = (to_ecef(*np.radians(place[:2]), place[2]) for place in (a, b))
    return np.linalg.norm(np.subtract(a_m, b_m))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("iq")
    yield simulate(STATIC, 0, folder / "static", Form.IQ).path
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def samples(recording):
    """One element for each."""
    return np.memmap(recording, np.int32, "r")


@pytest.fixture(scope="module")
def sky():
    """Each satellite's true Doppler and C/N0 at the start."""
    arrivals = stream(STATIC, 0, Form.IQ).arrivals
    rate_m_s = np.diff(arrivals.range_m)[:, 10] / np.diff(arrivals.t_s)[10]
    cn0_dbhz = 10 * np.log10(arrivals.amplitude[:, 0, 10] ** 2 / arrivals.noise[10])
    prns = arrivals.sky.orbits["prn"].tolist()
    return dict(zip(prns, zip(-rate_m_s / L1_WAVELENGTH_M, cn0_dbhz, strict=True), strict=True))


def assert_sky(result, sky, offset_hz=0):
    assert dopplers(result) == pytest.approx(
        {p: hz + offset_hz for p, (hz, _) in sky.items()}, abs=5
    )
    errors_db = [cn0_dbhz - sky[prn][1] for prn, _, cn0_dbhz in result.satellites]
    assert -2.5 < np.mean(errors_db) < 0  # The other signals are noise, and the band is narrow.


@settings(max_examples=20)
@given(
    st.sampled_from([2_048_000, RATE_HZ, 4_000_000, 6_999_000]),
    st.integers(1, 32),
    st.floats(-14_000, 14_000),
    st.floats(1e-4, 1e-3),
)
def test_taps_are_those_of_a_plain_correlator(rate_hz, prn, doppler_hz, start_s):
    count, start_s = rate_hz // 300, start_s + 1e-8 * np.pi
    carrier = tone(doppler_hz, count, rate_hz) * np.exp(-2j * np.pi * doppler_hz * start_s)
    signal = (replica(prn, start_s + 1e-7, count, rate_hz) * carrier).astype(np.complex64)
    (block,) = FrontEnd(open_capture(io.BytesIO(signal.tobytes()), "cf32_le", rate_hz))
    taps = correlate(block, prn, start_s, 1e-3, doppler_hz, 2).mean(axis=0)
    since_s = np.arange(count) / rate_hz - start_s
    for tap, lag_s in zip(taps, TAP_OFFSETS_CHIPS / CHIP_RATE_HZ, strict=True):
        product = signal * carrier.conj() * replica(prn, start_s + lag_s, count, rate_hz)
        expected = product[(since_s >= lag_s) & (since_s < lag_s + 2e-3)].mean()
        assert abs(tap - expected) < 0.015


@pytest.mark.parametrize("rate_hz", [2.046e6, 8.184e6])
def test_ranges_are_smooth_with_whole_samples_in_a_chip(sky, rate_hz):
    result, receiver = replayed(simulated(5, rate_hz=rate_hz), rate_hz=rate_hz)
    late = receiver.channels[150:, : len(sky)]
    parted_m = (late["range_m"] - late["carrier_m"])[-50:]
    assert np.median(parted_m.std(axis=0)) < 2
    assert (result.drops_s, receiver.oscillator) == ([], (1, 0))


def test_real_captures_yield_their_satellites_and_no_others(corpus):
    formats = {"int8 real": "ri8", "int8 I,Q ": "ci8", "complex64": "cf32_le"}
    with (corpus / "iq/CAPTURES.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["sample_rate_hz"]]
    assert len(rows) >= 4
    for row in rows:
        listed = [
            item.split(":") for item in row["prn:doppler_hz:code_start_sample:cn0_dbhz"].split()
        ]
        data = (corpus / "iq" / row["file"]).read_bytes()
        format, rate_hz = formats[row["format"][:9]], float(row["sample_rate_hz"])
        result, _ = replayed(data, format, rate_hz, if_hz=float(row["if_hz"]))
        found = dopplers(result)
        assert {int(prn) for prn, *_, dbhz in listed if float(dbhz) >= 40} <= found.keys()
        # The list's Dopplers come from a coarser search.
        expected = {int(prn): float(hz) for prn, hz, *_ in listed if int(prn) in found}
        assert found == pytest.approx(expected, abs=120)
        assert result.inverted == ("I - jQ" in row["format"])


def test_command_fixes_and_writes_what_it_judged_on_any_cores(recording, sky, tmp_path):
    done = fixguard("replay", recording, "--json", "--jobs", 4, "--out", tmp_path / "a.fgo")
    (result,) = done.json
    assert (done.status, result["format"], result["drops_s"]) == (0, "iq", [])
    assert [event["state"] for event in result["events"]] == ["unknown", "trusted"]
    assert [satellite["prn"] for satellite in result["satellites"]] == sorted(sky)
    assert distance_m([*result["fix"].values()], SITE) < 6
    assert fixguard("scan", tmp_path / "a.fgo", "--json").json[0]["events"] == result["events"]

    command = ["replay", "-", "--rate", str(RATE_HZ), "--jobs", "1", "--out", "-"]
    with subprocess.Popen(["cat", recording], stdout=subprocess.PIPE) as cat:
        piped = subprocess.run(
            [sys.executable, "-m", "fixguard_cli", *command], stdin=cat.stdout, capture_output=True
        )
    assert piped.stdout == (tmp_path / "a.fgo").read_bytes()
    assert b"Last fix: 47.397" in piped.stderr


def test_fix_from_an_outside_simulator(corpus):
    program = os.environ.get("FIXGUARD_GPS_SDR_SIM")
    if not program:
        pytest.skip("FIXGUARD_GPS_SDR_SIM names no program")
    site, rate_hz = (35.681298, 139.766247, 10.0), 2_600_000
    options = {"-e": corpus / "iq/nav/brdc0010.22n", "-l": ",".join(map(str, site)), "-d": 20}
    command = [
        program,
        *(str(word) for pair in options.items() for word in pair),
        "-o",
        "/dev/stdout",
    ]
    signal = as_complex(subprocess.run(command, capture_output=True, check=True).stdout)
    signal += noise(len(signal)) * np.float32(250 * np.sqrt(rate_hz / 2 / 10**4.8))
    result, _ = replayed(signal.tobytes(), "cf32_le", rate_hz)
    assert distance_m(result.fix, site) < 10
    assert result.scan.alarm is None


def test_rtl_sdr_bytes_with_a_dc_offset(samples, sky):
    values = np.frombuffer(samples[:RATE_HZ], np.int16)
    data = (values * (20 / values.std()) + 150).clip(0, 255).astype(np.uint8).tobytes()
    result, receiver = replayed(data, "rtl-sdr")
    assert_sky(result, sky)
    assert receiver.heads["power_db"] == pytest.approx(10 * np.log10(2 * 20**2), abs=0.2)


@pytest.mark.parametrize("if_hz", [6.3e6, -6.3e6])
def test_fast_real_samples_from_either_side_of_the_mixer(sky, if_hz):
    signal = as_complex(simulated(0.4, rate_hz=25e6))
    real = (signal * tone(if_hz, len(signal), 25e6)).real
    result, _ = replayed(real.astype(">i2").tobytes(), "ri16_be", 25e6, if_hz=abs(if_hz))
    # Taking the real part of noise that fills the band doubles its density.
    assert_sky(
        result, {prn: (hz, dbhz - 3) for prn, (hz, dbhz) in sky.items() if prn in dopplers(result)}
    )
    assert len(result.satellites) >= len(sky) - 2
    assert result.inverted == (if_hz < 0)


@pytest.mark.parametrize(("offset_hz", "mirrored"), [(40, False), (-9000, False), (9000, True)])
def test_mixer_and_sampler_on_different_oscillators(samples, sky, offset_hz, mirrored):
    signal = as_complex(samples[: 5 * RATE_HZ])
    signal *= tone(offset_hz, len(signal))
    result, receiver = replayed((signal.conj() if mirrored else signal).tobytes(), "cf32_le")
    assert_sky(result, sky, offset_hz)
    assert result.inverted == mirrored
    late = receiver.channels[150:, : len(sky)]
    parted_m = np.diff((late["range_m"] - late["carrier_m"])[[0, -1]], axis=0)
    parted_m = (parted_m + 1000) % (LIGHT_M_S / 1000) - 1000
    assert abs(np.median(parted_m)) < 8  # In two seconds; left alone, 9 kHz would give 3 km.
    assert result.scan.events[-1].state == "trusted"


def test_a_stated_spectrum_is_kept(samples, sky):
    result, _ = replayed(as_complex(samples[:10_000]).conj().tobytes(), "cf32_le", inverted=True)
    assert len(result.satellites) >= 4
    assert dopplers(result) == pytest.approx(
        {prn: sky[prn][0] for prn in dopplers(result)}, abs=100
    )


@pytest.mark.parametrize("duration_s", [0.002, 0.01, 0.3])
def test_a_very_strong_signal_has_no_ghosts_and_hides_no_other(duration_s):
    rate_hz, count = 4e6, round(4e6 * duration_s)
    signal = noise(count)
    for prn, doppler_hz, cn0_dbhz in [(1, 1680, 66), (9, -13_320, 50)]:
        start_s = prn * 1e-4 - doppler_hz / L1_HZ * np.arange(count) / rate_hz
        wave = replica(prn, start_s, count, rate_hz) * tone(doppler_hz, count, rate_hz)
        signal += np.float32(np.sqrt(2 * 10 ** (cn0_dbhz / 10) / rate_hz)) * wave
    result, _ = replayed(signal.tobytes(), "cf32_le", rate_hz)
    assert dopplers(result) == pytest.approx({1: 1680, 9: -13_320}, abs=60)
    assert [event.state for event in result.scan.events] == ["unknown"]


@pytest.mark.parametrize(
    "drops",
    [[1], [4096], [25_001], [2 * RATE_HZ], [700, 90_000, 3]],  # The third is 10 ms.
)
def test_dropped_samples_are_not_spoofing(samples, sky, drops):
    parts, at = [samples[: round(5.03 * RATE_HZ)]], round(5.03 * RATE_HZ)
    for number, count in enumerate(drops, 1):
        length = 4 * RATE_HZ if number == len(drops) else RATE_HZ // 7
        parts.append(samples[at + count : (at := at + count + length)])
    result, receiver = replayed(np.concatenate(parts).tobytes())
    assert result.drops_s[0] == pytest.approx(5.0)
    assert receiver.heads[["time_break", "clock_reset"]][250].tolist() == (True, True)
    assert (receiver.channels["lock_s"][-1, : len(sky)] > 3).all()
    assert [event.state for event in result.scan.events] == ["unknown", "trusted"]


def test_the_fix_returns_after_a_drop(samples):
    cut = 27 * RATE_HZ + 999
    result, receiver = replayed(samples[:cut].tobytes() + samples[cut + 123_456 :].tobytes())
    fixes = receiver.heads[receiver.heads["satellites"] > 0]
    assert fixes["t_s"][0] < 27 < 35 < fixes["t_s"][-1]
    assert np.abs(fixes["ecef_m"] - to_ecef(*np.radians(SITE[:2]), SITE[2])).max() < 10
    ahead_s = fixes["tow_s"] - fixes["t_s"] - fixes["clock_bias_m"] / LIGHT_M_S
    assert ahead_s[-1] - ahead_s[0] == pytest.approx(123_456 / RATE_HZ, abs=1e-5)
    assert result.scan.alarm is None


@pytest.mark.parametrize("change", [{"jump_m": 3000}, {"delay_m": 3000}])
def test_a_switch_of_signals_is_followed_and_is_no_drop(sky, change):
    switch = Attack(6, ramp_s=0, advantage_db=0, authentic_loss_db=100, pull_rate_m_s=0, **change)
    result, receiver = replayed(simulated(9, switch))
    assert not receiver.heads["time_break"].any()
    assert (receiver.channels["prn"][330] > 0).sum() >= len(sky) - 1
    assert result.scan.alarm.t_s <= 8


def test_a_null_between_beating_signals_is_no_moved_bit_edge():
    count = RATE_HZ // 10
    t_s, wave = np.arange(count) / RATE_HZ, 0.3 * replica(7, 0, count, RATE_HZ)

    def peak(envelope):
        signal = (noise(count) + wave * envelope).astype(np.complex64)
        (block,) = FrontEnd(open_capture(io.BytesIO(signal.tobytes()), "cf32_le", RATE_HZ))
        return measure(block, *Search(block, 1000).candidates(7), Oscillator())

    before, dropped = peak(np.sign(0.04 - t_s)), peak(np.sign(0.05 - t_s))
    beating = peak(np.tanh((0.05 - t_s) / 0.025) * 2)
    assert edge_moved(before, dropped, Oscillator())
    assert not edge_moved(before, beating, Oscillator())
    assert edge_moved(before, replace(beating, synced=True, steady=True), Oscillator())
    assert not beating.steady


def test_second_peaks_are_found_only_once_they_are_there(sky):
    copy = Attack(4.5, ramp_s=0, advantage_db=3, delay_m=2000, pull_rate_m_s=0)
    _, receiver = replayed(simulated(9, copy))
    level_db = receiver.channels["second_peak_db"][:, : len(sky)]
    assert (np.nanmax(level_db[:200], axis=0) == -np.inf).all()
    assert np.nanmax(level_db[250:], axis=0) == pytest.approx(3, abs=1.5)
    sizes = np.abs(receiver.channels["taps"][50:200, 0]).mean(axis=0)
    assert sizes / sizes[PROMPT] == pytest.approx(1 - np.abs(TAP_OFFSETS_CHIPS), abs=0.15)


@pytest.mark.parametrize(("on_s", "level"), [(0.0005, 300), (0.006, 100), (0.07, 10)])
def test_a_pulsed_jammer_gives_no_second_peaks(samples, sky, on_s, level):
    signal = as_complex(samples[: 3 * RATE_HZ])
    # Off while each block's start is being searched.
    on = (np.arange(len(signal)) / RATE_HZ - 0.025) % 0.1 < on_s
    on[: RATE_HZ // 3] = False
    signal[on] += noise(on.sum()) * np.float32(level * signal.real.std())
    result, receiver = replayed(signal.tobytes(), "cf32_le")
    assert dopplers(result).keys() == sky.keys()
    assert not np.isfinite(receiver.channels["second_peak_db"]).any()
    assert result.scan.alarm is None


@pytest.mark.parametrize(
    ("format", "rate_hz"), [("ci16_le", 2.6e6), ("cu8", RATE_HZ), ("cf32_le", RATE_HZ)]
)
def test_a_wrong_format_or_rate_says_what_to_try(samples, format, rate_hz):
    with pytest.raises(FixguardError, match=f"no satellite was found .* {format} .*--rate"):
        replayed(samples[: RATE_HZ // 3].tobytes(), format, rate_hz)


@pytest.mark.parametrize(("noise_level", "tone_level"), [(0, 0), (1, 0), (1, 0.3), (1, 30)])
def test_silence_noise_and_a_jammer_hold_no_satellite(noise_level, tone_level):
    signal = noise(RATE_HZ // 3) * noise_level + tone(5300, RATE_HZ // 3) * tone_level
    with pytest.raises(FixguardError, match="no satellite was found"):
        replayed(signal.astype(np.complex64).tobytes(), "cf32_le")


def test_a_sweeping_jammer_holds_no_satellite():
    since_s = np.arange(800_000) / 4e6 % 20e-6 - 10e-6
    signal = noise(len(since_s)) + 10 * np.exp(1j * np.pi * since_s**2 * 4e6 / 20e-6)
    with pytest.raises(FixguardError, match="no satellite was found"):
        replayed(signal.astype(np.complex64).tobytes(), "cf32_le", 4e6)


def test_values_that_are_not_numbers_cost_only_themselves(samples, sky):
    signal = as_complex(samples[:RATE_HZ])
    signal[::100_000], signal[7::100_000] = np.nan, 1e30
    assert_sky(replayed(signal.tobytes(), "cf32_le")[0], sky)


def sigmf(folder, fields=(), captures=({},)):
    meta = {"core:datatype": "ci8", "core:sample_rate": 4e6, **dict(fields)}
    (folder / "a.sigmf-meta").write_text(json.dumps({"global": meta, "captures": captures}))
    (folder / "a.sigmf-data").write_bytes(bytes(1000))
    return folder / "a"


def test_sigmf_by_any_of_its_names(tmp_path):
    sigmf(tmp_path, captures=[{"core:frequency": L1_HZ + 1e6, "core:header_bytes": 8}])
    with tarfile.open(tmp_path / "b.sigmf", "w") as archive:
        for name in ("a.sigmf-meta", "a.sigmf-data"):
            archive.add(tmp_path / name, f"b/{name}")
    for name in ("a", "a.sigmf-data", "a.sigmf-meta", "b.sigmf"):
        capture = open_capture(tmp_path / name)
        assert str(capture.sampling) == "ci8 at 4 Msps with an IF of -1000000 Hz"
        assert (capture.start_bytes % 512, capture.size_bytes) == (8, 992)
    assert open_capture(tmp_path / "a", "TEXBAT").sampling.rate_hz == 25e6

    (tmp_path / "a.bin").write_bytes(bytes(10))
    with pytest.raises(FixguardError, match="give --rate"):
        open_capture(tmp_path / "a.bin")
    sigmf(tmp_path, {"core:dataset": "a.bin"})
    for name in ("a.bin", "a.sigmf-meta"):
        assert open_capture(tmp_path / name).size_bytes == 10


@pytest.mark.parametrize(
    ("fields", "captures", "cause"),
    [
        ({"core:sample_rate": "fast"}, [], "damaged"),
        ({}, "none", "damaged"),
        ({"core:sample_rate": 4}, [], "give it in hertz"),
        ({"core:datatype": "ci12"}, [], "unknown sample format"),
        ({"core:datatype": "ri8"}, [], "give --if"),
        ({"core:num_channels": 2}, [], "several antennas"),
        ({}, [{"core:frequency": 1227.6e6}], "outside the sampled band"),
        ({}, [{"core:frequency": L1_HZ}, {"core:frequency": 1e9}], "retuned"),
    ],
)
def test_bad_metadata_names_its_cause(tmp_path, fields, captures, cause):
    with pytest.raises(FixguardError, match=cause):
        open_capture(sigmf(tmp_path, fields, captures))


def test_a_failed_run_loses_nothing(tmp_path):
    stem, out = sigmf(tmp_path), tmp_path / "kept.fgo"
    out.write_bytes(kept := frames.OPENING + b"kept")
    done = fixguard("replay", stem, "--out", out)
    assert (done.status, out.read_bytes()) == (2, kept)
    assert "less than a millisecond" in done.err
    capture = open_capture(stem)
    for name in ("a.sigmf-data", "a.sigmf-meta", "another capture.bin"):
        (tmp_path / name).write_bytes(bytes(8))
        with pytest.raises(FixguardError, match="would overwrite"):
            replay.check_output(tmp_path / name, capture, 12)
    with pytest.raises(FixguardError, match="free"):
        replay.check_output(out, replace(capture, size_bytes=2**62), 12)


def test_gnss_sdr_takes_what_it_cannot_read_itself(sky):
    signal = as_complex(simulated(5, rate_hz=2.6e6))
    signal = (signal * tone(2e5, len(signal), 2.6e6)).conj()
    capture = open_capture(io.BytesIO(signal.tobytes()), "cf32_le", 2.6e6, -2e5)
    result = replay.by_gnss_sdr(Path("samples"), capture, load_model(), 6, 5000)
    assert (result.scan.format, result.inverted, result.scan.alarm) == ("gnss-sdr", True, None)
    # Its runs differ, and now and then it holds a false lock for a while.
    right = [
        prn for prn, hz in dopplers(result).items() if prn in sky and abs(hz - sky[prn][0]) < 50
    ]
    assert len(right) >= 3
