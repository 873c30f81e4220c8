"""Asks the autopilot for the messages that the checks use, within what the line can carry."""

from collections import Counter

from pymavlink.dialects.v20 import all as mavlink

from fixguard_companion.modes import PLANE, PX4, ROVER
from fixguard_companion.vehicle import Vehicle

MEASURE_S = 2.0
RECHECK_S = 10.0
MAX_ASKS = 3  # A vehicle without the sensor never sends the message.
LINE_SHARE = 0.5  # The rest is for whatever the autopilot already sends, and for our commands.
FRAME_BYTES = 25  # Header, checksum and signature.
# Hertz wanted, and the least that is of use. They are slowed alike, down to that.
COMMON = {
    "GPS_RAW_INT": (10, 5),
    "ATTITUDE": (25, 4),
    "SCALED_PRESSURE": (5, 1),
    "SYS_STATUS": (1, 1),
    "RC_CHANNELS": (1, 1),
    "GPS2_RAW": (5, 1),
    "VFR_HUD": (2, 1),
}
ARDUPILOT_STREAMS = COMMON | {"RAW_IMU": (50, 5), "SYSTEM_TIME": (2, 1), "OPTICAL_FLOW": (10, 2)}
PX4_STREAMS = COMMON | {
    "SCALED_IMU": (50, 5),
    "ESTIMATOR_STATUS": (1, 1),
    "GPS_STATUS": (1, 1),
    "OPTICAL_FLOW_RAD": (10, 2),
}


def plan(streams: dict[str, tuple[int, int]], baud: int | None) -> dict[int, float]:
    """Hertz by message id."""
    ids = {name: getattr(mavlink, f"MAVLINK_MSG_ID_{name}") for name in streams}
    sizes = {name: mavlink.mavlink_map[ids[name]].unpacker.size + FRAME_BYTES for name in streams}
    wanted, least = (sum(sizes[name] * hz[i] for name, hz in streams.items()) for i in (0, 1))
    room = wanted if baud is None else baud / 10 * LINE_SHARE
    extra = min(max((room - least) / (wanted - least), 0), 1)
    return {
        ids[name]: (low + (high - low) * extra) * min(room / least, 1)
        for name, (high, low) in streams.items()
    }


class StreamRequests:
    """Never slows a message that already comes fast enough."""

    def __init__(self, vehicle: Vehicle, baud: int | None) -> None:
        self._vehicle = vehicle
        self._baud = baud
        self._asks: Counter[int] = Counter()
        self._counts: Counter[int] = Counter()
        self._since_s: float | None = None
        self._due_s = 0.0
        self._queue: list[tuple[int, float]] = []
        self._reboots = 0

    def step(self, counts: Counter[int], reboots: int) -> None:
        vehicle, now_s = self._vehicle, self._vehicle.now_s
        if not vehicle.present or reboots != self._reboots:
            self._since_s, self._reboots = None, reboots
            self._asks.clear()
        elif self._since_s is None:
            self._since_s, self._due_s, self._counts = now_s, now_s + MEASURE_S, counts.copy()
        elif self._queue:  # One at a time: autopilots queue few commands.
            message_id, hz = self._queue.pop(0)
            vehicle.send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, round(1e6 / hz))
        elif now_s >= self._due_s:
            streams = PX4_STREAMS if vehicle.airframe is PX4 else ARDUPILOT_STREAMS
            if vehicle.airframe in (PLANE, ROVER):  # Their main loop runs at only 50 Hz.
                streams = streams | {"RAW_IMU": (25, 5), "EXTENDED_SYS_STATE": (2, 1)}
            for message_id, hz in plan(streams, self._baud).items():
                heard = counts[message_id] - self._counts[message_id]
                if heard >= 0.8 * hz * (now_s - self._since_s):
                    self._asks[message_id] = 0  # It is asked for again if it is ever slowed.
                elif self._asks[message_id] < MAX_ASKS:
                    self._asks[message_id] += 1
                    self._queue.append((message_id, hz))
            self._since_s, self._due_s, self._counts = now_s, now_s + RECHECK_S, counts.copy()
