"""TOML files as people type them: configurations, scenarios and suites."""

import difflib
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fixguard.errors import FixguardError

MAX_FILE_BYTES = 1 << 20


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise ValueError("larger than 1 MiB")
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise FixguardError(f"{path}: not valid TOML in UTF-8: {error}") from error


def known_keys(table: dict[str, Any], keys: Collection[str], where: str) -> dict[str, Any]:
    """The table with each key spelt as in `keys`, whatever its case and dashes."""
    found = {}
    for spelt, value in table.items():
        key = spelt.strip().lower().replace("-", "_")
        if key not in keys:
            near = difflib.get_close_matches(key, keys, 1)
            hint = f"did you mean '{near[0]}'?" if near else f"the keys are {', '.join(keys)}"
            raise FixguardError(f"{where}unknown key {spelt!r}; {hint}")
        if key in found:
            raise FixguardError(f"{where}'{key}' is set twice")
        found[key] = value
    return found
