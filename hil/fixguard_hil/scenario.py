"""What happens in a simulated recording: the receiver, the vehicle, and any events.

docs/scenarios.md describes each field. The bounds are what a scenario file may ask for.
"""

import math
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

MAX_DURATION_S = 3600
MAX_CHANNELS = 16
MOVED_M = 10.0
JUMP_DEADLINE_S = 2.0


def within(low: float, high: float, default: float | None) -> Any:
    return field(default=default, metadata={"within": (low, high)})


def one_of(*choices: float) -> Any:
    return field(default=choices[0], metadata={"one_of": choices})


@dataclass(frozen=True)
class Receiver:
    channels: int = within(1, MAX_CHANNELS, 12)
    zenith_cn0_dbhz: float = within(30, 56, 50)
    horizon_loss_db: float = within(0, 25, 11)
    ripple_db: float = within(0, 3, 0.4)  # Slow wander, from the ground and the antenna.
    gain_db: float = within(-20, 20, 0)
    agc: bool = False
    sample_rate_hz: float = within(2.046e6, 100e6, 4e6)
    # The rest is for GNSS-SDR's dumps alone.
    integration_ms: int = one_of(1, 20)
    record_hz: int = one_of(50, 25, 10, 5, 2, 1)
    spacing_chips: float = within(0.05, 0.5, 0.5)  # From Prompt to Early.
    pll_hz: float = within(1, 50, 25)
    dll_hz: float = within(0.1, 5, 2)


@dataclass(frozen=True)
class Event:
    start_s: float = within(-MAX_DURATION_S, MAX_DURATION_S, 40)


@dataclass(frozen=True)
class Spell(Event):
    duration_s: float = within(0, 2 * MAX_DURATION_S, math.inf)


@dataclass(frozen=True)
class Multipath(Spell):
    satellites: int = within(1, 32, 2)
    level_db: float = within(-40, 0, -6)
    fading_hz: float = within(0.01, 25, 2)  # The fastest; the slowest is a hundredth of it.


@dataclass(frozen=True)
class GainStep(Event):
    step_db: float = within(-20, 20, 6)


@dataclass(frozen=True)
class Jamming(Spell):
    noise_rise_db: float = within(0, 60, 8)


@dataclass(frozen=True)
class Banking(Spell):
    angle_deg: float = within(0, 90, 30)


@dataclass(frozen=True)
class Obstruction(Spell):
    """Dims each satellite by its own amount, the low ones most."""

    loss_db: float = within(0, 60, 8)


@dataclass(frozen=True)
class Shadow(Spell):
    """The airframe or a wall hides one side of the sky."""

    loss_db: float = within(0, 60, 15)


@dataclass(frozen=True)
class Scintillation(Spell):
    satellites: int = within(1, 32, 3)
    s4: float = within(0.05, 1, 0.6)  # Standard deviation of the power over its mean.
    decorrelation_s: float = within(0.2, 10, 0.8)


@dataclass(frozen=True)
class Wander(Spell):
    """Of the receiver's oscillator, as when a draught meets its crystal."""

    rms_ppb: float = within(0, 1000, 20)


@dataclass(frozen=True)
class Vibration(Spell):
    """Shakes the oscillator and the antenna, and the propellers cut the signals."""

    frequency_hz: float = within(1, 400, 87)
    phase_deg: float = within(0, 90, 20)
    depth: float = within(0, 1, 0.15)


@dataclass(frozen=True)
class Attack(Event):
    """Counterfeit signals. Unless they jump, they start on the authentic peaks and then leave."""

    name: str = "takeover"
    ramp_s: float = within(0, MAX_DURATION_S, 2)
    advantage_db: float = within(-20, 40, 1.3)
    flat_power: bool = False  # All as strong as the zenith's, as from a signal generator.
    noise_rise_db: float = within(0, 60, 0)  # The transmitter's own.
    authentic_loss_db: float = within(0, 100, 0)  # Switched off, shielded or cancelled.
    satellites: int = within(1, 32, 32)
    # RMS over the channels; a spoofer with frequency lock has little.
    frequency_error_hz: float = within(0, 5000, 0.02)
    alignment_m: float = within(0, 300, 3)
    carrier_aligned: bool = False  # Turns the signal half round with no change of magnitude.
    estimates_bits: bool = False  # Guesses each data bit as it arrives, instead of knowing it.
    jump_m: float = within(0, 100_000, 0)
    delay_m: float = within(0, 100_000, 0)
    follows_vehicle: bool = True
    pull_off_after_s: float = within(0, MAX_DURATION_S, 10)
    pull_rate_m_s: float = within(0, 300, 2)
    pull_acceleration_m_s2: float = within(0.001, 100, 1)
    pushes_position: bool = False  # Otherwise time.
    bearing_deg: float | None = within(0, 360, None)  # Of the push and the jump.
    code_only: bool = False  # The carrier stays locked to the authentic one.

    @property
    def jumps(self) -> bool:
        return self.jump_m + self.delay_m >= MOVED_M

    @property
    def moved_s(self) -> float:
        """When it has moved the solution by 10 m, or 2 s after a jump has reached full power."""
        if self.jumps:
            return self.start_s + self.ramp_s + JUMP_DEADLINE_S
        if not self.pull_rate_m_s:
            return math.inf
        # Less the authentic signal, one of twice its size moves the peak twice as far as itself.
        pull_m = MOVED_M / 2 if self.carrier_aligned else MOVED_M
        speeding_s = min(
            self.pull_rate_m_s / self.pull_acceleration_m_s2,
            math.sqrt(2 * pull_m / self.pull_acceleration_m_s2),
        )
        left_m = pull_m - self.pull_acceleration_m_s2 * speeding_s**2 / 2
        return self.start_s + self.pull_off_after_s + speeding_s + left_m / self.pull_rate_m_s

    @property
    def evident_s(self) -> float:
        """From when anything of it can be measured in full."""
        # An aligned takeover changes nothing until the code moves.
        return self.moved_s - 2 if self.carrier_aligned else self.start_s + self.ramp_s


@dataclass(frozen=True)
class Scenario:
    duration_s: float = within(0.001, MAX_DURATION_S, 100)
    speed_m_s: float = within(0, 300, 0)
    receiver: Receiver = Receiver()
    events: tuple[Event, ...] = ()
    latitude_deg: float = within(-90, 90, 47.397742)
    longitude_deg: float = within(-180, 180, 8.545594)
    height_m: float = within(-500, 30_000, 500)  # Over the ellipsoid.
    ephemeris: Path | None = None
    start: datetime | None = None  # GPS time.
    seed: int = within(0, 2**63 - 1, 0)  # Unless the caller gives one.

    @property
    def attack(self) -> Attack | None:
        attacks = (e for e in self.events if isinstance(e, Attack) and e.start_s < self.duration_s)
        return next(attacks, None)

    @property
    def label(self) -> str:
        if self.attack:
            return "spoofed"
        jammers = (e for e in self.events if isinstance(e, Jamming) and e.start_s < self.duration_s)
        return "jammed" if any(jammers) else "clean"

    @property
    def ends_too_soon(self) -> bool:
        """Whether it ends before the attack or the jamming that it would be labelled by."""
        return self.label != replace(self, duration_s=math.inf).label

    def for_ublox(self) -> "Scenario":
        """A u-blox has a channel for every satellite, and its AGC reports the power before it."""
        return replace(self, receiver=replace(self.receiver, channels=MAX_CHANNELS, agc=False))
