"""RINEX observation files."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixguard.detector import Detector
from fixguard.errors import FixguardError
from fixguard.model_file import load_model
from fixguard.observations import LIGHT_M_S, LOCK_HELD_MS, Band, ReportHas, SignalHas, System
from fixguard.readers import rinex
from fixguard.readers.recording import Damage

L1_M = LIGHT_M_S / 1575.42e6
TYPES = ["C1C", "L1C", "D1C", "S1C"]


def line(text, label):
    return f"{text:60}{label}\n"


def opening(version, kind="O"):
    return line(f"{version:9.2f}{'':11}{kind:20}M", "RINEX VERSION / TYPE")


def types_line(letter, types):
    return line(f"{letter}  {len(types):3} {' '.join(types)}", "SYS / # / OBS TYPES")


def header(version=3.04, extra="", **types):
    listed = "".join(types_line(*pair) for pair in (types or {"G": TYPES}).items())
    return opening(version) + listed + extra + line("", "END OF HEADER")


def fields(values, lli=" "):
    return "".join(" " * 16 if value is None else f"{value:14.3f}{lli} " for value in values)


def epoch(t_s, records, flag=0, lli=" "):
    text = f"> 2024 09 14 23 {int(t_s // 60):02}{t_s % 60:11.7f}  {flag}{len(records):3}\n"
    return text + "".join(f"{name}{fields(v, lli)}".rstrip() + "\n" for name, v in records.items())


def sky(t_s, bias_m=0.0):
    """Without carrier, as from a phone."""
    return {
        f"G{n:02}": [2e7 + n * 1e5 + 100 * n * t_s + bias_m, None, -100 * n / L1_M, 35 + 1.5 * n]
        for n in range(1, 9)
    }


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("rinex") / "log"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        log = rinex.RinexLog(path)
        rows = [
            (report, batch.signals[report["first_signal"] :][: report["signal_count"]])
            for batch in log
            for report in batch.reports
        ]
        return rows, log.damage

    return read


def states(batches):
    detector = Detector(load_model())
    return {event.state for batch in batches for event in detector.observe(batch)}


def test_phone_passing_a_jammer(corpus):
    [path] = corpus.glob("receiver/jammertest-vaara/*.24o")
    assert rinex.is_rinex(path.read_bytes()[:100])
    log = rinex.RinexLog(path)
    batches = list(log)
    assert "degraded" in states(batches)
    assert "spoofed" not in states(batches)
    assert batches[-1].reports["t_us"][-1] / 1e6 == pytest.approx(4760, abs=1)
    assert log.damage == Damage()


@pytest.mark.parametrize(("declared", "alarm"), [(True, False), (False, True)])
def test_common_step_is_the_receivers_only_if_the_epoch_moves_too(declared, alarm, tmp_path):
    text = header()
    for t_s in range(60):
        step_s = 2e-6 * (t_s >= 40)
        text += epoch(t_s + step_s * declared, sky(t_s, step_s * LIGHT_M_S))
    (tmp_path / "log").write_text(text)
    assert ("spoofed" in states(rinex.RinexLog(tmp_path / "log"))) is alarm


@pytest.mark.parametrize("version", [3.02, 3.05, 4.01])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_units_and_bands(read, version, ending):
    text = header(
        version,
        line("  1 R03 -7", "GLONASS SLOT / FRQ #") + line("G   10  1 S2L", "SYS / SCALE FACTOR"),
        G=[*TYPES, "C2W", "S2L"],
        R=TYPES,
        S=TYPES,
        C=["S1I" if version == 3.02 else "S2I"],
    )
    values = [2e7, 1e8, -1000, 45.25]
    records = {"G05": [*values, 2e7, 400], "R03": values, "R04": values, "S23": [0, 0, 0, 30]}
    text += epoch(0, {**records, "C11": [33]})
    [(_, (gps, l2, glonass, unlisted, sbas, beidou))], damage = read(text.replace("\n", ending))
    assert (gps["range_mm"], gps["carrier_mm"]) == (2e10, round(1e11 * L1_M))
    assert (gps["range_rate_mm_s"], gps["cn0_dbhz_q8"]) == (190_294, 45.25 * 256)
    assert (l2["band"], l2["present"], l2["cn0_dbhz_q8"]) == (Band.L2, SignalHas.CN0, 40 * 256)
    assert glonass["carrier_mm"] == pytest.approx(1e11 * LIGHT_M_S / 1598.0625e6, abs=1)
    assert unlisted["present"] == SignalHas.CN0 | SignalHas.RANGE
    assert (sbas["satellite"], sbas["present"]) == (123, SignalHas.CN0)
    assert (beidou["system"], beidou["band"], damage) == (System.BEIDOU, Band.L1, Damage())


def test_version_2_wraps_its_lines(read):
    types = "".join(f"{name:>6}" for name in ["C1", "L1", "D1", "P2", "L2", "S1", "S2"])
    text = opening(2.11) + line(f"{7:6}{types}", "# / TYPES OF OBSERV") + line("", "END OF HEADER")
    names = "".join(f"{' G'[n % 2]}{n:2}" for n in range(1, 13))
    for second in range(2):
        text += f" 99 12 31 23 59{second:11.7f}  0 13{names}\n{'':32}E13\n"
        for n in range(1, 14):
            text += fields([2e7 + n, 1e8, 5, 2e7, None]) + "\n"
            text += ("" if n == 2 else fields([40, 30])) + "\n"
        text += f"{'':28}4  1\n" + line("a remark", "COMMENT")
    rows, damage = read(gzip.compress(text.encode()))
    assert ([report["t_us"] for report, _ in rows], damage) == ([0, 10**6], Damage())
    primary = rows[1][1][rows[1][1]["band"] == Band.L1]
    assert primary["range_mm"].tolist() == [2e10 + 1000 * n for n in range(1, 14)]
    assert primary["system"].tolist() == [System.GPS] * 12 + [System.GALILEO]
    assert (primary["present"] & SignalHas.CN0).tolist() == [1, 0] + [1] * 11
    assert len(rows[1][1]) == 25


def test_events_and_slips(read):
    one = {"G01": [2e7, 1e8, 5, 40]}
    text = header() + epoch(0, one, lli="2") + epoch(0, one, flag=6) + epoch(1, one, 1, "1")
    text += f">{'':30}4  1\n" + types_line("G", ["S1C"]) + epoch(2, {"G01": [33]})
    text += f">{'':30}3  0\n" + epoch(3, {}) + header() + epoch(4, one)
    rows, damage = read(text)
    assert [bool(r["present"] & ReportHas.TIME_BREAK) for r, _ in rows] == [0, 1, 0, 1, 0]
    assert [signals["lock_ms"][0] for _, signals in rows[:2]] == [LOCK_HELD_MS, 0]
    assert [(s["cn0_dbhz_q8"] // 256).tolist() for _, s in rows[2:]] == [[33], [], [40]]
    assert (rows[3][0]["listed_systems"], damage) == (1, Damage())


def test_end_of_the_week_is_seamless(read):
    text = epoch(3599, sky(0)) + epoch(0, sky(1)).replace("14 23", "15 00")
    rows, _ = read(header() + text)
    assert [(report["t_us"], report["present"]) for report, _ in rows] == [(0, 0), (10**6, 0)]


def test_strength_in_another_unit_is_not_silence(read):
    [(report, signals)], _ = read(
        header(extra=line("V", "SIGNAL STRENGTH UNIT")) + epoch(0, sky(0))
    )
    assert report["listed_systems"] == 0
    assert not (signals["present"] & SignalHas.CN0).any()


def test_truncated_number_is_not_a_small_one(read):
    rows, damage = read(header() + epoch(0, sky(0)) + epoch(1, sky(1))[:-6])
    assert [len(signals) for _, signals in rows] == [8, 7]
    assert (rows[1][0]["listed_systems"], damage.places) == (0, 1)


@given(st.integers(0, 3000), st.integers(1, 400), st.binary(max_size=30))
def test_damage_costs_only_the_epochs_that_it_touches(read, at, lost, junk):
    body = "".join(epoch(t_s, sky(t_s)) for t_s in range(10)).encode()
    rows, _ = read(header().encode() + body[:at] + junk + body[at + lost :])
    assert sum(len(signals) == 8 and report["listed_systems"] for report, signals in rows) >= 8


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (opening(3.04, "N") + line("", "END OF HEADER"), "navigation"),
        (line("3.0", "CRINEX VERS   / TYPE") + header(), "Hatanaka"),
        (header()[:-30], "no end"),
        (header(5), "version 2, 3 or 4"),
        (opening(3.04) + line("", "END OF HEADER"), "no observation types"),
        (header(extra=line("G  ten", "SYS / SCALE FACTOR")), "damaged"),
    ],
)
def test_unusable_files_are_explained(read, text, cause):
    assert rinex.is_rinex(text.encode())
    with pytest.raises(FixguardError, match=cause):
        read(text)


@given(st.integers(0, 400), st.binary(min_size=1, max_size=8))
def test_damaged_header_never_gives_a_traceback(read, at, junk):
    data = (header(G=TYPES, R=TYPES) + epoch(0, sky(0))).encode()
    try:
        read(data[:at] + junk + data[at + len(junk) :])
    except FixguardError:
        return
