"""Adds attacks to real flights. Only GNSS changes: the vehicle flies on as it did."""

import cmath
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from fixguard.motion.samples import Fix, GnssTime, Sample
from fixguard.motion.track import offset_m
from fixguard.observations import Batch


class Kind(StrEnum):
    JUMP = "jump"  # Metres.
    POSITION_DRIFT = "position drift"  # Metres a second that the velocity does not show.
    VELOCITY_STEP = "velocity step"  # Metres a second, with the position to match.
    VELOCITY_RAMP = "velocity ramp"  # Metres a second, each second, with the position to match.
    HEIGHT_DRIFT = "height drift"  # Metres a second.
    TIME_JUMP = "time jump"  # Seconds.


@dataclass(frozen=True)
class Injection:
    kind: Kind
    start_s: float
    size: float
    bearing_deg: float = 0.0
    receivers: tuple[int, ...] = (0, 1)

    def apply(self, sample: Sample) -> Sample:
        elapsed_s = sample.t_s - self.start_s
        if elapsed_s < 0:
            return sample
        if isinstance(sample, GnssTime) and self.kind is Kind.TIME_JUMP:
            return sample._replace(gnss_s=sample.gnss_s + self.size)
        if isinstance(sample, Fix) and sample.receiver in self.receivers:
            return self._move(sample, elapsed_s)
        return sample

    def _move(self, fix: Fix, elapsed_s: float) -> Fix:
        if self.kind is Kind.HEIGHT_DRIFT:
            return fix._replace(height_m=fix.height_m + self.size * elapsed_s)
        distance, speed = {
            Kind.JUMP: (1, 0),
            Kind.POSITION_DRIFT: (elapsed_s, 0),
            Kind.VELOCITY_STEP: (elapsed_s, 1),
            Kind.VELOCITY_RAMP: (elapsed_s**2 / 2, elapsed_s),
        }.get(self.kind, (0, 0))
        push = cmath.rect(self.size, math.radians(self.bearing_deg))
        near = fix._replace(
            latitude_deg=fix.latitude_deg + 1e-4, longitude_deg=fix.longitude_deg + 1e-4
        )
        degree_m = offset_m(fix, near) * 1e4
        return fix._replace(
            latitude_deg=fix.latitude_deg + push.real * distance / degree_m.real,
            longitude_deg=fix.longitude_deg + push.imag * distance / degree_m.imag,
            north_m_s=None if fix.north_m_s is None else fix.north_m_s + push.real * speed,
            east_m_s=None if fix.east_m_s is None else fix.east_m_s + push.imag * speed,
        )


def inject(batches: Iterable[Batch], injection: Injection) -> Iterator[Batch]:
    for batch in batches:
        yield replace(batch, motion=[injection.apply(sample) for sample in batch.motion])
