"""Folds that keep a recording, or a stretch of the only one, on one side."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError

FOLDS = 4  # Even, so that neighbours in the deal also fall into different halves.
CONFIRM = -1
CONFIRM_EVERY = 5
MIN_ROWS_IN_BLOCK = 3


@dataclass(frozen=True)
class Split:
    fold: NDArray[np.int64]  # CONFIRM for rows that no choice may see.
    unit: NDArray[np.int64]  # Rows of one unit are not independent.
    by: str


def time_blocks(
    t_s: NDArray[np.float64], attack: NDArray[np.bool_], count: int
) -> NDArray[np.int64]:
    """Equal stretches of time if each has both classes, else a stretch of each class's time."""

    def cut(times_s: NDArray[np.float64]) -> NDArray[np.int64]:
        edges_s = np.quantile(times_s, np.arange(1, count) / count)
        return np.searchsorted(edges_s, times_s, side="right")

    def fewest(side: NDArray[np.bool_]) -> int:
        return int(np.bincount(block[side], minlength=count).min())

    block = cut(t_s)
    if any(fewest(side) * count * 4 < side.sum() for side in (attack, ~attack)):
        block[attack], block[~attack] = cut(t_s[attack]), cut(t_s[~attack])
    if min(fewest(attack), fewest(~attack)) < MIN_ROWS_IN_BLOCK:
        raise FixguardError(
            f"too few recordings to validate: the only one is too short to cut into {count} blocks"
            f" of time with {MIN_ROWS_IN_BLOCK} rows of each class"
        )
    return block


def deal(
    source: NDArray[np.int64],
    kind: NDArray[np.int64],
    harmless: NDArray[np.bool_],
    seed: int,
    *,
    confirm: bool,
) -> NDArray[np.int64]:
    """Each row's fold. `kind` is zero unless the row is known to show an attack."""
    kinds = np.zeros(source.max() + 1, np.int64)
    np.maximum.at(kinds, source, kind)
    calm = np.bincount(source, harmless) > 0
    for name, count in (("an attack", np.count_nonzero(kinds)), ("harmless time", calm.sum())):
        if count < 2:
            raise FixguardError(
                f"too few recordings to validate: {count} of them show {name}, and it takes two"
            )
    # Attacked ones stand together, and so do those with harmless time: every fit gets both.
    stratum = np.where(kinds == 0, 2, calm)
    order = np.lexsort((np.random.default_rng(seed).random(len(kinds)), kinds, stratum))
    order = order[(kinds > 0)[order] | calm[order]]
    held = np.zeros(len(kinds), np.bool_)
    for side in (kinds > 0, kinds == 0) if confirm else ():
        members = order[side[order]]
        wanted = held.copy()
        wanted[members[2::CONFIRM_EVERY]] = True
        if (calm & ~wanted).sum() >= 2:
            held = wanted
    order = order[~held[order]]
    fold = np.where(held, CONFIRM, 0)
    fold[order] = np.arange(len(order)) % FOLDS
    return fold[source]


def split(
    source: NDArray[np.int64],
    t_s: NDArray[np.float64],
    kind: NDArray[np.int64],
    harmless: NDArray[np.bool_],
    seed: int,
    *,
    confirm: bool = True,
) -> Split:
    if not (kind.any() and harmless.any()):
        lacking = "harmless time" if kind.any() else "an attack"
        raise FixguardError(f"one class only: none of the recordings shows {lacking}")
    if np.ptp(source):
        return Split(deal(source, kind, harmless, seed, confirm=confirm), source, "recording")
    block = time_blocks(t_s, ~harmless, FOLDS + confirm)
    return Split(np.where(block == FOLDS, CONFIRM, block), block, "time block")
