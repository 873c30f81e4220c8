"""`scan`, `evaluate` and `demo` as users run them."""

import gzip
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import chi2

from conftest import fixguard, outside
from fixguard.errors import FixguardError
from fixguard.evaluation import poisson_upper_bound
from fixguard.manifest import load_manifest
from fixguard_cli.main import main
from flights import Flight, nmea


@pytest.fixture
def logs(tmp_path):
    flight = Flight().cruise(60)
    (tmp_path / "clean.ubx").write_bytes(flight.data)
    flight.north_m += 100
    (tmp_path / "[red]jump.txt").write_bytes(flight.cruise(10).data)
    return tmp_path


def test_scan_json(logs):
    done = fixguard("scan", logs / "clean.ubx", logs / "[red]jump.txt", "--json")
    clean, jump = done.json
    assert done.status == 1
    assert (clean["format"], clean["duration_s"]) == ("ubx", 59)
    assert "code_carrier" in clean["checks"]
    assert jump["events"] == [
        {"t_s": 0, "state": "unknown", "reasons": []},
        {"t_s": 2, "state": "trusted", "reasons": []},
        {"t_s": 60, "state": "spoofed", "reasons": ["position contradicts velocity"]},
    ]


def test_scan_table_reports_damage(logs):
    with (logs / "clean.ubx").open("ab") as stream:
        stream.write(b"\xb5\x62\x01")
    done = fixguard("scan", logs / "clean.ubx")
    assert done.status == 0
    assert "no alarm, trusted 97% of the time" in done.out
    assert "Skipped 3 damaged bytes" in done.out


def test_progress_shows_on_a_terminal_and_stays_out_of_the_json(logs):
    terminal, other_end = pty.openpty()
    command = [sys.executable, "-m", "fixguard_cli", "scan", logs / "[red]jump.txt", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=other_end, env=environment)
    assert done.stdout.startswith(b'{"path"')
    assert b"[red]jump.txt" in os.read(terminal, 1 << 16)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"A shopping list\n", "unknown format"),
        (np.random.default_rng(0).bytes(100_000), "unknown format"),
        (gzip.compress(b"x" * 1000)[:12], "damaged"),
        (nmea("GPTXT,01,01,02,hello"), "no message with a fix"),
        ("folder", "neither GNSS-SDR"),
    ],
    ids=range(7),
)
def test_bad_file_is_an_error_and_the_others_are_judged(logs, content, cause):
    bad = logs / "bad.ubx"
    if content == "folder":
        bad.mkdir()
    elif content is not None:
        bad.write_bytes(content)
    done = fixguard("scan", bad, logs / "[red]jump.txt", "--json")
    assert done.status == 2
    assert f"{bad}: " in done.err
    assert cause in done.err
    assert [result["events"][-1]["state"] for result in done.json] == ["spoofed"]


def test_crash_is_an_error_and_not_an_alarm(monkeypatch, capsys):
    monkeypatch.setattr("fixguard_cli.template.run", lambda _: 1 / 0)
    assert main(["template", "toml"]) == 2
    assert "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("row", "status", "failure"),
    [
        ("[red]jump.txt\tspoofed\t58\t61", 0, None),
        ("[red]jump.txt\tspoofed\t50\t59", 1, "no alarm by 59 s"),
        ("[red]jump.txt\tspoofed\t61\t65", 1, "false alarm at 60.0 s"),
        ("[red]jump.txt\tclean", 1, "false alarm at 60.0 s"),
        ("[red]jump.txt\tunknown", 0, None),
        ("clean.ubx\tspoofed\t30", 0, None),
        ("clean.ubx\tjammed", 1, "never degraded"),
        ("gone.ubx\tunknown", 2, "No such file"),
    ],
)
def test_evaluate(logs, row, status, failure):
    (logs / "m.tsv").write_text(f"file\tlabel\tclean_until_s\talarm_by_s\n{row}\n")
    done = fixguard("evaluate", logs / "m.tsv", "--json")
    outcome, summary = done.json
    assert (done.status, summary["passed"]) == (status, status == 0)
    assert outcome["failure"] == failure or failure in outcome["failure"]


def test_evaluate_fails_a_detector_that_trusts_nothing(tmp_path):
    flight = Flight()
    flight.has_fix = False
    (tmp_path / "a.ubx").write_bytes(flight.cruise(60).data)
    (tmp_path / "m.tsv").write_text("file\tlabel\na.ubx\tclean\n")
    done = fixguard("evaluate", tmp_path / "m.tsv")
    assert done.status == 1
    assert "False alarms: 0 in 0.02 h" in done.out


@pytest.mark.parametrize("count", [0, 1, 7, 500])
def test_confidence_bound(count):
    assert poisson_upper_bound(count) == pytest.approx(chi2.ppf(0.95, 2 * count + 2) / 2)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffFile;Label;Clean until (s)\r\na b.ubx;SPOOFED;12,5\r\n;;\r\n",
        'Our flights\n\nlabel, file, clean_until_s\nspoofed, "a b.ubx", 12.5\n# a note\n',
    ],
)
def test_manifest_as_people_save_it(text, tmp_path):
    (tmp_path / "m.csv").write_text(text, newline="")
    [row] = load_manifest(tmp_path / "m.csv")
    assert (row.path, row.label, row.clean_until_s) == (tmp_path / "a b.ubx", "spoofed", 12.5)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a;spofed;1", "line 2: label 'spofed'"),
        ("a;spoofed;soon", "not a number"),
        ("a;spoofed;1,234", "ambiguous"),
        ("a;spoofed;1;2", "more cells"),
        ("", "no recordings"),
    ],
)
def test_bad_manifest(row, cause, tmp_path):
    (tmp_path / "m.csv").write_text(f"file;label;alarm_by_s\n{row}\n")
    with pytest.raises(FixguardError, match=cause):
        load_manifest(tmp_path / "m.csv")


def test_misspelt_deadline_is_not_ignored(tmp_path):
    (tmp_path / "m.csv").write_text("file,label,alarm_by\na,spoofed,5\n")
    with pytest.raises(FixguardError, match="should be 'alarm_by_s'"):
        load_manifest(tmp_path / "m.csv")


def test_corpus(corpus):
    done = fixguard("evaluate", corpus / "MANIFEST.tsv")
    assert done.status == 0, done.out


def test_texbat():
    done = fixguard("evaluate", outside("FIXGUARD_TEXBAT") / "texbat.tsv")
    assert done.status == 0, done.out


def test_demo(tmp_path):
    done = fixguard("demo", "--out", tmp_path)
    assert done.status == 0, done.out
    assert "GPS_SPOOFING_STATE_DETECTED" in done.out
    assert (tmp_path / "model.c").is_file()
