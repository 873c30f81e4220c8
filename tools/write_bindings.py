"""Writes the cffi module for the core's public headers, so that they are its only declaration."""

import re
import sys
from pathlib import Path

from cffi import FFI

FIRMWARE = Path(__file__).resolve().parent.parent / "firmware"
HEADERS = [
    "core/fg_observation.h",
    "core/fg_timeline.h",
    "core/fg_features.h",
    "core/fg_monitor.h",
    "core/fg_checks.h",
    "core/fg_verdict.h",
    "ubx/fg_frame.h",
    "ubx/fg_ubx.h",
]

if __name__ == "__main__":
    ffi = FFI()
    for header in HEADERS:
        ffi.cdef(re.sub(r"(?m)^#.*", "", (FIRMWARE / header).read_text(encoding="utf-8")))
    ffi.set_source("fixguard._core", "".join(f'#include "{Path(h).name}"\n' for h in HEADERS))
    ffi.emit_c_code(sys.argv[1])
