"""Runs cases: a recording or scenario played to the device, or a flight with the loop closed."""

import math
import re
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from fixguard.errors import FixguardError, describe
from fixguard.manifest import Label
from fixguard_hil.campaign import deadline_s
from fixguard_hil.correlators import Simulator
from fixguard_hil.epochs import Epochs
from fixguard_hil.rig import sources
from fixguard_hil.rig.autopilots import Launch
from fixguard_hil.rig.devices import Device, Start
from fixguard_hil.rig.flight import Flight
from fixguard_hil.rig.harness import STEP_S, Harness
from fixguard_hil.rig.results import Flown, Observed, Result, Status, faults
from fixguard_hil.rig.suite import Case, Level, Skip
from fixguard_hil.scenario import Scenario
from fixguard_hil.ublox.settings import MODELS

TAKE_OFF_S = 80.0  # From power-on to a scenario's zero, by when the vehicle must be hovering.
HOVER_M = 30.0
IDLE_STEPS = 100  # By then every verdict has gone stale, so the rest of a gap is one step.
LAST_STEPS = 3  # For the device to judge the final epoch.


def _expectations(case: Case, scenario: Scenario | None) -> Case:
    """Those that the suite leaves out: a scenario's own label, onset and 10 m of error."""
    if scenario is None:
        return replace(case, level=sources.level_of(case.log)) if case.log else case
    if scenario.ends_too_soon and not case.expect:
        raise FixguardError(
            f"it ends at {scenario.duration_s:g} s, before its attack or jamming begins: change"
            " 'duration_s' or 'start_s', or set 'expect'"
        )
    case = replace(case, expect=case.expect or Label(scenario.label))
    if case.expect is Label.SPOOFED and (attack := scenario.attack):
        if case.clean_until_s is None:
            case = replace(case, clean_until_s=max(attack.start_s, 0))
        if case.alarm_by_s is None and case.alarm_within_m is None:
            case = replace(case, alarm_by_s=min(deadline_s(scenario), scenario.duration_s + STEP_S))
    return case


def _play(case: Case, steps: sources.Steps, device: Device) -> Observed:
    harness = Harness(device, None, None if case.log else MODELS[case.receiver])
    line = device.mavlink if case.level is Level.MAVLINK else device.correlators or device.receiver
    assert line
    now_s = 0.0

    def idle(count: int) -> None:
        for number in range(count):
            harness.settle(now_s + (number + 1) * STEP_S)

    for t_s, content in steps:
        if t_s > (case.duration_s or math.inf) + STEP_S / 2:
            break
        idle(min(round((t_s - now_s) / STEP_S) - 1, IDLE_STEPS))
        if isinstance(content, Epochs):
            harness.feed(content)
        else:
            line.write(content)
        harness.settle(now_s := t_s)
    idle(LAST_STEPS)
    return Observed(round(now_s, 3), harness.flags, silent_s=harness.silent_s)


class Rig:
    """With `out`, each case leaves its logs and recordings in a new folder there."""

    def __init__(self, start: Start, out: Path | None = None, *, isolated: bool = True) -> None:
        self._start, self._out, self._isolated = start, out, isolated
        self._stock_m: dict[tuple[object, ...], float] = {}

    def run(self, case: Case) -> Result:
        began_s = time.monotonic()
        try:
            scenario = sources.scenario_of(case)
            case = _expectations(case, scenario)
            with ExitStack() as stack:
                folder = self._folder(case, stack)
                if case.autopilot and scenario:
                    seen = self._compare(case, scenario, folder)
                else:
                    steps = stack.enter_context(closing(sources.steps(case, scenario)))
                    seen = _play(case, steps, stack.enter_context(self._start(case, folder)))
        except (FixguardError, OSError) as error:
            status = Status.SKIPPED if isinstance(error, Skip) else Status.ERROR
            return Result(case, status, describe(error), time.monotonic() - began_s)
        found = faults(case, seen)
        status = Status.FAILURE if found else Status.PASSED
        return Result(case, status, "; ".join(found), time.monotonic() - began_s, seen)

    def _folder(self, case: Case, stack: ExitStack) -> Path:
        if self._out is None:
            return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fixguard-")))
        self._out.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"[^\w-]+", "-", case.name).strip("-")[:60]
        return Path(tempfile.mkdtemp(prefix=f"{stem}.", dir=self._out)).absolute()

    def _compare(self, case: Case, scenario: Scenario, folder: Path) -> Observed:
        with self._start(case, folder) as device:
            flight, cut_s = self._fly(case, scenario, folder, device)
        flags = [replace(f, t_s=round(f.t_s - TAKE_OFF_S, 3)) for f in flight.harness.flags]
        seen = Observed(round(flight.t_s - TAKE_OFF_S, 3), flags, silent_s=flight.harness.silent_s)
        onset_s = TAKE_OFF_S + (case.clean_until_s or 0)
        key = (scenario, case.autopilot, case.receiver, case.wind_m_s, onset_s)
        if scenario.attack and key not in self._stock_m:
            (folder / "without").mkdir()
            stock, _ = self._fly(case, scenario, folder / "without", None)
            self._stock_m[key] = stock.track.moved_m(onset_s, stock.t_s)
        flown = Flown(
            flight.track.moved_m(onset_s, TAKE_OFF_S + seen.alarm.t_s) if seen.alarm else None,
            cut_s,
            flight.track.moved_m(onset_s, flight.t_s),
            self._stock_m.get(key),
            landed=not flight.armed,
        )
        return replace(seen, flown=flown)

    def _fly(
        self, case: Case, scenario: Scenario, folder: Path, device: Device | None
    ) -> tuple[Flight, float | None]:
        """Until the scenario ends or the vehicle disarms. Also when it went without GNSS."""
        assert case.autopilot
        home = (scenario.latitude_deg, scenario.longitude_deg, scenario.height_m)
        launch = Launch(case.autopilot, home, wind_m_s=case.wind_m_s, isolated=self._isolated)
        end_s = TAKE_OFF_S + scenario.duration_s
        events = tuple(replace(e, start_s=e.start_s + TAKE_OFF_S) for e in scenario.events)
        # Whatever is slow to take off may still say why.
        flown = replace(scenario, events=events, speed_m_s=0, duration_s=max(end_s, 300) + 1)
        with ExitStack() as stack:
            receive = Simulator(flown, scenario.seed).advance
            flight = Flight(launch, folder, stack, device, receive, MODELS[case.receiver])
            flight.connect()
            flight.hover(HOVER_M)
            if flight.t_s > TAKE_OFF_S:
                raise FixguardError(f"the vehicle took {flight.t_s:.0f} s to take off")
            cut_s = None
            while flight.t_s < end_s and flight.armed:
                flight.step()
                if cut_s is None and not flight.has_gnss:
                    cut_s = round(flight.t_s - TAKE_OFF_S, 3)
        return flight, cut_s
