"""A scenario as a recording on disk or in a pipe, with its labels and truth beside it."""

import io
import json
import math
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np

from fixguard.errors import FixguardError
from fixguard.files import check_room, replacing, write_atomically
from fixguard.manifest import Label, Row, save_manifest
from fixguard.observations import L1_HZ, Batch
from fixguard.readers import OBSERVATIONS, ReceiverLog, open_recording
from fixguard.readers.gnss_sdr import RECORD
from fixguard.readers.receiver import ReceiverStream
from fixguard_hil import dumps, frames
from fixguard_hil.arrivals import STEP_S, Arrivals
from fixguard_hil.correlators import Simulator
from fixguard_hil.gps.earth import to_geodetic
from fixguard_hil.propagation import propagate
from fixguard_hil.receiver.capture import Capture, open_capture
from fixguard_hil.scenario import Attack, Scenario
from fixguard_hil.scenario_file import EVENTS
from fixguard_hil.synthesis import Synthesiser
from fixguard_hil.ublox.messages import render_ubx

LABELS = "labels.tsv"
TRUTH = "truth.tsv"
STANDARD_OUTPUT = Path("-")
TRUTH_HEADER = (
    "t_s lat_deg lon_deg height_m clock_m false_east_m false_north_m false_up_m false_clock_m"
).replace(" ", "\t")
TRUTH_STEPS = 10
UBX_BYTES_S = 6000  # At most.
EVIDENT_S = 3  # Two windows running, and the rest of the one in which it began.


class Form(StrEnum):
    IQ = "iq"
    TAPS = "taps"
    DUMPS = "dumps"
    UBX = "ubx"


@dataclass(frozen=True)
class Stream:
    arrivals: Arrivals
    size_bytes: int  # At most.
    chunks: Iterable[bytes | memoryview]


