"""Writing files so that a crash leaves the old one or the new one, never half of either."""

import os
from pathlib import Path


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Unless `durable`, a power cut may still lose it."""
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            if durable:
                os.fsync(stream.fileno())
        partial.replace(target)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from error
