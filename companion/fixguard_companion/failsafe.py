"""Cutting GNSS, vetoing arming, and undoing both. docs/failsafe.md has the reasons."""

import math
from collections.abc import Callable
from pathlib import Path

from pymavlink.dialects.v20 import all as mavlink

from fixguard_companion.config import Config
from fixguard_companion.modes import HOVERING_PLANE, PLANE, PX4, Airframe
from fixguard_companion.store import Change, Intent, Store
from fixguard_companion.vehicle import Procedure, Vehicle

Say = Callable[[int, str], None]
Task = Callable[[], Procedure]
CRITICAL, WARNING = mavlink.MAV_SEVERITY_CRITICAL, mavlink.MAV_SEVERITY_WARNING

GPS_DISABLE = "GPS_DISABLE"
GPS_DISABLE_FUNCTION, SWITCH_HIGH, SWITCH_LOW = 65, 2, 0
GNSS_FUSION = "EKF2_GPS_CTRL"
ARMABLE = "COM_ARMABLE"
EFFECT_S = 3.0
PX4_EFFECT_S = 12.0  # Its position stays valid for EKF2_NOAID_TOUT, which is 10 s at most.
PX4_SAVE_S = 3.0  # It writes parameters to storage up to two seconds later.
RETRY_S = 2.0
REPEAT_S = 30.0
RESUME_S = 60.0  # No vehicle lands, disarms and takes off again unseen in less.


def _host_boot() -> str:
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else ""


def failsafe_problem(config: Config, airframe: Airframe | None) -> str | None:
    """Why the configured failsafe would not work on this vehicle, to be told before it flies."""
    if config.action != "deny-gnss":
        return None
    if airframe is None:
        return "cannot cut GNSS on this vehicle"
    if airframe.fallback(config.fallback_mode, piloted=True):
        return None
    if config.fallback_mode:
        return f"{airframe.name} has no {config.fallback_mode} mode"
    return "no cut on the wing: set fallback_mode" if airframe is PLANE else None


