"""What the benchmarks share. Their standard output is Markdown for docs/measurements.md."""

import importlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil  # type: ignore[import-untyped]

ROOT = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ.get("FIXGUARD_CORPUS") or ROOT.parent / "shared" / "corpus").resolve()
MANIFEST = CORPUS / "MANIFEST.tsv"
FIXGUARD = [sys.executable, "-m", "fixguard_cli"]
SKIPPED = 77  # The exit status that automake uses for this.
SAMPLE_S = 0.25
# A child's peak memory starts at its parent's, so a small process stands between.
LAUNCHER = """
import os, sys, time
began_s = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as out:
    print(time.perf_counter() - began_s, used.ru_utime + used.ru_stime, used.ru_maxrss, file=out)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def progress(text: str) -> None:
    print(f"{Path(sys.argv[0]).stem}: {text}", file=sys.stderr, flush=True)


def need(present: object, what: str) -> None:
    """Without it the script stops, and its section stays as it is."""
    if not present:
        progress(f"needs {what}")
        sys.exit(SKIPPED)


def need_corpus() -> None:
    need(MANIFEST.is_file(), "the corpus, in the folder that FIXGUARD_CORPUS names")


def print_text(paragraph: str) -> None:
    print(textwrap.fill(paragraph, 100, break_long_words=False, break_on_hyphens=False), end="\n\n")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row is shown as progress too, as it is made."""
    lines = [f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]
    with redirect_stdout(sys.stderr):  # Some peers print as they work.
        for row in rows:
            assert len(row) == len(headings), row
            lines.append(f"| {' | '.join(map(str, row))} |")
            progress(lines[-1])
    print(*lines, sep="\n", end="\n\n")


def from_tests(module: str) -> Any:
    """One of the tests' simulators."""
    sys.path.append(str(ROOT / "tests"))
    return importlib.import_module(module)


def cpu_s(work: Callable[[], object], repeats: int = 1) -> float:
    """The mean for one call, in this process."""
    start_s = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start_s) / repeats


@dataclass(frozen=True, order=True)
class Run:
    """A command with all of its processes. Of several runs, `min` is the one of least CPU time."""

    cpu_s: float
    wall_s: float
    peak_mb: float
    status: int
    output: str
    errors: str

    @property
    def json(self) -> list[Any]:
        return [json.loads(line) for line in self.output.splitlines()]

    @property
    def cells(self) -> list[str]:
        """Wall time, CPU time and memory."""
        return [f"{self.wall_s:.2f}", f"{self.cpu_s:.2f}", f"{self.peak_mb:,.0f}"]


def run(
    command: Sequence[str | Path],
    *,
    statuses: Sequence[int] = (0,),
    stdin: IO[bytes] | None = None,
    env: Mapping[str, str] | None = None,
) -> Run:
    """Any exit status but `statuses` ends the script, with what the command said."""
    with tempfile.TemporaryDirectory() as name:
        out, err, usage = (Path(name, part) for part in ("out", "err", "usage"))
        words = [sys.executable, "-IS", "-c", LAUNCHER, usage, *command]
        with out.open("wb") as stdout, err.open("wb") as stderr:
            process = subprocess.Popen(
                words, stdin=stdin, stdout=stdout, stderr=stderr, env={**os.environ, **(env or {})}
            )
        together_bytes = 0  # The kernel gives the peak of only the largest process.
        while process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLE_S)
                break
            with suppress(psutil.NoSuchProcess):
                family = psutil.Process(process.pid).children(recursive=True)
                together_bytes = max(together_bytes, sum(one.memory_info().rss for one in family))
        output, errors = out.read_text(), err.read_text(errors="replace")
        # Python's own status for a crash is that of an alarm.
        if process.returncode not in statuses or "Traceback" in errors:
            said = output[-2000:] + errors[-2000:]
            sys.exit(f"{shlex.join(map(str, command))}: exit status {process.returncode}\n{said}")
        wall_s, used_s, largest_kib = map(float, usage.read_text().split())
        peak_mb = max(largest_kib * 1024, together_bytes) / 1e6
        return Run(used_s, wall_s, peak_mb, process.returncode, output, errors)


def fixguard(words: str, *paths: str | Path, **options: Any) -> Run:
    """`words` are split at spaces, and `paths` follow them whole. The options are `run`'s."""
    return run([*FIXGUARD, *words.split(), *paths], **options)


def pytest(tests: str, keyword: str) -> str:
    """What the tests printed. They must pass."""
    path = ROOT / "tests" / tests
    return run([sys.executable, "-m", "pytest", "-q", "-rP", path, "-k", keyword]).output
