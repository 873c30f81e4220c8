"""The core's timeline, which turns a receiver's own stamps into elapsed time."""

from fixguard._core import ffi, lib
from fixguard.observations import Records


class Timeline:
    def __init__(self) -> None:
        self._state = ffi.new("fg_timeline_t *")
        lib.fg_timeline_init(self._state)

    def place(self, reports: Records, host_us: int = lib.FG_NO_HOST_TIME) -> None:
        """Rewrites the reports' times in place. `host_us` is a live link's monotonic clock."""
        view = ffi.from_buffer("fg_report_t[]", reports)
        lib.fg_timeline_place(self._state, view, len(reports), host_us)