class Failsafe:
    """Does one thing at a time, and goes back to whatever is still owed."""

    def __init__(self, config: Config, vehicle: Vehicle, store: Store, say: Say) -> None:
        self._config = config
        self._vehicle = vehicle
        self._store = store
        self._say = say
        self._task: tuple[Task, Procedure] | None = None
        self._retry_at_s: dict[Task, float] = {}
        self._told_s: dict[str, float] = {}
        self._responded = False  # To this alarm, in this flight.
        self._restore_asked = False
        self._inherited = store.state.intent is not None
        self._vetoed = False
        self._mode_tried = False

    @property
    def gnss_cut(self) -> bool:
        return bool(self._change(GPS_DISABLE) or self._change(GNSS_FUSION))

    def ask_restore(self) -> bool:
        """The operator's word. The same alarm does not cut GNSS again in this flight."""
        self._restore_asked = self.gnss_cut
        self._responded = True
        self._set_intent(None)
        self._retry_at_s.clear()
        return self._restore_asked

    def step(self, *, alarm: bool, attack_seen: bool, boot_s: float | None) -> None:
        """`attack_seen` is true when a check has just found one, as opposed to a latch."""
        vehicle, intent = self._vehicle, self._store.state.intent
        if not vehicle.system:
            return
        if not (vehicle.armed and alarm):
            self._responded = False
            self._set_intent(None)
        elif intent and self._inherited:
            if boot_s is None:
                return
            self._responded = self._same_flight(intent, boot_s)
            self._set_intent(intent if self._responded else None)
        elif attack_seen and not self._responded and self._config.action == "deny-gnss":
            self._responded, self._restore_asked, self._mode_tried = True, False, False
            self._set_intent(
                Intent(vehicle.system, vehicle.mode, _host_boot(), vehicle.now_s, boot_s or 0)
            )
        self._inherited = False
        self._run(self._owed(alarm=alarm))

    def _same_flight(self, intent: Intent, boot_s: float) -> bool:
        vehicle = self._vehicle
        return (
            self._config.action == "deny-gnss"
            and (intent.system, intent.host_boot) == (vehicle.system, _host_boot())
            and 0 <= vehicle.now_s - intent.host_s < RESUME_S
            and boot_s >= intent.autopilot_boot_s
        )

    def _owed(self, *, alarm: bool) -> Task | None:
        vehicle = self._vehicle
        on_ground = vehicle.present and not vehicle.armed
        veto = alarm and self._config.arming_veto and vehicle.airframe is PX4
        self._vetoed = self._vetoed and veto
        if self._store.state.intent:
            return self._respond
        if self.gnss_cut and (on_ground or self._restore_asked):
            return self._restore
        if veto and on_ground and not self._vetoed:
            return self._veto
        return self._lift_veto if not veto and vehicle.present and self._change(ARMABLE) else None

    def _run(self, owed: Task | None) -> None:
        now_s = self._vehicle.now_s
        if self._task and self._task[0] != owed:
            self._task = None
        if owed and not self._task and now_s >= self._retry_at_s.get(owed, 0):
            self._task = (owed, owed())
        if owed and self._task:
            try:
                next(self._task[1])
            except StopIteration as stop:
                self._task = None
                self._retry_at_s[owed] = 0 if stop.value else now_s + RETRY_S

    def _complain(self, text: str) -> bool:
        if self._vehicle.now_s - self._told_s.get(text, -math.inf) >= REPEAT_S:
            self._told_s[text] = self._vehicle.now_s
            self._say(CRITICAL, text)
        return False

    def _set_intent(self, intent: Intent | None) -> None:
        if intent != self._store.state.intent:
            self._store.state.intent = intent
            self._store.save()

    def _change(self, name: str) -> Change | None:
        key = (self._vehicle.system, name)
        return next((c for c in self._store.state.changes if (c.system, c.name) == key), None)

    def _record(self, name: str, original: int) -> bool:
        if self._change(name) is None:
            self._store.state.changes.append(Change(self._vehicle.system, name, original))
        return self._store.save()

    def _forget(self, name: str) -> None:
        state = self._store.state
        state.changes = [change for change in state.changes if change != self._change(name)]
        self._store.save()

    def _respond(self) -> Procedure:
        vehicle, intent = self._vehicle, self._store.state.intent
        airframe = vehicle.airframe
        if airframe is PLANE:
            if vehicle.hovering is None:
                return self._complain("GNSS NOT CUT YET: waiting for the transition")
            airframe = HOVERING_PLANE if vehicle.hovering else PLANE
        assert intent
        if airframe is None:
            self._complain("GNSS NOT CUT: unsupported vehicle")
        elif airframe is not PLANE:
            # The cut comes first: even Land steers by GNSS for as long as it has any.
            if not (yield from self._cut(airframe)):
                return False
            yield from self._enter_fallback(airframe, intent.mode)
            if airframe is PX4:
                yield from self._confirm_px4_cut()
        elif airframe.fallback(self._config.fallback_mode, piloted=False) is None:
            self._complain("GNSS NOT CUT: plane has no fallback mode")
        else:
            # A wing would dead-reckon away for ever, so here the mode comes first.
            yield from self._enter_fallback(airframe, intent.mode)
            if vehicle.mode not in airframe.free_modes:
                self._mode_tried = vehicle.mode != intent.mode
                self._complain("GNSS NOT CUT: this mode needs it")
                if not self._mode_tried:
                    return False
            elif not (yield from self._cut(airframe)):
                return False
        self._set_intent(None)
        return True

    def _cut(self, airframe: Airframe) -> Procedure:
        vehicle = self._vehicle
        if airframe is PX4:
            if not (yield from self._zero_parameter(GNSS_FUSION, "GNSS NOT CUT")):
                return False
        else:
            self._record(GPS_DISABLE, 0)  # A reboot undoes it, so it is safe even unrecorded.
            if not (yield from self._switch_gps(SWITCH_HIGH)):
                return self._complain("GNSS NOT CUT: autopilot refused or is silent")
            sent_s = vehicle.now_s

            def gone() -> bool:
                seen_s, fix_type = vehicle.fix_type
                return seen_s > sent_s and fix_type < mavlink.GPS_FIX_TYPE_2D_FIX

            if not (yield from vehicle.until(gone, EFFECT_S)):
                return self._complain("GNSS NOT CUT: no sign of the fix going")
        self._say(CRITICAL, "GNSS cut: flying without it, expect drift")
        return True

    def _switch_gps(self, position: int) -> Procedure:
        return self._vehicle.command(
            mavlink.MAV_CMD_DO_AUX_FUNCTION, GPS_DISABLE_FUNCTION, position
        )

    def _confirm_px4_cut(self) -> Procedure:
        vehicle = self._vehicle
        if (yield from vehicle.until(lambda: not vehicle.uses_position[1], PX4_EFFECT_S)):
            return True
        return self._complain("GNSS cut unconfirmed: PX4 still has a position")

    def _enter_fallback(self, airframe: Airframe, mode_at_alarm: int) -> Procedure:
        vehicle = self._vehicle
        mode = airframe.fallback(self._config.fallback_mode, piloted=vehicle.piloted)
        if mode is None or self._mode_tried or mode_at_alarm in airframe.free_modes:
            return True

        def untouched() -> bool:
            """Any other mode is the pilot's choice, or the autopilot's own failsafe."""
            return vehicle.mode == mode_at_alarm

        number = (
            (mode.number >> 16 & 0xFF, mode.number >> 24) if airframe is PX4 else (mode.number,)
        )
        custom = mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
        if (
            yield from vehicle.command(
                mavlink.MAV_CMD_DO_SET_MODE, custom, *number, wanted=untouched
            )
        ):
            self._mode_tried = True
            yield from vehicle.until(lambda: not untouched(), EFFECT_S)
        if untouched():
            return self._complain(f"Fallback to {mode.name} FAILED")
        if vehicle.mode == mode.number:
            self._say(WARNING, f"Fallback mode: {mode.name}")
        return True

    def _zero_parameter(self, name: str, failure: str) -> Procedure:
        vehicle = self._vehicle
        if not (yield from vehicle.read_parameter(name)):
            return self._complain(f"{failure}: cannot read {name}")
        original = int(vehicle.parameters[name])
        if original == 0:
            return True
        # PX4 keeps it across reboots, so without a record it could never be undone.
        if not self._record(name, original):
            return self._complain(f"{failure}: cannot save the old setting")
        if not (yield from vehicle.set_px4_integer(name, 0)):
            return self._complain(f"{failure}: cannot set {name}")
        return True

    def _restore_parameter(self, change: Change) -> Procedure:
        vehicle = self._vehicle
        done = yield from vehicle.read_parameter(change.name)
        # Any other value is somebody's own choice since.
        if done and vehicle.parameters[change.name] == 0:
            done = yield from vehicle.set_px4_integer(change.name, change.original)
        if not done:
            return self._complain(f"Cannot restore {change.name} to {change.original}")
        yield from vehicle.until(lambda: False, PX4_SAVE_S)
        self._forget(change.name)
        return True

    def _restore(self) -> Procedure:
        if change := self._change(GNSS_FUSION):
            if not (yield from self._restore_parameter(change)):
                return False
        elif (yield from self._switch_gps(SWITCH_LOW)):
            self._forget(GPS_DISABLE)
        else:
            return self._complain("Cannot restore GNSS: no answer")
        self._restore_asked = False
        self._say(WARNING, "GNSS given back to the autopilot")
        return True

    def _veto(self) -> Procedure:
        self._vetoed = yield from self._zero_parameter(ARMABLE, "No arming veto")
        if self._vetoed:
            self._say(WARNING, "Arming vetoed until the alarm is cleared")
        return self._vetoed

    def _lift_veto(self) -> Procedure:
        change = self._change(ARMABLE)
        assert change
        return (yield from self._restore_parameter(change))
