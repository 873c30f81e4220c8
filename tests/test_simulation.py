"""Scenarios at their three levels, against each other and against GNSS-SDR."""

import os
import shutil
import threading
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import sigmf
from hypothesis import given, settings
from hypothesis import strategies as st

from conftest import fixguard
from fixguard.errors import FixguardError
from fixguard.features import ABSENT, FEATURE_IDS
from fixguard.model_file import load_model
from fixguard.scan import scan_bytes
from fixguard_hil import frames, synthesis
from fixguard_hil.arrivals import cubic, smooth_noise
from fixguard_hil.campaign import ATTACKS, deadline_s, random_scenario
from fixguard_hil.correlators import Simulator
from fixguard_hil.gps.earth import to_ecef
from fixguard_hil.propagation import propagate
from fixguard_hil.receiver import gnss_sdr, receiver
from fixguard_hil.receiver.capture import open_capture
from fixguard_hil.scenario import Attack, GainStep, Obstruction, Receiver, Scenario, Scintillation
from fixguard_hil.scenario_file import BUILT_IN, load_scenario
from fixguard_hil.simulate import Form, as_capture, simulate, stream

SLOW = Receiver(sample_rate_hz=2.6e6)


def judged(chunks):
    """The rules' verdicts, and each window's features with NaN for the absent."""
    rows = []
    result = scan_bytes(Path(), chunks, None, lambda _, values: rows.append(values.copy()))
    return result, np.where(np.array(rows) == ABSENT, np.nan, rows)


def replayed(scenario, seed):
    return map(frames.encode, receiver.Receiver(as_capture(scenario, seed)))


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_attacks_alarm_before_10_m_and_look_alikes_never(name):
    scenario = load_scenario(name)
    alarm = scan_bytes(Path(), stream(scenario, 0, Form.TAPS).chunks, load_model()).alarm
    if scenario.attack:
        assert scenario.attack.start_s < alarm.t_s <= deadline_s(scenario)
    else:
        assert alarm is None


@pytest.mark.parametrize(
    "quiet",
    [
        Attack(ramp_s=300, pull_off_after_s=300),
        Attack(ramp_s=0, advantage_db=0, authentic_loss_db=6),
    ],
    ids=["over five minutes", "behind cancelled signals"],
)
def test_quiet_takeovers_that_then_drag_gently_mostly_alarm_in_time(quiet):
    drag = replace(
        quiet,
        pull_rate_m_s=0.5,
        pull_acceleration_m_s2=0.05,
        pushes_position=True,
        alignment_m=0.5,
    )
    timely = 0
    for seed in range(5):
        scenario = Scenario(120 + drag.ramp_s, 5, events=(drag,), seed=seed)
        alarm = scan_bytes(Path(), stream(scenario, seed, Form.TAPS).chunks, load_model()).alarm
        timely += alarm is not None and drag.start_s < alarm.t_s <= deadline_s(scenario)
    assert timely >= 3


@pytest.mark.parametrize("seed", range(4))
def test_coming_out_from_under_trees_is_no_takeover(seed):
    scenario = Scenario(75, 5, events=(Obstruction(-10, 70, 6),))
    assert scan_bytes(Path(), stream(scenario, seed, Form.TAPS).chunks, load_model()).alarm is None


def test_gnss_sdr_gets_a_fix_from_our_samples(tmp_path):
    scenario = Scenario(40, receiver=SLOW)
    simulate(scenario, 1, tmp_path / "sky", Form.IQ)
    (tmp_path / "run").mkdir()
    fixes = gnss_sdr.run(open_capture(tmp_path / "sky"), tmp_path / "run", 8, 6000).fixes
    (tmp_path / "sky.sigmf-data").unlink()
    places_m = [
        to_ecef(np.radians(latitude_deg), np.radians(longitude_deg), height_m)
        for latitude_deg, longitude_deg, height_m in [
            (scenario.latitude_deg, scenario.longitude_deg, scenario.height_m),
            *fixes,
        ]
    ]
    assert np.linalg.norm(np.median(places_m[1:], axis=0) - places_m[0]) < 10


