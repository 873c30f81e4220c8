"""Renders scenarios as GNSS-SDR tracking dumps, which enter by the same reader as real ones."""

import shutil
from pathlib import Path

import numpy as np

from fixguard.errors import FixguardError
from fixguard.files import write_atomically
from fixguard.manifest import Label, Row, save_manifest
from fixguard.observations import LIGHT_M_S, Records
from fixguard.readers.gnss_sdr import CHIP_RATE_HZ, RECORD, SAMPLES
from fixguard_hil import tracking
from fixguard_hil.constellation import Floats
from fixguard_hil.propagation import STEP_MS, STEP_S, propagate
from fixguard_hil.scenario import Scenario

SAMPLE_RATE_HZ = 4_000_000
NOISE_MAGNITUDE = 20_000  # Of the order that 16-bit samples give.
MIN_DURATION_S = 5
MAX_DURATION_S = 3600  # Rendering holds about 0.2 MB for each second.
LABELS = "labels.tsv"


def _records(rows: Floats, gain: Floats, prn: int, record_hz: int) -> Records:
    step = np.flatnonzero(rows[:, tracking.PROMPT])
    step = step[step % round(1 / STEP_S / record_hz) == 0]
    rows, scale = rows[step], gain[step] * NOISE_MAGNITUDE
    records = np.zeros(len(step), RECORD)
    for name, column in [
        ("abs_E", tracking.EARLY),
        ("abs_P", tracking.PROMPT),
        ("abs_L", tracking.LATE),
        ("Prompt_I", tracking.IN_PHASE),
        ("Prompt_Q", tracking.QUADRATURE),
    ]:
        records[name] = rows[:, column] * scale
    # The loops' state is carried on to the instant at which the next code period arrives.
    late_s = (rows[:, tracking.CODE_M] - rows[:1, tracking.CODE_M]) / LIGHT_M_S
    late_s += rows[:1, tracking.CODE_M] / LIGHT_M_S % 1e-3
    samples = ((step + 1) * STEP_S + late_s) * SAMPLE_RATE_HZ
    records[SAMPLES] = records["aux2"] = np.floor(samples)
    records["aux1"] = samples % 1
    carrier_rad = rows[:, tracking.CARRIER_RAD]
    records["acc_carrier_phase_rad"] = carrier_rad - carrier_rad[:1]
    records["carrier_doppler_hz"] = -rows[:, tracking.RATE_RAD_S] / (2 * np.pi)
    records["code_freq_chips"] = CHIP_RATE_HZ * (1 - rows[:, tracking.CODE_RATE_M_S] / LIGHT_M_S)
    records["CN0_SNV_dB_Hz"] = rows[:, tracking.CN0]
    records["PRN"] = prn
    return records


def render(scenario: Scenario, seed: int) -> list[Records]:
    """Each channel's dump. The same seed gives the same records."""
    if not MIN_DURATION_S <= scenario.duration_s <= MAX_DURATION_S:
        raise FixguardError(f"a scenario lasts from {MIN_DURATION_S} to {MAX_DURATION_S} s")
    receiver = scenario.receiver
    if STEP_MS % receiver.integration_ms:
        raise FixguardError(f"the integration time must divide {STEP_MS} ms")
    rng = np.random.default_rng(seed)
    arrivals = propagate(scenario, rng)
    channels = []
    for row, prn in enumerate(arrivals.sky.prns):
        rows = tracking.track(
            arrivals.range_m[row],
            arrivals.amplitude[row],
            arrivals.delay_m[row],
            arrivals.phase_rad[row],
            arrivals.noise,
            receiver.integration_ms,
            float(receiver.spacing_chips),
            float(receiver.pll_hz),
            float(receiver.dll_hz),
            rng,
        )
        channels.append(_records(rows, arrivals.gain, int(prn), receiver.record_hz))
    return channels


def simulate(scenario: Scenario, seed: int, folder: Path) -> Row:
    """Writes the dumps and a one-row manifest. Replaces only what it wrote there before."""
    earlier = sorted(folder.glob("trk_ch*.dat"))
    if earlier and not (folder / LABELS).is_file():
        raise FixguardError(f"{folder} already holds tracking dumps that fixguard did not simulate")
    channels = render(scenario, seed)
    folder.mkdir(parents=True, exist_ok=True)
    if sum(records.nbytes for records in channels) > shutil.disk_usage(folder).free:
        raise FixguardError(f"{folder}: not enough free space for the recording")
    attack = scenario.attack
    row = Row(
        folder,
        Label(scenario.label),
        group="simulated",
        clean_until_s=attack.start_s if attack else None,
        alarm_by_s=attack.alarm_by_s
        if attack and attack.alarm_by_s < scenario.duration_s
        else None,
    )
    save_manifest([row], folder / LABELS)
    for path in earlier:
        path.unlink()
    for number, records in enumerate(channels):
        write_atomically(folder / f"trk_ch{number}.dat", records.tobytes())
    return row
