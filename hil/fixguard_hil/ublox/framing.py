"""UBX frames for many epochs at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fixguard.observations import Records

HEADER_BYTES, CHECKSUM_BYTES = 6, 2


class Frames(NamedTuple):
    """One frame to a row, padded at its end. A size of zero leaves the row out."""

    rows: NDArray[np.uint8]
    sizes: NDArray[np.intp]


def pack(
    kind: bytes,
    heads: Records,
    records: Records | None = None,
    listed: NDArray[np.bool_] | None = None,
) -> Frames:
    """Each payload is a head, and then those of its row of `records` that are `listed`."""
    count, start = len(heads), HEADER_BYTES + heads.itemsize
    room = 0 if records is None else records.shape[1] * records.itemsize
    rows = np.zeros((count, start + room + CHECKSUM_BYTES), np.uint8)
    rows[:, HEADER_BYTES:start] = heads.view(np.uint8).reshape(count, heads.itemsize)
    ends = np.full(count, start)
    if records is not None and listed is not None:
        sizes = listed.sum(axis=1) * records.itemsize
        whole = records.view(f"V{records.itemsize}")  # Copied several times faster than fields.
        rows[:, start : start + room][np.arange(room) < sizes[:, None]] = whole[listed].view("u1")
        ends += sizes
    rows[:, 2:4] = list(kind)
    rows[:, 5], rows[:, 4] = np.divmod(ends - HEADER_BYTES, 256)
    # Fletcher's second sum counts each byte once for every place from it to the end.
    first = rows.sum(axis=1, dtype=np.uint8)
    places = np.arange(rows.shape[1]).astype(np.uint8)
    second = first * ends.astype(np.uint8) - (rows * places).sum(axis=1, dtype=np.uint8)
    rows[np.arange(count), ends], rows[np.arange(count), ends + 1] = first, second
    rows[:, :2] = 0xB5, 0x62
    return Frames(rows, ends + CHECKSUM_BYTES)


def interleave(messages: Sequence[Frames]) -> bytes:
    """The first row of each, then the second, and so on."""
    used = [np.arange(frames.rows.shape[1]) < frames.sizes[:, None] for frames in messages]
    return np.hstack([frames.rows for frames in messages])[np.hstack(used)].tobytes()
