"""`fixguard watch`: joins the wiring to the flags, the failsafe, the latch and the recorder."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from pymavlink.dialects.v20 import all as mavlink

from fixguard.errors import describe
from fixguard.flight_record import Kind
from fixguard.model import Model
from fixguard.readers.mavlink_frames import Frame
from fixguard.verdict import State, Verdict
from fixguard_companion.clock import Clock, ClockStopped
from fixguard_companion.config import Config
from fixguard_companion.control import MAVLINK_ORDERS, Listener, Order, notify_systemd
from fixguard_companion.failsafe import Failsafe, failsafe_problem
from fixguard_companion.flags import Flags, active_levels
from fixguard_companion.recorder import Recorder
from fixguard_companion.signing import TICKS_PER_S
from fixguard_companion.store import Store
from fixguard_companion.wiring import COMPONENT, Wiring

log = logging.getLogger(__name__)

WARNING = mavlink.MAV_SEVERITY_WARNING
# The stored signing time runs this far ahead, so that it is ahead of all that has been sent.
SIGNING_LEAD_S = 30
GREETING_US = 3_000_000  # Three heartbeats.


class Daemon:
    def __init__(
        self,
        config: Config,
        model: Model | None,
        on_change: Callable[[Verdict], None],
        speed: float = 1.0,
        clock: Clock | None = None,
    ) -> None:
        self.stopping = False
        self._config = config
        self._on_change = on_change
        with ExitStack() as opened:
            self._store = opened.enter_context(closing(Store(config.state_dir)))
            wiring = self._wiring = opened.enter_context(
                closing(Wiring(config, model, self._store.state, speed, clock))
            )
            self._listener = self._listen(opened)
            self._opened = opened.pop_all()
        self.detector = wiring.session.detector
        limit_bytes = 0 if wiring.replay else config.recorder_mb * 10**6
        self._recorder = Recorder(
            config.state_dir / "recordings", limit_bytes, lambda: wiring.setup
        )
        self._flags = Flags(wiring.send, self.detector)
        self._failsafe = Failsafe(config, wiring.vehicle, self._store, self._say)
        wiring.on_verdict, wiring.on_command = self._announce, self._take_command
        wiring.on_input = self._recorder.record
        self._alarmed_us = 0
        self._was_present = self._was_armed = False
        self._warned: set[str] = set()
        self._told_present: bool | None = None

    def _listen(self, opened: ExitStack) -> Listener | None:
        try:
            return opened.enter_context(closing(Listener(self._config.state_dir)))
        except OSError as error:  # Detection matters more than the command line.
            log.warning("cannot take orders from the command line: %s", describe(error))
            return None

    def run(self) -> None:
        """Until `stopping` is set, or a replay or a rig's clock ends."""
        wiring = self._wiring
        notify_systemd("READY=1")
        self._set_gpio(self.detector.verdict)
        with self._opened, suppress(ClockStopped):
            try:
                while not (self.stopping or (wiring.replay and wiring.replay.ended)):
                    self._step()
                if wiring.replay:
                    wiring.announce(self.detector.end_stream())
            finally:
                self._write_status(running=False)
                self._recorder.close(wiring.host_us)

    def _step(self) -> None:
        ticked = self._wiring.step()
        attack_seen = self.detector.alarmed_us != self._alarmed_us
        if not (ticked or attack_seen):
            return
        self._alarmed_us = self.detector.alarmed_us
        boot_s = self._wiring.session.vehicle.out.boot_s
        alarm = self.detector.verdict.state is State.SPOOFED
        self._failsafe.step(alarm=alarm, attack_seen=attack_seen, boot_s=boot_s)
        self._follow_vehicle()
        if self._listener and (order := self._listener.poll()):
            outcome = {} if order is Order.STATUS else {"changed": self._obey(order)}
            self._listener.answer(self._status(running=True, **outcome))
        if self._flags.tick(self._wiring.vehicle.now_s, boot_s or 0.0):
            notify_systemd("WATCHDOG=1")
            self._write_status(running=True)
            self._housekeep()

    def _follow_vehicle(self) -> None:
        vehicle, config = self._wiring.vehicle, self._config
        if vehicle.armed and not self._was_armed:
            self._flags.arming(vehicle.now_s)
        elif vehicle.present and not self._was_present:
            self._flags.greet(vehicle.now_s)
        self._was_present, self._was_armed = vehicle.present, vehicle.armed
        if vehicle.present is not self._told_present:
            if vehicle.present:
                self._told_present = True
                log.info("watching %s", vehicle.name)
            elif self._wiring.host_us > GREETING_US:
                self._told_present = False
                log.warning("%s: no autopilot's heartbeat; try 'fixguard doctor'", config.mavlink)
        if config.system is None and self._wiring.session.vehicle.other_systems:
            self._warn_once(f"fixguard: 2 vehicles, watching system {vehicle.system}")
        if vehicle.present and (problem := failsafe_problem(config, vehicle.airframe)):
            self._warn_once(f"fixguard: {problem}")

    def _housekeep(self) -> None:
        state, signatures = self._store.state, self._wiring.signatures
        if (
            signatures
            and (now := signatures.next_timestamp()) + 5 * TICKS_PER_S > state.signing_timestamp
        ):
            state.signing_timestamp = now + SIGNING_LEAD_S * TICKS_PER_S
            self._store.save()
        if self._recorder.problem:
            self._warn_once("fixguard: cannot record, still watching")

    def _say(self, severity: int, text: str) -> None:
        self._flags.say(severity, text)
        log.warning("%s", text)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._say(WARNING, text)

    def _announce(self, verdict: Verdict) -> None:
        # The flag goes first: the disk can take a while.
        self._flags.change(verdict, self._wiring.vehicle.now_s)
        self._set_gpio(verdict)
        alarm = list(self._wiring.setup.alarm)
        if alarm != self._store.state.alarm:
            self._store.state.alarm = alarm
            if not self._store.save():
                self._warn_once("fixguard: cannot store the alarm")
        self._write_status(running=True)
        self._on_change(verdict)

    def _set_gpio(self, verdict: Verdict) -> None:
        if path := self._config.gpio_file:
            try:
                path.write_bytes(b"1\n" if verdict.state is State.SPOOFED else b"0\n")
            except OSError as error:
                self._warn_once(f"fixguard: GPIO: {error.strerror}")

    def _take_command(self, frame: Frame) -> None:
        command, system, component = frame.fields[7:10]
        if (system, component) == (self._wiring.vehicle.system, COMPONENT):
            order = MAVLINK_ORDERS.get(command)
            result = mavlink.MAV_RESULT_ACCEPTED if order else mavlink.MAV_RESULT_UNSUPPORTED
            self._wiring.send(
                mavlink.MAVLink_command_ack_message(command, result, 0, 0, *frame[:2])
            )
            self._obey(order)

    def _obey(self, order: Order | None) -> bool:
        """Whether there was anything to do."""
        if order is Order.CLEAR and self.detector.verdict.state is State.SPOOFED:
            self._recorder.record(Kind.CLEAR, self._wiring.host_us)
            cut = "; GNSS is still cut" if self._failsafe.gnss_cut else ""
            self._say(WARNING, f"Alarm cleared by the operator{cut}")
            self._wiring.announce(self._wiring.session.clear_alarm())
            return True
        if order is Order.RESTORE:
            if self._failsafe.ask_restore():
                return True
            self._say(WARNING, "fixguard has not cut GNSS")
        return False

    def _status(self, *, running: bool, **more: bool) -> bytes:
        verdict, active = self.detector.verdict, self.detector.active_checks if running else ()
        if not running and verdict.state is not State.SPOOFED:
            verdict = Verdict(verdict.t_s, State.UNKNOWN, lack="fixguard has stopped")
        document = {
            **verdict.to_json(),
            "running": running,
            "written_unix_s": round(time.time(), 3),
            "levels": active_levels(active),
            "checks": [check.name for check in active],
            "gnss_cut": self._failsafe.gnss_cut,
            "recorder_problem": self._recorder.problem,
            **more,
        }
        return (json.dumps(document) + "\n").encode()

    def _write_status(self, *, running: bool) -> None:
        path = self._config.status_file or self._config.state_dir / "status.json"
        self._recorder.replace_file(path, self._status(running=running))
