"""MAVLink 2 signatures."""

import hashlib
import hmac
import re
import time
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard.readers.mavlink_frames import Frame

EPOCH_S = 1_420_070_400  # 2015-01-01.
TICKS_PER_S = 100_000
NEW_STREAM_AGE_S = 60  # As the specification says.
MAX_KEY_BYTES = 4096


def load_key(path: Path) -> bytes:
    with path.open("rb") as stream:
        text = stream.read(MAX_KEY_BYTES).strip()
    if not text:
        raise FixguardError(f"{path}: the signing key is empty")
    if re.fullmatch(rb"[0-9a-fA-F]{64}", text):
        return bytes.fromhex(text.decode())
    return hashlib.sha256(text).digest()  # As Mission Planner and MAVProxy do with a passphrase.


class Signatures:
    """Its time starts from the last run's and never comes from GNSS, which a spoofer sets."""

    def __init__(self, key: bytes, stored_timestamp: int) -> None:
        self.key = key
        self.rejected = 0
        self._timestamp = max(stored_timestamp, int((time.time() - EPOCH_S) * TICKS_PER_S))
        self._at_s = time.monotonic()
        self._streams: dict[tuple[int, int, int], int] = {}

    def next_timestamp(self) -> int:
        now_s = time.monotonic()
        self._timestamp += max(int((now_s - self._at_s) * TICKS_PER_S), 1)
        self._at_s = now_s
        return self._timestamp

    def accept(self, frame: Frame) -> bool:
        # pymavlink's own check notes a frame's time before its signature, so that one forged frame
        # could shut the autopilot out.
        raw = frame.raw
        if frame.signed and hmac.compare_digest(
            hashlib.sha256(self.key + raw[:-6]).digest()[:6], raw[-6:]
        ):
            stream = (raw[-13], frame.system, frame.component)
            timestamp = int.from_bytes(raw[-12:-6], "little")
            if timestamp > self._streams.get(
                stream, self._timestamp - NEW_STREAM_AGE_S * TICKS_PER_S
            ):
                self._streams[stream] = timestamp
                self._timestamp = max(self._timestamp, timestamp)
                return True
        self.rejected += 1
        return False
