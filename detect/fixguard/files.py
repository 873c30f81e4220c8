"""Writing files so that a crash leaves the old one or the new one, never half of either."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fixguard.errors import FixguardError


def check_room(path: Path, size_bytes: int) -> None:
    folder = next(folder for folder in path.resolve().parents if folder.exists())
    free_bytes = shutil.disk_usage(folder).free
    if size_bytes > free_bytes:
        raise FixguardError(
            f"{path}: the output needs {size_bytes / 1e6:,.0f} MB of disk space, and"
            f" {free_bytes / 1e6:,.0f} MB are free; make it shorter, or write it to a pipe"
        )


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """What is written becomes `path` once the block has ended well; a pipe gets it at once.

    Unless `durable`, a power cut may still lose it.
    """
    if path.is_fifo() or path.is_char_device():
        with path.open("wb") as pipe:
            yield pipe
        return
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            if durable:
                os.fsync(stream.fileno())
        partial.replace(target)
    except OSError as error:
        if error.filename is not None and not str(partial).startswith(str(error.filename)):
            raise  # Of some other file, which the block was reading.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if partial.exists():
            partial.unlink()


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as stream:
        stream.write(content)