def test_correlator_and_iq_levels_give_the_same_features():
    attack = Attack(16, ramp_s=2, advantage_db=1.5, pull_off_after_s=8, pull_rate_m_s=1.5)
    scenario = Scenario(32, 8, SLOW, (attack,))
    (from_iq, iq), (from_taps, taps) = (
        judged(chunks) for chunks in (replayed(scenario, 2), stream(scenario, 2, Form.TAPS).chunks)
    )
    # From I/Q the orbits have not arrived yet, and with no directions `peak_power` alarms sooner.
    doubts_s = [next(e.t_s for e in r.events if e.state == "suspect") for r in (from_iq, from_taps)]
    assert doubts_s[0] == pytest.approx(doubts_s[1], abs=1)
    assert attack.start_s < min(doubts_s) < from_iq.alarm.t_s <= from_taps.alarm.t_s
    tolerances = {
        "cn0_top_db": 0.7,
        "cn0_change_db": 0.7,
        "level_third_rise_db": 0.4,
        "power_rise_db": 0.05,
        "early_share": 0.02,
        "late_share": 0.02,
        "bend_share": 0.07,
        "rival_share": 0.07,
    }
    # These rest on the noise floor, and a spoofer's crosstalk is white only at correlator level.
    clean = {"prompt_level_db": 0.4, "prompt_rise_db": 0.2, "risen_share": 0.05}
    attacked = {"prompt_level_db": 1.5}
    for first, end, floored in [(10, 16, clean), (19, 24, attacked), (26, 32, attacked)]:
        span = slice(first, end)
        for name, tolerance in (tolerances | floored).items():
            ours, theirs = (np.nanmean(rows[span, FEATURE_IDS[name]]) / 256 for rows in (taps, iq))
            assert ours == pytest.approx(theirs, abs=tolerance), (name, span)


def test_a_gain_that_jumps_to_and_fro_is_no_rival_signal():
    steps = [GainStep(9 + 0.155 * count, 17 * (-1) ** count) for count in range(24)]
    assert judged(replayed(Scenario(13, receiver=SLOW, events=tuple(steps)), 0))[0].alarm is None


def test_solution_follows_the_truth_and_then_the_attack():
    simulator = Simulator(load_scenario("drag-off"), 0)
    heads = simulator.run(simulator.steps).heads
    truth = simulator.arrivals
    error_m = (heads["ecef_m"] - truth.sky.site_m) @ truth.sky.axes.T - truth.track_m[1:-1]
    assert np.abs(np.nanmean(error_m[500:2000], axis=0)).max() < 1
    assert np.linalg.norm(truth.false_m[-2]) == pytest.approx(80, abs=0.1)
    assert np.nanmean(error_m[-50:], axis=0) == pytest.approx(truth.false_m[-27, :3], abs=25)


def test_closed_loop_measures_the_path_that_it_is_given():
    simulator = Simulator(Scenario(30), 0)
    t_s = np.arange(1, 1501)[:, None] * 0.02
    path_m = simulator.arrivals.sky.site_m + np.array([3, -2, 1]) * 20 * (1 - np.cos(t_s / 3))
    heads = np.concatenate([simulator.advance(part).heads for part in np.split(path_m, 300)])
    assert np.nanmedian(np.linalg.norm(heads["ecef_m"] - path_m, axis=1)) < 3
    speeds = np.gradient(path_m, 0.02, axis=0)
    assert np.nanmedian(np.linalg.norm(heads["velocity_m_s"] - speeds, axis=1)) < 0.3
    with pytest.raises(FixguardError, match="ends at 30 s"):
        simulator.advance(path_m[:1])


@settings(max_examples=10, deadline=None)
@given(st.integers(1, 200), st.integers(0, 99))
def test_epochs_do_not_depend_on_how_they_are_asked_for(count, seed):
    scenario = Scenario(5, events=(Attack(1, jump_m=900, authentic_loss_db=100),))
    whole, pieces = Simulator(scenario, seed), Simulator(scenario, seed)
    parts = [pieces.run(min(count, 250 - at)) for at in range(0, 250, count)]
    assert b"".join(map(frames.encode, parts)) == frames.encode(whole.run(250))


@settings(max_examples=8, deadline=None)
@given(st.floats(2.046e6, 12e6), st.integers(1, 1 << 19))
def test_samples_do_not_depend_on_the_block_size(rate_hz, block):
    scenario = Scenario(0.11, receiver=Receiver(sample_rate_hz=rate_hz), events=(Attack(-5),))
    usual = b"".join(stream(scenario, 3, Form.IQ).chunks)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthesis, "BLOCK_SAMPLES", block)
        assert b"".join(stream(scenario, 3, Form.IQ).chunks) == usual
    assert len(usual) == 4 * round(0.11 * rate_hz)


