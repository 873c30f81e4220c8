"""What a model's generated C costs on a target, from the cross-compiler and an emulator."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fixguard.errors import FixguardError
from fixguard.features import ABSENT, FEATURE_COUNT
from fixguard.model import Model, read_rows
from fixguard_codegen.bounds import Timing, stack_bound
from fixguard_codegen.c.program import input_count, table_bytes
from fixguard_codegen.c_source import emit_c
from fixguard_codegen.emulator import Emulator
from fixguard_codegen.toolchain import CLOCK_HZ, OPTIMIZATIONS, link

MAX_ROWS = 500
MAX_EMULATED_INSTRUCTIONS = 3_000_000  # A few seconds' worth; a slow model gets fewer rows.


@dataclass(frozen=True)
class Cost:
    flash_bytes: int  # Of the whole C file, with the library routines that it needs.
    ram_bytes: int  # The stack, and the inputs.
    max_instructions: int  # A bound that holds for all inputs.
    stack_bytes: int  # Likewise.
    mean_instructions: float | None
    max_cycles: int  # An estimate, with no flash wait states.
    latency_us: float  # The same, at the target's usual clock.
    target: str
    calls: tuple[str, ...]

    def __str__(self) -> str:
        mean = f" ({self.mean_instructions:.0f} on average)" if self.mean_instructions else ""
        return (
            f"On {self.target}: {self.flash_bytes} B of flash; for {' and '.join(self.calls)},"
            f" {self.stack_bytes} B of stack and at most {self.max_instructions}"
            f" instructions{mean},"
            f" an estimated {self.latency_us:.3g} us at {CLOCK_HZ[self.target] / 1e6:.0f} MHz."
        )


def least_flash_bytes(model: Model) -> int:
    """The constants alone, which needs no compiler."""
    return table_bytes(model)


def _cases(model: Model, rows: Any) -> list[tuple[bytes, int]]:
    """What the first call is given, and what the last must return."""
    first = model.members[0]
    if rows is None:
        values = np.array([(item.low, item.centre, item.high) for item in first.inputs]).T
    else:
        values = read_rows(rows, [item.name for item in first.inputs])
        values = values[np.random.default_rng(0).permutation(len(values))[:MAX_ROWS]]
    if first.features is None:
        pairs = zip(first.quantize(values), first.predict(values).tolist(), strict=True)
        return [(x.tobytes(), label) for x, label in pairs]
    windows = np.full((len(values), FEATURE_COUNT), ABSENT, np.int16)
    windows[:, first.features] = np.rint(values).clip(ABSENT, -ABSENT - 1)
    scores = zip(windows, map(model.window_scorer(), windows.tolist()), strict=True)
    return [(window.tobytes(), score) for window, score in scores if score is not None]


def measure(model: Model, target: str, optimize: str = "speed", rows: Any = None) -> Cost:
    """Of `inputs` and `score` for a model of the detector's features, and otherwise of `predict`.

    The mean is over `rows`, if given. Every answer is checked against Python's on the way.
    """
    if target not in CLOCK_HZ:
        raise FixguardError(f"the target is one of {', '.join(CLOCK_HZ)}, not {target!r}")
    calls = ("inputs", "score") if model.features else ("predict",)
    functions = [f"model_{call}" for call in calls]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        emit_c(model, scratch, optimize=optimize)
        source = scratch / "model.c"
        image = link(
            [source],
            [*functions, "model_score", "model_predict"],
            target,
            scratch,
            OPTIMIZATIONS[optimize],
        )
        timing = Timing(image, source)
    most, cycles = (sum(map(each, functions)) for each in (timing.instructions, timing.cycles))
    stack = max(stack_bound(image, function) for function in functions)

    emulator = Emulator(image)
    x_bytes = 2 * input_count(model)
    features, x = emulator.allocate(2 * FEATURE_COUNT), emulator.allocate(x_bytes)
    counts: list[int] = []
    for given, expected in _cases(model, rows):
        emulator.write(features if model.features else x, given)
        done = [emulator.call(functions[0], features, x)] if model.features else []
        done.append(emulator.call(functions[-1], x))
        counts.append(sum(call.instructions for call in done))
        if done[-1].result != expected:
            raise FixguardError(f"the C compiled for {target} disagrees with the model")
        if counts[-1] > most or max(call.stack_bytes for call in done) > stack:
            raise FixguardError(f"the C compiled for {target} passed its static bounds")
        if sum(counts) > (0 if rows is None and most > 10_000 else MAX_EMULATED_INSTRUCTIONS):
            break
    return Cost(
        flash_bytes=image.flash_bytes,
        ram_bytes=image.static_ram_bytes + stack + x_bytes,
        max_instructions=most,
        stack_bytes=stack,
        mean_instructions=float(np.mean(counts)) if rows is not None and counts else None,
        max_cycles=cycles,
        latency_us=cycles / CLOCK_HZ[target] * 1e6,
        target=target,
        calls=calls,
    )
