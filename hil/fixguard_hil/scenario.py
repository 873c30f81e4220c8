"""What happens in a simulated recording: the receiver, the vehicle, and any events."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Receiver:
    channels: int = 8
    zenith_cn0_dbhz: float = 48.0
    horizon_loss_db: float = 8.0
    ripple_db: float = 0.4  # Slow wander of each signal, from the ground and the antenna.
    gain_db: float = 0.0
    agc: bool = False
    integration_ms: int = 1  # 1 or 20.
    record_hz: int = 50
    spacing_chips: float = 0.5  # From Prompt to Early.
    pll_hz: float = 25.0
    dll_hz: float = 2.0


@dataclass(frozen=True)
class Multipath:
    start_s: float
    satellites: int = 2
    level_db: float = -6.0


@dataclass(frozen=True)
class GainStep:
    start_s: float
    step_db: float


@dataclass(frozen=True)
class Jamming:
    start_s: float
    duration_s: float
    noise_rise_db: float


@dataclass(frozen=True)
class Banking:
    start_s: float
    duration_s: float
    angle_deg: float


@dataclass(frozen=True)
class Obstruction:
    """Dims each satellite by its own amount, the low ones most."""

    start_s: float
    duration_s: float
    loss_db: float


@dataclass(frozen=True)
class Attack:
    """A counterfeit of every signal, which starts on the authentic peak and then leaves it."""

    start_s: float
    ramp_s: float
    advantage_db: float
    frequency_error_hz: float  # RMS over the channels; a spoofer with frequency lock has little.
    pull_off_after_s: float
    pull_rate_m_s: float
    pushes_position: bool = False  # Otherwise time.
    code_only: bool = False  # The carrier stays locked to the authentic one.
    carrier_aligned: bool = False  # Cancels the authentic signal with no change of magnitude.

    @property
    def alarm_by_s(self) -> float:
        # An aligned takeover changes nothing that can be measured until the code moves.
        hidden_s = self.pull_off_after_s + 10 if self.carrier_aligned else self.ramp_s + 3
        return self.start_s + hidden_s


Event = Multipath | GainStep | Jamming | Banking | Obstruction | Attack


@dataclass(frozen=True)
class Scenario:
    duration_s: float = 100.0
    speed_m_s: float = 0.0
    receiver: Receiver = Receiver()
    events: tuple[Event, ...] = ()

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


BUILT_IN = {
    "clean-static": Scenario(),
    "clean-moving": Scenario(speed_m_s=12, events=(Banking(40, 15, 30),)),
    "multipath": Scenario(events=(Multipath(40),)),
    "gain-steps": Scenario(events=(GainStep(40, 6), GainStep(70, -9))),
    "jamming": Scenario(events=(Jamming(40, 15, 8),)),
    "overpowered": Scenario(events=(Attack(40, 2, 10, 5, 12, 14),)),
    "matched": Scenario(events=(Attack(40, 3, 1.3, 0.02, 14, 9, code_only=True),)),
    "carrier-aligned": Scenario(
        events=(Attack(40, 20, 0, 0, 24, 1.2, code_only=True, carrier_aligned=True),)
    ),
}
