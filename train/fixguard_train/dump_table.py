"""GNSS-SDR's tracking dumps as the table that the papers start from."""

import math

import numpy as np

from fixguard.errors import FixguardError
from fixguard.manifest import Label, Row
from fixguard.observations import LIGHT_M_S, Records
from fixguard.readers import gnss_sdr
from fixguard_train.tables import Table, join_tables


def _channel(records: Records, rate_hz: float, onset_s: float, number: int) -> Table:
    """A dump has no observables, so DO, PD and TOW come from its code and carrier phases."""
    samples = records[gnss_sdr.SAMPLES] + records["aux1"].astype(np.float64)
    t_s = samples / rate_hz
    cycles = records["acc_carrier_phase_rad"].astype(np.float64) / math.tau
    delay_s = np.unwrap(t_s % 1e-3, period=1e-3)
    columns = {
        "prn": records["PRN"],
        "do": -np.gradient(cycles) / np.gradient(t_s).clip(1e-4),
        "pd": delay_s * LIGHT_M_S,
        "rx": t_s,
        "tow": t_s - delay_s,
        "cp": cycles,
        "ec": records["abs_E"],
        "lc": records["abs_L"],
        "pc": records["abs_P"],
        "pip": records["Prompt_I"],
        "pqp": records["Prompt_Q"],
        "tcd": records["carrier_doppler_hz"],
        "cn0": records["CN0_SNV_dB_Hz"],
    }
    table = Table(
        {name: values.astype(np.float64) for name, values in columns.items()},
        (t_s >= onset_s).astype(np.int64),
        np.full(len(t_s), number),
    )
    return table.take(np.isfinite(sum(table.columns.values(), t_s)))


def dump_table(row: Row, number: int, channel: int | None) -> Table:
    """As in the papers, every row from the onset is an attack. With no `channel`, takes all."""
    blocks = map(list, gnss_sdr.TrackingDumps(row.path).channels) if row.path.is_dir() else []
    channels = [np.concatenate(parts) for parts in blocks if sum(map(len, parts)) > 1]
    if not channels:
        raise FixguardError(f"{row.path} is not a folder of GNSS-SDR tracking dumps")
    if channel is not None and channel >= len(channels):
        raise FixguardError(f"{row.path} has only {len(channels)} channels")
    rate_hz = gnss_sdr.infer_sample_rate_hz([r[: gnss_sdr.BLOCK_RECORDS] for r in channels])
    onset_s = row.clean_until_s or 0.0 if row.label is Label.SPOOFED else math.inf
    chosen = channels if channel is None else [channels[channel]]
    return join_tables([_channel(records, rate_hz, onset_s, number) for records in chosen])
