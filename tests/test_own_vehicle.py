"""Attacks added to clean recordings, and a model and limits fitted from them."""

import json

import numpy as np
import pytest

from conftest import ROOT
from fixguard.detector import Detector
from fixguard.model_file import load_model
from fixguard.readers import open_recording
from fixguard.readers.receiver import ReceiverStream
from fixguard.scan import scan
from fixguard_cli.main import main
from fixguard_hil.injection import Takeover, excerpt
from fixguard_train.limits import TIGHTEST, WIDEST, calibrate
from flights import Flight
from vehicles import Vehicle, as_tlog


def causes(batch):
    alarms = [event for event in Detector(None).observe(batch) if event.state == "spoofed"]
    return {check.name for alarm in alarms for check in alarm.causes}


def test_takeover_changes_only_what_follows_it():
    batches = list(ReceiverStream().feed(Flight().cruise(90).data, last=True))
    clean, attacked = (excerpt(batches, 20, 80) for _ in range(2))
    Takeover(50, 1, 10, 5, 5, 2, code_only=True, gps_only=True).apply(attacked)
    t_s = np.repeat(clean.reports["t_us"], clean.reports["signal_count"]) / 1e6
    changed = attacked.signals != clean.signals
    assert (changed == ((t_s > 50) & (clean.signals["system"] + clean.signals["band"] == 0))).all()
    rise_db = (attacked.signals["cn0_dbhz_q8"] / 256 - clean.signals["cn0_dbhz_q8"] / 256)[changed]
    assert np.median(rise_db) == pytest.approx(10, abs=1)
    assert not causes(clean)
    assert "code_carrier" in causes(attacked)


def test_injected_takeover_looks_like_one_that_was_tracked(corpus):
    clean = excerpt(open_recording(corpus / "correlator/rec01"), 0, 100)
    assert not causes(clean)
    Takeover(43, 2, 10, 5, 12, 14).apply(clean)
    tracked = excerpt(open_recording(corpus / "correlator/rec02"), 0, 100)
    assert "peak_power" in causes(clean) & causes(tracked)


@pytest.mark.parametrize(
    ("worst", "flights", "episodes", "factor"),
    [
        (0.1, 3, 20, TIGHTEST),
        (0.4, 3, 20, 0.8),
        (0.1, 2, 99, 1),  # Too few flights,
        (0.1, 3, 5, 1),  # or too short.
        (0.7, 3, 20, 1),
        (1.6, 1, 1, 2),
        (9.0, 1, 1, WIDEST),
    ],
)
def test_limits(worst, flights, episodes, factor):
    [limit] = calibrate([{"imu": np.full(episodes, worst)}] * flights, 0.01)
    assert limit.factor == factor


def test_one_flight_unlike_the_others_keeps_the_stock_limit():
    flights = [{"imu": np.full(40, 0.05)}] * 3 + [{"imu": np.array([0.05] * 39 + [0.45])}]
    assert calibrate(flights, 0.01)[0].factor <= 1
    flights[-1]["imu"][-1] = 0.55
    assert calibrate(flights, 0.01)[0].factor == 1


def fit(folder, recordings, capsys, *options):
    for number, content in enumerate(recordings):
        (folder / f"log{number}").write_bytes(content)
    rows = "".join(f"log{number},clean\n" for number in range(len(recordings)))
    (folder / "m.csv").write_text("file,label\n" + rows)
    arguments = ["train", folder / "m.csv", "--out", folder / "m.json", "--jobs", 1, *options]
    status = main([*map(str, arguments), "--json"])
    out, err = capsys.readouterr()
    return err if status else json.loads(out)


def test_clean_receiver_logs_alone_give_a_model(tmp_path, capsys):
    logs = [Flight(seed=seed).cruise(120).data for seed in range(3)]
    assert "--inject" in fit(tmp_path, logs, capsys)
    result = fit(tmp_path, logs, capsys, "--inject", 8, "--family", "logistic")
    assert result["searches"][0]["confirmed"]["p_detect"] > 0.5

    flight = Flight(seed=9).cruise(60)
    flight.cn0_dbhz += 4
    (tmp_path / "new.ubx").write_bytes(flight.cruise(10).data)
    alarm = scan(tmp_path / "new.ubx", load_model(tmp_path / "m.json")).alarm
    assert 60 <= alarm.t_s <= 64
    assert [check.name for check in alarm.causes] == ["model"]


def test_clean_flight_logs_alone_tighten_the_limits(tmp_path, capsys):
    logs = [as_tlog(Vehicle(seed=seed).fly(205)) for seed in range(3)]
    result = fit(tmp_path, logs, capsys, "--inject", 4)
    model = load_model(tmp_path / "m.json")
    assert model.limits["position"] < 1
    assert model.blocks == load_model().blocks
    jump = result["injected"][0]
    assert jump["found_stock"] < jump["found_fitted"] == jump["injected"]
    assert scan(tmp_path / "log0", model).alarm is None


def test_the_daemons_own_recording_will_do(tmp_path, capsys):
    record = (ROOT / "tests/stored/record_v1.fgr.xz").read_bytes()
    result = fit(tmp_path, [record], capsys, "--inject", 1, "--family", "logistic")
    assert "position" in [limit["check"] for limit in result["limits"]]
