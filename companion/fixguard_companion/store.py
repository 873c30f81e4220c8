"""What the daemon must remember through a crash or a power cut."""

import fcntl
import json
import logging
import os
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fixguard.errors import FixguardError, describe

log = logging.getLogger(__name__)

VERSION = 1
SLOT_BYTES = 4096


@dataclass(frozen=True)
class Change:
    """Something done to a vehicle, to be undone on the ground."""

    system: int
    name: str  # A PX4 parameter, or ArduPilot's GPS_DISABLE function.
    original: int


@dataclass(frozen=True)
class Intent:
    """A cut that is under way, so that a daemon that is killed in it can finish it."""

    system: int
    mode: int
    host_boot: str
    host_s: float
    autopilot_boot_s: float


@dataclass
class State:
    alarm: list[str] = field(default_factory=list)  # The checks that raised it.
    changes: list[Change] = field(default_factory=list)
    intent: Intent | None = None
    signing_timestamp: int = 0


def _parse(slot: bytes) -> tuple[int, State] | None:
    crc, _, text = slot.rstrip().partition(b" ")
    if crc != b"%08x" % zlib.crc32(text) or not text:
        return None
    document = json.loads(text)
    if document["version"] != VERSION:
        raise FixguardError(f"its format version {document['version']} needs a newer fixguard")
    return document["sequence"], State(
        document["alarm"],
        [Change(**change) for change in document["changes"]],
        Intent(**document["intent"]) if document["intent"] else None,
        document["signing_timestamp"],
    )


class Store:
    """Two checksummed slots of one file, written in turn and in place.

    A torn write leaves the other slot, and a full disk cannot refuse blocks that we already own.
    Holding it open keeps a second daemon out.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / "state"
        self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o640)
        try:
            self._sequence, self.state = self._load()
        except BaseException:
            self.close()
            raise
        # Both slots now, while there is room.
        if os.fstat(self._file).st_size < 2 * SLOT_BYTES and self.save() and self.save():
            directory = os.open(folder, os.O_RDONLY)
            os.fsync(directory)
            os.close(directory)

    def _load(self) -> tuple[int, State]:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FixguardError(f"{self._path.parent}: another fixguard is running") from None
        content = os.pread(self._file, 2 * SLOT_BYTES, 0)
        try:
            slots = [_parse(content[at : at + SLOT_BYTES]) for at in (0, SLOT_BYTES)]
        except FixguardError as error:
            raise FixguardError(f"{self._path}: {error}") from error
        if any(slots):
            return max(filter(None, slots), key=lambda slot: slot[0])
        if not content.strip(b"\0"):
            return 0, State()
        log.error("%s is damaged: check the autopilot's GNSS parameters by hand", self._path)
        return 0, State(alarm=["stored_alarm"])  # It may have held one.

    def save(self) -> bool:
        """False if the state is not safely on disk."""
        sequence = self._sequence + 1
        text = json.dumps({"version": VERSION, "sequence": sequence, **asdict(self.state)}).encode()
        slot = (b"%08x %s" % (zlib.crc32(text), text)).ljust(SLOT_BYTES - 1) + b"\n"
        try:
            if (
                len(slot) > SLOT_BYTES
                or os.pwrite(self._file, slot, sequence % 2 * SLOT_BYTES) < SLOT_BYTES
            ):
                raise OSError("there is no room for the state")
            os.fsync(self._file)
        except OSError as error:
            log.error("%s: %s", self._path, describe(error))
            return False
        self._sequence = sequence
        return True

    def close(self) -> None:
        os.close(self._file)
