"""ArduPilot's binary logs. Each describes its own records, whose fields have changed over time."""

import math
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from fixguard.motion.samples import (
    ARDUPILOT,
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
from fixguard.observations import WEEK_S, Batch, ReportHas
from fixguard.readers.autopilot import Collector, ground_velocity
from fixguard.readers.recording import Recording

Record = dict[str, Any]

SYNC = b"\xa3\x95"
FORMAT_ID = 0x80
FORMAT = struct.Struct("<BB4s16s64s")
# The log's field types as struct's.
CODES = {code: code for code in "bBhHiIfdqQ"} | dict(zip("cCeELMg", "hHiIiBe", strict=True))
CODES |= {"a": "64s", "n": "4s", "N": "16s", "Z": "64s"}
SCALES = {"c": 0.01, "C": 0.01, "e": 0.01, "E": 0.01, "L": 1e-7}
ARMED_EVENTS = {10: True, 11: False}
# MAVLink's type for each firmware, which a log names in its first message.
VEHICLES = {b"ArduPlane": 1, b"ArduCopter": 2, b"APM:Copter": 2, b"ArduRover": 10, b"ArduSub": 12}
UNTIMED = ("MODE", "MSG")  # They may repeat old stamps when a log opens.
RANGE_GOOD = 4
RANGE_DOWN = 25
# A corrupt stamp must not pass for a gap or a reboot, and records have no checksum.
MAX_STEP_S = 2.0


def is_dataflash(head: bytes) -> bool:
    return SYNC + bytes([FORMAT_ID, FORMAT_ID, 3 + FORMAT.size]) + b"FMT" in head[:4096]


class DataFlashLog(Recording):
    def __init__(self, path: Path) -> None:
        super().__init__("dataflash")
        self._path = path
        self._out = Collector()
        self._lengths = [0] * 256  # By kind of record; zero until it is defined.
        self._lengths[FORMAT_ID] = 3 + FORMAT.size
        self._decoders: dict[int, Callable[[bytes, int], None]] = {FORMAT_ID: self._define}
        self._accuracy_m: list[float | None] = [None, None]
        self._range = (-math.inf, 0.0)
        self._doubted_s = math.inf
        self._kind = 0
        self._handlers: dict[str, Callable[[float, Record], None]] = {
            "IMU": self._imu,
            "ATT": self._attitude,
            "BARO": self._pressure,
            "GPS": self._gps,
            "GPS2": lambda t_s, record: self._gps(t_s, record | {"I": 1}),
            "GPA": self._gps_accuracy,
            "GPA2": lambda t_s, record: self._gps_accuracy(t_s, record | {"I": 1}),
            "UBX1": self._front_end,
            "EV": self._event,
            "ARM": lambda t_s, record: self._out.add(Armed(t_s, bool(record["ArmState"]))),
            "MODE": lambda t_s, r: self._out.add(Mode(t_s, ARDUPILOT, self._kind, r["Mode"])),
            "MSG": self._message,
            "ARSP": self._airspeed,
            "RFND": self._rangefinder,
            "OF": self._flow,
            "VISP": self._vision,
        }

    def __iter__(self) -> Iterator[Batch]:
        pending = b""
        for chunk in self._chunks(self._path):
            pending = self._read(pending + chunk)
            yield from self._out.take()
        self.damage.skip(len(pending))

    def _read(self, data: bytes) -> bytes:
        """Returns the start of an unfinished record."""
        at = 0
        while at + 3 <= len(data):
            marked = data.startswith(SYNC, at)
            if marked and at + self._lengths[data[at + 2]] > len(data):
                break
            if marked and (end := self._read_run(data, at)) > at:
                self.damage.end_skip()
            else:
                found = data.find(SYNC, at + 1)
                end = len(data) - 1 if found < 0 else found
                self.damage.skip(end - at)
            at = end
        return data[at:]

    def _read_run(self, data: bytes, at: int) -> int:
        """From a record's mark, for as long as whole records follow. Returns where they end."""
        lengths, decoders, size = self._lengths, self._decoders, len(data)
        while at + 3 <= size:
            kind = data[at + 2]
            end = at + lengths[kind]
            # A record that lost bytes is not followed by the next one's mark.
            mark = data[end : end + 2]
            if not at < end <= size or (mark != SYNC and not SYNC.startswith(mark)):
                break
            if kind in decoders:
                decoders[kind](data, at + 3)
            at = end
        return at

    def _define(self, data: bytes, at: int) -> None:
        number, length, *texts = FORMAT.unpack_from(data, at)
        name, codes, labels = (text.split(b"\0")[0].decode("latin-1") for text in texts)
        if number == FORMAT_ID or length < 3:
            return
        self._lengths[number] = length
        self._decoders.pop(number, None)
        fields = labels.split(",")
        if len(fields) != len(codes) or not set(codes) <= CODES.keys():
            return
        layout = struct.Struct("<" + "".join(CODES[code] for code in codes))
        handler = self._handlers.get(name)
        if layout.size != length - 3 or (handler is None and self._out.boot_s is not None):
            return
        scaled = [
            (f, SCALES[code]) for f, code in zip(fields, codes, strict=True) if code in SCALES
        ]
        # Before 2015 the GPS record's TimeMS was GPS time, and T the boot clock.
        stamps = [("TimeUS", 1e-6), ("T" if name.startswith("GPS") else "TimeMS", 1e-3)]
        stamp, unit_s = next(((f, unit) for f, unit in stamps if f in fields), ("", 0.0))

        def decode(data: bytes, at: int) -> None:
            record = dict(zip(fields, layout.unpack_from(data, at), strict=False))
            try:
                t_s = self._time_s(name, record[stamp] * unit_s) if stamp else self._out.now_s
                if handler is None:  # It was wanted only in case it came first.
                    if self._out.boot_s is not None:
                        del self._decoders[number]
                elif t_s is not None:
                    for field, scale in scaled:
                        record[field] *= scale
                    handler(t_s, record)
            except (KeyError, TypeError, ValueError, OverflowError):
                self._decoders.pop(number, None)  # A layout that lacks what we need.

        self._decoders[number] = decode

    def _time_s(self, name: str, boot_s: float) -> float | None:
        out = self._out
        if out.boot_s is None:
            return out.tick(name, boot_s)
        if name in UNTIMED:
            return out.now_s
        if name not in self._handlers or not 0 <= boot_s < 1e9:
            return None
        if abs(boot_s - out.boot_s) > MAX_STEP_S:
            confirmed = 0 <= boot_s - self._doubted_s <= MAX_STEP_S
            self._doubted_s = boot_s
            if not confirmed:
                return None
        self._doubted_s = math.inf
        # With one clock for all records, any real step back is a reboot.
        if out.boot_s - MAX_STEP_S <= boot_s <= out.boot_s:
            return out.place(boot_s)
        return out.tick("", boot_s)

    def _imu(self, t_s: float, r: Record) -> None:
        if not r.get("I"):
            self._out.add(
                Imu(t_s, r["AccX"], r["AccY"], r["AccZ"], r["GyrX"], r["GyrY"], r["GyrZ"])
            )

    def _attitude(self, t_s: float, r: Record) -> None:
        self._out.add(Attitude(t_s, *map(math.radians, (r["Roll"], r["Pitch"], r["Yaw"]))))

    def _pressure(self, t_s: float, r: Record) -> None:
        if not r.get("I"):
            self._out.add(Pressure(t_s, r["Press"]))

    def _gps(self, t_s: float, r: Record) -> None:
        receiver, status = int(r.get("I", 0)), int(r["Status"])
        if receiver not in (0, 1):
            return
        place = (r["Lat"], r["Lng"], r["Alt"])
        velocity = ground_velocity(r["Spd"], r["GCrs"])
        quality = (int(r["NSats"]), self._accuracy_m[receiver])
        self._out.add(Fix(t_s, receiver, status, *place, *velocity, *quality))
        week, week_ms = r.get("GWk", r.get("Week")), r.get("GMS", r.get("TimeMS"))
        if receiver == 0 and status >= 3 and week and week_ms is not None:
            self._out.add(GnssTime(t_s, week * WEEK_S + week_ms / 1e3))

    def _gps_accuracy(self, _: float, r: Record) -> None:
        if r.get("I", 0) in (0, 1):
            self._accuracy_m[int(r.get("I", 0))] = r["HAcc"] or None

    def _front_end(self, _: float, r: Record) -> None:
        if not r["Instance"]:
            agc, noise = r["agcCnt"], r["noisePerMS"]
            report = self._out.report()
            report["present"], report["agc"], report["noise"] = ReportHas.AGC, agc, noise

    def _event(self, t_s: float, r: Record) -> None:
        if r["Id"] in ARMED_EVENTS:
            self._out.add(Armed(t_s, ARMED_EVENTS[int(r["Id"])]))

    def _message(self, _: float, r: Record) -> None:
        self._kind = VEHICLES.get(r["Message"].split(b" ")[0], self._kind)
        self._out.say(r["Message"])

    def _airspeed(self, t_s: float, r: Record) -> None:
        if not r.get("I") and r.get("H", True):
            self._out.add(Airspeed(t_s, r["Airspeed"]))

    def _rangefinder(self, t_s: float, r: Record) -> None:
        if r["Stat"] == RANGE_GOOD and r["Orient"] == RANGE_DOWN:
            self._range = (t_s, r["Dist"])

    def _flow(self, t_s: float, r: Record) -> None:
        if t_s - self._range[0] < 0.5:
            rates = (r["flowX"] - r["bodyX"], r["flowY"] - r["bodyY"])
            self._out.add(Flow(t_s, *rates, self._range[1], int(r["Qual"])))

    def _vision(self, t_s: float, r: Record) -> None:
        if r.get("Q", 0) >= 0:
            self._out.add(Vision(t_s, r["PX"], r["PY"], int(r.get("Rst", 0))))