def test_noise_is_white_and_normal():
    scenario = Scenario(0.25, receiver=Receiver(zenith_cn0_dbhz=30))
    parts = np.frombuffer(b"".join(stream(scenario, 0, Form.IQ).chunks), np.int16) / 400
    assert (parts.mean(), parts.std()) == pytest.approx((0, 1), abs=0.003)
    assert np.mean(parts**4) == pytest.approx(3, abs=0.03)
    assert max(abs(np.mean(parts[lag:] * parts[:-lag])) for lag in range(1, 20)) < 0.003


def test_carrier_aligned_takeover_keeps_the_magnitude_and_turns_the_phase():
    truth = propagate(load_scenario("texbat-ds7"), np.random.default_rng(0))
    total = (truth.amplitude * np.exp(1j * truth.phase_rad)).sum(axis=1) / truth.amplitude[:, 0]
    assert np.abs(total) == pytest.approx(1)
    assert total[:, [1999, 3001]] == pytest.approx(np.array([[1, -1]] * len(total)))


def test_estimated_bits_are_wrong_for_a_quarter_of_the_inverse_cn0():
    truth = propagate(load_scenario("texbat-ds8"), np.random.default_rng(0))
    assert np.mean(truth.wrong_s * truth.amplitude[:, 0] ** 2) == pytest.approx(0.25, rel=0.05)
    wrong, right = (
        b"".join(stream(Scenario(0.1, events=(attack,)), 0, Form.IQ).chunks)
        for attack in (Attack(-9, estimates_bits=True), Attack(-9))
    )
    assert wrong != right


def test_scintillation_has_the_s4_that_was_asked_for():
    event = Scintillation(-9, satellites=32, s4=0.6)
    scenario = Scenario(300, receiver=Receiver(ripple_db=0), events=(event,))
    power = propagate(scenario, np.random.default_rng(0)).amplitude[:, 0] ** 2
    assert np.mean(power.std(axis=1) / power.mean(axis=1)) == pytest.approx(0.6, abs=0.04)


@given(st.lists(st.floats(-9, 9), min_size=4, max_size=4), st.integers(1, 50))
def test_interpolation_is_exact_for_cubics(coefficients, per_knot):
    values = cubic(np.polyval(coefficients, np.arange(-1, 8)), per_knot, 5 * per_knot)
    expected = np.polyval(coefficients, np.arange(5 * per_knot) / per_knot)
    assert values == pytest.approx(expected, abs=1e-9)


def test_smooth_noise_has_unit_variance():
    assert smooth_noise(np.random.default_rng(0), (50, 9000), 1.0).std() == pytest.approx(
        1, abs=0.05
    )


def test_campaigns_hold_every_attack_and_repeat():
    names = [random_scenario(0, 2 * n + 1).attack.name for n in range(len(ATTACKS))]
    assert names == list(ATTACKS)
    assert random_scenario(0, 2) == random_scenario(0, 2) != random_scenario(1, 2)
    assert random_scenario(0, 2).attack is None


def test_iq_is_valid_sigmf_with_the_attack_marked(tmp_path):
    scenario = tmp_path / "mine.toml"
    scenario.write_text("Duration-S = 0.1\n[ATTACK]\nstart_s = 0.04\n[[jamming]]\nstart_s = 7\n")
    made = fixguard(
        "simulate", scenario, "--level", "iq", "--rate", "5e6", "--out", tmp_path / "a.1"
    )
    assert made.status == 0
    recording = sigmf.fromfile(str(tmp_path / "a.1.sigmf-meta"))
    recording.validate()
    assert len(recording.read_samples()) == 500_000
    assert [(a["core:sample_start"], a["core:label"]) for a in recording.get_annotations()] == [
        (200_000, "spoofed: takeover")
    ]
    assert (tmp_path / "a.1.truth.tsv").read_text().splitlines()[1].startswith("0.00\t47.3977")


@pytest.mark.parametrize(
    ("options", "out", "labels"),
    [
        ([], "a", "a/labels.tsv"),
        ([], "a.fgo", "a.fgo.labels.tsv"),
        (["--receiver", "gnss-sdr"], "a", "a/labels.tsv"),
        (["--level", "ubx"], "a.ubx", "a.ubx.labels.tsv"),
    ],
)
def test_what_is_written_passes_its_own_labels(options, out, labels, tmp_path):
    for name in ("clean-static", "overpowered"):  # The second replaces the first.
        made = fixguard("simulate", name, *options, "--duration", "50", "--out", tmp_path / out)
        assert made.status == 0
    row, _ = fixguard("evaluate", tmp_path / labels, "--json").json
    assert (row["label"], row["passed"]) == ("spoofed", True)


