"""A close look at one correlation peak: enough to tell if it is a signal, and to track it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fixguard.observations import CHIP_RATE_HZ, L1_HZ
from fixguard_hil.epochs import PROMPT, TAP_OFFSETS_CHIPS, TAP_SPACING_CHIPS
from fixguard_hil.gps.codes import CHIPS, ca_codes
from fixguard_hil.gps.orbits import Floats
from fixguard_hil.receiver.correlator import correlate
from fixguard_hil.receiver.front_end import BLOCK_S, Block
from fixguard_hil.receiver.oscillator import Drift, Oscillator

BIT_PERIODS = 20
# Of a coherent sum. Noise reaches it in one search of the whole sky in several thousand.
MIN_SNR = 26.0
# Weaker peaks may be cross-correlations with SBAS or QZSS signals, which are not searched for.
MIN_CN0_DBHZ = 32.0
FAINTEST = 0.8  # One period's signal-to-noise ratio at that level, if it is 400 Hz off.
LEAK_MARGIN = 1.3  # For what a front end's filter does to a cross-correlation.
EDGE_LOG_ODDS = 9.0
SCATTER_SHARE = 0.85  # Scatter tells the noise less precisely than the search did.
MIN_SPREAD = 10  # Periods over which a signal's energy lies; a jammer's pulse fills fewer.
ELSEWHERE_PERIODS = (-0.04, -0.02, 0.02, 0.04)
PROMINENCE = 40.0  # The highest of all cells of interference has a dozen times their mean power.
STEADY, STEADY_PERIODS = 0.2, 5  # Equal signals that beat vary their sum by 0.48 of its mean.
FLAT = 0.6  # A chip from the peak, a code's correlation is far below this and a tone's is not.


@dataclass(frozen=True)
class Peak:
    prn: int
    doppler_hz: float  # As the carrier appears among the samples.
    start_s: float  # Of a code period; of a bit, if `synced`.
    noise: float  # The power in one period's correlation.
    amplitude: float = 0.0  # Of each sample.
    periods: float = 0.0  # Over which it was measured.
    cycles: float = 0.0  # The carrier's phase at `start_s`, but for half a turn.
    synced: bool = False
    drift: Drift | None = None
    steady: bool = False  # Two signals that beat turn their sum round in a null, as a bit would.

    @property
    def period_snr(self) -> float:
        return self.amplitude**2 / self.noise

    @property
    def cn0_dbhz(self) -> float:
        return 10 * math.log10(max(self.period_snr * 1000, 1.0))


def lag_chips(sizes: NDArray[np.floating]) -> float:
    """How far a peak lags the prompt, from the taps' magnitudes, however rounded its top is."""
    top = 3 + int(np.argmax(sizes[3:-3]))
    far_early, early, near_early, _, near_late, late, far_late = sizes[top - 3 : top + 4].tolist()
    slopes = (near_early - far_early + near_late - far_late) / (2 * TAP_SPACING_CHIPS)
    error = (late - early) / slopes if slopes > 0 else 0.0
    return float(TAP_OFFSETS_CHIPS[top]) + min(max(error, -0.5), 0.5)


def lag_sigma_chips(snr: float) -> float:
    return math.sqrt(0.2 / max(snr, 1.0))


def _residual_hz(squares: NDArray[np.complex128], t_s: Floats) -> float:
    """Within 250 Hz. Squaring takes out the data bits."""
    rough_hz = np.fft.fftfreq(1024, 1e-3)[np.argmax(np.abs(np.fft.fft(squares, 1024)))]
    centred_s = t_s - np.average(t_s, weights=np.abs(squares) + 1e-300)
    for _ in range(2):  # Newton's steps, which also allow for part periods at the ends.
        turned = squares * np.exp(-2j * np.pi * rough_hz * centred_s)
        turned *= turned.sum().conjugate()
        curvature = np.sum(centred_s**2 * np.abs(turned)) + 1e-300
        rough_hz += np.sum(centred_s * turned.imag) / curvature / math.tau
    return float(rough_hz) / 2


def _bits(values: Floats) -> tuple[int, float, Floats]:
    """The likeliest first period of a bit, its score's lead over the next, and each one's sign."""
    usual = 3 * np.median(np.abs(values))  # So that no pulse of interference outvotes the rest.
    totals = np.append(0, np.cumsum(values.clip(-usual, usual)))
    starts = np.arange(-BIT_PERIODS, len(values) + BIT_PERIODS, BIT_PERIODS)
    bounds = (np.arange(BIT_PERIODS)[:, None] + starts).clip(0, len(values))
    bits = np.diff(totals[bounds])
    scores = np.abs(bits).sum(axis=1)
    second, edge = np.argsort(scores, kind="stable")[-2:]
    signs = np.repeat(np.where(bits[edge] < 0, -1.0, 1.0), np.diff(bounds[edge]))
    return int(edge), float(scores[edge] - scores[second]), signs


def _drift(taps: NDArray[np.complex128], period_s: float, doppler_hz: float, snr: float) -> Drift:
    """From how far the peak moved between the two halves of these periods."""
    early, late = (lag_chips(np.abs(half.sum(axis=0))) for half in np.array_split(taps, 2))
    hz_per_chip = L1_HZ / CHIP_RATE_HZ / (len(taps) * period_s / 2)
    code_hz = L1_HZ * (1e-3 / period_s - 1) - (late - early) * hz_per_chip
    return Drift(doppler_hz, code_hz, 2 * lag_sigma_chips(snr) * hz_per_chip)


