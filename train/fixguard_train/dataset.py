"""Labelled windows, from the same core that computes the features in flight."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fixguard.errors import FixguardError
from fixguard.features import ABSENT, FEATURE_COUNT, FEATURE_IDS
from fixguard.manifest import Label, Row
from fixguard.scan import scan

# Nothing here depends on gain, time or satellite number, which would give the recording away.
# Each is held within the range in which more of it is more evidence, as a linear model assumes.
DB = SHARE = 256
LEVEL_FEATURES = {
    "correlator": {
        "early_share": (0, SHARE),
        "late_share": (0, SHARE),
        "prompt_level_db": (35 * DB, 55 * DB),
        "prompt_change_db": (-3 * DB, 6 * DB),
        "prompt_rise_db": (0, 5 * DB),
        "prompt_fall_db": (0, 3 * DB),
        "prompt_excess_db": (0, 3 * DB),
        "prompt_top_rise_db": (-3 * DB, 6 * DB),
        "spread_rise_db": (0, 6 * DB),
        "ratio_change_share": (0, 2 * SHARE),
        "risen_share": (0, SHARE),
        "disturbed_share": (0, SHARE),
    },
    "signal": {
        "cn0_top_db": (35 * DB, 60 * DB),
        "cn0_fourth_db": (30 * DB, 60 * DB),
        "peer_count": (0, 16),
        "peer_level_db": (30 * DB, 60 * DB),
        "peer_spread_db": (0, 4 * DB),
    },
}
# The alarm needs two windows running, so both must be attacks by the deadline.
LEAD_S = 2.0
# Counted alike, the long obvious end of an attack would drown the first seconds, which matter.
URGENCY_S = 5.0


@dataclass(frozen=True)
class Windows:
    """One entry for each window, in order of recording and time."""

    features: NDArray[np.int16]
    attack: NDArray[np.bool_]
    weight: NDArray[np.float64]
    recording: NDArray[np.int64]

    def at_level(self, level: str) -> "Windows":
        """That level's features, of the windows that have them all."""
        columns = self.features[:, [FEATURE_IDS[name] for name in LEVEL_FEATURES[level]]]
        whole = (columns != ABSENT).all(axis=1)
        columns = columns.clip(*np.array([*LEVEL_FEATURES[level].values()], np.int16).T)
        return Windows(
            columns[whole], self.attack[whole], self.weight[whole], self.recording[whole]
        )


def _windows(row: Row, number: int) -> Windows:
    times: list[float] = []
    values = bytearray()

    def keep(t_s: float, window: NDArray[np.int16]) -> None:
        times.append(t_s)
        values.extend(window.data)

    scan(row.path, None, on_features=keep)
    t_s = np.array(times)
    harmless = np.ones(len(t_s), np.bool_)
    into_attack_s = np.full(len(t_s), -1.0)
    if row.label is Label.SPOOFED:
        onset_s = row.clean_until_s or 0.0
        harmless = t_s < onset_s
        # Between the onset and the deadline nobody knows whether the attack can be seen.
        into_attack_s = t_s - max(onset_s, (row.alarm_by_s or 0.0) - LEAD_S)
    used = harmless | (into_attack_s >= 0)
    return Windows(
        np.frombuffer(values, np.int16).reshape(-1, FEATURE_COUNT)[used],
        ~harmless[used],
        URGENCY_S / (URGENCY_S + into_attack_s[used].clip(0)),
        np.full(used.sum(), number),
    )


def collect(rows: list[Row], on_done: Callable[[], None] = lambda: None) -> Windows:
    """Rows labelled `unknown` are left out, and a recording that is listed twice counts once."""
    parts = []
    seen: dict[object, Row] = {}
    for number, row in enumerate(rows):
        first = seen.setdefault(row.path.resolve(), row)
        if first.label is not row.label:
            raise FixguardError(f"{row.path} is labelled both {first.label} and {row.label}")
        if first is row and row.label is not Label.UNKNOWN:
            parts.append(_windows(row, number))
        on_done()
    if not parts:
        raise FixguardError("every recording is labelled 'unknown': there is nothing to learn from")
    return Windows(
        np.concatenate([part.features for part in parts]),
        np.concatenate([part.attack for part in parts]),
        np.concatenate([part.weight for part in parts]),
        np.concatenate([part.recording for part in parts]),
    )
