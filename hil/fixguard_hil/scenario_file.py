"""Scenarios as TOML: the user's, and the built-in ones beside this file."""

import difflib
from dataclasses import Field, fields, replace
from datetime import date, datetime, time
from pathlib import Path
from typing import Any, TypeVar

from fixguard.errors import FixguardError
from fixguard.toml_file import known_keys, read_toml
from fixguard_hil.scenario import (
    Attack,
    Banking,
    GainStep,
    Jamming,
    Multipath,
    Obstruction,
    Receiver,
    Scenario,
    Scintillation,
    Shadow,
    Vibration,
    Wander,
)

BUILT_IN = {
    path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))
}
EVENTS = {
    "attack": Attack,
    "banking": Banking,
    "gain_step": GainStep,
    "jamming": Jamming,
    "multipath": Multipath,
    "obstruction": Obstruction,
    "scintillation": Scintillation,
    "shadow": Shadow,
    "vibration": Vibration,
    "wander": Wander,
}
MAX_EVENTS = 200
Part = TypeVar("Part", Scenario, Receiver)
YEARS = range(1981, 2100)


def _time(value: Any) -> datetime:
    if not isinstance(value, date):
        raise ValueError("must be a date and time without quotes, as in 2022-01-01T12:00:00")
    if value.year not in YEARS:
        raise ValueError(f"must be from {YEARS[0]} to {YEARS[-1]}")
    if not isinstance(value, datetime):
        return datetime.combine(value, time())
    if value.utcoffset():
        raise ValueError("is GPS time, which has no time zone")
    return value.replace(tzinfo=None)


def _checked(item: Field[Any], value: Any) -> Any:
    """Raises ValueError, with what the field must be."""
    if item.name == "start":
        return _time(value)
    if item.type is bool:
        if not isinstance(value, bool):
            raise ValueError("must be true or false, without quotes")
    elif choices := item.metadata.get("one_of"):
        if type(value) is not int or value not in choices:
            raise ValueError(f"must be one of {', '.join(map(str, sorted(choices)))}")
    elif bounds := item.metadata.get("within"):
        kinds, kind = ((int,), "whole number") if item.type is int else ((int, float), "number")
        if type(value) not in kinds or not bounds[0] <= value <= bounds[1]:
            raise ValueError(f"must be a {kind} from {bounds[0]:.10g} to {bounds[1]:.10g}")
    elif not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise ValueError("must be one line of text in quotes, and not empty")
    return value


def _settings(kind: type, table: Any, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise FixguardError(f"{where}must be a table")
    items = {item.name: item for item in fields(kind)}
    settings = known_keys(table, items, where)
    for key, value in settings.items():
        try:
            settings[key] = _checked(items[key], value)
        except ValueError as error:
            raise FixguardError(f"{where}'{key}' {error}") from error
    return settings


def _changed(part: Part, **settings: Any) -> Part:
    given = {key: value for key, value in settings.items() if value is not None}
    return replace(part, **_settings(type(part), given, ""))


def overridden(
    scenario: Scenario, duration_s: float | None, seed: int | None, rate_hz: float | None
) -> Scenario:
    """With those that are not None, each checked as a file's would be."""
    scenario = _changed(scenario, duration_s=duration_s, seed=seed)
    return replace(scenario, receiver=_changed(scenario.receiver, sample_rate_hz=rate_hz))


def _read(path: Path) -> Scenario:
    keys = [item.name for item in fields(Scenario) if item.name != "events"]
    table = known_keys(read_toml(path), [*keys, *EVENTS], f"{path}: ")
    if not table:
        raise FixguardError(f"{path}: the scenario is empty")
    events = []
    for name, kind in EVENTS.items():
        given = table.pop(name, [])
        for entry in given if isinstance(given, list) else [given]:
            events.append(kind(**_settings(kind, entry, f"{path}: [{name}] ")))
    if len(events) > MAX_EVENTS or sum(isinstance(event, Attack) for event in events) > 1:
        raise FixguardError(f"{path}: a scenario has at most one attack and {MAX_EVENTS} events")
    receiver = Receiver(**_settings(Receiver, table.pop("receiver", {}), f"{path}: [receiver] "))
    settings = _settings(Scenario, table, f"{path}: ")
    if "ephemeris" in settings:
        settings["ephemeris"] = path.parent / Path(settings["ephemeris"]).expanduser()
    return Scenario(receiver=receiver, events=tuple(events), **settings)


def load_scenario(name: str | Path) -> Scenario:
    """A built-in name wins over a file of that name."""
    path = BUILT_IN.get(str(name).lower(), Path(name))
    if not path.exists() or path.is_dir():
        near = difflib.get_close_matches(str(name), BUILT_IN, 1)
        hint = f"did you mean {near[0]}?" if near else f"built in are {', '.join(BUILT_IN)}"
        raise FixguardError(f"no scenario {str(name)!r}, and no such file; {hint}")
    return _read(path)
