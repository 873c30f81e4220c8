"""One vehicle's MAVLink messages as observations, from a live link or a tlog."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import all as mavlink

from fixguard.errors import FixguardError
from fixguard.motion.samples import (
    Airspeed,
    Armed,
    Attitude,
    Fix,
    Flow,
    GnssTime,
    Imu,
    Mode,
    Pressure,
    Vision,
)
from fixguard.observations import SIGNAL, Batch, SignalHas, System, put, put_direction
from fixguard.readers.autopilot import Collector, ground_velocity
from fixguard.readers.mavlink_frames import Frame, Framer
from fixguard.readers.recording import Recording

TLOG_STAMP_BYTES = 8
MILLI_G_M_S2 = 9.80665e-3
UNKNOWN_U16 = 0xFFFF
MIN_UTC_US = 10**15  # 2001. No autopilot has been up for that long.
# A fix whose stamp is further than this from the boot clock was not stamped by it.
MAX_FIX_AGE_S = 2.5
MAX_EARLY_FRAMES = 2000
IMU_CHOICE_S = 2.0
PITOT = mavlink.MAV_SYS_STATUS_SENSOR_DIFFERENTIAL_PRESSURE
# The message ids that carry a first IMU. HIGHRES_IMU has had the estimator's biases taken off.
IMU_PREFERENCE = {
    mavlink.MAVLINK_MSG_ID_RAW_IMU: 1.0,
    mavlink.MAVLINK_MSG_ID_SCALED_IMU: 0.99,
    mavlink.MAVLINK_MSG_ID_HIGHRES_IMU: 0.4,
}
CLOCKED = {
    *IMU_PREFERENCE,
    mavlink.MAVLINK_MSG_ID_ATTITUDE,
    mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT,
    mavlink.MAVLINK_MSG_ID_GPS_RAW_INT,
    mavlink.MAVLINK_MSG_ID_SCALED_PRESSURE,
    mavlink.MAVLINK_MSG_ID_SYSTEM_TIME,
}
CAMERA_IDS = (mavlink.MAVLINK_MSG_ID_ODOMETRY, mavlink.MAVLINK_MSG_ID_VISION_POSITION_ESTIMATE)
MAX_LEAD_IN_S = 300.0
# PX4 passes on its driver's numbering: first, last, system, first satellite.
SERIES = [
    (1, 32, System.GPS, 1),
    (33, 64, System.BEIDOU, 6),
    (65, 96, System.GLONASS, 1),
    (120, 158, System.SBAS, 120),
    (159, 163, System.BEIDOU, 1),
    (193, 202, System.QZSS, 1),
    (211, 246, System.GALILEO, 1),
]


def is_autopilot(frame: Frame) -> bool:
    """Whether this is the heartbeat of a flight controller."""
    if frame.message_id != mavlink.MAVLINK_MSG_ID_HEARTBEAT:
        return False
    kind, autopilot = frame.payload.ljust(6, b"\0")[4:6]
    return autopilot != mavlink.MAV_AUTOPILOT_INVALID and kind != mavlink.MAV_TYPE_GCS


class VehicleReader:
    """Listens to the first autopilot that it hears, or to the first of `system`.

    With `satellites` false, GPS_STATUS is ignored, because the receiver is read directly.
    """

    def __init__(self, system: int | None = None, *, satellites: bool = True) -> None:
        self.system = system
        self.component: int | None = None
        self.other_systems: set[int] = set()
        self.counts: Counter[int] = Counter()  # Of the autopilot's messages, by id.
        self.out = Collector()
        self._early: list[Frame] = []
        self._ardupilot = False
        self._imu_id: int | None = None
        self._imu_counts: Counter[int] = Counter()
        self._imu_since_s = 0.0
        self._fixes: list[tuple[Any, ...]] = [(), ()]
        self._utc_offsets_s = [math.inf, math.inf]
        self._has_boot_stamps = False
        self._has_pitot = False
        self._vision_source: tuple[int, int] | None = None
        handlers: dict[str, Callable[..., object]] = {
            "HEARTBEAT": self._heartbeat,
            "STATUSTEXT": self._text,
            "SYS_STATUS": self._sys_status,
            "SYSTEM_TIME": self._system_time,
            "GPS_RAW_INT": self._gps,
            "GPS2_RAW": self._second_gps,
            "RAW_IMU": self._raw_imu,
            "SCALED_IMU": self._scaled_imu,
            "HIGHRES_IMU": self._highres_imu,
            "ATTITUDE": self._attitude,
            "SCALED_PRESSURE": self._pressure,
            "GLOBAL_POSITION_INT": lambda boot_ms, *_: self._tick("position", boot_ms / 1e3),
            "VFR_HUD": self._hud,
            "OPTICAL_FLOW": self._flow,
            "OPTICAL_FLOW_RAD": self._flow_rad,
        }
        if satellites:
            handlers["GPS_STATUS"] = self._gps_status
        self._handlers = {}
        for name, handler in handlers.items():
            kind = mavlink.mavlink_map[getattr(mavlink, f"MAVLINK_MSG_ID_{name}")]
            self._handlers[kind.id] = (
                handler,
                kind.unpacker.unpack_from,
                bytes(kind.unpacker.size),
            )

    @property
    def message_ids(self) -> set[int]:
        """Of the messages that become observations."""
        return {*self._handlers, *CAMERA_IDS}

    def read(self, frames: Iterable[Frame]) -> Iterator[Batch]:
        for frame in frames:
            if self.component is not None:
                self._take(frame)
            elif is_autopilot(frame) and self.system in (None, frame.system):
                self.system, self.component = frame.system, frame.component
                for early in [frame, *self._early]:
                    self._take(early)
                self._early.clear()
            elif len(self._early) < MAX_EARLY_FRAMES:
                self._early.append(frame)
        return self.out.take()

    def _take(self, frame: Frame) -> None:
        system, component, message_id, payload, _ = frame
        if system != self.system:
            if is_autopilot(frame):
                self.other_systems.add(system)
        elif component != self.component:
            self._odometry(frame)
            if message_id == mavlink.MAVLINK_MSG_ID_STATUSTEXT:  # The daemon's own, for one.
                self._text(*frame.fields)
        else:
            self.counts[message_id] += 1
            if entry := self._handlers.get(message_id):
                handler, unpack, zeros = entry
                handler(*unpack(payload + zeros))  # MAVLink 2 leaves off trailing zeros.

    def _tick(self, stream: object, boot_s: float) -> float:
        if boot_s * 1e6 >= MIN_UTC_US:
            return self.out.now_s
        self._has_boot_stamps = True
        return self.out.tick(stream, boot_s)

    def _text(self, _severity: int, text: bytes, *_: int) -> None:
        self.out.say(text)

    def _heartbeat(self, mode: int, kind: int, autopilot: int, base_mode: int, *_: int) -> None:
        self.out.add(Mode(self.out.now_s, autopilot, kind, mode))
        self._ardupilot = autopilot == mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA
        self.out.add(Armed(self.out.now_s, bool(base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)))

    def _sys_status(self, present: int, enabled: int, healthy: int, *_: int) -> None:
        self._has_pitot = bool(present & enabled & healthy & PITOT)

    def _system_time(self, utc_us: int, boot_ms: int) -> None:
        t_s = self._tick("time", boot_ms / 1e3)
        # PX4's is a system clock that anything may set; its fixes carry UTC themselves.
        if self._ardupilot and utc_us >= MIN_UTC_US:
            self.out.add(GnssTime(t_s, utc_us / 1e6))

    def _gps(self, *fields: int) -> None:
        stamp_us, lat, lon, alt, _, _, speed, course, fix_type, satellites, _, accuracy = fields[
            :12
        ]
        self._fix(0, stamp_us, fix_type, satellites, accuracy, (lat, lon, alt, speed, course))

    def _second_gps(self, *fields: int) -> None:
        stamp_us, lat, lon, alt, _, _, _, speed, course, fix_type, satellites = fields[:11]
        self._fix(1, stamp_us, fix_type, satellites, fields[14], (lat, lon, alt, speed, course))

    def _fix_time_s(self, receiver: int, stamp_us: int) -> float:
        out, stamp_s = self.out, stamp_us / 1e6
        if not self._has_boot_stamps and stamp_us:
            return out.tick(("fix", receiver), stamp_s)
        if stamp_us < MIN_UTC_US:
            t_s = out.place(stamp_s)
            return t_s if abs(t_s - out.now_s) <= MAX_FIX_AGE_S else out.now_s
        # UTC spaces the fixes exactly, and the boot clock says roughly when they came.
        if receiver == 0:
            out.add(GnssTime(out.now_s, stamp_s))
        error_s = stamp_s - out.now_s - self._utc_offsets_s[receiver]
        if abs(error_s) > MAX_FIX_AGE_S:
            self._utc_offsets_s[receiver] = stamp_s - out.now_s
        else:
            self._utc_offsets_s[receiver] += max(-0.001, min(error_s / 20, 0.001))
        return stamp_s - self._utc_offsets_s[receiver]

    def _fix(
        self,
        receiver: int,
        stamp_us: int,
        fix_type: int,
        satellites: int,
        accuracy_mm: int,
        motion: tuple[int, int, int, int, int],
    ) -> None:
        # ArduPilot repeats a fix until the next, and freezes the stamp while it has none.
        key = (stamp_us,) if stamp_us else motion
        if fix_type >= mavlink.GPS_FIX_TYPE_3D_FIX:
            if key == self._fixes[receiver]:
                return
            t_s = self._fix_time_s(receiver, stamp_us)
        else:
            t_s = self.out.now_s
        self._fixes[receiver] = key
        lat, lon, alt_mm, speed_cm_s, course_cdeg = motion
        known = speed_cm_s != UNKNOWN_U16 and (course_cdeg != UNKNOWN_U16 or speed_cm_s < 50)
        north, east = (
            ground_velocity(speed_cm_s / 100, course_cdeg / 100) if known else (None, None)
        )
        place = (lat / 1e7, lon / 1e7, alt_mm / 1e3)
        count = None if satellites == 255 else satellites
        accuracy_m = accuracy_mm / 1000 or None
        self.out.add(Fix(t_s, receiver, fix_type, *place, north, east, count, accuracy_m))

    def _imu(
        self, message_id: int, boot_s: float, values: tuple[float, ...], scales: tuple[float, float]
    ) -> None:
        t_s = self._tick(message_id, boot_s)
        counts = self._imu_counts
        counts[message_id] += 1
        if self._imu_id is None or not 0 <= t_s - self._imu_since_s < IMU_CHOICE_S:
            self._imu_id = max(counts, key=lambda number: counts[number] * IMU_PREFERENCE[number])
            self._imu_since_s = max(t_s, self.out.now_s) - 1e-3
            counts.clear()
        if message_id == self._imu_id:
            force, rate = scales
            x, y, z, a, b, c = values[:6]
            self.out.add(Imu(t_s, x * force, y * force, z * force, a * rate, b * rate, c * rate))

    def _raw_imu(self, boot_us: int, *values: int) -> None:
        # Only ArduPilot's is calibrated.
        if values[9] == 0 and self._ardupilot:
            self._imu(mavlink.MAVLINK_MSG_ID_RAW_IMU, boot_us / 1e6, values, (MILLI_G_M_S2, 1e-3))
        else:
            self._tick(("imu", values[9]), boot_us / 1e6)

    def _scaled_imu(self, boot_ms: int, *values: int) -> None:
        self._imu(mavlink.MAVLINK_MSG_ID_SCALED_IMU, boot_ms / 1e3, values, (MILLI_G_M_S2, 1e-3))

    def _highres_imu(self, boot_us: int, *values: float) -> None:
        self._imu(mavlink.MAVLINK_MSG_ID_HIGHRES_IMU, boot_us / 1e6, values, (1, 1))

    def _attitude(self, boot_ms: int, roll: float, pitch: float, yaw: float, *_: float) -> None:
        self.out.add(Attitude(self._tick("attitude", boot_ms / 1e3), roll, pitch, yaw))

    def _pressure(self, boot_ms: int, pressure_hpa: float, *_: float) -> None:
        self.out.add(Pressure(self._tick("pressure", boot_ms / 1e3), pressure_hpa * 100))

    def _hud(self, airspeed_m_s: float, *_: float) -> None:
        if self._has_pitot:
            self.out.add(Airspeed(self.out.now_s, airspeed_m_s))

    def _flow(self, _stamp: int, x: float, y: float, distance_m: float, *rest: int) -> None:
        # ArduPilot sends radians a second here, whatever the fields' names say.
        if self._ardupilot:
            self.out.add(Flow(self.out.now_s, x, y, distance_m, rest[3]))

    def _flow_rad(self, _stamp: int, span_us: int, *values: Any) -> None:
        x, y, x_gyro, y_gyro, _, _, distance_m, _, _, quality = values
        if span_us:
            rates = (x - x_gyro) * 1e6 / span_us, (y - y_gyro) * 1e6 / span_us
            self.out.add(Flow(self.out.now_s, *rates, distance_m, quality))

    def _odometry(self, frame: Frame) -> None:
        """From a camera on board. The autopilot's own ODOMETRY is its estimate, which uses GNSS."""
        source = (frame.component, frame.message_id)
        odometry = frame.message_id == mavlink.MAVLINK_MSG_ID_ODOMETRY
        if frame.message_id in CAMERA_IDS:
            self._vision_source = self._vision_source or source
        if source == self._vision_source:
            values = frame.fields
            if not (odometry and values[-1] < 0):  # A negative quality is a failure.
                self.out.add(
                    Vision(self.out.now_s, values[1], values[2], values[-3 if odometry else -1])
                )

    def _gps_status(self, count: int, *columns: int) -> None:
        numbers, _, elevation_deg, azimuth, cn0_dbhz = np.reshape(columns, (5, 20))[:, :count]
        signals = np.zeros(len(numbers), SIGNAL)
        for first, last, system, first_satellite in SERIES:
            within = (numbers >= first) & (numbers <= last)
            signals["system"][within] = system
            signals["satellite"][within] = numbers[within] - first + first_satellite
        put(signals, "cn0_dbhz_q8", SignalHas.CN0, cn0_dbhz * 256, cn0_dbhz > 0)
        placed = (elevation_deg > 0) & (elevation_deg <= 90)
        put_direction(signals, elevation_deg, azimuth * (360 / 255), placed)
        # A full list has been cut short, so what is missing from it may still be there.
        report = self.out.report(signals[signals["satellite"] > 0])
        report["listed_systems"] = 0xFF if count < 20 else 0


