"""Each feature's mean and scatter, from correlator-level and from I/Q renderings of a scenario."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fixguard.features import ABSENT, FEATURE_IDS
from fixguard.scan import scan_bytes
from fixguard_hil import frames
from fixguard_hil.correlators import Simulator
from fixguard_hil.receiver.receiver import Receiver
from fixguard_hil.scenario import Scenario
from fixguard_hil.scenario_file import load_scenario
from fixguard_hil.simulate import Form, as_capture

SPANS = {"before": slice(28, 40), "takeover": slice(44, 50), "pull-off": slice(54, 60)}


def features(scenario: Scenario, seed: int, form: Form) -> NDArray[np.float64]:
    """By window, in decibels, shares or their own unit; NaN where absent."""
    epochs = Receiver(as_capture(scenario, seed)) if form is Form.IQ else Simulator(scenario, seed)
    rows: list[NDArray[np.int16]] = []
    scan_bytes(
        Path(), map(frames.encode, epochs), None, lambda _, values: rows.append(values.copy())
    )
    units = np.ones(len(FEATURE_IDS))
    units[[number for name, number in FEATURE_IDS.items() if name.endswith(("_db", "_share"))]] = (
        256
    )
    scaled: NDArray[np.float64] = np.where(np.array(rows) == ABSENT, np.nan, rows) / units
    return scaled


def _summary(values: NDArray[np.float64]) -> str:
    known = values[np.isfinite(values)]
    return f"{known.mean():7.2f} ±{known.std():5.2f}" if len(known) else " " * 14


if __name__ == "__main__":
    chosen = replace(load_scenario(sys.argv[1] if sys.argv[1:] else "drag-off"), duration_s=60)
    levels = [features(chosen, 0, form) for form in (Form.TAPS, Form.IQ)]
    print(f"{'correlators | I/Q':24}", *(f"{name:>30}" for name in SPANS))
    for name, number in FEATURE_IDS.items():
        spans = [[rows[span, number] for rows in levels] for span in SPANS.values()]
        if all(np.isfinite(values).any() for values in spans[0]):
            print(f"{name:24}", *(" |".join(map(_summary, pair)) for pair in spans))
