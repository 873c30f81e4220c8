"""The device under test: the daemon as a process, or anything on serial ports."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fixguard.errors import FixguardError
from fixguard_companion.clock import STEP
from fixguard_hil.rig.lines import Line, Pty, SerialPort
from fixguard_hil.rig.processes import PATIENCE_S, Process
from fixguard_hil.rig.suite import Case, Level, Skip

MAVLINK_BAUD, RECEIVER_BAUD = 921_600, 230_400
PORTS = ("mavlink", "receiver", "correlators", "autopilot")
MAX_LATE_S = 2.0  # Any later, and the device would think that its input had stopped.


@dataclass(frozen=True)
class Device:
    # Called after each step's writes with the simulated time. Returns when they have been handled.
    run_until: Callable[[float], None]
    mavlink: Line  # Its flags come from here.
    receiver: Line | None = None
    correlators: Line | None = None
    autopilot: Line | None = None  # Of an in-line device: the autopilot's GNSS port goes here.
    hears_autopilot: bool = True


Start = Callable[[Case, Path], AbstractContextManager[Device]]


def real_time() -> Callable[[float], None]:
    """A `run_until` for a device with a clock of its own."""
    start_s: float | None = None

    def run_until(t_s: float) -> None:
        nonlocal start_s
        start_s = time.monotonic() - t_s if start_s is None else start_s
        early_s = start_s + t_s - time.monotonic()
        if early_s < -MAX_LATE_S:
            raise FixguardError(f"the rig fell behind real time at {t_s:.0f} s")
        time.sleep(max(early_s, 0))

    return run_until


@contextmanager
def daemon(case: Case, folder: Path, options: Sequence[object] = ()) -> Iterator[Device]:
    """`fixguard watch` on two pseudo-terminals, keeping the rig's time."""
    with ExitStack() as stack:
        mavlink, source = (stack.enter_context(closing(Pty("the daemon"))) for _ in range(2))
        command = [sys.executable, "-m", "fixguard_cli", "watch", "--clock-fd", Process.CHANNEL]
        command += ["--mavlink", f"{mavlink.path},{MAVLINK_BAUD}", "--state-dir", "state"]
        command += ["--action", case.action]
        if case.fallback_mode:
            command += ["--fallback-mode", case.fallback_mode]
        if case.level is not Level.MAVLINK:
            command += ["--receiver", f"{source.path},{RECEIVER_BAUD}"]
        if case.level is Level.UBX and not case.log:
            command += ["--set-up-ublox"]
        process = Process("daemon", [*command, *options], folder, {})
        stack.callback(process.close, PATIENCE_S)
        process.receive(process.channel)

        def run_until(t_s: float) -> None:
            try:
                process.channel.send(STEP.pack(t_s))
            except ConnectionError:
                raise process.failure() from None
            process.receive(process.channel)

        receiver = source if case.level is Level.UBX else None
        yield Device(run_until, mavlink, receiver, source if case.level.has_correlators else None)


@contextmanager
def bench(case: Case, _: Path, ports: Mapping[str, str], reset: Sequence[str]) -> Iterator[Device]:
    """`ports` gives DEVICE[,BAUD] for each of PORTS that is wired. `reset` is a command."""
    needed = "correlators" if case.level.has_correlators else "receiver"
    if case.level is not Level.MAVLINK and needed not in ports:
        raise Skip(f"no '{needed}' port is named")
    if case.level is Level.MAVLINK and "autopilot" in ports:
        raise Skip("an in-line device does not read MAVLink")
    if reset and (status := subprocess.call(reset, stdout=sys.stderr)):
        raise FixguardError(f"the reset command ended with status {status}")
    with ExitStack() as stack:
        opened = {
            spec: stack.enter_context(closing(SerialPort(spec))) for spec in {*ports.values()}
        }
        lines = {name: opened[spec] for name, spec in ports.items()}
        in_line = "autopilot" in lines
        yield Device(
            real_time(),
            lines["mavlink"],
            lines.get("receiver") if in_line or case.level is Level.UBX else None,
            lines.get("correlators") if case.level.has_correlators else None,
            lines.get("autopilot"),
            hears_autopilot=not in_line,
        )


def parse_ports(specs: Sequence[str]) -> dict[str, str]:
    """From NAME=DEVICE[,BAUD]."""
    ports = {}
    for spec in specs:
        name, _, device = spec.partition("=")
        if name not in PORTS or name in ports or not device:
            raise FixguardError(
                f"{spec}: expected NAME=DEVICE[,BAUD], once each of {', '.join(PORTS)}"
            )
        ports[name] = device
    if "mavlink" not in ports:
        raise FixguardError("name the 'mavlink' port too: the device's flags are read there")
    if "autopilot" in ports and "receiver" not in ports:
        raise FixguardError("a device with an 'autopilot' port needs its 'receiver' port too")
    return ports
