"""A capture's verdicts, satellites and fix."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fixguard.errors import FixguardError
from fixguard.files import check_room
from fixguard.model import Model
from fixguard.observations import join
from fixguard.readers.recording import Damage
from fixguard.scan import Scan, scan, scan_bytes
from fixguard.verdict import State, Verdict
from fixguard_hil import frames
from fixguard_hil.epochs import CHANNEL, HEAD, Epochs
from fixguard_hil.gps.earth import to_geodetic
from fixguard_hil.receiver import gnss_sdr
from fixguard_hil.receiver.capture import Capture, Sampling
from fixguard_hil.receiver.receiver import Receiver, Satellite

BATCH_BLOCKS = 20  # Encoding and judging cost little more for many epochs than for a few.
MIN_JUDGED_S = 1.5  # The detector judges whole seconds.


@dataclass(frozen=True)
class Replay:
    scan: Scan
    satellites: list[Satellite]
    fix: tuple[float, ...] | None  # Latitude and longitude in degrees, and height in metres.
    inverted: bool
    drops_s: list[float] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        fix = self.fix and dict(zip(("lat_deg", "lon_deg", "height_m"), self.fix, strict=True))
        return self.scan.to_json() | {
            "satellites": [
                {"prn": prn, "doppler_hz": round(hz, 1), "cn0_dbhz": round(dbhz, 1)}
                for prn, hz, dbhz in self.satellites
            ],
            "fix": fix,
            "spectrum": "inverted" if self.inverted else "normal",
            "drops_s": [round(t_s, 2) for t_s in self.drops_s],
        }


def _nothing_found(sampling: Sampling, duration_s: float) -> FixguardError:
    if duration_s < 1e-3:
        return FixguardError(f"it holds less than a millisecond of samples, read as {sampling}")
    return FixguardError(
        f"no satellite was found in {duration_s:.3g} s, read as {sampling}. Try another --format"
        " (ci16_le, ci8, cu8, cf32_le, ri8), the exact --rate, --if if the radio was not tuned to"
        " 1575.42 MHz, or a wider --doppler for a poor oscillator"
    )


def _unjudged(name: Path, duration_s: float) -> Scan:
    return Scan(name, "iq", duration_s, [], (), [Verdict(0.0, State.UNKNOWN)], Damage(), 0)


def check_output(path: Path, capture: Capture, channels: int) -> None:
    """Raises FixguardError unless the observations can be written there without loss."""
    if path.exists() and not path.is_file():
        if path.is_dir():
            raise FixguardError(f"--out {path} is a folder")
        return
    if path.exists():
        with path.open("rb") as earlier:
            if not frames.OPENING.startswith(earlier.read(len(frames.OPENING))):
                raise FixguardError(f"--out would overwrite {path}, which holds no observations")
    check_room(path, frames.size_bytes(capture.duration_s or 0, channels))


def judge(
    name: Path,
    receiver: Receiver,
    model: Model | None,
    on_bytes: Callable[[bytes], None] = lambda _: None,
    *,
    live: bool = False,
) -> Replay:
    """The verdicts are of the bytes given to `on_bytes`: if `live`, ten times a second."""

    def chunks() -> Iterator[bytes]:
        blocks = iter(receiver)
        while batch := list(islice(blocks, 1 if live else BATCH_BLOCKS)):
            heads = join([epochs.heads for epochs in batch], HEAD)
            channels = join([epochs.channels.ravel() for epochs in batch], CHANNEL)
            on_bytes(chunk := frames.encode(Epochs(heads, channels.reshape(len(heads), -1))))
            yield chunk
        if not receiver.satellites:
            raise _nothing_found(receiver.capture.sampling, receiver.duration_s)

    coming, opening = chunks(), []
    while receiver.duration_s < MIN_JUDGED_S and (chunk := next(coming, None)):
        opening.append(chunk)
    if receiver.duration_s < MIN_JUDGED_S:
        result = _unjudged(name, receiver.duration_s)
    else:
        result = scan_bytes(name, chain(opening, coming), model)
    fix = None
    if receiver.navigator.fix_m is not None:
        latitude_rad, longitude_rad, height_m = to_geodetic(*receiver.navigator.fix_m)
        fix = math.degrees(latitude_rad), math.degrees(longitude_rad), height_m
    result = replace(result, format="iq", end_s=receiver.duration_s)
    inverted = receiver.oscillator.sense < 0
    return Replay(result, receiver.satellites, fix, inverted, receiver.drops_s)


def by_gnss_sdr(
    name: Path, capture: Capture, model: Model | None, channels: int, doppler_hz: float
) -> Replay:
    with tempfile.TemporaryDirectory(prefix="fixguard-") as folder:
        run = gnss_sdr.run(capture, Path(folder), channels, doppler_hz)
        if not run.satellites and run.duration_s < MIN_JUDGED_S:
            raise FixguardError(
                f"GNSS-SDR held no satellite in so little as {run.duration_s:.3g} s"
            )
        if not run.satellites:
            raise _nothing_found(capture.sampling, run.duration_s)
        result = replace(scan(run.dumps, model), path=name)
    return Replay(result, run.satellites, run.fixes[-1] if run.fixes else None, run.inverted)
