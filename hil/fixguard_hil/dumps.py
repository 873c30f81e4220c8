"""A scenario as GNSS-SDR's tracking dumps, which enter by the same reader as real ones."""

from collections.abc import Iterator

import numpy as np

from fixguard.observations import CHIP_RATE_HZ, LIGHT_M_S, Records
from fixguard.readers.gnss_sdr import RECORD, SAMPLES
from fixguard_hil import dump_tracking
from fixguard_hil.arrivals import STEP_S, Arrivals
from fixguard_hil.gps.orbits import Floats
from fixguard_hil.propagation import crosstalk, propagate, signal_power_hz
from fixguard_hil.scenario import Receiver, Scenario

SAMPLE_RATE_HZ = 4_000_000
NOISE_MAGNITUDE = 20_000  # Of the order that 16-bit samples give.


def _records(rows: Floats, gain: Floats, prn: int, record_hz: int) -> Records:
    step = np.flatnonzero(rows[:, dump_tracking.PROMPT])
    step = step[step % round(1 / STEP_S / record_hz) == 0]
    rows, scale = rows[step], gain[step] * NOISE_MAGNITUDE
    records = np.zeros(len(step), RECORD)
    for name, column in [
        ("abs_E", dump_tracking.EARLY),
        ("abs_P", dump_tracking.PROMPT),
        ("abs_L", dump_tracking.LATE),
        ("Prompt_I", dump_tracking.IN_PHASE),
        ("Prompt_Q", dump_tracking.QUADRATURE),
    ]:
        records[name] = rows[:, column] * scale
    # The loops' state is carried on to the instant at which the next code period arrives.
    late_s = (rows[:, dump_tracking.CODE_M] - rows[:1, dump_tracking.CODE_M]) / LIGHT_M_S
    late_s += rows[:1, dump_tracking.CODE_M] / LIGHT_M_S % 1e-3
    samples = ((step + 1) * STEP_S + late_s) * SAMPLE_RATE_HZ
    records[SAMPLES] = records["aux2"] = np.floor(samples)
    records["aux1"] = samples % 1
    carrier_rad = rows[:, dump_tracking.CARRIER_RAD]
    records["acc_carrier_phase_rad"] = carrier_rad - carrier_rad[:1]
    records["carrier_doppler_hz"] = -rows[:, dump_tracking.RATE_RAD_S] / (2 * np.pi)
    records["code_freq_chips"] = CHIP_RATE_HZ * (
        1 - rows[:, dump_tracking.CODE_RATE_M_S] / LIGHT_M_S
    )
    records["CN0_SNV_dB_Hz"] = rows[:, dump_tracking.CN0]
    records["PRN"] = prn
    return records


def track(arrivals: Arrivals, receiver: Receiver, rng: np.random.Generator) -> Iterator[Records]:
    """Each channel's dump."""
    noise = arrivals.noise + crosstalk(signal_power_hz(arrivals))
    gain = arrivals.gain / (np.sqrt(noise) if receiver.agc else 1)
    for row, prn in enumerate(arrivals.sky.orbits["prn"][: receiver.channels]):
        rows = dump_tracking.track(
            arrivals.range_m[row],
            arrivals.amplitude[row],
            arrivals.delay_m[row],
            arrivals.phase_rad[row],
            noise,
            arrivals.shake,
            receiver.integration_ms,
            float(receiver.spacing_chips),
            float(receiver.pll_hz),
            float(receiver.dll_hz),
            rng,
        )
        yield _records(rows, gain, int(prn), receiver.record_hz)


def render(scenario: Scenario, seed: int) -> list[Records]:
    rng = np.random.default_rng(seed)
    return list(track(propagate(scenario, rng), scenario.receiver, rng))
