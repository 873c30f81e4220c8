"""The correlator checks and the shipped model on random scenarios that neither has seen."""

import tempfile
from pathlib import Path

from fixguard.evaluation import judge_row, summarise
from fixguard.manifest import load_manifest
from fixguard.model_file import load_model
from fixguard_hil.campaign import simulate_campaign

RECORDINGS = 1000
SEED = 3  # The model is trained on seed 1, and the limits were chosen with seeds 1 and 2 in view.

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows = load_manifest(simulate_campaign(Path(folder), RECORDINGS, SEED))
        for name, model in (("Rules alone", None), ("Rules and model", load_model())):
            outcomes = [judge_row(row, model) for row in rows]
            summary = summarise(outcomes)
            timely = sum(o.delay_s is not None and o.failure is None for o in outcomes)
            print(
                f"{name}: {summary.detections} of {summary.attacks} simulated attacks found,"
                f" {timely} by their deadline; {summary.false_alarms} false alarms"
                f" in {summary.harmless_hours:.1f} h"
            )
