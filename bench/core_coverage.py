"""How much of the core and the decoder the sanitizers' inputs reach, and what cppcheck finds."""

import re
import shutil

from harness import need, print_text, pytest, run

if __name__ == "__main__":
    need(shutil.which("cppcheck"), "cppcheck")
    printed = pytest("test_sanitizers.py", "line_coverage or cppcheck")
    [(covered, lines)] = re.findall(r"^(\d+) of (\d+) lines", printed, re.M)
    print_text(
        f"The inputs of `tests/test_sanitizers.py` cover {int(covered):,} of the core's and"
        f" decoder's {int(lines):,} lines ({int(covered) / int(lines):.1%}), and"
        f" {run(['cppcheck', '--version']).output.strip()} finds nothing in `firmware/`."
    )
