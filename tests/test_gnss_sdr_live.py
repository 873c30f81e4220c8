"""A running GNSS-SDR: its growing dumps, and its UDP monitors."""

import os
import select
import struct
from functools import cache
from itertools import groupby
from operator import itemgetter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fixguard.detector import Detector
from fixguard.model_file import load_model
from fixguard.observations import ReportHas, SignalHas
from fixguard.readers.gnss_sdr import (
    SAMPLES,
    DumpStream,
    TrackingDumps,
    find_record_size,
    infer_sample_rate_hz,
)
from fixguard.readers.gnss_sdr_live import PIECE_BYTES, LiveDumps, frame
from fixguard.readers.gnss_sdr_monitor import MonitorStream, is_monitor_capture
from fixguard.readers.recording import Damage
from fixguard_companion.dump_follower import DumpFollower
from fixguard_hil.dumps import render
from fixguard_hil.scenario import Scenario

VERSIONS = ["0.0.17", "0.0.21"]


@pytest.fixture(scope="module")
def dumps():
    return [records.tobytes() for records in render(Scenario(25), 0)]


def flushes(dumps):
    """Time, channel and bytes of each piece, in the order in which GNSS-SDR writes them."""
    size = find_record_size(dumps[0][:PIECE_BYTES])
    channels = [DumpStream(size).feed(dump) for dump in dumps]
    rate_hz = infer_sample_rate_hz(channels)
    pieces = []
    for number, (dump, records) in enumerate(zip(dumps, channels, strict=True)):
        for at in range(0, len(dump), PIECE_BYTES):
            samples = records[SAMPLES][min((at + PIECE_BYTES) // size, len(records) - 1)]
            pieces.append((samples / rate_hz, number, at, dump[at : at + PIECE_BYTES]))
    return [(t_s, number, piece) for t_s, number, _, piece in sorted(pieces)]


def play(stream, pieces, start_s=0, timed=True):
    """Yields the host's time with each batch."""
    for t_s, number, piece in pieces:
        host_us = round((start_s + t_s) * 1e6) if timed else -1
        for batch in stream.feed(frame(number, piece), host_us=host_us):
            yield start_s + t_s, batch


def judge(batches):
    detector = Detector(load_model())
    events = [event for batch in batches for event in detector.observe(batch)]
    return [(event.t_s, event.state) for event in events + detector.end_stream()]


def states(batches):
    return {state for _, state in judge(batches)}


def in_pieces(stream, data, piece):
    batches = [b for at in range(0, len(data), piece) for b in stream.feed(data[at : at + piece])]
    return batches + list(stream.feed(b"", last=True))


def column(batches, name):
    return np.concatenate([batch.reports[name] for batch in batches])


def count(batches):
    return sum(len(batch.signals) for batch in batches)


@pytest.mark.parametrize("number", range(1, 9))
def test_same_verdicts_as_the_file_reader(corpus, number):
    folder = corpus / "correlator" / f"rec{number:02}"
    stream = LiveDumps()
    pieces = flushes([path.read_bytes() for path in sorted(folder.glob("*.dat"))])
    batches = [batch for _, batch in play(stream, pieces)] + list(stream.feed(b"", last=True))
    # Each reader picks its own integer scale, which can move a further reason by one window.
    live, stored = (
        [next(run) for _, run in groupby(judge(source), itemgetter(1))]
        for source in (batches, TrackingDumps(folder))
    )
    assert live == stored
    assert stream.format == "gnss-sdr"


@cache
def short_frames():
    dumps = [records.tobytes() for records in render(Scenario(8), 0)[:4]]
    return [frame(number, data) for _, number, data in flushes(dumps)]


@settings(max_examples=15)
@given(st.integers(50, 30_000), st.binary(max_size=40))
def test_frames_cut_anywhere_with_junk_between(piece, junk):
    frames = short_frames()
    stream = LiveDumps()
    batches = in_pieces(stream, b"".join([*frames[:5], junk, *frames[5:]]), piece)
    whole = count(in_pieces(LiveDumps(), b"".join(frames), 1 << 20))
    assert count(batches) + stream.late_signals == whole > 1000
    assert stream.late_signals < 85  # Only from the first piece of a channel that starts late.
    assert (np.diff(column(batches, "t_us")) > 0).all()
    assert stream.damage == Damage(len(junk), bool(junk))


@given(st.lists(st.tuples(st.integers(0, 3), st.binary(max_size=900))))
def test_files_that_are_not_dumps_give_nothing(pieces):
    stream = LiveDumps()
    assert not in_pieces(stream, b"".join(frame(*piece) for piece in pieces), 100)
    assert stream.format is None


@pytest.mark.parametrize("timed", [True, False])
def test_dead_channel_does_not_stall_the_rest(dumps, timed):
    pieces = [piece for piece in flushes(dumps) if piece[1] != 3 or piece[0] < 10]
    *_, (host_s, batch) = play(LiveDumps(), pieces, timed=timed)
    assert host_s - batch.reports["t_us"][-1] / 1e6 < 2


def test_what_is_held_comes_out_when_every_channel_falls_silent(dumps):
    stream = LiveDumps()
    pieces = flushes(dumps)[: 4 * len(dumps) + 1]
    list(play(stream, pieces))
    [batch] = stream.feed(b"", host_us=round((pieces[-1][0] + 3) * 1e6))
    assert batch.reports["t_us"][-1] / 1e6 == pytest.approx(pieces[-1][0], abs=0.05)


@pytest.mark.parametrize("renamed", [0, 20])
def test_restart_of_the_sample_count(dumps, renamed):
    stream, pieces = LiveDumps(), flushes(dumps)
    again = [(t_s, number + renamed, piece) for t_s, number, piece in pieces]
    batches = [batch for _, batch in [*play(stream, pieces), *play(stream, again, 30)]]
    t_us = column(batches, "t_us")
    assert (np.diff(t_us) > 0).all()
    assert t_us[-1] / 1e6 == pytest.approx(55, abs=2)
    assert np.count_nonzero(column(batches, "present") & ReportHas.TIME_BREAK) == 1
    assert states(batches) <= {"unknown", "trusted"}
    assert judge(batches)[-1][1] == "trusted"


class Following:
    def __init__(self, folder):
        self.link = DumpFollower(folder)
        self.now_s = 0

    def poll(self):
        """Twice, since a dump is read at the poll after the one that finds it."""
        self.now_s += 2
        return self.link.poll(self.now_s - 1) + self.link.poll(self.now_s)


@pytest.fixture
def follower(tmp_path):
    following = Following(tmp_path)
    yield following
    following.link.close()


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def test_old_dumps_are_not_live(follower, tmp_path):
    (tmp_path / "trk0.dat").write_bytes(bytes(100))
    assert follower.poll() == b""
    (tmp_path / "trk1.dat").write_bytes(bytes(864_000))
    assert follower.poll() == b""
    append(tmp_path / "trk1.dat", b"new")
    assert follower.poll() == frame(1, b"new")


def test_dump_that_is_truncated_replaced_and_removed(follower, tmp_path):
    path = tmp_path / "trk0.dat"
    path.write_bytes(b"first ")
    follower.poll()
    append(path, b"run")
    assert follower.poll() == frame(0, b"first run")
    for restart in [lambda: os.truncate(path, 0), lambda: (path.unlink(), path.touch())]:
        restart()
        assert follower.poll() == frame(0, b"")
        append(path, b"again")
        assert follower.poll() == frame(0, b"again")
    path.unlink()
    assert follower.poll() == frame(0, b"")


def test_fifo_whose_writer_comes_and_goes(follower, tmp_path):
    os.mkfifo(tmp_path / "trk0.dat")
    os.mkfifo(tmp_path / "samples.dat")
    for _ in range(2):
        assert follower.poll() == b""
        assert not select.select(follower.link.waits_on, [], [], 0)[0]
        writer = os.open(tmp_path / "trk0.dat", os.O_WRONLY | os.O_NONBLOCK)
        assert follower.poll() == b""
        os.write(writer, b"data")
        assert select.select(follower.link.waits_on, [], [], 0)[0]
        os.close(writer)
        assert follower.poll() == frame(0, b"data") + frame(0, b"")
    with pytest.raises(OSError, match="No such device"):  # Nobody reads it.
        os.open(tmp_path / "samples.dat", os.O_WRONLY | os.O_NONBLOCK)


def test_from_a_folder_that_appears_later_to_a_verdict(dumps, tmp_path):
    folder = tmp_path / "dumps"
    link, stream, batches = DumpFollower(folder), LiveDumps(), []
    assert link.poll(0) == b""
    assert link.problem == "No such file or directory"
    folder.mkdir()
    for t_s, number, piece in flushes(dumps):
        append(folder / f"trk_ch{number}.dat", piece)
        batches += stream.feed(link.poll(t_s), host_us=round(t_s * 1e6))
    link.close()
    assert (link.problem, stream.damage) == (None, Damage())
    assert judge(batches)[-1][1] == "trusted"


def datagrams(path):
    data, at, found = path.read_bytes(), 0, []
    while at < len(data):
        end = at + 4 + struct.unpack_from("<I", data, at)[0]
        found.append(data[at:end])
        at = end
    return found


def one_port(folder, *kinds):
    """Each kind starts at its own time, and all end together, 32 s in."""
    spans_s = {"0.0.17": {"Monitor": 26, "PVT": 8}, "0.0.21": {"Monitor": 8, "PVT": 6.5}}
    timed = []
    for kind in kinds:
        found = datagrams(folder / f"{kind}.udp")
        times_s = np.linspace(32 - spans_s[folder.name].get(kind, 32), 32, len(found))
        timed += zip(times_s, found, strict=True)
    return b"".join(datagram for _, datagram in sorted(timed))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "kinds",
    ["Monitor", "PVT", "Monitor PVT", "TrackingMonitor Monitor PVT NavDataMonitor"],
)
def test_clean_monitors_raise_no_doubt(corpus, version, kinds):
    data = one_port(corpus / "gnss-sdr-formats" / version, *kinds.split())
    stream = MonitorStream()
    seen = states(stream.feed(data, last=True))
    assert seen <= {"unknown", "trusted"}
    assert "trusted" in seen or kinds == "PVT"
    assert (stream.format, stream.damage) == ("gnss-sdr-monitor", Damage())


def test_captures_are_recognised(corpus):
    for path in (corpus / "gnss-sdr-formats").glob("*/*"):
        assert is_monitor_capture(path.read_bytes()[:4096]) == (path.suffix == ".udp"), path


@pytest.mark.parametrize("version", VERSIONS)
def test_tracking_monitor_agrees_with_the_dump(corpus, version):
    folder = corpus / "gnss-sdr-formats" / version
    dump = (folder / "trk_ch0.dat").read_bytes()
    framed = b"".join(frame(0, piece) for _, _, piece in flushes([dump]))
    last = []
    for stream, data in [
        (LiveDumps(), framed),
        (MonitorStream(), one_port(folder, "TrackingMonitor")),
    ]:
        rows = [
            (report["t_us"], batch.signals[report["first_signal"]])
            for batch in stream.feed(data, last=True)
            for report in batch.reports
        ]
        last.append([signal for _, signal in rows if signal["satellite"] == 10][-20:])
    dumped, monitored = last
    assert not monitored[0]["present"] & SignalHas.CORRELATORS
    assert monitored[0]["range_rate_mm_s"] == pytest.approx(-1620 * 190.3, rel=0.01)
    twin = min(dumped, key=lambda signal: abs(signal["carrier_mm"] - monitored[10]["carrier_mm"]))
    for name in ["range_mm", "carrier_mm", "cn0_dbhz_q8"]:
        assert abs(int(twin[name]) - int(monitored[10][name])) <= 5


def test_fixes_are_where_the_simulation_stood(corpus):
    [batch] = MonitorStream().feed((corpus / "gnss-sdr-formats/0.0.21/PVT.udp").read_bytes())
    x_m, y_m, _ = batch.reports["position"].mean(axis=0) / 100
    assert np.degrees(np.arctan2(y_m, x_m)) == pytest.approx(120.032669, abs=1e-4)


def test_repeats_count_once(corpus):
    found = datagrams(corpus / "gnss-sdr-formats/0.0.17/TrackingMonitor_duplicates.udp")
    distinct = b"".join(dict.fromkeys(found))
    once = count(MonitorStream().feed(distinct))
    assert count(MonitorStream().feed(b"".join(found))) == once > 0


def test_monitor_restart_is_not_an_attack(corpus):
    data = (corpus / "gnss-sdr-formats/0.0.21/TrackingMonitor.udp").read_bytes()
    batches = list(MonitorStream().feed(data * 2))
    assert column(batches, "t_us")[-1] / 1e6 == pytest.approx(63.5, abs=0.5)
    assert states(batches) <= {"unknown", "trusted"}


def observable(samples, doubles=(45, 1000, 5, 0.5)):
    body = b"\x0a\x01G\x12\x021C\x18\x05\x50\x64\x88\x01" + bytes([samples]) + b"\x90\x01\x01"
    for tag, value in zip([b"\x69", b"\x71", b"\x79", b"\x81\x01"], doubles, strict=True):
        body += tag + struct.pack("<d", value)
    return struct.pack("<IBB", len(body) + 2, 10, len(body)) + body


@given(st.integers(1, 200), st.binary(max_size=60))
def test_datagrams_cut_anywhere_with_junk_between(piece, junk):
    foreign = struct.pack("<I", len(junk) + 1) + b"\xff" + junk
    stream = MonitorStream()
    batches = in_pieces(stream, observable(2) + foreign + observable(4) + observable(6), piece)
    assert column(batches, "t_us").tolist() == [0, 20_000, 40_000]
    assert stream.damage == Damage(len(foreign), 1)


@given(st.lists(st.floats(), min_size=14, max_size=14))
def test_any_numbers_in_a_datagram(values):
    fix = b"\x08\x01\xa8\x01\x05" + b"".join(
        struct.pack("<Bd", number << 3 | 1, value) for number, value in enumerate(values[4:], 3)
    )
    data = observable(2, values[:4]) + struct.pack("<I", len(fix)) + fix
    assert count(MonitorStream().feed(data)) == 1
