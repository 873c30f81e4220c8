"""Runs the benchmarks, or those named, and puts what each prints into docs/measurements.md."""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

from fixguard.files import write_atomically
from harness import ROOT, SKIPPED, progress

PAGE = ROOT / "docs" / "measurements.md"
# How many run at once, and which: the quick ones first, and those that take times alone.
STAGES = [
    (2, "host texbat corpus_alarms shipped_model captures level_match core_cost core_coverage"),
    (2, "budgets papers guard_cost injected_attacks"),
    (1, "model_speed scan_speed rig_speed simulation_speed training replay_speed daemon_cost"),
    (1, "commands"),
    (2, "scenario_verdicts guard_in_qemu model_cost fuzz_guard"),
    (2, "blind_spots simulated_attacks"),
]
NAMES = [name for _, names in STAGES for name in names.split()]
SECTION = re.compile(r"^<!-- bench/(\w+)\.py -->\n((?:(?!<!--).*\n)*)<!-- end -->$", re.M)
EDITING = Lock()


def splice(page: Path, name: str, text: str) -> None:
    with EDITING:
        old = page.read_text("utf-8")
        found = [match for match in SECTION.finditer(old) if match[1] == name]
        if len(found) != 1:
            raise ValueError(f"{page} needs one '<!-- bench/{name}.py -->' and its '<!-- end -->'")
        start, end = found[0].span(2)
        write_atomically(page, f"{old[:start]}\n{text.strip()}\n\n{old[end:]}".encode())


def regenerate(script: Path, page: Path) -> bool:
    """False if it failed. Only a script that ends well changes the page."""
    began_s = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-X", "utf8", script], stdout=subprocess.PIPE, encoding="utf-8"
    )
    if done.returncode == SKIPPED:
        progress(f"{script.name} lacks what it needs, so its section is left as it is")
        return True
    try:
        if done.returncode or not done.stdout.strip():
            raise ValueError(f"exit status {done.returncode}" if done.returncode else "no output")
        splice(page, script.stem, done.stdout)
    except ValueError as error:
        progress(f"{script.name} FAILED: {error}")
        return False
    progress(f"{script.name} is written, after {time.monotonic() - began_s:.0f} s")
    return True


def regenerate_all(stages: Sequence[tuple[int, list[Path]]], page: Path) -> int:
    failed = []
    for at_once, scripts in stages:
        with ThreadPoolExecutor(at_once) as pool:
            results = pool.map(lambda script: regenerate(script, page), scripts)
            failed += [script.name for script, ok in zip(scripts, results, strict=True) if not ok]
    if failed:
        progress(f"FAILED, and left as they were: {', '.join(failed)}")
    return int(bool(failed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    chosen = {Path(name).stem for name in parser.parse_args().names or NAMES}
    if unknown := chosen - {*NAMES}:
        parser.error(f"there is no benchmark named {min(unknown)}; see --help")
    stages = [
        (at_once, [ROOT / "bench" / f"{name}.py" for name in names.split() if name in chosen])
        for at_once, names in STAGES
    ]
    return regenerate_all(stages, PAGE)


if __name__ == "__main__":
    sys.exit(main())
