"""Which of the core's features a model may read at each level of evidence.

None depends on gain, time or satellite number, which would give the recording away.
"""

from typing import NamedTuple

DB = SHARE = 256


class Use(NamedTuple):
    """A feature is held within the range in which it is evidence."""

    low: int
    high: int
    # +1: more of it never speaks against an attack; -1: never for one. Trees, networks and linear
    # models are held to this, so that a receiver unlike any in the data cannot fall into a pocket.
    sense: int = 0
    optional: bool = False  # If absent, it counts as `low`.


# Ranges come and go with carrier lock, and many receivers give none.
RANGES = {
    "code_carrier_common_cm": Use(0, 2000, +1, optional=True),
    "code_carrier_error_cm": Use(0, 1500, -1, optional=True),
}
PEAKS = {
    "prompt_excess_db": Use(0, 5 * DB, +1),
    "prompt_top_rise_db": Use(-6 * DB, 6 * DB, +1),
    "spread_rise_db": Use(-8 * DB, 8 * DB),
    "ratio_change_share": Use(0, 2 * SHARE, +1),
    "misshapen_share": Use(0, SHARE, +1),
    "floor_rise_db": Use(0, 16 * DB, -1, optional=True),  # A jammer, or a step of gain.
    "beating_share": Use(0, SHARE, -1),  # Rotors make it, and bend the peaks' ratios with it.
}
# With magnitudes alone, a takeover shows as some channels rising while others sink.
MAGNITUDES = {
    "prompt_level_db": Use(30 * DB, 55 * DB, +1),
    "prompt_change_db": Use(-6 * DB, 6 * DB, +1),
    "prompt_rise_db": Use(0, 5 * DB, +1),
    "prompt_fall_db": Use(0, 5 * DB),
    "risen_share": Use(0, SHARE, +1),
    "faded_share": Use(0, SHARE),
    # As the signals part, they throw most code loops about by tens of metres.
    "code_carrier_scatter_cm": Use(0, 6000, +1, optional=True),
}
# With taps there is better evidence, and a fade or a tilt of the antenna only explains it away.
TAPS = {
    "bend_share": Use(0, 2 * SHARE, +1),
    "rival_share": Use(0, SHARE, +1),
    "rival_fourth_share": Use(0, SHARE, +1),
    "prompt_fall_db": Use(0, 5 * DB, -1),
    "level_third_rise_db": Use(0, 8 * DB, +1),
    "level_tilt_db": Use(0, 8 * DB, -1, optional=True),
    "level_misfit_db": Use(0, 8 * DB, +1, optional=True),
    "code_carrier_push_cm": Use(0, 1500, +1, optional=True),
    "code_carrier_misfit_cm": Use(0, 1500, -1, optional=True),
}
SIGNALS = {
    "cn0_top_db": Use(35 * DB, 60 * DB, +1),
    "cn0_change_db": Use(-6 * DB, 12 * DB, +1, optional=True),
    # Required, because an active model counts towards trust, and with no past it sees too little.
    "cn0_top_rise_db": Use(-3 * DB, 12 * DB, +1),
    "cn0_top_jitter_db": Use(0, 2 * DB, -1),
    "peer_level_db": Use(30 * DB, 60 * DB, +1),
    "peer_spread_db": Use(0, 3 * DB, -1),
    "peer_count": Use(4, 10, +1),
    "power_rise_db": Use(0, 3 * DB, +1, optional=True),
}
# The richest first.
LEVELS: dict[str, dict[str, Use]] = {
    "taps": TAPS | PEAKS | RANGES,
    "correlator": MAGNITUDES | PEAKS | RANGES,
    "signal": SIGNALS | RANGES,
    # For phones and small antennas, which never reach the level of an open sky.
    "cn0": {
        name: SIGNALS[name]
        for name in ("cn0_top_db", "cn0_change_db", "peer_level_db", "peer_spread_db", "peer_count")
    },
}
