"""Where samples come from and how they are laid out, by the user's word or by SigMF metadata."""

import json
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fixguard.errors import FixguardError
from fixguard.observations import L1_HZ

MIN_RATE_HZ, MAX_RATE_HZ = 1e6, 250e6
MAX_METADATA_BYTES = 64 << 20
DEFAULT_FORMAT = "ci16_le"
# Names that users know better than SigMF's, with the sample rate where the name implies one.
PRESETS = {
    "texbat": ("ci16_le", 25e6),
    "oakbat": ("ci16_le", 5e6),
    "hackrf": ("ci8", None),
    "rtl-sdr": ("cu8", None),
}
DATATYPE = re.compile(r"([cr])(f32|f64|[iu]8|[iu]16|[iu]32)(_le|_be)?")
PACKED = (".gz", ".xz", ".bz2", ".zst", ".zip", ".7z")
DATA, META, ARCHIVE = ".sigmf-data", ".sigmf-meta", ".sigmf"


@dataclass(frozen=True)
class Sampling:
    format: str  # A SigMF datatype.
    rate_hz: float
    if_hz: float = 0.0  # Where L1 lies among the samples as they are stored.
    inverted: bool | None = None  # Whether the spectrum is mirrored about it; None to find out.

    def __post_init__(self) -> None:
        if not DATATYPE.fullmatch(self.format):
            raise FixguardError(
                f"unknown sample format '{self.format}': expected a SigMF datatype such as"
                f" ci16_le, ci8, cu8, ri8 or cf32_le, or one of {', '.join(PRESETS)}"
            )
        if not MIN_RATE_HZ <= self.rate_hz <= MAX_RATE_HZ:
            raise FixguardError(
                f"a sample rate of {self.rate_hz:g} Hz is not between {MIN_RATE_HZ / 1e6:g}"
                f" and {MAX_RATE_HZ / 1e6:g} MHz: give it in hertz, as in --rate 4e6"
            )
        if not abs(self.if_hz) < 2 * L1_HZ or (self.parts == 2 and abs(self.if_hz) > self.rate_hz):
            raise FixguardError(
                f"GPS L1 is {self.if_hz / 1e6:g} MHz away, outside the sampled band"
            )
        if self.parts == 1 and self.if_hz == 0:
            raise FixguardError("real samples need their intermediate frequency: give --if HZ")

    @property
    def parts(self) -> int:
        """Numbers in a sample."""
        return 2 if self.format[0] == "c" else 1

    @property
    def dtype(self) -> np.dtype[Any]:
        bits = int(self.format[2:].split("_")[0])
        return np.dtype(f"{'>' if self.format.endswith('_be') else '<'}{self.format[1]}{bits // 8}")

    def __str__(self) -> str:
        return f"{self.format} at {self.rate_hz / 1e6:.9g} Msps with an IF of {self.if_hz:.9g} Hz"


@dataclass(frozen=True)
class Capture:
    source: Path | BinaryIO
    sampling: Sampling
    start_bytes: int = 0
    size_bytes: int | None = None  # None for a stream, which is read to its end.

    @property
    def duration_s(self) -> float | None:
        sampling = self.sampling
        bytes_s = sampling.rate_hz * sampling.parts * sampling.dtype.itemsize
        return None if self.size_bytes is None else self.size_bytes / bytes_s


def _sigmf_fields(text: bytes) -> dict[str, Any]:
    """The global fields, with those of the first capture segment."""
    try:
        if len(text) > MAX_METADATA_BYTES:
            raise ValueError(f"it is over {MAX_METADATA_BYTES >> 20} MB")
        document = json.loads(text)
        segments = document.get("captures") or [{}]
        fields = {**document["global"], **segments[0]}
        tunings = {segment.get("core:frequency") for segment in segments} - {None}
        for name in ("sample_rate", "frequency", "header_bytes", "trailing_bytes", "num_channels"):
            value = fields.get(f"core:{name}", 0)
            if not isinstance(value, int | float) or not 0 <= value < 2**63:
                raise ValueError(f"core:{name} must be a number, not {json.dumps(value):.40}")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FixguardError(f"its SigMF metadata is damaged: {error}") from None
    if len(tunings) > 1:
        raise FixguardError("its SigMF metadata says that the radio was retuned part of the way in")
    if fields.get("core:num_channels", 1) != 1:
        raise FixguardError("it interleaves several antennas, and only one can be replayed")
    return fields


def _in_archive(path: Path) -> tuple[dict[str, Any], int, int]:
    try:
        with tarfile.open(path, "r:") as archive:
            members = {member.name: member for member in archive if member.isfile()}
            (name,) = (name for name in members if name.endswith(DATA))
            meta = archive.extractfile(members[name.removesuffix(DATA) + META])
            text = meta.read(MAX_METADATA_BYTES + 1) if meta else b""
    except (tarfile.TarError, ValueError, KeyError):
        raise FixguardError("it is not an uncompressed SigMF archive of one recording") from None
    return _sigmf_fields(text), members[name].offset_data, members[name].size


def _locate(path: Path) -> tuple[Path, dict[str, Any], int, int | None]:
    """The file of samples, its SigMF fields if any, and where in it they lie."""
    if path.suffix == ARCHIVE and path.is_file():
        return path, *_in_archive(path)
    if path.suffix.lower() in PACKED:
        raise FixguardError("it is compressed: unpack it, or pipe it in and name the file as -")
    stem = str(path).removesuffix(DATA).removesuffix(META)
    metas = [Path(stem + META), Path(stem).parent / (Path(stem).stem + META)]
    fields: dict[str, Any] = {}
    if meta := next((meta for meta in metas if meta.is_file()), None):
        with meta.open("rb") as stream:
            fields = _sigmf_fields(stream.read(MAX_METADATA_BYTES + 1))
        named = Path(str(fields.get("core:dataset", meta.with_suffix(DATA)))).name
        if path == meta or not path.exists() or path.is_dir():
            path = meta.with_name(named) if meta == metas[0] else path
        elif meta != metas[0] and path.name != named:
            fields = {}  # They describe a neighbour.
    size_bytes = path.stat().st_size
    return path, fields, 0, size_bytes if path.is_file() else None


def open_capture(
    source: Path | BinaryIO,
    format: str | None = None,
    rate_hz: float | None = None,
    if_hz: float | None = None,
    inverted: bool | None = None,
) -> Capture:
    """What is given here overrides the metadata. Raises FixguardError or OSError."""
    fields: dict[str, Any] = {}
    start_bytes, size_bytes = 0, None
    if isinstance(source, Path):
        source, fields, start_bytes, size_bytes = _locate(source)
    header_bytes = int(fields.get("core:header_bytes", 0))
    if size_bytes is not None:
        size_bytes = max(size_bytes - header_bytes - int(fields.get("core:trailing_bytes", 0)), 0)

    format = (format or str(fields.get("core:datatype", DEFAULT_FORMAT))).lower()
    format, usual_hz = PRESETS.get(format, (format, None))
    rate_hz = rate_hz or usual_hz or fields.get("core:sample_rate")
    if rate_hz is None:
        raise FixguardError(
            "no SigMF metadata gives its sample rate: give --rate HZ and --format,"
            " or --format texbat or --format oakbat"
        )
    if if_hz is None:
        if_hz = L1_HZ - (fields.get("core:frequency") or L1_HZ)
    sampling = Sampling(format, float(rate_hz), if_hz, inverted)
    return Capture(source, sampling, start_bytes + header_bytes, size_bytes)
