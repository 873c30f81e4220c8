"""Time and memory of the commands and the Python API, on a small input and on ten times as much.

Those with a script of their own are left to it: simulate, replay, hil, watch, and train on tables.
"""

import contextlib
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import joblib
import numpy as np
from sklearn.ensemble import RandomForestClassifier

from fixguard.model_file import save_model
from fixguard_codegen import convert
from harness import FIXGUARD, Run, fixguard, from_tests, print_table, print_text, run
from model_cost import synthetic
from workbook import workbook

QUICK_S = 1  # What takes less is run three times.
# In a command, {n} is the size; it is taken as given, and then ten times as large.
SIZED = [
    ("`scan`", "{n:,} s of UBX", 60, "scan {n}.ubx"),
    ("`scan --report`", "{n:,} s of UBX", 1080, "scan {n}.ubx --report {n}.html"),
    ("`simulate random`", "{n} recordings", 30, "simulate random --count {n} --out runs{n}"),
    ("`evaluate`", "{n} recordings", 30, "evaluate runs{n}/MANIFEST.tsv"),
    ("`train`", "{n} recordings", 30, "train runs{n}/MANIFEST.tsv --out trained.json"),
    ("`reproduce classifiers`", "{n:,} rows", 2000, "reproduce classifiers table.csv --rows {n}"),
    ("`reproduce ensembles`", "{n:,} rows", 500, "reproduce ensembles table.csv --rows {n}"),
    ("`codegen --target`", "{n} trees", 20, "codegen {n}.json --out c --target cortex-m4"),
]
API = [
    (
        "`convert`, `emit_c`",
        "{n} trees",
        20,
        "import joblib; from fixguard_codegen import convert, emit_c\n"
        "emit_c(convert(*joblib.load('{n}.joblib')), 'c')",
    ),
    (
        "`quantize`, `predict`",
        "{n:,} rows, 20 trees",
        100_000,
        "import pathlib, numpy; from fixguard.model_file import load_model\n"
        "model, rows = load_model(pathlib.Path('20.json')), numpy.load('{n}.npy')\n"
        "model.quantize(rows), model.predict(rows)",
    ),
    (
        "`Receiver`",
        "{n} s at 4 Msps",
        3,
        "from pathlib import Path; from fixguard_hil.receiver.capture import open_capture\n"
        "from fixguard_hil.receiver.receiver import Receiver\n"
        "for _ in Receiver(open_capture(Path('{n}.sigmf-data'))): pass",
    ),
]


def write_inputs() -> None:
    for duration_s in (60, 600, 1080, 10_800):
        flight = from_tests("flights").Flight(per_system=12).cruise(duration_s)
        Path(f"{duration_s}.ubx").write_bytes(flight.data)
    workbook(50_000).write_csv("table.csv")
    rows, labels = synthetic()
    rows, labels = rows[:5000], labels[:5000]
    for trees in (20, 200):
        forest = RandomForestClassifier(trees, max_depth=8, random_state=0).fit(rows, labels)
        joblib.dump((forest, rows), f"{trees}.joblib")
        save_model(convert(forest, rows), Path(f"{trees}.json"))
    for count in (100_000, 1_000_000):
        np.save(f"{count}.npy", np.random.default_rng(0).normal(size=(count, rows.shape[1])))
    for duration_s in (3, 30):
        fixguard(f"simulate clean-static --level iq --duration {duration_s} --out {duration_s}")
    fixguard("replay 3.sigmf-data")  # So that numba has compiled.


def best(command: list[str]) -> Run:
    # Some random attacks are missed, and the doctor hears no autopilot: both give 1.
    runs = [run(command, statuses=(0, 1))]
    runs += [run(command, statuses=(0, 1)) for _ in range(2 * (runs[0].wall_s < QUICK_S))]
    return min(runs)


def sized(title: str, given: str, size: int, command: list[str]) -> list[str]:
    small, large = (best([word.format(n=n) for word in command]) for n in (size, 10 * size))
    return [
        title,
        given.format(n=size),
        *map("; ".join, zip(small.cells, large.cells, strict=True)),
    ]


def rows() -> Iterator[list[str]]:
    yield ["`--help`", "", *best([*FIXGUARD, "--help"]).cells]
    for title, given, size, words in SIZED:
        yield sized(title, given, size, [*FIXGUARD, *words.split()])
    with socket.socket(type=socket.SOCK_DGRAM) as station:
        station.bind(("127.0.0.1", 0))
        wiring = f"--mavlink udpout:127.0.0.1:{station.getsockname()[1]} --receiver 60.ubx"
        words = f"doctor {wiring} --state-dir . --duration {{n}}"
        yield sized("`doctor`", "Listening for {n} s", 2, [*FIXGUARD, *words.split()])
    for title, given, size, code in API:
        yield sized(f"Python: {title}", given, size, [sys.executable, "-c", code])
    built = fixguard("firmware build --board stm32f405 --out guard")
    yield ["`firmware build`", "The shipped model", *built.cells]
    yield ["`demo`", "Compiling included", *fixguard("demo", env={"NUMBA_CACHE_DIR": "new"}).cells]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_inputs()
        print_table(
            ["Command", "Input; then ten times", "Wall (s)", "CPU (s)", "Peak (MB)"], rows()
        )
        size_mb = Path("10800.html").stat().st_size / 1e6
        print_text(f"Those three hours of UBX, with 48 signals, make a report of {size_mb:.1f} MB.")
