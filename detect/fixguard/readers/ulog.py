"""PX4's ULog files, through pyulog."""

import contextlib
import heapq
import io
import math
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pyulog import ULog

from fixguard.errors import FixguardError
from fixguard.motion.samples import (
    PX4,
    Airspeed,
    Armed,
    Attitude,
    Fix,
    Flow,
    GnssTime,
    Imu,
    Mode,
    Pressure,
    Sample,
    Vision,
)
from fixguard.observations import Batch, ReportHas, put
from fixguard.readers.autopilot import Collector
from fixguard.readers.recording import CHUNK_BYTES, Recording, is_packed

Column = NDArray[np.float64]

MAX_FILE_BYTES = 2 << 30  # pyulog holds the topics that we use in memory.
BLOCK_ROWS = 4096
HEADER_BYTES = 16
MAX_LAST_STEP_S = 3600.0
ARMED = 2
FLAG_STATES = 3  # Unknown, clear, warning, critical: PX4 copies u-blox's.
TOPICS = [
    "airspeed",
    "optical_flow",
    "sensor_combined",
    "sensor_gps",
    "vehicle_air_data",
    "vehicle_attitude",
    "vehicle_gps_position",
    "vehicle_optical_flow",
    "vehicle_status",
    "vehicle_visual_odometry",
]


class Topic:
    def __init__(self, data: dict[str, NDArray[Any]], start_us: int) -> None:
        t_s = (data["timestamp"].astype(np.float64) - start_us) / 1e6
        # Records have no checksum, and one wild stamp would hold up all the topic's later ones.
        sane = t_s <= np.append(t_s[1:], t_s[-2:][:1] + MAX_LAST_STEP_S)
        self._data = data if sane.all() else {name: column[sane] for name, column in data.items()}
        self.t_s: Column = t_s[sane]

    def __getitem__(self, names: str) -> Column:
        """The first of several spellings that this release has; NaN, which is absent, if none."""
        for name in names.split():
            if name in self._data:
                return self._data[name].astype(np.float64)
        return np.full(len(self.t_s), np.nan)

    def samples(self, kind: Any, *columns: NDArray[Any]) -> Iterator[Sample]:
        for start in range(0, len(self.t_s), BLOCK_ROWS):
            rows = (column[start : start + BLOCK_ROWS].tolist() for column in (self.t_s, *columns))
            yield from map(kind, *rows)


def _fix(t_s: float, receiver: int, fix_type: float, *values: float) -> Fix:
    if fix_type < 3:  # The rest may be NaN, and the lack of a fix must not be lost with it.
        return Fix(t_s, receiver, int(fix_type), 0, 0, 0, None, None, None, None)
    place = (values[0], values[1], values[2])
    north, east, has_velocity, satellites, accuracy_m = values[3:]
    velocity = (north, east) if has_velocity else (None, None)
    count = int(satellites) if math.isfinite(satellites) else None
    accuracy = accuracy_m if 0 < accuracy_m < 1e6 else None
    return Fix(t_s, receiver, int(fix_type), *place, velocity[0], velocity[1], count, accuracy)


def _fixes(gps: Topic, receiver: int) -> Iterator[Sample]:
    def scaled(new: str, old: str, scale: float) -> Column:
        return np.where(np.isnan(gps[new]), gps[old] * scale, gps[new])

    return gps.samples(
        _fix,
        np.full(len(gps.t_s), receiver),
        np.nan_to_num(gps["fix_type"]),
        scaled("latitude_deg", "lat", 1e-7),
        scaled("longitude_deg", "lon", 1e-7),
        scaled("altitude_msl_m", "alt", 1e-3),
        gps["vel_n_m_s"],
        gps["vel_e_m_s"],
        gps["vel_ned_valid"] != 0,
        gps["satellites_used"],
        gps["eph"],
    )


def _attitudes(topic: Topic) -> Iterator[Sample]:
    w, x, y, z = (topic[f"q[{index}]"] for index in range(4))
    roll = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    yaw = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    return topic.samples(Attitude, roll, np.arcsin((2 * (w * y - z * x)).clip(-1, 1)), yaw)


def _flows(topic: Topic) -> Iterator[Sample]:
    span_s = topic["integration_timespan_us integration_timespan"] / 1e6
    rates = (
        (
            topic[f"pixel_flow[{index}] pixel_flow_{axis}_integral"]
            - topic[f"delta_angle[{index}] gyro_{axis}_rate_integral"]
        )
        / span_s
        for index, axis in enumerate("xy")
    )
    return topic.samples(Flow, *rates, topic["distance_m ground_distance_m"], topic["quality"])


def _streams(topics: dict[tuple[str, int], Topic]) -> Iterator[Iterator[Sample]]:
    # With two receivers, vehicle_gps_position switches between them or blends them.
    if ("sensor_gps", 1) in topics:
        receivers = [topics.get(("sensor_gps", number)) for number in (0, 1)]
    else:
        first = topics.get(("vehicle_gps_position", 0)) or topics.get(("sensor_gps", 0))
        receivers = [first, topics.get(("vehicle_gps_position", 1))]
    for number, gps in enumerate(receivers):
        if gps:
            yield _fixes(gps, number)
    if gps := receivers[0]:
        utc_us = gps["time_utc_usec"] - np.nan_to_num(gps["timestamp_time_relative"])
        yield gps.samples(GnssTime, np.where(gps["time_utc_usec"] > 0, utc_us / 1e6, np.nan))
    if imu := topics.get(("sensor_combined", 0)):
        axes = [f"{name}[{i}]" for name in ("accelerometer_m_s2", "gyro_rad") for i in range(3)]
        yield imu.samples(Imu, *(imu[axis] for axis in axes))
    if topic := topics.get(("vehicle_attitude", 0)):
        yield _attitudes(topic)
    if topic := topics.get(("vehicle_air_data", 0)):
        yield topic.samples(Pressure, topic["baro_pressure_pa"])
    if topic := topics.get(("vehicle_status", 0)):
        yield topic.samples(Armed, topic["arming_state"] == ARMED)
        states = np.nan_to_num(topic["nav_state"]).astype(np.int64)
        yield topic.samples(lambda t_s, state: Mode(t_s, PX4, None, state), states)
    if topic := topics.get(("airspeed", 0)):
        yield topic.samples(Airspeed, topic["indicated_airspeed_m_s"])
    if topic := topics.get(("vehicle_optical_flow", 0)) or topics.get(("optical_flow", 0)):
        yield _flows(topic)
    if topic := topics.get(("vehicle_visual_odometry", 0)):
        resets = np.nan_to_num(topic["reset_counter"])
        yield topic.samples(Vision, topic["position[0] x"], topic["position[1] y"], resets)


