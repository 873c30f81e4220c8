"""Writes the flight record and the status file on a thread of their own: an SD card can stall."""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fixguard.errors import describe
from fixguard.files import write_atomically
from fixguard.flight_record import Kind, opening, pack
from fixguard.readers.recording import FLIGHT_RECORD_SUFFIX
from fixguard.session import Setup

log = logging.getLogger(__name__)

FLUSH_US = 500_000  # The most that a crash loses.
SYNC_S = 5.0  # The most that a power cut loses.
MAX_BUFFER_BYTES = 1 << 18
MAX_QUEUED = 64
FILES = 16  # The oldest is deleted when this many are full.
RETRY_S = 10.0


class Recorder:
    """`setup` describes the session as it is now, for the head of each file."""

    def __init__(self, folder: Path, limit_bytes: int, setup: Callable[[], Setup]) -> None:
        self.problem: str | None = None
        self._folder = folder
        self._limit_bytes = limit_bytes
        self._setup = setup
        self._buffer = bytearray()
        self._opening = opening(setup(), 0)
        self._flushed_us = 0
        self._status_failed = False
        self._jobs: queue.Queue[Callable[[], None] | None] = queue.Queue(MAX_QUEUED)
        self._run: Path | None = None
        self._file: int | None = None
        self._number = self._file_bytes = 0
        self._synced_s = self._retry_at_s = 0.0
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def record(self, kind: Kind, host_us: int, payload: bytes = b"") -> None:
        if self._limit_bytes:
            self._buffer += pack(kind, host_us, payload)
            full = len(self._buffer) > min(MAX_BUFFER_BYTES, self._limit_bytes // FILES // 2)
            if full or host_us - self._flushed_us > FLUSH_US:
                self.flush(host_us)

    def flush(self, host_us: int) -> None:
        head, data = self._opening, bytes(self._buffer)
        self._opening, self._flushed_us = opening(self._setup(), host_us), host_us
        self._buffer.clear()
        if data:
            self._submit(lambda: self._append(head, data))

    def replace_file(self, path: Path, content: bytes) -> None:
        def write() -> None:
            try:
                write_atomically(path, content, durable=False)
            except OSError as error:
                if not self._status_failed:
                    log.warning("no status file: %s", describe(error))
                self._status_failed = True
                with suppress(OSError):
                    path.unlink()  # An old "trusted" must not outlive its truth.

        self._submit(write)

    def close(self, host_us: int) -> None:
        self.flush(host_us)
        with suppress(queue.Full):
            self._jobs.put(None, timeout=RETRY_S)
        self._thread.join(RETRY_S)

    def _submit(self, job: Callable[[], None]) -> None:
        try:
            self._jobs.put_nowait(job)
        except queue.Full:
            self._fail("the disk is too slow")

    def _fail(self, problem: str) -> None:
        if self.problem is None:
            log.warning("not recording: %s", problem)
        self.problem = problem

    def _work(self) -> None:
        while job := self._jobs.get():
            try:
                job()
            except OSError as error:
                self._fail(describe(error))
        with suppress(OSError):
            self._close_file()

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            try:
                os.fsync(file)
            finally:
                os.close(file)

    def _append(self, head: bytes, data: bytes) -> None:
        now_s = time.monotonic()
        if now_s < self._retry_at_s:
            return
        self._retry_at_s = now_s + RETRY_S  # Unless all of this works.
        if self._file is None or self._file_bytes + len(data) > self._limit_bytes // FILES:
            self._close_file()
            self._file, data = self._next_file(), head + data
        self._file_bytes += len(data)
        if os.write(self._file, data) < len(data):
            raise OSError("the disk is full")
        if now_s - self._synced_s > SYNC_S:
            self._synced_s = now_s
            os.fsync(self._file)
        self._retry_at_s, self.problem = 0.0, None

    def _next_file(self) -> int:
        # Numbered, not dated: a companion computer often has no clock, and GNSS may be lying.
        runs = sorted(self._folder.glob("[0-9]" * 6))
        files = [path for run in runs for path in sorted(run.glob(f"*{FLIGHT_RECORD_SUFFIX}"))]
        sizes = [path.stat().st_size for path in files]
        while files and sum(sizes) > self._limit_bytes - self._limit_bytes // FILES:
            oldest, _ = files.pop(0), sizes.pop(0)
            oldest.unlink()
            with suppress(OSError):
                oldest.parent.rmdir()
        self._run = self._run or self._folder / f"{int(runs[-1].name) + 1 if runs else 1:06}"
        self._run.mkdir(parents=True, exist_ok=True)
        self._number, self._file_bytes = self._number + 1, 0
        path = self._run / f"{self._number:06}{FLIGHT_RECORD_SUFFIX}"
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640)
