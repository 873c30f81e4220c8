"""How often attacks injected into recorded flights are found within ten seconds.

It takes the clean flights of $FIXGUARD_CORPUS whose IMU was logged at 25 Hz or more. Each gets the
same number of attacks, from every bearing, at times spread over all that it has with a 3D fix.
"""

import math
import os
from pathlib import Path

import numpy as np

from fixguard.detector import Detector
from fixguard.manifest import Label, load_manifest
from fixguard.motion.samples import Armed, Fix, Imu, Sample
from fixguard.observations import Batch
from fixguard.readers import open_recording
from fixguard.readers.autopilot import NO_REPORTS, NO_SIGNALS
from fixguard.verdict import State
from fixguard_hil.injection import Injection, Kind, inject

ROOT = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ.get("FIXGUARD_CORPUS", ROOT.parent / "shared" / "corpus"))
ATTACKS = {Kind.JUMP: 5, Kind.POSITION_DRIFT: 0.7, Kind.VELOCITY_STEP: 3, Kind.HEIGHT_DRIFT: 1.5}
MIN_IMU_HZ = 24.5
WITHIN_S = 10.0
PAST_S = 30.0  # All that the checks remember.
EARLIEST_S = 5.0


def flights(corpus: Path) -> dict[str, list[Sample]]:
    found = {}
    for row in load_manifest(corpus / "MANIFEST.tsv"):
        if row.group == "flight" and row.label is Label.CLEAN:
            samples = [sample for batch in open_recording(row.path) for sample in batch.motion]
            steps_s = np.diff([sample.t_s for sample in samples if isinstance(sample, Imu)])
            if steps_s[steps_s < 1].mean() <= 1 / MIN_IMU_HZ:
                found[row.path.name] = samples
    return found


def onsets_s(samples: list[Sample], count: int, *, armed_only: bool) -> list[float]:
    armed, times_s = True, []
    for sample in samples:
        armed = sample.armed if isinstance(sample, Armed) else armed
        if isinstance(sample, Fix) and sample.fix_type >= 3 and (armed or not armed_only):
            times_s.append(sample.t_s)
    t_s = np.array(times_s)
    stretches = np.split(t_s, np.flatnonzero(np.diff(t_s) > 3) + 1)
    room = np.concatenate(
        [t[(t >= t[0] + EARLIEST_S) & (t <= t[-1] - WITHIN_S)] for t in stretches]
    )
    picks = np.linspace(0, len(room) - 1, count if len(room) else 0).astype(int)
    return [float(t) - 0.05 for t in room[picks]]


def found(samples: list[Sample], injection: Injection) -> bool:
    start_s = injection.start_s
    near = [
        sample
        for sample in samples
        if (start_s - PAST_S <= sample.t_s or isinstance(sample, Armed))
        and sample.t_s <= start_s + WITHIN_S
    ]
    detector = Detector(None)
    [batch] = inject([Batch(NO_REPORTS, NO_SIGNALS, near)], injection)
    alarms = [event for event in detector.observe(batch) if event.state is State.SPOOFED]
    return bool(alarms) and alarms[0].t_s >= start_s


def detection_rates(
    logs: dict[str, list[Sample]], per_flight: int, *, armed_only: bool = True
) -> dict[Kind, dict[str, list[bool]]]:
    return {
        kind: {
            name: [
                found(samples, Injection(kind, t_s, size * (-1) ** number, number * 360 / math.pi))
                for number, t_s in enumerate(onsets_s(samples, per_flight, armed_only=armed_only))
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
