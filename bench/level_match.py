"""Some features' mean and scatter, from correlator-level and from I/Q renderings of a scenario."""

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
from harness import print_table

SPANS = {
    "Before": slice(28, 40),
    "During the takeover": slice(44, 50),
    "During the pull-off": slice(54, 60),
}
SHOWN = {
    "Best C/N0 (dB-Hz)": "cn0_top_db",
    "Peak level (dB-Hz)": "prompt_level_db",
    "Band power (dB)": "power_rise_db",
    "Bend": "bend_share",
    "Rival signal": "rival_share",
}


def features(scenario: Scenario, seed: int, form: Form) -> NDArray[np.float64]:
    """By window, scaled as decibels and shares are; NaN where absent."""
    epochs = Receiver(as_capture(scenario, seed)) if form is Form.IQ else Simulator(scenario, seed)
    rows: list[NDArray[np.int16]] = []
    scan_bytes(
        Path(), map(frames.encode, epochs), None, lambda _, values: rows.append(values.copy())
    )
    scaled: NDArray[np.float64] = np.where(np.array(rows) == ABSENT, np.nan, rows) / 256
    return scaled


def _summary(values: NDArray[np.float64]) -> str:
    return f"{np.nanmean(values):z.2f} ± {np.nanstd(values):.2f}"


if __name__ == "__main__":
    chosen = replace(load_scenario("drag-off"), duration_s=60)
    levels = [features(chosen, 0, form) for form in (Form.TAPS, Form.IQ)]

    def cell(name: str, span: slice) -> str:
        return "; ".join(_summary(rows[span, FEATURE_IDS[name]]) for rows in levels)

    print_table(
        ["Feature", *SPANS],
        [(title, *(cell(name, span) for span in SPANS.values())) for title, name in SHOWN.items()],
    )