def _is_steady(prompts: NDArray[np.complex128], noise: float) -> bool:
    count = len(prompts) // STEADY_PERIODS
    if count < 2:
        return False
    sizes = np.abs(prompts[: count * STEADY_PERIODS].reshape(count, -1).mean(axis=1))
    return bool(sizes.var() < (STEADY * sizes.mean()) ** 2 + noise / STEADY_PERIODS)


def measure(
    block: Block, rough: Peak, oscillator: Oscillator, span_s: float = BLOCK_S
) -> Peak | None:
    """`rough` is within 500 Hz and half a chip at the block's start. None if it is no signal."""
    period_s = oscillator.period_s(rough.doppler_hz)
    start_s = block.start_s - (block.start_s - rough.start_s) % period_s
    periods = math.ceil((min(block.end_s, block.start_s + span_s) - start_s) / period_s)
    bounds_s = (start_s + np.arange(periods + 1) * period_s).clip(0, block.end_s) - start_s
    filled, t_s = np.diff(bounds_s) / period_s, (bounds_s[1:] + bounds_s[:-1]) / 2

    def look(at_s: float, doppler_hz: float) -> NDArray[np.complex128]:
        return correlate(block, rough.prn, at_s, period_s, doppler_hz, periods).astype(complex)

    def squared(prompts: NDArray[np.complex128]) -> NDArray[np.complex128]:
        return np.asarray(prompts**2 / np.maximum(filled, 0.05))

    taps = look(start_s, rough.doppler_hz)
    total, powers = float(filled.sum()), np.sum(np.abs(taps[:, 2:-2]) ** 2, axis=0)
    if powers.max() / total < rough.noise * (1 + FAINTEST):
        return None
    top = 2 + int(np.argmax(powers))
    start_s += float(TAP_OFFSETS_CHIPS[top]) / CHIP_RATE_HZ
    error_hz = _residual_hz(squared(taps[:, top]), t_s)
    twins_hz = (error_hz, error_hz - math.copysign(500, error_hz))
    looks = {hz: look(start_s, hz) for hz in (rough.doppler_hz + twin for twin in twins_hz)}
    doppler_hz = max(looks, key=lambda hz: float(np.linalg.norm(looks[hz][:, PROMPT])))
    error_hz = _residual_hz(squared(looks[doppler_hz][:, PROMPT]), t_s)
    taps = looks[doppler_hz] * np.exp(-2j * np.pi * error_hz * t_s)[:, None]
    doppler_hz += error_hz
    angle = float(np.angle(squared(taps[:, PROMPT]).sum())) / 2
    edge, lead, signs = _bits((taps[:, PROMPT] * np.exp(-1j * angle)).real)
    taps *= signs[:, None]

    sizes = np.abs(taps.sum(axis=0)) / total
    amplitude, lag = float(sizes.max()), lag_chips(sizes)
    noise = rough.noise
    if periods > BIT_PERIODS:
        # The search saw only the start of the block, and a jammer may have come on since.
        noise = max(noise, SCATTER_SHARE * float(taps[:, [0, -1]].var(axis=0).mean()))
        prompts = taps[:, PROMPT]
        if abs(prompts.sum()) ** 2 < MIN_SPREAD * np.sum(np.abs(prompts) ** 2):
            return None
    snr = amplitude**2 / noise * total
    faint = snr < max(MIN_SNR, 10 ** (MIN_CN0_DBHZ / 10) / 1000 * total)
    if faint or min(sizes[0], sizes[-1]) >= FLAT * amplitude:
        return None
    drift = None
    if periods > BIT_PERIODS:
        # Interference that repeats, as a sweeping jammer does, adds up at any code phase.
        elsewhere = [look(start_s + at * period_s, doppler_hz) for at in ELSEWHERE_PERIODS]
        if amplitude**2 < PROMINENCE * np.mean(np.abs(signs @ np.hstack(elsewhere) / total) ** 2):
            return None
        drift = _drift(taps, period_s, doppler_hz, snr)
    since_s = edge * period_s + lag / CHIP_RATE_HZ
    return Peak(
        rough.prn,
        doppler_hz,
        start_s + since_s,
        noise,
        amplitude,
        total,
        angle / math.tau + doppler_hz * since_s,
        2 * amplitude * lead / noise > EDGE_LOG_ODDS,
        drift,
        _is_steady(taps[:, PROMPT], noise),
    )


def _leak(source: Peak, into: Peak, oscillator: Oscillator) -> float:
    """The amplitude that one signal gives to the correlation with another's replica."""
    # Codes repeat every millisecond, so they leak only near whole kilohertz from their Doppler.
    kilohertz, apart_hz = divmod(source.doppler_hz - into.doppler_hz + 500, 1000)
    turns = abs(apart_hz - 500) * min(into.periods, BIT_PERIODS) / 1000
    lag = (source.start_s - into.start_s) / oscillator.period_s(source.doppler_hz) % 1 * CHIPS
    code = ca_codes()[source.prn]
    delayed = (1 - lag % 1) * np.roll(code, int(lag)) + lag % 1 * np.roll(code, int(lag) + 1)
    tone = np.exp(2j * np.pi * kilohertz / CHIPS * np.arange(CHIPS))
    overlap = abs(np.mean(delayed * ca_codes()[into.prn] * tone))
    return source.amplitude * float(overlap) / max(math.pi * turns, 1)


def is_signal(peak: Peak, others: Iterable[Peak], oscillator: Oscillator) -> bool:
    """Whether it stands above the noise and what stronger signals leak into its code."""
    # No code leaks more than a tenth into another, so a third leaves room for several.
    louder = [other for other in others if other.amplitude > 3 * peak.amplitude]
    leaked = LEAK_MARGIN * sum(_leak(other, peak, oscillator) for other in louder)
    return peak.amplitude > leaked + math.sqrt(MIN_SNR * peak.noise / peak.periods)