def is_tlog(head: bytes) -> bool:
    """MAVLink that is only a small part of a file is some other log's cargo."""
    covered = sum(len(frame.raw) for frame in Framer(TLOG_STAMP_BYTES).feed(head, last=True))
    return covered * 4 > len(head)


def lead_in_s(head: bytes) -> float:
    """From the first record to the first that tells the boot clock, by the log's own stamps."""
    stamps_s: list[float] = []
    for frame in Framer(TLOG_STAMP_BYTES).feed(head):
        if not stamps_s or frame.message_id in CLOCKED:
            at = head.find(frame.raw)
            stamps_s.append(int.from_bytes(head[max(at - TLOG_STAMP_BYTES, 0) : at]) / 1e6)
            if frame.message_id in CLOCKED:
                lead_s = stamps_s[-1] - stamps_s[0]
                return lead_s if 0 <= lead_s <= MAX_LEAD_IN_S else 0.0
    return 0.0


class TelemetryLog(Recording):
    """Time comes from the boot clock: a ground station's stamps can be wrong, or run backwards."""

    def __init__(self, path: Path) -> None:
        super().__init__("tlog")
        self._path = path

    def __iter__(self) -> Iterator[Batch]:
        reader = VehicleReader()
        framer = Framer(TLOG_STAMP_BYTES, reader.message_ids)
        for number, chunk in enumerate(self._chunks(self._path)):
            if number == 0:
                reader.out.now_s = lead_in_s(chunk)
            yield from reader.read(framer.feed(chunk))
        yield from reader.read(framer.feed(b"", last=True))
        self.damage.bytes, self.damage.places = framer.damage.bytes, framer.damage.places
        if reader.component is None:
            raise FixguardError("it is MAVLink, but has no autopilot's heartbeat")
