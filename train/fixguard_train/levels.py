"""Which of the core's features a model may read at each level of evidence.

None depends on gain, time or satellite number, which would give the recording away.
"""

from typing import NamedTuple

DB = SHARE = 256


class Use(NamedTuple):
    """A feature is held within the range in which it is evidence."""

    low: int
    high: int
    # +1: more of it never speaks against an attack; -1: never for one. Trees are held to this, so
    # that a receiver unlike any in the data cannot fall into a pocket that they have carved out.
    sense: int = 0
    optional: bool = False  # If absent, it counts as `low`.


# Ranges come and go with carrier lock, and many receivers give none.
RANGES = {
    "code_carrier_common_cm": Use(0, 2000, +1, optional=True),
    "code_carrier_scatter_cm": Use(0, 2000, optional=True),
    "code_carrier_error_cm": Use(0, 1500, -1, optional=True),
}
PEAKS = {
    "prompt_change_db": Use(-6 * DB, 6 * DB, +1),
    "prompt_rise_db": Use(0, 5 * DB, +1),
    "prompt_fall_db": Use(0, 5 * DB),
    "prompt_excess_db": Use(0, 5 * DB, +1),
    "prompt_top_rise_db": Use(-6 * DB, 6 * DB, +1),
    "spread_rise_db": Use(-8 * DB, 8 * DB),
    "ratio_change_share": Use(0, 2 * SHARE, +1),
    "risen_share": Use(0, SHARE, +1),
    "misshapen_share": Use(0, SHARE, +1),
}
TAPS = {
    "bend_share": Use(0, 2 * SHARE, +1),
    "rival_share": Use(0, SHARE, +1),
    "rival_fourth_share": Use(0, SHARE, +1),
}
SIGNALS = {
    "cn0_top_db": Use(35 * DB, 60 * DB, +1),
    "cn0_change_db": Use(-6 * DB, 12 * DB, +1, optional=True),
    "cn0_top_rise_db": Use(-3 * DB, 12 * DB, +1, optional=True),
    "cn0_top_jitter_db": Use(0, 2 * DB, -1, optional=True),
    "peer_level_db": Use(30 * DB, 60 * DB, +1),
    "peer_spread_db": Use(0, 3 * DB, -1),
    "peer_count": Use(4, 10, +1),
}
# The richest first.
LEVELS: dict[str, dict[str, Use]] = {
    "taps": TAPS | PEAKS | RANGES,
    "correlator": PEAKS | RANGES,
    "signal": SIGNALS | RANGES,
}
