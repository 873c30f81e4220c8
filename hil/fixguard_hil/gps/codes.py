"""The C/A codes."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from fixguard.observations import CHIP_RATE_HZ, L1_HZ, LIGHT_M_S

CHIPS = 1023
CHIP_M = LIGHT_M_S / CHIP_RATE_HZ
CYCLES_PER_CHIP = L1_HZ / CHIP_RATE_HZ
PRNS = 32
# IS-GPS-200 table 3-Ia, by PRN.
G2_DELAYS_CHIPS = (
    *(5, 6, 7, 8, 17, 18, 139, 140, 141, 251, 252, 254, 255, 256, 257, 258),
    *(469, 470, 471, 472, 473, 474, 509, 512, 513, 514, 515, 516, 859, 860, 861, 862),
)


def _sequence(stages: tuple[int, ...]) -> NDArray[np.int8]:
    bits = [1] * 10
    while len(bits) < CHIPS:
        bits.append(sum(bits[-stage] for stage in stages) % 2)
    return np.array(bits, np.int8)


@cache
def ca_codes() -> NDArray[np.int8]:
    """By PRN and chip: +1 for a logical zero, -1 for a one. Row 0 is all zeros."""
    g1, g2 = _sequence((3, 10)), _sequence((2, 3, 6, 8, 9, 10))
    codes = np.zeros((PRNS + 1, CHIPS), np.int8)
    codes[1:] = [1 - 2 * (g1 ^ np.roll(g2, delay)) for delay in G2_DELAYS_CHIPS]
    return codes