def stream(scenario: Scenario, seed: int, form: Form) -> Stream:
    """Any form but dumps, which are several files. Nothing is rendered until it is read."""
    if form is Form.IQ:
        receiver, rng = scenario.receiver, np.random.default_rng(seed)
        arrivals = propagate(scenario, rng)
        count = round(scenario.duration_s * receiver.sample_rate_hz)
        blocks = Synthesiser(arrivals, receiver, count, int(rng.integers(2**62)))
        return Stream(arrivals, 4 * count, (block.data for block in blocks))
    if form is Form.UBX:
        simulator = Simulator(scenario.for_ublox(), seed)
        size_bytes = math.ceil(scenario.duration_s) * UBX_BYTES_S
        return Stream(simulator.arrivals, size_bytes, render_ubx(simulator))
    simulator = Simulator(scenario, seed)
    size_bytes = frames.size_bytes(scenario.duration_s, simulator.channels)
    return Stream(simulator.arrivals, size_bytes, map(frames.encode, simulator))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes | memoryview]) -> None:
        self._chunks = (memoryview(chunk).cast("B") for chunk in chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or next(self._chunks, self._rest)
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def as_capture(scenario: Scenario, seed: int) -> Capture:
    """Its I/Q for the replay receiver, made as it is read."""
    samples = io.BufferedReader(_Chunks(stream(scenario, seed, Form.IQ).chunks))
    return open_capture(samples, "ci16_le", scenario.receiver.sample_rate_hz)


def batches(scenario: Scenario, seed: int, form: Form) -> Iterator[Batch]:
    """What the detector would read from the recording, in any form but I/Q."""
    if form is Form.DUMPS:
        with tempfile.TemporaryDirectory() as folder:
            for number, records in enumerate(dumps.render(scenario, seed)):
                records.tofile(Path(folder) / f"trk_ch{number}.dat")
            yield from open_recording(Path(folder))
    else:
        yield from ReceiverLog(map(bytes, stream(scenario, seed, form).chunks), ReceiverStream())


def label_row(scenario: Scenario, path: Path) -> Row:
    attack = scenario.attack
    if attack is None:
        return Row(path, Label(scenario.label), "simulated")
    by_s = max(attack.moved_s if attack.jumps else attack.evident_s + EVIDENT_S, 0)
    return Row(
        path,
        Label.SPOOFED,
        attack.name,
        max(attack.start_s, 0),
        by_s if by_s < scenario.duration_s else None,
    )


def _truth(scenario: Scenario, arrivals: Arrivals) -> bytes:
    every = slice(0, int(scenario.duration_s / STEP_S) + 1, TRUTH_STEPS)
    ecef_m = arrivals.sky.site_m + arrivals.track_m[every] @ arrivals.sky.axes
    places = np.array([to_geodetic(*place) for place in ecef_m.tolist()])
    places[:, :2] = np.degrees(places[:, :2])
    columns = [arrivals.t_s[every], places, arrivals.clock_m[every], arrivals.false_m[every]]
    text = io.BytesIO()
    formats = ["%.2f", "%.8f", "%.8f", *["%.3f"] * 6]
    np.savetxt(text, np.column_stack(columns), formats, "\t", header=TRUTH_HEADER, comments="")
    return text.getvalue()


def _sigmf_meta(scenario: Scenario, seed: int) -> bytes:
    rate_hz = scenario.receiver.sample_rate_hz
    names = {kind: name for name, kind in EVENTS.items()}
    annotations = []
    for event in sorted(scenario.events, key=lambda event: event.start_s):
        first_s = max(event.start_s, 0)
        end_s = min(event.start_s + getattr(event, "duration_s", math.inf), scenario.duration_s)
        if first_s < end_s:
            label = f"spoofed: {event.name}" if isinstance(event, Attack) else names[type(event)]
            first, end = round(first_s * rate_hz), round(end_s * rate_hz)
            annotations.append(
                {"core:sample_start": first, "core:sample_count": end - first, "core:label": label}
            )
    place = [scenario.longitude_deg, scenario.latitude_deg, scenario.height_m]
    meta = {
        "global": {
            "core:datatype": "ci16_le",
            "core:version": "1.2.0",
            "core:sample_rate": rate_hz,
            "core:recorder": "fixguard simulate",
            "core:description": f"Simulated GPS L1 C/A, {scenario.label}, seed {seed}",
            "core:geolocation": {"type": "Point", "coordinates": place},
        },
        "captures": [{"core:sample_start": 0, "core:frequency": L1_HZ}],
        "annotations": annotations,
    }
    return json.dumps(meta, indent=2).encode() + b"\n"


def _is_truth(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as table:
        return table.read(len(TRUTH_HEADER)) == TRUTH_HEADER.encode()


def spare(paths: Iterable[Path], truths: Iterable[Path]) -> None:
    """Only what was simulated before may be replaced, as one of `truths` shows.

    Labels would not show it: users write their own for real recordings.
    """
    simulated = any(map(_is_truth, truths))
    for path in paths:
        if path.is_dir():
            raise FixguardError(f"{path} is a folder")
        if path.is_file() and path.stat().st_size and not simulated:
            raise FixguardError(f"{path} exists, and fixguard did not simulate it")


def is_pipe(path: Path) -> bool:
    return path == STANDARD_OUTPUT or path.is_fifo() or path.is_char_device()


def _pour(source: Stream, path: Path, on_progress: Callable[[float], None]) -> None:
    if path == STANDARD_OUTPUT:
        sys.stdout.buffer.writelines(source.chunks)
        return
    if not is_pipe(path):
        check_room(path, source.size_bytes)
    # It can be made again from its seed, so it need not wait for the disk.
    with replacing(path, durable=False) as out:
        written_bytes = 0
        for chunk in source.chunks:
            written_bytes += out.write(chunk)
            on_progress(written_bytes / source.size_bytes)


def _write_dumps(scenario: Scenario, seed: int, folder: Path) -> tuple[Arrivals, list[Path]]:
    receiver = scenario.receiver
    records = scenario.duration_s * receiver.record_hz * receiver.channels
    check_room(folder / LABELS, round(records * RECORD.itemsize))
    rng = np.random.default_rng(seed)
    arrivals = propagate(scenario, rng)
    paths = []
    for number, channel in enumerate(dumps.track(arrivals, receiver, rng)):
        paths.append(folder / f"trk_ch{number}.dat")
        write_atomically(paths[-1], channel.tobytes(), durable=False)
    return arrivals, paths


def simulate(
    scenario: Scenario,
    seed: int,
    out: Path,
    form: Form = Form.TAPS,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Row:
    """Correlators go in the folder `out`, unless it ends in .fgo. A pipe gets the data alone."""
    if is_pipe(out):
        if form is Form.DUMPS:
            raise FixguardError("GNSS-SDR's dumps are several files, and cannot go to a pipe")
        _pour(stream(scenario, seed, form), out, on_progress)
        return label_row(scenario, out)
    in_folder = form is Form.DUMPS or (form is Form.TAPS and out.suffix != ".fgo")
    if in_folder and out.is_file():
        raise FixguardError(f"{out} is a file, and correlators go in a folder or a .fgo file")
    if not in_folder and not out.name:
        raise FixguardError(f"{out} is a folder")
    if in_folder:
        data, labels, truth = out / OBSERVATIONS, out / LABELS, out / TRUTH
        earlier = [*out.glob("trk_ch*.dat"), *out.glob(OBSERVATIONS)]
    else:
        stem = str(out.with_suffix("") if out.suffix.startswith(".sigmf") else out)
        data = Path(f"{stem}.sigmf-data") if form is Form.IQ else out
        labels, truth = Path(f"{stem}.{LABELS}"), Path(f"{stem}.{TRUTH}")
        earlier = [data, data.with_suffix(".sigmf-meta")] if form is Form.IQ else [data]
    spare([*earlier, labels, truth], [truth])

    if form is Form.DUMPS:
        arrivals, written = _write_dumps(scenario, seed, out)
    else:
        source = stream(scenario, seed, form)
        _pour(source, data, on_progress)
        arrivals, written = source.arrivals, [data]
    if form is Form.IQ:
        write_atomically(data.with_suffix(".sigmf-meta"), _sigmf_meta(scenario, seed))
    for path in set(earlier) - set(written) if in_folder else ():
        path.unlink()
    row = label_row(scenario, out if in_folder else data)
    write_atomically(truth, _truth(scenario, arrivals), durable=False)
    save_manifest([row], labels)
    return row
