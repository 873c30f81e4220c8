"""The machine and the tools that the figures come from."""

import os
import platform
import re
from pathlib import Path

from fixguard_codegen.toolchain import COMPILER
from harness import print_text, run

if __name__ == "__main__":
    named = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    print_text(
        f"The host has {os.cpu_count()} cores ({named[1] if named else platform.machine()}),"
        f" Python {platform.python_version()} and {COMPILER}"
        f" {run([COMPILER, '-dumpversion']).output.strip()}."
    )
