"""Suite files: what to play to the device, and what must happen by when. See docs/rig.md."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from itertools import product
from pathlib import Path
from typing import Any

from fixguard.errors import FixguardError
from fixguard.manifest import Label
from fixguard.toml_file import known_keys, read_toml
from fixguard_companion.config import ACTIONS, choose, one_line
from fixguard_companion.modes import FALLBACK_NAMES
from fixguard_hil.ublox.settings import MODELS

BUILT_IN = Path(__file__).with_name("suites")
MAX_CASES = 10_000
BARE_NAME = re.compile(r"[\w-]+")  # A built-in scenario's; a file's has a dot or a slash.


class Skip(FixguardError):
    """A case needs a part that this rig does not have."""


class Level(StrEnum):
    """What the device under test is given."""

    IQ = "iq"  # Correlators, from samples through the replay receiver.
    CORRELATOR = "correlator"
    UBX = "ubx"
    MAVLINK = "mavlink"

    @property
    def has_correlators(self) -> bool:
        return self in (Level.IQ, Level.CORRELATOR)


@dataclass(frozen=True)
class Case:
    name: str = ""
    scenario: str | None = None
    iq: Path | None = None
    log: Path | None = None
    level: Level = Level.CORRELATOR
    seed: int | None = None
    duration_s: float | None = None
    format: str | None = None
    rate_hz: float | None = None
    if_hz: float | None = None
    receiver: str = "f9"
    autopilot: str | None = None
    wind_m_s: float = 0.0
    action: str = "warn"
    fallback_mode: str | None = None
    expect: Label | None = None
    clean_until_s: float | None = None
    alarm_by_s: float | None = None
    cut_by_s: float | None = None
    alarm_within_m: float | None = None
    max_dragged_m: float | None = None


KEYS = [item.name for item in fields(Case)]
SOURCES = ("scenario", "iq", "log")
CHOICES: dict[str, Any] = {
    "level": list(Level),
    "expect": list(Label),
    "receiver": list(MODELS),
    "autopilot": ["copter", "px4"],
    "action": ACTIONS,
    "fallback_mode": FALLBACK_NAMES,
}
# A key is a mistake in a case that has none of these.
NEEDS = {
    **dict.fromkeys(("seed", "autopilot"), ("scenario",)),
    **dict.fromkeys(("format", "if_hz"), ("iq",)),
    **dict.fromkeys(("wind_m_s", "cut_by_s", "alarm_within_m", "max_dragged_m"), ("autopilot",)),
    "rate_hz": ("iq", "scenario"),
}


def _value(key: str, value: Any, folder: Path) -> Any:
    if key in CHOICES:
        return choose(value, CHOICES[key])
    if key == "seed":
        if type(value) is not int or value < 0:
            raise ValueError("must be a whole number, from 0")
        return value
    if key.endswith(("_s", "_m", "_hz")):
        if type(value) not in (int, float) or math.isnan(value):
            raise ValueError("must be a number, without quotes")
        if key == "alarm_by_s" and value == math.inf:
            return value
        if not abs(value) < 1e12 or (key != "if_hz" and value < 0):
            raise ValueError("is out of range")
        if key in ("duration_s", "rate_hz") and value == 0:
            raise ValueError("must be more than 0")
        return float(value)
    text = one_line(value)
    if key in ("iq", "log"):
        return folder / Path(text).expanduser()
    if key == "scenario" and not BARE_NAME.fullmatch(text):
        return str(folder / Path(text).expanduser())
    return text


def _check(given: dict[str, Any], own: dict[str, Any]) -> Case:
    if sum(key in given for key in SOURCES) != 1:
        raise ValueError(f"needs exactly one of {', '.join(SOURCES)}")
    case = Case(**given)
    if case.log and "level" in own:
        raise ValueError("a log's level comes from its content")
    if case.level is Level.MAVLINK and not (case.autopilot or case.log):
        raise ValueError("level 'mavlink' needs an 'autopilot'")
    if case.level is Level.IQ and case.autopilot:
        raise ValueError("a flight cannot be at level 'iq': choose 'correlator'")
    if case.fallback_mode and case.action != "deny-gnss":
        raise ValueError("'fallback_mode' needs action = \"deny-gnss\"")
    if not (case.scenario or case.expect):
        raise ValueError(f"a recording needs 'expect': {', '.join(Label)}")
    limits = [given[key] for key in ("alarm_by_s", "alarm_within_m") if key in own]
    if limits and case.expect not in (None, Label.SPOOFED):
        raise ValueError(f"expects '{case.expect}', and also an alarm")
    if any(map(math.isfinite, limits)):  # Even of a scenario that turns out to hold no attack.
        case = replace(case, expect=Label.SPOOFED)
    return replace(case, level=Level.IQ) if case.iq and case.level.has_correlators else case


def _cases(defaults: dict[str, Any], own: dict[str, Any], folder: Path) -> Iterator[Case]:
    """A list of values makes one case of each. A default goes only where it applies."""
    table = {k: v for k, v in defaults.items() if not (k in SOURCES and own.keys() & SOURCES)} | own
    for key, needs in NEEDS.items():
        if key in table and not table.keys() & needs:
            if key in own:
                raise ValueError(f"'{key}' needs '{' or '.join(needs)}'")
            del table[key]
    options = {}
    for key, given in table.items():
        try:
            options[key] = [
                _value(key, v, folder) for v in (given if type(given) is list else [given])
            ]
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"'{key}' {error}") from error
        if not options[key]:
            raise ValueError(f"'{key}' is an empty list")
    varied = [key for key, values in options.items() if len(values) > 1 and key not in SOURCES]
    for values in product(*options.values()):
        case = _check(dict(zip(options, values, strict=True)), own)
        source = Path(case.scenario or case.iq or case.log or "").name
        several = any(len(options.get(key, ())) > 1 for key in SOURCES)
        words = [case.name, source if several or not case.name else ""]
        words += [f"{key}={getattr(case, key)}" for key in varied]
        yield replace(case, name=" ".join(filter(None, words)))


def built_in_names() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_suite(name: str) -> list[Case]:
    """A file, or else a built-in suite. Paths in a file are relative to it."""
    path = Path(name)
    if not path.is_file() and name in built_in_names():
        path = BUILT_IN / f"{name}.toml"
    elif not path.exists():
        raise FixguardError(f"{name}: no such file, nor one of {', '.join(built_in_names())}")
    defaults = known_keys(read_toml(path), [*KEYS, "case"], f"{name}: ")
    tables = defaults.pop("case", [])
    tables = [tables] if isinstance(tables, dict) else tables
    if not (isinstance(tables, list) and tables and all(isinstance(t, dict) for t in tables)):
        raise FixguardError(f"{name}: it has no [[case]]")
    cases: list[Case] = []
    seen: Counter[str] = Counter()
    for number, table in enumerate(tables, 1):
        where = f"{name}: case {number}: "
        try:
            for case in _cases(defaults, known_keys(table, KEYS, where), path.absolute().parent):
                seen[case.name] += 1
                again = f" ({seen[case.name]})" if seen[case.name] > 1 else ""
                cases.append(replace(case, name=case.name + again))
                if len(cases) > MAX_CASES:
                    raise ValueError(f"a suite may have {MAX_CASES} cases at most")
        except ValueError as error:
            raise FixguardError(f"{where}{error}") from error
    return cases
