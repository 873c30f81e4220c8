"""The daemon's settings, from a TOML file and the command line."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from fixguard.errors import FixguardError
from fixguard.toml_file import known_keys, read_toml
from fixguard_companion.modes import FALLBACK_NAMES

ACTIONS = ("warn", "deny-gnss")
PATHS = ("model", "signing_key_file", "state_dir", "status_file", "gpio_file")
RANGES = {"system": (1, 255), "recorder_mb": (0, 1 << 20)}
CHOICES = {"action": ACTIONS, "fallback_mode": FALLBACK_NAMES}
SWITCHES = ("arming_veto", "set_up_ublox", "request_streams")


def _default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "fixguard"


@dataclass(frozen=True)
class Config:
    """fixguard.toml beside this file documents each setting."""

    mavlink: str = ""
    receiver: str | None = None
    system: int | None = None
    action: str = "warn"
    fallback_mode: str | None = None
    arming_veto: bool = False
    set_up_ublox: bool = False
    request_streams: bool = True
    recorder_mb: int = 512
    model: Path | None = None
    signing_key_file: Path | None = None
    state_dir: Path = field(default_factory=_default_state_dir)
    status_file: Path | None = None
    gpio_file: Path | None = None


KEYS = [item.name for item in fields(Config)]


def one_line(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
        raise ValueError("must be one line of text in quotes, and not empty")
    return value.strip()


def choose(value: Any, choices: Sequence[str]) -> str:
    """Whatever its case, dashes and spaces."""
    spellings = {choice.replace("-", ""): choice for choice in choices}
    choice = spellings.get("".join(filter(str.isalnum, one_line(value).lower())))
    if choice is None:
        raise ValueError(f"{value!r} is unknown: choose {', '.join(choices)}")
    return choice


def _value(key: str, value: Any, folder: Path) -> Any:
    if key in SWITCHES:
        if not isinstance(value, bool):
            raise ValueError("must be true or false, without quotes")
        return value
    if key in RANGES:
        low, high = RANGES[key]
        if type(value) is not int or not low <= value <= high:
            raise ValueError(f"must be a whole number from {low} to {high}")
        return value
    text = one_line(value)
    if key == "fallback_mode" and ("rtl" in text.lower() or "return" in text.lower()):
        raise ValueError(
            f"{text!r} would steer by the false position: choose {', '.join(FALLBACK_NAMES)}"
        )
    if key in CHOICES:
        return choose(text, CHOICES[key])
    return folder / os.path.expanduser(text) if key in PATHS else text  # noqa: PTH111


def _settings(table: dict[str, Any], folder: Path, where: str) -> dict[str, Any]:
    settings = {}
    for key, value in known_keys(table, KEYS, where).items():
        try:
            settings[key] = _value(key, value, folder)
        except ValueError as error:
            raise FixguardError(f"{where}'{key}' {error}") from error
    return settings


def load_config(path: Path | None, options: dict[str, Any]) -> Config:
    """`options` win over the file, whose paths are relative to it."""
    settings = _settings(read_toml(path), path.parent, f"{path}: ") if path else {}
    given = {key: value for key, value in options.items() if value is not None}
    config = Config(**settings | _settings(given, Path(), ""))
    if config.fallback_mode and config.action != "deny-gnss":
        raise FixguardError("'fallback_mode' follows the cut, so it needs action = \"deny-gnss\"")
    if config.set_up_ublox and not config.receiver:
        raise FixguardError("'set_up_ublox' needs a 'receiver'")
    return config
