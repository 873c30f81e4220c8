"""How often attacks injected into recorded flights are found within ten seconds.

It takes the clean flights of $FIXGUARD_CORPUS whose IMU was logged at 25 Hz or more. Each gets the
same number of attacks, from every bearing, at times spread over all that it has with a 3D fix.
"""

from pathlib import Path

import numpy as np

from corpus import CORPUS
from fixguard.manifest import Label, load_manifest
from fixguard.motion.samples import Imu, Sample
from fixguard.readers import open_recording
from fixguard_hil.injection import Kind, found, spread

ATTACKS = {Kind.JUMP: 5, Kind.POSITION_DRIFT: 0.7, Kind.VELOCITY_STEP: 3, Kind.HEIGHT_DRIFT: 1.5}
MIN_IMU_HZ = 24.5


def flights(corpus: Path) -> dict[str, list[Sample]]:
    found = {}
    for row in load_manifest(corpus / "MANIFEST.tsv"):
        if row.group == "flight" and row.label is Label.CLEAN:
            samples = [sample for batch in open_recording(row.path) for sample in batch.motion]
            steps_s = np.diff([sample.t_s for sample in samples if isinstance(sample, Imu)])
            if steps_s[steps_s < 1].mean() <= 1 / MIN_IMU_HZ:
                found[row.path.name] = samples
    return found


def detection_rates(
    logs: dict[str, list[Sample]], per_flight: int, *, armed_only: bool = True
) -> dict[Kind, dict[str, list[bool]]]:
    return {
        kind: {
            name: [
                found(samples, injection)
                for injection in spread(samples, kind, size, per_flight, armed_only=armed_only)
            ]
            for name, samples in logs.items()
        }
        for kind, size in ATTACKS.items()
    }


if __name__ == "__main__" and CORPUS.is_dir():
    logs = flights(CORPUS)
    for armed_only in (True, False):
        print(
            f"{len(logs)} recorded flights, " + ("while armed:" if armed_only else "at any time:")
        )
        for kind, results in detection_rates(logs, 20, armed_only=armed_only).items():
            hits = [hit for flight in results.values() for hit in flight]
            each = " ".join(f"{sum(flight)}" for flight in results.values())
            print(
                f"  {kind} of {ATTACKS[kind]}: {np.mean(hits):.1%} of {len(hits)}; by flight {each}"
            )
