"""The firmware's C under ASan and UBSan, on flights and on arbitrary input."""

import json
import lzma
import math
import subprocess
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conftest import ROOT
from core_cost import SKIES, epochs
from fixguard._core import lib
from fixguard.detector import Detector
from fixguard.model_file import load_model
from fixguard.observations import REPORT, SIGNAL
from fixguard.readers.receiver import ReceiverStream
from fixguard_codegen.firmware.library import write_sources
from fixguard_hil.scenario_file import load_scenario
from fixguard_hil.simulate import Form, stream
from flights import Flight, nmea, ubx
from fuzz_guard import MESSAGES
from guards import host_program

INDICES = {"signal_count", "first_signal"}
CORE = [ROOT / "firmware/core", ROOT / "firmware/ubx"]


def run(program, mode, data):
    done = subprocess.run([program, mode], input=data, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode()
    return [list(map(int, line.split())) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def replay():
    return partial(run, host_program("replay"))


def assert_ordered(windows):
    times_us = [window[0] for window in windows]
    assert times_us == sorted(times_us)


def test_sanitized_build_gives_pythons_features(replay):
    flight = Flight(5).cruise(30)
    flight.code_drift_m_s = 1.0
    data = flight.cruise(15).data
    expected = []
    detector = Detector(None, lambda _, values: expected.append(values.tolist()))
    for batch in ReceiverStream().feed(data):
        detector.observe(batch)
    detector.end_stream()
    windows = replay("bytes", data)
    assert [window[2:] for window in windows] == expected
    assert windows[-1][1] == 4


def test_recorded_attack(replay, corpus):
    path = corpus / "receiver/jammertest-vaara/ublox_2024-09-12T101914.ubx.xz"
    assert replay("bytes", lzma.decompress(path.read_bytes()))[-1][1] == 4


def edgy(rng, shape, dtype):
    """Small numbers, random ones and the type's own limits."""
    limits = np.iinfo(dtype)
    kinds = [
        rng.integers(0, 8, shape, dtype),
        rng.integers(limits.min, limits.max, shape, dtype, endpoint=True),
        np.full(shape, limits.min, dtype),
        np.full(shape, limits.max, dtype),
    ]
    return np.choose(rng.integers(0, 4, shape), kinds)


def any_payloads(seed):
    rng = np.random.default_rng(seed)
    frames = []
    for number in range(400):
        kind = int(rng.choice(list(MESSAGES)))
        header, count_at, size = MESSAGES[kind]
        count = int(rng.integers(0, 40))
        payload = edgy(rng, header + count * size, np.uint8)
        if count_at:
            payload[count_at] = count
        if kind == lib.FG_UBX_EPOCH:
            payload[4] = lib.FG_UBX_EPOCH_VERSION
        if rng.random() < 0.9:
            stamp = np.float64(number / 10) if kind == 0x0215 else np.uint32(number * 100)
            payload[: stamp.nbytes * (header > 4)] = np.frombuffer(stamp, np.uint8)[
                : header // 5 * 8
            ]
        frames.append(ubx(kind, payload.tobytes()[: rng.choice([9999, 9999, rng.integers(30)])]))
    data = b"".join(frames)
    return data[: len(data) - int(rng.integers(0, 20))]


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_any_payload_behind_a_good_checksum(replay, seed):
    windows = replay("bytes", any_payloads(seed))
    assert windows
    assert_ordered(windows)


def any_values(sky, seed, share):
    """Starts from a steady sky, so that the extremes meet baselines that have matured."""
    rng = np.random.default_rng(seed)
    fields = [name for name in REPORT.names + SIGNAL.names if rng.random() < 0.4]
    data = bytearray()
    for number, batch in enumerate(epochs(sky)):
        for records in (batch.reports, batch.signals):
            for name in sorted(set(fields) & set(records.dtype.names) - INDICES):
                column = records[name]
                values = edgy(rng, column.shape, column.dtype)
                values = values % (2**40) if name == "t_us" else values
                spoil = (rng.random(column.shape) < share) & (number > 380)
                column[spoil] = values[spoil]
            data += records.tobytes()
    return bytes(data)


@settings(max_examples=40)
@given(st.sampled_from(SKIES), st.integers(0, 2**32), st.sampled_from([0.001, 0.03, 0.5, 1]))
def test_any_value_in_any_field(replay, sky, seed, share):
    windows = replay("records", any_values(sky, seed, share))
    assert len(windows) >= 19
    assert_ordered(windows)


@settings(max_examples=40)
@given(st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=255))
def test_integer_helpers(replay, numbers):
    rows = replay("math", " ".join(map(str, numbers)).encode())
    shorts = [number % 65536 - 32768 for number in numbers]
    for at, (db_q8, root, power_q8, median, middle) in enumerate(rows):
        assert db_q8 / 256 == pytest.approx(20 * math.log10(max(numbers[at], 1)), abs=0.06)
        assert root == math.isqrt(numbers[at])
        power = 10 ** (min(max(shorts[at] / 256, -40), 40) / 10)
        assert power_q8 == pytest.approx(power * 256, rel=0.006, abs=1.5)
        assert median == sorted(shorts[: at + 1])[at // 2]
        assert middle == math.trunc(np.median(shorts[: at + 1]))
    assert len(rows) == len(numbers)


def test_line_coverage_of_the_core(tmp_path):
    """By these inputs alone; the other tests reach more."""
    sources = [source for folder in CORE for source in folder.glob("*.c")]
    flags = ["--coverage", "-DFG_PORTABLE", *(f"-I{folder}" for folder in CORE)]
    subprocess.run(["cc", *flags, ROOT / "tests/c/replay.c", *sources], cwd=tmp_path, check=True)
    replay = partial(run, tmp_path / "a.out")
    for form in (Form.TAPS, Form.UBX):
        replay("bytes", b"".join(stream(load_scenario("jam-then-spoof"), 1, form).chunks))
    flight = Flight(5, week_s=604_790).cruise(30).cruise(20, logged=False).cruise(20)
    flight.week_s, flight.agc = 100, 2000
    flight.cn0_dbhz -= 8
    text = b"# A comment\n" + nmea("GPGGA,") + b"$GP\n\xd3\x00\x00\x47\xea\x4b"
    replay("bytes", text + flight.cruise(130).cruise(400, logged=False).cruise(5).data)
    for seed, sky in enumerate(SKIES):
        replay("bytes", any_payloads(seed))
        replay("records", any_values(sky, seed, 0.03))
    command = ["gcov", "--json-format", "--stdout", *tmp_path.glob("*fg_*.gcda")]
    missed, count = [], 0
    for report in subprocess.run(command, capture_output=True, check=True).stdout.splitlines():
        for file in (f for f in json.loads(report)["files"] if f["file"].endswith(".c")):
            count += len(file["lines"])
            name = file["file"].rpartition("/")[2]
            missed += [
                f"{name}:{line['line_number']}" for line in file["lines"] if not line["count"]
            ]
    print(f"{count - len(missed)} of {count} lines; missed: {' '.join(missed)}")
    assert len(missed) <= 0.05 * count > 50


def test_cppcheck_finds_nothing(tmp_path):
    write_sources(load_model(), tmp_path, parts=())
    folders = [path for path in (ROOT / "firmware").iterdir() if path.is_dir()]
    command = ["cppcheck", "--enable=warning,style,performance,portability", "--std=c99", "--quiet"]
    command += ["--error-exitcode=1", "-DFG_CRYSTAL_MHZ=8U", "--platform=unix32"]
    command += [f"-I{folder}" for folder in (*folders, tmp_path)]
    sources = [source for folder in folders for source in folder.glob("*.c")]
    done = subprocess.run([*command, *sources], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
