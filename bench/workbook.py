"""A synthetic table with the columns, size and faults of the second paper's workbook."""

import numpy as np
import polars as pl

ROWS = 510_530
CHANNELS = 8
RATE_HZ = 50


def workbook(rows: int = ROWS, seed: int = 0, rate_hz: float = RATE_HZ) -> pl.DataFrame:
    """Three kinds of attack come and go in spells, each on some of the channels."""
    rng = np.random.default_rng(seed)
    epoch, channel = np.divmod(np.arange(rows), CHANNELS)
    t_s = epoch / rate_hz
    spell = epoch * 45 // (epoch[-1] + 1)
    kind = np.where((spell % 3 == 1) & ((channel + spell) % 3 > 0), spell // 3 % 3 + 1, 0)
    doppler_hz = rng.uniform(-3000, 3000, CHANNELS)[channel]
    cn0_dbhz = rng.uniform(41, 47, CHANNELS)[channel] + np.array([0, 6, 2, 0.5])[kind]
    # A second peak under the first skews it to one side or the other, or widens it.
    skew = np.array([0, 0.03, 0.12, 0.02])[kind] * rng.choice([-1, 1], rows)
    width = np.array([0, 0.01, 0.02, 0.08])[kind]
    prompt = 1e5 * 10 ** ((cn0_dbhz - 44) / 20) * rng.normal(1, 0.02, rows)
    phase = rng.normal(0, 0.1, rows)
    cycles = -(doppler_hz * t_s - 0.25 * t_s**2)
    table: pl.DataFrame = pl.DataFrame(
        {
            "PRN": 2 + 3 * channel,
            "DO": doppler_hz - 0.5 * t_s + rng.normal(0, 2, rows),
            "PD": 2.1e7 + 4e5 * channel + 0.19 * cycles,
            "RX": 262_700 + t_s,
            "TOW": 262_699.93 + t_s - 0.001 * channel,
            "CP": cycles,
            "EC": prompt * rng.normal(0.5 + width + skew, 0.025),
            "LC": prompt * rng.normal(0.5 + width - skew, 0.025),
            "PC": prompt,
            "PIP": prompt * np.cos(phase) * rng.choice([-1, 1], rows),
            "PQP": prompt * np.sin(phase),
            "TCD": doppler_hz - 0.5 * t_s + rng.normal(0, 2, rows),
            "CN0": cn0_dbhz + rng.normal(0, 0.7, rows),
            "Output": kind,
        }
    ).with_columns(pl.col(pl.Float64).round(4))
    # Every twentieth row repeats the one before it, and every hundredth under the other label.
    at = np.arange(rows)
    table = table[at - (at % 20 == 19)]
    flipped = (pl.col("Output") == 0).cast(pl.Int64)
    return pl.DataFrame(table).with_columns(
        Output=pl.when(pl.Series(at % 100 == 99)).then(flipped).otherwise("Output")
    )
