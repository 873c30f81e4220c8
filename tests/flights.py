"""A simulated u-blox receiver, for tests that tell flight stories."""

import struct

import numpy as np

from fixguard.detector import Detector
from fixguard.model_file import load_model
from fixguard.readers.receiver import ReceiverStream

LIGHT_M_S = 299_792_458.0
WEEK_S = 604_800
METRES_PER_DEGREE = 111_195.0
FREQUENCIES_HZ = {(0, 0): 1575.42e6, (0, 3): 1227.6e6, (2, 0): 1575.42e6, (2, 6): 1207.14e6}
MEASUREMENT = np.dtype(
    "<f8,<f8,<f4,u1,u1,u1,u1,<u2,u1,u1,u1,u1,u1,u1",
)


def ubx(kind, payload):
    body = struct.pack(">H", kind) + struct.pack("<H", len(payload)) + payload
    sums = np.cumsum(np.frombuffer(body, np.uint8), dtype=np.uint64)
    return b"\xb5\x62" + body + bytes([int(sums[-1]) % 256, int(sums.sum()) % 256])


def nmea(body):
    return f"${body}*{np.bitwise_xor.reduce(list(body.encode())):02X}\r\n".encode()


class Flight:
    """Change any attribute between calls of `cruise`. Arrays have one entry for each signal."""

    def __init__(self, rate_hz=1, week_s=100_000.0, per_system=9, seed=0):
        self.rng = np.random.default_rng(seed)
        self.rate_hz = rate_hz
        self.week_s = week_s
        self.epochs = []
        kinds = [(s, n + 1, i) for s, i in FREQUENCIES_HZ for n in range(per_system)]
        self.system, self.satellite, self.signal_id = np.array(kinds).T
        self.primary = self.signal_id == 0
        self.gps = self.system == 0
        self.wavelength_m = LIGHT_M_S / np.array([FREQUENCIES_HZ[s, i] for s, _, i in kinds])
        self.cn0_dbhz = np.linspace(37, 49, per_system)[self.satellite - 1] - 2 * ~self.primary
        self.rate_m_s = 650 * np.sin(self.satellite * 2.0 + self.system)
        self.carrier_m = 2.2e7 + 1e5 * self.satellite
        self.code_error_m = np.zeros(len(kinds))
        self.code_drift_m_s = 0.0
        self.lock_s = np.full(len(kinds), 60.0)
        self.north_m = 0.0
        self.speed_m_s = 10.0
        self.has_fix = True
        self.used = 14
        self.clock_ns = 250_000.0
        self.uptime_s = 100.0
        self.agc = 5000
        self.spoofing_flag = 1
        self.messages = ["rawx", "pvt", "clock", "status", "rf"]

    def cruise(self, duration_s, *, logged=True):
        step_s = 1 / self.rate_hz
        for _ in range(round(duration_s * self.rate_hz)):
            if logged:
                self.epochs.append(b"".join(getattr(self, f"_{m}")() for m in self.messages))
            self.week_s = round(self.week_s + step_s, 6) % WEEK_S
            self.uptime_s += step_s
            self.lock_s += step_s
            self.carrier_m = self.carrier_m + self.rate_m_s * step_s
            self.code_error_m = self.code_error_m + self.code_drift_m_s * step_s
            self.north_m += self.speed_m_s * step_s
            self.clock_ns += 150 * step_s
        return self

    def step_ranges(self, metres, *, lock_lost):
        self.carrier_m = self.carrier_m + metres
        self.clock_ns += metres / LIGHT_M_S * 1e9
        self.lock_s *= not lock_lost
        return self

    @property
    def data(self):
        return b"".join(self.epochs)

    @property
    def events(self):
        stream, detector = ReceiverStream(), Detector(load_model())
        batches = stream.feed(self.data, last=True)
        return [event for b in batches for event in detector.observe(b)] + detector.end_stream()

    @property
    def states(self):
        states = [event.state for event in self.events]
        return [state for at, state in enumerate(states) if at == 0 or state != states[at - 1]]

    @property
    def alarm(self):
        return next((event for event in self.events if event.state == "spoofed"), None)

    def _stamp(self):
        return struct.pack("<I", round(self.week_s * 1000))

    def _rawx(self):
        count = len(self.system)
        rows = np.zeros(count, MEASUREMENT)
        rows["f0"] = self.carrier_m + self.code_error_m + self.rng.normal(0, 0.4, count)
        rows["f1"] = self.carrier_m / self.wavelength_m
        rows["f2"] = -self.rate_m_s / self.wavelength_m
        rows["f3"], rows["f4"], rows["f5"] = self.system, self.satellite, self.signal_id
        rows["f7"] = np.minimum(self.lock_s * 1000, 64500).round()
        rows["f8"] = (self.cn0_dbhz + self.rng.normal(0, 0.3, count)).round().clip(0)
        rows["f12"] = 3
        rows = rows[self.cn0_dbhz > 10]
        header = struct.pack("<dHbBBBH", self.week_s, 2300, 18, len(rows), 1, 1, 0)
        return ubx(0x0215, header + rows.tobytes())

    def _pvt(self):
        latitude = round((50 + self.north_m / METRES_PER_DEGREE) * 1e7)
        fix = bytes([3 * self.has_fix, self.has_fix, 0, self.used])
        place = struct.pack("<4i2Ii", 10**8, latitude, 0, 0, 900, 1500, round(self.speed_m_s * 1e3))
        return ubx(0x0107, self._stamp() + bytes(16) + fix + place + bytes(40))

    def _clock(self):
        return ubx(0x0122, self._stamp() + struct.pack("<2i2I", round(self.clock_ns), 150, 5, 200))

    def _status(self):
        flags = bytes([3 * self.has_fix, self.has_fix, 0, self.spoofing_flag << 3])
        return ubx(
            0x0103, self._stamp() + flags + struct.pack("<2I", 0, round(self.uptime_s * 1e3))
        )

    def _rf(self):
        block = bytes([0, 1]) + bytes(10) + struct.pack("<2H", 90, self.agc) + bytes(8)
        return ubx(0x0A38, bytes([0, 1, 0, 0]) + block)
