"""What is wrong with a table: repeats, conflicting labels, and columns that give the label away."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fixguard.errors import FixguardError
from fixguard_train.tables import Column, Table

CLOCKS = ("rx", "tow", "t_s", "time_s", "time", "t", "seconds")  # In seconds.
SATELLITES = ("prn", "satellite", "sat", "sv", "svid", "sv_id", "sat_id", "channel")
MAGNITUDES = ("ec", "lc", "pc", "pip", "pqp", "early", "late", "prompt", "e", "l", "p", "gain")
TIME_WORDS = re.compile(r"(.*_)?(time(stamp)?|date|epoch|week|index|sample|row)(_.*)?|id|unnamed.*")
# A value that moves less than this share of its spread from row to row marks its place and time.
SLOW_SHARE = 0.01
BINS = 64


@dataclass(frozen=True)
class Giveaway:
    column: str
    tells: str  # "time", "satellite", "gain" or "label".
    accuracy: float  # Balanced, of this column alone on shuffled rows.


@dataclass(frozen=True)
class Audit:
    rows: int
    attack_rows: int
    recordings: int
    duplicates: int = 0  # Rows that repeat an earlier one, label and all.
    conflicts: int = 0  # Rows whose values also stand under the opposite label.
    giveaways: list[Giveaway] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        recordings = f"{self.recordings:,} recording" + "s" * (self.recordings != 1)
        return [
            f"{self.rows:,} rows of {recordings}: {self.attack_rows / self.rows:.1%} attacked,"
            f" {self.duplicates:,} duplicates, {self.conflicts:,} with conflicting labels.",
            *(
                f"{item.column.upper()} gives away the {item.tells}:"
                f" alone, it scores {item.accuracy:.0%} on shuffled rows."
                for item in self.giveaways
            ),
            *(f"{note}." for note in self.notes),
        ]


def first_of(table: Table, names: tuple[str, ...]) -> Column | None:
    return next((table.columns[name] for name in names if name in table.columns), None)


def in_streams(table: Table) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Rows by recording, satellite and time; and whether each continues the one before."""
    zeros = np.zeros(len(table.label))
    time_s, satellite = (first_of(table, names) for names in (CLOCKS, SATELLITES))
    satellite = zeros if satellite is None else satellite
    order = np.lexsort((zeros if time_s is None else time_s, satellite, table.recording))
    same = (np.diff(satellite[order]) == 0) & (np.diff(table.recording[order]) == 0)
    return order, np.append(False, same)


def accumulates(steps: Column) -> bool:
    """Clocks, ranges and carrier phases keep their direction for minutes; noise does not."""
    signs = np.sign(steps[steps != 0])
    return len(signs) > 20 and bool(np.mean(signs[1:] == signs[:-1]) > 0.9)


def accuracy_alone(values: Column, attack: NDArray[np.bool_]) -> float:
    """Of a lookup table that half the rows fill and the others test."""
    edges = np.unique(np.quantile(values, np.linspace(0, 1, BINS + 1), method="lower"))
    bins = np.searchsorted(edges, values)
    fills = np.random.default_rng(0).random(len(values)) < 0.5
    shares = [
        np.bincount(bins[rows], minlength=len(edges)) / max(rows.sum(), 1)
        for rows in (fills & attack, fills & ~attack, ~fills & attack, ~fills & ~attack)
    ]
    return float(np.where(shares[0] > shares[1], shares[2], shares[3]).sum() / 2)


def _tells(name: str, values: Column, steps: Column, attack: NDArray[np.bool_]) -> str | None:
    if name in SATELLITES:
        return "satellite"
    if name in MAGNITUDES:
        return "gain"
    if name in CLOCKS or TIME_WORDS.fullmatch(name):
        return "time"
    if np.ptp(values[~attack]) == 0 and values[~attack][0] not in values[attack]:
        return "label"
    spread = min(values[attack].std(), values[~attack].std())
    slow = len(steps) and steps.any() and np.abs(steps).mean() < SLOW_SHARE * spread
    # Receivers smooth C/N0, which makes it slow too, but it is evidence.
    return "time" if name != "cn0" and (slow or accumulates(steps)) else None


def find_repeats(
    columns: list[NDArray[np.generic]], attack: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The rows that `Audit` counts as duplicates, and as conflicts."""
    keys = pl.DataFrame({str(at): values for at, values in enumerate(columns)}).hash_rows()
    found = pl.DataFrame({"key": keys, "attack": attack}).select(
        duplicate=~pl.struct("key", "attack").is_first_distinct(),
        conflict=pl.col("attack").n_unique().over("key") > 1,
    )
    return found["duplicate"].to_numpy(), found["conflict"].to_numpy()


def require_both_classes(attack: NDArray[np.bool_]) -> None:
    if attack.all() or not attack.any():
        only = "attacked" if attack.any() else "harmless"
        raise FixguardError(f"one class only: all {len(attack):,} rows are {only}")


def audit(table: Table) -> tuple[Audit, NDArray[np.bool_]]:
    """Also says which rows are sound. Refuses a table that nothing can be learnt from."""
    attack = table.label > 0
    require_both_classes(attack)
    duplicate, conflict = find_repeats([*table.columns.values()], attack)
    order, continues = in_streams(table)
    giveaways = []
    for name, values in table.columns.items():
        if np.ptp(values) == 0:
            if name in SATELLITES:
                continue
            raise FixguardError(
                f"the column {name.upper()} is constant: it is {values[0]:g} in every row"
                f" (--ignore {name} leaves it out)"
            )
        if tells := _tells(name, values, np.diff(values[order])[continues[1:]], attack):
            giveaways.append(Giveaway(name, tells, round(accuracy_alone(values, attack), 4)))
    found = Audit(
        len(attack),
        int(attack.sum()),
        len(np.unique(table.recording)),
        int(duplicate.sum()),
        int(conflict.sum()),
        giveaways,
        list(table.notes),
    )
    sound = ~(duplicate | conflict)
    # Where most rows repeat, the values are coarse and the repeats are real.
    return found, sound if sound.mean() > 0.5 else np.ones_like(sound)
