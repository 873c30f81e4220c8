"""How often attacks injected into recorded flights are found within ten seconds.

It takes the clean flights of $FIXGUARD_CORPUS whose IMU was logged at 25 Hz or more. Each gets the
same number of attacks, from every bearing, at times spread over all that it has with a 3D fix.
"""

from pathlib import Path

import numpy as np

from fixguard.manifest import Label, load_manifest
from fixguard.motion.samples import Imu, Sample
from fixguard.readers import open_recording
from fixguard_hil.injection import Kind, found, spread
from harness import CORPUS, need_corpus, print_table, print_text

ATTACKS = {Kind.JUMP: 5, Kind.POSITION_DRIFT: 0.7, Kind.VELOCITY_STEP: 3, Kind.HEIGHT_DRIFT: 1.5}
TITLES = {
    Kind.JUMP: "{} m jump",
    Kind.POSITION_DRIFT: "{} m/s in position only",
    Kind.VELOCITY_STEP: "{} m/s coherent step",
    Kind.HEIGHT_DRIFT: "{} m/s in height",
}
MIN_IMU_HZ = 24.5
PER_FLIGHT = 20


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


def share(results: dict[str, list[bool]]) -> str:
    return f"{np.mean([hit for flight in results.values() for hit in flight]):.0%}"


if __name__ == "__main__":
    need_corpus()
    logs = flights(CORPUS)
    print_text(f"{PER_FLIGHT} attacks of each kind go into each of {len(logs)} flights.")
    armed, always = (detection_rates(logs, PER_FLIGHT, armed_only=only) for only in (True, False))
    print_table(
        ["Attack", "Found within 10 s, while armed", "Armed or not"],
        [
            (TITLES[kind].format(size), share(armed[kind]), share(always[kind]))
            for kind, size in ATTACKS.items()
        ],
    )
