"""The firmware's C under ASan and UBSan, on flights and on arbitrary input."""

import lzma
import math
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conftest import ROOT, SANITIZERS
from core_cost import SKIES, epochs
from fixguard.detector import Detector
from fixguard.observations import REPORT, SIGNAL
from fixguard.readers.receiver import ReceiverStream
from fixguard_codegen.toolchain import WARNINGS
from flights import Flight, ubx

INDICES = {"signal_count", "first_signal"}
# Header size, where the count of records is, and record size.
MESSAGES = {
    0x0103: (16, None, 0),
    0x0106: (52, None, 0),
    0x0107: (92, None, 0),
    0x0122: (20, None, 0),
    0x0130: (8, 4, 12),
    0x0135: (8, 5, 12),
    0x0143: (8, 5, 16),
    0x0210: (8, 6, 24),
    0x0215: (16, 11, 32),
    0x0A09: (60, None, 0),
    0x0A38: (4, 1, 24),
    0x2709: (12, None, 0),
}


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    program = tmp_path_factory.mktemp("c") / "replay"
    folders = [ROOT / "firmware/core", ROOT / "firmware/ubx"]
    sources = [source for folder in folders for source in folder.glob("*.c")]
    flags = [*WARNINGS, "-pedantic", *SANITIZERS, "-DFG_PORTABLE", *(f"-I{f}" for f in folders)]
    subprocess.run(["cc", *flags, ROOT / "tests/c/replay.c", *sources, "-o", program], check=True)

    def run(mode, data):
        done = subprocess.run([program, mode], input=data, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr.decode()
        return [list(map(int, line.split())) for line in done.stdout.splitlines()]

    return run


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


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_any_payload_behind_a_good_checksum(replay, seed):
    rng = np.random.default_rng(seed)
    frames = []
    for number in range(400):
        kind = int(rng.choice(list(MESSAGES)))
        header, count_at, size = MESSAGES[kind]
        count = int(rng.integers(0, 40))
        payload = edgy(rng, header + count * size, np.uint8)
        if count_at:
            payload[count_at] = count
        if rng.random() < 0.9:
            stamp = np.float64(number / 10) if kind == 0x0215 else np.uint32(number * 100)
            payload[: stamp.nbytes * (header > 4)] = np.frombuffer(stamp, np.uint8)[
                : header // 5 * 8
            ]
        frames.append(ubx(kind, payload.tobytes()[: rng.choice([9999, 9999, rng.integers(30)])]))
    data = b"".join(frames)
    windows = replay("bytes", data[: len(data) - int(rng.integers(0, 20))])
    assert windows
    assert_ordered(windows)


@settings(max_examples=40)
@given(st.sampled_from(SKIES), st.integers(0, 2**32), st.sampled_from([0.001, 0.03, 0.5, 1]))
def test_any_value_in_any_field(replay, sky, seed, share):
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
    windows = replay("records", bytes(data))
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