def _unfinished_bytes(content: BinaryIO) -> int:
    """Of a last message that was cut short, which pyulog passes over in silence."""
    content.seek(HEADER_BYTES)
    data = b""
    while chunk := content.read(CHUNK_BYTES):
        data += chunk
        at, size = 0, len(data)
        while at + 3 <= size and (end := at + 3 + data[at] + 256 * data[at + 1]) <= size:
            at = end
        data = data[at:]
    content.seek(0)
    return len(data)


class _Content(io.BufferedReader):
    """pyulog steps back by a message's stated size, even if the file ended before that.

    Among damaged definitions, it would so come to the same place for ever.
    """

    def __init__(self, raw: Any) -> None:
        super().__init__(raw)
        self._steps_from_end: set[int] = set()

    def seek(self, offset: int, whence: int = 0) -> int:
        if offset < 0 and not self.peek(1):
            if offset in self._steps_from_end:
                raise EOFError("a definition runs past the end")
            self._steps_from_end.add(offset)
        return super().seek(offset, whence)


class FlightLog(Recording):
    def __init__(self, path: Path) -> None:
        super().__init__("ulog")
        self._path = path
        self._texts: list[tuple[float, str]] = []  # The latest first.

    def _open(self) -> BinaryIO:
        """pyulog seeks, so a packed file is unpacked into memory."""
        too_large = FixguardError(f"a ULog may be at most {MAX_FILE_BYTES >> 30} GiB")
        if self._path.stat().st_size > MAX_FILE_BYTES:
            raise too_large
        if not is_packed(self._path):
            return _Content(io.FileIO(self._path))
        content = io.BytesIO()
        for chunk in self._chunks(self._path):
            if content.write(chunk) and content.tell() > MAX_FILE_BYTES:
                raise too_large
        return _Content(content)

    def _load(self, content: BinaryIO) -> dict[tuple[str, int], Topic]:
        unfinished = _unfinished_bytes(content)
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # It prints what it finds corrupt.
                log = ULog(content, TOPICS)
            self.damage.bytes = 0 if log.file_corruption else unfinished
            self.damage.places = int(log.file_corruption or unfinished > 0)
            self._texts = [
                ((m.timestamp - log.start_timestamp) / 1e6, m.message) for m in log.logged_messages
            ][::-1]
            return {(d.name, d.multi_id): Topic(d.data, log.start_timestamp) for d in log.data_list}
        except Exception as error:  # pyulog raises whatever a damaged header leads it to.
            raise FixguardError(f"the ULog's header is damaged: {error!r}") from error

    def __iter__(self) -> Iterator[Batch]:
        with self._open() as content:
            topics = self._load(content)
        with np.errstate(all="ignore"):
            streams = list(_streams(topics))
        gps = topics.get(("vehicle_gps_position", 0)) or topics.get(("sensor_gps", 0))
        front_end = _FrontEnd(gps) if gps else None
        end_s = max((np.median(topic.t_s) * 2 for topic in topics.values()), default=1.0)
        out = Collector()
        out.tick("", 0.0)
        for count, sample in enumerate(heapq.merge(*streams, key=itemgetter(0))):
            if sample.t_s >= 0:  # Each topic's first sample may date from long before the log.
                out.tick("", max(sample.t_s, out.now_s))
                out.add(sample)
                while self._texts and self._texts[-1][0] <= out.now_s:
                    out.say(self._texts.pop()[1].encode(errors="replace"))
            if front_end and isinstance(sample, Fix):
                front_end.report(out)
            if count % BLOCK_ROWS == 0:
                self.progress = min(out.now_s / max(end_s, 1.0), 1.0)
                yield from out.take()
        yield from out.take()


class _FrontEnd:
    """The receiver's RF state and flags, for the core, once a second."""

    def __init__(self, gps: Topic) -> None:
        self._gps = gps
        self._columns = [
            gps[name]
            for name in (
                "automatic_gain_control",
                "noise_per_ms",
                "jamming_state",
                "spoofing_state",
            )
        ]
        self._due_s = 0.0

    def report(self, out: Collector) -> None:
        if out.now_s < self._due_s:
            return
        self._due_s = out.now_s + 0.9
        row = max(int(np.searchsorted(self._gps.t_s, out.now_s, side="right")) - 1, 0)
        agc, noise, jamming, spoofing = (column[row : row + 1] for column in self._columns)
        report = out.report()
        put(report, "agc", ReportHas.AGC, np.nan_to_num(agc), noise > 0)
        put(report, "noise", 0, noise, noise > 0)
        put(report, "jamming", ReportHas.JAMMING, jamming - 1, jamming <= FLAG_STATES)
        put(report, "spoofing", ReportHas.SPOOFING, spoofing - 1, spoofing <= FLAG_STATES)