def test_one_receiver_replaces_the_other_in_a_folder(tmp_path):
    simulate(Scenario(5), 0, tmp_path)
    simulate(Scenario(5, receiver=Receiver(2)), 0, tmp_path, Form.DUMPS)
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["labels.tsv", "trk_ch0.dat", "trk_ch1.dat", "truth.tsv"]


def test_pipe_gets_the_same_bytes_and_nothing_beside_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=simulate, args=(Scenario(0.1), 0, pipe, Form.IQ))
    writer.start()
    assert pipe.read_bytes() == b"".join(stream(Scenario(0.1), 0, Form.IQ).chunks)
    writer.join()
    assert list(tmp_path.iterdir()) == [pipe]


def test_real_recording_is_spared(tmp_path):
    (path := tmp_path / "flight.ubx").write_bytes(b"real")
    with pytest.raises(FixguardError, match="did not simulate"):
        simulate(Scenario(5), 0, path, Form.UBX)
    assert path.read_bytes() == b"real"


def test_out_of_the_wrong_kind_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    with pytest.raises(FixguardError, match="file is a file"):
        simulate(Scenario(1), 0, Path("file"))
    with pytest.raises(FixguardError, match="is a folder"):
        simulate(Scenario(1), 0, Path(), Form.IQ)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["matched"], ["labels.tsv"]),
        (["matched"], ["labels.tsv", "trk_ch0.dat"]),
        (["matched"], ["labels.tsv", "truth.tsv", "observations.fgo"]),
        (["random", "--count", 1], ["MANIFEST.tsv"]),
    ],
)
def test_users_own_labels_are_spared_with_what_they_label(options, names, tmp_path):
    for name in names:
        (tmp_path / name).write_text("mine")
    done = fixguard("simulate", *options, "--out", tmp_path)
    assert (done.status, "did not simulate" in done.err) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"] * len(names)


@pytest.mark.parametrize("level", ["correlator", "ubx"])
def test_a_campaign_replaces_an_earlier_one(level, tmp_path):
    for count in (1, 2):
        done = fixguard("simulate", "random", "--count", count, "--level", level, "--out", tmp_path)
        assert done.status == 0
    assert (tmp_path / "MANIFEST.tsv").read_text().count("rec000") == 2


def test_an_attack_that_was_cut_off_is_told(tmp_path):
    done = fixguard("simulate", "matched", "--duration", 5, "--out", tmp_path)
    assert "(correlator, 5 s, clean)" in done.out
    assert "ends before its attack" in done.err


@pytest.mark.parametrize("form", Form)
def test_output_too_large_is_refused_before_writing(form, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(FixguardError, match="MB of disk space"):
        simulate(Scenario(10), 0, tmp_path / "out", form)
    assert not any(tmp_path.iterdir())


def test_users_ephemerides_give_their_sky(corpus):
    start = datetime(2022, 1, 1)
    scenario = Scenario(5, ephemeris=corpus / "iq" / "nav" / "brdc0010.22n", start=start)
    simulator = Simulator(scenario, 0)
    last = simulator.run(250).heads[-1]
    assert (last["week"], last["tow_s"]) == (2190, 518_405)
    assert np.linalg.norm(last["ecef_m"] - simulator.arrivals.sky.site_m) < 10
    with pytest.raises(FixguardError, match="covers 2022-01-01"):
        Simulator(replace(scenario, start=datetime(2023, 1, 1)), 0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("duration_s = 4000", "'duration_s' must be a number from 0.001 to 3600"),
        ("", "is empty"),
        ("duration_s = nan", "must be a number"),
        ("duration = 40", "did you mean 'duration_s'"),
        ("[attack]\nadvantage_db = '3'", r"\[attack\] 'advantage_db' must be a number"),
        ("[attack]\ncode_only = 1", "true or false"),
        ("[[attack]]\n[[attack]]", "at most one attack"),
        ("attack = 3", "must be a table"),
        ("[receiver]\nchannels = 8.5", "whole number"),
        ("[receiver]\nintegration_ms = 7", "one of 1, 20"),
        ("start = '01/02/2022'", "without quotes"),
        ("start = 2022-01-01T12:00:00+02:00", "no time zone"),
        ("start = 1970-01-01", "from 1981 to 2099"),
        ("speed_m_s = 1,5", "not valid TOML"),
    ],
)
def test_bad_scenario_names_the_cause(text, cause, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(FixguardError, match=cause):
        load_scenario(tmp_path / "bad.toml")


def test_unknown_scenario_gets_a_hint():
    with pytest.raises(FixguardError, match="did you mean texbat-ds3"):
        load_scenario("texbat_ds3")
