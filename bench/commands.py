"""The figures that plain commands print, and how long the quickest commands take."""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from corpus import CORPUS

MANIFEST = shlex.quote(str(CORPUS.resolve() / "MANIFEST.tsv"))
ALONE = [f"firmware build --board {board} --out guard" for board in ("stm32f405", "stm32f722")]
WITH_CORPUS = [
    f"evaluate {MANIFEST} --windows",
    f"reproduce classifiers {MANIFEST} --only rec05",
    f"reproduce ensembles {MANIFEST} --only rec05",
]
SMALL = "simulate clean-static --level ubx --duration 60 --out small.ubx"
QUICK = ["--help", "scan small.ubx", "scan small.ubx --json", "scan small.ubx --report small.html"]


def run(line: str, folder: Path, *, quiet: bool = False) -> float:
    began_s = time.perf_counter()
    command = [sys.executable, "-m", "fixguard_cli", *shlex.split(line)]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL if quiet else None)
    return time.perf_counter() - began_s


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run(SMALL, Path(scratch), quiet=True)
        for words in QUICK:
            best_s = min(run(words, Path(scratch), quiet=True) for _ in range(5))
            print(f"fixguard {words}: {best_s:.2f} s", flush=True)
        for words in ALONE + WITH_CORPUS * CORPUS.is_dir():
            print(f"\nfixguard {words}", flush=True)
            run(words, Path(scratch))
