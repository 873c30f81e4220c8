"""What a model may cost, and what it does cost on a microcontroller or on this host."""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fixguard.features import FEATURE_COUNT
from fixguard.model import Model
from fixguard.model_file import load_model, save_model
from fixguard_codegen.cost import measure
from fixguard_codegen.toolchain import have_compiler

HOST = "host"
# Assumed, not measured: round figures for such a part at full clock, and for one busy core of a
# companion computer.
POWER_W = {"cortex-m0plus": 0.03, "cortex-m4": 0.15, "cortex-m7": 0.45, HOST: 2.0}
TIMED_ROWS = 100
UNITS = {
    "flash_bytes": ("flash", "B"),
    "ram_bytes": ("RAM", "B"),
    "latency_us": ("latency", "us"),
    "energy_uj": ("energy", "uJ"),
}


@dataclass(frozen=True)
class Cost:
    """Of one decision. On the host, flash is the model file and nothing counts instructions."""

    flash_bytes: int
    ram_bytes: int
    max_instructions: int | None
    latency_us: float
    energy_uj: float


def _on_host(model: Model) -> tuple[int, int, float]:
    """As the daemon runs it. The slowest row counts, at its quickest, to leave other load out."""
    rng = np.random.default_rng(0)
    inputs = [item for member in model.members for item in member.inputs]
    x = np.column_stack([rng.uniform(item.low, item.high, TIMED_ROWS) for item in inputs])
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.json"
        save_model(model, path)
        file_bytes = path.stat().st_size
        tracemalloc.start()
        model = load_model(path)
    score: Callable[[Any], object] = model.scores
    rows = x[:, None].tolist()
    if model.features:
        windows = np.zeros((len(x), FEATURE_COUNT), np.int16)
        windows[:, [item.feature or 0 for item in inputs]] = x
        score, rows = model.window_scorer(), windows.tolist()
    score(rows[0])
    ram_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    spans_ns = np.empty((3, len(rows)))
    for attempt, at in np.ndindex(spans_ns.shape):
        began_ns = time.perf_counter_ns()
        score(rows[at])
        spans_ns[attempt, at] = time.perf_counter_ns() - began_ns
    return file_bytes, ram_bytes, float(spans_ns.min(axis=0).max() / 1000)


@dataclass(frozen=True)
class Budget:
    target: str = "cortex-m4"
    flash_bytes: float | None = None
    ram_bytes: float | None = None
    latency_us: float | None = None
    energy_uj: float | None = None
    power_w: float | None = None

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name in UNITS if (limit := getattr(self, name)) is not None}

    @property
    def assumed_w(self) -> float:
        return self.power_w or POWER_W[self.target]

    def cost(self, model: Model) -> Cost | None:
        """None if there is no compiler, and no limit that needs one."""
        instructions = None
        if self.target == HOST:
            flash_bytes, ram_bytes, latency_us = _on_host(model)
        elif self.limits or have_compiler():
            found = measure(model, self.target)
            flash_bytes, ram_bytes, latency_us = (
                found.flash_bytes,
                found.ram_bytes,
                found.latency_us,
            )
            instructions = found.max_instructions
        else:
            return None
        energy_uj = round(latency_us * self.assumed_w, 4)
        return Cost(flash_bytes, ram_bytes, instructions, round(latency_us, 3), energy_uj)

    def load(self, cost: Cost | None) -> float:
        """The cost over the limit that it strains most: it fits at one or less."""
        return max((getattr(cost, name) / limit for name, limit in self.limits.items()), default=0)

    def excess(self, cost: Cost) -> str:
        return ", ".join(
            f"{value:g} {UNITS[name][1]} of {UNITS[name][0]},"
            f" {value - limit:g} {UNITS[name][1]} over the {limit:g} allowed"
            for name, limit in self.limits.items()
            if (value := getattr(cost, name)) > limit
        )

    def scaled(self, share: float) -> "Budget":
        return replace(self, **{name: limit * share for name, limit in self.limits.items()})  # type: ignore[arg-type]
